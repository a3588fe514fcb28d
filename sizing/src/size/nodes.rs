//! Whether a node can hold a pod.

use podfit_api::slim::{Node, Pod};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_world::{is_resident, occupied};

use super::totals::{Ceiling, Side};
use super::{Cap, Sizer};

impl Sizer<'_> {
    /// The size of the largest node that the pod may use, if `wanted` is more than that. There is none if no node matches,
    /// since one may yet be added.
    ///
    /// CPU is sized first, and memory then only looks at nodes that hold `chosen`'s CPU, so that one node holds both.
    pub(super) fn node_ceiling(&self, pod: &Pod, resource: Resource, chosen: &[Resources]) -> Option<Ceiling> {
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| chosen[index]));
        // Whatever CPU it gets, it will have at least its template's memory.
        let (other, other_needs) = match resource {
            Resource::Cpu => {
                (Resource::Memory, pod.request_with(Resource::Memory, |index| *pod.containers[index].original()))
            }
            Resource::Memory => (Resource::Cpu, needs.cpu),
        };
        let mut largest: Option<(bool, Amount)> = None;
        for node in self.usable_nodes(pod) {
            let (holds_other, room) =
                (self.capacity(pod, node, other) >= other_needs, self.capacity(pod, node, resource));
            if holds_other && room >= needs[resource] {
                return None;
            }
            largest = largest.max(Some((holds_other, room)));
        }
        let addable = self.settings.largest_node()[resource].filter(|_| !is_resident(pod));
        let amount = largest?.1.max(addable.unwrap_or_default());
        let rule = format!(
            "the largest node that the pod may use has {} beside its DaemonSets (see --largest-node-{resource})",
            resource.readable(amount)
        );
        let overhead = pod.traits.overhead[resource].unwrap_or_default();
        Some(Ceiling { side: Side::Requests, amount: amount - overhead, cap: Cap::NodeSize, rule })
    }

    /// Whether some node has room now for a pod with these resources, once `pod` has left, or can be added.
    pub(crate) fn has_room_for_replacement(&self, pod: &Pod, resources: &[Resources]) -> bool {
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| resources[index]));
        let has_room = |node: &Node| {
            let (load, is_own) = (self.world.load(&node.meta.name), pod.node.as_ref() == Some(&node.meta.name));
            Resource::ALL.into_iter().all(|resource| {
                let freed = if is_own { occupied(pod, resource) } else { Amount::ZERO };
                let free = node.status.allocatable[resource].unwrap_or(Amount::MAX) - load.all[resource] + freed;
                needs[resource] <= free.max(freed)
            })
        };
        let can_add = self.settings.largest_node() != ByResource::default() && !is_resident(pod);
        can_add || self.world.nodes().len() == 0 || self.usable_nodes(pod).any(has_room)
    }

    fn usable_nodes(&self, pod: &Pod) -> impl Iterator<Item = &Node> {
        self.world.nodes().filter(|node| pod.traits.placement.admits(node))
    }

    /// What a node has for one pod when only its DaemonSets are on it.
    fn capacity(&self, pod: &Pod, node: &Node, resource: Resource) -> Amount {
        let mut residents = self.world.load(&node.meta.name).resident[resource];
        if is_resident(pod) {
            let on_node =
                self.pods.iter().filter(|own| !own.is_finished() && own.node.as_ref() == Some(&node.meta.name));
            residents = residents - on_node.map(|own| occupied(own, resource)).sum();
        }
        node.status.allocatable[resource].map_or(Amount::MAX, |allocatable| allocatable - residents)
    }
}
