//! Proposals from metrics that have one sample per pod: `Resource`, `ContainerResource` and `Pods`.
//!
//! The ratio of the ready pods' average to the target gives a direction. Pods without a usable sample are then given
//! the value that argues most against that direction, and replicas move only if the direction survives.

use super::{Phase, Pod, Proposal, Sample, Situation, Unusable, round_up};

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

/// Sums over a group of pods. They are wide because 100 × the thousandths of a byte of a fleet pass 64 bits.
#[derive(Clone, Copy, Default)]
struct Sums {
    pods: i128,
    usage: i128,
    requests: i128,
}

impl Sums {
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

/// The replica count that brings the average over `pods` to `target`.
pub fn per_pod(situation: &Situation, pods: &[Pod], target: PodTarget, warmup: Warmup) -> Result<Proposal, Unusable> {
    if pods.is_empty() {
        return Err(Unusable::NoPods);
    }
    let (mut ready, mut unready, mut unsampled) = (Sums::default(), Vec::new(), Vec::new());
    for pod in pods.iter().filter(|pod| !pod.deleting && pod.phase != Phase::Failed) {
        match pod.sample {
            _ if pod.phase == Phase::Pending => unready.push(pod),
            None => unsampled.push(pod),
            Some(sample) if warmup == Warmup::Misleading && is_warming_up(situation, pod, sample) => unready.push(pod),
            Some(sample) => ready.add(pod, sample.value.into()),
        }
    }
    let by_utilization = matches!(target, PodTarget::Utilization(_));
    if ready.pods == 0 {
        return Err(Unusable::NoSamples);
    }
    if by_utilization && ready.requests <= 0 {
        return Err(Unusable::NoRequests);
    }
    Ok(Proposal {
        replicas: replicas(situation, ready, &unready, &unsampled, target),
        value: (ready.usage / ready.pods) as i64,
        utilization: by_utilization.then(|| i32::try_from(ready.level(target)).unwrap_or(i32::MAX)),
    })
}

fn replicas(situation: &Situation, ready: Sums, unready: &[&Pod], unsampled: &[&Pod], target: PodTarget) -> i32 {
    let current = situation.current;
    let ratio = ready.ratio(target);
    if unsampled.is_empty() && (unready.is_empty() || ratio <= 1.0) {
        return if situation.tolerates(ratio) { current } else { round_up(ratio * ready.pods as f64) };
    }

    let mut cautious = ready;
    if ratio > 1.0 {
        unsampled.iter().chain(unready).for_each(|pod| cautious.add(pod, 0));
    } else if ratio < 1.0 {
        unsampled.iter().for_each(|pod| cautious.add(pod, busy_usage(pod, target)));
    }
    let cautious_ratio = cautious.ratio(target);
    let replicas = round_up(cautious_ratio * cautious.pods as f64);
    let still_up = ratio > 1.0 && cautious_ratio > 1.0 && replicas > current;
    let still_down = ratio < 1.0 && cautious_ratio < 1.0 && replicas < current;
    if (still_up || still_down) && !situation.tolerates(cautious_ratio) { replicas } else { current }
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
        unready && !pod.has_lapsed(situation.settings.initial_readiness_delay)
    }
}
