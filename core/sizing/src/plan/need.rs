//! Telling the node autoscaler which pods wait for room, so that the node comes before the eviction.

use podfit_api::need::{Need, OfferedGroup};
use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resources};

use super::planner::{Case, Planner};
use super::step::{Hold, Reason, Step};

/// A node autoscaler puts this taint on a node before it drains it.
const DRAINING: &str = "ToBeDeletedByClusterAutoscaler";

impl<'a> Planner<'a> {
    /// A group that can add a node for a pod with these resources.
    pub(super) fn group_for<'p>(&self, pod: &'p Pod, resources: &[Resources]) -> Option<&'p OfferedGroup>
    where
        'a: 'p,
    {
        let needs = ByResource::from_fn(|resource| pod.request_with(resource, |index| resources[index]));
        self.sizer.growing_groups(pod).find(|group| group.holds(needs))
    }

    /// Whether the pod will be evicted for a larger one as soon as there is room and its turn has come.
    pub(super) fn waits_for_room(&self, case: &Case<'_>, step: &Step) -> bool {
        let is_waiting = match step.hold().map(|hold| hold.reason) {
            Some(Reason::AwaitingNode | Reason::ResizeDeferred) => true,
            Some(Reason::AwaitingReplacement | Reason::TooFewReady | Reason::RateLimited) => true,
            Some(Reason::PodDisruptionBudget) => self.plan.ledger.has_wave() || !self.evicted.is_empty(),
            _ => false,
        };
        is_waiting
            && self.sizer.mode().evicts()
            && case.eviction_due.as_ref().is_some_and(|due| due.grows)
            && self.group_for(case.pod, &case.replacement.resources).is_some()
    }

    pub(super) fn state_need(&mut self, pods: Vec<&Pod>) {
        self.plan.ledger.need = Need::renewed(self.plan.ledger.need.take(), pods, self.facts.now);
    }

    /// Two controllers that evict pods of one node could each spend the same budget.
    pub(super) fn check_not_draining(&self, pod: &Pod) -> Result<(), Hold> {
        let node = pod.node.as_ref().and_then(|name| self.sizer.world.node(name));
        if node.is_some_and(|node| node.spec.taints.iter().any(|taint| &*taint.key == DRAINING)) {
            return Err(Reason::AwaitingNode.because("its node is being drained, which will replace it anyway"));
        }
        Ok(())
    }
}
