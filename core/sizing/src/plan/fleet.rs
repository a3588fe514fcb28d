//! What the plans of all VPAs share.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;

use super::ledger::back_off;
use super::{Outcome, Step};
use crate::UpdateSettings;

/// When the waves of so many VPAs fail in a row, the fault is not one workload's.
const FAILURES_TO_PAUSE: usize = 3;
/// The longest that a watch is waited for to show the result of a call.
const ECHO: Duration = Duration::from_secs(30);
/// The longest wait before a call that keeps failing is made again, and the same for one that answers an OOM kill.
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);
const LONGEST_CURE_RETRY: Duration = Duration::from_secs(30);

/// The rate limit, the pause of all evictions, and the pods whose latest change the world does not show yet.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    /// When every disruption so far will have been paid for, at the allowed rate.
    paid_until: Timestamp,
    /// The VPAs, as `namespace/name`, whose waves have failed since one last worked or a pause began.
    failing: HashSet<String>,
    pauses_in_a_row: u32,
    paused_until: Timestamp,
    /// By pod UID.
    awaited: HashMap<Box<str>, Awaited>,
    /// By pod UID: when its last call failed, and the wait that followed.
    retries: HashMap<Box<str>, (Timestamp, Duration)>,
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
    /// The call failed, so nothing will show. Only an OOM kill after this one ends the wait early.
    Nothing {
        last_kill: Option<Timestamp>,
    },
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

    pub fn succeeded(&mut self, pod: &Pod) {
        self.retries.remove(&pod.meta.uid);
    }

    /// Notes that a step certainly did not happen, and returns how long the pod is left alone: `least` at first, and twice
    /// as long with each failure in a row, so that calls that never work do not use up the rate limit.
    pub fn failed(&mut self, pod: &Pod, step: &Step, least: Duration, now: Timestamp) -> Duration {
        let doubled = self.retries.get(&pod.meta.uid).map_or(Duration::ZERO, |(_, wait)| *wait * 2);
        let wait = least.max(doubled).min(if step.is_cure() { LONGEST_CURE_RETRY } else { LONGEST_RETRY });
        self.retries.insert(pod.meta.uid.clone(), (now, wait));
        let echo = Echo::Nothing { last_kill: last_kill(pod) };
        self.awaited
            .insert(pod.meta.uid.clone(), Awaited { since: now, until: after(now, wait), disrupted: false, echo });
        wait
    }

    /// Counts the outcome of a VPA's wave toward the pause of all evictions.
    pub fn record(&mut self, vpa: &Vpa, outcome: &Outcome, now: Timestamp) {
        match outcome {
            Outcome::Sized => (self.failing, self.pauses_in_a_row) = (HashSet::new(), 0),
            // Waves that were under way when the pause began do not lengthen it.
            Outcome::NotSized(_) if self.paused_until(now).is_some() => {}
            Outcome::NotSized(_) => {
                self.failing.insert(format!("{}/{}", vpa.ns(), vpa.name()));
                if self.failing.len() >= FAILURES_TO_PAUSE {
                    self.failing.clear();
                    self.pauses_in_a_row = self.pauses_in_a_row.saturating_add(1);
                    self.paused_until = after(now, back_off(self.pauses_in_a_row));
                }
            }
        }
    }

    /// Forgets the pods that are no longer waited for, and any debt that only a clock stepping back can explain.
    pub fn sweep(&mut self, update: &UpdateSettings, now: Timestamp) {
        let most = gap(update).unwrap_or_default().saturating_mul(update.eviction_rate_burst.max(1).saturating_mul(2));
        self.paid_until = self.paid_until.min(after(now, most));
        self.awaited.retain(|_, awaited| (awaited.since..awaited.until).contains(&now));
        self.retries.retain(|_, (failed_at, _)| elapsed(*failed_at, now) < 2 * LONGEST_RETRY);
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
            Echo::Nothing { last_kill: known } => last_kill(pod) == *known,
        })
    }
}

fn last_kill(pod: &Pod) -> Option<Timestamp> {
    pod.long_running().filter_map(|container| Some(container.oom_kill.as_ref()?.at)).max()
}

/// The time that one disruption takes to pay for; `None` with no limit.
fn gap(update: &UpdateSettings) -> Option<Duration> {
    Duration::try_from_secs_f64(1.0 / update.eviction_rate_limit).ok()
}
