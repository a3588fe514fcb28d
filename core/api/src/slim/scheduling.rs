//! What the scheduler reads of a pod and of a node, beyond what sizing needs. Only the programs that ask where a pod
//! would be scheduled parse and keep these.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::{Amount, ByResource, Resource, Selector};

/// Amounts of the resources that podfit does not size: ephemeral storage, huge pages and extended resources. One that
/// is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceList(Vec<(Box<str>, Amount)>);

impl ResourceList {
    pub fn get(&self, name: &str) -> Amount {
        self.iter().find(|(listed, _)| *listed == name).map_or(Amount::ZERO, |(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Amount)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn add(&mut self, name: &str, amount: Amount) {
        match self.0.iter_mut().find(|(listed, _)| **listed == *name) {
            Some((_, total)) => *total = *total + amount,
            None => self.0.push((name.into(), amount)),
        }
    }
}

impl<'a> FromIterator<(&'a str, Amount)> for ResourceList {
    /// Leaves out CPU, memory and amounts of zero, and rounds the rest up to whole units as the scheduler does.
    fn from_iter<I: IntoIterator<Item = (&'a str, Amount)>>(amounts: I) -> Self {
        let others =
            amounts.into_iter().filter(|(name, amount)| Resource::named(name).is_none() && *amount > Amount::ZERO);
        let mut list: Vec<_> = others.map(|(name, amount)| (name.into(), Resource::Memory.ceil(amount))).collect();
        list.shrink_to_fit();
        Self(list)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDetails {
    /// The part that the pods of one template have in common.
    pub rules: Arc<PodRules>,
    pub volumes: Box<[PodVolume]>,
    /// The CPU and memory that the scheduler counts for it. During a resize that is the larger of the old and new size.
    pub reserved: ByResource<Amount>,
    /// `status.nominatedNodeName`.
    pub nominated_node: Option<Box<str>>,
}

/// A pod's hard rules. Its node selector, node affinity and tolerations are in [`super::Placement`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodRules {
    pub other_requests: ResourceList,
    pub host_ports: Box<[HostPort]>,
    pub affinity: Box<[AffinityTerm]>,
    pub anti_affinity: Box<[AffinityTerm]>,
    /// The topology spread constraints that say `DoNotSchedule`.
    pub spread: Box<[SpreadConstraint]>,
    pub priority: i32,
    /// Whether `preemptionPolicy` is Never.
    pub never_preempts: bool,
    /// Whether it has `schedulingGates`.
    pub gated: bool,
    /// `schedulerName`, unless that is the default scheduler.
    pub other_scheduler: Option<Box<str>>,
    /// Whether it asks for devices through dynamic resource allocation.
    pub claims_devices: bool,
    /// Whether it is scheduled together with other pods.
    pub in_group: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Box<str>,
    /// `None` for all of the node's addresses.
    pub address: Option<Box<str>>,
}

impl HostPort {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let same_address = self.address.is_none() || other.address.is_none() || self.address == other.address;
        self.port == other.port && self.protocol == other.protocol && same_address
    }
}

/// A required term of a pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// `None` matches no pod.
    pub selector: Option<Selector>,
    /// If the term says nothing of namespaces, this holds that of its own pod.
    pub namespaces: Box<[Box<str>]>,
    pub namespace_selector: Option<Selector>,
    pub topology_key: Box<str>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// With `matchLabelKeys` folded in. `None` matches no pod.
    pub selector: Option<Selector>,
    pub topology_key: Box<str>,
    pub max_skew: i64,
    pub min_domains: usize,
    /// Whether only the nodes that match the pod's node selector and node affinity count.
    pub honors_node_affinity: bool,
    /// Whether only the nodes whose taints the pod tolerates count.
    pub honors_taints: bool,
}

/// A volume that bears on where its pod can run.
#[derive(Clone, Debug, PartialEq)]
pub enum PodVolume {
    /// A PersistentVolumeClaim, by name.
    Claim(Box<str>),
    /// A generic ephemeral volume: a claim that is created for this pod and deleted with it.
    Ephemeral {
        /// `None` for a pod that does not exist yet.
        claim: Option<Box<str>>,
        /// `None` for the default storage class.
        class: Option<Box<str>>,
    },
    /// A cloud, iSCSI or RBD disk that the pod names directly.
    InlineDisk,
}

impl PodVolume {
    /// The name of its PersistentVolumeClaim, if it has one.
    pub fn claim(&self) -> Option<&str> {
        match self {
            Self::Claim(name) => Some(name),
            Self::Ephemeral { claim, .. } => claim.as_deref(),
            Self::InlineDisk => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "NodeJson")]
pub struct NodeDetails {
    /// How many pods it may hold.
    pub pods: i64,
    pub other_allocatable: ResourceList,
    pub ready: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeJson {
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: BTreeMap<String, Amount>,
    conditions: Vec<NodeCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeCondition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl From<NodeJson> for NodeDetails {
    fn from(NodeJson { mut status }: NodeJson) -> Self {
        let pods = status.allocatable.remove("pods").unwrap_or_default();
        Self {
            pods: pods.milli() / 1000,
            other_allocatable: status.allocatable.iter().map(|(name, amount)| (&**name, *amount)).collect(),
            ready: status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        }
    }
}
