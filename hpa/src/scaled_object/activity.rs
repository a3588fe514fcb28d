//! The polling rule: wakes a workload when a signal is active, and takes it back to zero or to its idle count once all
//! signals have been quiet for the cooldown.
//!
//! Only time that was seen to be quiet counts toward the cooldown. A failed poll or a restart of the worker starts it
//! again, since the source may have been active meanwhile.

use jiff::Timestamp;

use super::plan::Resting;
use super::signal::{Level, Signal};

/// What one poll found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// A signal is above its activation threshold, or its fallback asks for replicas.
    Active,
    /// Every signal was read, and none is active.
    Quiet,
    /// None is known to be active, but one could not be read.
    Unknown,
}

impl Activity {
    /// The activity of one signal.
    pub fn of(signal: &Signal, level: &Level) -> Self {
        match level {
            Level::Measured(reading) if reading.is_active(signal.activation) => Self::Active,
            Level::Measured(_) => Self::Quiet,
            Level::Fallback(1..) => Self::Active,
            Level::Fallback(_) | Level::Failed(_) => Self::Unknown,
        }
    }

    /// The activity of an object, from that of its signals.
    pub fn combine(resting: &Resting, signals: &[Self]) -> Self {
        if resting.always_active || signals.contains(&Self::Active) {
            Self::Active
        } else if signals.contains(&Self::Unknown) {
            Self::Unknown
        } else {
            Self::Quiet
        }
    }
}

/// What a poll does to the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Nothing.
    Stay,
    /// Nothing yet: it is lowered when the cooldown is over.
    Cool,
    /// Raises it to this count.
    Wake(i32),
    /// Lowers it to this count, whatever `behavior` says.
    Rest(i32),
}

/// Times one object's cooldown.
#[derive(Clone, Copy, Debug)]
pub struct Cooldown {
    /// When the object was created, until it is first seen to be active.
    unused_since: Option<Timestamp>,
    /// The last time at which it may have been active.
    last_busy: Option<Timestamp>,
}

impl Cooldown {
    /// Starts timing at `now`, for an object that has been active before or has not.
    pub fn new(created: Timestamp, was_active: bool, now: Timestamp) -> Self {
        Self { unused_since: (!was_active).then_some(created), last_busy: was_active.then_some(now) }
    }

    /// Takes in a poll of a target that has `current` replicas.
    pub fn step(&mut self, resting: &Resting, activity: Activity, current: i32, now: Timestamp) -> Step {
        let rest = resting.idle.unwrap_or(resting.min);
        let step = match activity {
            Activity::Active => {
                self.unused_since = None;
                self.last_busy = Some(now);
                if resting.is_asleep(current) { Step::Wake(resting.min.max(1)) } else { Step::Stay }
            }
            Activity::Unknown => {
                self.interrupt(now);
                Step::Stay
            }
            Activity::Quiet if current > rest && (resting.idle.is_some() || rest == 0) => {
                if self.is_over(resting, now) { Step::Rest(rest) } else { Step::Cool }
            }
            Activity::Quiet if current < rest && resting.idle.is_none() => Step::Wake(rest),
            Activity::Quiet => Step::Stay,
        };
        match step {
            Step::Wake(_) if resting.hold_out => Step::Stay,
            Step::Rest(_) | Step::Cool if resting.hold_in => Step::Stay,
            step => step,
        }
    }

    /// Records that nothing is known of the time up to `now`.
    pub fn interrupt(&mut self, now: Timestamp) {
        self.last_busy = Some(now);
    }

    fn is_over(&self, resting: &Resting, now: Timestamp) -> bool {
        self.last_busy.is_none_or(|busy| now.duration_since(busy) > resting.cooldown)
            && self.unused_since.is_none_or(|created| now.duration_since(created) > resting.initial_cooldown)
    }
}
