//! Durations as Go and Prometheus spell them: `1h30m`, `1.5s`, `8d`.

use std::time::Duration;

const UNITS: [(&str, u64); 10] = [
    ("ns", 1),
    ("us", 1_000),
    ("µs", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("m", 60 * SECOND),
    ("h", 3600 * SECOND),
    ("d", 86_400 * SECOND),
    ("w", 7 * 86_400 * SECOND),
    ("y", 365 * 86_400 * SECOND),
];
const SECOND: u64 = 1_000_000_000;

/// The text is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration of up to 290 years; write a number and a unit, such as 30s, 1h30m or 8d")]
pub struct DurationError(String);

/// Reads a duration. As in Go, only `0` may go without a unit.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    nanoseconds(text.trim()).map(Duration::from_nanos).ok_or_else(|| DurationError(text.chars().take(64).collect()))
}

/// As [`parse`], for settings where zero makes no sense.
pub fn parse_positive(text: &str) -> Result<Duration, String> {
    match parse(text) {
        Ok(Duration::ZERO) => Err("the duration must be above zero".into()),
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    if text == "0" {
        return Some(0);
    }
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) = (text.strip_prefix('+').unwrap_or(text), 0.0);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        total += number.parse::<f64>().ok()? * UNITS.iter().find(|(name, _)| *name == unit)?.1 as f64;
        if tail.is_empty() {
            return (total < i64::MAX as f64).then_some(total.round() as u64);
        }
        rest = tail;
    }
}

/// A duration for people to read, in its two largest units: `8d`, `1h30m`, `45s`.
pub fn readable(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let parts = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let largest = parts.into_iter().skip_while(|(count, _)| *count == 0).take(2);
    let text: String = largest.filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if text.is_empty() { "0s".into() } else { text }
}

/// The time from `earlier` to `now`; zero if a clock has stepped back.
pub fn elapsed(earlier: jiff::Timestamp, now: jiff::Timestamp) -> Duration {
    now.duration_since(earlier).try_into().unwrap_or_default()
}

/// The moment `duration` after `start`, or the end of time.
pub fn after(start: jiff::Timestamp, duration: Duration) -> jiff::Timestamp {
    start.checked_add(duration).unwrap_or(jiff::Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_and_prometheus_spellings() {
        for (text, millis) in [("0", 0), ("1m0s", 60_000), ("1.5h", 5_400_000), ("250ms", 250), ("8d", 691_200_000)] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "10", "-1s", "1 h", "h", "1h30", "1x", "999y"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn shows_the_two_largest_units() {
        assert_eq!([0, 45, 5405, 691_200].map(|s| readable(Duration::from_secs(s))), ["0s", "45s", "1h30m", "8d"]);
    }
}
