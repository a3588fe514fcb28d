//! Checking that evictions work.
//!
//! Evictions go in waves, and the first wave is one pod. The next waits until the replacements are there, have been sized,
//! and are Ready. If one comes back still due for the same change, the webhook is not doing its part, and the VPA backs off.
//! A wave is stored on the VPA before it starts, so no restart or new leader can lose track of it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resource, Resources};
use podfit_disruption::BackOff;

use super::change::By;
use super::planner::Planner;
use super::shared::Claim;
use super::step::{Cause, Hold, Reason, changes};
use super::wave::{Outcome, Wave, WavePhase, totals};
use crate::size::Purpose;

/// For this long after a wave has worked, the next may be as large as the budget.
const TRUST: Duration = Duration::from_secs(10 * 60);
/// A pod that is not leaving this long after its wave began was never evicted, unless the API server has said that it was.
/// A watch that has gone silent is noticed sooner than this.
const EVICTION_SHOWS_WITHIN: Duration = Duration::from_secs(60);
/// How long a crashing pod may keep its StatefulSet from creating a replacement.
const ORDERED_PATIENCE: Duration = Duration::from_secs(45);
/// After this long, replacements that never came or never became Ready are no longer waited for.
const LONGEST_WAVE: Duration = Duration::from_secs(6 * 3600);
/// After this long, a replacement that has not come no longer holds room for itself.
const LONGEST_CLAIM: Duration = Duration::from_secs(15 * 60);
/// The most pods in a wave, which keeps its record far below the 256 KiB that an object's annotations may have.
const LARGEST_WAVE: u32 = 200;

impl<'a> Planner<'a> {
    /// Moves the VPA's wave on, by what its live pods show.
    pub(super) fn check_last_wave(&mut self, pods: &[&'a Arc<Pod>]) {
        let now = self.facts.now;
        let state = &mut self.plan.ledger;
        state.claims.clear();
        state.evictions.back_off.take_if(|back_off| back_off.is_forgotten(now));
        state.evictions.resize_back_off.take_if(|back_off| back_off.is_forgotten(now));
        let phase = std::mem::take(&mut state.evictions.phase);
        self.plan.ledger.evictions.phase = match phase {
            _ if phase.wave().is_some_and(|wave| elapsed(wave.at, now) >= LONGEST_WAVE) => WavePhase::Idle,
            WavePhase::Trusted { since } if elapsed(since, now) > TRUST => WavePhase::Idle,
            WavePhase::Idle | WavePhase::Trusted { .. } => phase,
            WavePhase::AwaitingReplacement(wave) => self.await_replacements(wave, pods),
            WavePhase::AwaitingReady(wave) => self.await_ready(wave, pods),
        };
    }

    fn await_replacements(&mut self, mut wave: Wave, pods: &[&'a Arc<Pod>]) -> WavePhase {
        let now = self.facts.now;
        let live = |uid: &str| pods.iter().find(|pod| *pod.meta.uid == *uid);
        if elapsed(wave.at, now) >= EVICTION_SHOWS_WITHIN {
            wave.evicted.retain(|(uid, _)| live(uid).is_none_or(|pod| self.facts.fleet.is_disrupted(pod, now)));
        }
        if wave.evicted.is_empty() {
            return WavePhase::Idle;
        }
        let new: Vec<_> = pods.iter().filter(|pod| wave.came_before(pod)).collect();
        if let Some(cause) = new.iter().find_map(|pod| self.not_sized(pod, &wave)) {
            let back_off = &mut self.plan.ledger.evictions.back_off;
            *back_off = Some(BackOff::after(back_off.as_ref(), cause.clone(), now));
            self.plan.outcome = Some(Outcome::NotSized(cause));
            return WavePhase::Idle;
        }
        let is_leaving = wave.evicted.iter().any(|(uid, _)| live(uid).is_some());
        if is_leaving && now < after(wave.at, EVICTION_SHOWS_WITHIN) {
            self.plan.wake_at(after(wave.at, EVICTION_SHOWS_WITHIN));
        }
        if is_leaving || !self.is_replaced(&wave, pods) {
            self.claim_room(&wave, new.len());
            return WavePhase::AwaitingReplacement(wave);
        }
        if new.is_empty() {
            return WavePhase::Idle;
        }
        self.plan.ledger.evictions.back_off = None;
        self.plan.outcome = Some(Outcome::Sized);
        self.await_ready(wave, pods)
    }

    fn await_ready(&self, wave: Wave, pods: &[&Arc<Pod>]) -> WavePhase {
        let is_starting = pods.iter().any(|pod| wave.came_before(pod) && pod.ready_since().is_none());
        if is_starting || !self.is_replaced(&wave, pods) {
            return WavePhase::AwaitingReady(wave);
        }
        WavePhase::Trusted { since: self.facts.now }
    }

    /// A workload that has been scaled down meanwhile needs fewer replacements.
    fn is_replaced(&self, wave: &Wave, pods: &[&Arc<Pod>]) -> bool {
        let replicas = self.sizer.space.workload(&self.sizer.target).and_then(|workload| workload.replicas);
        let wanted = replicas.map_or(wave.live, |replicas| replicas.min(wave.live));
        pods.iter().filter(|pod| wave.came_before(pod)).count() >= wave.evicted.len() || pods.len() as u32 >= wanted
    }

    /// Tells the other VPAs' plans of the replacements that are still to come. A sibling stands in for a pod that has gone.
    fn claim_room(&mut self, wave: &Wave, arrived: usize) {
        if elapsed(wave.at, self.facts.now) > LONGEST_CLAIM {
            return;
        }
        let pods = &self.sizer.pods;
        for (uid, _) in wave.evicted.iter().skip(arrived) {
            let evicted = pods.iter().find(|pod| pod.meta.uid == *uid);
            let Some(pod) = evicted.or(pods.first()) else { return };
            let resources = self.replacement(pod).resources;
            self.plan.ledger.claims.push(Claim { pod: Arc::clone(pod), leaves: evicted.is_some(), resources });
        }
    }

    /// What is wrong with a replacement that lacks the size that was foreseen, and missed the webhook or will itself be due.
    fn not_sized(&self, pod: &Pod, wave: &Wave) -> Option<String> {
        let has = totals(pod, |index| pod.containers[index].spec);
        let has_no_limits = |foreseen: &Resources| foreseen.limits == ByResource::default();
        let is_as_foreseen =
            |foreseen: &Resources| *foreseen == has || (has_no_limits(foreseen) && foreseen.requests == has.requests);
        if wave.evicted.iter().any(|(_, foreseen)| is_as_foreseen(foreseen)) {
            return None;
        }
        let name = &pod.meta.name;
        if self.sizer.restores() {
            let is_sized = pod.long_running().any(|container| container.spec != *container.original());
            return is_sized
                .then(|| format!("the webhook sized the replacement {name}, though pods are being restored"));
        }
        let mut size = self.sizer.size(pod, Purpose::Replace);
        // After a kill the webhook gives more memory than is foreseen.
        size.sized.retain(|&(index, resource)| {
            let container = &pod.containers[index];
            let (has, foreseen) = (container.spec.request(resource), size.resources[index].request(resource));
            let killed_with = self.sizer.killed_with(&container.name).map(|killed| killed.request(resource));
            !(resource == Resource::Memory && has > foreseen && Some(has) == killed_with)
        });
        let differs = |&(index, r): &(usize, _)| size.resources[index].differs(r, &pod.containers[index].spec);
        let missed = !pod.seen_by_webhook && size.sized.iter().any(differs);
        let once_old = Pod { started: Some(Timestamp::UNIX_EPOCH), ..pod.clone() };
        (missed || self.due(&once_old, &size, By::Eviction).is_some())
            .then(|| format!("the replacement {name} was not sized ({})", changes(pod, &size.resources)))
    }

    /// Checks that no recent failure of the webhook stands against an eviction.
    pub(super) fn check_webhook(&mut self) -> Result<(), Hold> {
        let now = self.facts.now;
        if let Some(fault) = self.facts.webhook_fault {
            return Err(Reason::WebhookUnavailable.because(format!("the replacement would not be sized, as {fault}")));
        }
        if let Some(until) = self.facts.fleet.paused_in(self.sizer.vpa.ns(), now) {
            let cause = "the replacements of several workloads in a row were not sized";
            return Err(Reason::EvictionsPaused.because(format!("{cause}, so evictions pause until {until:.0}")));
        }
        Ok(())
    }

    pub(super) fn check_back_off(&mut self) -> Result<(), Hold> {
        let back_off = self.plan.ledger.evictions.back_off.as_ref().filter(|back_off| back_off.holds(self.facts.now));
        let Some(BackOff { until, cause, .. }) = back_off.cloned() else { return Ok(()) };
        self.plan.wake_at(until);
        Err(Reason::ReplacementNotSized.because(format!(
            "{cause}, so nothing is evicted until {until:.0}; check the webhook with kubectl podfit doctor"
        )))
    }

    /// Checks that one more eviction may join the wave that this plan opens.
    pub(super) fn check_wave_size(&mut self, pod: &Pod, cause: Cause) -> Result<(), Hold> {
        let full = self.budget.tolerated(pod).min(LARGEST_WAVE);
        let unready = pod.ready_since().is_none();
        let size = match &self.plan.ledger.evictions.phase {
            WavePhase::Idle => 1,
            WavePhase::Trusted { .. } => full,
            // A pod that is not Ready may be the very replacement that is waited for, and an urgent change cannot wait.
            WavePhase::AwaitingReady(_) if unready || cause.is_urgent() => full,
            WavePhase::AwaitingReady(_) => 0,
            WavePhase::AwaitingReplacement(wave) => {
                let blocks_replacements = unready && cause.is_urgent() && self.is_ordered(pod);
                u32::from(blocks_replacements && elapsed(wave.at, self.facts.now) >= ORDERED_PATIENCE)
            }
        };
        if self.evicted.len() as u32 >= size {
            return Err(
                Reason::AwaitingReplacement.because("the replacement of an evicted pod is not there and Ready yet")
            );
        }
        Ok(())
    }

    /// Records the evictions of this plan as a new wave.
    pub(super) fn open_wave(&mut self) {
        let pods = &self.sizer.pods;
        let Some(newest) = pods.iter().map(|pod| pod.meta.created).max() else { return };
        if self.evicted.is_empty() {
            return;
        }
        let foreseen = |claim: &Claim| (claim.pod.meta.uid.clone(), totals(&claim.pod, |index| claim.resources[index]));
        self.plan.ledger.evictions.phase = WavePhase::AwaitingReplacement(Wave {
            at: self.facts.now,
            evicted: self.evicted.iter().map(foreseen).collect(),
            live: pods.iter().filter(|pod| pod.is_live()).count() as u32,
            newest,
            known: pods.iter().filter(|pod| pod.meta.created == newest).map(|pod| pod.meta.uid.clone()).collect(),
        });
        self.plan.ledger.claims.append(&mut self.evicted);
    }
}
