//! What is remembered through rollouts, gaps and kills, and when a checkpoint is due.

use podfit_api::Resource::{Cpu, Memory};
use podfit_model::{DAY, HOUR, History, Settings, checkpoint};

use super::*;
use crate::{BackfillState, Key, Urgency};

fn only(name: &str) -> Value {
    json!({"containers": [container(name, ["1", "1Gi"])]})
}

impl Scene {
    /// Runs one pod whose container was killed just now, at this request and limit.
    fn kill(&mut self, request: &str, limit: &str) {
        let app = json!({"name": "app", "resources": {"requests": {"memory": request}, "limits": {"memory": limit}}});
        let terminated = json!({"reason": "OOMKilled", "finishedAt": Timestamp::from_second(self.now + 1).unwrap()});
        let status = json!({"name": "app", "state": {"waiting": {}}, "lastState": {"terminated": terminated}});
        self.run_pods(1, |_| json!({"spec": {"containers": [app]}, "status": {"containerStatuses": [status]}}));
        self.pass(2, None);
    }
}

#[test]
fn nothing_is_recommended_without_samples_and_little_is_trusted_for_a_day() {
    let mut scene = Scene::new("", json!({}));
    scene.pass(MINUTE, None);
    assert!(scene.vpa.recommendations().is_empty());
    scene.assert_condition("RecommendationProvided", &["False NoSamples"]);

    scene.run(DAY, 500, GI);
    scene.assert_condition("RecommendationProvided", &["True"]);
    scene.assert_condition("LowConfidence", &["True", "under 1d", "app"]);
    scene.run(MINUTE, 500, GI);
    scene.assert_condition("LowConfidence", &["absent"]);
}

#[test]
fn a_renamed_container_leaves_the_status_with_its_last_pod_and_the_record_after_eight_days() {
    let mut scene = Scene::new("", json!({}));
    scene.run(MINUTE, 500, GI);
    scene.roll_out(1, only("server"));
    scene.run(MINUTE, 500, GI);
    assert_eq!((scene.target("app", Cpu), scene.target("server", Cpu)), (None, Some(587)));
    assert!(scene.record.get("app").is_some());
    scene.pass(8 * DAY, None);
    assert!(scene.record.get("app").is_none());
}

#[test]
fn a_workload_without_pods_keeps_its_recommendation_for_a_month_even_if_its_target_cannot_be_read() {
    let mut scene = Scene::new("", json!({}));
    scene.run(MINUTE, 500, GI);
    scene.roll_out(0, only("app"));
    scene.world.remove(Kind::Workload("Deployment"), "shop", "web");
    scene.pass(31 * DAY, None);
    assert_eq!(scene.entry("app")["target"], json!({"cpu": "587m", "memory": "1238659775"}));
    scene.assert_condition("NoPodsMatched", &["True"]);
    scene.assert_condition("ConfigUnsupported", &["True", "does not exist"]);
}

#[test]
fn a_native_sidecar_is_sized_and_an_init_container_is_not() {
    let mut scene = Scene::new("", json!({}));
    let inits = json!([{"name": "setup"}, {"name": "proxy", "restartPolicy": "Always"}]);
    scene.roll_out(1, json!({"containers": [{"name": "app"}], "initContainers": inits}));
    scene.run(MINUTE, 500, GI);
    assert_eq!((scene.target("setup", Cpu), scene.target("proxy", Cpu)), (None, Some(587)));
}

#[test]
fn no_target_is_lowered_while_earlier_usage_is_awaited() {
    let published = json!({"containerRecommendations": [{"containerName": "app", "target": {"memory": "3Gi"}}]});
    let mut scene = Scene::new("", json!({"status": {"recommendation": published}}));
    scene.record.past = BackfillState::Failing("connection refused".into());
    scene.run(MINUTE, 500, 600 * MI);
    assert_eq!(scene.target("app", Memory), Some(3 * GI));
    scene.assert_condition("HistoryPending", &["True", "connection refused"]);

    scene.record.past = BackfillState::Settled;
    scene.run(MINUTE, 500, 600 * MI);
    assert!(scene.target("app", Memory).unwrap() < GI);
}

#[test]
fn a_kill_raises_the_target_and_the_lower_bound_with_no_sample() {
    for (policy, target) in [(json!([]), 1229 * MI), (json!([{"containerName": "app", "oomBumpUpRatio": "2"}]), 2 * GI)]
    {
        let mut scene = Scene::with_policy("", policy);
        scene.kill("1Gi", "1Gi");
        assert_eq!(scene.vpa.recommendations()[0].lower_bound.get(Memory), Some(Memory.amount(target)));
        assert!(scene.target("app", Memory).unwrap() >= target);
        assert_eq!(scene.target("app", Cpu), None);
        scene.assert_condition("OutOfMemory", &["True FloorRaised", "limit of 1Gi", "until 2026-01-13"]);
    }
}

#[test]
fn a_kill_that_no_recommendation_can_cure_names_what_to_change() {
    let mut scene = Scene::with_policy("", json!([{"containerName": "*", "controlledValues": "RequestsOnly"}]));
    scene.kill("200Mi", "1Gi");
    scene.assert_condition("OutOfMemory", &["LimitIsFixed", "limit of 1Gi", "pod template"]);

    let mut scene = Scene::with_policy("", json!([{"containerName": "*", "maxAllowed": {"memory": "2Gi"}}]));
    (0..200).for_each(|_| scene.kill("2Gi", "2Gi"));
    scene.assert_condition("OutOfMemory", &["KilledAtCap", "needs 2458Mi", "caps it at 2Gi"]);
    assert_eq!((scene.target("app", Memory), scene.writes), (Some(2 * GI), 1));
}

#[test]
fn a_record_does_not_grow_with_a_month_of_rollouts() {
    let mut scene = Scene::new("", json!({}));
    let mut sizes = Vec::new();
    for hour in 0..30 * 24 {
        let owner = json!({"kind": "Deployment", "name": "web", "controller": true});
        let metadata = json!({"name": format!("run-{hour}"), "ownerReferences": [owner]});
        scene.apply(Kind::Pod, json!({"metadata": metadata, "spec": only("app"), "status": {"phase": "Running"}}));
        scene.world.remove(Kind::Pod, "shop", &format!("run-{}", hour - 1));
        scene.pass(HOUR, Some((400 + hour % 24 * 10, GI)));
        sizes.push(scene.record.containers.iter().map(|tracked| tracked.history.encode().len()).sum::<usize>());
    }
    assert!(sizes.iter().all(|size| *size <= sizes[24] + 2 && *size < 400), "{:?}", sizes.iter().max());
}

#[test]
fn a_checkpoint_is_due_at_first_then_hourly_and_at_once_when_memory_rises() {
    let mut scene = Scene::new("", json!({}));
    let mut due_after = |memory| {
        scene.run(MINUTE, 500, memory);
        let (now, settings, tracked) = (scene.now, Settings::default(), scene.record.entry("app"));
        let urgency = tracked.checkpoint_urgency(&Key::new("shop", "web"), now, &settings).unwrap();
        if urgency != Urgency::Behind {
            tracked.checkpointed = Some(tracked.as_checkpointed(now, &settings));
        }
        urgency
    };
    assert_eq!(due_after(GI), Urgency::Missing);
    assert_eq!((0..180).filter(|_| due_after(GI) != Urgency::Behind).count(), 3);
    assert_eq!(due_after(2 * GI), Urgency::MemoryRose);
}

#[test]
fn the_newer_of_the_store_and_a_checkpoint_wins() {
    let mut scene = Scene::new("", json!({}));
    let mut copy_after = |cpu| -> History {
        scene.run(MINUTE, cpu, GI);
        scene.record.get("app").unwrap().clone()
    };
    let (older, newer) = (copy_after(100), copy_after(900));
    for (stored, checkpoint) in [(&older, &newer), (&newer, &older)] {
        let mut record = Record::default();
        record.entry("app").history = stored.clone();
        record.adopt("app", checkpoint.clone(), None);
        assert_eq!(record.get("app"), Some(&newer));
    }
}

#[test]
fn todays_peak_is_recovered_from_the_status_that_upstream_left() {
    for (peak, uncapped) in [(3 * GI, 3_861_631_195), (GI, 1_238_659_775), (MI, 250 * MI)] {
        let mut scene = Scene::new("", json!({}));
        scene.roll_out(20, only("app"));
        (0..24).for_each(|_| drop(scene.pass(HOUR, Some((500, MI)))));
        scene.run(HOUR, 500, MI);
        scene.run(HOUR, 500, peak);
        let (status, settings) = (
            checkpoint::status(scene.record.get("app").unwrap(), scene.now, &Settings::default()),
            Settings::default(),
        );

        scene.record = Record::default();
        scene.record.adopt("app", checkpoint::restore(&status, &Default::default(), &settings).unwrap(), None);
        scene.record.recover_open_peaks(&VpaView::new(&scene.world, &scene.vpa, &scene.flags.model), "app");
        scene.run(MINUTE, 500, MI);
        assert_eq!(scene.target("app", Memory), Some(uncapped));
    }
}

#[test]
fn a_held_target_does_not_creep_up_through_its_own_rounding() {
    for flags in ["--humanize-memory", "--humanize-memory --round-memory-bytes=104857600"] {
        let mut scene = Scene::new(flags, json!({}));
        scene.run(MINUTE, 500, GI);
        let published = scene.target("app", Memory);
        scene.record.past = BackfillState::Failing("connection refused".into());
        scene.run(HOUR, 500, GI);
        assert_eq!(scene.target("app", Memory), published, "{flags}");
    }
}

#[test]
fn a_monthly_job_is_not_sized_by_the_first_minute_of_its_next_run() {
    for gap in [4 * DAY, 7 * DAY, 30 * DAY, 365 * DAY] {
        let mut scene = Scene::new("", json!({}));
        scene.run(2 * HOUR, 2000, 4 * GI);
        let targets = |scene: &Scene| (scene.target("app", Cpu), scene.target("app", Memory));
        let before = targets(&scene);
        scene.pass(gap, None);
        scene.run(MINUTE, 10, 300 * MI);
        assert_eq!(targets(&scene), before, "after {} days", gap / DAY);

        scene.run(4 * DAY, 10, 300 * MI);
        assert!(scene.target("app", Memory) < Some(GI), "the earlier run still fades");
    }
}

#[test]
fn a_node_whose_clock_is_hours_ahead_does_not_outweigh_the_others() {
    let mut scene = Scene::annotated(json!({"podfit.io/model": "adaptive"}));
    scene.roll_out(3, only("app"));
    for now in (scene.now..scene.now + HOUR).step_by(60) {
        let read = |pod: &Pod, _: &str| {
            let (at, cpu) = if &*pod.meta.name == "web-0" { (now + 8 * HOUR, 10) } else { (now, 2000) };
            Some(Sample { at, usage: ByResource { cpu: Some(cpu), memory: Some(GI) }, count: 1 })
        };
        scene.record.sample(&VpaView::new(&scene.world, &scene.vpa, &scene.flags.model), now, read, |_, _| {});
    }
    scene.pass(HOUR, None);
    assert!(scene.target("app", Cpu) >= Some(2000), "{}", scene.entry("app"));
}

#[test]
fn sampling_goes_on_when_the_recommenders_clock_steps_back() {
    for step in [2 * HOUR, 2 * DAY] {
        let mut scene = Scene::new("", json!({}));
        scene.run(MINUTE, 500, GI);
        let at = scene.now + MINUTE;
        let read = |_: &Pod, _: &str| Some(Sample { at, usage: ByResource { cpu: Some(1), memory: None }, count: 1 });
        scene.record.sample(&VpaView::new(&scene.world, &scene.vpa, &scene.flags.model), at - step, read, |_, _| {});
        assert_eq!(scene.record.get("app").unwrap().span().unwrap().samples, 2);
    }
}

#[test]
fn exit_code_137_is_an_oom_kill_if_nothing_else_explains_it_or_the_limit_was_nearly_used() {
    let probed = json!({"livenessProbe": {"tcpSocket": {"port": 80}}});
    for (extras, used, is_counted) in [(json!({}), 100, true), (probed.clone(), 100, false), (probed, 1000, true)] {
        let mut scene = Scene::new("", json!({}));
        let mut app = json!({"name": "app", "resources": {"requests": {"memory": "1Gi"}, "limits": {"memory": "1Gi"}}});
        json_patch::merge(&mut app, &extras);
        scene.roll_out(1, json!({"containers": [app]}));
        scene.run(MINUTE, 100, used * MI);
        let at = Timestamp::from_second(scene.now + 1).unwrap();
        let terminated = json!({"reason": "Error", "exitCode": 137, "finishedAt": at});
        let status = json!({"name": "app", "state": {"waiting": {}}, "lastState": {"terminated": terminated}});
        scene.run_pods(1, |_| json!({"spec": {"containers": [app]}, "status": {"containerStatuses": [status]}}));
        scene.pass(2, None);
        scene.assert_condition("OutOfMemory", &[if is_counted { "FloorRaised" } else { "absent" }]);
    }
}
