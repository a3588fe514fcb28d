//! The most that any node could give a pod.

use podfit_api::need::{Offer, OfferedGroup};
use podfit_api::slim::Pod;
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_scheduling::{Request, usable_nodes};
use podfit_world::is_node_bound;

use super::ceiling::{Ceiling, Side};
use super::purpose::Purpose;
use super::result::Cap;
use super::sizer::Sizer;

impl<'a> Sizer<'a> {
    /// The node groups that admit the pod, and that the node autoscaler can grow now.
    pub(crate) fn growing_groups<'p>(&self, pod: &'p Pod) -> impl Iterator<Item = &'p OfferedGroup> + use<'p>
    where
        'a: 'p,
    {
        let (offer, now): (Option<&'p Offer>, _) = (self.world.offer(), self.now);
        offer.into_iter().flat_map(move |offer| offer.groups_for(pod, now)).filter(|group| group.unavailable.is_none())
    }

    /// The size of the largest node that the pod may use or that can be added, if the pod wants more than that. With no such
    /// node there is no ceiling. It uses only what the webhook knows, so that the updater foresees what the webhook does.
    ///
    /// CPU is sized first, and memory then only looks at nodes that hold `chosen`'s CPU, so that one node holds both.
    pub(super) fn node_ceiling(
        &self,
        pod: &Pod,
        purpose: Purpose<'_>,
        resource: Resource,
        chosen: &[Resources],
    ) -> Option<Ceiling> {
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| chosen[index]));
        let template = pod.requests_with(|index| *pod.containers[index].original());
        // No node cuts a request below the template's.
        if pod.containers.iter().zip(chosen).all(|(it, size)| size.request(resource) <= it.original().request(resource))
        {
            return None;
        }
        // Whatever CPU it gets, it will have at least its template's memory.
        let (other, other_needs) = match resource {
            Resource::Cpu => (Resource::Memory, template.request(Resource::Memory)),
            Resource::Memory => (Resource::Cpu, needs.cpu),
        };
        let request = match purpose {
            Purpose::Admit => Request::new(pod, None, chosen),
            Purpose::Replace | Purpose::Resize(_) => Request::replacing(self.world, pod, chosen).without_details(),
        };
        let mut largest: Option<(bool, Amount)> = None;
        for node in usable_nodes(self.world, &request) {
            let holds_other = node.room[other] >= other_needs;
            if holds_other && node.room[resource] >= needs[resource] {
                return None;
            }
            largest = largest.max(Some((holds_other, node.room[resource])));
        }
        let offered = self.growing_groups(pod).map(OfferedGroup::room).filter(|room| room[other] >= other_needs);
        let addable = offered.map(|room| room[resource]).max().max(self.settings.largest_node()[resource]);
        let addable = if is_node_bound(pod) { None } else { addable };
        let amount = largest.map(|(_, room)| room).max(addable)?;
        let rule = format!(
            "the largest node that the pod may use has {} beside its DaemonSets (see --largest-node-{resource})",
            resource.readable(amount)
        );
        Some(requests_ceiling(pod, resource, amount, Cap::NodeSize, rule))
    }

    /// The size that new pods are kept to, after the scheduler found no node for a larger one.
    pub(super) fn unschedulable_ceiling(&self, pod: &Pod, purpose: Purpose<'_>, resource: Resource) -> Option<Ceiling> {
        let ceiling = self.known.ceiling.as_ref()?;
        if matches!(purpose, Purpose::Resize(_)) || !self.known.is_managed(self.now) {
            return None;
        }
        let rule = format!("the scheduler found no node for a larger pod ({})", ceiling.cause);
        Some(requests_ceiling(pod, resource, ceiling.size.requests[resource]?, Cap::Unschedulable, rule))
    }
}

fn requests_ceiling(pod: &Pod, resource: Resource, total: Amount, cap: Cap, rule: String) -> Ceiling {
    Ceiling { side: Side::Requests, amount: total - pod.traits.overhead[resource].unwrap_or_default(), cap, rule }
}
