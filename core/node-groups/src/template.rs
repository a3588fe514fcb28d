//! The node that a group would add, with the pods that start on it.

use podfit_api::need::parse_taint;
use podfit_api::slim::{Node, NodeDetails};
use podfit_api::{Amount, ByResource, Resource};
use podfit_scheduling::{Request, TemplateNode};

use crate::cluster::Cluster;
use crate::settings::Settings;
use crate::shape::{HOSTNAME, Shape, cpu_and_memory, is_lasting_taint};
use crate::sizes::Sizes;

/// The kubelet's default.
const DEFAULT_PODS: i64 = 110;

pub(crate) struct Template {
    pub shape: Shape,
    /// The pods of the DaemonSets that admit the node, at the size that the webhook will give them.
    pub daemons: Vec<Request>,
    /// What is left beside them.
    pub room: ByResource<Amount>,
    /// Whether only the capacity is known, so that a real node will have less room than this.
    pub is_guess: bool,
    node: TemplateNode,
}

impl Template {
    pub fn new(shape: Shape, learned: bool, cluster: &Cluster, sizes: &Sizes<'_>, settings: &Settings) -> Self {
        let allocatable = cpu_and_memory(&shape.allocatable);
        let mut node = Node::default();
        node.meta.labels = shape.labels.iter().collect();
        let taints = shape.taints.iter().filter_map(|text| parse_taint(text));
        node.spec.taints = taints.filter(|taint| is_lasting_taint(taint, settings)).collect();
        node.status.allocatable = ByResource::from_fn(|resource| Some(allocatable[resource]));
        let others = shape.allocatable.iter().filter(|(name, _)| *name != "pods");
        let details = NodeDetails {
            pods: shape.allocatable.get("pods").map_or(DEFAULT_PODS, |pods| pods.amount().milli() / 1000),
            other_allocatable: others.map(|(name, amount)| (&**name, amount.amount())).collect(),
            ready: true,
        };
        let daemons = cluster.daemon_pods().filter(|daemon| daemon.pod.traits.placement.admits(&node));
        let daemons: Vec<_> = daemons
            .map(|daemon| Request::new(&daemon.pod, Some(daemon.details.clone()), &sizes.resources(&daemon.pod)))
            .collect();
        let taken = |resource: Resource| daemons.iter().map(|daemon| daemon.needs()[resource]).sum();
        Self {
            room: ByResource::from_fn(|resource| (allocatable[resource] - taken(resource)).max(Amount::ZERO)),
            is_guess: !learned && allocatable == cpu_and_memory(&shape.capacity),
            node: TemplateNode { node, details, csi: None },
            daemons,
            shape,
        }
    }

    pub fn node(&self) -> &Node {
        &self.node.node
    }

    pub fn named(&self, name: &str) -> TemplateNode {
        let mut copy = self.node.clone();
        copy.node.meta.name = name.into();
        copy.node.meta.labels = self.node.node.meta.labels.iter().chain([(HOSTNAME, name)]).collect();
        copy
    }

    pub fn capacity(&self) -> ByResource<Amount> {
        cpu_and_memory(&self.shape.capacity)
    }

    /// Whether a pod fits only if the kubelet and the system reserve less than 15% of the node.
    pub fn may_be_too_small(&self, needs: ByResource<Amount>) -> bool {
        let reserved = |resource: Resource| self.capacity()[resource].scale(15, 100);
        self.is_guess
            && Resource::ALL.into_iter().any(|resource| needs[resource] > self.room[resource] - reserved(resource))
    }
}
