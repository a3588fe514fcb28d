use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Behavior, Policy, Rules, Step};

fn rows(step: i64, demand: impl IntoIterator<Item = f64>) -> Vec<Row> {
    let row = |(index, demand)| Row { at: Timestamp::from_second(index * step).unwrap(), demand };
    (0..).zip(demand).map(row).collect()
}

fn setup(target: f64, forecast: bool) -> Setup {
    let rules = Rules { min: 1, max: 500, behavior: Some(Behavior::default()) };
    Setup { rules, target, start_up: SignedDuration::from_mins(5), forecast }
}

fn score(rows: &[Row], setup: &Setup) -> Score {
    Score::of(rows, &simulate(rows, setup), setup.start_up, SignedDuration::from_hours(48)).unwrap()
}

#[test]
fn a_count_follows_the_row_before_and_falls_after_the_window() {
    let rows = rows(300, [1.0, 9.0, 0.5, 0.5, 0.5, 0.5]);
    assert_eq!(simulate(&rows, &setup(0.5, false)), [1, 2, 18, 18, 1, 1]);
}

#[test]
fn a_rate_limit_applies_at_every_sync_within_a_row() {
    let mut setup = setup(1.0, false);
    let policy = Policy { step: Step::Pods(1), period: SignedDuration::from_mins(1) };
    setup.rules.behavior.as_mut().unwrap().up.policies = vec![policy];
    assert_eq!(simulate(&rows(300, [50.0; 3]), &setup), [1, 6, 11]);
}

#[test]
fn a_pod_is_paid_for_at_once_and_serves_after_its_start_up() {
    let rows = rows(600, [1.0, 3.0, 3.0]);
    let score = |start_up| Score::of(&rows, &[1, 3, 2], SignedDuration::from_secs(start_up), SignedDuration::ZERO);
    assert_eq!(score(300), Some(Score { hours: 0.5, pods: 2.0, unserved: 2.0 / 7.0 }));
    assert_eq!(score(0).unwrap().unserved, 1.0 / 7.0);
    assert_eq!(Score::of(&rows, &[1, 3, 2], SignedDuration::ZERO, SignedDuration::from_hours(1)), None);
}

#[test]
fn the_forecast_serves_a_daily_burst_that_a_plain_autoscaler_is_late_for() {
    let rows = rows(300, (0..5 * 288).map(|row| if (108..112).contains(&(row % 288)) { 40.0 } else { 2.0 }));
    let (plain, ahead) = (score(&rows, &setup(0.9, false)), score(&rows, &setup(0.9, true)));
    assert!(plain.unserved > 0.1 && ahead.unserved == 0.0, "{plain:?} {ahead:?}");
}

#[test]
fn a_result_is_compared_with_a_mixture_of_the_best_settings() {
    let score = |pods, unserved| Score { hours: 1.0, pods, unserved };
    let frontier = Frontier::of([score(10.0, 0.75), score(30.0, 0.25), score(20.0, 0.7), score(40.0, 0.5)]);
    assert_eq!(frontier.ratios(score(20.0, 0.25)), Ratios { unserved: Some(0.5), pod_hours: Some(20.0 / 30.0) });
    assert_eq!(frontier.ratios(score(5.0, 0.125)), Ratios { unserved: None, pod_hours: None });
}

/// About three days of a wandering level with bursts and dips. Every other series has whole numbers only.
fn demand() -> impl Strategy<Value = Vec<Row>> {
    let change = prop_oneof![10 => 0.93..1.07_f64, 1 => 0.3..3.0_f64];
    let length_and_step = prop::sample::select(&[(700, 60), (800, 300), (300, 900), (400, 10)][..]);
    (prop::collection::vec(change, 800), length_and_step, any::<bool>()).prop_map(|(changes, (length, step), whole)| {
        let levels = changes.into_iter().take(length).scan(20.0_f64, |level, change| {
            *level = (*level * change).clamp(0.3, 200.0);
            Some(if whole { level.round() } else { *level })
        });
        rows(step, levels)
    })
}

fn any_setup() -> impl Strategy<Value = Setup> {
    (30..=100, 0..=3, 5..300, 0..=600_i64, prop::sample::select(&[0, 300, 3600][..])).prop_map(
        |(percent, min, max, start_up, window)| {
            let mut behavior = Behavior::default();
            behavior.down.window = Some(SignedDuration::from_secs(window));
            let rules = Rules { min, max, behavior: Some(behavior) };
            Setup { rules, start_up: SignedDuration::from_secs(start_up), ..setup(f64::from(percent) / 100.0, true) }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn no_count_depends_on_its_own_row_or_a_later_one(rows in demand(), setup in any_setup(), cut: prop::sample::Index) {
        let cut = cut.index(rows.len());
        let mut other = rows[..=cut].to_vec();
        other[cut].demand = 999.0;
        prop_assert_eq!(&simulate(&other, &setup), &simulate(&rows, &setup)[..=cut]);
    }

    #[test]
    fn the_forecast_never_lowers_a_count_and_keeps_to_the_range(rows in demand(), setup in any_setup()) {
        let plain = simulate(&rows, &Setup { forecast: false, ..setup.clone() });
        for (row, (plain, ahead)) in plain.into_iter().zip(simulate(&rows, &setup)).enumerate() {
            prop_assert!((plain..=setup.rules.max).contains(&ahead), "row {row}: {ahead} against {plain}");
        }
    }
}
