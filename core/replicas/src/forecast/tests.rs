use std::collections::BTreeMap;

use jiff::tz::TimeZoneDatabase;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Load, Rules, Settings, Situation};

const FIVE_MINUTES: SignedDuration = SignedDuration::from_mins(5);

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// The `days` days before `now`.
fn history(now: Timestamp, days: i64, demand: impl Fn(Timestamp) -> f64) -> Demand {
    let mut history = Demand::default();
    for step in (1..=days * 288).rev() {
        let at = now - SignedDuration::from_mins(5 * step);
        history.record(at, demand(at));
    }
    history
}

/// 110 from 9:00 to 9:20 in this zone, and otherwise nothing.
fn morning_burst(zone: &str) -> impl Fn(Timestamp) -> f64 + use<> {
    let zone = TimeZoneDatabase::bundled().get(zone).unwrap();
    move |at| {
        let local = zone.to_datetime(at);
        if local.hour() == 9 && local.minute() < 20 { 110.0 } else { 0.0 }
    }
}

/// The forecast for an idle workload, of which each replica should do 10.
fn idle_forecast(history: &Demand, now: Timestamp, current: i32, lead_time: SignedDuration) -> Forecast {
    let rules = Rules { min: 0, max: 100, behavior: None };
    let situation = Situation { settings: &Settings::default(), rules: &rules, current, now };
    forecast(&situation, history, Load { total: 0.0, per_replica: 10.0 }, lead_time)
}

fn replicas_at(now: &str, days: i64, lead_time: SignedDuration, demand: impl Fn(Timestamp) -> f64) -> i32 {
    idle_forecast(&history(time(now), days, demand), time(now), 0, lead_time).replicas
}

#[test]
fn replicas_come_before_a_daily_burst_and_not_all_day() {
    let at = |clock, lead_time| replicas_at(&format!("2027-01-20T{clock}Z"), 7, lead_time, morning_burst("UTC"));
    assert_eq!(["08:00", "08:30", "08:55", "11:00"].map(|clock| at(clock, FIVE_MINUTES)), [0, 10, 10, 0]);
    assert_eq!(at("08:00", SignedDuration::from_mins(40)), 10, "slow pods start earlier");
}

#[test]
fn a_pattern_needs_two_days_so_one_odd_day_is_not_repeated() {
    let now = "2027-01-20T08:55Z";
    assert_eq!([1, 2].map(|days| replicas_at(now, days, FIVE_MINUTES, morning_burst("UTC"))), [0, 10]);
    let yesterday_only = |at| if at > time("2027-01-19T00:00Z") { morning_burst("UTC")(at) } else { 0.0 };
    assert_eq!(replicas_at(now, 7, FIVE_MINUTES, yesterday_only), 0);
}

#[test]
fn a_daily_pattern_holds_on_the_day_of_a_clock_change_whichever_clock_it_follows() {
    for (zone, five_to_nine) in [
        ("Europe/London", "2027-03-28T07:55Z"),
        ("Europe/London", "2027-10-31T08:55Z"),
        ("America/Los_Angeles", "2027-03-14T15:55Z"),
        ("America/Los_Angeles", "2027-11-07T16:55Z"),
        ("Australia/Melbourne", "2027-10-02T21:55Z"),
        ("UTC", "2027-03-28T08:55Z"),
    ] {
        assert_eq!(replicas_at(five_to_nine, 7, FIVE_MINUTES, morning_burst(zone)), 10, "{zone} {five_to_nine}");
    }
}

#[test]
fn a_busier_day_raises_the_peak_by_the_square_root() {
    let now = time("2027-01-20T12:00Z");
    let history = history(now, 7, |at| if at >= now - SignedDuration::from_hours(1) { 900.0 } else { 100.0 });
    let peak = idle_forecast(&history, now, 0, FIVE_MINUTES).daily_peak.unwrap();
    assert!((peak - 100.0 * 2_f64.sqrt()).abs() < 1e-9, "{peak}");
}

#[test]
fn a_recent_peak_holds_replicas_but_wakes_nothing() {
    let mut history = Demand::default();
    history.record(time("2027-01-20T12:00Z"), 110.0);
    let at = |clock, current| idle_forecast(&history, time(&format!("2027-01-20T{clock}Z")), current, FIVE_MINUTES);
    assert_eq!(["12:10", "13:00", "13:40"].map(|clock| at(clock, 1).replicas), [11, 10, 0]);
    assert_eq!((at("13:00", 1).basis, at("13:00", 0).replicas), (Basis::RecentPeak, 0));
}

#[test]
fn a_history_keeps_one_week_and_ignores_what_is_no_demand() {
    let now = time("2027-01-20T12:00Z");
    let mut history = history(now, 9, |_| 1.0);
    for nonsense in [f64::NAN, f64::INFINITY, -1.0] {
        history.record(now, nonsense);
    }
    history.record(Timestamp::UNIX_EPOCH, 5.0);
    assert_eq!(history.span(), Some((now - Demand::LENGTH).as_second()..now.as_second()));
    assert_eq!(history.peak(0..i64::MAX / 2), Some(1.0));
}

#[test]
fn format_1_is_read_and_written_as_its_fixture_has_it() {
    let fixture = include_str!("../../fixtures/forecast-history-v1.json").trim_end();
    let record = Record::decode(fixture).unwrap();
    let demand = &record.demand["cpu of Deployment/web"];
    let start = time("2027-01-15T08:00Z").as_second();
    let slots = [0, 1, 2, 3].map(|slot| demand.peak(start + 300 * slot..start + 300 * (slot + 1)));
    assert_eq!(slots, [Some(0.0), Some(1.5), None, Some(1000.0)]);
    assert_eq!((record.start_up, record.encode().as_str()), (Some(SignedDuration::from_secs(42)), fixture));
}

#[test]
fn a_newer_or_damaged_history_is_refused() {
    let error = |text: &str| Record::decode(text).unwrap_err();
    assert_eq!(error(r#"{"version": 2, "anything": []}"#), UnreadableRecord::Newer(2));
    let series =
        |end: i64, peaks: &str| format!(r#"{{"version":1,"demand":{{"a":{{"end":{end},"peaks":"{peaks}"}}}}}}"#);
    for text in ["".into(), "[]".into(), series(0, "AA=="), series(i64::MAX, ""), series(0, &"AAAAAAAA".repeat(700))] {
        assert_eq!(error(&text), UnreadableRecord::Damaged, "{text}");
    }
}

#[test]
fn a_metric_that_is_no_longer_used_is_kept_while_there_is_room() {
    let now = time("2027-01-20T12:00Z");
    let demand = ["a", "b", "c", "d"].map(|name| (name.to_owned(), history(now, 1, |_| 1.0)));
    let mut record = Record { demand: demand.into(), start_up: None };
    record.prune(&["d", "new"], now);
    assert_eq!(record.demand.keys().collect::<Vec<_>>(), ["a", "b", "d"]);
    record.prune(&["d"], now + Demand::LENGTH);
    assert_eq!(record.demand.keys().collect::<Vec<_>>(), ["d"]);
}

#[test]
fn annotations_switch_it_on_or_name_what_is_wrong() {
    let read = |enabled: &str, lead_time: &str| {
        let all = [(ENABLED_ANNOTATION, enabled), (LEAD_TIME_ANNOTATION, lead_time)];
        Options::read(Some(&BTreeMap::from(all.map(|(key, value)| (key.into(), value.into())))))
    };
    assert_eq!(read("True ", "5m"), Ok(Some(Options { lead_time: Some(FIVE_MINUTES) })));
    assert_eq!((read("false", "x"), Options::read(None)), (Ok(None), Ok(None)));
    assert!(read("yes", "5m").unwrap_err().contains(ENABLED_ANNOTATION));
    assert!(read("true", "7h").unwrap_err().contains(LEAD_TIME_ANNOTATION));
    assert_eq!(proposal_in(&proposal_message(12, "a: b")), Some(12));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn storing_loses_under_half_a_percent_and_order_does_not_matter(
        readings in prop::collection::vec((0..600_000_i64, prop_oneof![0.001..1e3, 1e3..1e15, Just(0.0)]), 1..50),
    ) {
        let record_all = |readings: &mut dyn Iterator<Item = &(i64, f64)>| {
            let mut demand = Demand::default();
            for (second, total) in readings {
                demand.record(Timestamp::from_second(*second).unwrap(), *total);
            }
            Record { demand: [("a".into(), demand)].into(), start_up: None }
        };
        let record = record_all(&mut readings.iter());
        prop_assert_eq!(record.encode(), record_all(&mut readings.iter().rev()).encode());
        let restored = Record::decode(&record.encode()).unwrap();
        for (second, _) in readings {
            let [before, after] = [&record, &restored].map(|it| it.demand["a"].peak(second..second + 1).unwrap());
            prop_assert!((before * 0.996..=before).contains(&after));
        }
    }
}
