//! When pods are disrupted, and how many.

use podfit_api::Resource::Cpu;
use serde_json::json;

use super::scene::*;
use crate::plan::{Outcome, Reason, Step};

/// Pods at 100m with a target of 600m.
fn due(mode: &str, replicas: usize) -> Scene {
    let mut scene = Scene::new(mode, replicas, "100m", "100Mi");
    scene.recommend("600m", "100Mi");
    scene
}

#[test]
fn the_first_replacement_is_checked_and_then_half_may_go_at_once() {
    let mut scene = due("Recreate", 8);
    let mut waves = Vec::new();
    for _ in 0..3 {
        let before = scene.evictions;
        scene.act();
        scene.pass(MINUTE);
        scene.replenish(false);
        assert_eq!(
            scene.act().steps.iter().filter(|(_, step)| step.disrupts()).count(),
            0,
            "replacements are not Ready"
        );
        scene.pods.iter_mut().for_each(|pod| pod.ready = true);
        waves.push(scene.evictions - before);
    }
    assert_eq!((waves, scene.sizes(Cpu)), (vec![1, 4, 3], vec!["600m".to_owned(); 8]));
    scene.run(1);
    scene.pass(HOUR);
    assert_eq!(scene.act().ledger.annotation(), None);
}

#[test]
fn a_webhook_that_sizes_nothing_brings_a_back_off_that_doubles_to_six_hours() {
    let mut scene = due("Recreate", 4);
    scene.webhook_sizes = false;
    for (tries, minutes) in [5, 10, 20, 40, 80, 160, 320, 360, 360].into_iter().enumerate() {
        scene.run(1);
        assert!(matches!(scene.act().outcome, Some(Outcome::NotSized(_))));
        scene.restart_updater();
        scene.pass(MINUTE * (minutes - 1));
        assert_eq!((reason(&scene.act()), scene.evictions), (Some(Reason::ReplacementNotSized), tries + 1));
        scene.pass(MINUTE);
    }
    scene.webhook_sizes = true;
    assert_eq!((reason(&scene.run(6)), scene.sizes(Cpu)), (None, vec!["600m".to_owned(); 4]));
}

#[test]
fn three_failed_workloads_in_a_row_pause_all_evictions() {
    let mut scene = due("Recreate", 4);
    let failed = Outcome::NotSized(String::new());
    let record = |scene: &mut Scene, name: &str, outcome: &Outcome| {
        let mut vpa = (*scene.observe()).clone();
        vpa.metadata.name = Some(name.into());
        scene.fleet.record(&vpa, outcome, scene.now);
    };
    for (name, outcome) in [("a", &failed), ("b", &failed), ("c", &Outcome::Sized), ("d", &failed), ("e", &failed)] {
        record(&mut scene, name, outcome);
    }
    assert!(scene.plan().steps[0].1.disrupts());
    record(&mut scene, "f", &failed);
    assert_eq!(reason(&scene.plan()), Some(Reason::EvictionsPaused));
    scene.pass(MINUTE * 5);
    assert!(scene.plan().steps[0].1.disrupts());
}

#[test]
fn three_hundred_workloads_share_a_burst_of_ten_and_then_one_disruption_in_two_seconds() {
    let mut scene = due("Recreate", 10);
    let start = scene.now;
    let mut evictions = 0;
    for tick in 0..300 {
        // The same objects stand for another workload each time: only the fleet carries over.
        scene.pods.iter_mut().enumerate().for_each(|(index, pod)| pod.name = format!("web-{tick}-{index}"));
        scene.now = podfit_api::duration::after(start, MINUTE * tick / 299);
        let plan = scene.plan();
        for (pod, step) in plan.steps.iter().filter(|(_, step)| step.disrupts()) {
            scene.fleet.begin(pod, step, &scene.update, scene.now);
            evictions += 1;
        }
    }
    assert_eq!(evictions, 10 + 30);
}

#[test]
fn no_ready_pod_is_evicted_while_half_are_not_ready() {
    let mut scene = due("Recreate", 4);
    scene.pods[..2].iter_mut().for_each(|pod| pod.ready = false);
    for _ in 0..6 {
        scene.act();
        scene.pass(MINUTE);
        scene.replenish(false);
        assert_eq!(scene.ready(), 2);
    }
    assert_eq!(scene.evictions, 2);
}

#[test]
fn restarting_resizes_go_one_at_a_time_under_a_pdb_even_across_a_restart() {
    let mut scene = due("InPlaceOrRecreate", 4);
    scene.container_extras =
        json!({ "resizePolicy": [{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }] });
    scene.pdb = Some(3);
    for done in 1..=4 {
        scene.act();
        scene.restart_updater();
        scene.act();
        scene.actuate();
        scene.act();
        assert_eq!((scene.resizes, scene.ready()), (done, 3));
        scene.pods.iter_mut().for_each(|pod| pod.ready = true);
    }
}

#[test]
fn a_lone_pod_is_resized_and_if_that_is_infeasible_it_is_put_back_and_not_tried_again() {
    let mut scene = Scene::new("InPlaceOrRecreate", 1, "200m", "100Mi");
    scene.recommend("800m", "100Mi");
    assert!(matches!(scene.act().steps[0].1, Step::Resize { restarts: false, .. }));
    scene.pods[0].pending = Some(("Infeasible", scene.now));
    scene.act();
    assert_eq!((reason(&scene.run(3)), scene.sizes(Cpu)), (Some(Reason::MinReplicas), vec!["200m".into()]));
    assert_eq!((scene.resizes, scene.evictions), (2, 0));
    scene.recommend("400m", "100Mi");
    scene.run(1);
    assert_eq!(scene.sizes(Cpu), ["400m"]);
}

#[test]
fn a_deferred_resize_is_given_five_minutes_from_its_own_condition() {
    let mut scene = due("InPlaceOrRecreate", 2);
    scene.act();
    scene.pass(HOUR);
    let since = scene.now;
    scene.pods.iter_mut().for_each(|pod| pod.pending = Some(("Deferred", since)));
    scene.pass(MINUTE * 4);
    assert_eq!((reason(&scene.act()), scene.evictions), (Some(Reason::ResizeDeferred), 0));
    scene.pass(MINUTE);
    scene.act();
    assert_eq!(scene.evictions, 1);
}

fn owned_by(mode: &str, kind: &str, replicas: usize) -> Scene {
    let mut scene = due(mode, replicas);
    scene.owned_by(kind);
    scene
}

#[test]
fn the_pods_of_a_job_are_resized_but_never_evicted() {
    let mut scene = owned_by("Recreate", "Job", 4);
    scene.pass(MINUTE * 50);
    assert_eq!((reason(&scene.run(3)), scene.evictions), (Some(Reason::NeverEvicted), 0));
    let mut scene = owned_by("InPlaceOrRecreate", "Job", 4);
    assert_eq!((reason(&scene.run(3)), scene.resizes), (None, 4));
}

#[test]
fn pods_of_a_custom_kind_have_the_same_budget_from_its_scale_or_their_count() {
    let mut scene = owned_by("Recreate", "Flock", 6);
    scene.run(1);
    scene.act();
    assert_eq!(scene.evictions, 1 + 3);

    let mut scene = owned_by("Recreate", "Flock", 3);
    scene.observe();
    let scale = serde_json::from_value(json!({ "spec": { "replicas": 6 } })).unwrap();
    scene.world.set_scale("ns", &podfit_api::slim::Owner::new("Flock", "web"), Ok(scale));
    assert_eq!(reason(&scene.act()), Some(Reason::TooFewReady));
}

#[test]
fn a_resize_that_failed_for_now_is_tried_again_and_brings_no_eviction() {
    let mut scene = due("InPlaceOrRecreate", 2);
    for _ in 0..5 {
        for (pod, step) in scene.plan().steps {
            assert!(matches!(step, Step::Resize { .. }), "{step}");
            scene.fleet.begin(&pod, &step, &scene.update, scene.now);
            scene.fleet.failed(&pod, &step, MINUTE, scene.now);
        }
        assert!(scene.plan().steps.iter().all(|(_, step)| *step == Step::InProgress));
        scene.pass(HOUR);
    }
}

#[test]
fn a_maintenance_window_holds_disruptions_but_not_resizes() {
    for (mode, held) in [("Recreate", Some(Reason::MaintenanceWindow)), ("InPlaceOrRecreate", None)] {
        let mut scene = due(mode, 2);
        scene.annotate("maintenance-window", "Mon 13:00-14:00");
        assert_eq!(reason(&scene.run(2)), held);
        scene.pass(HOUR);
        scene.run(3);
        assert_eq!(scene.sizes(Cpu), ["600m", "600m"]);
    }
}

#[test]
fn nothing_changes_while_a_vpa_is_observed_or_has_an_annotation_that_cannot_be_read() {
    let mut scene = due("InPlaceOrRecreate", 2);
    for (value, held) in [("a day", Reason::InvalidAnnotation), ("1d", Reason::Observing)] {
        scene.annotate("observe-for", value);
        assert_eq!((reason(&scene.run(1)), scene.admitted().spec), (Some(held), scene.template));
    }
    scene.pass(HOUR * 24);
    assert_eq!((reason(&scene.run(1)), scene.resizes), (None, 2));
}

#[test]
fn under_the_adaptive_model_limits_and_evictions_go_by_the_histogram() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "1/2", "100Mi");
    scene.annotate("histogram-targets", r#"{"app":{"cpu":"1"}}"#);
    scene.recommend("800m", "100Mi");
    scene.run(1);
    assert_eq!(scene.sizes(Cpu), ["800m/2", "800m/2"]);
    scene.recommend("1500m", "100Mi");
    scene.act();
    let since = scene.now;
    scene.pods.iter_mut().for_each(|pod| pod.pending = Some(("Deferred", since)));
    scene.pass(HOUR * 24);
    assert_eq!((reason(&scene.act()), scene.evictions), (Some(Reason::CannotResize), 0));
}

#[test]
fn a_new_pod_that_could_not_follow_load_gets_the_histograms_cpu() {
    let request = |change: fn(&mut Scene)| {
        let mut scene = Scene::new("InPlaceOrRecreate", 0, "2", "100Mi");
        scene.annotate("histogram-targets", r#"{"app":{"cpu":"1"}}"#);
        scene.recommend("100m", "100Mi");
        change(&mut scene);
        scene.replicas = 1;
        scene.replenish(true);
        scene.sizes(Cpu).remove(0)
    };
    assert_eq!(request(|_| {}), "100m");
    assert_eq!(request(|scene| scene.pod_extras = json!({ "spec": { "os": { "name": "windows" } } })), "1");
    assert_eq!(request(|scene| scene.settings.gates.in_place_or_recreate = false), "1");
}

#[test]
fn a_boost_ends_at_ready_when_an_autoscaler_reads_cpu_utilisation() {
    let mut scene = due("Initial", 0);
    scene.vpa["spec"]["startupBoost"] = json!({ "cpu": { "type": "Factor", "factor": 2, "durationSeconds": 600 } });
    scene.replicas = 1;
    scene.replenish(true);
    let end = podfit_api::duration::after(scene.now, MINUTE * 10);
    assert_eq!((scene.run(1).wake, scene.sizes(Cpu)), (Some(end), vec!["1200m".into()]));
    let metrics = json!([{ "resource": { "name": "cpu", "target": { "averageUtilization": 60 } } }]);
    scene.put(
        "HorizontalPodAutoscaler",
        "web",
        json!({ "spec": { "scaleTargetRef": { "name": "web" }, "metrics": metrics } }),
    );
    scene.run(1);
    assert_eq!(scene.sizes(Cpu), ["600m"]);
}
