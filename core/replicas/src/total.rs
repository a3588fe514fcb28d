//! Proposals from metrics that have one value for the whole workload: `Object` and `External`.

use crate::pod::Pod;
use crate::proposal::{Proposal, Unusable, round_up};
use crate::situation::Situation;

/// What the value should be, in thousandths of its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TotalTarget {
    /// The value itself, such as a latency.
    Value(i64),
    /// The value per replica, such as a queue's length.
    AverageValue(i64),
}

/// The replica count that brings `value` to `target`. `running` is the target's `status.replicas`.
pub fn total(
    situation: &Situation,
    pods: &[Pod],
    running: i32,
    value: i64,
    target: TotalTarget,
) -> Result<Proposal, Unusable> {
    let current = situation.current;
    match target {
        TotalTarget::Value(target) => {
            let replicas = scale_serving_pods(situation, pods, value as f64 / target as f64)?;
            Ok(Proposal { replicas, value, utilization: None })
        }
        TotalTarget::AverageValue(target) => {
            // The ratio uses `spec.replicas`. With `status.replicas`, a rollout's surge pods would be kept for ever.
            let ratio = value as f64 / (target as f64 * f64::from(current));
            let replicas = if situation.tolerates(ratio) { current } else { round_up(value as f64 / target as f64) };
            let average = (value as f64 / f64::from(running.max(1))).ceil() as i64;
            Ok(Proposal { replicas, value: average, utilization: None })
        }
    }
}

/// Multiplies the number of serving pods by `ratio`. Pods that overload has made unready still count, and a value
/// above its target never removes replicas.
fn scale_serving_pods(situation: &Situation, pods: &[Pod], ratio: f64) -> Result<i32, Unusable> {
    let current = situation.current;
    if current == 0 {
        return Ok(round_up(ratio));
    }
    if situation.tolerates(ratio) {
        return Ok(current);
    }
    if pods.is_empty() {
        return Err(Unusable::NoPods);
    }
    let delay = situation.settings.initial_readiness_delay;
    let serving = pods.iter().filter(|pod| pod.is_serving(delay)).count();
    let replicas = round_up(ratio * serving as f64);
    Ok(if ratio > 1.0 { replicas.max(current) } else { replicas })
}
