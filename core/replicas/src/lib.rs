//! The replica engine: readings and `now` in, a replica count and its reasons out.
//!
//! One sync of an autoscaler has three steps, and none does I/O or reads a clock:
//!
//! 1. Each metric makes a [`Proposal`], through [`per_pod`] or [`total`].
//! 2. [`strongest`] picks the largest, unless a failed metric might have asked for more.
//! 3. [`History::decide`] stabilises that count and applies the rate limits and the replica range.
//!
//! [`forecast`] can add one more proposal, and [`simulation`] runs all of this over a history of demand.
//!
//! Values are thousandths of the metric's unit. The integer divisions and the order of the floating-point operations
//! are those of kube-controller-manager, since its replica counts depend on them.

pub mod conditions;
pub mod forecast;
mod history;
mod per_pod;
mod pod;
mod proposal;
mod rules;
pub mod simulation;
mod situation;
mod spec;
mod total;

pub use history::{Decision, History, Limit, Stabilization};
pub use per_pod::{PodTarget, Warmup, per_pod, per_pod_load};
pub use pod::{Phase, Pod, Readiness, Sample};
pub use proposal::{Load, Proposal, Unusable, strongest};
pub use rules::{Behavior, Direction, Override, Policy, Rules, Select, Step};
pub use situation::{Settings, Situation};
pub use spec::InvalidBehavior;
pub use total::{TotalTarget, total};

#[cfg(test)]
mod tests;
