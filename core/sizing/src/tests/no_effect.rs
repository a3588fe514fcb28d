//! An action that did not have its effect is not repeated at once, and a condition says why.

use podfit_api::Resource::{Cpu, Memory};
use podfit_world::{Kind, VpaKey};
use serde_json::json;

use super::driver::Fault;
use super::program::Program;
use super::scene::*;
use super::site::{Site, TICK};
use crate::plan::Outcome;
use crate::updater::Event;

/// Pods at 100m with a target of 600m.
fn due(mode: &str, replicas: usize) -> Site {
    let mut site = Site::new(Scene::new(mode, replicas, "100m", "256Mi/256Mi"), Program::default());
    site.scene.recommend("600m", "256Mi");
    site
}

#[test]
fn a_boost_that_the_kubelet_will_not_take_back_causes_no_eviction() {
    for mode in ["Recreate", "InPlaceOrRecreate"] {
        let mut site = due(mode, 2);
        site.scene.vpa["spec"]["startupBoost"] = json!({ "cpu": { "type": "Factor", "factor": 3 } });
        site.roll_out();
        site.actuates = false;
        for _ in 0..120 {
            site.tick();
            let now = site.scene.now;
            for pod in &mut site.scene.pods {
                pod.pending = (pod.spec != pod.running).then(|| pod.pending.unwrap_or(("Infeasible", now)));
            }
        }
        assert_eq!((site.scene.evictions, site.reason("UpdateHeld")), (0, "CannotResize".into()), "{mode}");
        assert!(site.scene.resizes <= 8, "{mode}: {} resizes", site.scene.resizes);
    }
}

#[test]
fn a_silent_watch_allows_one_eviction_and_no_second() {
    let mut site = due("Recreate", 2);
    site.program.start_work = amount("100000");
    site.scene.pods.iter_mut().for_each(|pod| pod.ended = None);
    site.scene.observe();
    site.driver.frozen = Some(site.scene.snapshot());
    for _ in 0..120 {
        site.driver.run(&mut site.scene);
        site.scene.pass(TICK);
        site.scene.replenish(false);
    }
    assert_eq!(site.scene.evictions, 1);
}

#[test]
fn a_decision_waits_only_for_the_kinds_that_it_reads() {
    for (kind, resizes, reason) in [("ScaledObject", 2, ""), ("PodDisruptionBudget", 2, ""), ("Pod", 0, "StaleCache")] {
        let mut site = due("InPlaceOrRecreate", 2);
        site.driver.metrics_hang = true;
        site.driver.tell(Event::Stale(vec![Kind::named(kind).unwrap()]));
        site.run(TICK * 2);
        assert_eq!((site.scene.resizes, site.reason("UpdateHeld")), (resizes, reason.into()), "{kind}");
    }
}

#[test]
fn a_metrics_api_that_hangs_delays_a_resize_by_seconds() {
    let mut site = due("InPlaceOrRecreate", 2);
    site.scene.recommend("600m", "100Mi");
    site.driver.metrics_hang = true;
    site.run(TICK * 3);
    assert_eq!(
        (site.scene.sizes(Cpu), site.scene.sizes(Memory)),
        (vec!["600m".to_owned(); 2], vec!["100Mi/256Mi".to_owned(); 2])
    );
}

#[test]
fn pods_that_skip_the_webhook_are_not_evicted() {
    let mut site = due("Recreate", 3);
    site.scene.pod_extras = json!({ "metadata": { "labels": { "podfit.io/skip-webhook": "true" } } });
    site.run(MINUTE);
    assert_eq!((site.scene.evictions, site.reason("UpdateHeld")), (0, "NeverEvicted".into()));
}

#[test]
fn one_namespace_cannot_pause_the_others() {
    let mut scene = Scene::new("Recreate", 2, "100m", "100Mi");
    let mut vpa = (*scene.observe()).clone();
    vpa.metadata.namespace = Some("careless".into());
    for name in 0..20 {
        vpa.metadata.name = Some(name.to_string());
        scene.fleet.record(&vpa, &Outcome::NotSized(String::new()), scene.now);
    }
    assert!(scene.fleet.paused_in(&VpaKey::from(&vpa).namespace, scene.now).is_some());
    scene.recommend("600m", "100Mi");
    scene.act();
    assert_eq!(scene.evictions, 1);
}

#[test]
fn resizes_that_another_controller_reverts_back_off() {
    let mut site = due("InPlaceOrRecreate", 2);
    site.scene.container_extras = restarts_on_resize();
    for _ in 0..360 {
        site.tick();
        site.driver.run(&mut site.scene);
        let template = site.scene.template;
        site.scene.pods.iter_mut().for_each(|pod| pod.spec = template);
    }
    assert!(site.scene.resizes <= 6, "{} resizes in 30 minutes", site.scene.resizes);
    assert_eq!((site.scene.evictions, site.reason("UpdateHeld")), (0, "ResizeReverted".into()));
}

#[test]
fn a_resize_that_the_kubelet_ignores_has_a_deadline_which_is_short_for_a_pod_that_is_killed() {
    let mut site = due("InPlaceOrRecreate", 2);
    site.actuates = false;
    site.run(MINUTE * 4);
    assert_eq!((site.scene.evictions, site.reason("UpdateHeld")), (0, "ResizeUnanswered".into()));
    site.until(MINUTE * 2, |scene| scene.evictions == 1);

    let mut site = due("InPlaceOrRecreate", 2);
    (site.actuates, site.program.memory) = (false, amount("300Mi"));
    site.scene.recommend("100m", "400Mi");
    site.until(MINUTE, |scene| scene.evictions == 1);
    site.until(MINUTE * 2, |scene| scene.ready() == 2);
}

#[test]
fn a_memory_limit_that_the_page_cache_blocks_is_put_back_and_the_rest_is_resized() {
    let mut site = due("InPlace", 1);
    site.scene.recommend("600m", "150Mi");
    site.live();
    site.driver.run(&mut site.scene);
    assert_eq!(site.scene.pods[0].spec, resources("600m", "150Mi/150Mi"));
    site.scene.pods[0].pending = Some(("Error", site.scene.now));
    site.scene.pass(TICK);
    site.idle(MINUTE * 30);
    assert_eq!((site.scene.pods[0].running, site.scene.resizes), (resources("600m", "150Mi/256Mi"), 2));
    assert_eq!(site.reason("Capped"), "PageCache");
}

#[test]
fn a_cpu_limit_that_the_kubelet_does_not_enforce_leaves_no_resize_open() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "100m/200m", "100Mi");
    scene.recommend("600m", "100Mi");
    scene.run(1);
    scene.pods.iter_mut().for_each(|pod| pod.running.limits.cpu = Some(amount("200m")));
    scene.pass(HOUR * 2);
    assert!(scene.plan().steps.iter().all(|(_, step)| *step == crate::plan::Step::Settled));
}

#[test]
fn a_crashing_pod_is_evicted_under_a_pdb_that_needs_no_healthy_pod() {
    for (allowed, evictions) in [(1, 1), (0, 0)] {
        let mut scene = Scene::new("Recreate", 2, "100m", "256Mi/256Mi");
        let status = json!({ "currentHealthy": allowed, "desiredHealthy": 0, "disruptionsAllowed": allowed });
        scene.put("PodDisruptionBudget", "guard", json!({ "spec": { "selector": {} }, "status": status }));
        scene.kill(0, true);
        scene.recommend("100m", "100Mi..356Mi..1Gi");
        scene.act();
        assert_eq!(scene.evictions, evictions);
    }
}

#[test]
fn a_denial_that_passes_is_no_verdict_on_a_size() {
    for (minutes, falls_back) in [(2, false), (6, true)] {
        let mut site = due("InPlaceOrRecreate", 2);
        for _ in 0..minutes * 12 {
            site.driver.wake(&mut site.scene);
            while let Some(change) = site.driver.next_change(&mut site.scene) {
                site.driver.make(&mut site.scene, change, Some(Fault::Denied));
            }
            site.live();
        }
        site.run(MINUTE * 4);
        assert_eq!((site.scene.sizes(Cpu), site.scene.evictions > 0), (vec!["600m".to_owned(); 2], falls_back));
    }
}
