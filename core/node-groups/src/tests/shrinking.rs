//! Draining and removing nodes.

use serde_json::json;

use super::pool::Pool;
use super::site::*;
use crate::Action;

/// Both pods of `checkout` are on an underused node, and the other node has room for them.
fn checkout() -> Site {
    let mut site = Site::new().with_nodes(0, 2);
    site.deploy_on("checkout", &["small-1", "small-1"], spec("200m", "1Gi"));
    site.deploy_on("other", &["small-2"], spec("2500m", "1Gi"));
    site
}

fn is_tainted(site: &Site) -> bool {
    site.get("Node", "small-1")["spec"]["taints"][0].is_object()
}

#[test]
fn a_drain_waits_for_each_replacement_though_there_is_no_pdb() {
    let mut site = checkout();
    site.run_checking(MINUTE * 10, |site| site.evicted.is_empty());
    site.run_checking(MINUTE * 5, |site| site.ready("checkout") >= 1);
    assert_eq!((site.targets(), site.ready("checkout")), (vec![1, 0], 2));
}

#[test]
fn a_node_is_given_back_if_a_replacement_stays_pending() {
    let mut site = checkout();
    site.scheduler_refuses = true;
    site.until(MINUTE * 12, |site| site.evicted.len() == 1);
    site.until(MINUTE * 2, |site| !is_tainted(site));
    site.run(MINUTE);
    assert_eq!((site.evicted.len(), site.ready("checkout"), site.targets()[0]), (1, 1, 2));
    assert!(site.why("small-1").contains("stays Pending"), "{}", site.describe());
}

#[test]
fn each_blocking_rule_keeps_the_node_and_is_named() {
    const PREFIX: &str = "cluster-autoscaler.kubernetes.io";
    let annotated =
        |key: &str, value: &str| json!({ "metadata": { "annotations": { format!("{PREFIX}/{key}"): value } } });
    let owned = |version, kind| json!({ "metadata": { "ownerReferences": [{ "apiVersion": version, "kind": kind, "name": "x", "controller": true }] } });
    let job = merged(owned("batch/v1", "Job"), json!({ "spec": { "restartPolicy": "Never" } }));
    let cases = [
        (annotated("safe-to-evict", "false"), "safe-to-evict"),
        (json!({ "metadata": { "ownerReferences": null } }), "controller"),
        (owned("a.example/v1", "Cache"), "Cache/x"),
        (json!({ "spec": { "volumes": [{ "name": "scratch", "emptyDir": {} }] } }), "scratch"),
        (job, "Job"),
    ];
    for (patch, word) in cases {
        let mut site = checkout();
        let pod = site.pods("checkout").next().unwrap().0.to_owned();
        site.put("Pod", &pod, patch);
        site.run(MINUTE * 12);
        assert!(site.actions.is_empty() && site.why("small-1").contains(word), "{word}: {}", site.describe());
        site.put("Pod", &pod, annotated("safe-to-evict", "true"));
        site.until(MINUTE * 15, |site| site.targets() == [1, 0]);
    }
    let budget = json!({ "spec": { "selector": {} }, "status": { "currentHealthy": 3, "desiredHealthy": 3, "disruptionsAllowed": 0 } });
    for (kind, name, patch) in
        [("Node", "small-1", annotated("scale-down-disabled", "true")), ("PodDisruptionBudget", "guard", budget)]
    {
        let mut site = checkout();
        site.put(kind, name, patch);
        site.run(MINUTE * 12);
        assert!(site.actions.is_empty() && ["disabled", "guard"].iter().any(|word| site.why("small-1").contains(word)));
    }
}

#[test]
fn a_hard_spread_keeps_its_nodes_unless_it_honours_taints() {
    for (policy, nodes_go) in [("Ignore", false), ("Honor", true)] {
        let mut site = Site::new().with_nodes(0, 3);
        let spread = json!({
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": { "matchLabels": { "app": "gateway" } }, "nodeTaintsPolicy": policy,
        });
        let spec = merged(spec("200m", "1Gi"), json!({ "topologySpreadConstraints": [spread] }));
        site.deploy_on("gateway", &["small-1", "small-2", "small-3"], spec);
        site.run_checking(MINUTE * 20, |site| site.ready("gateway") >= 2);
        assert_eq!(site.targets()[0] < 3, nodes_go, "{}", site.describe());
        assert!(nodes_go || (site.evicted.is_empty() && site.why("small-1").contains("spread")), "{}", site.describe());
    }
}

#[test]
fn a_pod_that_must_not_be_evicted_and_comes_with_the_taint_calls_the_removal_off() {
    let mut site = checkout();
    site.until(MINUTE * 11, is_tainted);
    site.deploy_on("late", &["small-1"], spec("100m", "1Gi"));
    let pod = site.pods("late").next().unwrap().0.to_owned();
    site.put(
        "Pod",
        &pod,
        json!({ "metadata": { "annotations": { "cluster-autoscaler.kubernetes.io/safe-to-evict": "false" } } }),
    );
    site.run(MINUTE);
    assert!(!is_tainted(&site) && site.evicted.is_empty(), "{}", site.describe());
}

#[test]
fn a_drain_whose_record_is_lost_is_undone() {
    let mut site = checkout();
    site.until(MINUTE * 11, is_tainted);
    site.memory = Default::default();
    site.tick();
    assert!(!is_tainted(&site));
}

#[test]
fn a_rollout_that_begins_during_a_drain_calls_it_off() {
    let mut site = checkout();
    site.until(MINUTE * 11, is_tainted);
    site.pools[0].group.cannot_shrink = Some("its group is rolling out".into());
    site.run(MINUTE * 15);
    assert!(!is_tainted(&site) && site.targets() == [2, 0], "{}", site.describe());
}

#[test]
fn instances_whose_ids_are_spelt_differently_are_not_given_up() {
    let mut site = Site::new();
    site.pools = vec![Pool { id_prefix: "metal://", ..Pool::small("m") }];
    let mut site = site.with_nodes(0, 8);
    site.run(MINUTE * 25);
    assert!(site.actions.is_empty() && site.report.groups[0].problems[0].contains("metal://"), "{}", site.describe());
}

#[test]
fn a_group_that_keeps_growing_delays_no_removal_in_another_unless_the_flag_says_so() {
    for is_local in [true, false] {
        let mut site = Site::new().with_nodes(0, 5);
        site.settings.scale_down_delay_type_local = is_local;
        for jobs in 1..=2 {
            site.deploy("ci", jobs, spec("12", "1Gi"));
            site.run(MINUTE * 6);
        }
        assert_eq!(site.targets(), [if is_local { 0 } else { 5 }, 2]);
        assert!(site.actions.iter().all(|action| !matches!(action, Action::Evict { .. })));
    }
}
