//! Whether evicting a pod is of use: its replacement must be sized, be admitted, fit, and not run out of memory.

use podfit_api::Resource;
use podfit_api::slim::Pod;

use super::budget::Disruption;
use super::due::Due;
use super::step::changes;
use super::{Case, Cause, Hold, Planner, Reason, Step};
use crate::size::{headroom, recent_kill};

impl Planner<'_> {
    /// `obstacle` is why it is not resized in place, in a mode that would.
    pub(super) fn evict(&mut self, case: &Case<'_>, due: &Due, obstacle: Option<&str>) -> Result<Step, Hold> {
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

    fn clear_eviction(&mut self, case: &Case<'_>, due: &Due) -> Result<(), Hold> {
        let (pod, size) = (case.pod, &case.replacement);
        self.replaceable(pod)?;
        if due.cause != Cause::FailedCure {
            self.requirements_met(pod, size)?;
        }
        if !due.cause.is_cure() && pod.long_running().any(|container| container.before_boost.is_some()) {
            return Err(Reason::Starting.because("its start-up boost has not ended"));
        }
        if let Some(refusal) = &size.refusal {
            return Err(Reason::ReplacementRefused.because(format!("the replacement would be refused, as {refusal}")));
        }
        self.budget.enough_replicas(pod, Disruption::Eviction, due.cause)?;
        self.keeps_enough_memory(case, due.cause)?;
        let Some(room) = self.sizer.room_for_replacement(pod, &size.resources, &self.claims) else {
            let cure = "add one, or set --largest-node-cpu and --largest-node-memory if a node autoscaler will";
            return Err(Reason::NoRoom.because(format!("no node has room for the replacement; {cure}")));
        };
        if let Some(fault) = self.facts.webhook_fault {
            return Err(Reason::WebhookUnavailable.because(format!("the replacement would not be sized, as {fault}")));
        }
        self.wave_has_room(pod, due.cause)?;
        if let Some(earlier) = self.unready_predecessor(pod) {
            let rule = format!("its StatefulSet would not replace it until {} is Ready", earlier.meta.name);
            return Err(Reason::TooFewReady.because(rule));
        }
        self.charge(pod, Disruption::Eviction, due.cause)?;
        self.claims.add(pod, room);
        self.evictions += 1;
        Ok(())
    }

    /// Whether the pod's controller creates a pod only while all those before it are Ready.
    pub(super) fn is_ordered(&self, pod: &Pod) -> bool {
        let controller = pod.meta.owner.as_ref().and_then(|owner| self.sizer.space.workload(owner));
        controller.is_some_and(|controller| controller.ordered)
    }

    /// The first pod that such a controller would wait for before it replaced this one.
    fn unready_predecessor(&self, pod: &Pod) -> Option<&Pod> {
        let owner = pod.meta.owner.as_ref().filter(|_| self.is_ordered(pod))?;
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
            Some(owner) if &*owner.kind == "Job" || pod.traits.runs_to_completion => {
                "it runs to completion, and its work would be lost"
            }
            Some(_) if leaving => "its controller is being deleted",
            Some(_) => return Ok(()),
        };
        Err(Reason::NeverEvicted.because(format!("{never}; it is never evicted")))
    }

    /// A replacement with less memory is held to the same rules as a resize to less.
    fn keeps_enough_memory(&mut self, case: &Case<'_>, cause: Cause) -> Result<(), Hold> {
        const MEMORY: Resource = Resource::Memory;
        let (pod, size) = (case.pod, &case.replacement);
        for &(index, _) in size.sized.iter().filter(|(_, resource)| *resource == MEMORY) {
            let (container, new) = (&pod.containers[index], &size.resources[index]);
            let (name, old) = (&container.name, container.current());
            let lower_limit = new.limit(MEMORY).filter(|limit| old.limit(MEMORY).is_none_or(|old| *limit < old));
            if lower_limit.is_none() && new.request(MEMORY) >= old.request(MEMORY) {
                continue;
            }
            if let Some(killed) = self.sizer.killed_with(name)
                && (new.request(MEMORY) < killed.request(MEMORY)
                    || lower_limit.is_some_and(|new| Some(new) < killed.limit(MEMORY)))
            {
                let had = killed.readable(MEMORY);
                return Err(Reason::RecentOomKill.because(format!("{name} was OOM-killed with {had} in the last day")));
            }
            let Some(limit) = lower_limit else { continue };
            if self.sizer.doubts_history() {
                let rule = "no memory limit is lowered on under a day of history, unless podfit.io/observe-for is set";
                return Err(Reason::LowConfidence.because(rule));
            }
            let Some(usage) = self.usage(pod, container) else {
                // A pod in a crash loop has no sample, so its cure cannot wait for one of its other containers.
                if cause.is_cure() && pod.ready_since().is_none() && recent_kill(container, self.facts.now).is_none() {
                    continue;
                }
                self.plan.wants_usage = true;
                return Err(Reason::NoFreshUsage.because("a memory limit is lowered only on a fresh usage sample"));
            };
            if limit < headroom(usage) {
                return Err(
                    Reason::MemoryInUse.because(format!("the limit would be under 15% above what {name} uses now"))
                );
            }
        }
        Ok(())
    }
}
