//! Whether a pod is far enough from its size for a change to be due.

use std::time::Duration;

use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::ChangeRequirement;
use podfit_api::{Amount, Resource, Resources};

use super::change::{By, Due};
use super::planner::Planner;
use super::step::{Cause, Hold, Reason};
use crate::size::{Cap, Size, recent_kill};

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

    /// How the request is outside its bounds, if the move helps with that. If a cap limits the move, it counts only when
    /// the rest is at least `threshold`, because caps change a little all the time.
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
    /// Why the pod should get this size, if it should.
    pub(super) fn due(&self, pod: &Pod, size: &Size, by: By) -> Option<Due> {
        let by_floor = self.below_floor(pod, size, by);
        let by_target = self.due_from(pod, size, by, |container| *container.current());
        match (by_floor, by_target) {
            (Some(floor), Some(target)) if target.cause.is_urgent() && !floor.cause.is_urgent() => Some(target),
            (by_floor, by_target) => by_floor.or(by_target).or_else(|| self.loose_limit(pod, size, by)),
        }
    }

    /// Why the recommendation calls for this size, if the containers had the resources that `from` gives.
    pub(super) fn due_from(
        &self,
        pod: &Pod,
        size: &Size,
        by: By,
        from: impl Fn(&Container) -> Resources,
    ) -> Option<Due> {
        let moves = size.sized.iter().filter_map(|&(index, resource)| {
            let container = &pod.containers[index];
            let change = self.move_of(container, resource, from(container), size.resources[index], by)?;
            let boosted_again =
                by == By::Eviction && change.reached < change.request() && self.keeps_boost(pod, container, resource);
            (!boosted_again).then_some(change)
        });
        let moves: Vec<_> = moves.collect();
        let grows = moves.iter().any(|change| change.reached > change.request());
        let threshold = self.update.pod_update_threshold;
        let own_reason = |change: &Move<'_>| self.answered_kill(change).or_else(|| change.out_of_bounds(threshold));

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
        let mut reasons: Vec<_> = moves.iter().filter_map(own_reason).collect();
        let cause = if moves.iter().any(|change| self.answered_kill(change).is_some()) {
            Cause::OomKill
        } else if !reasons.is_empty() {
            Cause::OutOfBounds
        } else if drift {
            let why = format!("it is over {} old and {:.0}% off", readable(lifetime), distance * 100.0);
            return Some(Due { cause: Cause::Drift, why, grows, distance });
        } else {
            return None;
        };
        reasons.dedup();
        let mut why = reasons.join(", and ");
        for resource in Resource::ALL {
            let mut changed = moves.iter().filter(|it| it.resource == resource && it.old.differs(resource, &it.new));
            if changed.clone().next().is_some() && changed.all(|change| own_reason(change).is_none()) {
                why += &format!("; {resource} moves toward its target in the same step");
            }
        }
        Some(Due { cause, why, grows, distance })
    }

    /// A container that is below a floor, if this size raises it. After a rollback that is urgent for the pod that was hurt,
    /// and for any pod that can be raised without a disruption.
    fn below_floor(&self, pod: &Pod, size: &Size, by: By) -> Option<Due> {
        let dues = size.sized.iter().filter_map(|&(index, resource)| {
            let (container, new) = (&pod.containers[index], &size.resources[index]);
            let old = container.current();
            if new.limit(resource) <= old.limit(resource) && new.request(resource) <= old.request(resource) {
                return None;
            }
            let record = self.sizer.record(pod, container);
            let mut floors = self.sizer.lasting_floors(&record, container, resource).into_iter();
            let room = |size: &Resources| size.limit(resource).unwrap_or(size.request(resource));
            let is_worthwhile = share(room(new), room(old)) >= self.update.pod_update_threshold;
            let floor = floors
                .find(|floor| floor.is_above(old, resource) && (is_worthwhile || !floor.is_above(new, resource)))?;
            if floor.cap != Cap::RolledBack {
                return Some(Due { cause: Cause::BelowFloor, why: floor.rule.into(), grows: true, distance: 0.0 });
            }
            let failure = record.failures.iter().rfind(|failure| failure.resource == resource)?;
            let is_hurt = pod.ready_since().is_none() || *failure.pod == *pod.meta.name;
            let is_free = by == By::Resize && !pod.restarts_for(|index| size.resources[index]);
            let cause = if is_hurt || is_free { Cause::RolledBack } else { Cause::BelowFloor };
            Some(Due {
                cause,
                why: format!("{}, and that size is rolled back", failure.cause()),
                grows: true,
                distance: 0.0,
            })
        });
        dues.min_by_key(|due| !due.cause.is_urgent())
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
        if resource == Resource::Cpu && container.before_boost.is_some() {
            return None;
        }
        let target = self.sizer.target_of(&container.name, resource)?;
        let (lower, target, upper) = self.bounds(container, resource, target, by);
        let request = old.request(resource);
        let reached = new.request(resource).clamp(request.min(target), request.max(target));
        Some(Move { container, resource, old, new, reached, lower, target, upper })
    }

    /// The OOM kill that a move answers: one that came quickly, or that has raised the lower bound above the request.
    fn answered_kill(&self, change: &Move<'_>) -> Option<String> {
        const MEMORY: Resource = Resource::Memory;
        if change.resource != MEMORY {
            return None;
        }
        let kill = recent_kill(change.container, self.facts.now)?;
        let room = |figures: &Resources| figures.limit(MEMORY).unwrap_or(figures.request(MEMORY));
        let helps = room(&change.new) > room(&change.old) && change.reached > change.request();
        let pressing = change.request() < change.lower || elapsed(kill.started, kill.at) < self.quick_oom();
        let name = &change.container.name;
        (helps && pressing).then(|| format!("{name} was OOM-killed with {}", MEMORY.readable(room(&kill.resources))))
    }

    /// A limit that was held above its ratio to the request, and may now fall. That is worth a disruption only to go on with a
    /// trial, or to follow one that has passed.
    pub(super) fn loose_limit(&self, pod: &Pod, size: &Size, by: By) -> Option<Due> {
        let is_free = || {
            by == By::Resize && !pod.restarts_for(|index| size.resources[index]) && self.obstacle(pod, size).is_none()
        };
        let is_loose = |&&(index, resource): &&(usize, Resource)| {
            let container = &pod.containers[index];
            let (old, new) = (container.current(), &size.resources[index]);
            let Some((old_limit, new_limit)) = old.limit(resource).zip(new.limit(resource)) else { return false };
            let in_ratio = new_limit.scale(old.request(resource).milli(), new.request(resource).milli()).max(new_limit);
            let is_boosted = resource == Resource::Cpu
                && (container.before_boost.is_some() || self.keeps_boost(pod, container, resource));
            if is_boosted || in_ratio >= old_limit {
                return false;
            }
            // Floors move a little all the time, so a small step is taken only if it is the last one.
            if share(in_ratio, old_limit) < self.update.pod_update_threshold {
                let is_held = size.notes.iter().any(|note| (note.container, note.resource) == (index, resource));
                let in_template_ratio = self.sizer.limit_in_ratio(pod, container, resource);
                return !is_held && in_template_ratio.scale_up(101, 100) < old_limit && is_free();
            }
            let follows_trials = || {
                let record = self.sizer.record(pod, container);
                let has_begun = record.passed().limit(resource) < record.template.limit(resource);
                let is_histograms = self.sizer.baselines.get(&container.name, resource).is_none();
                has_begun && is_histograms && !self.update.trial_period.is_zero()
            };
            is_free() || follows_trials()
        };
        let (_, resource) = size.sized.iter().find(is_loose)?;
        let why = format!("its {resource} limit may now follow its request");
        Some(Due { cause: Cause::Drift, why, grows: false, distance: 0.0 })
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
        if let Some(baseline) = self.sizer.baselines.get(name, resource)
            && by == By::Eviction
        {
            let followed = resource == Resource::Cpu && container.recorded_original.is_some();
            lower = if followed { Amount::ZERO } else { lower.min(baseline) };
            upper = Amount::MAX;
        }
        (within(lower), within(resource.ceil(target)), within(upper))
    }

    fn quick_oom(&self) -> Duration {
        let policy = self.sizer.vpa.spec.update_policy.as_ref();
        match policy.and_then(|policy| policy.evict_after_oom_seconds?.try_into().ok()) {
            Some(seconds) if self.sizer.settings.gates.per_vpa_config => Duration::from_secs(seconds),
            _ => self.update.evict_after_oom_threshold,
        }
    }

    /// `evictionRequirements`, which gate resizes too: one sized container must meet them all.
    pub(super) fn requirements_met(&self, pod: &Pod, size: &Size, cause: Cause) -> Result<(), Hold> {
        if matches!(cause, Cause::FailedCure | Cause::RolledBack | Cause::Unschedulable | Cause::Restore) {
            return Ok(());
        }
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
        if requirements.is_empty() || size.sized.iter().any(|(index, _)| meets_all(*index)) {
            return Ok(());
        }
        Err(Reason::EvictionRequirements.because("no container meets spec.updatePolicy.evictionRequirements"))
    }
}

/// How far `new` is from `old`, as a share of `old`.
fn share(new: Amount, old: Amount) -> f64 {
    (new - old).milli().unsigned_abs() as f64 / old.milli().max(1) as f64
}
