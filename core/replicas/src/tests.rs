use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const HALF: PodTarget = PodTarget::Utilization(50);

fn at(seconds: i64) -> Timestamp {
    NOW + SignedDuration::from_secs(seconds)
}

fn rules(behavior: Option<Behavior>) -> Rules {
    Rules { min: 1, max: 100, behavior }
}

fn judged<T>(current: i32, judge: impl FnOnce(&Situation) -> T) -> T {
    judge(&Situation { settings: &Settings::default(), rules: &rules(None), current, now: NOW })
}

/// A pod that requests one core and uses `millicores`.
fn using(millicores: i64) -> Pod {
    Pod::steady(1000, millicores, NOW)
}

fn unsampled() -> Pod {
    Pod { sample: None, ..using(0) }
}

fn aged(pod: Pod, started: i64, ready: bool, since: i64) -> Pod {
    Pod { started: Some(at(started)), readiness: Some(Readiness { ready: Some(ready), since: at(since) }), ..pod }
}

fn on_cpu(current: i32, pods: &[Pod]) -> Result<i32, Unusable> {
    judged(current, |situation| per_pod(situation, pods, HALF, Warmup::Misleading)).map(|proposal| proposal.replicas)
}

fn on_total(current: i32, pods: &[Pod], value: i64, target: TotalTarget) -> i32 {
    judged(current, |situation| total(situation, pods, pods.len() as i32, value, target)).unwrap().replicas
}

/// The replicas after each sync, 15 s apart, of an autoscaler that follows its decisions.
fn follow(rules: &Rules, mut history: History, mut current: i32, proposals: &[i32]) -> Vec<i32> {
    let settings = Settings::default();
    let step = |(sync, proposal): (usize, &i32)| {
        let now = at(15 * sync as i64);
        let decision = history.decide(&Situation { settings: &settings, rules, current, now }, *proposal);
        history.rescaled(current, decision.replicas, now);
        current = decision.replicas;
        current
    };
    proposals.iter().enumerate().map(step).collect()
}

fn path(behavior: Option<Behavior>, start: i32, proposals: &[i32]) -> Vec<i32> {
    follow(&rules(behavior), History::new(start, None, NOW), start, proposals)
}

fn both_ways(select: Select, steps: &[Step], seconds: i64) -> Option<Behavior> {
    let policies = steps.iter().map(|&step| Policy { step, period: SignedDuration::from_secs(seconds) }).collect();
    let direction = Direction { window: Some(SignedDuration::ZERO), select, policies, tolerance: None };
    Some(Behavior { up: direction.clone(), down: direction })
}

#[test]
fn utilization_is_truncated_and_the_tolerance_includes_its_ends() {
    for (millicores, replicas) in [(559, 4), (560, 5), (450, 4), (370, 3)] {
        assert_eq!(on_cpu(4, &[using(millicores); 4]), Ok(replicas), "{millicores}m");
    }
}

#[test]
fn each_direction_can_have_its_own_tolerance() {
    let mut behavior = Behavior::default();
    (behavior.up.tolerance, behavior.down.tolerance) = (Some(0.01), Some(0.5));
    let rules = rules(Some(behavior));
    let situation = Situation { settings: &Settings::default(), rules: &rules, current: 4, now: NOW };
    let replicas = |usage| per_pod(&situation, &[using(usage); 4], HALF, Warmup::Misleading).unwrap().replicas;
    assert_eq!([replicas(520), replicas(250), replicas(240)], [5, 4, 2]);
}

#[test]
fn unsampled_pods_argue_against_the_change() {
    assert_eq!(on_cpu(4, &[using(900), using(900), unsampled(), unsampled()]), Ok(4));
    assert_eq!(on_cpu(4, &[using(100), using(100), using(100), unsampled()]), Ok(3));
}

#[test]
fn failed_and_deleting_pods_do_not_count() {
    let pods = [using(1000), Pod { phase: Phase::Failed, ..using(0) }, Pod { deleting: true, ..using(5000) }];
    assert_eq!(on_cpu(1, &pods), Ok(2));
}

#[test]
fn start_up_cpu_is_set_aside_but_a_pod_that_lapsed_counts() {
    let window = SignedDuration::from_secs(30);
    let hot = Pod { sample: Some(Sample { value: 2000, at: NOW, window }), ..using(0) };
    let with = |pod| on_cpu(2, &[using(500), pod]);
    assert_eq!(with(aged(hot, -60, false, -60)), Ok(2), "starting");
    assert_eq!(with(aged(hot, -60, true, -10)), Ok(2), "sampled partly before it was ready");
    assert_eq!(with(aged(hot, -900, false, -890)), Ok(2), "never ready");
    assert_eq!(with(aged(hot, -60, true, -30)), Ok(5), "sampled since it was ready");
    assert_eq!(with(aged(hot, -900, false, -20)), Ok(5), "lapsed");
}

#[test]
fn a_metric_without_pods_samples_or_requests_proposes_nothing() {
    assert_eq!(on_cpu(1, &[]), Err(Unusable::NoPods));
    assert_eq!(on_cpu(1, &[unsampled()]), Err(Unusable::NoSamples));
    assert_eq!(on_cpu(1, &[Pod::steady(0, 100, NOW)]), Err(Unusable::NoRequests));
}

#[test]
fn surge_pods_are_not_kept_by_an_average_value_target() {
    assert_eq!(on_total(20, &[using(0); 22], 205_000, TotalTarget::AverageValue(10_000)), 20);
}

#[test]
fn an_unsampled_surge_pod_adds_no_replica() {
    let pods = [using(5_000), unsampled()];
    let target = PodTarget::AverageValue(100_000);
    assert_eq!(judged(1, |situation| per_pod(situation, &pods, target, Warmup::Representative)).unwrap().replicas, 1);
}

#[test]
fn pods_that_overload_made_unready_still_count_toward_a_value_target() {
    let target = TotalTarget::Value(100_000);
    assert_eq!(on_total(4, &[aged(using(0), -900, false, -20); 4], 300_000, target), 12);
    assert_eq!(on_total(4, &[aged(using(0), -20, false, -20); 4], 300_000, target), 4, "still starting");
}

#[test]
fn a_total_can_leave_zero() {
    assert_eq!(on_total(0, &[], 2_500, TotalTarget::Value(1_000)), 3);
    assert_eq!(on_total(0, &[], 2_500, TotalTarget::AverageValue(1_000)), 3);
    assert_eq!(on_total(0, &[], 0, TotalTarget::AverageValue(1_000)), 0);
}

#[test]
fn a_failed_metric_lets_the_others_add_but_not_remove() {
    assert_eq!(strongest(&[Some(3), Some(7), Some(7)], 9), Some((1, 7)));
    assert_eq!(strongest(&[None, Some(7)], 7), Some((1, 7)));
    assert_eq!(strongest(&[None, Some(7)], 8), None);
    assert_eq!(strongest(&[None], 0), None);
}

#[test]
fn the_range_overrules_metrics_and_zero_disables_them() {
    let rules = Rules { min: 2, max: 5, behavior: None };
    let expected = [Some((0, Override::Disabled)), Some((2, Override::BelowMin)), None, Some((5, Override::AboveMax))];
    assert_eq!([0, 1, 2, 6].map(|current| rules.overrule(current)), expected);
}

#[test]
fn without_behavior_a_sync_reaches_double_or_four_and_an_old_peak_keeps_pulling() {
    assert_eq!(path(None, 1, &[20, 1, 1, 1]), [4, 8, 16, 20]);
}

#[test]
fn the_default_behavior_adds_four_or_doubles_and_forgets_a_peak() {
    assert_eq!(path(Some(Behavior::default()), 1, &[50, 50, 50, 1]), [5, 10, 20, 20]);
}

#[test]
fn a_new_history_holds_replicas_for_one_window() {
    for behavior in [None, Some(Behavior::default())] {
        assert_eq!(path(behavior, 10, &[2; 21])[19..], [10, 2]);
    }
}

#[test]
fn time_without_metrics_does_not_use_up_the_window() {
    for behavior in [None, Some(Behavior::default())] {
        let mut history = History::new(30, None, at(-3600));
        history.stall(SignedDuration::from_hours(1), NOW);
        assert_eq!(follow(&rules(behavior), history, 30, &[0; 21])[19..], [30, 1]);
    }
}

#[test]
fn a_policy_counts_the_changes_within_its_period() {
    let steps = [Step::Pods(2), Step::Percent(50)];
    assert_eq!(path(both_ways(Select::Max, &steps, 30), 10, &[99; 4]), [15, 15, 23, 23]);
    assert_eq!(path(both_ways(Select::Min, &steps, 30), 10, &[1; 4]), [8, 8, 6, 6]);
    assert_eq!(path(both_ways(Select::Disabled, &steps, 30), 10, &[99, 1]), [10, 10]);
    assert_eq!(path(both_ways(Select::Max, &[Step::Percent(10)], 30), 50, &[99]), [56]);
}

#[test]
fn a_restart_does_not_renew_the_scale_down_allowance() {
    let rules = rules(both_ways(Select::Max, &[Step::Pods(1)], 60));
    assert_eq!(follow(&rules, History::new(10, Some(at(-30)), NOW), 10, &[1; 3]), [10, 10, 9]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn decisions_stay_in_range_and_above_every_proposal_of_the_window(
        start in 1..=100,
        proposals in prop::collection::vec(prop_oneof![0..150, Just(i32::MAX)], 1..60),
        with_behavior: bool,
    ) {
        let path = path(with_behavior.then(Behavior::default), start, &proposals);
        for (sync, &replicas) in path.iter().enumerate() {
            let before = sync.checked_sub(1).map_or(start, |previous| path[previous]);
            let peak = *proposals[sync.saturating_sub(19)..=sync].iter().max().unwrap();
            prop_assert!((1..=100).contains(&replicas));
            prop_assert!(replicas >= before.min(peak));
        }
    }

    #[test]
    fn extreme_readings_do_not_wrap(usage in i64::MAX / 2..i64::MAX, request in 1..1000_i64, pods in 1..50_usize) {
        prop_assert_eq!(on_cpu(1, &vec![Pod::steady(request, usage, NOW); pods]), Ok(i32::MAX));
    }
}
