//! The terms in which a planner speaks of a change to a pod.

use podfit_api::slim::Pod;

use super::step::Cause;

/// How the change would be made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Eviction,
    Resize,
}

/// How much of a pod's change a resize makes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// All but the lowering of memory limits.
    KeepMemoryLimits,
    /// Only the memory of containers that were OOM-killed, and what is being rolled back.
    Urgent,
}

/// Why a change should be made.
#[derive(Clone, Debug)]
pub(super) struct Due {
    pub cause: Cause,
    pub why: String,
    pub grows: bool,
    /// Upstream's measure: each resource's total change as a share of its total request, summed.
    pub distance: f64,
}

/// Pods are changed in this order, the greatest first: is it urgent, is the pod not Ready, does it grow, and by how many
/// millionths is it off.
pub(super) type Urgency = (bool, bool, bool, u64);

impl Due {
    pub fn urgent(cause: Cause, why: String) -> Self {
        Self { cause, why, grows: true, distance: 0.0 }
    }

    pub fn urgency(&self, pod: &Pod) -> Urgency {
        (self.cause.is_urgent(), pod.ready_since().is_none(), self.grows, (self.distance * 1e6) as u64)
    }
}
