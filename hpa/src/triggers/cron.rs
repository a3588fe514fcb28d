//! The `cron` trigger: asks for a fixed number of replicas between two schedules.
//!
//! The window is open while the latest start is later than the latest end. A local time that a clock change skips
//! fires at the change, and one that it repeats fires the first time.

use anyhow::{Context, Result, ensure};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use futures::FutureExt;
use futures::future::{self, BoxFuture};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Access, Definition, Metadata, Reading, Source};

struct Window {
    zone: TimeZone,
    start: Cron,
    end: Cron,
    replicas: u32,
}

pub(super) fn define(metadata: &Metadata) -> Result<Definition> {
    let window = Window::parse(metadata)?;
    let [zone, start, end] = ["timezone", "start", "end"].map(|key| metadata.text(key).unwrap_or_default());
    Ok(Definition {
        suffix: format!("cron-{zone}-{}-{}", spell(start), spell(end)),
        target: Some(1.0),
        activation: 0.0,
        server: String::new(),
        source: std::sync::Arc::new(window),
    })
}

/// A schedule as KEDA writes it in a metric's name.
fn spell(schedule: &str) -> String {
    schedule.replace(char::is_whitespace, "").replace('*', "x").replace('/', "Sl").replace('?', "Qm").replace(',', "Cm")
}

impl Window {
    fn parse(metadata: &Metadata) -> Result<Self> {
        let name = metadata.required("timezone")?;
        let zone = TimeZone::get(name).ok();
        let zone = zone.with_context(|| format!("metadata.timezone is {name:?}; use a name like Europe/Berlin"))?;
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.sloppy_ranges(true).build();
        let schedule = |key| {
            let text = metadata.required(key)?;
            parser
                .parse(text)
                .with_context(|| format!("metadata.{key} is {text:?}; write five fields, like 0 8 * * 1-5"))
        };
        let (start, end) = (schedule("start")?, schedule("end")?);
        ensure!(start != end, "metadata.start and metadata.end are the same, so the window would never open");
        let count = metadata.required("desiredReplicas")?;
        let replicas = count.parse().ok().filter(|replicas| *replicas > 0);
        let replicas = replicas.with_context(|| format!("metadata.desiredReplicas is {count:?}; write 1 or more"))?;
        Ok(Self { zone, start, end, replicas })
    }

    fn is_open(&self, now: Timestamp) -> Result<bool> {
        let local = Timestamp::from_second(now.as_second())?.to_zoned(self.zone.clone());
        let latest = |schedule: &Cron| {
            let fired = schedule.find_previous_occurrence(&local, true).ok();
            fired.with_context(|| format!("the schedule {:?} never fires", schedule.as_str()))
        };
        Ok(latest(&self.start)? > latest(&self.end)?)
    }
}

impl Source for Window {
    fn read<'a>(&'a self, _: &'a Access, now: Timestamp) -> BoxFuture<'a, Result<Reading>> {
        let replicas = self.is_open(now).map(|open| if open { self.replicas } else { 0 });
        future::ready(replicas.map(|replicas| Reading::of(replicas.into()))).boxed()
    }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::triggers::tests::settings;

    fn window(zone: &str, start: &str, end: &str) -> Result<Window> {
        Window::parse(&Metadata::new(&settings(&[
            ("timezone", zone),
            ("start", start),
            ("end", end),
            ("desiredReplicas", "3"),
        ])))
    }

    /// The times at which the window opens or closes within `hours` of `from`.
    fn changes(window: &Window, from: &str, hours: i64) -> Vec<String> {
        let (from, step) = (from.parse::<Timestamp>().unwrap(), SignedDuration::from_mins(5));
        let times = (1..=hours * 12).map(|count| from + step * count as i32);
        let changed = times.filter(|&time| window.is_open(time).unwrap() != window.is_open(time - step).unwrap());
        changed.map(|time| time.strftime("%a %H:%M").to_string()).collect()
    }

    #[test]
    fn a_weekday_start_with_a_daily_end_is_off_all_weekend() {
        let office = window("UTC", "0 8 * * 1-5", "0 18 * * *").unwrap();
        assert_eq!(changes(&office, "2027-01-08T00:00Z", 96), ["Fri 08:00", "Fri 18:00", "Mon 08:00", "Mon 18:00"]);
        assert!(office.is_open("2027-01-08T08:00:00.5Z".parse().unwrap()).unwrap());
    }

    #[test]
    fn a_skipped_start_fires_at_the_clock_change_and_a_repeated_one_the_first_time() {
        let night = window("Europe/Berlin", "30 2 * * *", "0 6 * * *").unwrap();
        assert_eq!(changes(&night, "2027-03-27T12:00Z", 24), ["Sun 01:00", "Sun 04:00"]);
        assert_eq!(changes(&night, "2027-10-30T12:00Z", 24), ["Sun 00:30", "Sun 05:00"]);
    }

    #[test]
    fn steps_names_and_midnight_work() {
        let late = window("UTC", "0 22 ? * fri", "0/30 2 * * *").unwrap();
        assert_eq!(changes(&late, "2027-01-08T00:00Z", 48), ["Fri 22:00", "Sat 02:00"]);
    }

    #[test]
    fn a_bad_window_is_refused_with_the_cause() {
        let message = |zone, start| format!("{:#}", window(zone, start, "0 6 * * *").err().unwrap());
        assert!(message("Berlin", "0 1 * * *").contains("Europe/Berlin"));
        assert!(message("UTC", "0 0 1 * * *").contains("five fields"));
        assert!(message("UTC", "0  6 * * *").contains("the same"));
        let never = window("UTC", "0 0 30 2 *", "0 6 * * *").unwrap().is_open("2027-01-08T00:00Z".parse().unwrap());
        assert!(never.unwrap_err().to_string().contains("never fires"));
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
            let refusal = window("UTC", &fields.join(" "), "0 6 * * *").err();
            prop_assert!(refusal.is_none_or(|error| error.to_string().contains("metadata.start")));
        }
    }
}
