//! The room on the nodes that are there or on their way, as pods are placed into it one after the other.

use podfit_api::slim::Node;
use podfit_api::{Amount, ByResource, Resource};
use podfit_scheduling::{Claim, Fit, Request, TemplateNode, WhatIf};

use crate::facts::DELETION_TAINT;
use crate::pass::Pass;
use crate::template::Template;

#[derive(Clone)]
pub(crate) struct Room<'a> {
    pub view: WhatIf<'a>,
    pub slots: Vec<Slot>,
}

/// A node that takes pods.
#[derive(Clone)]
pub(crate) struct Slot {
    pub name: Box<str>,
    /// Kept beside the view, because most nodes can be ruled out by this alone.
    free: ByResource<Amount>,
    /// The group, by its place in the pass, if the node is still to come.
    pub coming_in: Option<usize>,
    /// Why the node must stay, if a pod has been placed on it.
    pub promised: Option<String>,
}

pub(crate) fn holds(room: ByResource<Amount>, needs: ByResource<Amount>) -> bool {
    Resource::ALL.into_iter().all(|resource| needs[resource] <= room[resource].max(Amount::ZERO))
}

impl<'a> Room<'a> {
    /// The room on these nodes. Expendable pods take none.
    pub fn on(nodes: impl Iterator<Item = &'a Node>, pass: &Pass<'a>) -> Self {
        let mut view = WhatIf::new(pass.world);
        let mut slots = Vec::new();
        for node in nodes {
            let mut free = ByResource::from_fn(|resource| node.status.allocatable[resource].unwrap_or_default());
            for pod in pass.world.scheduling().pods_on(&node.meta.name) {
                if pass.is_expendable(pod) {
                    view.remove(&pod.pod);
                } else {
                    free = ByResource::from_fn(|resource| free[resource] - pod.details.reserved[resource]);
                }
            }
            slots.push(Slot { name: node.meta.name.clone(), free, coming_in: None, promised: None });
        }
        Self { view, slots }
    }

    /// Adds a node of a group, in place of any node of that name, and returns its slot.
    pub fn open(&mut self, name: &str, template: &Template, group: usize) -> usize {
        self.view.add_node(template.named(name));
        for daemon in &template.daemons {
            self.view.claim(&Claim { request: daemon.clone(), node: Some(name.into()) });
        }
        self.slots.push(Slot { name: name.into(), free: template.room, coming_in: Some(group), promised: None });
        self.slots.len() - 1
    }

    /// Takes back the last [`Self::open`].
    pub fn close(&mut self) {
        if let Some(slot) = self.slots.pop() {
            self.view.remove_node(&slot.name);
        }
    }

    /// Leaves the node empty and tainted, as it will be while its pods' replacements are scheduled. The scheduler still
    /// counts it as a domain for topology spread.
    pub fn drain(&mut self, node: &Node, pass: &Pass<'_>) {
        let mut node = node.clone();
        node.spec.taints.extend(podfit_api::need::parse_taint(&format!("{DELETION_TAINT}:NoSchedule")));
        node.spec.unschedulable |= pass.settings.cordon_node_before_terminating;
        self.slots.retain(|slot| slot.name != node.meta.name);
        let details = pass.world.scheduling().node(&node.meta.name).cloned().unwrap_or_default();
        self.view.add_node(TemplateNode { node, details, csi: None });
    }

    /// The first of these slots on which the request is known to fit.
    pub fn first_fit(&self, request: &Request, slots: impl IntoIterator<Item = usize>) -> Option<usize> {
        slots.into_iter().find(|index| {
            let slot = &self.slots[*index];
            holds(slot.free, request.needs()) && matches!(self.view.fits_on(request, &slot.name), Fit::Yes(_))
        })
    }

    /// The slots of the nodes that are there now.
    pub fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|index| self.slots[*index].coming_in.is_none())
    }

    pub fn slot(&self, name: &str) -> Option<&Slot> {
        self.slots.iter().find(|slot| *slot.name == *name)
    }

    pub fn take(&mut self, index: usize, request: Request, why: impl FnOnce() -> String) {
        let slot = &mut self.slots[index];
        slot.free = ByResource::from_fn(|resource| slot.free[resource] - request.needs()[resource]);
        slot.promised.get_or_insert_with(why);
        self.view.claim(&Claim { request, node: Some(slot.name.clone()) });
    }
}
