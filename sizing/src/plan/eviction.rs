//! Whether evicting a pod is of use: its replacement must be sized, be admitted, fit, and not run out of memory.

use podfit_api::Resource;
use podfit_api::slim::Pod;

use super::budget::Disruption;
use super::due::Due;
use super::step::changes;
use super::{Case, Cause, Hold, Planner, Reason, Step};
use crate::size::headroom;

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
            Err(hold) => Err(Hold { message: format!("{change} waits: {}{fallback}", hold.message), ..hold }),
        }
    }

    fn clear_eviction(&mut self, case: &Case<'_>, due: &Due) -> Result<(), Hold> {
        let (pod, size) = (case.pod, &case.replacement);
        self.replaceable(pod)?;
        if due.cause != Cause::FailedCure {
            self.requirements_met(pod, size)?;
        }
        if !due.cause.is_cure() && pod.lasting().any(|container| container.before_boost.is_some()) {
            return Err(Reason::Starting.because("its start-up boost has not ended"));
        }
        if let Some(refusal) = &size.refusal {
            return Err(Reason::ReplacementRefused.because(format!("the replacement would be refused, as {refusal}")));
        }
        self.keeps_enough_memory(case)?;
        if !self.sizer.has_room_for_replacement(pod, &size.resources) {
            let cure = "add one, or set --largest-node-cpu and --largest-node-memory if a node autoscaler will";
            return Err(Reason::NoRoom.because(format!("no node has room for the replacement; {cure}")));
        }
        self.budget.enough_replicas(pod, Disruption::Eviction, due.cause)?;
        if let Some(fault) = self.facts.webhook_fault {
            return Err(Reason::WebhookUnavailable.because(format!("the replacement would not be sized, as {fault}")));
        }
        self.wave_has_room(pod, due.cause)?;
        self.charge(pod, Disruption::Eviction, due.cause)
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
    fn keeps_enough_memory(&mut self, case: &Case<'_>) -> Result<(), Hold> {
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
