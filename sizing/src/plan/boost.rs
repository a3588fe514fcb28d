//! The end of a start-up boost.

use std::time::Duration;

use podfit_api::duration::after;
use podfit_api::slim::{Container, Pod};
use podfit_api::{Resource, annotations};

use super::in_place::{is_resizing, record_originals, restarts, specs};
use super::step::changes;
use super::{Cause, Marks, Planner, Step};
use crate::size::{InPlace, Purpose};

impl Planner<'_> {
    /// Ends the start-up boosts that have run their time. This waits for no budget and no Lease.
    pub(super) fn end_boost(&mut self, pod: &Pod) -> Option<Step> {
        let ready = pod.ready_since()?;
        let ends = |container: &Container| {
            // Boosted CPU makes utilisation look low, so under such a target a boost would take replicas away.
            let mut scalers = self.sizer.space.scalers_of(&self.sizer.target);
            let scaled = scalers.any(|scaler| scaler.utilization_of(Resource::Cpu, &container.name).is_some());
            let seconds =
                self.sizer.vpa.boost(&container.name).and_then(|boost| boost.duration_seconds).filter(|_| !scaled);
            container
                .before_boost
                .as_ref()
                .map(|_| after(ready, Duration::from_secs(seconds.unwrap_or(0).max(0) as u64)))
        };
        let now = self.facts.now;
        let over = |container: &Container| ends(container).is_some_and(|end| end <= now || end == ready);
        let next = pod.lasting().filter(|container| !over(container)).filter_map(ends).min();
        let ended = pod.lasting().filter(|container| over(container));
        let after: Marks =
            ended.map(|container| ([annotations::BOOST_PREFIX, &container.name].concat(), None)).collect();
        let step = (!after.is_empty() && !is_resizing(pod)).then(|| {
            let moves = |container: &Container, resource| resource == Resource::Cpu && over(container);
            let size = self
                .sizer
                .size(pod, Purpose::Resize(InPlace { usage: &|_| None, moves: &moves, keep_memory_limits: true }));
            let stuck = self.obstacle(pod, &size).is_some() || restarts(pod, |index| size.resources[index]);
            if stuck || size.resources == specs(pod) {
                // Without its mark the pod is an ordinary one that has too much, and is dealt with as its mode says.
                return Step::Mark(after);
            }
            let message = format!("{}, because its start-up boost has ended", changes(pod, &size.resources));
            let before = record_originals(pod);
            Step::Resize {
                resources: size.resources,
                cause: Cause::BoostEnded,
                restarts: false,
                before,
                after,
                message,
            }
        });
        next.into_iter().for_each(|end| self.wake_at(end));
        step
    }
}
