//! Evicting only into room that exists, and getting a replica back when that fails.

use podfit_api::Resource::{Cpu, Memory};
use podfit_api::duration::after;
use podfit_api::need::{Need, Offer};
use serde_json::json;

use super::program::Program;
use super::scene::*;
use super::site::{Site, TICK};
use crate::plan::{Reason, Step};

/// Two replicas of 1Gi on two nodes of 8Gi, with a target of 10Gi.
fn outgrowing(mode: &str) -> Site {
    let mut site = Site::new(Scene::new(mode, 2, "100m", "1Gi"), Program::default());
    site.add_node("a", "8Gi");
    site.add_node("b", "8Gi");
    site.place(&["a", "b"]);
    site.scene.recommend("100m", "10Gi");
    site
}

#[test]
fn a_pod_that_may_not_share_the_large_node_is_held_and_the_rule_is_named() {
    let mut site = outgrowing("Recreate");
    site.add_node("large", "64Gi");
    (site.scene.pod_extras, site.one_for_each_node) = (one_for_each_node(), true);
    site.run(MINUTE * 3);
    assert_eq!((site.scene.ready(), site.scene.evictions), (2, 1));
    let held = site.condition("UpdateHeld").unwrap();
    assert!(held.reason == "NoRoom" && held.message.contains("anti-affinity"), "{held:?}");
}

#[test]
fn a_replacement_that_stays_pending_is_replaced_in_two_minutes_and_that_size_is_not_tried_again() {
    for mode in ["Recreate", "InPlaceOrRecreate"] {
        let mut site = outgrowing(mode);
        site.add_node("large", "64Gi");
        site.nodes[2].is_barred = true;
        site.until(MINUTE, |scene| scene.pods.iter().any(|pod| pod.node.is_none()));
        site.run(TICK);
        assert_eq!(site.reason("UpdateHeld"), "NoRoom");
        site.until(MINUTE * 2, |scene| scene.ready() == 2);
        site.idle(HOUR * 2);
        assert_eq!((site.scene.ready(), site.scene.evictions), (2, 2), "{mode}: {}", site.describe());
        assert!(site.scene.admitted().spec.request(Memory) <= amount("8Gi"));
    }
}

#[test]
fn a_pending_replacement_waits_for_a_node_that_may_come_and_follows_a_lower_max_allowed() {
    let mut site = outgrowing("Recreate");
    site.scene.settings.largest_node_memory = Some(amount("60Gi"));
    site.driver.restart(&mut site.scene);
    site.run(MINUTE * 14);
    assert_eq!((site.scene.ready(), site.scene.evictions), (1, 1));
    site.scene.policy(json!({ "maxAllowed": { "memory": "4Gi" } }));
    site.until(MINUTE * 2, |scene| scene.ready() == 2);
    assert_eq!(site.scene.sizes(Memory), ["1Gi", "4Gi"]);
}

#[test]
fn the_largest_node_is_a_ceiling_though_no_node_matches() {
    let mut scene = Scene::new("Recreate", 0, "100m", "1Gi");
    scene.settings.largest_node_memory = Some(amount("60Gi"));
    scene.recommend("100m", "80Gi");
    assert_eq!(scene.admitted().spec.readable(Memory), "60Gi");
}

#[test]
fn room_that_another_vpas_replacement_will_take_is_not_counted_on() {
    for (is_claimed, evictions) in [(false, 1), (true, 0)] {
        let mut scene = Scene::new("Recreate", 3, "100m", "1Gi");
        scene.add_node("node", "8", "5Gi");
        scene.recommend("100m", "3Gi");
        if is_claimed {
            let mut plan = scene.plan();
            assert!(matches!(plan.steps[0].1, Step::Evict { .. }));
            let mut other = (*scene.observe()).clone();
            other.metadata.name = Some("other".into());
            scene.fleet.share_claims(&other, &std::mem::take(&mut plan.ledger));
            assert!(scene.plan().steps[1..].iter().all(|(_, step)| step.hold().unwrap().reason == Reason::NoRoom));
        }
        let planned = scene.plan().steps.into_iter().filter(|(_, step)| matches!(step, Step::Evict { .. }));
        assert_eq!(planned.filter(|(pod, _)| !is_claimed || &*pod.meta.name != "web-001").count(), evictions);
    }
}

#[test]
fn a_pod_that_its_template_alone_would_keep_out_is_made_to_fit_a_pod_limit_range() {
    let mut scene = Scene::new("Recreate", 0, "", "");
    let most = json!({ "type": "Pod", "max": { "cpu": "400m", "memory": "1Gi" } });
    scene.put("LimitRange", "range", json!({ "spec": { "limits": [most] } }));
    scene.recommend_each(&[("a", "400m", "600Mi")]);
    let templates = [("a", resources("100m/100m", "100Mi/100Mi")), ("b", resources("400m/400m", "600Mi/600Mi"))];
    let containers = templates.map(|(name, resources)| json!({ "name": name, "resources": resources }));
    let pod = serde_json::from_value(json!({ "spec": { "containers": containers } })).unwrap();
    let vpa = scene.observe();
    let fitted = resources("200m/200m", "512Mi/512Mi");
    assert_eq!(
        crate::admit(&scene.world, &vpa, &pod, &scene.settings, scene.now).resources,
        [(0, fitted), (1, fitted)]
    );
}

fn offer(site: &mut Site, unavailable: Option<&str>) {
    let room = json!({ "cpu": "16", "memory": "32Gi" });
    let group = json!({ "name": "large", "labels": {}, "taints": [], "room": room, "unavailable": unavailable });
    let offer = json!({ "until": after(site.scene.now, Offer::LIFETIME), "groups": [group] });
    site.scene.world.set_offer(Some(serde_json::from_value(offer).unwrap()));
}

fn need(site: &mut Site) -> Vec<String> {
    Need::of(&site.scene.observe(), site.scene.now).map(|need| need.pods.into_keys().collect()).unwrap_or_default()
}

#[test]
fn with_a_node_autoscaler_the_node_comes_first_and_then_the_eviction() {
    for mode in ["Recreate", "InPlaceOrRecreate"] {
        let mut site = outgrowing(mode);
        offer(&mut site, None);
        site.idle(MINUTE * 20);
        assert_eq!((site.reason("UpdateHeld"), site.scene.evictions), ("AwaitingNode".into(), 0), "{mode}");
        assert_eq!(need(&mut site), ["web-001", "web-002"]);

        site.add_node("large-1", "32Gi");
        site.until(TICK * 3, |scene| scene.evictions == 1);
        assert_eq!(need(&mut site), ["web-002"], "the node is still needed");
        site.run(MINUTE);
        assert_eq!((site.scene.sizes(Memory), site.scene.ready()), (vec!["10Gi".to_owned(); 2], 2));
        assert_eq!(site.scene.observe().annotation("podfit.io/needs-room"), None);
    }
}

#[test]
fn no_node_is_asked_for_if_the_eviction_could_not_follow() {
    let obstacles: [(fn(&mut Site), _); 4] = [
        (|site| site.scene.pdb = Some(2), "PodDisruptionBudget"),
        (|site| site.scene.annotate("maintenance-window", "Sun 01:00-02:00"), "MaintenanceWindow"),
        (|site| site.scene.lease_is_fresh = false, "WebhookUnavailable"),
        (|site| site.scene.vpa["spec"]["updatePolicy"]["updateMode"] = "InPlace".into(), "CannotResize"),
    ];
    for (obstacle, reason) in obstacles {
        let mut site = outgrowing("Recreate");
        offer(&mut site, None);
        obstacle(&mut site);
        site.run(MINUTE);
        assert_eq!((site.reason("UpdateHeld"), need(&mut site).len()), (reason.into(), 0));
    }
    let mut site = outgrowing("Recreate");
    offer(&mut site, Some("it is at its maximum"));
    site.run(MINUTE);
    assert_eq!((site.scene.evictions, site.scene.admitted().spec.readable(Memory)), (0, "8Gi".into()));
    assert!(site.condition("UpdateHeld").unwrap().message.ends_with("large cannot grow: it is at its maximum"));
}

#[test]
fn a_pod_on_a_node_that_is_being_drained_is_left_to_the_drain() {
    let mut scene = Scene::new("Recreate", 2, "100m", "1Gi");
    scene.add_node("other", "8", "8Gi");
    let taints = json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }]);
    scene.put("Node", "node", json!({ "spec": { "taints": taints } }));
    scene.recommend("600m", "1Gi");
    assert_eq!((reason(&scene.run(2)), scene.sizes(Cpu)), (Some(Reason::AwaitingNode), vec!["100m".to_owned(); 2]));
}
