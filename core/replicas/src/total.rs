//! Proposals from metrics that have one value for the whole workload: `Object` and `External`.

use super::{Pod, Proposal, Situation, Unusable, round_up};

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
            // Judged against the spec: a rollout's surge pods would otherwise be kept for good.
            let ratio = value as f64 / (target as f64 * f64::from(current));
            let replicas = if situation.tolerates(ratio) { current } else { round_up(value as f64 / target as f64) };
            let average = (value as f64 / f64::from(running.max(1))).ceil() as i64;
            Ok(Proposal { replicas, value: average, utilization: None })
        }
    }
}

/// Multiplies the pods that bear the load by `ratio`. Pods that overload has made unready still bear it, and a value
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
