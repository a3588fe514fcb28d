//! The time column: a count of seconds or of parts of a second, ISO 8601, or a date as a spreadsheet writes it.
//!
//! A cell is first read by itself. What it leaves open, such as whether `1/2/2026` is in January, is settled afterwards
//! for the whole column.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

use crate::text::{quote, words};
use crate::unit;

/// The year 5000. Milliseconds since 1970 are beyond it.
pub const MAX_SECONDS: f64 = 1e11;
/// The years 2000 to 2099, as a spreadsheet counts days.
const SPREADSHEET_DAYS: Range<f64> = 36_526.0..73_051.0;
const MONTHS: [&str; 12] = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// What the user says about the time column.
#[derive(Clone, Debug, Default)]
pub struct TimeOptions {
    /// `--time-column`.
    pub column: Option<String>,
    /// `--time-zone`: the zone of times that give none. Without it they are in UTC.
    pub zone: Option<TimeZone>,
    /// `--date-order`.
    pub date_order: Option<DateOrder>,
}

/// How to read `1/2/2026`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    /// The 1st of February.
    DayFirst,
    /// January the 2nd.
    MonthFirst,
}

/// One cell of the time column.
#[derive(Clone, Copy, Debug)]
pub enum Stamp {
    Number(f64),
    /// Seconds since 1970.
    Instant(i64),
    Local(DateTime),
    /// A local time whose `day_and_month` may be in either order.
    Unordered {
        day_and_month: [i8; 2],
        year: i16,
        time: Time,
    },
}

impl Stamp {
    pub fn parse(cell: &str, decimal_comma: bool) -> Option<Self> {
        if let Some(number) = unit::number(cell, decimal_comma, true) {
            return Some(Self::Number(number));
        }
        // Go and SQL clients write a space before the offset, and may write `UTC` after it or in its place.
        let compact = cell.replace(" +", "+").replace(" -", "-");
        let instant = match compact.strip_suffix("UTC").or(compact.strip_suffix("GMT")).map(str::trim_end) {
            Some(rest) => rest.parse::<Timestamp>().or_else(|_| format!("{rest}Z").parse()),
            None => compact.parse(),
        };
        if let Ok(instant) = instant {
            return Some(Self::Instant(instant.as_second()));
        }
        cell.parse().ok().map(Self::Local).or_else(|| Self::parse_written(cell))
    }

    /// Reads `2026/1/5 13:17`, `05.01.2026`, `1/5/26, 1:17 PM`, `5 Jan 2026` or `January 5, 2026`.
    fn parse_written(cell: &str) -> Option<Self> {
        let (date, time) = match cell.split_once(':') {
            Some((before_colon, _)) => {
                let (date, clock) = cell.split_at(before_colon.trim_end_matches(|c: char| c.is_ascii_digit()).len());
                let clock = clock.split_whitespace().collect::<String>();
                let formats = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p"];
                (date, formats.into_iter().find_map(|format| Time::strptime(format, &clock).ok())?)
            }
            None => (cell, Time::midnight()),
        };
        let parts = words(date);
        let [first, second, third] = &parts[..] else { return None };
        let month_named =
            |word: &str| (1..).zip(MONTHS).find(|(_, name)| word.starts_with(name)).map(|(month, _)| month);
        let year = || match third.len() {
            2 => third.parse().ok().map(|year: i16| 2000 + year),
            4 => third.parse().ok(),
            _ => None,
        };
        let (year, month, day) = match (month_named(first), month_named(second)) {
            (_, named) if first.len() == 4 && month_named(first).is_none() => {
                (first.parse().ok()?, named.or(second.parse().ok())?, third)
            }
            (Some(month), _) => (year()?, month, second),
            (_, Some(month)) => (year()?, month, first),
            // Wherever dates are written with dots, the day comes first.
            _ if date.contains('.') => (year()?, second.parse().ok()?, first),
            _ => {
                let day_and_month = [first.parse().ok()?, second.parse().ok()?];
                return Some(Self::Unordered { day_and_month, year: year()?, time });
            }
        };
        Some(Self::Local(Date::new(year, month, day.parse().ok()?).ok()?.to_datetime(time)))
    }
}

/// Turns the stamps of a column into seconds.
pub struct Calendar<'a> {
    name: &'a str,
    zone: TimeZone,
    date_order: Option<DateOrder>,
    /// How many of a number's units make a second.
    per_second: f64,
}

impl<'a> Calendar<'a> {
    /// Settles what `stamps`, which are all those of the column `name`, leave open.
    pub fn new(name: &'a str, mut stamps: impl Iterator<Item = Stamp> + Clone, options: &TimeOptions) -> Result<Self> {
        let names_unit = words(name).iter().any(|word| word.ends_with("seconds") || word == "s" || word == "ms");
        if let Some(Stamp::Number(first)) = stamps.clone().next() {
            ensure!(
                names_unit || !SPREADSHEET_DAYS.contains(&first),
                "{name} starts at {first}, which looks like a spreadsheet's number for a date; format the column as \
                 dates, or name it t_seconds"
            );
        }
        let per_second = match stamps.clone().next() {
            Some(Stamp::Number(1e17..)) => 1e9,
            Some(Stamp::Number(1e14..)) => 1e6,
            Some(Stamp::Number(MAX_SECONDS..)) => 1e3,
            _ if words(name).iter().any(|word| word == "ms" || word.starts_with("milli")) => 1e3,
            _ => 1.0,
        };
        let date_order = options.date_order.or_else(|| {
            stamps.find_map(|stamp| match stamp {
                Stamp::Unordered { day_and_month: [13..=31, _], .. } => Some(DateOrder::DayFirst),
                Stamp::Unordered { day_and_month: [_, 13..=31], .. } => Some(DateOrder::MonthFirst),
                _ => None,
            })
        });
        Ok(Self { name, zone: options.zone.clone().unwrap_or(TimeZone::UTC), date_order, per_second })
    }

    /// The seconds of `stamp`, which must go on in the direction that `course` has had so far.
    pub fn next(&self, stamp: Stamp, course: &mut Course) -> Result<i64> {
        let [earlier, later] = self.seconds(stamp)?;
        // A local time that a clock change repeats is the first one, unless the column is already past that.
        let at = match *course {
            Course::Started(last) | Course::Rising(last) if earlier <= last && last < later => later,
            Course::Started(last) | Course::Falling(last) if later < last => later,
            _ => earlier,
        };
        *course = match *course {
            Course::Empty => Course::Started(at),
            Course::Started(last) | Course::Rising(last) if at > last => Course::Rising(at),
            Course::Started(last) | Course::Falling(last) if at < last => Course::Falling(at),
            Course::Started(last) | Course::Rising(last) | Course::Falling(last) => {
                let side = if matches!(course, Course::Falling(_)) { "before" } else { "after" };
                let is_local = matches!(stamp, Stamp::Local(_) | Stamp::Unordered { .. });
                let hint = if is_local { ". If the clocks changed then, give --time-zone" } else { "" };
                let show = |seconds| self.show(seconds, stamp);
                let (name, at, last) = (self.name, show(at), show(last));
                bail!("{name} is {at}, which is not {side} {last}; sort by time, with one row for each second{hint}")
            }
        };
        Ok(at)
    }

    /// The two moments that `stamp` can mean. They differ only in an hour that a clock change repeats.
    fn seconds(&self, stamp: Stamp) -> Result<[i64; 2]> {
        let name = self.name;
        let local = match stamp {
            Stamp::Number(number) => {
                let seconds = number / self.per_second;
                let limit = MAX_SECONDS * self.per_second;
                ensure!(
                    (0.0..=limit).contains(&number),
                    "{name} is {number}, which is not from 0 to {limit}; check its unit"
                );
                return Ok([seconds as i64; 2]);
            }
            Stamp::Instant(seconds) => return Ok([self.check(seconds)?; 2]),
            Stamp::Local(local) => local,
            Stamp::Unordered { day_and_month: [first, second], year, time } => {
                let written = || quote(&format!("{first}/{second}/{year}"));
                let date = match self.date_order {
                    Some(DateOrder::DayFirst) => Date::new(year, second, first),
                    Some(DateOrder::MonthFirst) => Date::new(year, first, second),
                    None => bail!("{name} is {}; say which is the month with --date-order dmy or mdy", written()),
                };
                date.ok()
                    .with_context(|| format!("{name} is {}, which is no date; check --date-order", written()))?
                    .to_datetime(time)
            }
        };
        let moments = self.zone.to_ambiguous_timestamp(local);
        Ok([self.check(moments.compatible()?.as_second())?, self.check(moments.later()?.as_second())?])
    }

    fn check(&self, seconds: i64) -> Result<i64> {
        ensure!((0..=MAX_SECONDS as i64).contains(&seconds), "{} is not between the years 1970 and 5000", self.name);
        Ok(seconds)
    }

    /// A time in the style of the cell that `stamp` came from.
    fn show(&self, seconds: i64, stamp: Stamp) -> String {
        match (stamp, Timestamp::from_second(seconds)) {
            (Stamp::Number(_), _) | (_, Err(_)) => seconds.to_string(),
            (_, Ok(instant)) => self.zone.to_datetime(instant).to_string(),
        }
    }
}

/// The direction of a series' times, and the last of them. Some exports put the newest row first.
#[derive(Clone, Copy)]
pub enum Course {
    Empty,
    Started(i64),
    Rising(i64),
    Falling(i64),
}
