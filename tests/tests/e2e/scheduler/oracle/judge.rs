//! Asks the real kube-scheduler which nodes pass its filters, without letting it bind a pod.
//!
//! The scheduler hands the nodes that pass to an extender. The extender here notes them and refuses them all. So the
//! cluster never changes, and one scheduler can judge hundreds of pods, each on every node.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use axum::{Json, Router, routing};
use podfit_world::Kind;
use testbed::*;

/// The names of the nodes that pass, by the pod's UID.
type Accepted = HashMap<String, BTreeSet<String>>;

/// An API server alone. No controller binds claims, and no kubelet finishes a deletion.
pub fn start_cluster() -> Cluster {
    let api_server_flags = &["--disable-admission-plugins=ServiceAccount"];
    Cluster::start(Options {
        controllers: "",
        simulated_node: false,
        install: false,
        api_server_flags,
        ..Options::default()
    })
}

/// Judges every pod that has no node. The scheduler starts only now, so its first lists hold all the objects.
pub fn accepted_nodes(cluster: &Cluster) -> Accepted {
    let accepted = Arc::new(Mutex::new(Accepted::new()));
    let noted = accepted.clone();
    let filter = async move |Json(call): Json<Value>| {
        let nodes = call["NodeNames"].items().iter().map(|name| name.text().to_owned());
        noted.lock().unwrap().entry(call["Pod"].uid().into()).or_default().extend(nodes);
        Json(json!({ "NodeNames": [] }))
    };
    let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let extender =
        runtime().spawn(axum::serve(listener, Router::new().route("/filter", routing::post(filter))).into_future());

    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": { "kubeconfig": cluster.kubeconfig(), "qps": 1000, "burst": 1000 },
        "percentageOfNodesToScore": 100,
        "podInitialBackoffSeconds": 600,
        "podMaxBackoffSeconds": 600,
        "extenders": [{ "urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "60s" }],
    });
    let file = scratch_dir("scheduler").join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    cluster.start_controller("kube-scheduler", &[&format!("--config={}", file.display())]);

    let unbound = wait("the scheduler to try every pod", || {
        std::thread::sleep(seconds(1));
        let pods = cluster.call("GET", "/api/v1/pods?fieldSelector=spec.nodeName%3D", &Value::Null).unwrap();
        pods["items"].items().iter().all(|pod| pod.condition("PodScheduled")["status"] == "False").then_some(pods)
    });
    extender.abort();
    let mut accepted = accepted.lock().unwrap().clone();
    for pod in unbound["items"].items() {
        accepted.entry(pod.uid().into()).or_default();
    }
    accepted
}

/// The names of the pods that are nominated to a node.
pub fn nominated_pods(cluster: &Cluster) -> BTreeSet<String> {
    let pods = list(cluster, Kind::Pod).into_iter().filter(|pod| pod["status"]["nominatedNodeName"].is_string());
    pods.map(|pod| pod.name().to_owned()).collect()
}

/// The objects of a kind in all namespaces.
pub fn list(cluster: &Cluster, kind: Kind) -> Vec<Value> {
    let (_, version, plural) = kind.names();
    let root = if version == "v1" { "api" } else { "apis" };
    cluster.call("GET", &format!("/{root}/{version}/{plural}"), &Value::Null).unwrap()["items"].items().to_vec()
}
