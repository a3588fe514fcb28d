//! Whether a replacement will find room, on a node and in the quotas, after all the replacements that are on their way.

use podfit_api::need::OfferedGroup;
use podfit_api::slim::{Meta, Pod};
use podfit_api::{ByResource, Resource, Resources};
use podfit_scheduling::{Cause as Doubt, Fit, Request, Rule, Unfit, WhatIf, usable_nodes};
use podfit_world::{World, is_node_bound};

use super::planner::{Case, Planner};
use super::shared::Claim;
use super::step::{Cause, Hold, Reason};
use super::wave::totals;
use crate::size::Cap;

const ADD_A_NODE: &str =
    "add one, run podfit-nodes, or set --largest-node-cpu and --largest-node-memory if another node autoscaler will";

/// The pod that a claim stands for. `None` for a DaemonSet's pod whose node is no longer known.
fn request(world: &World, claim: &Claim) -> Option<Request> {
    let pod = &claim.pod;
    if claim.leaves {
        return Some(Request::replacing(world, pod, &claim.resources));
    }
    let details = world.scheduling().pod(&pod.meta.namespace, &pod.meta.name).map(|known| known.details.clone());
    let meta = Meta { name: "".into(), uid: "".into(), ..pod.meta.clone() };
    (!is_node_bound(pod)).then(|| Request::new(&Pod { meta, node: None, ..Pod::clone(pod) }, details, &claim.resources))
}

impl<'a> Planner<'a> {
    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.facts.fleet.claims_of_others(self.sizer.vpa).chain(&self.plan.ledger.claims)
    }

    /// The nodes as they will be when all replacements have come.
    pub(super) fn nodes(&mut self) -> &mut WhatIf<'a> {
        let nodes = self.nodes.take().unwrap_or_else(|| {
            let mut nodes = WhatIf::new(self.sizer.world).with_waiting_pods();
            for request in self.claims().filter_map(|claim| request(self.sizer.world, claim)) {
                let node = match nodes.place_replacement(&request) {
                    Fit::Yes(node) => Some(node),
                    Fit::No(_) | Fit::Unknown(_) => None,
                };
                nodes.claim(&podfit_scheduling::Claim { request, node });
            }
            nodes
        });
        self.nodes.insert(nodes)
    }

    /// The node that the replacement would go to, or `None` for one that is yet to be added.
    pub(super) fn check_room(&mut self, case: &Case<'_>, cause: Cause) -> Result<Option<Box<str>>, Hold> {
        let (pod, resources) = (case.pod, &case.replacement.resources);
        self.check_quota(pod, resources)?;
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| resources[index]));
        if !cause.is_urgent() {
            let mut cut =
                case.replacement.notes.iter().filter(|note| note.cap == Cap::NodeSize).map(|note| note.resource);
            if let Some(why) = cut.find_map(|r| self.stalled_group(pod, |group| group.room()[r] > needs[r])) {
                return Err(Reason::NoRoom.because(format!("no node is large enough for its target, and {why}")));
            }
        }
        let request = Request::replacing(self.sizer.world, pod, resources);
        match self.nodes().place_replacement(&request) {
            Fit::Yes(node) => Ok(Some(node)),
            // A pod that has no node loses nothing.
            _ if cause == Cause::Unschedulable => Ok(None),
            Fit::Unknown(Doubt::NoNodes) => Ok(None),
            Fit::No(unfit) => {
                let would_help = self.new_node_would_help(&request, &unfit);
                let lack = format!("no node has room for the replacement ({unfit})");
                match self.group_for(pod, resources) {
                    Some(group) if would_help => {
                        Err(Reason::AwaitingNode.because(format!("{lack}, so it waits for a node of {}", group.name)))
                    }
                    None if would_help && self.has_largest_node() => Ok(None),
                    _ => {
                        let stalled = self.stalled_group(pod, |group| would_help && group.holds(needs));
                        Err(Reason::NoRoom.because(format!("{lack}; {}", stalled.as_deref().unwrap_or(ADD_A_NODE))))
                    }
                }
            }
            unknown @ Fit::Unknown(_) => {
                Err(Reason::NoRoom.because(format!("the replacement does not fit where the pod is now, and {unknown}")))
            }
        }
    }

    /// Why a node group that would help the pod cannot grow now, if there is such a group.
    fn stalled_group(&self, pod: &Pod, helps: impl Fn(&OfferedGroup) -> bool) -> Option<String> {
        let mut groups = self.sizer.world.offer()?.groups_for(pod, self.facts.now).filter(|group| helps(group));
        groups.find_map(|group| {
            Some(format!("the node group {} cannot grow: {}", group.name, group.unavailable.as_ref()?))
        })
    }

    pub(super) fn has_largest_node(&self) -> bool {
        self.sizer.settings.largest_node() != ByResource::default()
    }

    /// A new node is of no use to a pod that is tied to one node, by its owner or by a local volume.
    fn new_node_would_help(&self, request: &Request, unfit: &Unfit) -> bool {
        let breaks = |test: fn(&Rule) -> bool| unfit.rules.keys().any(test);
        let has_local_volume = breaks(|rule| matches!(rule, Rule::VolumeLocation(_)))
            && usable_nodes(self.sizer.world, request).nth(1).is_none();
        request.tied_to().is_none()
            && !has_local_volume
            && !breaks(|rule| matches!(rule, Rule::ClaimNotBound(_) | Rule::ClaimInUse(_) | Rule::Gated))
    }

    fn check_quota(&self, pod: &Pod, resources: &[Resources]) -> Result<(), Hold> {
        let mut claimed = Resources::default();
        for claim in self.claims().chain(&self.evicted).filter(|claim| claim.pod.meta.namespace == pod.meta.namespace) {
            let needs = totals(&claim.pod, |index| claim.resources[index]);
            for resource in Resource::ALL {
                claimed.requests[resource] = Some(claimed.request(resource) + needs.request(resource));
                claimed.limits[resource] = Some(claimed.limit(resource).into_iter().chain(needs.limit(resource)).sum());
            }
        }
        let Some(quota) = self.sizer.contested_quota(pod, resources, &claimed) else { return Ok(()) };
        let rule = format!("the room in ResourceQuota {quota} is kept for the replacement of another pod");
        Err(Reason::AwaitingReplacement.because(rule))
    }

    pub(super) fn take_room(&mut self, claim: &Claim, node: Option<Box<str>>) {
        if let Some(request) = request(self.sizer.world, claim) {
            self.nodes().claim(&podfit_scheduling::Claim { request, node });
        }
    }
}
