//! The updater evicts a pod only if the scheduler can place its replacement.

use testbed::*;

use super::steps::*;

const ZONE: &str = "topology.kubernetes.io/zone";

/// A namespace with two nodes of 8Gi.
fn two_small_nodes(name: &str) -> (Namespace, [String; 2]) {
    let ns = Namespace::with_webhook(name);
    let nodes = [ns.add_node("4", "8Gi"), ns.add_node("4", "8Gi")];
    (ns, nodes)
}

fn label(ns: &Namespace, node: &str, key: &str, value: &str) {
    ns.patch("node", node, json!({ "metadata": { "labels": { key: value } } }));
}

/// Makes the two replicas of `web` due for 10Gi, which only a node that they cannot use has.
#[track_caller]
fn assert_no_replica_is_lost(ns: &Namespace, rule: &str) {
    recommend(ns, "web", "10Gi");
    let updater = start_updater(ns, &[]);
    wait_explanation(ns, "web", rule);
    updater.wait_passes(2);
    assert_eq!(ns.evictions(), [""; 0]);
    ns.wait_ready("web", 2);
}

#[test]
fn a_local_volume_keeps_a_pod_from_the_large_node() {
    let (ns, nodes) = two_small_nodes("local-volume");
    for (index, node) in nodes.iter().enumerate() {
        let on_node = json!([{ "matchExpressions": [{ "key": HOSTNAME, "operator": "In", "values": [node] }] }]);
        let size = json!({ "storage": "1Gi" });
        ns.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": node },
            "spec": {
                "capacity": size, "accessModes": ["ReadWriteOnce"], "local": { "path": "/data" },
                "nodeAffinity": { "required": { "nodeSelectorTerms": on_node } },
            },
        }));
        ns.create(json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": { "name": format!("data-web-{index}"), "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
            "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": size }, "volumeName": node },
        }));
    }
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let claims = json!({ "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": claim }] });
    ns.roll_out(merge(deployment_with("web", 2, "4Gi", json!({})), json!({ "kind": "StatefulSet", "spec": claims })));
    ns.add_node("4", "64Gi");
    ns.apply(merge(vpa("web", "Recreate"), json!({ "spec": { "targetRef": { "kind": "StatefulSet" } } })));
    assert_no_replica_is_lost(&ns, "the volume of claim data-web-");
}

#[test]
fn anti_affinity_keeps_a_pod_from_the_large_node_until_the_other_pod_leaves() {
    let (ns, _) = two_small_nodes("anti-affinity");
    ns.roll_out(deployment_with("web", 2, "4Gi", apart_from("db")));
    run_on(&ns, &ns.add_node("4", "64Gi"), "db", json!({}));
    ns.vpa("web", "Recreate");
    assert_no_replica_is_lost(&ns, "the pod's anti-affinity");

    let _updater = start_updater(&ns, &[]);
    ns.delete("deployment", "db");
    ns.wait_pods("web", 2, "Ready at 10Gi", |pod| pod.is("Ready") && pod.request("app", "memory") == Some(10 * GI));
    assert_eq!(ns.evictions().len(), 2);
}

#[test]
fn another_pods_anti_affinity_keeps_a_pod_from_the_large_node() {
    let (ns, _) = two_small_nodes("symmetry");
    ns.deploy("web", 2, "100m", "4Gi");
    run_on(&ns, &ns.add_node("4", "64Gi"), "db", apart_from("web"));
    ns.vpa("web", "Recreate");
    assert_no_replica_is_lost(&ns, "another pod's anti-affinity");
}

#[test]
fn a_gpu_keeps_a_pod_from_the_large_node() {
    let (ns, nodes) = two_small_nodes("gpu");
    let gpu = json!({ "example.com/gpu": "1" });
    for node in nodes {
        ns.patch("node", &format!("{node}/status"), json!({ "status": { "capacity": gpu, "allocatable": gpu } }));
    }
    let app = merge(container("app", "100m", "4Gi"), json!({ "resources": { "limits": gpu } }));
    ns.roll_out(deployment("web", 2, &[app]));
    ns.add_node("4", "64Gi");
    ns.vpa("web", "Recreate");
    assert_no_replica_is_lost(&ns, "example.com/gpu");
}

#[test]
fn zone_spread_lets_only_the_replica_of_the_large_nodes_zone_grow() {
    let (ns, nodes) = two_small_nodes("spread");
    label(&ns, &nodes[0], ZONE, "a");
    label(&ns, &nodes[1], ZONE, "b");
    let selector = json!({ "matchLabels": { "app": "web" } });
    let spread =
        json!({ "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector });
    ns.roll_out(deployment_with("web", 2, "4Gi", json!({ "topologySpreadConstraints": [spread] })));
    let large = ns.add_node("4", "64Gi");
    ns.vpa("web", "Recreate");
    assert_no_replica_is_lost(&ns, "topology spread");

    label(&ns, &large, ZONE, "a");
    let updater = start_updater(&ns, &[]);
    wait_eq("the replicas' sizes", [4096, 10240], || sizes(&ns, "web"));
    ns.wait_ready("web", 2);
    wait_explanation(&ns, "web", "topology spread");
    updater.wait_passes(2);
    assert_eq!(ns.evictions().len(), 1);
}

#[test]
fn a_pod_is_not_evicted_while_a_pending_pod_would_take_its_room() {
    let ns = Namespace::with_webhook("rival");
    ns.add_node("4", "10Gi");
    ns.deploy("web", 2, "100m", "4Gi");
    ns.apply(ns.on_own_nodes(deployment_with("batch", 1, "5Gi", json!({}))));
    ns.wait_pods("batch", 1, "unschedulable", |pod| pod.condition("PodScheduled")["status"] == "False");
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "2Gi");
    let updater = start_updater(&ns, &[]);
    wait_explanation(&ns, "web", "/batch-");
    updater.wait_passes(2);
    assert_eq!(ns.evictions(), [""; 0]);
}

/// Rolls out eight workloads of two replicas at 1Gi, and makes them all due for 4Gi.
fn eight_due_workloads(ns: &Namespace) -> Vec<String> {
    let apps: Vec<_> = (0..8).map(|index| format!("app{index}")).collect();
    for app in &apps {
        ns.apply(ns.on_own_nodes(deployment_with(app, 2, "1Gi", json!({}))));
        ns.vpa(app, "Recreate");
    }
    for app in &apps {
        ns.wait_ready(app, 2);
    }
    for app in &apps {
        recommend(ns, app, "4Gi");
    }
    apps
}

/// Waits until a few passes have evicted nothing, and every workload has both its replicas and says why it waits.
fn wait_until_settled(ns: &Namespace, updater: &Component, apps: &[String]) {
    wait("the evictions to end", || {
        let before = ns.evictions().len();
        for app in apps {
            ns.wait_ready(app, 2);
        }
        updater.wait_passes(3);
        ns.evictions().len() == before && apps.iter().all(|app| !explanation(ns, app).is_empty())
    });
}

#[test]
fn room_for_one_pod_to_grow_is_claimed_by_one_of_eight_workloads() {
    let ns = Namespace::with_webhook("one-room");
    ns.add_node("8", "19Gi");
    let apps = eight_due_workloads(&ns);
    let updater = start_updater(&ns, &[]);
    wait_until_settled(&ns, &updater, &apps);
    assert_eq!(ns.evictions().len(), 1);
}

#[test]
fn room_in_a_quota_is_claimed_across_workloads() {
    let ns = Namespace::with_webhook("one-quota");
    let spec = json!({ "hard": { "requests.memory": "19Gi" } });
    ns.apply(json!({ "apiVersion": "v1", "kind": "ResourceQuota", "metadata": { "name": "team" }, "spec": spec }));
    wait("the quota to be counted", || !ns.get("resourcequota", "team")["status"]["used"].is_null());
    let apps = eight_due_workloads(&ns);
    let enforce = |level: &str| {
        let labels = json!({ "pod-security.kubernetes.io/enforce": level });
        ns.patch("namespace", &ns.name, json!({ "metadata": { "labels": labels } }));
    };
    // While no replacement can come, only the claims keep the quota's room from being given away again.
    let pod = sibling(&ns.pods(&apps[0])[0]);
    enforce("restricted");
    wait("new pods to be refused", || ns.dry_run(&pod).is_err());
    let updater = start_updater(&ns, &[]);
    wait("an eviction", || !ns.evictions().is_empty());
    updater.wait_passes(3);
    // Each replacement claims at least 1706Mi, of the 3Gi that are free and the 1Gi that each eviction frees.
    assert!(ns.evictions().len() <= 3, "{:?}", ns.evictions());

    enforce("privileged");
    wait_until_settled(&ns, &updater, &apps);
}
