//! Whether a pod is far enough from its size for a change to be due.

use std::time::Duration;

use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::ChangeRequirement;
use podfit_api::{Amount, Resource, Resources};

use super::{Cause, Hold, Planner, Reason};
use crate::size::{Size, recent_kill};

/// How the change would be made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum By {
    Eviction,
    Resize,
}

#[derive(Clone, Debug)]
pub(super) struct Due {
    pub cause: Cause,
    pub why: String,
    pub grows: bool,
    /// Upstream's measure: each resource's total change as a share of its total request, summed.
    pub distance: f64,
}

impl Due {
    /// Cures first; then, as upstream, pods that need more, and the furthest off. Among equals, one that serves nothing.
    pub fn urgency(&self, pod: &Pod) -> f64 {
        let flags = [(self.cause.is_cure(), 8.0), (pod.ready_since().is_none(), 4.0), (self.grows, 2.0)];
        flags.iter().filter(|(set, _)| *set).map(|(_, weight)| weight).sum::<f64>()
            + self.distance / (1.0 + self.distance)
    }
}

/// The change to one resource of one container, beside its recommendation.
struct Move<'a> {
    container: &'a Container,
    resource: Resource,
    old: Resources,
    new: Resources,
    /// The new request, as far as it lies on the way to the target. So a cap alone never makes a shrink due.
    reached: Amount,
    lower: Amount,
    target: Amount,
    upper: Amount,
}

impl Move<'_> {
    fn request(&self) -> Amount {
        self.old.request(self.resource)
    }

    /// How the request is outside its bounds, if the move helps with that. One that a cap has cut short counts only if it is
    /// still as large as `threshold`, since caps move a little all the time.
    fn out_of_bounds(&self, threshold: f64) -> Option<String> {
        let (resource, request, reached) = (self.resource, self.request(), self.reached);
        let counts = reached == self.target || share(reached, request) >= threshold;
        if self.old.requests[resource].is_none() {
            Some(format!("{} has no {resource} request", self.container.name))
        } else if request < self.lower && reached > request && counts {
            Some(format!("its {resource} request is below the lower bound"))
        } else if request > self.upper && reached < request && counts {
            Some(format!("its {resource} request is above the upper bound"))
        } else {
            None
        }
    }
}

impl Planner<'_> {
    pub(super) fn due(&self, pod: &Pod, size: &Size, by: By) -> Option<Due> {
        self.due_from(pod, size, by, |container| *container.current())
    }

    /// As [`Self::due`], were the containers to start from these resources.
    pub(super) fn due_from(
        &self,
        pod: &Pod,
        size: &Size,
        by: By,
        from: impl Fn(&Container) -> Resources,
    ) -> Option<Due> {
        let moves = size.sized.iter().filter_map(|&(index, resource)| {
            let container = &pod.containers[index];
            self.move_of(container, resource, from(container), size.resources[index], by)
        });
        let moves: Vec<_> = moves.collect();
        let grows = moves.iter().any(|change| change.reached > change.request());
        let cure = moves.iter().find_map(|change| self.cures(change));
        let outside = moves.iter().find_map(|change| change.out_of_bounds(self.update.pod_update_threshold));

        // Drift from the adaptive model's target is worth no eviction.
        let drifts = |change: &&Move<'_>| {
            by == By::Resize || self.sizer.baselines.get(&change.container.name, change.resource).is_none()
        };
        let distance_in = |resource: Resource| {
            let moves = moves.iter().filter(|change| change.resource == resource).filter(drifts);
            share(moves.clone().map(|change| change.reached).sum(), moves.map(Move::request).sum())
        };
        let distance = Resource::ALL.into_iter().map(distance_in).sum();
        let lifetime = self.update.in_recommendation_bounds_eviction_lifetime_threshold;
        let old_enough = pod.started.is_some_and(|started| elapsed(started, self.facts.now) >= lifetime);
        let drift = old_enough && distance > 0.0 && distance >= self.update.pod_update_threshold;
        let (cause, why) = match (cure, outside) {
            (Some(why), _) => (Cause::OomKill, why),
            (None, Some(why)) => (Cause::OutOfBounds, why),
            _ if drift => {
                (Cause::Drift, format!("it is over {} old and {:.0}% off", readable(lifetime), distance * 100.0))
            }
            _ => return None,
        };
        Some(Due { cause, why, grows, distance })
    }

    /// `None` if the resource has no target, or is CPU that is still boosted.
    fn move_of<'c>(
        &self,
        container: &'c Container,
        resource: Resource,
        old: Resources,
        new: Resources,
        by: By,
    ) -> Option<Move<'c>> {
        let boosted = resource == Resource::Cpu && container.before_boost.is_some();
        let target = self.sizer.target_of(&container.name, resource).filter(|_| !boosted)?;
        let (lower, target, upper) = self.bounds(container, resource, target, by);
        let request = old.request(resource);
        let reached = new.request(resource).clamp(request.min(target), request.max(target));
        Some(Move { container, resource, old, new, reached, lower, target, upper })
    }

    /// The OOM kill that a move answers: one that came quickly, or that has raised the lower bound above the request.
    fn cures(&self, change: &Move<'_>) -> Option<String> {
        const MEMORY: Resource = Resource::Memory;
        let kill = recent_kill(change.container, self.facts.now).filter(|_| change.resource == MEMORY)?;
        let room = |figures: &Resources| figures.limit(MEMORY).unwrap_or(figures.request(MEMORY));
        let helps = room(&change.new) > room(&change.old) && change.reached > change.request();
        let pressing = change.request() < change.lower || elapsed(kill.started, kill.at) < self.quick_oom();
        let name = &change.container.name;
        (helps && pressing).then(|| format!("{name} was OOM-killed with {}", MEMORY.readable(room(&kill.resources))))
    }

    /// A memory limit that was held above its proportion, and need be no longer. That is worth a resize, but no disruption.
    pub(super) fn loose_limit(&self, pod: &Pod, size: &Size) -> Option<Due> {
        const MEMORY: Resource = Resource::Memory;
        let is_loose = |&(index, resource): &(usize, Resource)| {
            let (old, new) = (pod.containers[index].current(), &size.resources[index]);
            let Some((old_limit, new_limit)) = old.limit(MEMORY).zip(new.limit(MEMORY)) else { return false };
            let in_proportion =
                new_limit.scale(old.request(MEMORY).milli(), new.request(MEMORY).milli()).max(new_limit);
            resource == MEMORY
                && in_proportion < old_limit
                && share(in_proportion, old_limit) >= self.update.pod_update_threshold
        };
        let why = || "its memory limit no longer needs holding".into();
        size.sized.iter().any(is_loose).then(|| Due { cause: Cause::Drift, why: why(), grows: false, distance: 0.0 })
    }

    /// The lower bound, target and upper bound, within the policy as it stands now.
    ///
    /// The adaptive model must cause no eviction that the histogram would not. So only a request below both their targets
    /// is worth one, and for CPU not if the model set it: the histogram would have left that pod larger.
    fn bounds(&self, container: &Container, resource: Resource, target: Amount, by: By) -> (Amount, Amount, Amount) {
        let (name, vpa) = (&container.name, self.sizer.vpa);
        let within = |amount: Amount| {
            let policy = vpa.policy(name);
            amount.max(policy.min(resource).unwrap_or_default()).min(policy.max(resource).unwrap_or(Amount::MAX))
        };
        let recommendation = vpa.recommendation(name);
        let mut lower = recommendation.and_then(|figures| figures.lower_bound.get(resource)).unwrap_or_default();
        let mut upper = recommendation.and_then(|figures| figures.upper_bound.get(resource)).unwrap_or(Amount::MAX);
        if let Some(baseline) = self.sizer.baselines.get(name, resource).filter(|_| by == By::Eviction) {
            let followed = resource == Resource::Cpu && container.recorded_original.is_some();
            (lower, upper) = (if followed { Amount::ZERO } else { lower.min(baseline) }, Amount::MAX);
        }
        (within(lower), within(resource.ceil(target)), within(upper))
    }

    fn quick_oom(&self) -> Duration {
        let seconds = self.sizer.vpa.spec.update_policy.as_ref().and_then(|policy| policy.evict_after_oom_seconds);
        let seconds =
            seconds.and_then(|seconds| seconds.try_into().ok()).filter(|_| self.sizer.settings.gates.per_vpa_config);
        seconds.map_or(self.update.evict_after_oom_threshold, Duration::from_secs)
    }

    /// `evictionRequirements`, which gate resizes too: one sized container must meet them all.
    pub(super) fn requirements_met(&self, pod: &Pod, size: &Size) -> Result<(), Hold> {
        let requirements =
            self.sizer.vpa.spec.update_policy.as_ref().map_or(&[][..], |policy| &policy.eviction_requirements);
        let meets_all = |index: usize| {
            let (old, new) = (pod.containers[index].current(), &size.resources[index]);
            let lacks_request = Resource::ALL.iter().any(|resource| old.requests[*resource].is_none());
            lacks_request
                || requirements.iter().all(|requirement| {
                    requirement.resources.iter().filter_map(|name| Resource::named(name)).any(|r| {
                        match requirement.change_requirement {
                            ChangeRequirement::TargetHigherThanRequests => new.request(r) > old.request(r),
                            ChangeRequirement::TargetLowerThanRequests => new.request(r) < old.request(r),
                        }
                    })
                })
        };
        match requirements.is_empty() || size.sized.iter().any(|(index, _)| meets_all(*index)) {
            true => Ok(()),
            false => {
                Err(Reason::EvictionRequirements.because("no container meets spec.updatePolicy.evictionRequirements"))
            }
        }
    }
}

/// How far `new` is from `old`, as a share of `old`.
fn share(new: Amount, old: Amount) -> f64 {
    (new - old).milli().unsigned_abs() as f64 / old.milli().max(1) as f64
}
