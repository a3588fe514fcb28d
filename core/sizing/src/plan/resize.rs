//! Resizing a pod where it runs, and what follows when that cannot be done.

use std::sync::Arc;
use std::time::Duration;

use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, Phase, Pod, ResizeState};
use podfit_api::{Resource, annotations};
use podfit_disruption::{BackOff, Disruption};

use super::change::{By, Due, Extent};
use super::planner::{Case, Planner};
use super::step::{Hold, Marks, Reason, Step, changes, protection};
use crate::size::{Cap, InPlace, Purpose, Size, Turn, recent_kill};
use crate::trial::is_below;

/// An urgent resize does not wait for a back-off, but it is not repeated sooner than this after it was reverted.
const URGENT_REVERT_WAIT: Duration = Duration::from_secs(60);

impl<'a> Planner<'a> {
    /// The pod's size in place. CPU that is still boosted stays as it is, unless it is rolled back.
    ///
    /// The adaptive model changes CPU many times a day. If changing memory takes a restart, memory changes only when it is
    /// due itself.
    pub(super) fn resized(&self, pod: &Pod, extent: Extent, turn: Turn) -> Size {
        let usage = |container: &Container| self.facts.memory_use(pod, container);
        let keep_memory_limits = extent != Extent::Whole;
        let size = |moves: &dyn Fn(&Container, Resource) -> bool| {
            self.sizer.size_in_turn(pod, Purpose::Resize(InPlace { usage: &usage, moves, keep_memory_limits }), turn)
        };
        let is_rolled_back = |container: &Container, resource| {
            let record = self.sizer.record(pod, container);
            record.failures.iter().any(|it| it.resource == resource && is_below(container.current(), &it.back_to))
        };
        if extent == Extent::Urgent {
            let killed = |container: &Container| recent_kill(container, self.facts.now).is_some();
            return size(&|container, r| (r == Resource::Memory && killed(container)) || is_rolled_back(container, r));
        }
        let is_costly = |container: &Container| container.restarts_on.memory && !self.sizer.baselines.is_empty();
        let spare_restarts = pod.long_running().any(is_costly)
            && self
                .due(pod, &size(&|container, r| r == Resource::Memory && is_costly(container)), By::Resize)
                .is_none();
        size(&|container, resource| match resource {
            Resource::Cpu => container.before_boost.is_none() || is_rolled_back(container, resource),
            Resource::Memory => !(spare_restarts && is_costly(container)),
        })
    }

    pub(super) fn resize_or_fall_back(&mut self, case: &Case<'a>, size: &Size, due: Option<&Due>) -> Step {
        let pod = case.pod;
        let wanted = due.or(case.eviction_due.as_ref());
        self.plan.wants_usage |=
            size.has_note(Cap::NoFreshUsage) && (wanted.is_some() || self.is_loose_if_unused(case));
        if pod.is_resizing() {
            return match self.superseding(pod, size, due) {
                Some(due) => self.start_resize(case, size, &due),
                None => self.await_kubelet(case),
            };
        }
        match (due, wanted) {
            (Some(due), _) => self.start_resize(case, size, due),
            (None, Some(wanted)) => {
                starting(pod, wanted).or_else(|| held_by_floor(case, size)).map_or(Step::Settled, Step::Hold)
            }
            (None, None) => Step::Settled,
        }
    }

    /// Whether a limit could follow its request, if a sample showed that the memory is not in use.
    fn is_loose_if_unused(&self, case: &Case<'_>) -> bool {
        let usage = |_: &Container| Some(Resource::Memory.grain());
        let in_place =
            InPlace { usage: &usage, moves: &|_, resource| resource == Resource::Memory, keep_memory_limits: false };
        let size = self.sizer.size_in_turn(case.pod, Purpose::Resize(in_place), case.turn);
        self.due(case.pod, &size, By::Resize).is_some()
    }

    fn start_resize(&mut self, case: &Case<'a>, size: &Size, due: &Due) -> Step {
        let pod = case.pod;
        if let Some(hold) = starting(pod, due) {
            return Step::Hold(hold);
        }
        if let Err(hold) = self.requirements_met(pod, size, due.cause) {
            return Step::Hold(hold.of(&changes(pod, &size.resources)));
        }
        let Some(obstacle) = self.obstacle(pod, size) else { return self.resize(pod, size, due) };
        match self.fall_back(case, &obstacle) {
            Ok(eviction) => eviction,
            Err(hold) => self.resize_in_part(case, due, &hold).unwrap_or(Step::Hold(hold)),
        }
    }

    /// What can be done when the whole resize cannot, and `hold` keeps an eviction back. The urgent part is always made. The
    /// rest is made only if the eviction is not about to come.
    fn resize_in_part(&mut self, case: &Case<'_>, due: &Due, hold: &Hold) -> Option<Step> {
        let pod = case.pod;
        let is_coming = hold.reason.is_transient() && hold.reason != Reason::OnTrial;
        let extents = [(Extent::KeepMemoryLimits, !is_coming), (Extent::Urgent, due.cause.is_urgent())];
        let (size, due) = extents.into_iter().filter(|(_, allowed)| *allowed).find_map(|(extent, _)| {
            let size = self.resized(pod, extent, case.turn);
            let due = self.due(pod, &size, By::Resize)?;
            self.obstacle(pod, &size).is_none().then_some((size, due))
        })?;
        Some(self.resize(pod, &size, &due))
    }

    /// Why a resize that is not done yet should be replaced by a new one: its spec would itself be due for a change.
    fn superseding(&self, pod: &Pod, size: &Size, due: Option<&Due>) -> Option<Due> {
        let once_done = Pod {
            containers: pod
                .containers
                .iter()
                .map(|container| Container { actual: None, ..container.clone() })
                .collect(),
            ..pod.clone()
        };
        let from_spec = self.due(&once_done, size, By::Resize)?;
        let infeasible = pod.resize.as_ref().is_some_and(|resize| resize.state == ResizeState::Infeasible);
        // Floors that follow what runs would otherwise undo a decrease that the kubelet has yet to apply.
        let is_held = size.notes.iter().any(|note| matches!(note.cap, Cap::OnTrial | Cap::NoFreshUsage))
            && !from_spec.cause.is_urgent();
        let hopeless = (infeasible && from_spec.grows) || self.obstacle(pod, size).is_some();
        if hopeless || (is_held && due.is_none()) {
            return None;
        }
        Some(due.cloned().unwrap_or(from_spec))
    }

    /// Evicts in the place of a resize, where the mode allows it and the replacement would be better off.
    pub(super) fn fall_back(&mut self, case: &Case<'a>, obstacle: &str) -> Result<Step, Hold> {
        let pod = case.pod;
        let rest = match &case.eviction_due {
            _ if !self.sizer.mode().evicts() => format!("mode {} never evicts", self.sizer.mode()),
            Some(due) => return self.evict(case, due, Some(obstacle)),
            None if pod.long_running().any(|container| self.keeps_boost(pod, container, Resource::Cpu)) => {
                "a replacement would be boosted again".into()
            }
            None => "an eviction would not help".into(),
        };
        Err(Reason::CannotResize.because(format!("it cannot be resized in place, as {obstacle}; and {rest}")))
    }

    /// Backs off when another controller has put back what podfit resized. An eviction would not help against it.
    pub(super) fn notice_reverts(&mut self, pods: &[&Arc<Pod>]) {
        let back_off = &mut self.plan.ledger.evictions.resize_back_off;
        let is_new = |resized_at| back_off.as_ref().is_none_or(|back_off| resized_at >= back_off.until);
        if let Some(pod) = pods.iter().find(|pod| self.facts.fleet.reverted_resize(pod).is_some_and(is_new)) {
            let cause = format!("another controller or a webhook reverted the resize of pod {}", pod.meta.name);
            *back_off = Some(BackOff::after(back_off.as_ref(), cause, self.facts.now));
        }
    }

    fn check_reverts(&mut self, pod: &Pod, due: &Due) -> Result<(), Hold> {
        let now = self.facts.now;
        let back_off = self.plan.ledger.evictions.resize_back_off.as_ref().filter(|back_off| back_off.holds(now));
        let Some(BackOff { mut until, cause, .. }) = back_off.cloned() else { return Ok(()) };
        if due.cause.is_urgent() {
            let reverted = self.facts.fleet.reverted_resize(pod).filter(|at| elapsed(*at, now) < URGENT_REVERT_WAIT);
            let Some(resized_at) = reverted else { return Ok(()) };
            until = after(resized_at, URGENT_REVERT_WAIT);
        }
        self.plan.wake_at(until);
        let remedy = "let only one controller set the pods' resources";
        Err(Reason::ResizeReverted.because(format!("{cause}, so resizes wait until {until:.0}; {remedy}")))
    }

    pub(super) fn resize(&mut self, pod: &Pod, size: &Size, due: &Due) -> Step {
        let change = changes(pod, &size.resources);
        let restarts = pod.restarts_for(|index| size.resources[index]);
        let mut allowed = self.check_reverts(pod, due);
        if restarts && allowed.is_ok() {
            allowed = self.check_turn(pod, size, due).and_then(|()| self.charge(pod, Disruption::Restart, due.cause));
        }
        if let Err(hold) = allowed {
            return Step::Hold(hold.of(&change));
        }
        let mut after = Marks::new();
        if !pod.marked_resized {
            after.push((annotations::IN_PLACE_UPDATED.into(), Some("true".into())));
        }
        Step::Resize {
            before: self.marks_before(pod, &size.resources, due.cause),
            resources: size.resources.clone(),
            cause: due.cause,
            restarts,
            after,
            message: format!("{change}, because {}", due.why),
        }
    }
}

/// Only an urgent change is made to a pod that is still starting.
fn starting(pod: &Pod, due: &Due) -> Option<Hold> {
    if due.cause.is_urgent() {
        None
    } else if pod.phase != Phase::Running {
        Some(Reason::Starting.because("it is not running yet"))
    } else if pod.long_running().any(|container| container.before_boost.is_some()) {
        Some(Reason::Starting.because("its start-up boost has not ended"))
    } else {
        None
    }
}

/// Why a pod that is above its bounds keeps its size, if a floor is all that is in the way.
fn held_by_floor(case: &Case<'_>, size: &Size) -> Option<Hold> {
    size.notes.iter().find_map(|note| {
        let reason = if note.cap == Cap::OnTrial { Reason::OnTrial } else { protection(note.cap)? };
        Some(reason.because(&note.rule).of(&changes(case.pod, &case.replacement.resources)))
    })
}
