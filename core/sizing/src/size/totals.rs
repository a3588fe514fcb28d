//! The rules about a whole pod. The sized containers share what the others leave, in proportion to their targets.

use podfit_api::slim::Pod;
use podfit_api::{Amount, Resource};

use super::ceiling::{Ceiling, Side};
use super::purpose::Purpose;
use super::result::{Cap, Size};
use super::sizer::Sizer;
use super::slot::Slot;

/// Scaling is exact in one round unless a container meets a bound of its own, which costs another.
const ROUNDS: usize = 32;

fn figure(side: Side, slot: &Slot) -> Amount {
    if side == Side::Requests { slot.request } else { slot.limit.unwrap_or_default() }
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

        if let Some(min) = range.min
            && own.requests[resource].is_none()
        {
            pool.noting(Cap::PodLimitRange, &format!("a LimitRange asks a pod for at least {}", show(min)), |pool| {
                pool.grow(min)
            });
        }
        let open_sides = [Side::Limits, Side::Requests].into_iter().filter(|side| side.of(&own, resource).is_none());
        let of_range = open_sides.filter_map(|side| {
            let amount = range.max?;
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
                // A pod that the API server refuses is worse than any size, so at last even the floors give way.
                if pool.total(ceiling.side) > ceiling.amount && ceiling.cap == Cap::PodLimitRange {
                    pool.slots.iter_mut().for_each(Slot::drop_floors);
                    pool.write();
                    pool.shrink(&ceiling, resource.grain(), |_| Amount::ZERO);
                }
            });
        }

        // These two move as pods come and go, so memory is cut to whole mebibytes, which changes less often.
        let step = resource.amount(if resource == Resource::Memory { 1 << 20 } else { 1 });
        let node = self.node_ceiling(pod, purpose, resource, &pool.size.resources);
        let quotas = self.quotas.ceilings(pod, purpose, &pool.size.resources, resource);
        let ceilings = node.into_iter().chain(self.unschedulable_ceiling(pod, purpose, resource)).chain(quotas);
        for ceiling in ceilings.filter(|ceiling| ceiling.side.of(&own, resource).is_none()) {
            pool.noting(ceiling.cap, &ceiling.rule, |pool| pool.shrink(&ceiling, step, |slot| slot.kept));
        }

        if let Some(ratio) = range.max_ratio
            && own.limits[resource].is_none()
        {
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
    /// ceiling or no request can fall.
    fn shrink(&mut self, ceiling: &Ceiling, step: Amount, floor: impl Fn(&Slot) -> Amount) {
        let side = ceiling.side;
        for _ in 0..ROUNDS {
            // If an init container alone is above the ceiling, the other containers are not cut for it.
            let at_floor = |slot: &Slot| slot.at(floor(slot).min(slot.request));
            let mut lowest = self.size.resources.clone();
            self.slots.iter().for_each(|slot| at_floor(slot).write(&mut lowest));
            let excess = self.total(side) - ceiling.amount.max(side.total(self.pod, &lowest, self.resource));
            let can_give = |slot: &Slot| figure(side, &at_floor(slot)) < figure(side, slot);
            let giving: Amount = self.slots.iter().filter(|slot| can_give(slot)).map(|slot| figure(side, slot)).sum();
            if excess <= Amount::ZERO || giving <= Amount::ZERO {
                return;
            }
            for slot in self.slots.iter_mut().filter(|slot| can_give(slot)) {
                // A limit at its ceiling is below its proportion, so the request is scaled from where the limit starts to move.
                let from = if side == Side::Limits {
                    slot.request.min(slot.request_for(figure(side, slot) + step))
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

    /// Lowers limits toward their requests, although that changes their ratio.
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
