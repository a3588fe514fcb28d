//! The replica engine: readings and `now` in, a replica count and its reasons out.
//!
//! One sync of an autoscaler has three steps, and none does I/O or reads a clock:
//!
//! 1. Each metric makes a [`Proposal`], through [`per_pod`] or [`total`].
//! 2. [`strongest`] picks the largest, unless a failed metric might have asked for more.
//! 3. [`History::decide`] stabilises that count and applies the rate limits and the replica range.
//!
//! Values are thousandths of the metric's unit. The integer divisions and the order of the floating-point operations
//! are those of kube-controller-manager, since its replica counts depend on them.

mod history;
mod per_pod;
mod pod;
mod rules;
mod total;

use jiff::{SignedDuration, Timestamp};

pub use history::{Decision, History, Limit, Stabilization};
pub use per_pod::{PodTarget, Warmup, per_pod};
pub use pod::{Phase, Pod, Readiness, Sample};
pub use rules::{Behavior, Direction, Override, Policy, Rules, Select, Step};
pub use total::{TotalTarget, total};

/// The settings that all autoscalers share. The defaults are kube-controller-manager's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// How far the ratio of a metric to its target may be from 1 before replicas change.
    pub tolerance: f64,
    /// How long a proposal holds replicas up, where `behavior` does not say.
    pub downscale_stabilization: SignedDuration,
    /// How long after its start a pod's CPU use may still be start-up work.
    pub cpu_initialization_period: SignedDuration,
    /// A pod that has been unready since within this time of its start has never been ready.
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
    /// The shared settings.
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
    fn tolerates(&self, ratio: f64) -> bool {
        let behavior = self.rules.behavior.as_ref();
        let down = behavior.and_then(|behavior| behavior.down.tolerance).unwrap_or(self.settings.tolerance);
        let up = behavior.and_then(|behavior| behavior.up.tolerance).unwrap_or(self.settings.tolerance);
        (1.0 - down..=1.0 + up).contains(&ratio)
    }
}

/// The replica count that one metric asks for, and the figures behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proposal {
    /// The count, before stabilisation and limits.
    pub replicas: i32,
    /// The metric in the terms of its target: the average per pod, or the whole value for a `Value` target.
    pub value: i64,
    /// Usage in whole percent of requests, for a `Utilization` target.
    pub utilization: Option<i32>,
}

/// Why a metric that was read still proposes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unusable {
    /// There is nothing to average over.
    #[error("the target has no pods")]
    NoPods,
    /// Every sample is absent or set aside.
    #[error("no ready pod has a sample yet")]
    NoSamples,
    /// Utilisation is undefined.
    #[error("the pods request none of the resource; set a request, or use an AverageValue target")]
    NoRequests,
}

/// The position and count of the largest proposal; the first wins a tie. `None` stands for a metric that failed.
///
/// A failed metric might have asked for more, so the others may then hold or add replicas but not remove any.
pub fn strongest(proposals: &[Option<i32>], current: i32) -> Option<(usize, i32)> {
    let made = proposals.iter().enumerate().filter_map(|(position, replicas)| Some((position, (*replicas)?)));
    let (position, replicas) = made.rev().max_by_key(|(_, replicas)| *replicas)?;
    (replicas >= current || !proposals.contains(&None)).then_some((position, replicas))
}

/// Rounds up to a replica count. The cast saturates, so an absurd reading asks for the maximum and cannot wrap.
fn round_up(replicas: f64) -> i32 {
    (replicas.ceil() as i32).max(0)
}

#[cfg(test)]
mod tests;
