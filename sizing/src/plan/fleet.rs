//! What the plans of all VPAs share.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Pod;

use super::ledger::back_off;
use super::{Outcome, Step};
use crate::UpdateSettings;

/// So many failed waves in a row mean that the fault is not one workload's.
const FAILURES_TO_PAUSE: u32 = 3;
/// The longest that a watch is waited for to show the result of a call.
const ECHO: Duration = Duration::from_secs(30);

/// The rate limit, the pause of all evictions, and the pods whose latest change the world does not show yet.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// When every disruption so far will have been paid for, at the allowed rate.
    paid_until: Timestamp,
    failures_in_a_row: u32,
    paused_until: Timestamp,
    /// By pod UID.
    awaited: HashMap<Box<str>, Awaited>,
}

#[derive(Clone, Debug)]
struct Awaited {
    since: Timestamp,
    until: Timestamp,
    disrupted: bool,
    echo: Echo,
}

/// What the world will show once it has caught up.
#[derive(Clone, Debug)]
enum Echo {
    Leaving,
    Spec(Vec<podfit_api::Resources>),
    AnyChange(Box<str>),
    Nothing,
}

impl Fleet {
    /// Notes a step, before the call that makes it.
    pub fn begin(&mut self, pod: &Pod, step: &Step, update: &UpdateSettings, now: Timestamp) {
        let echo = match step {
            Step::Evict { .. } => Echo::Leaving,
            Step::Resize { resources, .. } => Echo::Spec(resources.clone()),
            Step::Mark(_) => Echo::AnyChange(pod.meta.resource_version.clone()),
            Step::Settled | Step::InProgress | Step::Hold(_) => return,
        };
        if let Some(gap) = gap(update).filter(|_| step.disrupts()) {
            self.paid_until = after(self.paid_until.max(now), gap);
        }
        let awaited = Awaited { since: now, until: after(now, ECHO), disrupted: step.disrupts(), echo };
        self.awaited.insert(pod.meta.uid.clone(), awaited);
    }

    /// Notes that a step certainly did not happen, and leaves the pod alone for `pause`.
    pub fn failed(&mut self, pod: &Pod, pause: Duration, now: Timestamp) {
        let awaited = Awaited { since: now, until: after(now, pause), disrupted: false, echo: Echo::Nothing };
        self.awaited.insert(pod.meta.uid.clone(), awaited);
    }

    /// Counts a wave's outcome toward the pause of all evictions.
    pub fn record(&mut self, outcome: &Outcome, now: Timestamp) {
        self.failures_in_a_row = if *outcome == Outcome::Sized { 0 } else { self.failures_in_a_row.saturating_add(1) };
        // Waves that were under way when the pause began do not lengthen it.
        if self.failures_in_a_row >= FAILURES_TO_PAUSE && self.paused_until(now).is_none() {
            self.paused_until = after(now, back_off(self.failures_in_a_row / FAILURES_TO_PAUSE));
        }
    }

    /// Forgets the pods that are no longer waited for, and any debt that only a clock stepping back can explain.
    pub fn sweep(&mut self, update: &UpdateSettings, now: Timestamp) {
        let most = gap(update).unwrap_or_default().saturating_mul(update.eviction_rate_burst.max(1).saturating_mul(2));
        self.paid_until = self.paid_until.min(after(now, most));
        self.awaited.retain(|_, awaited| (awaited.since..awaited.until).contains(&now));
    }

    pub fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        Some(self.paused_until).filter(|until| *until > now)
    }

    /// When the next disruption may go, if not now, after `planned` others. A cure may draw a second burst.
    pub(super) fn next_turn(
        &self,
        update: &UpdateSettings,
        planned: u32,
        cure: bool,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let gap = gap(update)?;
        let credit = gap.saturating_mul(update.eviction_rate_burst.max(1).saturating_mul(if cure { 2 } else { 1 }));
        let owed = elapsed(now, self.paid_until.max(now)).saturating_add(gap.saturating_mul(planned + 1));
        (owed > credit).then(|| after(now, owed - credit))
    }

    pub(super) fn is_awaiting(&self, pod: &Pod, now: Timestamp) -> bool {
        self.awaiting(pod, now).is_some()
    }

    pub(super) fn is_disrupted(&self, pod: &Pod, now: Timestamp) -> bool {
        self.awaiting(pod, now).is_some_and(|awaited| awaited.disrupted)
    }

    fn awaiting(&self, pod: &Pod, now: Timestamp) -> Option<&Awaited> {
        self.awaited.get(&pod.meta.uid).filter(|awaited| now < awaited.until).filter(|awaited| match &awaited.echo {
            Echo::Leaving => pod.is_live(),
            Echo::Spec(resources) => pod.containers.iter().map(|container| &container.spec).ne(resources),
            Echo::AnyChange(version) => pod.meta.resource_version == *version,
            Echo::Nothing => true,
        })
    }
}

/// The time that one disruption takes to pay for; `None` with no limit.
fn gap(update: &UpdateSettings) -> Option<Duration> {
    Duration::try_from_secs_f64(1.0 / update.eviction_rate_limit).ok()
}
