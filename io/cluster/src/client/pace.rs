//! The rate limit of `--kube-api-qps` and `--kube-api-burst`.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// Spaces calls one `gap` apart, with `credit` for a burst after a quiet time.
pub struct Pace {
    gap: Duration,
    credit: Duration,
    next: Mutex<Instant>,
}

impl Pace {
    /// `None` if the rate is 0 or less, which means no limit.
    pub fn new(rate: f64, burst: f64) -> Option<Self> {
        let gap = Duration::try_from_secs_f64(1.0 / rate).ok()?.min(Duration::from_secs(3600));
        Some(Self { gap, credit: gap * ((burst as u32).max(1) - 1).min(1 << 20), next: Mutex::new(Instant::now()) })
    }

    /// When a call that is asked for now may go.
    pub fn reserve(&self, now: Instant) -> Instant {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = now.max(*next);
        *next = turn + self.gap;
        now + (turn - now).saturating_sub(self.credit)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let pace = Pace::new(10.0, 3.0).unwrap();
        let now = Instant::now();
        assert_eq!([(); 5].map(|()| (pace.reserve(now) - now).as_millis()), [0, 0, 0, 100, 200]);
        assert!(Pace::new(0.0, 1.0).is_none() && Pace::new(-1.0, 1.0).is_none());
    }
}
