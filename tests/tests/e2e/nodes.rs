//! podfit-nodes against a real API server and scheduler, with a stand-in for Cluster API.

mod cluster_api;
mod grpc;

use serde_json::{Value, json};
use testbed::*;

const HASTY: [&str; 4] = [
    "--scale-down-unneeded-time=1s",
    "--scale-down-delay-after-add=1s",
    "--scale-down-delay-after-failure=1s",
    "--node-delete-delay-after-taint=1s",
];

/// The groups `small` and `large`, with so many small nodes.
fn fleet(small: usize) -> (Fleet, Namespace) {
    let cluster = Cluster::start(Options::default());
    let fleet = Fleet::start(&cluster, &cluster);
    fleet.add_group("small", NodeSize::SMALL, small, 10);
    fleet.add_group("large", NodeSize::LARGE, 0, 10);
    fleet.wait_nodes("small", small);
    (fleet, cluster.namespace("shop"))
}

fn start(ns: &Namespace, flags: &[&str]) -> Component {
    ns.cluster.start_component("nodes", &[&HASTY, flags].concat())
}

fn plugin(ns: &Namespace, arguments: &[&str]) -> String {
    let output = ns.cluster.command(binary("kubectl-podfit")).args(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn wait_report(ns: &Namespace, words: &str) {
    wait_eq("the report", words, || {
        Some(plugin(ns, &["nodes"])).filter(|it| !it.contains(words)).unwrap_or(words.into())
    });
}

/// Rolls out a workload whose first pods are all on this node.
fn deploy_on(ns: &Namespace, node: &str, name: &str, replicas: usize, cpu: &str) {
    let there = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let others: Vec<_> = ns.cluster.list("nodes").into_iter().filter(|other| other.name() != node).collect();
    let cordon = |on: bool| {
        others
            .iter()
            .for_each(|other| drop(ns.cluster.patch("node", other.name(), json!({"spec": {"unschedulable": on}}))));
    };
    let preference = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]});
    let affinity = json!({"spec": {"template": {"spec": {"affinity": {"nodeAffinity": preference}}}}});
    cordon(true);
    ns.roll_out(merge(deployment(name, replicas, &[container("app", cpu, "1Gi")]), affinity));
    cordon(false);
}

fn is_tainted(node: &Value) -> bool {
    !node["spec"]["taints"].find("key", "ToBeDeletedByClusterAutoscaler").is_null()
}

#[test]
fn the_node_comes_before_the_eviction_and_the_old_one_goes_after_it() {
    let (fleet, ns) = fleet(1);
    ns.script("ledger").usage("100m", "1Gi");
    ns.deploy("ledger", 2, "1", "6Gi");
    ns.vpa("ledger", "Recreate");
    let _webhook = ns.cluster.start_webhook(&[]);
    fleet.withhold("large", true);
    let nodes = start(&ns, &[]);
    let updater = ns.cluster.start_component("updater", &[]);
    wait("the offer", || ns.cluster.within("podfit").try_get("configmap", "podfit-node-groups"));
    updater.wait_passes(1);
    ns.recommend("ledger", "1", "20Gi");

    wait_eq("the order", 1, || fleet.target("large"));
    updater.wait_passes(2);
    assert_eq!(
        (ns.evictions().len(), &ns.get("vpa", "ledger").condition("UpdateHeld")["reason"]),
        (0, &json!("AwaitingNode"))
    );
    fleet.withhold("large", false);
    ns.wait_pods("ledger", 2, "Ready with 20Gi", |pod| {
        pod.is("Ready") && pod.request("app", "memory") == Some(20 * GI)
    });
    fleet.wait_nodes("small", 0);
    assert_eq!((ns.events("FailedScheduling"), fleet.undrained(), fleet.target("large")), (vec![], vec![], 1));
    assert_eq!(nodes.metric("cluster_autoscaler_scaled_up_nodes_total", &[]), 1.0);
    wait_report(&ns, "more than 50% of its memory is requested");
    assert!(ns.cluster.calls().iter().all(|call| call.code != 403));
}

#[test]
fn it_only_logs_in_a_dry_run_and_does_nothing_while_cluster_autoscaler_is_active() {
    let (fleet, ns) = fleet(0);
    let system = ns.cluster.within("kube-system");
    let written = format!("{} +0000 UTC", jiff::Timestamp::now().strftime("%F %T%.f"));
    let annotations = json!({"cluster-autoscaler.kubernetes.io/last-updated": written});
    let metadata = json!({"name": "cluster-autoscaler-status", "annotations": annotations});
    system.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    ns.apply(deployment("web", 1, &[container("app", "1", "1Gi")]));
    ns.apply(deployment("huge", 1, &[container("app", "100", "1Gi")]));

    let dry = start(&ns, &["--dry-run"]);
    dry.wait_log("dry run: would grow MachineDeployment/fleet/small from 0 to 1 nodes");
    assert!(ns.cluster.calls().iter().all(|call| !call.wrote()));
    let _nodes = start(&ns, &[]);
    wait_report(&ns, "Nothing is scaled: Cluster Autoscaler is active in namespace kube-system");
    assert_eq!(fleet.target("small"), 0);

    system.delete("configmap", "cluster-autoscaler-status");
    ns.wait_ready("web", 1);
    wait("upstream's event", || {
        ns.events("TriggeredScaleUp").concat().contains("[{MachineDeployment/fleet/small 0->1 (max: 10)}]")
    });
    let pod = format!("pod/{}", ns.pods("huge")[0].name());
    wait("the reason", || plugin(&ns, &["explain", &pod, "-n", "shop"]).contains("its nodes have only 16 CPU"));
    wait("upstream's status", || {
        let status = ns.cluster.within("podfit").get("configmap", "cluster-autoscaler-status");
        let health = &yaml(status["data"]["status"].text())[0]["nodeGroups"][1]["health"];
        health["status"] == "Healthy" && health["nodeCounts"]["registered"]["ready"] == 1
    });
}
