//! Maintenance windows: `Mon-Fri 22:00-06:00 Europe/Berlin; Sat,Sun 00:00-24:00`.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Weekly spans of wall-clock time, separated by `;`. Each is `[days] HH:MM-HH:MM [zone]`: every day and UTC unless it
/// says otherwise. A span that ends before it starts runs past midnight, and its days are those on which it starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Windows {
    text: String,
    windows: Vec<Window>,
}

#[derive(Clone, Debug, PartialEq)]
struct Window {
    /// From Monday.
    days: [bool; 7],
    /// Minutes after midnight.
    start: i32,
    end: i32,
    zone: TimeZone,
}

impl Windows {
    pub fn contains(&self, now: Timestamp) -> bool {
        self.windows.iter().any(|window| {
            let local = window.zone.to_datetime(now);
            let day = local.weekday().to_monday_zero_offset() as usize;
            let minute = i32::from(local.hour()) * 60 + i32::from(local.minute());
            if window.start < window.end {
                window.days[day] && (window.start..window.end).contains(&minute)
            } else {
                (window.days[day] && minute >= window.start) || (window.days[(day + 6) % 7] && minute < window.end)
            }
        })
    }
}

impl fmt::Display for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl FromStr for Windows {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spans = text.trim().trim_end_matches(';').split([';', '\n']).filter(|span| !span.trim().is_empty());
        let windows = spans.map(window).collect::<Result<Vec<_>, _>>().and_then(|windows| match windows.is_empty() {
            true => Err("it is empty".into()),
            false => Ok(windows),
        });
        let hint = |cause| format!("{cause}; write a window such as \"Mon-Fri 22:00-06:00 Europe/Berlin\"");
        Ok(Self { text: text.trim().into(), windows: windows.map_err(hint)? })
    }
}

fn window(text: &str) -> Result<Window, String> {
    let times_at = text.find(|c: char| c.is_ascii_digit()).ok_or("it has no times")?;
    let (days, rest) = text.split_at(times_at);
    let (times, zone) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
    let (start, end) = times.split_once(['-', '–']).ok_or("it needs a start and an end")?;
    let zone = match zone.trim() {
        "" => TimeZone::UTC,
        name => TimeZone::get(name).map_err(|_| format!("{name:?} is not an IANA time zone"))?,
    };
    Ok(Window { days: weekdays(days.trim())?, start: minutes(start.trim())?, end: minutes(end.trim())?, zone })
}

fn minutes(time: &str) -> Result<i32, String> {
    let parts = time.split_once(':').and_then(|(hour, minute)| hour.parse().ok().zip(minute.parse().ok()));
    match parts {
        Some((hour @ 0..24, minute @ 0..60) | (hour @ 24, minute @ 0)) => Ok(hour * 60 + minute),
        _ => Err(format!("{time:?} is not a time from 00:00 to 24:00")),
    }
}

fn weekdays(text: &str) -> Result<[bool; 7], String> {
    let day = |name: &str| {
        let name = name.trim().to_lowercase();
        let known = DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(&name));
        known.ok_or_else(|| format!("{name:?} is not a day of the week"))
    };
    let mut days = [text.is_empty(); 7];
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
    }
    Ok(days)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_past_midnight_belongs_to_the_day_it_starts() {
        let windows: Windows = "mon - Friday 22:00 - 6:00 Europe/Berlin; Sun 12:00-13:00".parse().unwrap();
        for (time, open) in [
            ("2027-01-08T21:00:00Z", true),
            ("2027-01-09T04:59:00Z", true),
            ("2027-01-09T05:00:00Z", false),
            ("2027-01-09T22:00:00Z", false),
            ("2027-01-10T12:30:00Z", true),
            ("2027-01-11T02:00:00Z", false),
        ] {
            assert_eq!(windows.contains(time.parse().unwrap()), open, "{time}");
        }
    }

    #[test]
    fn a_bad_window_names_its_fault() {
        for (text, fault) in [
            ("", "empty"),
            ("weekends", "no times"),
            ("Mo 01:00-02:00", "day of the week"),
            ("01:00-25:00", "25:00"),
            ("01:00-02:00 Berlin", "time zone"),
        ] {
            assert!(text.parse::<Windows>().unwrap_err().contains(fault), "{text}");
        }
    }
}
