//! The end of a start-up boost.

use std::time::Duration;

use podfit_api::Resource;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, Pod, ResizeState};

use super::marks::{boost_unmarks, refusal_mark, specs};
use super::planner::{Case, Planner};
use super::step::{Cause, Marks, Reason, Step, changes};
use crate::size::{InPlace, Purpose};

impl Planner<'_> {
    /// Ends the start-up boosts that have run their time. This waits for no budget and no Lease.
    pub(super) fn end_boost(&mut self, case: &Case<'_>) -> Option<Step> {
        let (pod, now) = (case.pod, self.facts.now);
        let ready = pod.ready_since()?;
        let mut ended = Vec::new();
        for container in pod.long_running().filter(|container| container.before_boost.is_some()) {
            let duration = self.boost_duration(container);
            if elapsed(ready, now) >= duration {
                ended.push(container);
            } else {
                self.plan.wake_at(after(ready, duration));
            }
        }
        if ended.is_empty() || pod.is_resizing() {
            return self.stuck_boost(case);
        }
        let has_ended = |container: &Container| ended.iter().any(|ended| ended.name == container.name);
        let moves = |container: &Container, resource| resource == Resource::Cpu && has_ended(container);
        let in_place = InPlace { usage: &|_| None, moves: &moves, keep_memory_limits: true };
        let size = self.sizer.size(pod, Purpose::Resize(in_place));
        let mut unmarks = boost_unmarks(ended.iter().copied());
        let restarts =
            pod.restarts_for(|index| size.resources[index]).then(|| "the resize would restart it".to_owned());
        if let Some(obstacle) = self.obstacle(pod, &size).or(restarts) {
            unmarks.push(refusal_mark(pod, &size.resources, &obstacle, now));
            return Some(Step::Mark(unmarks));
        }
        if size.resources == specs(pod) {
            return Some(Step::Mark(unmarks));
        }
        Some(Step::Resize {
            message: format!("{}, because its start-up boost has ended", changes(pod, &size.resources)),
            resources: size.resources,
            cause: Cause::BoostEnded,
            restarts: false,
            before: Marks::from_iter(self.originals_mark(pod)),
            after: unmarks,
        })
    }

    /// Whether a container has CPU that no resize takes back, and that its replacement would get again as a boost.
    pub(super) fn keeps_boost(&self, pod: &Pod, container: &Container, resource: Resource) -> bool {
        let cannot_resize = pod.refused.is_some() || pod.is_resizing();
        resource == Resource::Cpu && cannot_resize && self.sizer.boost_of(pod, container).is_some()
    }

    /// Says so when a boost stays, in the modes that have no other way to report a resize that failed.
    fn stuck_boost(&self, case: &Case<'_>) -> Option<Step> {
        let pod = case.pod;
        let cause = pod.resize.as_ref().map(|resize| &*resize.message).or(pod.refused.as_ref().map(|it| &*it.cause))?;
        let is_stuck = pod.containers.iter().zip(&case.replacement.resources).any(|(container, plain)| {
            self.keeps_boost(pod, container, Resource::Cpu) && container.current().requests.cpu > plain.requests.cpu
        });
        let is_refused = pod.resize.as_ref().is_none_or(|resize| resize.state == ResizeState::Infeasible);
        let is_handled = case.in_place.is_some() || (case.eviction_due.is_some() && self.sizer.mode().evicts());
        let rule = "its start-up boost cannot be taken back in place, and a replacement would be boosted again";
        (is_stuck && is_refused && !is_handled)
            .then(|| Step::Hold(Reason::CannotResize.because(format!("{rule} ({cause})"))))
    }

    /// How long a container's boost outlasts the pod's becoming Ready.
    fn boost_duration(&self, container: &Container) -> Duration {
        // Boosted CPU makes utilisation look low, so under such a target a boost would take replicas away.
        let mut scalers = self.sizer.space.scalers_of(&self.sizer.target);
        if scalers.any(|scaler| scaler.utilization_of(Resource::Cpu, &container.name).is_some()) {
            return Duration::ZERO;
        }
        let seconds = self.sizer.vpa.boost(&container.name).and_then(|boost| boost.duration_seconds?.try_into().ok());
        Duration::from_secs(seconds.unwrap_or(0))
    }
}
