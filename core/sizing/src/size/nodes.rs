//! Whether a node can hold a pod.

use std::collections::HashMap;

use podfit_api::slim::{Node, Pod};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_world::{is_node_bound, occupied};

use super::totals::{Ceiling, Side};
use super::{Cap, Sizer};

/// What the evictions of one plan add to each node's load, or take from it, by the node's name.
#[derive(Default)]
pub(crate) struct Claims(HashMap<Box<str>, ByResource<Amount>>);

/// Where a replacement would go.
pub(crate) struct Room {
    /// `None` for a node that is yet to be added.
    node: Option<Box<str>>,
    needs: ByResource<Amount>,
}

impl Claims {
    /// Notes that `pod` leaves its node, and that its replacement takes `room`.
    pub fn add(&mut self, pod: &Pod, room: Room) {
        let freed = ByResource::from_fn(|resource| Amount::ZERO - occupied(pod, resource));
        for (node, change) in [(pod.node.clone(), freed), (room.node, room.needs)] {
            let Some(node) = node else { continue };
            let claimed = self.0.entry(node).or_default();
            *claimed = ByResource::from_fn(|resource| claimed[resource] + change[resource]);
        }
    }
}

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
        let addable = self.settings.largest_node()[resource].filter(|_| !is_node_bound(pod));
        let amount = largest?.1.max(addable.unwrap_or_default());
        let rule = format!(
            "the largest node that the pod may use has {} beside its DaemonSets (see --largest-node-{resource})",
            resource.readable(amount)
        );
        let overhead = pod.traits.overhead[resource].unwrap_or_default();
        Some(Ceiling { side: Side::Requests, amount: amount - overhead, cap: Cap::NodeSize, rule })
    }

    /// Room for a pod with these resources once `pod` has left, on a node that is there now or can be added.
    pub(crate) fn room_for_replacement(&self, pod: &Pod, resources: &[Resources], claims: &Claims) -> Option<Room> {
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| resources[index]));
        let can_add = self.settings.largest_node() != ByResource::default() && !is_node_bound(pod);
        if can_add || self.world.nodes().len() == 0 {
            return Some(Room { node: None, needs });
        }
        let has_room = |node: &&Node| {
            let name = &node.meta.name;
            let (load, claimed) = (self.world.load(name).all, claims.0.get(name).copied().unwrap_or_default());
            Resource::ALL.into_iter().all(|resource| {
                let freed = if pod.node.as_ref() == Some(name) { occupied(pod, resource) } else { Amount::ZERO };
                let allocatable = node.status.allocatable[resource].unwrap_or(Amount::MAX);
                let free = (allocatable - load[resource] - claimed[resource]).max(Amount::ZERO);
                needs[resource] <= free + freed
            })
        };
        self.usable_nodes(pod).find(has_room).map(|node| Room { node: Some(node.meta.name.clone()), needs })
    }

    /// A resident's node is looked up, since a DaemonSet has as many pods as there are nodes to search.
    fn usable_nodes(&self, pod: &Pod) -> impl Iterator<Item = &Node> {
        let home = pod.node.as_deref().filter(|_| is_node_bound(pod));
        let anywhere = home.is_none().then(|| self.world.nodes()).into_iter().flatten();
        let candidates = home.and_then(|name| self.world.node(name)).into_iter().chain(anywhere);
        candidates.filter(|node| pod.traits.placement.admits(node))
    }

    /// What a node has for one pod when only its DaemonSets are on it.
    fn capacity(&self, pod: &Pod, node: &Node, resource: Resource) -> Amount {
        let mut residents = self.world.load(&node.meta.name).resident[resource];
        if is_node_bound(pod) {
            let on_node =
                self.pods.iter().filter(|own| !own.is_finished() && own.node.as_ref() == Some(&node.meta.name));
            residents = residents - on_node.map(|own| occupied(own, resource)).sum();
        }
        node.status.allocatable[resource].map_or(Amount::MAX, |allocatable| allocatable - residents)
    }
}
