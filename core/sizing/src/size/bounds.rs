//! The rules about one container: its target and policy, LimitRanges, a start-up boost, and what holds memory up.

use podfit_api::slim::{Container, Pod, Qos, Role};
use podfit_api::vpa::{BoostType, ContainerPolicy, CpuBoost};
use podfit_api::{Amount, Resource};

use super::slot::Slot;
use super::{Cap, Purpose, Size, Sizer, headroom};

impl Sizer<'_> {
    /// A slot for each container that has this resource sized.
    pub(super) fn slots(&self, pod: &Pod, resource: Resource, purpose: Purpose<'_>, size: &mut Size) -> Vec<Slot> {
        let sized = pod.containers.iter().enumerate().filter(|(_, container)| match purpose {
            _ if container.role == Role::Init => false,
            Purpose::Admit => true,
            Purpose::Replace => !container.injected,
            Purpose::Resize(in_place) => !container.injected && (in_place.moves)(container, resource),
        });
        sized.filter_map(|(index, _)| self.slot(pod, index, resource, purpose, size)).collect()
    }

    /// The target for this resource of a container, if pods get it.
    pub(crate) fn target_of(&self, container: &str, resource: Resource) -> Option<Amount> {
        let target = self.vpa.recommendation(container)?.target.get(resource)?;
        (target > Amount::ZERO && self.vpa.policy(container).controls(resource) && self.applies()).then_some(target)
    }

    fn slot(&self, pod: &Pod, index: usize, resource: Resource, purpose: Purpose<'_>, size: &mut Size) -> Option<Slot> {
        let container = &pod.containers[index];
        let (policy, start) = (self.vpa.policy(&container.name), size.resources[index]);
        // Under a limit of zero, which means none, the only valid request is zero.
        if start.limits[resource] == Some(Amount::ZERO) {
            return None;
        }
        let mut slot = Slot::new(index, resource, self.ranges.with_defaults(*container.original()));
        let boost =
            self.boost_of(pod, container).filter(|_| resource == Resource::Cpu && matches!(purpose, Purpose::Admit));
        let target = self.target_of(&container.name, resource);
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
        if let Some(limit) = start.limit(resource).filter(|_| policy.requests_only() || slot.limit.is_none()) {
            (slot.limit, slot.limit_floor, slot.limit_ceiling) = (Some(limit), limit, limit);
        }
        if matches!(purpose, Purpose::Resize(_)) && container.before_boost.is_none() {
            slot.kept = slot.kept.max(container.current().request(resource));
        }
        match target {
            Some(target) => self.aim(&mut slot, container, policy, target, size),
            None => slot.set(slot.request),
        }
        if resource == Resource::Memory {
            self.hold_memory(&mut slot, pod, purpose, size);
        }
        if let Some(boost) = boost {
            let plain = slot.request;
            self.boost(&mut slot, boost);
            match slot.request > plain {
                true => size.boosted.push(index),
                false if target.is_none() => return None,
                false => {}
            }
        }
        Some(slot)
    }

    /// Upstream's order: the LimitRange, keeping the ratio; then the policy, for which the ratio gives way; then the limit.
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
        if let Some(max) = range.max.filter(|_| !limit_is_fixed) {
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
        } else if let Some(&cap) = self.tuning.max_limit[resource].get(&container.name).filter(|_| slot.limit.is_some())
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

        if let Some(conflict) = self.ranges.conflict(policy, resource).filter(|_| !limit_is_fixed) {
            (slot.least, slot.most, slot.limit_ceiling) = (request, request, slot.limit_ceiling.max(request));
            size.note(index, resource, Cap::PolicyOutsideLimitRange, conflict);
        }
        slot.set(request);
        if slot.request != request {
            let (cap, rule) = match slot.request > request {
                true => (Cap::LimitRangeMin, "a LimitRange bounds the request, or the ratio of limit to request"),
                false => (Cap::PodResources, "a request cannot pass the most that its limit may be"),
            };
            size.note(index, resource, cap, rule.into());
        }
        if self.tuning.keep_limits {
            slot.hold_limit(slot.original.limit(resource).unwrap_or_default());
        }
        if let Some(baseline) = self.baselines.get(&container.name, resource) {
            slot.hold_limit(slot.limit_for(baseline));
        }
    }

    /// Never shrink into an OOM: not after a kill, not on little history, and in place not on or below live usage.
    fn hold_memory(&self, slot: &mut Slot, pod: &Pod, purpose: Purpose<'_>, size: &mut Size) {
        const MEMORY: Resource = Resource::Memory;
        let container = &pod.containers[slot.index];
        let had = match purpose {
            Purpose::Resize(_) => container.current().limit(MEMORY),
            Purpose::Admit | Purpose::Replace => slot.original.limit(MEMORY),
        };
        // A new pod goes by its template's class, which an earlier sizing may have changed.
        let class = || match purpose {
            Purpose::Resize(_) => pod.qos(),
            Purpose::Admit | Purpose::Replace => {
                pod.qos_with(|i| self.ranges.with_defaults(*pod.containers[i].original()))
            }
        };
        let mut hold = |slot: &mut Slot, floor: Amount, cap, rule: &dyn Fn() -> String| {
            let guaranteed = slot.limit == Some(slot.request) && class() == Qos::Guaranteed;
            if slot.hold_limit(floor) {
                size.note(slot.index, MEMORY, cap, rule());
            }
            if guaranteed {
                slot.least = slot.least.max(floor.min(slot.limit_ceiling));
                slot.most = slot.most.max(slot.least);
                slot.set(slot.request);
            }
        };

        // A replacement is foreseen without this, since the killed pod may be gone by the time it is admitted.
        let killed = self.killed_with(&container.name).filter(|_| !matches!(purpose, Purpose::Replace));
        if let Some(killed) = killed.filter(|killed| killed.request(MEMORY) <= slot.most) {
            let rule = || format!("it was OOM-killed with {} in the last day", killed.readable(MEMORY));
            hold(slot, killed.limit(MEMORY).unwrap_or_default(), Cap::RecentOomKill, &rule);
            slot.least = slot.least.max(killed.request(MEMORY));
            slot.set(slot.request);
        }
        let Some(had) = had.filter(|had| slot.limit < Some(*had)) else { return };
        if self.doubts_history() {
            let rule = "no memory limit is lowered on under a day of history, unless podfit.io/observe-for is set";
            return hold(slot, had, Cap::LowConfidence, &|| rule.into());
        }
        let Purpose::Resize(in_place) = purpose else { return };
        match (in_place.usage)(container).filter(|_| !in_place.keep_memory_limits) {
            Some(usage) => {
                hold(slot, headroom(usage).min(had), Cap::LiveUsage, &|| "a limit stays 15% above live usage".into())
            }
            None => {
                hold(slot, had, Cap::NoFreshUsage, &|| "a memory limit is lowered only on a fresh usage sample".into())
            }
        }
    }

    /// A boost is given only where its end can be a resize in place that restarts nothing.
    fn boost_of(&self, pod: &Pod, container: &Container) -> Option<&CpuBoost> {
        let resizable = !container.restarts_on.cpu && crate::plan::fixed_size(pod).is_none();
        self.vpa.boost(&container.name).filter(|_| self.settings.gates.cpu_startup_boost && resizable)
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
