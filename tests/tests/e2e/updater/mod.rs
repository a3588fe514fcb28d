//! The updater, beside the webhook, on recommendations that the tests write.

mod eviction;
mod in_place;
mod oom;
mod retries;
mod safety;

use serde_json::{Value, json};
use testbed::*;

/// With no rate limit and no trials, so that tests do not wait for them.
fn start_updater(ns: &Namespace) -> Component {
    ns.start("updater", &["--eviction-rate-limit=-1", "--trial-period=0"])
}

/// Writes a recommendation, and waits until the webhook gives new pods something other than the template's size.
fn recommend(ns: &Namespace, app: &str, cpu: &str, memory: &str) {
    ns.recommend(app, cpu, memory);
    let pod = sibling(&ns.pods(app)[0]);
    let sized = |admitted: Value| admitted.annotation("vpaUpdates").is_some();
    wait("the webhook to have the recommendation", || ns.dry_run(&pod).is_ok_and(sized));
}

/// Waits until the VPA has this condition with this reason, and returns its message.
#[track_caller]
fn wait_condition(ns: &Namespace, vpa: &str, condition: &str, reason: &str) -> String {
    wait(&format!("{condition} with the reason {reason}"), || {
        let vpa = ns.get("vpa", vpa);
        (vpa.is(condition) && vpa.condition(condition)["reason"] == reason)
            .then(|| vpa.condition(condition)["message"].text().to_owned())
    })
}

/// Waits until `count` Ready pods run with this many millicores.
#[track_caller]
fn wait_cpu(ns: &Namespace, app: &str, count: usize, millicores: i64) -> Vec<Value> {
    let sized = |pod: &Value| pod.is("Ready") && pod.running_request("app", "cpu") == Some(millicores);
    ns.wait_pods(app, count, &format!("Ready with {millicores}m"), sized)
}

fn vpa_with(name: &str, mode: &str, spec: Value) -> Value {
    merge(vpa(name, mode), json!({ "spec": spec }))
}

fn pdb(app: &str, spec: Value) -> Value {
    let spec = merge(json!({ "selector": { "matchLabels": { "app": app } } }), spec);
    json!({ "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": app }, "spec": spec })
}

fn uids(pods: &[Value]) -> Vec<&str> {
    pods.iter().map(Object::uid).collect()
}
