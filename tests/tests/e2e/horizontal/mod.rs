//! podfit-hpa.

mod adapter;
mod controller;
mod examples;
mod external;
mod forecast;
mod oracle;
mod scaled_jobs;
mod scaled_objects;
mod source;

use testbed::*;

/// A worker that syncs every second and has no stabilisation window.
const BRISK: [&str; 2] =
    ["--horizontal-pod-autoscaler-sync-period=1s", "--horizontal-pod-autoscaler-downscale-stabilization=0"];

/// A worker for one namespace that scales ScaledObjects itself.
fn direct_worker(ns: &Namespace, flags: &[&str]) -> Component {
    ns.start("hpa", &[&BRISK[..], &["--scaled-object-mode=direct"], flags].concat())
}

/// A Deployment that starts no pods, for metrics that need none.
fn podless(name: &str, replicas: usize) -> Value {
    merge(deployment(name, replicas, &[container("app", "100m", "")]), json!({"spec": {"paused": true}}))
}

/// A ScaledObject for the Deployment of the same name, which polls every second.
fn scaled_object(name: &str, triggers: &[Value], spec: Value) -> Value {
    let base =
        json!({"scaleTargetRef": {"name": name}, "pollingInterval": 1, "cooldownPeriod": 1, "triggers": triggers});
    json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name}, "spec": merge(base, spec)})
}

/// An HPA that keeps the Deployment of the same name at 60% of its CPU requests.
fn cpu_autoscaler(name: &str) -> Value {
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}});
    json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        "maxReplicas": 6,
        "metrics": [{"type": "Resource", "resource": cpu}],
    }})
}

fn replicas(ns: &Api, deployment: &str) -> i64 {
    ns.get("deployment", deployment)["spec"]["replicas"].as_i64().unwrap()
}

#[track_caller]
fn wait_replicas(ns: &Api, deployment: &str, count: i64) {
    wait_eq(&format!("the replicas of {deployment}"), count, || replicas(ns, deployment));
}

/// Waits for a condition whose status, reason and message, joined by spaces, contain `text`.
#[track_caller]
fn wait_condition(ns: &Api, kind: &str, name: &str, condition: &str, text: &str) {
    wait_eq(&format!("{condition} of {name}"), text, || {
        let object = ns.try_get(kind, name).unwrap_or_default();
        let all = ["status", "reason", "message"].map(|field| object.condition(condition)[field].text()).join(" ");
        if all.contains(text) { text.to_owned() } else { all }
    });
}

/// How many times podfit has changed a workload's replicas.
fn rescales(ns: &Namespace, name: &str) -> usize {
    ns.calls().iter().filter(|call| call.resource.ends_with("/scale") && call.name == name && call.wrote()).count()
}

/// kube-controller-manager with its HPA controller alone, under the ServiceAccount that it has in a real cluster.
fn built_in_controller(cluster: &Cluster, flags: &[&str]) -> Process {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "horizontal-pod-autoscaler"}});
    cluster.within("kube-system").apply(account);
    let mut command = cluster.command(tool("kube-controller-manager"));
    command.args(["--controllers=horizontalpodautoscaling", "--leader-elect=false", "--secure-port=0"]);
    command.args(["--kube-api-qps=1000", "--kube-api-burst=1000", "--concurrent-horizontal-pod-autoscaler-syncs=10"]);
    command.arg("--kubeconfig").arg(cluster.kubeconfig_for("kube-system", "horizontal-pod-autoscaler"));
    command.args(flags).env("GOGC", "400");
    Process::start(command)
}
