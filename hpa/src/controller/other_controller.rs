//! Tells whether another controller is acting on an HPA, from who writes its status.
//!
//! No API says whether kube-controller-manager runs its HPA controller. A controller leaves an entry in `managedFields`,
//! but the entry stays after it has stopped, and is not renewed while the status is steady. So the worker tests an old
//! entry: it writes a status that any running controller would correct, and acts only if nobody corrects it.

use jiff::{SignedDuration, Timestamp};

use crate::hpa::Writers;

/// How many periods the worker waits after another controller's write.
const QUIET_PERIODS: i32 = 4;
/// How many periods the other then has to correct our status.
const TRIAL_PERIODS: i32 = 3;

/// What to do about an HPA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stance {
    /// Scale, and write the status.
    Act,
    /// Write a status that invites this manager to answer, and do not scale.
    Challenge(String),
    /// Write nothing: this manager is active.
    StandDown(String),
}

/// What is known of another controller's writes to one HPA.
#[derive(Clone, Debug, Default)]
pub struct OtherController {
    /// The other's last write by the API server's clock, and by ours.
    last_write: Option<(Timestamp, Timestamp)>,
    challenged: Option<Timestamp>,
}

impl OtherController {
    /// The stance at `now`, for a controller that syncs every `period`.
    pub fn stance(&mut self, writers: &Writers, period: SignedDuration, now: Timestamp) -> Stance {
        let Some((stamp, manager)) = &writers.other else { return Stance::Act };
        let written = match self.last_write {
            Some((known, written)) if *stamp <= known => written,
            Some(_) => {
                self.challenged = None;
                now
            }
            // The worker wrote last, so it had already taken over before it restarted.
            None if writers.ours > Some(*stamp) => {
                self.challenged = Some(Timestamp::MIN);
                Timestamp::MIN
            }
            None => now.min(*stamp),
        };
        self.last_write = Some((*stamp, written));

        if now.duration_since(written) < period.saturating_mul(QUIET_PERIODS) {
            Stance::StandDown(manager.clone())
        } else if now.duration_since(*self.challenged.get_or_insert(now)) < period.saturating_mul(TRIAL_PERIODS) {
            Stance::Challenge(manager.clone())
        } else {
            Stance::Act
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(period: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(15 * period)
    }

    /// One letter for the stance in each period from 100, given the period of the other's last write as of then.
    fn stances(ours: Option<i64>, other: impl Fn(i64) -> Option<i64>) -> String {
        let mut watcher = OtherController::default();
        let stance = |period| {
            let writers = Writers { ours: ours.map(at), other: other(period).map(|write| (at(write), "other".into())) };
            match watcher.stance(&writers, SignedDuration::from_secs(15), at(period)) {
                Stance::Act => 'A',
                Stance::Challenge(_) => 'c',
                Stance::StandDown(_) => '-',
            }
        };
        (100..110).map(stance).collect()
    }

    #[test]
    fn alone_it_acts_at_once() {
        assert_eq!(stances(None, |_| None), "AAAAAAAAAA");
        assert_eq!(stances(Some(90), |_| Some(50)), "AAAAAAAAAA", "after a restart");
    }

    #[test]
    fn it_takes_over_from_a_controller_that_has_stopped() {
        assert_eq!(stances(None, |_| Some(99)), "---cccAAAA");
        assert_eq!(stances(None, |_| Some(1)), "cccAAAAAAA");
    }

    #[test]
    fn it_never_acts_beside_a_controller_that_answers() {
        assert_eq!(stances(None, Some), "----------");
        assert_eq!(stances(None, |period| Some(period - period % 6)), "cc----cc--");
    }

    #[test]
    fn it_yields_to_a_controller_that_arrives_even_if_clocks_differ() {
        assert_eq!(stances(Some(90), |period| Some(if period < 103 { 1 } else { period - 50 })), "AAA-------");
    }
}
