//! Checking that evictions work.
//!
//! Evictions go in waves, and the first wave is one pod. The next waits until the replacements are there, have been sized,
//! and are Ready. If one comes back still due for the same change, the webhook is not doing its part, and the VPA backs off.
//! A wave is stored on the VPA before it starts, so no restart or new leader can lose track of it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::annotations::UPDATER_STATE;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{ByResource, Resource, Resources};
use serde::{Deserialize, Serialize};

use super::due::By;
use super::step::changes;
use super::{Case, Cause, Hold, Planner, Reason, Step};
use crate::size::Purpose;

const FIRST_BACK_OFF: Duration = Duration::from_secs(5 * 60);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(6 * 3600);
/// For this long after a wave has worked, the next may be as large as the budget.
const TRUST: Duration = Duration::from_secs(10 * 60);
/// A pod that is not leaving this long after its wave began was never evicted.
const EVICTION_SHOWS_WITHIN: Duration = Duration::from_secs(45);
/// The most pods in a wave, which keeps its record far below the 256 KiB that an object's annotations may have.
const LARGEST_WAVE: u32 = 200;

/// What the updater remembers about one VPA. It is stored as JSON in an annotation, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    #[serde(skip_serializing_if = "Option::is_none")]
    wave: Option<Wave>,
    /// When a wave last worked.
    #[serde(skip_serializing_if = "Option::is_none")]
    worked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    back_off: Option<BackOff>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wave {
    at: Timestamp,
    /// The UIDs of the evicted pods, each with the total requests that its replacement should have.
    evicted: Vec<(Box<str>, Resources)>,
    /// How many live pods there were.
    live: u32,
    /// When the newest pod was created, and the UIDs of those created in that second. Any later pod is a replacement. Both
    /// times are the API server's, so no two clocks are compared.
    newest: Timestamp,
    known: Vec<Box<str>>,
    /// Whether the replacements have come, and were sized.
    #[serde(default)]
    sized: bool,
}

impl Wave {
    fn came_before(&self, pod: &Pod) -> bool {
        pod.meta.created > self.newest || (pod.meta.created == self.newest && !self.known.contains(&pod.meta.uid))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BackOff {
    failures: u32,
    until: Timestamp,
    cause: String,
}

/// What came of a wave.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Sized,
    NotSized(String),
}

/// 5 minutes after the first failure in a row, doubling to 6 hours.
pub(super) fn back_off(failures: u32) -> Duration {
    (FIRST_BACK_OFF * (1 << failures.saturating_sub(1).min(7))).min(LONGEST_BACK_OFF)
}

impl Ledger {
    /// What is stored on the VPA. Removing the annotation ends a back-off.
    pub fn read(vpa: &Vpa) -> Self {
        let text = vpa.metadata.annotations.as_ref().and_then(|annotations| annotations.get(UPDATER_STATE));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The annotation's value, unless there is nothing to remember.
    pub fn annotation(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|_| *self != Self::default())
    }

    /// Whether a failed wave still keeps the VPA from evicting.
    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        self.back_off.as_ref().is_some_and(|back_off| now < back_off.until)
    }

    /// Ends a back-off at the user's word.
    pub fn pardon(&mut self) {
        self.back_off = None;
    }

    /// Whether replacements are being waited for.
    pub fn has_wave(&self) -> bool {
        self.wave.is_some()
    }

    /// Takes back an eviction that certainly did not happen.
    pub fn forget(&mut self, pod: &Pod) {
        self.wave.iter_mut().for_each(|wave| wave.evicted.retain(|(uid, _)| *uid != pod.meta.uid));
        self.wave.take_if(|wave| wave.evicted.is_empty());
    }
}

/// A pod's total requests.
fn requests(pod: &Pod, resources: impl Fn(usize) -> Resources) -> Resources {
    Resources { requests: ByResource::from_fn(|r| Some(pod.request_with(r, &resources))), ..Resources::default() }
}

impl Planner<'_> {
    /// Judges the last wave, if its replacements have come.
    pub(super) fn check_last_wave(&mut self, pods: &[&Arc<Pod>]) {
        let now = self.facts.now;
        self.plan.ledger.worked_at.take_if(|at| elapsed(*at, now) > TRUST);
        self.plan.ledger.back_off.take_if(|back_off| elapsed(back_off.until, now) > LONGEST_BACK_OFF);
        let Some(mut wave) = self.plan.ledger.wave.take().filter(|wave| elapsed(wave.at, now) < LONGEST_BACK_OFF)
        else {
            return;
        };
        let is_here = |uid: &str| pods.iter().any(|pod| *pod.meta.uid == *uid);
        if elapsed(wave.at, now) >= EVICTION_SHOWS_WITHIN {
            wave.evicted.retain(|(uid, _)| !is_here(uid));
        }
        if wave.evicted.is_empty() {
            return;
        }
        let new: Vec<_> = pods.iter().filter(|pod| wave.came_before(pod)).collect();
        if !wave.sized
            && let Some(cause) = new.iter().find_map(|pod| self.not_sized(pod, &wave))
        {
            return self.fail_wave(cause);
        }
        if wave.evicted.iter().any(|(uid, _)| is_here(uid)) {
            self.wake_at(after(wave.at, EVICTION_SHOWS_WITHIN));
            self.plan.ledger.wave = Some(wave);
            return;
        }

        // A workload that has been scaled down meanwhile replaces nothing.
        let replicas = self.sizer.space.workload(&self.sizer.target).and_then(|workload| workload.replicas);
        let wanted = replicas.map_or(wave.live, |replicas| replicas.min(wave.live));
        let replaced = new.len() >= wave.evicted.len() || pods.len() as u32 >= wanted;
        if replaced && !wave.sized && !new.is_empty() {
            wave.sized = true;
            self.plan.ledger.back_off = None;
            self.plan.outcome = Some(Outcome::Sized);
        }
        if !replaced || new.iter().any(|pod| pod.ready_since().is_none()) {
            self.plan.ledger.wave = Some(wave);
        } else if wave.sized {
            self.plan.ledger.worked_at = Some(now);
        }
    }

    fn fail_wave(&mut self, cause: String) {
        let failures = self.plan.ledger.back_off.as_ref().map_or(0, |back_off| back_off.failures).saturating_add(1);
        let back_off = BackOff { failures, until: after(self.facts.now, back_off(failures)), cause: cause.clone() };
        self.plan.ledger = Ledger { back_off: Some(back_off), ..Ledger::default() };
        self.plan.outcome = Some(Outcome::NotSized(cause));
    }

    /// What is wrong with a replacement that lacks the size that was foreseen, and missed the webhook or will itself be due.
    fn not_sized(&self, pod: &Pod, wave: &Wave) -> Option<String> {
        let has = requests(pod, |index| pod.containers[index].spec);
        if wave.evicted.iter().any(|(_, foreseen)| *foreseen == has) {
            return None;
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
            .then(|| format!("the replacement {} was not sized ({})", pod.meta.name, changes(pod, &size.resources)))
    }

    /// Whether one more eviction may join the wave that this plan opens.
    pub(super) fn wave_has_room(&mut self, pod: &Pod, cause: Cause) -> Result<(), Hold> {
        let now = self.facts.now;
        if let Some(back_off) = self.plan.ledger.back_off.clone().filter(|back_off| now < back_off.until) {
            self.wake_at(back_off.until);
            return Err(Reason::ReplacementNotSized.because(format!(
                "{}, so nothing is evicted until {:.0}; check the webhook with kubectl podfit doctor",
                back_off.cause, back_off.until
            )));
        }
        if let Some(until) = self.facts.fleet.paused_until(now) {
            let cause = "the replacements of several workloads in a row were not sized";
            return Err(Reason::EvictionsPaused.because(format!("{cause}, so all evictions pause until {until:.0}")));
        }
        if self.evictions >= self.wave_size(pod, cause) {
            return Err(
                Reason::AwaitingReplacement.because("the replacement of an evicted pod is not there and Ready yet")
            );
        }
        Ok(())
    }

    /// How many pods a wave that takes in this one may have.
    fn wave_size(&mut self, pod: &Pod, cause: Cause) -> u32 {
        let group = self.budget.group(pod);
        let full = self.budget.tolerated(group).min(LARGEST_WAVE);
        let Some(last) = &self.plan.ledger.wave else {
            return if self.plan.ledger.worked_at.is_some() { full } else { 1 };
        };
        let unready = pod.ready_since().is_none();
        if last.sized && (unready || cause.is_cure()) {
            // A pod that is not Ready may be the very replacement that is waited for, and a cure cannot wait.
            return full;
        }
        // The replacements may never come while this pod crashes.
        let in_their_way = unready && cause.is_cure() && self.is_ordered(pod);
        u32::from(in_their_way && elapsed(last.at, self.facts.now) >= EVICTION_SHOWS_WITHIN)
    }

    /// Records the evictions of this plan as a new wave.
    pub(super) fn open_wave(&mut self, cases: &[Case<'_>]) {
        let evicted = cases.iter().zip(&self.plan.steps).filter(|(_, (_, step))| matches!(step, Step::Evict { .. }));
        let evicted =
            evicted.map(|(case, _)| (case.pod.meta.uid.clone(), requests(case.pod, |i| case.replacement.resources[i])));
        let evicted: Vec<_> = evicted.collect();
        let pods = &self.sizer.pods;
        let Some(newest) = pods.iter().map(|pod| pod.meta.created).max().filter(|_| !evicted.is_empty()) else {
            return;
        };
        let known = pods.iter().filter(|pod| pod.meta.created == newest).map(|pod| pod.meta.uid.clone()).collect();
        let live = pods.iter().filter(|pod| pod.is_live()).count() as u32;
        self.plan.ledger.wave = Some(Wave { at: self.facts.now, evicted, live, newest, known, sized: false });
    }
}
