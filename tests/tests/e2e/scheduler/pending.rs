//! A pod that podfit made too large to be placed does not stay Pending.

use testbed::*;

use super::steps::*;

/// Two replicas on nodes of 8Gi, due for 10Gi. The webhook takes the large node for usable, since it does not read
/// anti-affinity. One replica is then deleted, as a drain would do, and its replacement is returned once it is Pending.
fn strand_a_replica(name: &str) -> (Namespace, Value) {
    let ns = Namespace::with_webhook(name);
    ns.add_node("4", "8Gi");
    ns.add_node("4", "8Gi");
    let pods = ns.roll_out(deployment_with("web", 2, "4Gi", apart_from("db")));
    run_on(&ns, &ns.add_node("4", "64Gi"), "db", json!({}));
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "10Gi");
    ns.delete("pod", pods[0].name());
    let is_refused = |pod: &Value| pod.condition("PodScheduled")["status"] == "False";
    let pending = wait("a Pending replacement", || ns.pods("web").into_iter().find(is_refused));
    assert_eq!(pending.request("app", "memory"), Some(10 * GI));
    (ns, pending)
}

/// Makes it look as if the scheduler had first refused the pod so many minutes ago.
fn backdate(ns: &Namespace, pod: &Value, minutes: i64) {
    let since = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes);
    let condition = json!({ "type": "PodScheduled", "lastTransitionTime": format!("{since:.0}") });
    let path = ns.path("pod", &format!("{}/status", pod.name()));
    ns.call("STRATEGIC", &path, &json!({ "status": { "conditions": [condition] } })).unwrap();
}

#[test]
fn a_pending_replacement_is_replaced_once_at_a_size_that_fits() {
    let (ns, pending) = strand_a_replica("stranded");
    backdate(&ns, &pending, 2);
    let updater = start_updater(&ns, &[]);
    ns.wait_ready("web", 2);
    assert_eq!(ns.evictions()[0], pending.name());
    wait("a condition", || !explanation(&ns, "web").is_empty());
    updater.wait_passes(3);
    ns.wait_ready("web", 2);
    assert!(sizes(&ns, "web").iter().all(|size| (4096..=8192).contains(size)), "{:?}", sizes(&ns, "web"));
    assert!(ns.evictions().len() <= 2, "{:?}", ns.evictions());
}

#[test]
fn a_pending_replacement_follows_a_lowered_max_allowed() {
    let (ns, pending) = strand_a_replica("lowered");
    let policy = json!({ "containerName": "*", "maxAllowed": { "memory": "6Gi" } });
    ns.patch("vpa", "web", json!({ "spec": { "resourcePolicy": { "containerPolicies": [policy] } } }));
    backdate(&ns, &pending, 2);
    let _updater = start_updater(&ns, &[]);
    ns.wait_ready("web", 2);
    assert_eq!(ns.evictions()[0], pending.name());
    assert_eq!(sizes(&ns, "web").last(), Some(&6144));
}

#[test]
fn a_pending_replacement_waits_for_a_node_that_is_on_its_way() {
    let (ns, pending) = strand_a_replica("arriving");
    backdate(&ns, &pending, 5);
    let node = format!("{}-new", ns.name);
    let template = ns.get("node", &format!("{}-0", ns.name));
    let own_taint = &template["spec"]["taints"][0];
    let starting = json!({
        "metadata": { "labels": { own_taint["key"].text(): ns.name } },
        "spec": { "taints": [own_taint, { "key": "node.kubernetes.io/not-ready", "effect": "NoSchedule" }] },
        "status": { "conditions": [{ "type": "Ready", "status": "False" }] },
    });
    ns.cluster.add_node(&node, "4", "16Gi", starting);
    let updater = start_updater(&ns, &[]);
    wait("a condition", || !explanation(&ns, "web").is_empty());
    updater.wait_passes(3);
    assert_eq!(ns.evictions(), [""; 0]);

    ns.patch("node", &node, json!({ "spec": { "taints": [own_taint] } }));
    wait("the pod to run on the new node", || ns.get("pod", pending.name()).is("Ready"));
}

#[test]
fn a_pending_replacement_waits_fifteen_minutes_for_a_node_autoscaler() {
    let (ns, pending) = strand_a_replica("autoscaled");
    backdate(&ns, &pending, 13);
    let updater = start_updater(&ns, &["--largest-node-memory=64Gi"]);
    wait("a condition", || !explanation(&ns, "web").is_empty());
    updater.wait_passes(3);
    assert_eq!(ns.evictions(), [""; 0]);

    backdate(&ns, &pending, 16);
    ns.wait_ready("web", 2);
    assert_eq!(ns.evictions()[0], pending.name());
    updater.wait_passes(3);
    ns.wait_ready("web", 2);
}

#[test]
fn the_largest_node_caps_a_pod_that_matches_no_node_yet() {
    let cluster = Cluster::start(Options { controllers: "", simulated_node: false, ..Options::default() });
    cluster.add_node("general", "4", "8Gi", json!({}));
    let _webhook = cluster.start_webhook(&["--largest-node-memory=60Gi"]);
    let ns = cluster.namespace("from-zero");
    let workload = deployment_with("web", 1, "1Gi", json!({ "nodeSelector": { "pool": "large" } }));
    let workload = ns.apply(merge(workload, json!({ "kind": "StatefulSet" })));
    ns.apply(merge(vpa("web", "Initial"), json!({ "spec": { "targetRef": { "kind": "StatefulSet" } } })));
    ns.recommend("web", "100m", "80Gi");
    let pod = pod_of(&workload, "web-0", Some(true));
    let memory =
        wait("the pod to be sized", || ns.dry_run(&pod).ok()?.request("app", "memory").filter(|size| *size != GI));
    assert_eq!(memory, 60 * GI);
}
