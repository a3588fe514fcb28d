//! The rules about one container: its target and policy, LimitRanges, and a start-up boost.

use podfit_api::slim::{Container, Pod, Qos, Role};
use podfit_api::vpa::{BoostType, ContainerPolicy, CpuBoost};
use podfit_api::{Amount, Resource};

use super::purpose::{Purpose, Turn};
use super::result::{Cap, Size};
use super::sizer::Sizer;
use super::slot::Slot;

impl Sizer<'_> {
    /// A slot for each container that has this resource sized.
    pub(super) fn slots(
        &self,
        pod: &Pod,
        resource: Resource,
        purpose: Purpose<'_>,
        turn: Turn,
        size: &mut Size,
    ) -> Vec<Slot> {
        let sized = pod.containers.iter().enumerate().filter(|(_, container)| match purpose {
            _ if container.role == Role::Init => false,
            Purpose::Admit => true,
            Purpose::Replace => !container.injected,
            Purpose::Resize(in_place) => !container.injected && (in_place.moves)(container, resource),
        });
        let sized: Vec<_> = sized.map(|(index, _)| index).collect();
        let mut slots: Vec<_> =
            sized.iter().filter_map(|index| self.slot(pod, *index, resource, purpose, turn, size)).collect();
        let is_refused = || Resource::ALL.into_iter().any(|any| self.ranges.refuses_total(pod, any));
        if !slots.is_empty() && !matches!(purpose, Purpose::Resize(_)) && is_refused() {
            let others = sized.into_iter().filter(|index| slots.iter().all(|slot| slot.index != *index));
            let others: Vec<_> = others.filter_map(|index| self.slot_without_target(pod, index, resource)).collect();
            slots.extend(others);
        }
        slots
    }

    /// If a LimitRange would refuse the pod as it came, containers with no target are scaled with the others, as upstream does.
    fn slot_without_target(&self, pod: &Pod, index: usize, resource: Resource) -> Option<Slot> {
        let container = &pod.containers[index];
        let mut slot = Slot::new(index, resource, self.ranges.with_defaults(*container.original()));
        let range = self.ranges.container[resource];
        slot.least = slot.least.max(range.min.unwrap_or_default());
        slot.most = range.max.unwrap_or(Amount::MAX);
        slot.limit_ceiling = slot.most;
        slot.max_ratio = range.max_ratio;
        (slot.request > Amount::ZERO && !self.vpa.policy(&container.name).requests_only()).then_some(slot)
    }

    /// The target for this resource of a container, if pods get it.
    pub(crate) fn target_of(&self, container: &str, resource: Resource) -> Option<Amount> {
        let target = self.vpa.recommendation(container)?.target.get(resource)?;
        (target > Amount::ZERO && self.vpa.policy(container).controls(resource) && self.applies()).then_some(target)
    }

    /// The adaptive model's target holds for minutes. A pod that cannot be resized gets at least the histogram's.
    fn target_for(&self, pod: &Pod, container: &str, resource: Resource) -> Option<Amount> {
        let target = self.target_of(container, resource)?;
        if self.mode().resizes() && pod.traits.cannot_resize().is_none() {
            return Some(target);
        }
        Some(target.max(self.baselines.get(container, resource).unwrap_or_default()))
    }

    fn slot(
        &self,
        pod: &Pod,
        index: usize,
        resource: Resource,
        purpose: Purpose<'_>,
        turn: Turn,
        size: &mut Size,
    ) -> Option<Slot> {
        let container = &pod.containers[index];
        let (policy, start) = (self.vpa.policy(&container.name), size.resources[index]);
        let target = self.target_for(pod, &container.name, resource);
        if start.limits[resource] == Some(Amount::ZERO) {
            if target.is_some() {
                size.note(index, resource, Cap::NotSized, "under its limit of 0, the only valid request is 0".into());
            }
            return None;
        }
        let mut slot = Slot::new(index, resource, self.ranges.with_defaults(*container.original()));
        let may_boost = resource == Resource::Cpu && matches!(purpose, Purpose::Admit);
        let boost = if may_boost { self.boost_of(pod, container) } else { None };
        let unboosting =
            resource == Resource::Cpu && container.before_boost.is_some() && matches!(purpose, Purpose::Resize(_));
        if target.is_none() && (slot.request == Amount::ZERO || (boost.is_none() && !unboosting)) {
            return None;
        }

        let range = self.ranges.container[resource];
        slot.least = slot.least.max(range.min.unwrap_or_default());
        slot.most = range.max.unwrap_or(Amount::MAX);
        slot.limit_ceiling = slot.most.min(pod.traits.resources.limit(resource).unwrap_or(Amount::MAX));
        slot.max_ratio = range.max_ratio;
        if let Some(limit) = start.limit(resource)
            && (policy.requests_only() || slot.limit.is_none())
        {
            // A limit that podfit lowered before `RequestsOnly` was set goes back to the template's.
            let limit = limit.max(slot.limit.unwrap_or_default().min(slot.limit_ceiling));
            slot.limit = Some(limit);
            slot.limit_floor = limit;
            slot.limit_ceiling = limit;
        }
        if matches!(purpose, Purpose::Resize(_)) && container.before_boost.is_none() {
            slot.kept = slot.kept.max(container.current().request(resource));
        }
        match target {
            Some(target) => {
                self.aim(&mut slot, container, policy, target, size);
                self.apply_floors(&mut slot, pod, purpose, turn, size);
            }
            None => slot.set(slot.request),
        }
        if let Some(boost) = boost {
            let plain = slot.request;
            self.boost(&mut slot, boost);
            if slot.request > plain {
                size.boosted.push(index);
            } else if target.is_none() {
                return None;
            }
        }
        Some(slot)
    }

    /// Upstream's order: first the LimitRange, which keeps the ratio; then the policy, which may change it; then the limit.
    fn aim(&self, slot: &mut Slot, container: &Container, policy: &ContainerPolicy, target: Amount, size: &mut Size) {
        let (resource, index) = (slot.resource, slot.index);
        let show = |amount| resource.readable(amount);
        let range = self.ranges.container[resource];
        let limit_is_fixed = slot.limit_floor > Amount::ZERO;
        let mut request = resource.ceil(target);
        let mut step = |request: &mut Amount, bounded: Amount, cap, rule: &dyn Fn() -> String| {
            if std::mem::replace(request, bounded) != bounded {
                size.note(index, resource, cap, rule());
            }
        };
        if let Some(min) = range.min {
            let bounded = request.max(min);
            step(&mut request, bounded, Cap::LimitRangeMin, &|| {
                format!("a LimitRange asks for at least {}", show(min))
            });
        }
        if let Some(max) = range.max
            && !limit_is_fixed
        {
            let bounded = request.min(slot.request_for(max));
            step(&mut request, bounded, Cap::LimitRangeMax, &|| format!("a LimitRange allows at most {}", show(max)));
        }
        if let Some(min) = policy.min(resource) {
            slot.wished_least = min;
            let bounded = request.max(min);
            step(&mut request, bounded, Cap::MinAllowed, &|| format!("minAllowed is {}", show(min)));
        }
        if let Some(max) = policy.max(resource) {
            slot.most = slot.most.min(max);
            let bounded = request.min(max);
            step(&mut request, bounded, Cap::MaxAllowed, &|| format!("maxAllowed is {}", show(max)));
        }
        if limit_is_fixed {
            let limit = slot.limit_ceiling;
            let bounded = request.min(limit);
            let rule = || format!("its limit of {} is not podfit's to change", show(limit));
            step(&mut request, bounded, Cap::ContainerLimit, &rule);
        } else if let Some(&cap) = self.tuning.max_limit[resource].get(&container.name)
            && slot.limit.is_some()
        {
            if slot.limit_for(request) > cap {
                size.note(
                    index,
                    resource,
                    Cap::LimitAnnotation,
                    format!("podfit.io/max-{resource}-limit is {}", show(cap)),
                );
            }
            slot.limit_ceiling = slot.limit_ceiling.min(cap.max(slot.least));
        }

        if let Some(conflict) = self.ranges.conflict(policy, resource)
            && !limit_is_fixed
        {
            slot.least = request;
            slot.most = request;
            slot.limit_ceiling = slot.limit_ceiling.max(request);
            size.note(index, resource, Cap::PolicyOutsideLimitRange, conflict);
        }
        slot.set(request);
        if slot.request != request {
            let (cap, rule) = if slot.request > request {
                (Cap::LimitRangeMin, "a LimitRange bounds the request, or the ratio of limit to request")
            } else {
                (Cap::PodResources, "a request cannot be higher than the highest limit that is allowed")
            };
            size.note(index, resource, cap, rule.into());
        }
        if let Some(baseline) = self.baselines.get(&container.name, resource) {
            slot.hold_limit(slot.limit_for(baseline));
        }
    }

    /// A boost is given only where its end can be a resize in place that restarts nothing.
    pub(crate) fn boost_of(&self, pod: &Pod, container: &Container) -> Option<&CpuBoost> {
        let resizable = !container.restarts_on.cpu && pod.traits.cannot_resize().is_none();
        if !resizable || !self.settings.gates.cpu_startup_boost || self.restores() {
            return None;
        }
        self.vpa.boost(&container.name)
    }

    fn boost(&self, slot: &mut Slot, boost: &CpuBoost) {
        let plain = slot.clone();
        let raised = match boost.type_ {
            BoostType::Factor => plain.request.scale(boost.factor.unwrap_or(1).into(), 1),
            BoostType::Quantity => {
                plain.request + boost.quantity.as_ref().map(|extra| extra.amount()).unwrap_or_default()
            }
        };
        let cap = self.settings.max_cpu_boost.filter(|cap| *cap > Amount::ZERO).unwrap_or(Amount::MAX);
        slot.most = self.ranges.container.cpu.max.unwrap_or(Amount::MAX).max(plain.request);
        slot.set(raised.min(cap).max(plain.request));
        // A request that meets its limit could make the pod Guaranteed, and then the boost could not end.
        if slot.limit == Some(slot.request) && plain.limit != Some(plain.request) {
            slot.most = slot.request - Resource::Cpu.grain();
            slot.set(slot.most);
        }
    }

    /// A Burstable pod whose requests would all reach their limits keeps its class by asking for a millicore less.
    pub(super) fn keep_burstable(&self, pod: &Pod, size: &mut Size) {
        if pod.qos() != Qos::Burstable || pod.qos_with(|index| size.resources[index]) != Qos::Guaranteed {
            return;
        }
        let was_below = |&&(index, resource): &&(usize, Resource)| {
            let spec = &pod.containers[index].spec;
            spec.limit(resource).is_some_and(|limit| spec.request(resource) < limit)
        };
        let Some(&(index, resource)) = size.sized.iter().find(was_below) else { return };
        size.resources[index].requests[resource] = Some(size.resources[index].request(resource) - resource.grain());
        size.note(index, resource, Cap::QosClass, "a resize in place may not change the QoS class".into());
    }
}
