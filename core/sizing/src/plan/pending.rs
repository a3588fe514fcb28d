//! A pod that podfit made larger, and for which the scheduler finds no node.
//!
//! Losing a replica to podfit is never a resting state. The updater stores a ceiling for new pods, which the webhook obeys,
//! and then replaces the pod. The ceiling also keeps the other pods from being evicted for the size that failed.

use std::time::Duration;

use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Pod, Unschedulable};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_scheduling::{Fit, Request, WhatIf, arriving_nodes};

use super::change::Due;
use super::marks::specs;
use super::planner::{Case, Planner};
use super::step::{Cause, Reason, Step};
use super::trials::WEBHOOK_LAG;
use crate::trial::{RequestCeiling, is_below};

/// How long a pod may wait for a node: as a rule, and when one is on its way or may be added.
const PATIENCE: Duration = Duration::from_secs(45);
const PATIENCE_FOR_NODE: Duration = Duration::from_secs(15 * 60);
/// A ceiling ends after a day, or after an hour if a node has joined since.
const CEILING_LASTS: Duration = Duration::from_secs(24 * 3600);
const CEILING_LASTS_AT_LEAST: Duration = Duration::from_secs(3600);

impl<'a> Planner<'a> {
    pub(super) fn review_request_ceiling(&mut self) {
        let (world, now) = (self.sizer.world, self.facts.now);
        self.sizer.known.ceiling.take_if(|ceiling| {
            let age = elapsed(ceiling.since, now);
            age >= CEILING_LASTS
                || (age >= CEILING_LASTS_AT_LEAST && world.nodes().any(|node| node.meta.created > ceiling.since))
        });
    }

    pub(super) fn replace_pending(&mut self, case: &Case<'a>) -> Step {
        let (pod, now) = (case.pod, self.facts.now);
        let has = pod.requests_with(|index| pod.containers[index].spec);
        let template = pod.requests_with(|index| self.sizer.template(pod, &pod.containers[index]));
        let Some(unschedulable) = pod.unschedulable.as_deref() else { return Step::Settled };
        let hold = |rule: &str| {
            let message = format!("the scheduler finds no node for it ({}); {rule}", unschedulable.message);
            Step::Hold(Reason::NoRoom.because(message))
        };
        if !is_below(&template, &has) {
            return hold("it asks for no more than its template");
        }
        if !self.sizer.mode().evicts() {
            return hold("mode InPlace never evicts, so add a node, or lower maxAllowed and delete the pod");
        }
        let patience = self.patience(pod, unschedulable);
        if elapsed(unschedulable.since, now) < patience {
            self.plan.wake_at(after(unschedulable.since, patience));
            return hold(&format!("it is replaced by a smaller pod at {:.0}", after(unschedulable.since, patience)));
        }

        let replacement = pod.requests_with(|index| case.replacement.resources[index]);
        let ceiling = self.sizer.known.ceiling.clone().filter(|ceiling| is_below(&ceiling.size, &has));
        match ceiling {
            Some(ceiling) if now < after(ceiling.since, WEBHOOK_LAG) => {}
            Some(_) if !is_below(&replacement, &has) => return hold("a safety rule keeps it from being smaller"),
            Some(_) => return self.evict_pending(case),
            None if is_below(&replacement, &has) && self.fits(pod, &case.replacement.resources) => {
                return self.evict_pending(case);
            }
            None => {
                let size = self.size_that_fits(pod, &template, &has);
                let cause = unschedulable.message.chars().take(300).collect();
                self.sizer.known.ceiling = Some(RequestCeiling { size, since: now, cause });
            }
        }
        self.plan.wake_at(after(now, WEBHOOK_LAG));
        hold("it is about to be replaced by a smaller pod")
    }

    fn evict_pending(&mut self, case: &Case<'a>) -> Step {
        let due = Due::urgent(Cause::Unschedulable, "the scheduler finds no node for it at this size".into());
        self.evict(case, &due, None).unwrap_or_else(Step::Hold)
    }

    fn patience(&self, pod: &Pod, unschedulable: &Unschedulable) -> Duration {
        let request = Request::pending(self.sizer.world, pod);
        let is_node_coming = arriving_nodes(self.sizer.world, &request, self.facts.now).next().is_some();
        let can_add_node = self.has_largest_node() || self.group_for(pod, &specs(pod)).is_some();
        let may_get_node = can_add_node && request.tied_to().is_none();
        // Pods that are being deleted still take room, for as long as their grace period.
        let is_room_coming = unschedulable.nominated || self.fits_when_siblings_have_left(&request);
        if is_node_coming || may_get_node || is_room_coming { PATIENCE_FOR_NODE } else { PATIENCE }
    }

    fn fits_when_siblings_have_left(&self, request: &Request) -> bool {
        let mut leaving = self.sizer.pods.iter().filter(|pod| pod.meta.deleting && pod.node.is_some()).peekable();
        if leaving.peek().is_none() {
            return false;
        }
        let mut nodes = WhatIf::new(self.sizer.world);
        leaving.for_each(|pod| nodes.remove(pod));
        matches!(nodes.place(request), Fit::Yes(_))
    }

    fn fits(&mut self, pod: &Pod, resources: &[Resources]) -> bool {
        let request = Request::replacing(self.sizer.world, pod, resources);
        matches!(self.nodes().place(&request), Fit::Yes(_))
    }

    /// Total requests between the template's and the pod's that the scheduler is likely to place.
    ///
    /// The first choice is the room that is free. If the model thinks that the pod fits as it is, the model is wrong here,
    /// and the choice is a size that a sibling runs with. The last resort is the template.
    fn size_that_fits(&mut self, pod: &Pod, template: &Resources, has: &Resources) -> Resources {
        let within = |room: ByResource<Amount>| {
            let requests =
                ByResource::from_fn(|r| Some(has.request(r).min(room[r]).max(template.request(r).min(has.request(r)))));
            Resources { requests, ..Resources::default() }
        };
        let has_failed_before = self.sizer.known.ceiling.is_some();
        let request = Request::replacing(self.sizer.world, pod, &specs(pod));
        let free = self.nodes().free_room(&request).into_iter().map(|node| node.room);
        let free =
            free.filter(|room| Resource::ALL.into_iter().all(|r| room[r] >= template.request(r).min(has.request(r))));
        let best = free.map(within).max_by_key(|size| (size.request(Resource::Memory), size.request(Resource::Cpu)));
        if let Some(size) = best.filter(|size| is_below(size, has) && !has_failed_before) {
            return size;
        }
        let siblings = self.sizer.pods.iter().filter(|sibling| sibling.is_live() && sibling.node.is_some());
        let sizes =
            siblings.map(|sibling| ByResource::from_fn(|r| sibling.request_with(r, |i| sibling.containers[i].spec)));
        let smallest =
            sizes.map(within).min_by_key(|size| (size.request(Resource::Memory), size.request(Resource::Cpu)));
        smallest.filter(|size| is_below(size, has)).unwrap_or_else(|| within(ByResource::default()))
    }
}
