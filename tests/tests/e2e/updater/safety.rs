//! Evictions that would do harm, or no good.

use super::*;

#[test]
fn a_webhook_that_sizes_nothing_costs_one_eviction_and_a_restart_no_more() {
    let ns = Namespace::new("unsized");
    ns.deploy("web", 4, "100m", "100Mi");
    ns.vpa("web", "Recreate");
    ns.recommend("web", "600m", "100Mi");
    let mut updater = ns.start("updater", &["--eviction-rate-limit=-1", "--use-admission-controller-status=false"]);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "ReplacementNotSized").contains("nothing is evicted until"));
    ns.wait_ready("web", 4);
    updater.restart();
    updater.wait_passes(2);
    assert_eq!(ns.evictions().len(), 1);
    assert_eq!(ns.get("vpa", "web").condition("UpdateHeld")["reason"], "ReplacementNotSized");

    ns.patch("vpa", "web", json!({ "metadata": { "annotations": { "podfit.io/updater-state": null } } }));
    wait_eq("one more try, once the user has ended the back-off", 2, || ns.evictions().len());
}

#[test]
fn a_quota_is_shared_over_replicas_and_surge_so_no_replica_is_lost() {
    let ns = Namespace::with_webhook("quota");
    let spec = json!({ "hard": { "requests.memory": "5Gi" } });
    ns.apply(json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "team" }, "spec": spec }));
    wait("the quota to be counted", || !ns.get("resourcequota", "team")["status"]["used"].is_null());
    ns.deploy("web", 3, "100m", "1Gi");
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "100m", "2560Mi");
    let updater = start_updater(&ns);
    let shared = |pod: &Value| pod.is("Ready") && pod.request("app", "memory") == Some(1280 * MI);
    ns.wait_pods("web", 3, "at their share", shared);
    assert!(wait_condition(&ns, "web", "Capped", "Quota").contains("1280Mi for a target of 2560Mi"));
    updater.wait_passes(2);
    assert_eq!((ns.evictions().len(), ns.events("FailedCreate")), (3, vec![]));

    ns.patch("deployment", "web", json!({ "spec": { "template": { "metadata": { "labels": { "release": "2" } } } } }));
    ns.wait_pods("web", 3, "rolled out", |pod| shared(pod) && pod["metadata"]["labels"]["release"] == "2");
}

#[test]
fn eviction_stops_while_a_replacement_stays_pending() {
    let ns = Namespace::with_webhook("pending");
    ns.add_node("2", "8Gi");
    ns.deploy("web", 4, "100m", "100Mi");
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "1900m", "100Mi");
    let updater = start_updater(&ns);
    wait_condition(&ns, "web", "UpdateHeld", "NoRoom");
    assert_eq!(ns.evictions().len(), 0);
    drop(updater);

    let updater = ns.start("updater", &["--largest-node-cpu=2"]);
    wait_condition(&ns, "web", "UpdateHeld", "AwaitingReplacement");
    wait("a replacement", || ns.pods("web").iter().any(|pod| pod.request("app", "cpu") == Some(1900)));
    updater.wait_passes(3);
    assert_eq!(ns.evictions().len(), 1);
}

#[test]
fn a_standby_takes_over_from_a_killed_leader_and_doubles_no_eviction() {
    let ns = Namespace::with_webhook("failover");
    ns.deploy("web", 4, "100m", "100Mi");
    ns.vpa("web", "Recreate");
    let timing =
        ["--leader-elect-lease-duration=6s", "--leader-elect-renew-deadline=4s", "--leader-elect-retry-period=500ms"];
    let flags = [&["--leader-elect", "--eviction-rate-limit=0.5", "--eviction-rate-burst=1"], &timing[..]].concat();
    recommend(&ns, "web", "300m", "100Mi");
    let mut leader = ns.start("updater", &flags);
    let standby = ns.start("updater", &flags);
    wait("the first eviction", || !ns.evictions().is_empty());
    leader.kill();
    wait_cpu(&ns, "web", 4, 300);
    standby.wait_passes(2);
    assert_eq!((ns.evictions().len(), standby.metric("podfit_leader", &[])), (4, 1.0));
}
