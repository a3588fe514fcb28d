//! A pod as the engine sees it: its state, and its request and sample for one metric.

use jiff::{SignedDuration, Timestamp};

/// One of the target's pods, for one metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pod {
    /// From `status.phase`.
    pub phase: Phase,
    /// Whether its deletion has begun.
    pub deleting: bool,
    /// `status.startTime`: when the kubelet accepted the pod.
    pub started: Option<Timestamp>,
    /// Its `Ready` condition.
    pub readiness: Option<Readiness>,
    /// What it requests of the resource. Only `Utilization` targets read this.
    pub request: i64,
    /// Its latest sample.
    pub sample: Option<Sample>,
}

/// The phases that the engine tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Not yet running.
    Pending,
    /// Running.
    Running,
    /// Ended in failure.
    Failed,
    /// Succeeded or unknown.
    Other,
}

/// A pod's `Ready` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Readiness {
    /// `None` when the status is `Unknown`.
    pub ready: Option<bool>,
    /// When the status last changed.
    pub since: Timestamp,
}

/// One reading of a metric for one pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// Thousandths of the metric's unit.
    pub value: i64,
    /// The end of the span that it covers.
    pub at: Timestamp,
    /// The length of that span.
    pub window: SignedDuration,
}

impl Pod {
    /// A pod that has long been ready, and uses `usage` at `now`.
    pub fn steady(request: i64, usage: i64, now: Timestamp) -> Self {
        Self {
            phase: Phase::Running,
            deleting: false,
            started: Some(Timestamp::MIN),
            readiness: Some(Readiness { ready: Some(true), since: Timestamp::MIN }),
            request,
            sample: Some(Sample { value: usage, at: now, window: SignedDuration::ZERO }),
        }
    }

    /// Whether it is running and ready.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Running && self.readiness.is_some_and(|readiness| readiness.ready == Some(true))
    }

    /// Whether it has work: it is ready, or was ready and no longer is, as happens under overload. `delay` is the
    /// initial readiness delay.
    pub fn is_serving(&self, delay: SignedDuration) -> bool {
        self.is_ready() || (self.phase == Phase::Running && !self.deleting && self.has_lost_readiness(delay))
    }

    /// Whether it is unready but has been ready before: it turned unready later than `delay` after its start.
    pub(crate) fn has_lost_readiness(&self, delay: SignedDuration) -> bool {
        let (Some(started), Some(readiness)) = (self.started, self.readiness) else { return false };
        readiness.ready == Some(false) && readiness.since.duration_since(started) >= delay
    }
}
