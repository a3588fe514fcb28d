use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Window;

/// The times in UTC at which the window opens or closes within `hours` of `from`.
fn changes(zone: &str, start: &str, end: &str, from: &str, hours: i32) -> Vec<String> {
    let window = Window::parse(zone, start, end).unwrap();
    let (from, step) = (from.parse::<Timestamp>().unwrap(), SignedDuration::from_mins(15));
    let times = (1..=hours * 4).map(|count| from + step * count);
    let changed = times.filter(|&time| window.is_open(time) != window.is_open(time - step));
    changed.map(|time| time.strftime("%a %H:%M").to_string()).collect()
}

fn is_open(zone: &str, start: &str, end: &str, at: &str) -> bool {
    Window::parse(zone, start, end).unwrap().is_open(at.parse().unwrap())
}

/// The days of January 2027 that match. The 1st is a Friday.
fn days(day: &str, weekday: &str) -> Vec<i32> {
    let start = format!("0 8 {day} * {weekday}");
    (1..=31).filter(|day| is_open("UTC", &start, "0 18 * * *", &format!("2027-01-{day:02}T12:00Z"))).collect()
}

#[test]
fn a_weekday_start_with_a_daily_end_is_off_all_weekend() {
    assert_eq!(
        changes("UTC", "0 8 * * 1-5", "0 18 * * *", "2027-01-08T00:00Z", 96),
        ["Fri 08:00", "Fri 18:00", "Mon 08:00", "Mon 18:00"]
    );
    assert!(is_open("UTC", "0 8 * * 1-5", "0 18 * * *", "2027-01-08T08:00:00.5Z"));
}

#[test]
fn an_end_that_meets_a_start_keeps_the_window_open() {
    assert!(is_open("UTC", "0 0 * * 1-5", "0 0 * * 2-6", "2027-01-05T12:00Z"));
    assert_eq!(changes("UTC", "0 0 * * 1-5", "0 0 * * 2-6", "2027-01-03T12:00Z", 168), ["Mon 00:00", "Sat 00:00"]);
    assert!(is_open("UTC", "0 0 * * *", "0 0 * * 0-6", "2027-01-05T12:00Z"));
}

#[test]
fn a_skipped_start_fires_at_the_clock_change_and_a_repeated_one_the_first_time() {
    let night = |from| changes("Europe/Berlin", "30 2 * * *", "0 6 * * *", from, 24);
    assert_eq!(night("2027-03-27T12:00Z"), ["Sun 01:00", "Sun 04:00"]);
    assert_eq!(night("2027-10-30T12:00Z"), ["Sun 00:30", "Sun 05:00"]);
}

#[test]
fn a_window_that_a_clock_change_skips_does_not_stay_open_all_day() {
    for end in ["45 2 * * *", "0 3 * * *"] {
        assert!(!is_open("Europe/Berlin", "15 2 * * *", end, "2027-03-28T12:00Z"), "{end}");
    }
    assert!(is_open("Europe/Berlin", "45 2 * * *", "15 2 * * *", "2027-03-28T12:00Z"));
}

#[test]
fn only_an_hourly_window_opens_again_in_a_repeated_hour() {
    let changes = |start, end| changes("Europe/Berlin", start, end, "2027-10-31T00:00Z", 2);
    assert_eq!(changes("15 * * * *", "45 * * * *"), ["Sun 00:15", "Sun 00:45", "Sun 01:15", "Sun 01:45"]);
    assert_eq!(changes("15 2 * * *", "45 2 * * *"), ["Sun 00:15", "Sun 00:45"]);
}

#[test]
fn steps_names_and_midnight_work() {
    assert_eq!(changes("UTC", "0 22 ? * fri", "0/30 2 * * *", "2027-01-08T00:00Z", 48), ["Fri 22:00", "Sat 02:00"]);
    assert_eq!(changes("Local", "00 22 * JAN-Mar ?", "@daily", "2027-01-08T12:00Z", 24), ["Fri 22:00", "Sat 00:00"]);
}

#[test]
fn a_schedule_may_name_its_own_zone() {
    assert_eq!(
        changes("Europe/Berlin", "CRON_TZ=Asia/Tokyo 0 10 * * *", "TZ=UTC 0 17 * * *", "2027-01-08T00:00Z", 24),
        ["Fri 01:00", "Fri 17:00"]
    );
}

#[test]
fn two_restricted_day_fields_need_only_one_match() {
    assert_eq!(days("13", "sun"), [3, 10, 13, 17, 24, 31]);
    assert_eq!(days("*/15", "mon"), [1, 4, 11, 16, 18, 25, 31]);
    assert_eq!(days("*/1", "mon"), [4, 11, 18, 25]);
    assert_eq!(days("1-31", "mon").len(), 31);
    assert_eq!(days("?", "5/2,"), [1, 8, 15, 22, 29]);
}

#[test]
fn the_day_forms_that_keda_lacks_are_read() {
    assert_eq!(days("*", "7"), days("*", "0"));
    assert_eq!(days("*", "sat-sun"), days("*", "0,6"));
    assert_eq!(days("L", "*"), [31]);
    assert_eq!(days("LW,2W,17W", "*"), [1, 18, 29]);
    assert_eq!(days("*", "fri#2,1L,2#L"), [8, 25, 26]);
}

#[test]
fn the_rarest_dates_are_found() {
    assert!(is_open("UTC", "0 0 29 2 *", "0 0 * 2 5#5", "2027-01-08T00:00Z"));
    assert!(!is_open("UTC", "0 0 * 2 5#5", "0 0 29 2 *", "2027-01-08T00:00Z"));
}

#[test]
fn a_bad_window_is_refused_with_the_cause() {
    for (zone, start, cause) in [
        ("Berlin", "0 1 * * *", "Europe/Berlin"),
        ("UTC", "TZ=Berlin 0 1 * * *", "not a time zone"),
        ("UTC", "TZ=UTC", "five fields"),
        ("UTC", "0 0 1 * * *", "five fields"),
        ("UTC", "@every 1h", "five fields"),
        ("UTC", "0 6 * * *", "the same"),
        ("UTC", "0 0 30 2 *", "never fires"),
        ("UTC", "0 0 31 2,4,6,9,11 *", "never fires"),
        ("UTC", ", 0 * * *", "never fires"),
        ("UTC", "0 24 * * *", "the hour is \"24\", which is not from 0 to 23"),
        ("UTC", "0 22-5 * * *", "two ranges"),
        ("UTC", "*/0 0 * * *", "step"),
        ("UTC", &"1,".repeat(600), "1024 bytes"),
    ] {
        let message = Window::parse(zone, start, "0 6 * * *").unwrap_err().to_string();
        assert!(message.contains(cause), "{start}: {message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn any_schedule_gives_a_window_or_a_message(
        field in "([-*?/,#LW+@é]|0|1|7|31|255|65536|mon|dec){1,5}",
        position in 0..5_usize,
    ) {
        let mut fields = ["*"; 5];
        fields[position] = &field;
        let refusal = Window::parse("UTC", &fields.join(" "), "0 6 * * *").err();
        prop_assert!(refusal.is_none_or(|error| error.to_string().contains("metadata.start")));
    }
}
