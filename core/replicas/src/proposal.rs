//! What one metric asks for, and the choice among several metrics.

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

/// The work that one metric shows, in the metric's own unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    /// The work of the whole workload, which does not depend on how many replicas share it.
    pub total: f64,
    /// The work of one replica that is exactly at the metric's target. It is above 0.
    pub per_replica: f64,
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
pub(crate) fn round_up(replicas: f64) -> i32 {
    (replicas.ceil() as i32).max(0)
}
