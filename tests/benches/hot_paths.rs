//! The work that is done for every watch event, admission and pass, on one Deployment of ten two-container pods.
//!
//! `cargo bench -p podfit-benches --all-features` runs these. `make bench` measures the whole binaries.

use std::collections::HashMap;
use std::hint::black_box;

use anyhow::Context;
use criterion::Criterion;
use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource};
use podfit_benches::{NAMESPACE, START, defaults, pod, revision, workload};
use podfit_model::{DAY, History, MINUTE, Sample};
use podfit_recommender::advice::advise;
use podfit_recommender::flags::{ModelFlags, OutputFlags};
use podfit_recommender::record::Record;
use podfit_recommender::subject::Subject;
use podfit_sizing::plan::{Facts, SharedState, Step, VpaState};
use podfit_sizing::{Settings, UpdateSettings, admit, plan};
use podfit_world::{Kind, Object, World};
use serde_json::json;

fn main() -> anyhow::Result<()> {
    let mut criterion = Criterion::default().configure_from_args();
    let (world, mut vpa) = cluster()?;
    decoding(&mut criterion);
    recommending(&mut criterion, &world, &mut vpa)?;
    sizing(&mut criterion, &world, &vpa)?;
    daemon_sets(&mut criterion)?;
    criterion.final_summary();
    Ok(())
}

fn decoding(criterion: &mut Criterion) {
    let json = pod("web", 0, 0).to_string();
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
    let (new, now): (Pod, _) = (serde_json::from_value(pod("web", 0, 10))?, Timestamp::from_second(START + 2 * DAY)?);
    criterion.bench_function("match a pod", |bencher| bencher.iter(|| world.space(NAMESPACE).vpa_for(black_box(&new))));
    criterion
        .bench_function("admit a pod", |bencher| bencher.iter(|| admit(world, vpa, black_box(&new), &settings, now)));

    let facts = Facts {
        now,
        fleet: &SharedState::default(),
        usage: &HashMap::new(),
        webhook_fault: None,
        kubernetes_minor: 34,
    };
    criterion.bench_function("plan a VPA's updates", |bencher| {
        bencher.iter(|| plan(world, black_box(vpa), VpaState::default(), &settings, &update, facts));
    });
    Ok(())
}

/// The time should grow as the number of nodes does.
fn daemon_sets(criterion: &mut Criterion) -> anyhow::Result<()> {
    let mut group = criterion.benchmark_group("plan a DaemonSet whose pods are all due");
    group.sample_size(10);
    for nodes in [500, 5000] {
        let world = daemon_set(nodes)?;
        let vpa = world.space(NAMESPACE).vpa("agent").context("no VPA")?;
        let (settings, update, now) =
            (Settings::default(), UpdateSettings::default(), Timestamp::from_second(START + DAY)?);
        let (fleet, usage) = (&SharedState::default(), &HashMap::new());
        let facts = Facts { now, fleet, usage, webhook_fault: None, kubernetes_minor: 34 };
        let run = || plan(&world, vpa, VpaState::default(), &settings, &update, facts);
        anyhow::ensure!(run().steps.iter().filter(|(_, step)| *step != Step::Settled).count() == nodes);
        group.bench_function(format!("{nodes} nodes"), |bencher| bencher.iter(run));
    }
    group.finish();
    Ok(())
}

fn daemon_set(nodes: usize) -> anyhow::Result<World> {
    let metadata = json!({"namespace": NAMESPACE, "name": "agent"});
    let size = json!({"cpu": "500m", "memory": "1Gi"});
    let recommendation = json!({"containerName": "app", "target": size, "lowerBound": size, "upperBound": size});
    let vpa = json!({
        "metadata": metadata,
        "spec": {"targetRef": {"kind": "DaemonSet", "name": "agent"}, "updatePolicy": {"updateMode": "Recreate"}},
        "status": {"recommendation": {"containerRecommendations": [recommendation]}},
    });
    let daemon_set = json!({"metadata": metadata, "status": {"desiredNumberScheduled": nodes}});
    let mut objects = vec![(Kind::Vpa, vpa), (Kind::Workload("DaemonSet"), daemon_set)];
    for index in 0..nodes {
        let (name, mut pod) = (format!("node-{index}"), pod("agent", 0, index));
        let own_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [own_node]}});
        pod["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet", "name": "agent", "controller": true}]);
        (pod["spec"]["nodeName"], pod["spec"]["affinity"]) = (json!(name), json!({"nodeAffinity": required}));
        let status = json!({
            "allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"},
            "conditions": [{"type": "Ready", "status": "True"}],
        });
        objects.extend([(Kind::Node, json!({"metadata": {"name": name}, "status": status})), (Kind::Pod, pod)]);
    }
    let mut world = World::default();
    for (kind, object) in objects {
        world.apply(Object::parse_detailed(kind, &object.to_string())?);
    }
    Ok(world)
}

fn cluster() -> anyhow::Result<(World, Vpa)> {
    let node = json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "64", "memory": "256Gi"}}});
    let mut world = World::default();
    for (kind, object) in [(Kind::Node, node)].into_iter().chain(workload("web")).chain(revision("web", 0)) {
        world.apply(Object::parse(kind, &object.to_string())?);
    }
    let vpa = world.space(NAMESPACE).vpa("web").context("no VPA")?.as_ref().clone();
    Ok((world, vpa))
}
