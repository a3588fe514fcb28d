//! Checking that more memory has cured an OOM kill.
//!
//! A kubelet that raises the memory limit of a container that is not running reports success, but leaves the pod's cgroup at
//! the old limit. So such a resize is marked on the pod until it is shown to have worked. Meanwhile a kill counts at the old
//! size, which keeps the recommendation from compounding, and is answered by replacing the pod.

use std::time::Duration;

use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Pod, UnverifiedResize};
use podfit_api::{Resource, Resources, annotations};

use super::due::Due;
use super::in_place::is_resizing;
use super::{Case, Cause, Planner, Reason, Step};
use crate::size::recent_kill;

/// A resize that no kill has followed for this long has done its work, whatever the cgroup says.
const VERIFIED_AFTER: Duration = Duration::from_secs(24 * 3600);

impl Planner<'_> {
    /// The mark for a resize that raises the memory limit of a container that is not running, or may be killed at any moment.
    pub(super) fn unverified(&self, pod: &Pod, resources: &[Resources]) -> Option<UnverifiedResize> {
        let now = self.facts.now;
        let mut mark = UnverifiedResize { at: now, from: Default::default(), runs: Default::default() };
        if let Some(earlier) = &pod.unverified {
            (mark.from, mark.runs) = (earlier.from.clone(), earlier.runs.clone());
        }
        let known = mark.from.len();
        for (container, new) in pod.containers.iter().zip(resources) {
            let raised = new.limit(Resource::Memory) > container.current().limit(Resource::Memory);
            if raised && (container.running_since.is_none() || recent_kill(container, now).is_some()) {
                mark.from.entry(container.name.to_string()).or_insert(*container.current());
                mark.runs.entry(container.name.to_string()).or_insert(container.restart_count);
            }
        }
        (mark.from.len() > known).then_some(mark)
    }

    /// Follows up a marked resize: the mark goes once the resize is shown to have worked, and the pod goes if it has not.
    pub(super) fn verify_cure(&mut self, case: &Case<'_>) -> Option<Step> {
        let pod = case.pod;
        let mark = pod.unverified.as_deref().filter(|_| !is_resizing(pod))?;
        let marked = mark.from.iter().filter_map(|(name, from)| {
            Some((pod.container(name)?, from.limit(Resource::Memory), mark.runs.get(name).copied().unwrap_or_default()))
        });
        let raised: Vec<_> =
            marked.filter(|(container, old, _)| container.spec.limit(Resource::Memory) > *old).collect();
        let worked = |(container, old, run): &(&Container, _, u32)| {
            let ran_through_it = container.running_since.is_some() && container.restart_count == *run;
            ran_through_it || self.usage(pod, container) > *old
        };
        let killed_again = |(container, _, run): &&(&Container, _, u32)| {
            container.oom_kill.as_ref().is_some_and(|kill| kill.run > *run)
        };
        let Some((container, ..)) = raised.iter().find(killed_again) else {
            let verified =
                (!raised.is_empty() && raised.iter().all(worked)) || elapsed(mark.at, self.facts.now) > VERIFIED_AFTER;
            self.plan.wants_usage |= !verified;
            return verified.then(|| Step::Mark(vec![(annotations::UNVERIFIED_RESIZE.into(), None)]));
        };
        let why = format!(
            "{} was OOM-killed again after a resize, which may not have reached the pod's cgroup",
            container.name
        );
        if !self.sizer.mode().evicts() {
            return Some(Step::Hold(
                Reason::CannotResize.because(format!("{why}; mode InPlace never evicts, so delete the pod")),
            ));
        }
        Some(
            self.evict(case, &Due { cause: Cause::FailedCure, why, grows: true, distance: 0.0 }, None)
                .unwrap_or_else(Step::Hold),
        )
    }
}
