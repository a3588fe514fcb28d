//! The rules about a whole pod. The sized containers share what the others leave, in proportion to their targets.

use podfit_api::slim::Pod;
use podfit_api::{Amount, Resource, Resources};

use super::slot::Slot;
use super::{Cap, Purpose, Size, Sizer};

/// Scaling is exact in one round unless a container meets a bound of its own, which costs another.
const ROUNDS: usize = 32;

/// Which of a container's two figures a rule is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Requests,
    Limits,
}

/// The most that a pod's containers may have together, overhead aside.
pub(super) struct Ceiling {
    pub side: Side,
    pub amount: Amount,
    pub cap: Cap,
    pub rule: String,
}

impl Side {
    pub fn of(self, resources: &Resources, resource: Resource) -> Option<Amount> {
        match self {
            Self::Requests => resources.requests[resource],
            Self::Limits => resources.limits[resource],
        }
    }

    /// The pod's total, overhead and pod-level resources aside.
    pub fn total(self, pod: &Pod, resources: &[Resources], resource: Resource) -> Amount {
        pod.total(|index| self.of(&resources[index], resource).unwrap_or_default())
    }

    fn of_slot(self, slot: &Slot) -> Amount {
        if self == Self::Requests { slot.request } else { slot.limit.unwrap_or_default() }
    }
}

/// The slots of one resource, with the pod around them.
struct Pool<'a> {
    pod: &'a Pod,
    resource: Resource,
    slots: &'a mut [Slot],
    size: &'a mut Size,
}

impl Sizer<'_> {
    /// Writes the slots into `size`, scaled to fit every rule about the pod's totals.
    pub(super) fn fit_totals(
        &self,
        pod: &Pod,
        resource: Resource,
        purpose: Purpose<'_>,
        slots: &mut [Slot],
        size: &mut Size,
    ) {
        if slots.is_empty() {
            return;
        }
        let mut pool = Pool { pod, resource, slots, size };
        pool.write();
        let show = |amount| resource.readable(amount);
        let own = pod.traits.resources;
        let range = self.ranges.pod[resource];

        if let Some(min) = range.min.filter(|_| own.requests[resource].is_none()) {
            pool.noting(Cap::PodLimitRange, &format!("a LimitRange asks a pod for at least {}", show(min)), |pool| {
                pool.grow(min)
            });
        }
        let of_range = [Side::Limits, Side::Requests].into_iter().filter_map(|side| {
            let amount = range.max.filter(|_| side.of(&own, resource).is_none())?;
            let rule = format!("a LimitRange allows a pod at most {}", show(amount));
            Some(Ceiling { side, amount, cap: Cap::PodLimitRange, rule })
        });
        let of_pod = own.requests[resource].or(own.limit(resource)).map(|amount| {
            let rule = format!("the pod's own spec.resources allow {}", show(amount));
            Ceiling { side: Side::Requests, amount, cap: Cap::PodResources, rule }
        });
        for ceiling in of_range.chain(of_pod) {
            pool.noting(ceiling.cap, &ceiling.rule, |pool| {
                pool.shrink(&ceiling, resource.grain(), |slot| slot.wished_least);
                pool.trim_limits(&ceiling);
                pool.shrink(&ceiling, resource.grain(), |_| Amount::ZERO);
            });
        }

        // These two move as pods come and go, so memory is cut to whole mebibytes, which changes less often.
        let step = resource.amount(if resource == Resource::Memory { 1 << 20 } else { 1 });
        let node = self.node_ceiling(pod, resource, &pool.size.resources);
        let quotas = self.quotas.ceilings(pod, purpose, &pool.size.resources, resource);
        for ceiling in node.into_iter().chain(quotas).filter(|ceiling| ceiling.side.of(&own, resource).is_none()) {
            pool.noting(ceiling.cap, &ceiling.rule, |pool| pool.shrink(&ceiling, step, |slot| slot.kept));
        }

        if let Some(ratio) = range.max_ratio.filter(|_| own.limits[resource].is_none()) {
            let requests = own.requests[resource].unwrap_or_else(|| pool.total(Side::Requests));
            let amount = resource.floor(requests.scale(ratio.milli(), 1000));
            let rule = "a LimitRange bounds the ratio of a pod's limits to its requests".to_owned();
            let ceiling = Ceiling { side: Side::Limits, amount, cap: Cap::PodLimitRange, rule };
            pool.noting(ceiling.cap, &ceiling.rule, |pool| pool.trim_limits(&ceiling));
        }
    }
}

impl Pool<'_> {
    fn write(&mut self) {
        self.slots.iter().for_each(|slot| slot.write(&mut self.size.resources));
    }

    fn total(&self, side: Side) -> Amount {
        side.total(self.pod, &self.size.resources, self.resource)
    }

    /// Runs a step, and notes the rule on every slot that it moves.
    fn noting(&mut self, cap: Cap, rule: &str, step: impl FnOnce(&mut Self)) {
        let before: Vec<_> = self.slots.iter().map(|slot| (slot.request, slot.limit)).collect();
        step(self);
        for (slot, _) in self.slots.iter().zip(before).filter(|(slot, before)| (slot.request, slot.limit) != *before) {
            self.size.note(slot.index, self.resource, cap, rule.into());
        }
    }

    /// Scales requests down by one factor, to multiples of `step` and not below `floor`, until the total is under the
    /// ceiling or nothing can give.
    fn shrink(&mut self, ceiling: &Ceiling, step: Amount, floor: impl Fn(&Slot) -> Amount) {
        let side = ceiling.side;
        for _ in 0..ROUNDS {
            // An init container that is too large by itself is not made up for.
            let at_floor = |slot: &Slot| slot.at(floor(slot).min(slot.request));
            let mut lowest = self.size.resources.clone();
            self.slots.iter().for_each(|slot| at_floor(slot).write(&mut lowest));
            let excess = self.total(side) - ceiling.amount.max(side.total(self.pod, &lowest, self.resource));
            let can_give = |slot: &Slot| side.of_slot(&at_floor(slot)) < side.of_slot(slot);
            let giving: Amount = self.slots.iter().filter(|slot| can_give(slot)).map(|slot| side.of_slot(slot)).sum();
            if excess <= Amount::ZERO || giving <= Amount::ZERO {
                return;
            }
            for slot in self.slots.iter_mut().filter(|slot| can_give(slot)) {
                // A limit at its ceiling is below its proportion, so the request is scaled from where the limit starts to move.
                let from = if side == Side::Limits {
                    slot.request.min(slot.request_for(side.of_slot(slot) + step))
                } else {
                    slot.request
                };
                let scaled = from.scale((giving - excess).milli().max(0), giving.milli());
                let stepped = scaled.scale(1, step.milli()).scale(step.milli(), 1);
                slot.set(stepped.max(floor(slot).min(slot.request)));
            }
            self.write();
        }
    }

    /// Lowers limits toward their requests, so that the ratio gives way.
    fn trim_limits(&mut self, ceiling: &Ceiling) {
        let excess = self.total(Side::Limits) - ceiling.amount;
        let slack = |slot: &Slot| slot.limit.map_or(Amount::ZERO, |limit| limit - slot.request.max(slot.limit_floor));
        let all: Amount = self.slots.iter().map(slack).sum();
        if ceiling.side != Side::Limits || excess <= Amount::ZERO || all <= Amount::ZERO {
            return;
        }
        for slot in self.slots.iter_mut() {
            let Some(limit) = slot.limit else { continue };
            let cut = self.resource.ceil(slack(slot).scale_up(excess.milli(), all.milli())).min(slack(slot));
            slot.limit_ceiling = limit - cut;
            slot.set(slot.request);
        }
        self.write();
    }

    /// Scales requests up by one factor until they add up to `min` or none can rise.
    fn grow(&mut self, min: Amount) {
        for _ in 0..ROUNDS {
            let lack = min - self.total(Side::Requests);
            let can_rise = |slot: &Slot| slot.at(Amount::MAX).request > slot.request;
            let rising: Amount = self.slots.iter().filter(|slot| can_rise(slot)).map(|slot| slot.request).sum();
            if lack <= Amount::ZERO || rising <= Amount::ZERO {
                return;
            }
            for slot in self.slots.iter_mut().filter(|slot| can_rise(slot)) {
                slot.set(self.resource.ceil(slot.request.scale_up((rising + lack).milli(), rising.milli())));
            }
            self.write();
        }
    }
}
