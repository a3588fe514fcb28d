//! Node scaling and vertical scaling together.

use serde_json::json;

use super::site::*;
use crate::Action;

/// Three pods of 6Gi on two small nodes, with a target of 20Gi.
fn ledger(mode: &str) -> Site {
    let mut site = Site::new().with_nodes(0, 2);
    site.deploy_on("ledger", &["small-1", "small-1", "small-2"], spec("2100m", "6Gi"));
    site.tick();
    site.recommend("ledger", mode, "1", "20Gi");
    site
}

fn has(site: &Site, app: &str, resource: &str, amount: &str) -> bool {
    site.pods(app).all(|(_, pod)| pod["spec"]["containers"][0]["resources"]["requests"][resource] == amount)
}

fn none_waits(site: &Site) -> bool {
    site.all("Pod").all(|(_, pod)| pod["spec"]["nodeName"].is_string())
}

#[test]
fn the_node_comes_before_the_eviction() {
    let mut site = ledger("Recreate");
    site.run_checking(MINUTE * 4, |site| site.evicted.is_empty());
    assert!(site.held("ledger").starts_with("AwaitingNode"), "{}", site.describe());
    site.run_checking(MINUTE * 30, |site| none_waits(site) && site.ready("ledger") >= 2);
    assert!(has(&site, "ledger", "memory", "20Gi"), "{}", site.describe());
    assert_eq!((site.ordered("large"), site.evicted.len(), site.targets()), (2, 3, vec![0, 2]));
}

#[test]
fn nothing_is_evicted_for_a_group_that_cannot_grow_and_the_condition_names_it() {
    let mut site = ledger("Recreate");
    site.pools[1].group.cannot_grow = Some("it is paused".into());
    site.run(MINUTE * 10);
    let held = site.held("ledger");
    assert!(held.starts_with("NoRoom") && held.contains("large") && held.contains("it is paused"), "{held}");
    assert_eq!(site.evicted, [""; 0]);
}

#[test]
fn no_node_is_ordered_for_an_eviction_that_cannot_go_yet() {
    let obstacles: [fn(&mut Site); 2] = [
        |site| {
            let status = json!({ "currentHealthy": 3, "desiredHealthy": 3, "disruptionsAllowed": 0 });
            site.put("PodDisruptionBudget", "guard", json!({ "spec": { "selector": {} }, "status": status }));
        },
        |site| {
            let window = json!({ "podfit.io/maintenance-window": "22:00-23:00" });
            site.put("VerticalPodAutoscaler", "ledger", json!({ "metadata": { "annotations": window } }));
        },
    ];
    let blocked = obstacles.map(|obstacle| {
        let mut site = ledger("Recreate");
        obstacle(&mut site);
        site
    });
    for mut site in ["Off", "Initial", "InPlace"].map(ledger).into_iter().chain(blocked) {
        site.run_checking(MINUTE * 8, |site| site.ordered("large") == 0);
    }
}

#[test]
fn a_node_that_is_no_longer_wanted_leaves() {
    let mut site = ledger("Recreate");
    site.until(MINUTE, |site| site.ordered("large") > 0);
    site.recommend("ledger", "Recreate", "2100m", "6Gi");
    site.run(MINUTE * 25);
    assert_eq!((site.targets()[1], site.evicted.len()), (0, 0), "{}", site.describe());
}

#[test]
fn room_for_a_deferred_resize_is_ordered_during_its_wait() {
    let mut site = Site::new().with_nodes(0, 2);
    site.deploy_on("indexer", &["small-1", "small-2"], spec("2", "1Gi"));
    site.deploy_on("other", &["small-1", "small-2"], spec("1300m", "1Gi"));
    site.tick();
    site.recommend("indexer", "InPlaceOrRecreate", "3", "1Gi");
    site.until(MINUTE, |site| site.targets() != [2, 0]);
    site.run_checking(MINUTE * 4, |site| site.evicted.is_empty());
    site.run_checking(MINUTE * 8, |site| none_waits(site) && site.ready("indexer") >= 1);
    assert!(has(&site, "indexer", "cpu", "3") && site.evicted.len() == 2, "{}", site.describe());
}

#[test]
fn a_drain_is_planned_at_the_size_that_the_webhook_will_give() {
    let boost = json!({ "spec": { "startupBoost": { "cpu": { "type": "Factor", "factor": 4 } } } });
    for (memory, extras) in [("1Gi", boost), ("5Gi", json!({}))] {
        let mut site = Site::new().with_nodes(0, 2);
        site.deploy_on("render", &["small-1"], spec("500m", "1Gi"));
        site.deploy_on("other", &["small-2"], spec("2500m", "11Gi"));
        site.recommend("render", "Initial", "500m", memory);
        site.put("VerticalPodAutoscaler", "render", extras);
        site.run(MINUTE * 15);
        assert!(site.actions.is_empty() && site.why("small-1").contains("would not fit"), "{}", site.describe());
    }
}

#[test]
fn right_sizing_frees_nodes_within_one_budget() {
    let mut site = Site::new().with_nodes(0, 6);
    let nodes: Vec<_> = (0..18).map(|pod| format!("small-{}", pod / 3 + 1)).collect();
    site.deploy_on("feed", &nodes.iter().map(String::as_str).collect::<Vec<_>>(), spec("1100m", "512Mi"));
    site.recommend("feed", "InPlaceOrRecreate", "250m", "512Mi");
    site.run_checking(MINUTE * 40, |site| {
        site.ready("feed") >= 9 && site.ordered("small") + site.ordered("large") == 0
    });
    assert_eq!((site.targets(), site.ready("feed")), (vec![2, 0], 18), "{}", site.describe());
}

#[test]
fn daemons_count_at_the_size_that_their_vpa_gives_and_keep_no_node() {
    let mut site = Site::new();
    for pool in &mut site.pools {
        let declared = pool.group.declared.as_mut().unwrap();
        declared.allocatable = serde_json::from_value(pool.node["status"]["allocatable"].clone()).unwrap();
    }
    site.put("DaemonSet", "agent", json!({ "spec": { "template": { "spec": spec("400m", "200Mi") } } }));
    site.recommend("agent", "Initial", "400m", "1Gi");
    site.deploy("big", 1, spec("1", "13500Mi"));
    site.until(MINUTE * 6, |site| site.ready("big") == 1);
    assert_eq!(site.targets(), [0, 1]);

    site.recommend("agent", "Initial", "400m", "8Gi");
    let mut site = site.with_nodes(0, 1);
    site.until(MINUTE * 12, |site| site.targets() == [0, 1]);
}

#[test]
fn a_large_underused_node_is_replaced_only_if_that_is_turned_on() {
    let lonely = |replaces| {
        let mut site = Site::new().with_nodes(1, 1);
        site.settings.replace_underused_nodes = replaces;
        site.deploy_on("web", &["large-1", "large-1"], spec("1", "3Gi"));
        site
    };
    let mut site = lonely(false);
    site.run(MINUTE * 15);
    assert!(
        site.actions.is_empty() && site.why("large-1").contains("--replace-underused-nodes"),
        "{}",
        site.describe()
    );

    let mut site = lonely(true);
    site.run_checking(MINUTE * 60, |site| site.ready("web") >= 1 && none_waits(site));
    assert_eq!(
        (site.targets(), site.ordered("small"), site.ordered("large")),
        (vec![1, 0], 1, 0),
        "{}",
        site.describe()
    );

    let mut site = lonely(true);
    site.pools[0].supply = super::pool::Supply::NeverComes;
    site.run(MINUTE * 45);
    assert!(site.actions.iter().all(|action| !matches!(action, Action::Taint { .. })) && site.evicted.is_empty());
}
