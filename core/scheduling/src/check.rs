//! One request against one node at a time, by all the scheduler's filters.

use std::sync::Arc;

use podfit_api::slim::Node;
use podfit_api::{Amount, ByResource, Resource};
use podfit_world::DetailedPod;

use crate::answer::{Cause, Rule, Verdict};
use crate::domains::Domains;
use crate::overlay::{Overlay, is_same};
use crate::request::Request;
use crate::topology::Topology;
use crate::volumes::Volumes;

pub(crate) struct Check<'a> {
    overlay: &'a Overlay<'a>,
    pub request: &'a Request,
    /// The pod that is taken as gone.
    pub leaving: Option<Arc<DetailedPod>>,
    topology: Topology<'a>,
    volumes: Volumes<'a>,
}

impl<'a> Check<'a> {
    pub fn new(
        overlay: &'a Overlay<'a>,
        domains: &Domains,
        request: &'a Request,
        leaving: Option<Arc<DetailedPod>>,
    ) -> Self {
        let topology = Topology::new(overlay, domains, request, leaving.as_deref());
        let volumes = Volumes::new(overlay, &request.subject, leaving.as_deref());
        Self { overlay, request, leaving, topology, volumes }
    }

    /// Applies every filter. `rivals` are pods without a node that may get to this one first.
    pub fn all(&self, node: &Node, rivals: &[&DetailedPod]) -> Verdict {
        let doubt = self.all_but_size(node, rivals)?;
        let free = self.free(node, rivals);
        match Resource::ALL.into_iter().find(|resource| exceeds(self.request.needs()[*resource], free[*resource])) {
            Some(resource) => Err(Rule::Room(resource)),
            None => Ok(doubt),
        }
    }

    /// Applies every filter but those of CPU and memory.
    pub fn all_but_size(&self, node: &Node, rivals: &[&DetailedPod]) -> Verdict {
        node_rules(self.request, node)?;
        let rules = &self.request.details().rules;
        if rules.gated {
            return Err(Rule::Gated);
        }
        let volumes = self.volumes.check(node, self.leaving.as_deref(), rivals)?;
        let topology = self.topology.check(node, rivals)?;
        self.ports(node, rivals)?;
        let resources = self.other_resources(node, rivals)?;
        Ok(self.doubt().or(volumes).or(topology).or(resources))
    }

    /// The CPU and memory that are free for the request. They are below zero on a node that is overcommitted.
    pub fn free(&self, node: &Node, rivals: &[&DetailedPod]) -> ByResource<Amount> {
        let requested = self.overlay.requested_on(&node.meta.name);
        ByResource::from_fn(|resource| {
            let allocatable = resource.ceil(node.status.allocatable[resource].unwrap_or_default());
            allocatable - requested.sized[resource] - self.change(node, rivals, |pod| pod.details.reserved[resource])
        })
    }

    /// What the rivals add to a sum for the node, less what the leaving pod frees.
    fn change(&self, node: &Node, rivals: &[&DetailedPod], amount: impl Fn(&DetailedPod) -> Amount) -> Amount {
        let leaves_node = self.leaving.as_deref().filter(|pod| pod.pod.node.as_ref() == Some(&node.meta.name));
        rivals.iter().map(|rival| amount(rival)).sum::<Amount>() - leaves_node.map_or(Amount::ZERO, &amount)
    }

    fn other_resources(&self, node: &Node, rivals: &[&DetailedPod]) -> Verdict {
        let Some(details) = self.overlay.node_details(&node.meta.name) else { return Ok(Some(Cause::NoDetails)) };
        let requested = self.overlay.requested_on(&node.meta.name);
        let rules = &self.request.details().rules;
        for (name, needed) in rules.other_requests.iter() {
            let allocatable = details.other_allocatable.get(name);
            let change = self.change(node, rivals, |pod| pod.details.rules.other_requests.get(name));
            if exceeds(needed, allocatable - requested.other.get(name) - change) {
                return Err(Rule::OtherResource(name.into()));
            }
        }
        if requested.pods + self.change(node, rivals, |_| Amount::from_milli(1)).milli() >= details.pods {
            return Err(Rule::PodCount);
        }
        Ok(None)
    }

    fn ports(&self, node: &Node, rivals: &[&DetailedPod]) -> Result<(), Rule> {
        for port in &self.request.details().rules.host_ports {
            let pods = self.overlay.pods_on(&node.meta.name).map(|pod| &**pod);
            let others = pods.filter(|pod| !is_same(pod, self.leaving.as_deref())).chain(rivals.iter().copied());
            if others.flat_map(|pod| &pod.details.rules.host_ports).any(|used| used.conflicts_with(port)) {
                return Err(Rule::HostPort(port.port));
            }
        }
        Ok(())
    }

    /// What the model cannot judge about the pod on any node.
    fn doubt(&self) -> Option<Cause> {
        let rules = &self.request.details().rules;
        if !self.request.has_details {
            Some(Cause::NoDetails)
        } else if let Some(name) = &rules.other_scheduler {
            Some(Cause::OtherScheduler(name.clone()))
        } else if rules.claims_devices {
            Some(Cause::DeviceClaims)
        } else if rules.in_group {
            Some(Cause::PodGroup)
        } else if self.request.pod().traits.placement.has_numeric_toleration() {
            Some(Cause::NumericToleration)
        } else {
            None
        }
    }
}

/// The filters that compare the pod with the node alone.
pub(crate) fn node_rules(request: &Request, node: &Node) -> Result<(), Rule> {
    let placement = &request.pod().traits.placement;
    if request.tied_to().is_some_and(|name| *name != *node.meta.name) || !placement.selects(node) {
        return Err(Rule::NodeAffinity);
    }
    if placement.is_cordoned_from(node) {
        return Err(Rule::Cordoned);
    }
    match placement.untolerated(node).next() {
        Some(taint) => Err(Rule::Taint(taint.key.clone())),
        None => Ok(()),
    }
}

/// A pod that asks for none of a resource fits even where that resource is overcommitted.
pub(crate) fn exceeds(needed: Amount, free: Amount) -> bool {
    needed > Amount::ZERO && needed > free
}
