//! One schedule, and when it last fired.
//!
//! A local time that a clock change skips fires at the change. One that a change repeats fires the first time only,
//! unless the schedule fires in every hour.

use jiff::civil::{Date, DateTime, date};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::field::{Days, HOUR, MINUTE, MONTH, Set};
use crate::error::{Result, quote, refuse};

const MAX_BYTES: usize = 1024;
/// The longest wait for any date, which is that for a fifth Friday in February across the year 2100.
const YEARS_TO_SEARCH: i16 = 40;
const SECOND: SignedDuration = SignedDuration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Schedule {
    minutes: Set,
    hours: Set,
    days: Days,
    months: Set,
    zone: TimeZone,
}

/// A moment at which a schedule fired. Later firings compare as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Firing {
    at: Timestamp,
    /// All the times that a clock change skips fire together. This keeps their order: it is the time on the schedule
    /// less the time on the clock, so it is negative for them and zero for all others.
    shift: SignedDuration,
}

/// The zone with this IANA name. `Local` is the zone of KEDA's own image, which is UTC.
pub fn zone(name: &str) -> Option<TimeZone> {
    match name {
        "" | "Local" => Some(TimeZone::UTC),
        _ => TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()),
    }
}

impl Schedule {
    /// Reads five fields. A prefix such as `CRON_TZ=Asia/Tokyo` replaces `default_zone`.
    pub fn parse(text: &str, default_zone: &TimeZone) -> Result<Self> {
        if text.len() > MAX_BYTES {
            refuse!("it is over {MAX_BYTES} bytes");
        }
        let text = text.trim();
        let (zone, fields) = match text.strip_prefix("CRON_TZ=").or(text.strip_prefix("TZ=")) {
            None => (default_zone.clone(), text),
            Some(rest) => {
                let (name, fields) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                let Some(zone) = zone(name) else {
                    refuse!("{} is not a time zone; use a name like Europe/Berlin", quote(name));
                };
                (zone, fields)
            }
        };
        let fields = fields.trim().to_ascii_lowercase();
        let [minute, hour, day, month, weekday] = expand(&fields).split_whitespace().collect::<Vec<_>>()[..] else {
            refuse!("write five fields, like 0 8 * * 1-5");
        };
        let schedule = Self {
            minutes: MINUTE.parse(minute)?,
            hours: HOUR.parse(hour)?,
            days: Days::parse(day, weekday)?,
            months: MONTH.parse(month)?,
            zone,
        };
        let has_times = schedule.minutes.len() > 0 && schedule.hours.len() > 0;
        if !has_times || schedule.dates_back_from(date(2050, 12, 31)).next().is_none() {
            refuse!("it never fires, because no date has such a month, day and time");
        }
        Ok(schedule)
    }

    /// The last firing that is not after `now`.
    pub fn latest_firing(&self, now: Timestamp) -> Option<Firing> {
        let clock = self.zone.to_datetime(now);
        // While the clock shows an hour for the second time, it has already shown later times than this one.
        let before_change = match self.zone.to_ambiguous_timestamp(clock).offset() {
            AmbiguousOffset::Fold { after, .. } if self.zone.to_offset(now) == after => {
                let change = self.zone.preceding(now.checked_add(SECOND).ok()?).next()?.timestamp();
                Some(self.zone.to_datetime(change.checked_sub(SECOND).ok()?))
            }
            _ => None,
        };
        let times = [Some(clock), before_change].into_iter().flatten().filter_map(|limit| self.latest_time(limit));
        times.filter_map(|time| self.firing(time, now)).max()
    }

    /// When the local `time`, which the clock has reached by `now`, fired.
    fn firing(&self, time: DateTime, now: Timestamp) -> Option<Firing> {
        let moments = self.zone.to_ambiguous_timestamp(time);
        let first = moments.earlier().ok()?;
        let at = match moments.offset() {
            AmbiguousOffset::Gap { .. } => self.zone.following(first).next()?.timestamp(),
            AmbiguousOffset::Fold { .. } if self.hours.len() == 24 && moments.later().ok()? <= now => {
                moments.later().ok()?
            }
            _ => first,
        };
        Some(Firing { at, shift: time.duration_since(self.zone.to_datetime(at)) })
    }

    /// The last local time on the schedule that is not after `limit`.
    fn latest_time(&self, limit: DateTime) -> Option<DateTime> {
        self.dates_back_from(limit.date()).find_map(|date| {
            let limit = if date == limit.date() { limit } else { date.at(23, 59, 0, 0) };
            self.hours.down_from(limit.hour()).find_map(|hour| {
                let minute = self.minutes.down_from(if hour == limit.hour() { limit.minute() } else { 59 }).next()?;
                Some(date.at(hour, minute, 0, 0))
            })
        })
    }

    /// The dates on the schedule, from `last` backwards.
    fn dates_back_from(&self, last: Date) -> impl Iterator<Item = Date> {
        let years = (last.year() - YEARS_TO_SEARCH..=last.year()).rev();
        let months = years.flat_map(move |year| {
            let months = self.months.down_from(if year == last.year() { last.month() } else { 12 });
            months.filter_map(move |month| Date::new(year, month, 1).ok())
        });
        let dates = months
            .flat_map(|first| (1..=first.days_in_month()).rev().map(move |day| date(first.year(), first.month(), day)));
        dates.filter(move |date| *date <= last && self.days.contains(*date))
    }
}

/// The five fields that a shorthand such as `@daily` stands for.
fn expand(fields: &str) -> &str {
    match fields {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        _ => fields,
    }
}
