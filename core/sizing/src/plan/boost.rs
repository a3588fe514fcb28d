//! The end of a start-up boost.

use std::time::Duration;

use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, Pod};
use podfit_api::{Resource, annotations};

use super::in_place::{is_resizing, record_originals, restarts, specs};
use super::step::changes;
use super::{Cause, Marks, Planner, Step};
use crate::size::{InPlace, Purpose};

impl Planner<'_> {
    /// Ends the start-up boosts that have run their time. This waits for no budget and no Lease.
    pub(super) fn end_boost(&mut self, pod: &Pod) -> Option<Step> {
        let (ready, now) = (pod.ready_since()?, self.facts.now);
        let mut ended = Vec::new();
        for container in pod.long_running().filter(|container| container.before_boost.is_some()) {
            let duration = self.boost_duration(container);
            match elapsed(ready, now) >= duration {
                true => ended.push(&container.name),
                false => self.wake_at(after(ready, duration)),
            }
        }
        if ended.is_empty() || is_resizing(pod) {
            return None;
        }
        let moves = |container: &Container, resource| resource == Resource::Cpu && ended.contains(&&container.name);
        let in_place = InPlace { usage: &|_| None, moves: &moves, keep_memory_limits: true };
        let size = self.sizer.size(pod, Purpose::Resize(in_place));
        let unmarks: Marks = ended.iter().map(|name| ([annotations::BOOST_PREFIX, name].concat(), None)).collect();
        let stuck = self.obstacle(pod, &size).is_some() || restarts(pod, |index| size.resources[index]);
        if stuck || size.resources == specs(pod) {
            // Without its mark the pod is an ordinary one that has too much, and is dealt with as its mode says.
            return Some(Step::Mark(unmarks));
        }
        Some(Step::Resize {
            message: format!("{}, because its start-up boost has ended", changes(pod, &size.resources)),
            resources: size.resources,
            cause: Cause::BoostEnded,
            restarts: false,
            before: record_originals(pod),
            after: unmarks,
        })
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
