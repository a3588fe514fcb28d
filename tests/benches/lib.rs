//! What the benchmarks work on: Deployments of ten two-container pods, each with a VPA.

use clap::{Args, FromArgMatches};
use podfit_model::UnixTime;
use podfit_world::Kind;
use serde_json::{Value, json};

pub const START: UnixTime = 1_767_225_600;
pub const NAMESPACE: &str = "shop";

/// A group of flags with none given.
pub fn defaults<Flags: Args + FromArgMatches>() -> Result<Flags, clap::Error> {
    Flags::from_arg_matches(&Flags::augment_args(clap::Command::new("")).get_matches_from([""]))
}

/// A Deployment and its VPA.
pub fn workload(name: &str) -> [(Kind, Value); 2] {
    let spec =
        json!({"targetRef": {"kind": "Deployment", "name": name}, "updatePolicy": {"updateMode": "InPlaceOrRecreate"}});
    [
        (Kind::Workload("Deployment"), json!({"metadata": metadata(name, None), "spec": {"replicas": 10}})),
        (Kind::Vpa, json!({"metadata": metadata(name, None), "spec": spec})),
    ]
}

/// One ReplicaSet of a Deployment, and its pods.
pub fn revision(workload: &str, revision: i64) -> impl Iterator<Item = (Kind, Value)> {
    let replica_set = json!({"metadata": metadata(&format!("{workload}-{revision}"), Some(("Deployment", workload)))});
    let pods = (0..10).map(move |index| (Kind::Pod, pod(workload, revision, index)));
    [(Kind::Workload("ReplicaSet"), replica_set)].into_iter().chain(pods)
}

/// Most of it is fields that podfit skips, as in a real pod.
pub fn pod(workload: &str, revision: i64, index: usize) -> Value {
    let resources = json!({"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}});
    let env: Vec<_> =
        (0..25).map(|n| json!({"name": format!("SETTING_{n}"), "value": "a value of a usual length"})).collect();
    let container =
        |name| json!({"name": name, "image": "registry.example/shop/web:1.2.3", "env": env, "resources": resources});
    let running = json!({"running": {"startedAt": "2026-01-01T00:00:00Z"}});
    let status = |name| json!({"name": name, "resources": resources, "state": running});
    let owner = format!("{workload}-{revision}");
    let mut metadata = metadata(&format!("{owner}-{index}"), Some(("ReplicaSet", &owner)));
    metadata["labels"] = json!({"app": workload, "pod-template-hash": revision.to_string()});
    json!({
        "metadata": metadata,
        "spec": {"nodeName": "node", "containers": (["app", "proxy"].map(container))},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": (["app", "proxy"].map(status)),
        },
    })
}

fn metadata(name: &str, owner: Option<(&str, &str)>) -> Value {
    let owners = Vec::from_iter(owner.map(|(kind, name)| json!({"kind": kind, "name": name, "controller": true})));
    json!({"namespace": NAMESPACE, "name": name, "ownerReferences": owners})
}
