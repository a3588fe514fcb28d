//! The limit on disruptions over all workloads: a token bucket, kept as the time at which it will be full again.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Zero or less means no limit.
    pub per_second: f64,
    pub burst: u32,
}

impl Rate {
    /// The time in which one token comes back, unless there is no limit.
    fn interval(self) -> Option<Duration> {
        Duration::try_from_secs_f64(1.0 / self.per_second).ok()
    }

    /// An urgent disruption may use a second burst.
    fn tokens(self, urgent: bool) -> u32 {
        self.burst.max(1).saturating_mul(if urgent { 2 } else { 1 })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    full_at: Timestamp,
}

impl RateLimit {
    /// Takes a token for one disruption.
    pub fn spend(&mut self, rate: Rate, now: Timestamp) {
        if let Some(interval) = rate.interval() {
            self.full_at = after(self.full_at.max(now), interval);
        }
    }

    /// When the next disruption may go, or `None` if it may go now.
    pub fn next_turn(&self, rate: Rate, urgent: bool, now: Timestamp) -> Option<Timestamp> {
        let interval = rate.interval()?;
        let credit = interval.saturating_mul(rate.tokens(urgent));
        let owed = elapsed(now, self.full_at).saturating_add(interval);
        (owed > credit).then(|| after(now, owed - credit))
    }

    /// Drops any wait that is longer than the rate allows. Only a clock that stepped back can cause one.
    pub fn correct(&mut self, rate: Rate, now: Timestamp) {
        let longest = rate.interval().unwrap_or_default().saturating_mul(rate.tokens(true));
        self.full_at = self.full_at.min(after(now, longest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_an_urgent_disruption_may_use_a_second() {
        let (rate, now) = (Rate { per_second: 0.5, burst: 3 }, Timestamp::UNIX_EPOCH);
        let mut limit = RateLimit::default();
        for (urgent, expected) in [(false, 3), (true, 3)] {
            let mut allowed = 0;
            while limit.next_turn(rate, urgent, now).is_none() {
                limit.spend(rate, now);
                allowed += 1;
            }
            assert_eq!(allowed, expected);
        }
        assert_eq!(limit.next_turn(rate, false, now).map(Timestamp::as_second), Some(8));
    }
}
