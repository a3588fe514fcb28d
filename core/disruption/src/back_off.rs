//! The wait after an action that did not have its effect.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use serde::{Deserialize, Serialize};

const FIRST: Duration = Duration::from_secs(5 * 60);
const LONGEST: Duration = Duration::from_secs(6 * 3600);

/// A wait of 5 minutes after the first failure in a row, doubling to 6 hours. It is stored as JSON in annotations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackOff {
    pub failures: u32,
    pub until: Timestamp,
    pub cause: String,
}

impl BackOff {
    /// The wait after one more failure. `earlier` is the last back-off, if nothing has worked since.
    pub fn after(earlier: Option<&Self>, cause: String, now: Timestamp) -> Self {
        let failures = earlier.map_or(0, |earlier| earlier.failures).saturating_add(1);
        let wait = (FIRST * (1 << (failures - 1).min(7))).min(LONGEST);
        Self { failures, until: after(now, wait), cause }
    }

    pub fn holds(&self, now: Timestamp) -> bool {
        now < self.until
    }

    /// Whether it ended so long ago that the next failure counts as a first one.
    pub fn is_forgotten(&self, now: Timestamp) -> bool {
        elapsed(self.until, now) > LONGEST
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_from_five_minutes_to_six_hours() {
        let now = Timestamp::UNIX_EPOCH;
        let first = BackOff::after(None, String::new(), now);
        let waits = std::iter::successors(Some(first), |last| Some(BackOff::after(Some(last), String::new(), now)));
        let minutes: Vec<_> = waits.take(9).map(|back_off| back_off.until.as_second() / 60).collect();
        assert_eq!(minutes, [5, 10, 20, 40, 80, 160, 320, 360, 360]);
    }
}
