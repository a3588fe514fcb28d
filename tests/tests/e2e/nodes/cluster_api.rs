//! Only the drained Machine ever goes.

use super::*;

const DELETE: &str = "cluster.x-k8s.io/delete-machine";

/// Two nodes. The second by name is underused, so a decrement without the annotation would take the wrong one.
fn underused() -> (Fleet, Namespace, String) {
    let (fleet, ns) = fleet(2);
    let nodes = fleet.wait_nodes("small", 2);
    deploy_on(&ns, &nodes[0], "busy", 1, "2500m");
    deploy_on(&ns, &nodes[1], "checkout", 2, "200m");
    (fleet, ns, nodes[1].clone())
}

#[test]
fn a_drain_waits_for_each_replacement_and_outlives_a_kill() {
    let (fleet, ns, node) = underused();
    let old = ns.pods("checkout");
    ns.script("checkout").ready(false);
    for pod in &old {
        ns.script(pod.name()).ready(true);
    }
    ns.wait_ready("checkout", 2);
    let mut nodes = start(&ns, &[]);
    wait_report(&ns, "is not Ready");
    nodes.restart();
    nodes.wait_passes(2);
    assert_eq!((ns.evictions().len(), fleet.target("small")), (1, 2));

    ns.script("checkout").ready(true);
    assert_ne!(fleet.wait_nodes("small", 1), [node]);
    ns.wait_ready("checkout", 2);
    assert_eq!((ns.evictions().len(), fleet.undrained()), (2, vec![]));
}

#[test]
fn a_pause_or_a_rollout_during_a_drain_gives_the_node_back_with_its_administrators_cordon() {
    let (fleet, ns, node) = underused();
    ns.cluster.patch("node", &node, json!({"spec": {"unschedulable": true}}));
    let _nodes = start(&ns, &["--node-delete-delay-after-taint=1h"]);
    let pause = |on: bool| drop(fleet.patch("clusters", "shop", json!({"spec": {"paused": on}})));
    wait("the taint", || is_tainted(&ns.cluster.get("node", &node)));
    pause(true);
    wait_report(&ns, "its Cluster is paused");
    wait("the taint to go", || !is_tainted(&ns.cluster.get("node", &node)));
    assert_eq!(ns.cluster.get("node", &node)["spec"]["unschedulable"], true);

    fleet.add_machine_set(&fleet.get("machinedeployments", "small"), 2);
    pause(false);
    wait_report(&ns, "its group is rolling out");
    assert_eq!((fleet.target("small"), ns.evictions()), (2, vec![]));
}

#[test]
fn another_writer_and_a_lost_reply_cost_no_second_machine() {
    let (fleet, ns, node) = underused();
    let fleet = std::sync::Arc::new(fleet);
    let (proxy, through_proxy) = ns.cluster.proxy_for("nodes");
    let (other_writer, mut decrements) = (std::sync::Arc::downgrade(&fleet), 0);
    proxy.set_rule(move |method, uri| {
        if method != "PATCH" || !uri.contains("small/scale") {
            return Treatment::Forward;
        }
        decrements += 1;
        if let Some(fleet) = other_writer.upgrade().filter(|_| decrements == 1) {
            std::thread::spawn(move || fleet.set_target("small", 5)).join().unwrap();
        }
        if decrements == 2 { Treatment::LoseReply } else { Treatment::Forward }
    });
    // The three nodes that the other writer adds would be unneeded too, were it not for this.
    fleet.withhold("small", true);
    let nodes = start(&ns, &[&through_proxy]);
    assert_ne!(fleet.wait_nodes("small", 1), [node]);
    nodes.wait_passes(3);
    assert_eq!((fleet.target("small"), fleet.undrained()), (4, vec![]));
    assert!(fleet.machines("small").iter().all(|machine| machine.annotation(DELETE).is_none()));
}

#[test]
fn a_management_cluster_of_its_own_with_a_broken_group_and_one_that_fails() {
    let management =
        Cluster::start(Options { simulated_node: false, controllers: "", install: false, ..Options::default() });
    let ns = Cluster::start(Options::default()).namespace("shop");
    let fleet = Fleet::start(&management, &ns.cluster);
    ["broken", "spot", "steady"].iter().for_each(|name| fleet.add_group(name, NodeSize::SMALL, 0, 10));
    let ten = json!({"cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "ten"});
    fleet.patch("machinedeployments", "broken", json!({"metadata": {"annotations": ten}}));
    ns.cluster.within("podfit").apply(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-priority-expander"},
        "data": {"priorities": "50:\n  - .*spot.*\n10:\n  - .*"},
    }));
    fleet.withhold("spot", true);
    let _nodes = start(&ns, &["--expander=priority", &format!("--cloud-config={}", management.kubeconfig().display())]);
    ns.apply(deployment("web", 1, &[container("app", "1", "1Gi")]));

    let machine = wait("a spot Machine", || fleet.machines("spot").pop());
    let failure = json!({"status": {"deprecated": {"v1beta1": {"failureMessage": "no spot capacity"}}}});
    fleet.patch("machines", &format!("{}/status", machine.name()), failure);
    ns.wait_ready("web", 1);
    wait_eq("the targets", [0, 1], || ["spot", "steady"].map(|group| fleet.target(group)));
    wait_report(&ns, "no spot capacity");
    wait_report(&ns, "max-size is \"ten\"");
}
