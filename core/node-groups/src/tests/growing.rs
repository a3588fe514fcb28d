//! Adding nodes.

use serde_json::json;

use super::pool::{Pool, Supply};
use super::site::*;
use crate::{Expander, Priorities};

#[test]
fn pods_are_packed_beside_the_daemons_and_each_expander_chooses_its_group() {
    for (expander, targets) in [(Expander::LeastWaste, [2, 0]), (Expander::LeastNodes, [0, 1])] {
        let mut site = Site::new();
        site.settings.expander = vec![expander];
        site.deploy("web", 4, spec("1700m", "6Gi"));
        site.until(MINUTE * 6, |site| site.ready("web") == 4);
        assert_eq!(site.targets(), targets);
    }
    let mut site = Site::new();
    (site.settings.expander, site.pools[0].group.max) = (vec![Expander::MostPods], 1);
    site.deploy("web", 4, spec("1700m", "6Gi"));
    site.tick();
    assert_eq!(site.targets(), [0, 1]);
}

#[test]
fn similar_groups_share_an_order_and_limits_hold() {
    let mut site = Site::new();
    site.pools = vec![Pool::small("a"), Pool::small("b")];
    (site.settings.balance_similar_node_groups, site.settings.max_nodes_total) = (true, 6);
    site.deploy("web", 9, spec("3", "1Gi"));
    site.run(MINUTE * 6);
    assert_eq!((site.targets(), site.ready("web")), (vec![3, 3], 6));
    assert!(site.report.pods.values().all(|why| why.contains("--max-nodes-total")), "{}", site.describe());
}

#[test]
fn a_group_that_seems_large_enough_is_tried_once_and_remembered_until_its_template_changes() {
    let mut site = Site::new();
    site.deploy("first", 2, spec("1", "14Gi"));
    site.until(MINUTE * 12, |site| site.ready("first") == 2);
    site.deploy("first", 0, json!({}));
    site.until(MINUTE * 25, |site| site.targets() == [0, 0]);
    site.deploy("second", 1, spec("1", "14Gi"));
    site.until(MINUTE * 6, |site| site.ready("second") == 1);
    assert_eq!(site.ordered("small"), 1);

    site.pools[0].group.revision = "new".into();
    site.pools[1].group.max = 1;
    site.deploy("second", 5, spec("1", "14Gi"));
    site.run(MINUTE);
    assert_eq!(site.ordered("small"), 2);
}

#[test]
fn a_taint_that_was_put_on_one_node_by_hand_is_no_part_of_the_template() {
    for nodes in [5, 1] {
        let mut site = Site::new().with_nodes(0, nodes);
        site.pools.truncate(1);
        site.taint("small-1", "debug", Some("NoSchedule"));
        if nodes == 1 {
            site.until(MINUTE * 12, |site| site.targets() == [0]);
        }
        site.deploy("web", 5, spec("3", "1Gi"));
        site.until(MINUTE * 6, |site| site.ready("web") == 5);
    }
}

#[test]
fn groups_that_bring_no_node_are_passed_over_and_their_orders_are_taken_back() {
    for (supply, wait) in [(Supply::NeverComes, MINUTE * 32), (Supply::ReportsError, MINUTE)] {
        let mut site = Site::new();
        site.pools = ["spot-a", "spot-b", "steady"].map(Pool::small).into();
        let mut site = site.with_nodes(0, 1);
        site.deploy_on("old", &["spot-a-1"], spec("3", "1Gi"));
        (site.pools[0].supply, site.pools[1].supply) = (supply, supply);
        site.settings.expander = vec![Expander::Priority];
        site.priorities = Priorities::new(&[(10, vec!["spot-.*".into()]), (1, vec![".*".into()])].into()).unwrap();
        site.deploy("web", 1, spec("3", "1Gi"));
        site.until(wait, |site| site.ordered("steady") == 1);
        site.until(MINUTE * 6, |site| site.ready("web") == 1);
        assert_eq!((site.targets(), site.ready("old")), (vec![1, 0, 1], 1));
    }
}

#[test]
fn nodes_that_are_on_their_way_or_still_settling_are_not_ordered_again() {
    let mut site = Site::new();
    site.deploy("web", 4, spec("3", "12Gi"));
    site.run(MINUTE);
    site.memory = Default::default();
    site.pools[0].node["spec"]["taints"] = json!([{ "key": "net.example/agent-not-ready", "effect": "NoSchedule" }]);
    site.pools[1].group.max = 0;
    site.run(MINUTE * 5);
    let targets = site.targets();
    let nodes: Vec<String> = site.all("Node").map(|(name, _)| name.into()).collect();
    nodes.iter().for_each(|node| site.taint(node, "net.example/agent-not-ready", None));
    site.until(MINUTE * 2, |site| site.ready("web") == 4);
    assert_eq!((site.actions.len(), site.targets()), (1, targets), "{}", site.describe());

    let mut site = Site::new();
    let gpus = json!({ "allocatable": { "a.example/gpu": "1" }, "capacity": { "a.example/gpu": "1" } });
    let declared = merged(json!(site.pools[0].group.declared), gpus.clone());
    site.pools[0].group.declared = serde_json::from_value(declared).ok();
    let mut training = spec("1", "1Gi");
    training["containers"][0]["resources"]["requests"]["a.example/gpu"] = "1".into();
    site.deploy("train", 1, training);
    site.run(MINUTE * 7);
    site.put("Node", "small-1", json!({ "status": gpus }));
    site.until(MINUTE * 2, |site| site.ready("train") == 1);
    assert_eq!(site.targets(), [1, 0]);
}

#[test]
fn a_pod_with_a_volume_gets_a_node_in_its_zone_or_is_told_the_label() {
    for declares in [true, false] {
        let mut site = Site::new();
        site.pools = ["a", "c"].map(Pool::small).into();
        for pool in &mut site.pools {
            pool.node["metadata"]["labels"] = json!({ "disk.example/zone": pool.group.id });
            let labels = &mut pool.group.declared.as_mut().unwrap().labels;
            labels.extend(declares.then(|| ("disk.example/zone".into(), pool.group.id.clone())));
        }
        let term = json!({ "matchExpressions": [{ "key": "disk.example/zone", "operator": "In", "values": ["c"] }] });
        site.put(
            "PersistentVolume",
            "disk",
            json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": [term] } } } }),
        );
        let bound = json!({ "annotations": { "pv.kubernetes.io/bind-completed": "yes" } });
        site.put("PersistentVolumeClaim", "data", json!({ "metadata": bound, "spec": { "volumeName": "disk" } }));
        let volumes = json!({ "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }] });
        site.deploy("vault", 1, merged(spec("1", "1Gi"), volumes));
        site.run(MINUTE * 6);
        assert_eq!(
            (site.targets(), site.ready("vault")),
            (vec![0, declares.into()], declares.into()),
            "{}",
            site.describe()
        );
        assert!(
            declares || site.report.pods.values().any(|why| why.contains("disk.example/zone")),
            "{}",
            site.describe()
        );
    }
}

#[test]
fn a_broken_group_stops_no_other_and_loses_no_node() {
    let mut site = Site::new().with_nodes(0, 1);
    site.pools[0].group.fault = Some("its maximum is \"ten\"".into());
    site.deploy("web", 1, spec("8", "1Gi"));
    site.run(MINUTE * 30);
    assert_eq!((site.targets(), site.ready("web")), (vec![1, 1], 1));
    assert_eq!(site.report.groups[0].problems, ["its maximum is \"ten\""]);
}

#[test]
fn nothing_is_scaled_while_most_nodes_are_unready() {
    let mut site = Site::new().with_nodes(0, 6);
    for node in 1..=4 {
        site.put(
            "Node",
            &format!("small-{node}"),
            json!({ "status": { "conditions": [{ "type": "Ready", "status": "Unknown" }] } }),
        );
    }
    site.deploy("web", 1, spec("8", "1Gi"));
    site.run(MINUTE * 25);
    assert!(site.actions.is_empty() && site.report.halted.is_some());
    site.put("Node", "small-1", json!({ "status": { "conditions": [{ "type": "Ready", "status": "True" }] } }));
    site.until(MINUTE * 35, |site| site.targets() == [0, 1]);
}
