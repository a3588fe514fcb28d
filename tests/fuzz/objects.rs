//! A Deployment with a VPA, whose pod or VPA a target replaces before the webhook and the updater decide on it.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use podfit_sizing::plan::{Facts, SharedState, VpaState};
use podfit_sizing::{Settings, UpdateSettings, plan};
use podfit_world::{Kind, Object, World};
use serde_json::{Value, json};

pub const NOW: Timestamp = Timestamp::constant(1_799_064_120, 0);
pub const NAMESPACE: &str = "shop";

pub fn pod(name: &str) -> Value {
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
    let env = json!([{"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx300m"}, {"name": "GOMEMLIMIT", "value": "200MiB"}]);
    let probe = json!({"tcpSocket": {"port": 80}, "periodSeconds": 10, "failureThreshold": 3});
    let killed = json!({"reason": "OOMKilled", "exitCode": 137, "finishedAt": "2027-01-04T11:59:00Z"});
    let mut metadata = metadata(name, Some(("ReplicaSet", "web-1")));
    metadata["annotations"] = json!({"podfit.io/original-resources": json!({"app": resources}).to_string()});
    json!({
        "metadata": metadata,
        "spec": {
            "nodeName": "node", "overhead": {"cpu": "10m"}, "terminationGracePeriodSeconds": 30, "priority": 0,
            "containers": [{
                "name": "app", "image": "web:1", "args": ["--max-old-space-size=128"], "env": env,
                "resources": resources, "startupProbe": probe, "ports": [{"containerPort": 80, "hostPort": 80}],
            }],
        },
        "status": {
            "phase": "Running", "startTime": "2027-01-03T00:00:00Z", "qosClass": "Burstable",
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": "2027-01-04T11:59:30Z"}],
            "containerStatuses": [{
                "name": "app", "resources": resources, "restartCount": 1, "ready": true,
                "state": {"running": {"startedAt": "2027-01-04T11:59:10Z"}}, "lastState": {"terminated": killed},
            }],
        },
    })
}

pub fn vpa(annotations: Value) -> Value {
    let size = |cpu, memory| json!({"cpu": cpu, "memory": memory});
    let policy = json!({"containerName": "*", "minAllowed": size("10m", "16Mi"), "maxAllowed": size("4", "8Gi")});
    let recommendation = json!({
        "containerName": "app", "target": size("100m", "2Gi"), "uncappedTarget": size("100m", "2Gi"),
        "lowerBound": size("90m", "1500Mi"), "upperBound": size("120m", "3Gi"),
    });
    let provided =
        json!({"type": "RecommendationProvided", "status": "True", "lastTransitionTime": "2027-01-01T00:00:00Z"});
    let mut metadata = metadata("web", None);
    metadata["annotations"] = annotations;
    json!({
        "metadata": metadata,
        "spec": {
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "updatePolicy": {"updateMode": "InPlaceOrRecreate", "minReplicas": 1, "evictAfterOOMSeconds": 600},
            "resourcePolicy": {"containerPolicies": [policy]},
            "startupBoost": {"cpu": {"type": "Factor", "factor": 2, "durationSeconds": 10}},
        },
        "status": {"recommendation": {"containerRecommendations": [recommendation]}, "conditions": [provided]},
    })
}

/// The workload with two pods, and its VPA.
pub fn world() -> World {
    let node = json!({"metadata": {"name": "node"}, "status": {"allocatable": {"cpu": "64", "memory": "256Gi"}}});
    let workload = |name, owner| json!({"metadata": metadata(name, owner), "spec": {"replicas": 2}});
    let objects = [
        (Kind::Node, node),
        (Kind::Workload("Deployment"), workload("web", None)),
        (Kind::Workload("ReplicaSet"), workload("web-1", Some(("Deployment", "web")))),
        (Kind::Pod, pod("web-1-a")),
        (Kind::Pod, pod("web-1-b")),
        (Kind::Vpa, vpa(json!({}))),
    ];
    let mut world = World::default();
    for (kind, object) in objects {
        world.apply(Object::parse_detailed(kind, &object.to_string()).expect("a valid example"));
    }
    world
}

/// Puts the object into the world, and decides on every pod. Returns whether the object could be read.
pub fn decide_with(kind: Kind, json: &str) -> bool {
    let Ok(object) = Object::parse_detailed(kind, json) else { return false };
    let (mut world, settings) = (world(), Settings::default());
    world.apply(object);
    let new_pod = serde_json::from_value(pod("web-1-c")).expect("a valid example");
    for vpa in world.vpas() {
        podfit_webhook::pod::size(&world, vpa, &new_pod, &settings, NOW);
        let mut state = VpaState::read(vpa);
        for now in [NOW, NOW + SignedDuration::from_hours(1)] {
            let (fleet, usage) = (&SharedState::default(), &HashMap::new());
            let facts = Facts { now, fleet, usage, webhook_fault: None, kubernetes_minor: 34 };
            state = plan(&world, vpa, state, &settings, &UpdateSettings::default(), facts).ledger;
        }
    }
    true
}

fn metadata(name: &str, owner: Option<(&str, &str)>) -> Value {
    let reference = |(kind, name)| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true});
    json!({
        "namespace": NAMESPACE, "name": name, "uid": name, "creationTimestamp": "2027-01-03T00:00:00Z",
        "labels": {"app": "web"}, "ownerReferences": Vec::from_iter(owner.map(reference)),
    })
}
