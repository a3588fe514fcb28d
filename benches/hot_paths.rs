//! The work that is done for every watch event, admission and pass, on one Deployment of ten two-container pods.
//!
//! `cargo bench -p podfit-benches --all-features` runs these. `make bench` measures the whole binaries.

use std::collections::HashMap;
use std::hint::black_box;

use anyhow::Context;
use clap::{Args, FromArgMatches};
use criterion::Criterion;
use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource};
use podfit_model::{DAY, History, MINUTE, Sample, UnixTime};
use podfit_recommender::advice::advise;
use podfit_recommender::flags::{ModelFlags, OutputFlags};
use podfit_recommender::record::Record;
use podfit_recommender::subject::Subject;
use podfit_sizing::plan::{Facts, Fleet, Ledger};
use podfit_sizing::{Settings, UpdateSettings, admit, plan};
use podfit_world::{Kind, Object, World};
use serde_json::{Value, json};

const START: UnixTime = 1_767_225_600;

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let (world, mut vpa) = cluster()?;
    decoding(&mut criterion);
    recommending(&mut criterion, &world, &mut vpa)?;
    sizing(&mut criterion, &world, &vpa)?;
    criterion.final_summary();
    Ok(())
}

fn decoding(criterion: &mut Criterion) {
    let json = pod(0).to_string();
    criterion.bench_function("decode a pod", |bencher| bencher.iter(|| Object::parse(Kind::Pod, black_box(&json))));
    criterion.bench_function("read a quantity", |bencher| bencher.iter(|| black_box("1.5Gi").parse::<Amount>()));
}

/// Also leaves the VPA with a status.
fn recommending(criterion: &mut Criterion, world: &World, vpa: &mut Vpa) -> anyhow::Result<()> {
    let (model, output) = (defaults::<ModelFlags>()?, defaults::<OutputFlags>()?);
    let (mut record, mut now) = (Record::default(), START);
    let mut sample = |record: &mut Record| {
        now += MINUTE;
        let usage = ByResource { cpu: Some(200 + now % 601), memory: Some((400 + now % 211) << 20) };
        record.sample(
            &Subject::new(world, vpa, &model),
            now,
            |_, _| Some(Sample { at: now, usage, count: 1 }),
            |_, _| {},
        );
    };
    (0..2 * DAY / MINUTE).for_each(|_| sample(&mut record));
    criterion.bench_function("count a VPA's samples", |bencher| bencher.iter(|| sample(&mut record)));

    let time = Timestamp::from_second(START + 2 * DAY)?;
    let status = |vpa: &Vpa| {
        let subject = Subject::new(world, vpa, &model);
        advise(&subject, &record, &output, None, now).status(&subject, time)
    };
    vpa.status = status(vpa);
    criterion.bench_function("find a status current", |bencher| bencher.iter(|| status(black_box(vpa))));

    let history = record.get("app").context("no history")?;
    let bytes = history.encode();
    criterion.bench_function("encode a history", |bencher| bencher.iter(|| black_box(history).encode()));
    criterion.bench_function("decode a history", |bencher| bencher.iter(|| History::decode(black_box(&bytes))));
    Ok(())
}

fn sizing(criterion: &mut Criterion, world: &World, vpa: &Vpa) -> anyhow::Result<()> {
    let (settings, update) = (Settings::default(), UpdateSettings::default());
    let (new, now): (Pod, _) = (serde_json::from_value(pod(10))?, Timestamp::from_second(START + 2 * DAY)?);
    criterion.bench_function("match a pod", |bencher| bencher.iter(|| world.space("shop").vpa_for(black_box(&new))));
    criterion
        .bench_function("admit a pod", |bencher| bencher.iter(|| admit(world, vpa, black_box(&new), &settings, now)));

    let facts =
        Facts { now, fleet: &Fleet::default(), usage: &HashMap::new(), webhook_fault: None, kubernetes_minor: 34 };
    criterion.bench_function("plan a VPA's updates", |bencher| {
        bencher.iter(|| plan(world, black_box(vpa), Ledger::default(), &settings, &update, facts));
    });
    Ok(())
}

fn defaults<Flags: Args + FromArgMatches>() -> Result<Flags, clap::Error> {
    Flags::from_arg_matches(&Flags::augment_args(clap::Command::new("")).get_matches_from([""]))
}

fn metadata(name: &str, owner: Option<(&str, &str)>) -> Value {
    let owners = Vec::from_iter(owner.map(|(kind, name)| json!({"kind": kind, "name": name, "controller": true})));
    json!({"namespace": "shop", "name": name, "labels": {"app": "web", "pod-template-hash": "5d9c7b"}, "ownerReferences": owners})
}

/// Most of it is fields that podfit skips, as in a real pod.
fn pod(index: usize) -> Value {
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}});
    let env: Vec<_> =
        (0..25).map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value of a usual length"})).collect();
    let container =
        |name| json!({"name": name, "image": "registry.example/shop/web:1.2.3", "env": env, "resources": resources});
    let status = |name| json!({"name": name, "resources": resources, "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}}});
    json!({
        "metadata": metadata(&format!("web-5d9c7b-{index}"), Some(("ReplicaSet", "web-5d9c7b"))),
        "spec": {"nodeName": "node", "containers": (["app", "proxy"].map(container))},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": (["app", "proxy"].map(status)),
        },
    })
}

fn cluster() -> anyhow::Result<(World, Vpa)> {
    let spec = json!({"targetRef": {"kind": "Deployment", "name": "web"}, "updatePolicy": {"updateMode": "InPlaceOrRecreate"}});
    let vpa = json!({"metadata": metadata("web", None), "spec": spec});
    let others = [
        (Kind::Vpa, vpa.clone()),
        (
            Kind::Node,
            json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "64", "memory": "256Gi"}}}),
        ),
        (Kind::Workload("Deployment"), json!({"metadata": metadata("web", None), "spec": {"replicas": 10}})),
        (Kind::Workload("ReplicaSet"), json!({"metadata": metadata("web-5d9c7b", Some(("Deployment", "web")))})),
    ];
    let mut world = World::default();
    for (kind, object) in others.into_iter().chain((0..10).map(|index| (Kind::Pod, pod(index)))) {
        world.apply(Object::parse(kind, &object.to_string())?);
    }
    Ok((world, serde_json::from_value(vpa)?))
}
