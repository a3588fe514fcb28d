//! The window of a `cron` trigger: the time between a start schedule and an end schedule.
//!
//! The window is open unless the latest end is later than the latest start. So an end that meets a start keeps it open.

mod field;
mod schedule;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use crate::error::{Error, Result, quote, refuse};
use schedule::Schedule;

/// Two schedules, each of which is known to fire.
#[derive(Clone, Debug)]
pub struct Window {
    start: Schedule,
    end: Schedule,
}

impl Window {
    /// Reads a trigger's `timezone`, `start` and `end`.
    pub fn parse(timezone: &str, start: &str, end: &str) -> Result<Self> {
        let Some(zone) = schedule::zone(timezone) else {
            refuse!("metadata.timezone is {}; use a name like Europe/Berlin", quote(timezone));
        };
        if start == end {
            refuse!("metadata.start and metadata.end are the same, so the window would have no length");
        }
        let schedule = |key, text| {
            Schedule::parse(text, &zone).map_err(|cause| Error(format!("metadata.{key} is {}: {cause}", quote(text))))
        };
        Ok(Self { start: schedule("start", start)?, end: schedule("end", end)? })
    }

    /// Whether the trigger is active at `now`.
    pub fn is_open(&self, now: Timestamp) -> bool {
        self.start.latest_firing(now).is_some_and(|start| Some(start) >= self.end.latest_firing(now))
    }
}
