use podfit_world::{Kind, Object, World};
use serde_json::{Value, json};

use super::*;

const CREATED: &str = "2026-03-01T00:00:00Z";

fn container(name: &str, cpu: &str) -> Value {
    json!({ "name": name, "resources": { "requests": { "cpu": cpu } } })
}

/// The StatefulSet `db`, whose template asks for 2 cores, under a VPA with a target of 400m.
fn world() -> World {
    let mut world = World::default();
    let template = json!({ "spec": { "containers": [container("app", "2")] } });
    add(&mut world, Kind::Workload("StatefulSet"), "db", json!({ "spec": { "template": template } }));
    add_vpa(&mut world, "db");
    world
}

fn add(world: &mut World, kind: Kind, name: &str, mut object: Value) {
    object["metadata"]["name"] = json!(name);
    object["metadata"]["namespace"] = json!("shop");
    object["metadata"]["creationTimestamp"] = json!(CREATED);
    world.apply(Object::parse(kind, &object.to_string()).unwrap());
}

fn add_vpa(world: &mut World, name: &str) {
    let recommendations = json!([{ "containerName": "app", "target": { "cpu": "400m" } }]);
    let vpa = json!({
        "spec": { "targetRef": { "kind": "StatefulSet", "name": "db" } },
        "status": { "recommendation": { "containerRecommendations": recommendations } },
    });
    add(world, Kind::Vpa, name, vpa);
}

fn pod(cpu: &str, annotations: Value) -> Value {
    let owners = json!([{ "kind": "StatefulSet", "name": "db", "controller": true }]);
    json!({
        "metadata": { "annotations": annotations, "ownerReferences": owners },
        "spec": { "containers": [container("app", cpu)] },
    })
}

/// A pod that asked for 2 cores, as podfit's webhook leaves it.
fn sized(cpu: &str) -> Value {
    let original = json!({ "app": { "requests": { "cpu": "2" } } }).to_string();
    pod(cpu, json!({ "vpaObservedContainers": "app", "podfit.io/original-resources": original }))
}

fn of(world: &World, vpa: &str) -> Savings {
    savings(world.space("shop"), world.space("shop").vpa(vpa).unwrap())
}

/// The millicores that are saved, and those that could still be, with these pods.
fn saved_and_possible(pods: &[Value]) -> (i64, i64) {
    let mut world = world();
    for (index, pod) in pods.iter().enumerate() {
        add(&mut world, Kind::Pod, &format!("db-{index}"), pod.clone());
    }
    let savings = of(&world, "db");
    (savings.saved().cpu.milli(), savings.possible().cpu.milli())
}

#[test]
fn what_could_be_saved_becomes_what_is_saved_as_pods_are_sized() {
    let unsized_pod = || pod("2", json!({}));
    assert_eq!(saved_and_possible(&[unsized_pod(), unsized_pod()]), (0, 3200));
    assert_eq!(saved_and_possible(&[sized("400m"), unsized_pod()]), (1600, 1600));
    assert_eq!(saved_and_possible(&[sized("400m"), sized("400m")]), (3200, 0));
}

#[test]
fn a_target_that_has_risen_a_little_does_not_hide_the_saving() {
    assert_eq!(saved_and_possible(&[sized("380m")]), (1620, -20));
}

#[test]
fn a_pod_that_was_given_more_is_a_negative_saving() {
    assert_eq!(saved_and_possible(&[sized("3")]), (-1000, 2600));
}

#[test]
fn a_pod_that_upstream_sized_is_compared_with_its_template() {
    assert_eq!(saved_and_possible(&[pod("400m", json!({ "vpaObservedContainers": "app" }))]), (1600, 0));
    // No webhook saw this one. It comes from an older template, and nothing was saved on it.
    assert_eq!(saved_and_possible(&[pod("400m", json!({}))]), (0, 0));
}

#[test]
fn only_what_the_scheduler_gets_back_is_saved() {
    let mut with_init = sized("400m");
    with_init["spec"]["initContainers"] = json!([container("migrate", "1500m")]);
    assert_eq!(saved_and_possible(&[with_init]), (500, 0));

    let mut finished = sized("400m");
    finished["status"] = json!({ "phase": "Succeeded" });
    assert_eq!(saved_and_possible(&[finished]), (0, 0));

    let mut deferred = sized("400m");
    let running = json!({ "running": { "startedAt": CREATED } });
    let status = json!({ "name": "app", "state": running, "resources": { "requests": { "cpu": "2" } } });
    deferred["status"] = json!({ "phase": "Running", "containerStatuses": [status] });
    assert_eq!(saved_and_possible(&[deferred]), (0, 1600));
}

#[test]
fn a_pod_under_two_vpas_counts_once_and_dates_the_saving() {
    let mut world = world();
    add_vpa(&mut world, "second");
    add(&mut world, Kind::Pod, "db-0", sized("400m"));
    let total = of(&world, "db") + of(&world, "second");
    assert_eq!((total.pods, total.saved().cpu.milli()), (1, 1600));
    assert_eq!(total.since, Some(CREATED.parse().unwrap()));
}
