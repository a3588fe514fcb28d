//! `make bench-month`: the recommender's memory and store over a month of rollouts, on a virtual clock.
//!
//! The cache, the records and the store are the real ones. Every minute is a pass, and every workload replaces all its
//! pods once an hour. `DAYS` in the environment sets another length.

use std::fs;
use std::path::Path;

use anyhow::Context;
use podfit_api::ByResource;
use podfit_benches::{NAMESPACE, START, defaults, revision, workload};
use podfit_model::{DAY, HOUR, MINUTE, Sample, UnixTime};
use podfit_recommender::flags::ModelFlags;
use podfit_recommender::record::{Key, Record};
use podfit_recommender::store::{self, Store};
use podfit_recommender::subject::Subject;
use podfit_world::{Kind, Object, World};
use serde_json::Value;

/// One rolls out in each minute of the hour.
const WORKLOADS: i64 = HOUR / MINUTE;

fn main() -> anyhow::Result<()> {
    let days = std::env::var("DAYS").map_or(Ok(30), |text| text.parse::<i64>()).context("DAYS is no whole number")?;
    let (flags, directory) = (defaults::<ModelFlags>()?, tempfile::tempdir()?);
    let (store, _) = Store::open(directory.path())?;
    let (mut world, mut records) = (World::default(), Vec::new());
    for name in (0..WORKLOADS).map(|index| format!("service-{index}")) {
        apply(&mut world, workload(&name).into_iter().chain(revision(&name, 0)))?;
        records.push((Key::new(NAMESPACE, &name), Record::default()));
    }

    println!("| Day | Pods so far | Memory, MiB | Store, MiB |\n| --- | --- | --- | --- |");
    for minute in 0..days * DAY / MINUTE {
        let now = START + minute * MINUTE;
        roll_out(&mut world, &records[(minute % WORKLOADS) as usize].0.name, minute / WORKLOADS)?;
        for (key, record) in &mut records {
            let subject = Subject::new(&world, world.space(NAMESPACE).vpa(&key.name).context("no VPA")?, &flags);
            record.sample(&subject, now, |_, _| Some(reading(now)), |_, _| {});
            record.review(&subject, now, |_, _, _| {});
        }
        store.write(records.iter().map(|(key, record)| (key.clone(), Some(store::encode(record)))))?;

        let elapsed = (minute + 1) * MINUTE;
        if elapsed == DAY || elapsed % (5 * DAY) == 0 {
            let (memory, disk) = (resident_bytes()?, bytes_in(&directory.path().join("history"))?);
            let [memory, disk] = [memory, disk].map(|bytes| bytes as f64 / f64::from(1 << 20));
            println!("| {} | {} | {memory:.1} | {disk:.1} |", elapsed / DAY, (WORKLOADS + minute + 1) * 10);
        }
    }
    Ok(())
}

fn apply(world: &mut World, objects: impl Iterator<Item = (Kind, Value)>) -> anyhow::Result<()> {
    for (kind, object) in objects {
        world.apply(Object::parse(kind, &object.to_string())?);
    }
    Ok(())
}

fn roll_out(world: &mut World, workload: &str, old: i64) -> anyhow::Result<()> {
    for (kind, object) in revision(workload, old) {
        let name = object["metadata"]["name"].as_str().context("no name")?;
        world.remove(kind, NAMESPACE, name).context("the old revision is gone")?;
    }
    apply(world, revision(workload, old + 1))
}

/// CPU swings tenfold through the day, and both resources are noisy.
fn reading(now: UnixTime) -> Sample {
    let cpu = 100 + 900 * (now % DAY - DAY / 2).abs() / (DAY / 2);
    let noisy = |amount: i64| Some(rand::random_range(amount * 7 / 10..amount * 13 / 10));
    Sample { at: now, usage: ByResource { cpu: noisy(cpu), memory: noisy(400 << 20) }, count: 1 }
}

fn resident_bytes() -> anyhow::Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"));
    Ok(line.context("/proc/self/status has no VmRSS")?.parse::<u64>()? << 10)
}

fn bytes_in(path: &Path) -> std::io::Result<u64> {
    match path.is_dir() {
        true => fs::read_dir(path)?.map(|entry| bytes_in(&entry?.path())).sum(),
        false => Ok(path.metadata()?.len()),
    }
}
