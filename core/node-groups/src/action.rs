//! What a pass asks for.

use std::fmt;

use podfit_api::need::OfferedGroup;
use podfit_api::slim::Pod;
use serde::{Deserialize, Serialize};

use crate::report::Report;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub notices: Vec<Notice>,
    pub report: Report,
    pub offer: Vec<OfferedGroup>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Raise a group's target, if it is still `from`. The order is for these pods, or for the first of them.
    Grow {
        group: String,
        from: u32,
        to: u32,
        max: u32,
        pods: Vec<PodRef>,
    },
    /// Lower a group's target, if it is still `from`, to take back orders that brought no instance.
    CancelOrders {
        group: String,
        from: u32,
        to: u32,
    },
    /// Have the provider delete these instances and no others.
    Remove {
        group: String,
        removals: Vec<Removal>,
    },
    /// Put the taint of an unneeded node on it, or take it off.
    MarkUnneeded {
        node: String,
        unneeded: bool,
    },
    /// Keep new pods off the node.
    Taint {
        node: String,
        cordon: bool,
    },
    Evict {
        pod: PodRef,
        node: String,
    },
    /// Call a removal off: first take the mark off the instance, which is given by group and id, and then the taint and
    /// podfit's own cordon off the node.
    GiveBack {
        instance: Option<(String, String)>,
        node: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub instance: String,
    pub node: Option<String>,
    pub cause: RemovalCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RemovalCause {
    Empty,
    Underutilized,
    Unready,
    Unregistered,
    CreationFailed,
}

impl RemovalCause {
    /// As Cluster Autoscaler's metrics and annotations spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Underutilized => "underutilized",
            Self::Unready => "unready",
            Self::Unregistered => "unregistered",
            Self::CreationFailed => "create-error",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl From<&Pod> for PodRef {
    fn from(Pod { meta, .. }: &Pod) -> Self {
        Self { namespace: meta.namespace.to_string(), name: meta.name.to_string(), uid: meta.uid.to_string() }
    }
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Something that has been found or decided, to be published as an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub subject: Subject,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Pod(PodRef),
    Node(String),
    /// The status ConfigMap.
    Autoscaler,
}

impl Plan {
    pub(crate) fn warn(&mut self, subject: Subject, reason: &'static str, message: String) {
        self.notices.push(Notice { subject, is_warning: true, reason, message });
    }
}

impl Action {
    /// Whether it changes the target of this group.
    pub(crate) fn resizes(&self, id: &str) -> bool {
        matches!(self, Self::Grow { group, .. } | Self::CancelOrders { group, .. } | Self::Remove { group, .. } if group == id)
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grow { group, from, to, .. } => write!(f, "grow {group} from {from} to {to} nodes"),
            Self::CancelOrders { group, from, to } => write!(f, "lower the target of {group} from {from} to {to}"),
            Self::Remove { group, removals } => {
                let names: Vec<_> =
                    removals.iter().map(|each| each.node.as_deref().unwrap_or(&each.instance)).collect();
                write!(f, "remove {} from {group}", names.join(", "))
            }
            Self::MarkUnneeded { node, unneeded: true } => write!(f, "mark node {node} as unneeded"),
            Self::MarkUnneeded { node, unneeded: false } => write!(f, "mark node {node} as needed again"),
            Self::Taint { node, .. } => write!(f, "drain node {node}"),
            Self::Evict { pod, node } => write!(f, "evict pod {pod} from node {node}"),
            Self::GiveBack { instance, node } => {
                let name = node.as_ref().or(instance.as_ref().map(|(_, id)| id));
                write!(f, "call off the removal of {}", name.map_or("a node", String::as_str))
            }
        }
    }
}
