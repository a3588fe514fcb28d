//! Whether evicting a pod is of use: its replacement must be sized, be admitted, fit, and not run out of memory.

use std::sync::Arc;

use podfit_api::slim::Pod;
use podfit_api::{Resource, annotations};
use podfit_disruption::Disruption;
use podfit_world::Kind;

use super::change::Due;
use super::planner::{Case, Planner};
use super::shared::Claim;
use super::step::{Cause, Hold, Reason, Step, changes, protection};
use crate::size::{Cap, Subject, Turn, recent_kill};
use crate::trial::is_below;

impl<'a> Planner<'a> {
    /// `obstacle` is why it is not resized in place, in a mode that would.
    pub(super) fn evict(&mut self, case: &Case<'a>, due: &Due, obstacle: Option<&str>) -> Result<Step, Hold> {
        let change = changes(case.pod, &case.replacement.resources);
        let fallback =
            obstacle.map(|obstacle| format!("; it cannot be resized in place, as {obstacle}")).unwrap_or_default();
        match self.clear_eviction(case, due) {
            Ok(()) => {
                let message = format!("{change}, because {}{fallback}", due.why);
                Ok(Step::Evict { cause: due.cause, fallback: obstacle.is_some(), message })
            }
            Err(hold) => Err(hold.reason.because(hold.message + &fallback).of(&change)),
        }
    }

    fn clear_eviction(&mut self, case: &Case<'a>, due: &Due) -> Result<(), Hold> {
        let (pod, size) = (case.pod, &case.replacement);
        self.replaceable(pod)?;
        self.requirements_met(pod, size, due.cause)?;
        let is_boosted = pod.long_running().any(|container| container.before_boost.is_some());
        if is_boosted && !due.cause.is_urgent() && due.cause != Cause::Restore {
            return Err(Reason::Starting.because("its start-up boost has not ended"));
        }
        self.check_current(|kind| matches!(kind, Kind::Node | Kind::LimitRange | Kind::Quota))?;
        if let Some(refusal) = &size.refusal {
            return Err(Reason::ReplacementRefused.because(format!("the replacement would be refused, as {refusal}")));
        }
        self.check_min_replicas(pod, Disruption::Eviction, due.cause)?;
        self.check_protections(case, due.cause)?;
        self.check_trial(case, due)?;
        self.check_not_draining(pod)?;
        // A node is asked for only if nothing else would stand in the way when it has come.
        let room = match self.check_room(case, due.cause) {
            Err(hold) if hold.reason != Reason::AwaitingNode => return Err(hold),
            room => room,
        };
        if !self.is_repaired_by_template(case, due.cause) {
            self.check_back_off()?;
            if due.cause != Cause::Restore {
                self.check_webhook()?;
            }
        }
        if room.is_err() {
            self.check_permitted(pod, Disruption::Eviction, due.cause)?;
        }
        let node = room?;
        self.check_wave_size(pod, due.cause)?;
        if let Some(earlier) = self.unready_predecessor(pod) {
            let rule = format!("its StatefulSet would not replace it until {} is Ready", earlier.meta.name);
            return Err(Reason::TooFewReady.because(rule));
        }
        self.charge(pod, Disruption::Eviction, due.cause)?;
        let claim = Claim { pod: Arc::clone(pod), leaves: true, resources: size.resources.clone() };
        self.take_room(&claim, node);
        self.evicted.push(claim);
        Ok(())
    }

    /// Whether the pod is better off even if its replacement is not sized. That is not believed of a pod that is itself such
    /// a replacement, or a webhook that ignores the rollback would cause a loop.
    fn is_repaired_by_template(&self, case: &Case<'_>, cause: Cause) -> bool {
        cause == Cause::RolledBack
            && case.pod.long_running().all(|container| {
                let record = self.sizer.record(case.pod, container);
                !is_below(&record.template, &record.floor())
                    && record.failures.iter().all(|failure| case.pod.meta.created < failure.at)
            })
    }

    /// Whether the pod's controller creates a pod only while all those before it are Ready.
    pub(super) fn is_ordered(&self, pod: &Pod) -> bool {
        let controller = pod.meta.owner.as_ref().and_then(|owner| self.sizer.space.workload(owner));
        controller.is_some_and(|controller| controller.ordered)
    }

    /// The first pod that such a controller would wait for before it replaced this one.
    fn unready_predecessor(&self, pod: &Pod) -> Option<&Pod> {
        if !self.is_ordered(pod) {
            return None;
        }
        let owner = pod.meta.owner.as_ref()?;
        let ordinal = |pod: &Pod| pod.meta.name.rsplit_once('-').and_then(|(_, number)| number.parse::<u32>().ok());
        let siblings = self.sizer.space.pods_of(owner).into_iter().map(|sibling| &**sibling);
        let unready = siblings.filter(|sibling| sibling.ready_since().is_none() && ordinal(sibling) < ordinal(pod));
        unready.min_by_key(|sibling| ordinal(sibling))
    }

    fn replaceable(&self, pod: &Pod) -> Result<(), Hold> {
        let space = self.sizer.space;
        let leaving =
            space.owners(pod).any(|owner| space.workload(owner).is_some_and(|workload| workload.meta.deleting));
        let never = match &pod.meta.owner {
            _ if pod.traits.mirror => "it is a static pod",
            _ if &*self.sizer.target.kind == "Pod" => {
                "the VPA targets this very pod, so nothing would size a replacement"
            }
            None => "no controller would replace it",
            Some(_) if pod.runs_to_completion() => "it runs to completion, and its work would be lost",
            Some(_) if pod.meta.labels.get(annotations::SKIP_WEBHOOK).is_some() && !self.sizer.restores() => {
                "it has the label podfit.io/skip-webhook, so nothing would size a replacement"
            }
            Some(_) if leaving => "its controller is being deleted",
            Some(_) => return Ok(()),
        };
        Err(Reason::NeverEvicted.because(format!("{never}; it is never evicted")))
    }

    /// A smaller replacement is held to the same rules as a resize to less.
    pub(super) fn check_protections(&mut self, case: &Case<'_>, cause: Cause) -> Result<(), Hold> {
        case.replacement
            .sized
            .iter()
            .try_for_each(|&(index, resource)| self.check_protection(case, index, resource, cause))
    }

    /// The same for one resource of one container.
    pub(super) fn check_protection(
        &mut self,
        case: &Case<'_>,
        index: usize,
        resource: Resource,
        cause: Cause,
    ) -> Result<(), Hold> {
        let (pod, new) = (case.pod, &case.replacement.resources[index]);
        let container = &pod.containers[index];
        let old = container.current();
        let lowers_limit = new.limit(resource).is_some_and(|new| old.limit(resource).is_none_or(|old| new < old));
        if pod.node.is_none() || (!lowers_limit && new.request(resource) >= old.request(resource)) {
            return Ok(());
        }
        let subject = Subject::Running { usage: self.facts.memory_use(pod, container), turn: Turn::Follows };
        for floor in self.sizer.floors(pod, container, resource, subject) {
            let Some(reason) = protection(floor.cap) else { continue };
            if !floor.is_above(new, resource) {
                continue;
            }
            // A broken pod has no sample, so its repair cannot wait for one. Nor does it have anything to lose by less CPU.
            let is_repair = cause.is_urgent() && pod.ready_since().is_none();
            let is_unsampled = floor.cap == Cap::NoFreshUsage && recent_kill(container, self.facts.now).is_none();
            if is_repair && (is_unsampled || resource == Resource::Cpu) {
                continue;
            }
            self.plan.wants_usage |= floor.cap == Cap::NoFreshUsage;
            return Err(reason.because(format!("{}: {}", container.name, floor.rule)));
        }
        Ok(())
    }
}
