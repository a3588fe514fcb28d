//! When syncs are due.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::Instant;

/// A namespace's autoscalers sync at the same moment, so that they can share one read of pod metrics. Namespaces are
/// spread over the period.
pub struct Schedule {
    period: Duration,
    origin: Instant,
    phases: RandomState,
}

impl Schedule {
    /// A schedule with one sync in each `period` from `origin` on.
    pub fn new(period: Duration, origin: Instant) -> Self {
        Self { period, origin, phases: RandomState::new() }
    }

    /// The namespace's first moment to sync that is at least half a period after `began`.
    pub fn next(&self, namespace: &str, began: Instant) -> Instant {
        let earliest = began + self.period / 2;
        let into_period = ((earliest - self.origin).as_nanos() + u128::from(self.phases.hash_one(namespace)))
            % self.period.as_nanos();
        earliest + self.period - Duration::from_nanos(into_period as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_s_syncs_fall_together_and_do_not_drift() {
        let (period, origin) = (Duration::from_secs(15), Instant::now());
        let schedule = Schedule::new(period, origin);
        let first = schedule.next("shop", origin);
        assert!((period / 2..=period * 3 / 2).contains(&(first - origin)));
        for lag in [0, 1, 7].map(Duration::from_secs) {
            assert_eq!(schedule.next("shop", first + lag), first + period);
        }
    }
}
