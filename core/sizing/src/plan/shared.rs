//! What the plans of all VPAs share.

mod circuit_breaker;
mod cpu_use;
mod in_flight;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::Vpa;
use podfit_disruption::RateLimit;
use podfit_world::{Kind, VpaKey};

use self::circuit_breaker::CircuitBreaker;
pub use self::cpu_use::CpuReading;
use self::cpu_use::CpuUse;
use self::in_flight::InFlight;
pub(crate) use self::in_flight::UNKNOWN_RESULT;
use super::step::Step;
use super::wave::Outcome;
use crate::settings::UpdateSettings;
use crate::trial::AtCpuLimit;

/// None of it is stored. What a new leader needs, it reads from the pods and the VPAs.
#[derive(Clone, Debug, Default)]
pub struct SharedState {
    pub(super) rate_limit: RateLimit,
    breaker: CircuitBreaker,
    in_flight: InFlight,
    cpu_use: CpuUse,
    claims: BTreeMap<VpaKey, Vec<Claim>>,
    /// The kinds whose watches are failing or silent.
    pub(crate) stale: Vec<Kind>,
}

/// The room, on a node and in a quota, that the replacement of an evicted pod will take.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Claim {
    /// The evicted pod, or a sibling of it.
    pub pod: Arc<Pod>,
    /// Whether `pod` is the evicted one, whose own room comes free.
    pub leaves: bool,
    pub resources: Vec<Resources>,
}

impl SharedState {
    /// Notes a step, before the call that makes it.
    pub fn begin(&mut self, pod: &Pod, step: &Step, update: &UpdateSettings, now: Timestamp) {
        if step.disrupts() {
            self.rate_limit.spend(update.rate(), now);
        }
        self.in_flight.begin(pod, step, now);
    }

    /// Notes that the API server has accepted the pod's step.
    pub fn succeeded(&mut self, pod: &Pod) {
        self.in_flight.succeeded(pod);
    }

    /// Notes the resource version that a pod has with its step. Nothing more is done to it until the world shows that version.
    pub fn written(&mut self, pod: &Pod, step: &Step, version: &str, now: Timestamp) {
        self.in_flight.written(pod, step, version, now);
    }

    /// Notes that a step certainly did not happen, and returns how long the pod is left alone: `least` at first, and twice
    /// as long with each failure in a row, so that calls that never work do not use up the rate limit.
    pub fn failed(&mut self, pod: &Pod, step: &Step, least: Duration, now: Timestamp) -> Duration {
        self.in_flight.failed(pod, step, least, now)
    }

    /// Counts the outcome of a VPA's wave toward a pause of evictions.
    pub fn record(&mut self, vpa: &Vpa, outcome: &Outcome, now: Timestamp) {
        self.breaker.record(vpa.into(), outcome, now);
    }

    /// Takes in one sample of a container's CPU use. Returns whether it is at its limit in that sample.
    pub fn observe_cpu(&mut self, pod: &Pod, container: &Container, reading: CpuReading) -> bool {
        self.cpu_use.observe(pod, container, reading)
    }

    /// Forgets what no longer matters.
    pub fn sweep(&mut self, update: &UpdateSettings, now: Timestamp) {
        self.rate_limit.correct(update.rate(), now);
        self.in_flight.sweep(now);
        self.breaker.sweep(now);
        self.cpu_use.sweep(now);
    }

    /// Until when evictions pause in all namespaces, if they do.
    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.breaker.paused_everywhere(now)
    }

    /// Until when evictions pause in this namespace, if they do.
    pub fn paused_in(&self, namespace: &str, now: Timestamp) -> Option<Timestamp> {
        self.breaker.paused_in(namespace, now).max(self.paused_until(now))
    }

    pub(super) fn set_claims(&mut self, vpa: VpaKey, claims: &[Claim]) {
        if claims.is_empty() {
            self.claims.remove(&vpa);
        } else {
            self.claims.insert(vpa, claims.to_vec());
        }
    }

    /// Forgets the claims of a VPA that has gone.
    pub(crate) fn forget(&mut self, vpa: &VpaKey) {
        self.claims.remove(vpa);
    }

    pub(super) fn claims_of_others(&self, vpa: &Vpa) -> impl Iterator<Item = &Claim> {
        let own = VpaKey::from(vpa);
        self.claims.iter().filter(move |(key, _)| **key != own).flat_map(|(_, claims)| claims)
    }

    /// Whether the pod's last step has yet to show in the world, or failed a moment ago.
    pub(super) fn is_awaiting(&self, pod: &Pod, now: Timestamp) -> bool {
        self.in_flight.is_awaiting(pod, now)
    }

    pub(super) fn is_disrupted(&self, pod: &Pod, now: Timestamp) -> bool {
        self.in_flight.is_disrupted(pod, now)
    }

    /// When the first of the pod's failed calls in a row was made.
    pub(crate) fn failing_since(&self, pod: &Pod) -> Option<Timestamp> {
        self.in_flight.failing_since(pod)
    }

    /// When podfit made the resize that someone else has since reverted, if that happened.
    pub(super) fn reverted_resize(&self, pod: &Pod) -> Option<Timestamp> {
        self.in_flight.reverted_resize(pod)
    }

    pub(super) fn at_cpu_limit(&self, pod: &Pod, container: &Container, now: Timestamp) -> AtCpuLimit {
        self.cpu_use.at_limit(pod, container, now)
    }
}
