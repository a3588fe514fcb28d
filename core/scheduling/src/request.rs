//! A pod to be placed.

use std::sync::Arc;

use podfit_api::slim::{Phase, Pod, PodDetails, PodVolume};
use podfit_api::{Amount, ByResource, Resources};
use podfit_world::{DetailedPod, World, is_node_bound};

/// A pod to be placed. If it is made from a pod that exists, every answer about it takes that pod as gone.
#[derive(Clone, Debug)]
pub struct Request {
    /// `pod.node` is the node that the request is tied to, if it is.
    pub(crate) subject: Arc<DetailedPod>,
    /// The node of the pod that it replaces.
    pub(crate) home: Option<Box<str>>,
    pub(crate) has_details: bool,
}

impl Request {
    /// The pod that a controller would create in place of this one, with these resources by place in
    /// [`Pod::containers`]. It keeps its volume claims, and gets new ephemeral volumes. It may go to any node, unless
    /// it belongs to a DaemonSet or its template has a `nodeName`.
    pub fn replacing(world: &World, pod: &Pod, resources: &[Resources]) -> Self {
        let owner = pod.meta.owner.as_ref().and_then(|owner| world.space(&pod.meta.namespace).workload(owner));
        let node = if is_node_bound(pod) { pod.node.clone() } else { owner.and_then(|owner| owner.node.clone()) };
        let mut details = details_of(world, pod);
        for volume in details.iter_mut().flat_map(|details| &mut details.volumes) {
            if let PodVolume::Ephemeral { claim, .. } = volume {
                *claim = None;
            }
        }
        Self { home: pod.node.clone(), ..Self::build(pod, node, details, resources) }
    }

    /// A pod that has no node yet, as it is.
    pub fn pending(world: &World, pod: &Pod) -> Self {
        let resources: Vec<_> = pod.containers.iter().map(|container| container.spec).collect();
        Self::build(pod, None, details_of(world, pod), &resources)
    }

    /// A pod that is not in the world, such as one under admission, with these resources.
    pub fn new(pod: &Pod, details: Option<PodDetails>, resources: &[Resources]) -> Self {
        Self::build(pod, pod.node.clone(), details, resources)
    }

    /// The same request as a program without scheduling details sees it. The webhook is one.
    pub fn without_details(self) -> Self {
        let details = PodDetails { reserved: self.needs(), ..PodDetails::default() };
        let subject = Arc::new(DetailedPod { pod: self.subject.pod.clone(), details });
        Self { subject, home: self.home, has_details: false }
    }

    /// The CPU and memory that the scheduler would look for.
    pub fn needs(&self) -> ByResource<Amount> {
        self.subject.details.reserved
    }

    /// The only node that it can use, if its `nodeName` or node affinity names one.
    pub fn tied_to(&self) -> Option<&str> {
        self.pod().node.as_deref().or_else(|| self.pod().traits.placement.named_node())
    }

    /// A pod of the world that has no node yet.
    pub(crate) fn of_unbound(pod: &Arc<DetailedPod>) -> Self {
        Self { subject: pod.clone(), home: None, has_details: true }
    }

    pub(crate) fn pod(&self) -> &Pod {
        &self.subject.pod
    }

    pub(crate) fn details(&self) -> &PodDetails {
        &self.subject.details
    }

    fn build(pod: &Pod, node: Option<Box<str>>, details: Option<PodDetails>, resources: &[Resources]) -> Self {
        let of_container = |index: usize| resources.get(index).copied().unwrap_or(pod.containers[index].spec);
        let reserved = ByResource::from_fn(|resource| resource.ceil(pod.request_with(resource, of_container)));
        let has_details = details.is_some();
        let details = PodDetails { reserved, nominated_node: None, ..details.unwrap_or_default() };
        let mut pod = Pod { node, phase: Phase::Pending, ..pod.clone() };
        pod.meta.deleting = false;
        Self { subject: Arc::new(DetailedPod { pod: Arc::new(pod), details }), home: None, has_details }
    }
}

fn details_of(world: &World, pod: &Pod) -> Option<PodDetails> {
    Some(world.scheduling().pod(&pod.meta.namespace, &pod.meta.name)?.details.clone())
}
