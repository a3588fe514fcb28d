//! The planner's part in trials: choosing the one pod that goes first, and following a rollback up.

use std::sync::Arc;
use std::time::Duration;

use podfit_api::duration::{after, elapsed, readable};
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::UpdateMode;
use podfit_api::{ByResource, Resource, Resources};

use super::change::Due;
use super::planner::{Case, Planner};
use super::step::{Cause, Hold, Reason, Step};
use crate::size::{Cap, Size};
use crate::trial::{Finding, Member, Review, Trial, failed_again, lowers_limit, unready_since};

/// After a change to what new pods get, an eviction waits this long for the webhook's watch to bring it.
pub(super) const WEBHOOK_LAG: Duration = Duration::from_secs(1);
/// How long a rolled-back container may wait for its next start. The kubelet's back-off can last for 5 minutes.
const RESTART_PATIENCE: Duration = Duration::from_secs(20);
/// After this long, a pod's trouble no longer counts as a rollback that has not taken effect.
const ROLLBACK_MEMORY: Duration = Duration::from_secs(3600);

impl<'a> Planner<'a> {
    /// `pods` includes those that have finished, and has the oldest first.
    pub(super) fn review_trials(&mut self, pods: &[&Arc<Pod>]) {
        if self.sizer.mode() == UpdateMode::Off || self.sizer.restores() {
            return;
        }
        let (sizer, now) = (&self.sizer, self.facts.now);
        let members = pods.iter().flat_map(|pod| {
            let sized = pod.long_running().filter(|it| !it.injected && !sizer.vpa.policy(&it.name).is_off());
            sized.map(|container| {
                let template = sizer.template(pod, container);
                let follows_load = sizer.baselines.get(&container.name, Resource::Cpu).is_some();
                Member::new(pod, container, template, sizer.wanted(container, template), follows_load)
            })
        });
        let members = members.collect();
        let mut review = Review {
            now,
            trial_period: self.update.trial_period,
            at_cpu_limit: &|pod, container| self.facts.fleet.at_cpu_limit(pod, container, now),
            findings: Vec::new(),
            wake: None,
            cpu_interval: None,
        };
        review.run(&mut self.sizer.known, members);
        let rollbacks = review.findings.iter().filter(|finding| matches!(finding, Finding::Harm { .. })).count();
        self.plan.ledger.tally.rollbacks += rollbacks as u64;
        self.plan.findings = review.findings;
        self.plan.cpu_interval = review.cpu_interval;
        self.plan.wake = review.wake;
    }

    /// Whether a resize of this pod may begin a trial. A workload has one trial at a time.
    pub(super) fn may_lead_trial(&self, case: &Case<'_>) -> bool {
        case.in_place.as_ref().is_some_and(|(size, _)| size.has_note(Cap::OnTrial))
            && case.pod.ready_since().is_some()
            && !case.pod.is_resizing()
            && self.sizer.known.trials().next().is_none()
            && !self.awaits_new_pod()
    }

    /// Whether the workload is about to create a pod. That pod will be a trial, so no other may become one.
    fn awaits_new_pod(&self) -> bool {
        let replicas = self.sizer.space.workload(&self.sizer.target).and_then(|workload| workload.replicas);
        replicas > Some(self.sizer.pods.iter().filter(|pod| pod.is_live()).count() as u32)
    }

    /// Whether these limits have yet to pass a trial. A cut that a LimitRange demands needs none.
    fn needs_trial(&self, pod: &Pod, container: &Container, size: &Resources) -> bool {
        let passed = self.sizer.record(pod, container).passed();
        let allowed =
            |r| passed.limit(r).map(|limit| self.sizer.highest_limit(r).map_or(limit, |most| limit.min(most)));
        let passed = Resources { limits: ByResource::from_fn(allowed), ..Resources::default() };
        !self.update.trial_period.is_zero() && !self.sizer.restores() && lowers_limit(size, &passed)
    }

    /// Records the trial that this step begins, if it begins one.
    pub(super) fn open_trial(&mut self, case: &Case<'_>, step: &Step) {
        let (resources, by_eviction) = match step {
            Step::Resize { resources, .. } => (resources, false),
            Step::Evict { .. } => (&case.replacement.resources, true),
            _ => return,
        };
        for (container, size) in case.pod.containers.iter().zip(resources) {
            let position = self.sizer.known.position(container, &self.sizer.template(case.pod, container));
            if let Some(position) = position
                && self.needs_trial(case.pod, container, size)
            {
                let limits = Resources { limits: size.limits, ..Resources::default() };
                let trial = Trial { limits, since: self.facts.now, pod: None, by_eviction };
                self.sizer.known.records[position].trial.get_or_insert(trial);
            }
        }
    }

    /// Checks that an eviction does not put a second pod on trial, and is not soon followed by another of the same pod.
    pub(super) fn check_trial(&mut self, case: &Case<'_>, due: &Due) -> Result<(), Hold> {
        let (pod, now) = (case.pod, self.facts.now);
        let newest_failure = self.sizer.known.failures().map(|(_, failure)| failure.at).max();
        if let Some(told) = newest_failure.map(|at| after(at, WEBHOOK_LAG)).filter(|told| now < *told) {
            self.plan.wake_at(told);
            return Err(Reason::OnTrial.because("the webhook is being told of the size that failed"));
        }
        self.check_turn(pod, &case.replacement, due)
    }

    /// A change that stops a container waits for the trial of another pod, so that it is made only once.
    pub(super) fn check_turn(&self, pod: &Pod, size: &Size, due: &Due) -> Result<(), Hold> {
        let mut sizes = pod.containers.iter().zip(&size.resources);
        let is_affected = size.has_note(Cap::OnTrial) || sizes.any(|(it, size)| self.needs_trial(pod, it, size));
        if !is_affected || due.cause.is_urgent() {
            return Ok(());
        }
        let trial = self.sizer.known.trials().next().map(|(_, trial)| trial);
        let on_trial = trial.and_then(|trial| trial.pod.as_ref());
        if (trial.is_none() && !self.awaits_new_pod()) || (due.grows && on_trial.is_some()) {
            return Ok(());
        }
        let tried_by = on_trial.map_or("another pod".into(), |pod| format!("pod {pod}"));
        let period = readable(self.update.trial_period);
        Err(Reason::OnTrial.because(format!("{tried_by} must first stay healthy with a lower limit for {period}")))
    }

    /// A rollback in place may not reach a container that had stopped: the pod's cgroup can keep the smaller size, and the
    /// kubelet can wait for minutes before the next start. Such a pod is replaced.
    pub(super) fn verify_rollback(&mut self, case: &Case<'a>) -> Option<Step> {
        let (pod, now) = (case.pod, self.facts.now);
        let resize = pod.last_resize.as_ref().filter(|it| it.rollback && elapsed(it.at, now) < ROLLBACK_MEMORY)?;
        let has_failure = self.sizer.known.failures().next().is_some();
        if !has_failure || unready_since(pod)? > resize.at || pod.is_resizing() {
            return None;
        }
        let was_stopped =
            |container: &&Container| resize.containers.get(&*container.name).is_some_and(|then| then.stopped);
        let container = pod.long_running().find(was_stopped)?;
        let name = &container.name;
        let why = if failed_again(pod, container).is_some() {
            format!("{name} failed again after a rollback, which may not have reached the pod's cgroup")
        } else if container.running_since.is_some() || !self.sizer.mode().evicts() {
            return None;
        } else if elapsed(resize.at, now) >= RESTART_PATIENCE {
            format!("{name} is rolled back, but the kubelet waits before it starts it again")
        } else {
            self.plan.wake_at(after(resize.at, RESTART_PATIENCE));
            return None;
        };
        Some(self.replace_broken(case, Due::urgent(Cause::RolledBack, why)))
    }
}
