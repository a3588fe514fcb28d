//! One failure does not spread to other changes or other workloads, and does not last for good.

use podfit_api::Resource::{Cpu, Memory};
use serde_json::json;

use super::scene::*;
use crate::plan::{Cause, Outcome, Reason, Step, refusal_mark};

#[test]
fn one_workload_that_fails_again_and_again_pauses_no_other() {
    let mut scene = Scene::new("Recreate", 4, "100m", "100Mi");
    scene.recommend("600m", "100Mi");
    scene.webhook_sizes = false;
    for _ in 0..6 {
        scene.run(2);
        assert_eq!(scene.fleet.paused_until(scene.now), None);
        scene.pass(HOUR * 6);
    }
    assert_eq!(scene.evictions, 6);
}

#[test]
fn a_replacement_whose_size_was_undone_fails_its_wave_even_within_the_bounds() {
    let mut scene = Scene::new("Recreate", 4, "100m", "100Mi");
    scene.recommend("50m..150m..1", "100Mi");
    scene.pass(HOUR * 12);
    scene.act();
    scene.replenish(true);
    (scene.pods[3].spec, scene.pods[3].running) = (scene.template, scene.template);
    assert_eq!((reason(&scene.run(3)), scene.evictions), (Some(Reason::ReplacementNotSized), 1));
}

#[test]
fn a_replacement_that_got_more_memory_because_of_a_kill_was_sized() {
    let mut scene = Scene::new("Recreate", 4, "100m", "200Mi");
    (scene.pods[3].spec, scene.pods[3].running) = (resources("100m", "512Mi"), resources("100m", "512Mi"));
    scene.kill(3, false);
    scene.recommend("100m", "300Mi");
    scene.run(1);
    assert_eq!((scene.sizes(Memory).remove(3), scene.plan().outcome), ("512Mi".into(), Some(Outcome::Sized)));
}

#[test]
fn the_evictions_of_one_wave_do_not_count_on_the_same_room() {
    let mut scene = Scene::new("Recreate", 8, "1", "100Mi");
    scene.add_node("node", "11", "8Gi");
    scene.recommend("2", "100Mi");
    assert_eq!((reason(&scene.run(4)), scene.evictions), (Some(Reason::NoRoom), 3));
}

/// A StatefulSet that creates a pod only while those before it are Ready.
fn ordered(replicas: usize) -> Scene {
    let mut scene = Scene::new("Recreate", replicas, "100m", "256Mi/256Mi");
    scene.owned_by("StatefulSet");
    let spec = json!({ "replicas": replicas, "podManagementPolicy": "OrderedReady" });
    scene.put("StatefulSet", "web", json!({ "spec": spec }));
    scene
}

#[test]
fn a_pod_that_its_stateful_set_would_not_replace_yet_is_not_evicted() {
    let mut scene = ordered(6);
    let sized = resources("600m", "256Mi/256Mi");
    (scene.pods[0].spec, scene.pods[0].running, scene.pods[0].ready) = (sized, sized, false);
    scene.recommend("600m", "256Mi");
    assert_eq!((reason(&scene.act()), scene.evictions), (Some(Reason::TooFewReady), 0));
    scene.pods[0].ready = true;
    scene.act();
    assert_eq!(scene.evictions, 1);
}

#[test]
fn a_crashing_pod_that_keeps_its_stateful_set_from_replacing_another_is_cured() {
    let mut scene = ordered(3);
    scene.kill(1, true);
    scene.recommend("100m", "200Mi..356Mi..1Gi");
    scene.act();
    scene.kill(0, true);
    scene.pass(MINUTE);
    assert!(matches!(scene.plan().steps[0].1, Step::Evict { cause: Cause::OomKill, .. }));
}

#[test]
fn a_crash_loop_is_cured_though_it_leaves_its_sidecar_unsampled() {
    let mut scene = Scene::new("Recreate", 0, "100m", "256Mi/256Mi");
    let sidecar = json!({ "name": "proxy", "restartPolicy": "Always", "resources": resources("100m", "1Gi/1Gi") });
    (scene.pod_extras, scene.replicas) = (json!({ "spec": { "initContainers": [sidecar] } }), 2);
    scene.replenish(true);
    scene.kill(0, true);
    scene.recommend_each(&[("app", "100m", "356Mi"), ("proxy", "100m", "500Mi")]);
    assert_eq!((reason(&scene.act()), scene.evictions), (Some(Reason::NoFreshUsage), 1));
}

#[test]
fn a_refused_shrink_is_not_tried_again_and_stands_in_the_way_of_no_growth() {
    let mut scene = Scene::new("InPlace", 1, "200m", "100Mi");
    scene.recommend("50m", "100Mi");
    let pod = scene.plan().steps.remove(0).0;
    let (key, value) = refusal_mark(&pod, &[resources("50m", "100Mi")], "a policy wants 100m", scene.now);
    scene.pods[0].annotations.insert(key, value.unwrap());
    for (target, size) in [("50m", "200m"), ("40m", "200m"), ("800m", "800m")] {
        scene.recommend(target, "100Mi");
        scene.run(2);
        assert_eq!(scene.sizes(Cpu), [size]);
    }
}

#[test]
fn a_lone_pod_gets_its_memory_after_a_kill_though_its_cpu_is_infeasible() {
    let mut scene = Scene::new("InPlaceOrRecreate", 1, "200m", "256Mi/256Mi");
    scene.kill(0, false);
    scene.recommend("64", "356Mi");
    scene.act();
    scene.pods[0].pending = Some(("Infeasible", scene.now));
    scene.run(4);
    assert_eq!((scene.pods[0].running, scene.evictions), (resources("200m", "356Mi/356Mi"), 0));
}

#[test]
fn a_pending_resize_that_is_no_longer_wanted_is_taken_back() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "200m", "100Mi");
    scene.recommend("800m", "100Mi");
    scene.act();
    let since = scene.now;
    scene.pods.iter_mut().for_each(|pod| pod.pending = Some(("Deferred", since)));
    scene.recommend("100m..210m..400m", "100Mi");
    scene.act();
    assert_eq!((scene.sizes(Cpu), scene.evictions), (vec!["210m".to_owned(); 2], 0));
}

#[test]
fn a_resize_that_stays_in_progress_times_out_though_the_spec_has_changed_since() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "200m", "100Mi");
    scene.recommend("800m", "100Mi");
    scene.act();
    let stuck = json!({
        "type": "PodResizeInProgress", "status": "True", "observedGeneration": 2, "lastTransitionTime": scene.now,
    });
    scene.pass(HOUR);
    for (seen, evictions) in [(2, 0), (3, 1)] {
        let status = json!({ "observedGeneration": seen, "conditions": [stuck] });
        scene.pod_extras = json!({ "metadata": { "generation": 3 }, "status": status });
        scene.act();
        assert_eq!(scene.evictions, evictions);
    }
}

#[test]
fn a_kill_between_a_failed_resize_and_its_retry_is_no_failed_cure() {
    let mut scene = Scene::new("InPlaceOrRecreate", 1, "100m", "256Mi/256Mi");
    scene.kill(0, true);
    scene.recommend("100m", "356Mi");
    let Step::Resize { before, .. } = scene.plan().steps.remove(0).1 else { panic!("no resize") };
    scene.pods[0].annotations.extend(before.into_iter().map(|(key, value)| (key, value.unwrap())));
    scene.kill(0, true);
    scene.run(3);
    assert_eq!((scene.resizes, scene.evictions), (1, 0));
}

#[test]
fn a_pod_that_cannot_be_evicted_after_a_failed_cure_is_resized_again_once_it_has_run_for_a_day() {
    let mut scene = Scene::new("InPlace", 1, "100m", "256Mi/256Mi");
    scene.kill(0, true);
    scene.recommend("100m", "356Mi");
    scene.run(2);
    scene.kill(0, false);
    scene.recommend("500m", "356Mi");
    assert_eq!(reason(&scene.run(2)), Some(Reason::CannotResize));
    scene.pass(HOUR * 24);
    scene.run(2);
    assert_eq!(scene.sizes(Cpu), ["500m"]);
}

#[test]
fn a_call_that_keeps_failing_is_made_ever_less_often_but_a_kill_ends_the_wait() {
    let mut scene = Scene::new("InPlace", 1, "100m", "256Mi/256Mi");
    scene.recommend("600m", "256Mi");
    for seconds in [60, 120, 240, 300, 300] {
        let (pod, step) = scene.plan().steps.remove(0);
        assert!(matches!(step, Step::Resize { .. }), "{step}");
        let wait = scene.fleet.failed(&pod, &step, MINUTE, scene.now);
        assert_eq!((wait.as_secs(), &scene.plan().steps[0].1), (seconds, &Step::InProgress));
        scene.pass(wait);
        scene.fleet.sweep(&scene.update, scene.now);
    }
    let (pod, step) = scene.plan().steps.remove(0);
    scene.fleet.failed(&pod, &step, MINUTE, scene.now);
    scene.kill(0, false);
    scene.recommend("600m", "356Mi");
    assert!(scene.plan().steps[0].1.is_urgent());
}

#[test]
fn a_kubelet_that_refuses_every_size_is_not_asked_about_each_new_recommendation() {
    let mut scene = Scene::new("InPlace", 1, "200m", "100Mi");
    for minute in 0..10 {
        scene.recommend(&format!("{}m", 800 - minute), "100Mi");
        scene.act();
        scene.pods[0].pending = (scene.pods[0].spec != scene.template).then_some(("Infeasible", scene.now));
        scene.run(6);
    }
    assert_eq!((scene.resizes, scene.sizes(Cpu)), (3 * 2, vec!["200m".into()]), "three tries, each put back");
}
