//! OOM kills, and never shrinking into one.

use podfit_api::Resource::Memory;
use serde_json::json;

use super::scene::*;
use crate::plan::{Cause, Reason, Step};

#[test]
fn a_killed_pod_goes_first_whatever_its_age_the_hour_and_the_rate_limit() {
    let mut scene = Scene::new("Recreate", 20, "100m", "1Gi/1Gi");
    scene.annotate("maintenance-window", "Sun 01:00-02:00");
    scene.pass(HOUR * 24 * 8);
    let (pod, busy) =
        (scene.plan().steps.remove(0).0, Step::Evict { cause: Cause::Drift, fallback: false, message: String::new() });
    (0..10).for_each(|_| scene.fleet.begin(&pod, &busy, &scene.update, scene.now));
    scene.kill(7, false);
    scene.recommend("100m", "1229Mi");
    let steps = scene.plan().steps;
    assert!(
        matches!(&steps[0], (pod, Step::Evict { cause: Cause::OomKill, .. }) if *pod.meta.name == scene.pods[7].name)
    );
    assert!(steps[1..].iter().all(|(_, step)| !step.disrupts()));
}

#[test]
fn a_kill_that_the_recommender_has_not_seen_lowers_no_memory_anywhere_in_the_workload() {
    for mode in ["Recreate", "InPlaceOrRecreate"] {
        let mut scene = Scene::new(mode, 3, "100m", "512Mi/512Mi");
        scene.pods.iter_mut().for_each(|pod| pod.usage = Some(amount("100Mi")));
        scene.kill(0, false);
        scene.recommend("100m", "363Mi");
        assert_eq!((reason(&scene.run(3)), scene.evictions + scene.resizes), (Some(Reason::RecentOomKill), 0));
        assert_eq!(scene.admitted().spec.readable(Memory), "512Mi/512Mi");
    }
}

fn crash_looping(mode: &str, replicas: usize) -> Scene {
    let mut scene = Scene::new(mode, replicas, "100m", "256Mi/256Mi");
    (0..replicas).for_each(|index| scene.kill(index, true));
    scene.recommend("100m", "356Mi");
    scene
}

#[test]
fn pods_that_all_crash_under_a_pdb_are_resized_or_the_pdb_is_named() {
    let mut scene = crash_looping("InPlaceOrRecreate", 3);
    scene.pdb = Some(2);
    scene.act();
    assert_eq!(scene.sizes(Memory), ["356Mi/356Mi"; 3]);

    let mut scene = crash_looping("Recreate", 3);
    scene.pdb = Some(2);
    let held = &scene.act().conditions()[0];
    assert!(
        held.message.contains("PodDisruptionBudget guard") && held.message.contains("unhealthyPodEvictionPolicy"),
        "{held:?}"
    );
}

#[test]
fn a_pod_that_is_killed_again_after_its_resize_is_evicted_once_and_the_kill_counts_at_the_old_limit() {
    let mut scene = crash_looping("InPlaceOrRecreate", 1);
    scene.run(3);
    assert_eq!((scene.resizes, scene.evictions), (1, 0));
    scene.kill(0, true);
    scene.pdb = Some(1);
    let plan = scene.act();
    assert_eq!(reason(&plan), Some(Reason::PodDisruptionBudget));
    assert_eq!(plan.steps[0].0.containers[0].oom_kill.as_ref().unwrap().resources.readable(Memory), "256Mi/256Mi");

    scene.pdb = None;
    scene.remove("PodDisruptionBudget", "guard");
    assert!(matches!(scene.plan().steps[0].1, Step::Evict { cause: Cause::FailedCure, .. }));
    scene.run(2);
    scene.kill(0, true);
    scene.run(3);
    assert_eq!((scene.evictions, scene.sizes(Memory)), (1, vec!["356Mi/356Mi".into()]));
}

#[test]
fn a_resize_is_trusted_once_the_container_has_run_through_it_or_used_more() {
    let is_marked = |scene: &Scene| scene.pods[0].annotations.contains_key("podfit.io/unverified-resize");
    let mut scene = crash_looping("InPlace", 1);
    scene.run(2);
    (scene.pods[0].down, scene.pods[0].restarts) = (false, 1);
    assert!(scene.run(2).wants_usage && is_marked(&scene));
    scene.pods[0].usage = Some(amount("300Mi"));
    scene.run(1);
    assert!(!is_marked(&scene));

    scene.kill(0, false);
    scene.recommend("100m", "456Mi");
    scene.act();
    assert!(is_marked(&scene));
    scene.run(2);
    assert!(!is_marked(&scene));
}

#[test]
fn a_pod_that_dies_at_max_allowed_is_left_alone() {
    let mut scene = Scene::new("Recreate", 3, "100m", "2Gi/2Gi");
    scene.policy(json!({ "maxAllowed": { "memory": "2Gi" } }));
    scene.recommend("50m..105m..1", "2458Mi");
    for kill in 0..200 {
        scene.kill(kill % 3, false);
        scene.act();
        scene.pass(MINUTE * 7);
    }
    assert_eq!(scene.evictions, 0);
}

#[test]
fn a_limit_stays_above_live_usage_and_no_eviction_forces_it_down() {
    let mut scene = Scene::new("InPlaceOrRecreate", 3, "1/1", "4Gi/4Gi");
    (scene.pods[0].usage, scene.pods[1].usage) = (Some(amount("2600Mi")), Some(amount("1Gi")));
    scene.recommend("1", "2Gi");
    let plan = scene.run(5);
    assert_eq!(scene.sizes(Memory), ["2990Mi/2990Mi", "2Gi/2Gi", "4Gi/4Gi"]);
    let reasons: Vec<_> = plan.steps.iter().filter_map(|(_, step)| Some(step.hold()?.reason)).collect();
    assert_eq!((reasons, scene.evictions), (vec![Reason::NoFreshUsage, Reason::MemoryInUse], 0));

    let mut scene = Scene::new("Recreate", 2, "1", "3Gi/3Gi");
    scene.pods.iter_mut().for_each(|pod| pod.usage = Some(amount("2600Mi")));
    scene.recommend("1", "2Gi");
    assert_eq!((reason(&scene.run(3)), scene.evictions), (Some(Reason::MemoryInUse), 0));
}

#[test]
fn a_held_limit_is_let_down_once_usage_has_fallen() {
    let mut scene = Scene::new("InPlaceOrRecreate", 1, "1", "3Gi/3Gi");
    scene.recommend("1", "2Gi");
    for (usage, size) in [("2600Mi", "2Gi/2990Mi"), ("2500Mi", "2Gi/2990Mi"), ("1Gi", "2Gi/2Gi")] {
        scene.pods[0].usage = Some(amount(usage));
        scene.run(2);
        assert_eq!(scene.sizes(Memory), [size]);
    }
}

#[test]
fn little_history_lowers_no_limit_unless_an_observation_period_is_set() {
    let mut scene = Scene::new("InPlaceOrRecreate", 1, "1", "1Gi/2Gi");
    scene.pods[0].usage = Some(amount("100Mi"));
    scene.recommend("1", "256Mi");
    scene.low_confidence(true);
    assert_eq!(scene.run(2).conditions()[0].reason, "LowConfidence");
    assert_eq!([scene.sizes(Memory).remove(0), scene.admitted().spec.readable(Memory)], ["256Mi/2Gi"; 2]);
    scene.annotate("observe-for", "0s");
    scene.run(2);
    assert_eq!(scene.sizes(Memory), ["256Mi/512Mi"]);
}

#[test]
fn on_1_33_a_lower_limit_goes_by_eviction_or_else_only_the_request_is_lowered() {
    for (replicas, size, evictions) in [(2, "256Mi/512Mi", 2), (1, "256Mi/2Gi", 0)] {
        let mut scene = Scene::new("InPlaceOrRecreate", replicas, "1", "1Gi/2Gi");
        scene.minor = 33;
        scene.pods.iter_mut().for_each(|pod| pod.usage = Some(amount("100Mi")));
        scene.recommend("1", "256Mi");
        scene.run(5);
        assert_eq!((scene.sizes(Memory), scene.evictions), (vec![size.to_owned(); replicas], evictions));
    }
}
