//! History belongs to its workload, and what cannot be read is never overwritten.

use super::checkpoints::{KIND, checkpoint};
use super::*;

/// Ten days of use, with memory at about 3.3Gi.
fn long_history() -> Value {
    let end = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1);
    let start = end - jiff::SignedDuration::from_hours(240);
    let [start, end] = [start, end].map(|time| format!("{time:.0}"));
    let histogram =
        |bucket: &str| json!({"referenceTimestamp": end, "totalWeight": 1000, "bucketWeights": {bucket: 10_000}});
    json!({
        "version": "v3", "firstSampleStart": start, "lastSampleStart": end, "lastUpdateTime": end,
        "totalSamplesCount": 10_000, "cpuHistogram": histogram("30"), "memoryHistogram": histogram("60"),
    })
}

fn idle_workload(ns: &Namespace) {
    ns.script("web").usage("10m", "50Mi");
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "Off");
}

fn has_long_history(vpa: &Value) -> bool {
    vpa.target("app", "memory") > Some(3 * GI) && !vpa.is("LowConfidence")
}

#[test]
fn a_namespace_that_is_made_again_starts_afresh_unless_its_checkpoints_are_restored() {
    let cluster = Cluster::shared();
    let make_again = |ns: Namespace| {
        drop(ns);
        wait("the namespace to go", || cluster.try_get("namespace", "reborn").is_none());
        cluster.namespace("reborn")
    };
    let ns = cluster.namespace("reborn");
    let mut recommender = ns.start("recommender", &[]);
    ns.apply(checkpoint("web-app", "web", "app", long_history()));
    idle_workload(&ns);
    vpa_when(&ns, "web", "to have its history", has_long_history);

    // Only the store connects the two namespaces.
    recommender.wait_passes(1);
    recommender.kill();
    let ns = make_again(ns);
    recommender.restart();
    idle_workload(&ns);
    let vpa = vpa_when(&ns, "web", "to have a recommendation", |vpa| vpa.is("RecommendationProvided"));
    assert!(vpa.is("LowConfidence") && vpa.target("app", "memory") < Some(GI), "{vpa}");

    let ns = make_again(ns);
    ns.apply(checkpoint("web-app", "web", "app", long_history()));
    idle_workload(&ns);
    vpa_when(&ns, "web", "to have the restored history", has_long_history);
}

#[test]
fn a_checkpoint_that_cannot_be_read_in_full_is_used_and_never_overwritten() {
    let ns = Namespace::new("unreadable");
    let newer_format = json!({"metadata": {"annotations": {"podfit.io/history": "CQAA"}}});
    let cases = [
        ("version", json!({"status": {"version": "v4"}}), "\"v4\""),
        ("bucket", json!({"status": {"memoryHistogram": {"bucketWeights": {"176": 1}}}}), "bucket 176"),
        ("format", newer_format, "format 9"),
    ];
    let saved = cases.clone().map(|(name, damage, _)| {
        ns.script(name).usage("10m", "50Mi");
        ns.deploy(name, 1, "100m", "200Mi");
        ns.vpa(name, "Off");
        ns.apply(merge(checkpoint(&format!("{name}-app"), name, "app", long_history()), damage))
    });
    let mut recommender = ns.start("recommender", &["--checkpoints-gc-interval=1s"]);
    for (name, _, cause) in cases {
        let vpa = vpa_when(&ns, name, "to use what can be read", has_long_history);
        assert!(vpa.condition("CheckpointUnreadable")["message"].text().contains(cause), "{vpa}");
    }
    ns.delete(KIND, "format-app");
    vpa_when(&ns, "format", "to be mended", |vpa| has_long_history(vpa) && !vpa.is("CheckpointUnreadable"));
    assert!(recommender.terminate().success());
    for before in &saved[..2] {
        assert_eq!(ns.get(KIND, before.name()), *before);
    }
}

#[test]
fn a_kill_is_counted_though_its_pod_goes_while_checkpoints_cannot_be_listed() {
    let ns = Namespace::new("lost-kill");
    let (proxy, through_proxy) = ns.cluster.proxy_for("recommender");
    proxy.set_rule(|_, uri| if uri.contains("checkpoints") { Treatment::Refuse(500) } else { Treatment::Forward });
    ns.script("web").usage("100m", "100Mi");
    let pod = ns.deploy("web", 1, "100m", "1Gi/1Gi").remove(0);
    ns.vpa("web", "Off");
    let recommender = ns.cluster.spawn_component("recommender", &[&ns.scope(), &through_proxy]);
    recommender.wait_log("cannot list verticalpodautoscalercheckpoints");
    ns.script(pod.name()).oom_kill();
    wait("the kill", || ns.get("pods", pod.name()).restarts("app") == 1);
    ns.delete("pods", pod.name());
    wait("the pod to go", || ns.try_get("pods", pod.name()).is_none());
    proxy.set_rule(|_, _| Treatment::Forward);
    vpa_when(&ns, "web", "to answer the kill", |vpa| vpa.target("app", "memory") > Some(1200 * MI));
}
