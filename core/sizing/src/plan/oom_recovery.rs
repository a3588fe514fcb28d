//! Checking that more memory has ended a container's OOM kills.
//!
//! A kubelet that raises the memory limit of a container that is not running reports success, but leaves the pod's cgroup at
//! the old limit. So such a resize is marked on the pod until it is shown to have worked. Meanwhile a kill counts at the old
//! size, which keeps the recommendation from compounding, and is answered by replacing the pod.

use std::time::Duration;

use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Pod, UnverifiedResize};
use podfit_api::{Amount, Resource, Resources, annotations};

use super::change::Due;
use super::marks::kill_sizes_mark;
use super::planner::{Case, Planner};
use super::step::{Cause, Reason, Step};
use crate::size::recent_kill;

/// A resize that no kill has followed for this long has done its work, whatever the cgroup says.
const VERIFIED_AFTER: Duration = Duration::from_secs(24 * 3600);

/// A container whose memory limit a marked resize has raised.
struct Raised<'a> {
    container: &'a Container,
    old_limit: Option<Amount>,
    /// Its restart count at the resize.
    run: u32,
}

impl<'a> Raised<'a> {
    fn of(container: &'a Container, mark: &UnverifiedResize) -> Option<Self> {
        let old_limit = mark.from.get(&*container.name)?.limit(Resource::Memory);
        let run = mark.runs.get(&*container.name).copied().unwrap_or_default();
        (container.spec.limit(Resource::Memory) > old_limit).then_some(Self { container, old_limit, run })
    }
}

impl<'a> Planner<'a> {
    /// The mark for a resize that raises the memory limit of a container that is not running, or may be killed at any moment.
    pub(super) fn unverified(&self, pod: &Pod, resources: &[Resources]) -> Option<UnverifiedResize> {
        let now = self.facts.now;
        let mut mark = UnverifiedResize { at: now, from: Default::default(), runs: Default::default() };
        if let Some(earlier) = &pod.unverified {
            mark = UnverifiedResize { at: now, ..UnverifiedResize::clone(earlier) };
        }
        let mut changed = false;
        for (container, new) in pod.containers.iter().zip(resources) {
            let (name, old) = (&*container.name, *container.current());
            let raised = new.limit(Resource::Memory) > old.limit(Resource::Memory);
            let at_risk = container.running_since.is_none() || recent_kill(container, now).is_some();
            // An entry from a resize that never took effect is written anew, or the kills since would count against this one.
            let stands =
                mark.from.get(name).is_some_and(|from| old.limit(Resource::Memory) > from.limit(Resource::Memory));
            if raised && at_risk && !stands {
                mark.from.insert(name.into(), old);
                mark.runs.insert(name.into(), container.restart_count);
                changed = true;
            }
        }
        changed.then_some(mark)
    }

    /// Follows up a marked resize: the mark goes once the resize is shown to have worked, and the pod goes if it has not.
    pub(super) fn verify_oom_recovery(&mut self, case: &Case<'a>) -> Option<Step> {
        let pod = case.pod;
        let mark = pod.unverified.as_deref()?;
        if pod.is_resizing() {
            return None;
        }
        let raised: Vec<_> = pod.long_running().filter_map(|container| Raised::of(container, mark)).collect();
        let killed_again = |raised: &&Raised<'_>| {
            recent_kill(raised.container, self.facts.now).is_some_and(|kill| kill.run > raised.run)
        };
        let Some(Raised { container, .. }) = raised.iter().find(killed_again) else {
            let worked = |Raised { container, old_limit, run }: &Raised<'_>| {
                let ran_through_it = container.running_since.is_some() && container.restart_count == *run;
                ran_through_it || self.facts.memory_use(pod, container) > *old_limit
            };
            let expired = elapsed(mark.at, self.facts.now) > VERIFIED_AFTER;
            let verified = expired || (!raised.is_empty() && raised.iter().all(worked));
            self.plan.wants_usage |= !verified && !raised.is_empty();
            let unmark = (annotations::UNVERIFIED_RESIZE.into(), None);
            return verified.then(|| Step::Mark(kill_sizes_mark(pod).into_iter().chain([unmark]).collect()));
        };
        let why = format!(
            "{} was OOM-killed again after a resize, which may not have reached the pod's cgroup",
            container.name
        );
        Some(self.replace_broken(case, Due::urgent(Cause::FailedCure, why)))
    }

    /// Evicts a pod that a resize has not repaired.
    pub(super) fn replace_broken(&mut self, case: &Case<'a>, due: Due) -> Step {
        if !self.sizer.mode().evicts() {
            let message = format!("{}; mode InPlace never evicts, so delete the pod", due.why);
            return Step::Hold(Reason::CannotResize.because(message));
        }
        self.evict(case, &due, None).unwrap_or_else(Step::Hold)
    }
}
