//! Proposals from metrics that have one sample per pod: `Resource`, `ContainerResource` and `Pods`.
//!
//! The ratio of the ready pods' average to the target gives a direction. Pods without a usable sample are then given
//! the value that argues most against that direction, and replicas move only if the direction survives.

use crate::pod::{Phase, Pod, Sample};
use crate::proposal::{Load, Proposal, Unusable, round_up};
use crate::situation::Situation;

/// What the average over pods should be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodTarget {
    /// Percent of requests.
    Utilization(i32),
    /// Thousandths of the metric's unit.
    AverageValue(i64),
}

/// Whether a starting pod's samples say anything about load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warmup {
    /// They are set aside, as for CPU.
    Misleading,
    /// They count like any other.
    Representative,
}

/// Sums over a group of pods. They have 128 bits, because 100 × the memory of many pods, in thousandths of a byte,
/// does not fit in 64.
#[derive(Clone, Copy, Default)]
struct Sums {
    pods: i128,
    usage: i128,
    requests: i128,
}

impl Sums {
    fn plus(self, other: Self) -> Self {
        Self { pods: self.pods + other.pods, usage: self.usage + other.usage, requests: self.requests + other.requests }
    }

    fn add(&mut self, pod: &Pod, usage: i128) {
        self.pods += 1;
        self.usage += usage;
        self.requests += i128::from(pod.request);
    }

    /// The group's figure in the target's terms, truncated: 55.9% reads as 55.
    fn level(&self, target: PodTarget) -> i128 {
        match target {
            PodTarget::Utilization(_) => 100 * self.usage / self.requests,
            PodTarget::AverageValue(_) => self.usage / self.pods,
        }
    }

    fn ratio(&self, target: PodTarget) -> f64 {
        let wanted = match target {
            PodTarget::Utilization(percent) => i64::from(percent),
            PodTarget::AverageValue(value) => value,
        };
        self.level(target) as f64 / wanted as f64
    }
}

/// A target's pods, by what is known of their usage.
#[derive(Clone, Copy, Default)]
struct Groups {
    /// Pods with a usable sample.
    ready: Sums,
    /// Pods that are still starting. Their usage counts as 0.
    unready: Sums,
    /// Pods without a sample. Their usage is what [`busy_usage`] assumes.
    unsampled: Sums,
}

impl Groups {
    fn of(situation: &Situation, pods: &[Pod], target: PodTarget, warmup: Warmup) -> Result<Self, Unusable> {
        if pods.is_empty() {
            return Err(Unusable::NoPods);
        }
        let mut groups = Self::default();
        for pod in pods.iter().filter(|pod| !pod.deleting && pod.phase != Phase::Failed) {
            match pod.sample {
                _ if pod.phase == Phase::Pending => groups.unready.add(pod, 0),
                None => groups.unsampled.add(pod, busy_usage(pod, target)),
                Some(sample) if warmup == Warmup::Misleading && is_warming_up(situation, pod, sample) => {
                    groups.unready.add(pod, 0);
                }
                Some(sample) => groups.ready.add(pod, sample.value.into()),
            }
        }
        if groups.ready.pods == 0 {
            return Err(Unusable::NoSamples);
        }
        if matches!(target, PodTarget::Utilization(_)) && groups.ready.requests <= 0 {
            return Err(Unusable::NoRequests);
        }
        Ok(groups)
    }

    fn replicas(self, situation: &Situation, target: PodTarget) -> i32 {
        let Self { ready, unready, unsampled } = self;
        let (current, ratio) = (situation.current, ready.ratio(target));
        if unsampled.pods == 0 && (unready.pods == 0 || ratio <= 1.0) {
            return if situation.tolerates(ratio) { current } else { round_up(ratio * ready.pods as f64) };
        }

        let cautious =
            if ratio > 1.0 { ready.plus(unready).plus(Sums { usage: 0, ..unsampled }) } else { ready.plus(unsampled) };
        let cautious_ratio = cautious.ratio(target);
        let replicas = round_up(cautious_ratio * cautious.pods as f64);
        let still_up = ratio > 1.0 && cautious_ratio > 1.0 && replicas > current;
        let still_down = ratio < 1.0 && cautious_ratio < 1.0 && replicas < current;
        if (still_up || still_down) && !situation.tolerates(cautious_ratio) { replicas } else { current }
    }
}

/// The replica count that brings the average over `pods` to `target`.
pub fn per_pod(situation: &Situation, pods: &[Pod], target: PodTarget, warmup: Warmup) -> Result<Proposal, Unusable> {
    let groups = Groups::of(situation, pods, target, warmup)?;
    let utilization = match target {
        PodTarget::Utilization(_) => Some(i32::try_from(groups.ready.level(target)).unwrap_or(i32::MAX)),
        PodTarget::AverageValue(_) => None,
    };
    let value = (groups.ready.usage / groups.ready.pods) as i64;
    Ok(Proposal { replicas: groups.replicas(situation, target), value, utilization })
}

/// The work that `pods` do between them. Only usable samples count, so start-up work is never taken for demand.
pub fn per_pod_load(situation: &Situation, pods: &[Pod], target: PodTarget, warmup: Warmup) -> Option<Load> {
    let ready = Groups::of(situation, pods, target, warmup).ok()?.ready;
    let per_replica = match target {
        PodTarget::Utilization(percent) => ready.requests as f64 / ready.pods as f64 * f64::from(percent) / 100.0,
        PodTarget::AverageValue(value) => value as f64,
    };
    (per_replica > 0.0).then_some(Load { total: ready.usage as f64 / 1000.0, per_replica: per_replica / 1000.0 })
}

/// What [`per_pod`] proposes when `ready` pods, at least one, share `usage` and the target's other pods are starting.
pub(crate) fn evenly_shared(situation: &Situation, ready: i32, usage: i128, average_value: i64) -> i32 {
    let groups = Groups {
        ready: Sums { pods: ready.into(), usage, requests: 0 },
        unready: Sums { pods: (situation.current - ready).into(), ..Sums::default() },
        unsampled: Sums::default(),
    };
    groups.replicas(situation, PodTarget::AverageValue(average_value))
}

/// What an unsampled pod is taken to use when the others argue for fewer replicas.
fn busy_usage(pod: &Pod, target: PodTarget) -> i128 {
    match target {
        PodTarget::Utilization(percent) => i128::from(pod.request) * i128::from(percent.max(100)) / 100,
        PodTarget::AverageValue(value) => value.into(),
    }
}

fn is_warming_up(situation: &Situation, pod: &Pod, sample: Sample) -> bool {
    let (Some(started), Some(readiness)) = (pod.started, pod.readiness) else { return true };
    let unready = readiness.ready == Some(false);
    if situation.now.duration_since(started) < situation.settings.cpu_initialization_period {
        unready || sample.at.duration_since(readiness.since) < sample.window
    } else {
        unready && !pod.has_lost_readiness(situation.settings.initial_readiness_delay)
    }
}
