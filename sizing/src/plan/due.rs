//! Whether a pod is far enough from its size for a change to be due.

use std::time::Duration;

use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::ChangeRequirement;
use podfit_api::{Amount, ByResource, Resource, Resources};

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

impl Planner<'_> {
    pub(super) fn due(&self, pod: &Pod, size: &Size, by: By) -> Option<Due> {
        self.due_from(pod, size, by, |container| *container.current())
    }

    /// A change counts only as far as it goes toward the target, so a cap alone never shrinks a pod. And one that a cap has
    /// cut short counts only if it is still large, since caps move a little all the time.
    pub(super) fn due_from(
        &self,
        pod: &Pod,
        size: &Size,
        by: By,
        from: impl Fn(&Container) -> Resources,
    ) -> Option<Due> {
        let (mut sums, mut grows) = (ByResource::<(Amount, Amount)>::default(), false);
        let (mut outside, mut cure) = (None, None);
        for &(index, resource) in &size.sized {
            let (container, new) = (&pod.containers[index], size.resources[index]);
            let Some(target) = self.sizer.target_of(&container.name, resource) else { continue };
            if resource == Resource::Cpu && container.before_boost.is_some() {
                continue;
            }
            let (old, show) = (from(container), |amount| resource.readable(amount));
            let (lower, target, upper) = self.bounds(container, resource, target, by);
            let request = old.request(resource);
            let reached = new.request(resource).clamp(request.min(target), request.max(target));
            let counts = reached == target || share(reached, request) >= self.update.pod_update_threshold;
            let name = &container.name;
            let side = if old.requests[resource].is_none() {
                Some(format!("{name} has no {resource} request"))
            } else if request < lower && reached > request && counts {
                Some(format!("its {resource} request is below the lower bound"))
            } else if request > upper && reached < request && counts {
                Some(format!("its {resource} request is above the upper bound"))
            } else {
                None
            };
            if let Some(kill) = recent_kill(container, self.facts.now).filter(|_| resource == Resource::Memory) {
                let more = |figures: &Resources| figures.limit(resource).unwrap_or(figures.request(resource));
                let pressing = request < lower || elapsed(kill.started, kill.at) < self.quick_oom();
                if more(&new) > more(&old) && reached > request && pressing {
                    cure = Some(format!("{name} was OOM-killed with {}", show(more(&kill.resources))));
                }
            }
            outside = outside.or(side);
            grows |= reached > request;
            if by == By::Resize || self.sizer.baselines.get(name, resource).is_none() {
                sums[resource] = (sums[resource].0 + request, sums[resource].1 + reached);
            }
        }
        let distance = Resource::ALL.iter().map(|resource| share(sums[*resource].1, sums[*resource].0)).sum();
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
