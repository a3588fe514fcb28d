//! The CPU and memory that pods take on each node. Every program keeps these sums.

use std::collections::HashMap;
use std::sync::Arc;

use podfit_api::slim::Pod;
use podfit_api::{Amount, ByResource, Resource};

use crate::index::Groups;

/// What the unfinished pods on a node request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub all: ByResource<Amount>,
    /// The part of the pods that belong to the node: those of DaemonSets, and static ones.
    pub resident: ByResource<Amount>,
}

#[derive(Debug, Default)]
pub(crate) struct Loads {
    by_node: HashMap<Box<str>, Load>,
    node_bound: Groups<Box<str>, Pod>,
}

impl Loads {
    pub fn of(&self, node: &str) -> Load {
        self.by_node.get(node).copied().unwrap_or_default()
    }

    pub fn node_bound_pods(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.node_bound.get(node)
    }

    pub fn add(&mut self, pod: &Arc<Pod>) {
        let Some(node) = occupied_node(pod) else { return };
        self.count(node, pod, 1);
        if is_node_bound(pod) {
            self.node_bound.add(node.into(), pod.clone());
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        let Some(node) = occupied_node(pod) else { return };
        self.count(node, pod, -1);
        self.node_bound.remove(node, pod);
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty() && self.node_bound.keys().next().is_none()
    }

    fn count(&mut self, node: &str, pod: &Pod, sign: i64) {
        let load = self.by_node.entry(node.into()).or_default();
        for resource in Resource::ALL {
            let request = occupied(pod, resource).scale(sign, 1);
            load.all[resource] = load.all[resource] + request;
            if is_node_bound(pod) {
                load.resident[resource] = load.resident[resource] + request;
            }
        }
        if *load == Load::default() {
            self.by_node.remove(node);
        }
    }
}

/// The node on which a pod takes up room. A terminating pod still does, and a finished one does not.
pub fn occupied_node(pod: &Pod) -> Option<&str> {
    if pod.is_finished() { None } else { pod.node.as_deref() }
}

/// What a pod takes up on its node now, by the kubelet's figures.
pub fn occupied(pod: &Pod, resource: Resource) -> Amount {
    pod.request_with(resource, |index| *pod.containers[index].current())
}

/// Whether a pod belongs to its node, and can run on no other.
pub fn is_node_bound(pod: &Pod) -> bool {
    pod.traits.mirror || pod.meta.owner.as_ref().is_some_and(|owner| owner.plain_kind() == "DaemonSet")
}
