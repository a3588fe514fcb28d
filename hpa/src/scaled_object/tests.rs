use jiff::{SignedDuration, Timestamp};
use podfit_api::keda::ScaledObject;
use podfit_triggers::Reading;
use serde_json::{Value, json};

use super::activity::{Activity, Cooldown, Step};
use super::plan::{Pause, Plan, Resting};
use super::signal::Level;
use crate::triggers::Outcome;

fn query(name: &str) -> Value {
    let metadata = json!({"serverAddress": "http://p", "query": "q", "threshold": "10", "activationThreshold": "2"});
    json!({"type": "prometheus", "name": name, "metadata": metadata})
}

/// An object with one Prometheus trigger, and `changes` merged in.
fn object(changes: Value) -> ScaledObject {
    let mut object =
        json!({"metadata": {"name": "web"}, "spec": {"scaleTargetRef": {"name": "web"}, "triggers": [query("a")]}});
    json_patch::merge(&mut object, &changes);
    serde_json::from_value(object).unwrap()
}

fn annotated(name: &str, value: &str) -> ScaledObject {
    object(json!({"metadata": {"annotations": {format!("autoscaling.keda.sh/{name}"): value}}}))
}

fn plan(spec: Value) -> Plan {
    Plan::new(&object(json!({"spec": spec}))).unwrap()
}

fn read(value: f64) -> Outcome {
    Outcome { reading: Ok(Reading::of(value)), failures: 0 }
}

fn failed(failures: i32) -> Outcome {
    Outcome { reading: Err("down".into()), failures }
}

fn level(plan: &Plan, outcomes: &[Outcome], current: i32) -> Level {
    plan.signals[0].level(outcomes, plan.fallback.as_ref(), current)
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_secs(seconds)
}

/// The step at each `(second, activity)` for a target that stays at `current`, of an object created at second 0.
fn steps(resting: Resting, was_active: bool, current: i32, polls: &[(i64, Activity)]) -> Vec<Step> {
    let mut cooldown = Cooldown::new(at(0), was_active, at(polls[0].0));
    polls.iter().map(|&(second, activity)| cooldown.step(&resting, activity, current, at(second))).collect()
}

#[test]
fn the_autoscaler_has_the_range_and_metrics_that_keda_gives_it() {
    let cpu = json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}});
    let plan = plan(json!({"triggers": [cpu, query("a")]}));
    let selector = json!({"matchLabels": {"scaledobject.keda.sh/name": "web"}});
    let expected = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 1,
        "maxReplicas": 100,
        "metrics": [
            {"type": "External", "external": {
                "metric": {"name": "s1-prometheus", "selector": selector},
                "target": {"type": "AverageValue", "averageValue": "10"},
            }},
            {"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}}},
        ],
    });
    assert_eq!((plan.hpa_name.as_str(), json!(plan.autoscaler)), ("keda-hpa-web", expected));
}

#[test]
fn a_contradictory_spec_is_refused_with_the_cause() {
    let fallback = json!({"failureThreshold": 1, "replicas": 1, "behavior": "scalingModifiers"});
    for (spec, cause) in [
        (json!({"minReplicaCount": 5, "maxReplicaCount": 4}), "not 5 to 4"),
        (json!({"minReplicaCount": 2, "idleReplicaCount": 2}), "idleReplicaCount"),
        (json!({"pollingInterval": 0}), "pollingInterval"),
        (json!({"fallback": fallback}), "needs a formula"),
        (json!({"advanced": {"scalingModifiers": {"formula": "a", "target": "0"}}}), "at least 0.001"),
        (json!({"advanced": {"scalingModifiers": {"target": "1"}}}), "formula is missing"),
    ] {
        let message = format!("{:#}", Plan::new(&object(json!({"spec": spec}))).err().unwrap());
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn annotations_pause_everything_or_one_direction() {
    let pause = |name, value| Pause::of(&annotated(name, value)).ok();
    assert_eq!(pause("paused", "false"), Some(None));
    assert_eq!(pause("paused", "yes please"), Some(Some(Pause { replicas: None })));
    assert_eq!(pause("paused-replicas", " 3"), Some(Some(Pause { replicas: Some(3) })));
    assert_eq!(pause("paused-replicas", "-1"), None);

    let held = Plan::new(&annotated("paused-scale-in", "true")).unwrap();
    assert_eq!(json!(held.autoscaler.behavior), json!({"scaleDown": {"selectPolicy": "Disabled"}}));
    assert_eq!(steps(held.resting, false, 3, &[(1, Activity::Quiet)]), [Step::Stay]);
    let held = Plan::new(&annotated("paused-scale-out", "true")).unwrap();
    assert_eq!(steps(held.resting, false, 0, &[(1, Activity::Active)]), [Step::Stay]);
}

#[test]
fn a_signal_is_active_only_above_its_activation_threshold() {
    let plan = plan(json!({}));
    let activity = |outcome| Activity::of(&plan.signals[0], &level(&plan, &[outcome], 1));
    assert_eq!([read(2.0), read(2.1), failed(9)].map(activity), [Activity::Quiet, Activity::Active, Activity::Unknown]);
    assert_eq!(Activity::combine(&plan.resting, &[Activity::Quiet, Activity::Unknown]), Activity::Unknown);
    let forced = Plan::new(&annotated("force-activation", "true")).unwrap();
    assert_eq!(Activity::combine(&forced.resting, &[Activity::Quiet]), Activity::Active);
}

#[test]
fn a_fallback_begins_after_the_threshold_and_follows_its_behavior() {
    for (behavior, replicas) in
        [("static", 6), ("currentReplicas", 40), ("currentReplicasIfHigher", 40), ("currentReplicasIfLower", 6)]
    {
        let plan = plan(json!({"fallback": {"failureThreshold": 3, "replicas": 6, "behavior": behavior}}));
        assert_eq!(level(&plan, &[failed(3)], 40), Level::Failed("down".into()));
        assert_eq!(level(&plan, &[failed(4)], 40), Level::Fallback(replicas));
        assert_eq!(plan.signals[0].value(Level::Fallback(replicas), 0).unwrap(), i64::from(replicas) * 10_000);
    }
}

#[test]
fn a_fallback_that_names_no_behavior_removes_no_replica() {
    let plan = plan(json!({"fallback": {"failureThreshold": 3, "replicas": 6}}));
    assert_eq!([0, 40].map(|current| level(&plan, &[failed(4)], current)), [Level::Fallback(6), Level::Fallback(40)]);
}

#[test]
fn work_divided_by_zero_is_a_failure_and_no_work_is_quiet() {
    let modifiers = json!({"formula": "a / b", "target": "1"});
    let plan = plan(json!({"triggers": [query("a"), query("b")], "advanced": {"scalingModifiers": modifiers}}));
    let activity = |work| Activity::of(&plan.signals[0], &level(&plan, &[read(work), read(0.0)], 9));
    assert_eq!([500.0, 0.0].map(activity), [Activity::Unknown, Activity::Quiet]);
}

#[test]
fn the_fallback_of_a_value_metric_is_shared_among_the_ready_pods() {
    let mut trigger = query("a");
    trigger["metricType"] = "Value".into();
    let signal = &plan(json!({"triggers": [trigger]})).signals[0];
    assert_eq!(signal.value(Level::Fallback(6), 4).unwrap(), 15_000);
    assert!(signal.value(Level::Fallback(6), 0).is_err());
}

#[test]
fn a_formula_merges_the_triggers_and_can_stand_in_for_a_failed_one() {
    let plan = plan(json!({
        "triggers": [query("a"), query("b")],
        "advanced": {"scalingModifiers": {"formula": "a ?? b", "target": "2.5"}},
        "fallback": {"failureThreshold": 1, "replicas": 6, "behavior": "scalingModifiers"},
    }));
    assert_eq!(plan.signals.len(), 1);
    assert_eq!(level(&plan, &[read(3.0), read(4.0)], 1), Level::Measured(Reading::of(3.0)));
    assert_eq!(level(&plan, &[failed(1), read(4.0)], 1), Level::Failed("down".into()));
    assert_eq!(level(&plan, &[failed(2), read(4.0)], 1), Level::Measured(Reading::of(4.0)));
    assert_eq!(level(&plan, &[failed(2), failed(2)], 1), Level::Fallback(6));
}

#[test]
fn a_workload_wakes_at_once_and_rests_after_the_cooldown() {
    let resting = plan(json!({})).resting;
    assert_eq!(steps(resting, false, 0, &[(0, Activity::Quiet), (1, Activity::Active)]), [Step::Stay, Step::Wake(1)]);
    let polls = [(0, Activity::Active), (300, Activity::Quiet), (301, Activity::Quiet)];
    assert_eq!(steps(resting, false, 7, &polls), [Step::Stay, Step::Cool, Step::Rest(0)]);
}

#[test]
fn a_restart_or_a_failure_starts_the_cooldown_again() {
    let resting = plan(json!({})).resting;
    assert_eq!(
        steps(resting, true, 7, &[(9000, Activity::Quiet), (9301, Activity::Quiet)]),
        [Step::Cool, Step::Rest(0)]
    );
    let polls = [(0, Activity::Active), (9000, Activity::Unknown), (9001, Activity::Quiet)];
    assert_eq!(steps(resting, false, 7, &polls), [Step::Stay, Step::Stay, Step::Cool]);
}

#[test]
fn an_object_that_was_never_active_waits_only_for_the_initial_cooldown() {
    let resting = plan(json!({"initialCooldownPeriod": 60})).resting;
    assert_eq!(steps(resting, false, 2, &[(60, Activity::Quiet), (61, Activity::Quiet)]), [Step::Cool, Step::Rest(0)]);
}

#[test]
fn a_failure_holds_an_object_that_was_never_active_for_both_cooldowns() {
    let polls = [(0, Activity::Unknown), (1, Activity::Quiet), (301, Activity::Quiet), (601, Activity::Quiet)];
    assert_eq!(steps(plan(json!({})).resting, false, 30, &polls[..3]), [Step::Stay, Step::Cool, Step::Rest(0)]);
    let patient = plan(json!({"initialCooldownPeriod": 600})).resting;
    assert_eq!(steps(patient, false, 30, &polls)[2..], [Step::Cool, Step::Rest(0)]);
}

#[test]
fn the_minimum_holds_unless_there_is_an_idle_count() {
    let floor = plan(json!({"minReplicaCount": 3})).resting;
    assert_eq!(
        [0, 9].map(|current| steps(floor, false, current, &[(1, Activity::Quiet)])[0]),
        [Step::Wake(3), Step::Stay]
    );
    let idle = plan(json!({"minReplicaCount": 3, "idleReplicaCount": 1})).resting;
    assert_eq!(steps(idle, false, 9, &[(1, Activity::Quiet)]), [Step::Rest(1)]);
    assert_eq!(steps(idle, false, 1, &[(1, Activity::Quiet), (2, Activity::Active)]), [Step::Stay, Step::Wake(3)]);
}
