//! Steps that the tests of the updater and the scheduler share.

use testbed::*;

pub const HOSTNAME: &str = "kubernetes.io/hostname";

/// With no rate limit, so that only room holds evictions back.
pub fn start_updater(ns: &Namespace, flags: &[&str]) -> Component {
    ns.start("updater", &[&["--eviction-rate-limit=-1"], flags].concat())
}

/// Gives a workload's VPA a recommendation, and waits until the webhook has it.
#[track_caller]
pub fn recommend(ns: &Namespace, app: &str, memory: &str) {
    ns.recommend(app, "100m", memory);
    let pod = sibling(&ns.pods(app)[0]);
    let sized = |admitted: Value| admitted.annotation("vpaUpdates").is_some();
    wait("the webhook to have the recommendation", || ns.dry_run(&pod).is_ok_and(sized));
}

/// A Deployment of one container with this much memory. `spec` is laid over its pods' spec.
pub fn deployment_with(name: &str, replicas: usize, memory: &str, spec: Value) -> Value {
    merge(
        deployment(name, replicas, &[container("app", "100m", memory)]),
        json!({ "spec": { "template": { "spec": spec } } }),
    )
}

/// The part of a pod's spec that keeps it off the nodes of another app.
pub fn apart_from(app: &str) -> Value {
    let term = json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": HOSTNAME });
    json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } })
}

/// Runs one small pod on a node.
pub fn run_on(ns: &Namespace, node: &str, app: &str, spec: Value) {
    ns.roll_out(deployment_with(app, 1, "1Mi", merge(spec, json!({ "nodeName": node }))));
}

/// The messages of a VPA's `UpdateHeld` and `Capped` conditions, if they are true.
pub fn explanation(ns: &Namespace, vpa: &str) -> String {
    let vpa = ns.get("vpa", vpa);
    let holding = ["UpdateHeld", "Capped"].into_iter().filter(|condition| vpa.is(condition));
    holding.map(|condition| vpa.condition(condition)["message"].text()).collect::<Vec<_>>().join("\n")
}

/// Waits until a VPA's [`explanation`] has these words.
#[track_caller]
pub fn wait_explanation(ns: &Namespace, vpa: &str, words: &str) {
    wait(&format!("a condition of {vpa} to say {words:?}"), || explanation(ns, vpa).contains(words));
}

/// The memory requests of an app's pods in MiB, the lowest first.
pub fn sizes(ns: &Namespace, app: &str) -> Vec<i64> {
    let mut sizes: Vec<_> = ns.pods(app).iter().filter_map(|pod| Some(pod.request("app", "memory")? / MI)).collect();
    sizes.sort();
    sizes
}

/// A pod from the template of a stored object, which owns it.
pub fn pod_of(owner: &Value, name: &str, controller: Option<bool>) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner.uid(),
        "controller": controller,
    });
    let identity =
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name, "ownerReferences": [reference] } });
    merge(owner["spec"]["template"].clone(), identity)
}
