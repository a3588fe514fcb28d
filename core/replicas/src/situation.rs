//! The facts that hold for every metric of one sync.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};

use crate::rules::Rules;

/// The settings that all autoscalers share. The defaults are kube-controller-manager's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// How far the ratio of a metric to its target may be from 1 before replicas change.
    pub tolerance: f64,
    /// The scale-down window of an autoscaler whose `behavior` sets none.
    pub downscale_stabilization: SignedDuration,
    /// How long after its start a pod's CPU use may still be start-up work.
    pub cpu_initialization_period: SignedDuration,
    /// If an unready pod last changed its readiness within this time of its start, it has never been ready.
    pub initial_readiness_delay: SignedDuration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tolerance: 0.1,
            downscale_stabilization: SignedDuration::from_mins(5),
            cpu_initialization_period: SignedDuration::from_mins(5),
            initial_readiness_delay: SignedDuration::from_secs(30),
        }
    }
}

/// What every metric of one sync is judged against.
#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    /// The settings from the command line.
    pub settings: &'a Settings,
    /// The autoscaler's own range and behaviour.
    pub rules: &'a Rules,
    /// The target's `spec.replicas`.
    pub current: i32,
    /// The time of the sync.
    pub now: Timestamp,
}

impl Situation<'_> {
    /// Whether `ratio` is close enough to 1 to change nothing. Both ends are included.
    pub(crate) fn tolerates(&self, ratio: f64) -> bool {
        self.tolerated_ratios().contains(&ratio)
    }

    pub(crate) fn tolerated_ratios(&self) -> RangeInclusive<f64> {
        let behavior = self.rules.behavior.as_ref();
        let down = behavior.and_then(|behavior| behavior.down.tolerance).unwrap_or(self.settings.tolerance);
        let up = behavior.and_then(|behavior| behavior.up.tolerance).unwrap_or(self.settings.tolerance);
        1.0 - down..=1.0 + up
    }
}
