//! A pod that the API server accepts unpatched, it accepts patched; and it accepts every resize that is planned.
//!
//! The sizing runs in this process, on generated pods, policies, LimitRanges, quotas, nodes and recommendations. The judge is
//! a real API server. `PODFIT_CASES` sets the number of cases.

mod generate;

use std::collections::HashMap;
use std::sync::OnceLock;

use jiff::Timestamp;
use podfit_api::slim::{Pod, Role};
use podfit_api::vpa::Vpa;
use podfit_api::{Resource, Resources};
use podfit_sizing::plan::{Facts, Sample, SharedState, Step, VpaState};
use podfit_sizing::{Settings, UpdateSettings, admit, plan, policy_conflicts};
use podfit_world::{Kind, World};
use serde_json::{Value, json};
use testbed::*;

use self::generate::Dice;

const CASES_PER_NAMESPACE: u64 = 8;
const THREADS: u64 = 3;

#[derive(Debug, Default)]
struct Tally {
    accepted: u64,
    changed: u64,
    resized: u64,
    faults: Vec<String>,
}

#[test]
fn the_api_server_accepts_whatever_sizing_makes_of_a_pod_that_it_accepts() {
    let cases: u64 =
        std::env::var("PODFIT_CASES").map_or(400, |count| count.parse().expect("PODFIT_CASES is a number"));
    let options =
        Options { controllers: "serviceaccount", simulated_node: false, install: false, ..Options::default() };
    let cluster = Cluster::start(options);
    generate::classes().into_iter().for_each(|class| drop(cluster.apply(class)));

    let tallies: Vec<Tally> = std::thread::scope(|scope| {
        let cluster = &cluster;
        let threads: Vec<_> = (0..THREADS)
            .map(|thread| scope.spawn(move || run_cases(cluster, thread, cases.div_ceil(THREADS))))
            .collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    let (accepted, changed, resized) = (sum(|t| t.accepted), sum(|t| t.changed), sum(|t| t.resized));
    println!(
        "{accepted} pods were accepted unpatched; {changed} were changed at admission and {resized} resized in place"
    );
    let faults: Vec<_> = tallies.iter().flat_map(|tally| &tally.faults).collect();
    assert!(
        faults.is_empty(),
        "{} faults; the first:\n{}",
        faults.len(),
        faults.iter().take(6).map(|f| format!("{f}\n\n")).collect::<String>()
    );
    assert!(changed > accepted / 2 && resized > accepted / 8, "too few cases show anything");
}

/// Generates namespaces and pods until the API server has accepted `cases` pods as they came.
fn run_cases(cluster: &Cluster, thread: u64, cases: u64) -> Tally {
    let mut tally = Tally::default();
    for seed in (thread..).step_by(THREADS as usize) {
        let (mut dice, name) = (Dice::new(seed), format!("seed-{seed}"));
        let ns = furnish(cluster, &name, &mut dice);
        for case in 0..CASES_PER_NAMESPACE {
            let pod = merge(dice.pod(), json!({ "metadata": { "name": format!("pod-{case}") } }));
            let Ok(unpatched) = ns.dry_run(&pod) else { continue };
            let vpa = dice.vpa(&name, &unpatched);
            let mut world = observe(&ns, &name, &vpa, &dice.nodes());
            // Where a policy itself lies outside a LimitRange, the policy wins, and the user is warned.
            if !policy_conflicts(world.space(&name), &parse(&vpa)).is_empty() {
                continue;
            }
            tally.accepted += 1;
            let judged = judge_admission(&ns, &world, &parse(&vpa), &unpatched, &mut tally)
                .and_then(|()| judge_resize(&ns, &mut world, &parse(&vpa), &pod, &mut tally));
            if tally.accepted % 500 == 0 {
                println!("thread {thread}: {} cases, {} faults", tally.accepted, tally.faults.len());
            }
            if let Err(fault) = judged {
                println!("{name}, case {case}: {fault}");
                let rules = ["limitranges", "resourcequotas"]
                    .map(|kind| json!(ns.list(kind).iter().map(|it| (&it["spec"], &it["status"])).collect::<Vec<_>>()));
                tally.faults.push(format!(
                    "{name}, case {case}: {fault}\npod: {}\nvpa: {vpa}\n{}\n{}",
                    pod["spec"], rules[0], rules[1]
                ));
            }
        }
        if tally.accepted >= cases {
            break;
        }
    }
    tally
}

/// Makes a namespace with generated rules, and waits until admission knows them.
///
/// Admission reads LimitRanges and quotas from watches. So each kind ends with an object that forbids a ConfigMap or a
/// claim, and once that takes effect the watch has brought the earlier ones too.
fn furnish(cluster: &Cluster, name: &str, dice: &mut Dice) -> Api {
    let object = |kind: &str, name: &str, rest| {
        merge(json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name } }), rest)
    };
    cluster.create(object("Namespace", name, json!({})));
    let ns = cluster.within(name);
    ns.apply(object("ServiceAccount", "default", json!({})));
    // The API server refuses some of the generated rules, which is as good as not having them.
    let _ = ns.try_apply(&object("LimitRange", "a", json!({ "spec": dice.limit_range(true) })));
    let _ = ns.try_apply(&object("LimitRange", "b", json!({ "spec": dice.limit_range(false) })));
    let last_range = json!({ "limits": [{ "type": "PersistentVolumeClaim", "max": { "storage": "1" } }] });
    ns.apply(object("LimitRange", "last", json!({ "spec": last_range })));
    let last_quota = (json!({ "hard": { "configmaps": "0" } }), json!({ "configmaps": "0" }));
    for (name, (spec, used)) in
        ["a", "b"].into_iter().filter_map(|name| Some((name, dice.quota()?))).chain([("last", last_quota)])
    {
        if ns.try_apply(&object("ResourceQuota", name, json!({ "spec": spec }))).is_ok() {
            ns.patch(
                "resourcequotas",
                &format!("{name}/status"),
                json!({ "status": { "hard": spec["hard"], "used": used } }),
            );
        }
    }
    let claim =
        json!({ "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } } });
    for (probe, refusal) in [
        (object("PersistentVolumeClaim", "x", claim), "maximum storage"),
        (object("ConfigMap", "x", json!({})), "exceeded quota"),
    ] {
        wait("admission to know the rules", || ns.dry_run(&probe).is_err_and(|error| error.message.contains(refusal)));
    }
    ns
}

fn parse<T: serde::de::DeserializeOwned>(json: &Value) -> T {
    T::deserialize(json).unwrap()
}

fn add(world: &mut World, kind: Kind, json: &Value) {
    world.apply(podfit_world::Object::parse(kind, &json.to_string()).unwrap());
}

fn observe(ns: &Api, name: &str, vpa: &Value, nodes: &[Value]) -> World {
    let mut world = World::default();
    ns.list("limitranges").iter().for_each(|range| add(&mut world, Kind::LimitRange, range));
    ns.list("resourcequotas").iter().for_each(|quota| add(&mut world, Kind::Quota, quota));
    nodes.iter().for_each(|node| add(&mut world, Kind::Node, node));
    add(&mut world, Kind::Vpa, vpa);
    assert!(world.space(name).vpas().next().is_some(), "{vpa}");
    world
}

/// The part of a pod that gives its containers these resources.
fn with_resources(mut json: Value, pod: &Pod, resources: impl IntoIterator<Item = (usize, Resources)>) -> Value {
    for (index, resources) in resources {
        let container = &pod.containers[index];
        let list = if container.role == Role::App { "containers" } else { "initContainers" };
        let block = &mut json["spec"][list][container.index as usize]["resources"];
        *block = merge(block.take(), json!(resources));
    }
    json
}

fn judge_admission(ns: &Api, world: &World, vpa: &Vpa, unpatched: &Value, tally: &mut Tally) -> Result<(), String> {
    let (pod, settings, now) = (parse::<Pod>(unpatched), Settings::default(), Timestamp::now());
    let admission = admit(world, vpa, &pod, &settings, now);
    let mut patched = with_resources(unpatched.clone(), &pod, admission.resources.clone());
    admission.annotations.iter().for_each(|(key, value)| patched["metadata"]["annotations"][key] = json!(value));
    patched["metadata"].as_object_mut().unwrap().retain(|key, _| ["name", "annotations"].contains(&key.as_str()));
    let admitted = ns.dry_run(&patched).map_err(|error| format!("{admission:?} is refused: {}", error.message))?;

    let sized: Pod = parse(&admitted);
    tally.changed += u64::from(sized.containers.iter().zip(&pod.containers).any(|(new, old)| new.spec != old.spec));
    let again = admit(world, vpa, &sized, &settings, now);
    if again.resources.iter().any(|(index, resources)| sized.containers[*index].spec != *resources) {
        return Err(format!("sizing again gives {again:?} after {admission:?}"));
    }
    let is_held = |pod: &Pod| {
        let needs = |resource| Some(pod.request_with(resource, |index| pod.containers[index].spec));
        world
            .nodes()
            .any(|node| Resource::ALL.into_iter().all(|resource| needs(resource) <= node.status.allocatable[resource]))
    };
    match is_held(&pod) && !is_held(&sized) {
        true => Err(format!(
            "no node holds {admission:?}: {:?}",
            world.nodes().map(|node| node.status.allocatable).collect::<Vec<_>>()
        )),
        false => Ok(()),
    }
}

fn judge_resize(ns: &Api, world: &mut World, vpa: &Vpa, pod: &Value, tally: &mut Tally) -> Result<(), String> {
    let created = ns.create(merge(pod.clone(), json!({ "spec": { "nodeName": "somewhere" } })));
    let status_of = |container: &Value| {
        let state = json!({ "running": { "startedAt": "2020-01-01T00:00:00Z" } });
        json!({ "name": container["name"], "resources": container["resources"], "state": state, "ready": true, "restartCount": 0, "image": "x", "imageID": "x" })
    };
    let statuses = |list: &str| created["spec"][list].items().iter().map(status_of).collect::<Vec<_>>();
    let status = json!({ "phase": "Running", "containerStatuses": statuses("containers"), "initContainerStatuses": statuses("initContainers") });
    let running = ns.patch("pods", &format!("{}/status", created.name()), json!({ "status": status }));
    add(world, Kind::Pod, &running);
    ns.list("resourcequotas").iter().for_each(|quota| add(world, Kind::Quota, quota));

    let (slim, now) = (parse::<Pod>(&running), Timestamp::now());
    let memory_by_container =
        slim.long_running().map(|container| (container.name.to_string(), Resource::Memory.amount(20 * MI))).collect();
    let usage = HashMap::from([(running.name().to_owned(), Sample { at: now, memory_by_container })]);
    static MINOR: OnceLock<u32> = OnceLock::new();
    let kubernetes_minor = *MINOR.get_or_init(|| ns.minor_version());
    let facts = Facts { now, fleet: &SharedState::default(), usage: &usage, webhook_fault: None, kubernetes_minor };
    let update = UpdateSettings { min_replicas: 1, ..UpdateSettings::default() };
    let plan = plan(world, vpa, VpaState::default(), &Settings::default(), &update, facts);
    let [(_, Step::Resize { resources, .. })] = &plan.steps[..] else { return Ok(()) };
    tally.resized += 1;
    let resized = with_resources(running.clone(), &slim, resources.iter().copied().enumerate());
    let path = format!("{}?dryRun=All", ns.path("pods", &format!("{}/resize", running.name())));
    ns.call("PUT", &path, &resized)
        .map(drop)
        .map_err(|error| format!("the resize to {} is refused: {}", json!(resources), error.message))
}
