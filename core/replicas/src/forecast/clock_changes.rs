//! Finds "the same time of day" on earlier days, without knowing the workload's time zone.
//!
//! Demand follows the local clock of the people or the schedule behind it, and that clock may or may not change for
//! summer time. So for a day before any region's clock change, the forecast looks at both times: the same time in UTC,
//! and the same time on that region's clock.

use std::sync::LazyLock;

use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

/// One zone for each set of dates on which clocks change.
const REGIONS: [&str; 8] = [
    "America/New_York",
    "Europe/Berlin",
    "Australia/Sydney",
    "Pacific/Auckland",
    "America/Santiago",
    "Africa/Cairo",
    "Africa/Casablanca",
    "Asia/Jerusalem",
];

static ZONES: LazyLock<Vec<TimeZone>> = LazyLock::new(|| {
    let database = TimeZoneDatabase::bundled();
    REGIONS.iter().filter_map(|name| database.get(name).ok()).collect()
});

/// The regions whose clocks changed shortly before one moment.
pub(super) struct ClockChanges {
    now: Timestamp,
    zones: Vec<&'static TimeZone>,
}

impl ClockChanges {
    pub(super) fn within(span: SignedDuration, now: Timestamp) -> Self {
        let earlier = now.checked_sub(span).unwrap_or(now);
        Self { now, zones: ZONES.iter().filter(|zone| zone.to_offset(earlier) != zone.to_offset(now)).collect() }
    }

    /// The Unix seconds at which some clock showed, `days` days ago, the time that it shows now.
    pub(super) fn same_time_of_day(&self, days: i64) -> impl Iterator<Item = i64> {
        let then = self.now.checked_sub(SignedDuration::from_hours(24 * days)).unwrap_or(Timestamp::MIN);
        let shifts = self.zones.iter().map(move |zone| zone.to_offset(self.now).duration_since(zone.to_offset(then)));
        [0].into_iter().chain(shifts.map(|shift| shift.as_secs())).map(move |shift| then.as_second() + shift)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_region_is_in_the_database() {
        assert_eq!(super::ZONES.len(), super::REGIONS.len());
    }
}
