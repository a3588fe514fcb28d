//! The answers that the model gives, and their wording.

use std::collections::BTreeMap;
use std::fmt;

use podfit_api::slim::Node;
use podfit_api::{Amount, ByResource, Resource};

/// Whether the scheduler would place a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    /// It fits on the node of this name. The scheduler may choose another node on which it also fits.
    Yes(Box<str>),
    No(Unfit),
    /// No node is known to fit, but one may.
    Unknown(Cause),
}

/// Why no node fits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unfit {
    /// How many nodes each rule refused. A node counts under the first rule that it breaks, and room is checked last.
    pub rules: BTreeMap<Rule, usize>,
}

/// A rule by which the scheduler refuses a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// Too little CPU or memory is free.
    Room(Resource),
    /// Too little of the resource of this name is free.
    OtherResource(Box<str>),
    PodCount,
    /// The pod of this namespace and name waits for a node too, and may get the room first.
    WaitingPod(Box<str>),
    HostPort(u16),
    /// With the topology key, as have the next three.
    PodAffinity(Box<str>),
    PodAntiAffinity(Box<str>),
    /// The anti-affinity of a pod that is already there.
    OthersAntiAffinity(Box<str>),
    Spread(Box<str>),
    /// The volume of the claim of this name is elsewhere, or cannot be provisioned here.
    VolumeLocation(Box<str>),
    /// The claim of this name is lost, is being deleted, or must be bound before its pod is scheduled.
    ClaimNotBound(Box<str>),
    /// The claim of this name is `ReadWriteOncePod`, and another pod uses it.
    ClaimInUse(Box<str>),
    /// With the CSI driver.
    AttachLimit(Box<str>),
    /// With the taint's key.
    Taint(Box<str>),
    Cordoned,
    /// The pod's node name, node selector or node affinity.
    NodeAffinity,
    NodeMissing,
    Gated,
}

/// Why the model cannot tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    NoNodes,
    /// The pod or the nodes were read without their scheduling details.
    NoDetails,
    OtherScheduler(Box<str>),
    DeviceClaims,
    PodGroup,
    NumericToleration,
    /// An object has not been seen: its kind, and its name.
    NotSeen(&'static str, Box<str>),
    /// The claim of this name needs an existing volume that matches it.
    StaticVolume(Box<str>),
    /// The CSI driver of this name may have no capacity left for a new volume.
    StorageCapacity(Box<str>),
    /// An ephemeral volume is provisioned before the pod is scheduled, in a place that the provisioner chooses.
    ImmediateVolume,
    /// A disk that is not attached through a CSI volume.
    InTreeDisk,
    /// It conflicts with a pod that is nominated to the node, in a way that the scheduler does not always check.
    NominatedPod,
}

/// A node, and the CPU and memory that it has for one pod.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeRoom<'a> {
    pub node: &'a Node,
    /// It is to be compared with the pod's whole request, overhead included.
    pub room: ByResource<Amount>,
}

/// One node's answer: the rule that refuses it, or else the doubt that remains, if any.
pub(crate) type Verdict = Result<Option<Cause>, Rule>;

impl From<Rule> for Unfit {
    fn from(rule: Rule) -> Self {
        Self { rules: [(rule, 1)].into() }
    }
}

impl fmt::Display for Fit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Yes(node) => write!(f, "it fits on node {node}"),
            Self::No(unfit) => unfit.fmt(f),
            Self::Unknown(cause) => write!(f, "podfit cannot tell whether a node fits: {cause}"),
        }
    }
}

impl fmt::Display for Unfit {
    /// Lists the most common rules first.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_LISTED: usize = 5;
        let mut rules: Vec<_> = self.rules.iter().collect();
        rules.sort_by_key(|(_, nodes)| std::cmp::Reverse(**nodes));
        f.write_str("no node fits")?;
        for (index, (rule, nodes)) in rules.iter().take(MOST_LISTED).enumerate() {
            let separator = if index == 0 { ':' } else { ';' };
            write!(f, "{separator} {rule} ({nodes} {})", if **nodes == 1 { "node" } else { "nodes" })?;
        }
        if rules.len() > MOST_LISTED {
            write!(f, "; and {} more", rules.len() - MOST_LISTED)?;
        }
        Ok(())
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room(resource) => write!(f, "too little free {resource}"),
            Self::OtherResource(name) => write!(f, "too little free {name}"),
            Self::PodCount => f.write_str("the limit of pods on the node is reached"),
            Self::WaitingPod(pod) => write!(f, "the Pending pod {pod} may take the room first"),
            Self::HostPort(port) => write!(f, "host port {port} is in use"),
            Self::PodAffinity(key) => write!(f, "the pod's affinity to other pods, by {key}"),
            Self::PodAntiAffinity(key) => write!(f, "the pod's anti-affinity, by {key}"),
            Self::OthersAntiAffinity(key) => write!(f, "another pod's anti-affinity, by {key}"),
            Self::Spread(key) => write!(f, "the pod's topology spread constraint, by {key}"),
            Self::VolumeLocation(claim) => write!(f, "the volume of claim {claim} cannot be used there"),
            Self::ClaimNotBound(claim) => write!(f, "volume claim {claim} is not bound, or is being deleted"),
            Self::ClaimInUse(claim) => write!(f, "another pod uses the ReadWriteOncePod volume claim {claim}"),
            Self::AttachLimit(driver) => write!(f, "{driver} cannot attach more volumes"),
            Self::Taint(key) => write!(f, "the pod does not tolerate the taint {key}"),
            Self::Cordoned => f.write_str("the node is cordoned"),
            Self::NodeAffinity => f.write_str("the pod's node selector or node affinity"),
            Self::NodeMissing => f.write_str("the node does not exist"),
            Self::Gated => f.write_str("the pod has scheduling gates"),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("it sees no nodes"),
            Self::NoDetails => f.write_str("it has not read the scheduling rules of the pod or the nodes"),
            Self::OtherScheduler(name) => write!(f, "the pod uses the scheduler {name}, whose rules may differ"),
            Self::DeviceClaims => f.write_str("the pod claims devices through dynamic resource allocation"),
            Self::PodGroup => f.write_str("the pod is scheduled together with a group of pods"),
            Self::NumericToleration => f.write_str("a toleration of the pod uses the operator Lt or Gt"),
            Self::NotSeen(kind, name) => write!(f, "it has not seen the {kind} {name}"),
            Self::StaticVolume(claim) => write!(f, "claim {claim} needs an existing volume that matches it"),
            Self::StorageCapacity(driver) => write!(f, "{driver} may have no capacity for a new volume"),
            Self::ImmediateVolume => f.write_str("the provisioner chooses where the pod's ephemeral volume will be"),
            Self::NominatedPod => f.write_str("it conflicts with a pod that is nominated to the node"),
            Self::InTreeDisk => f.write_str("a disk that is not a CSI volume may be in use, or count against a limit"),
        }
    }
}
