//! How the groups stand, and why each node stays and each Pending pod waits. The plugin shows it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The ConfigMap, in podfit's namespace, that holds the report and the [`crate::Memory`].
pub const STATE_CONFIG_MAP: &str = "podfit-nodes-state";
pub const REPORT_KEY: &str = "report.json";
pub const MEMORY_KEY: &str = "memory.json";

/// No more Pending pods than this get a line in the report or an event in one pass.
pub(crate) const MOST_PODS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// Why nothing is scaled, if nothing is.
    pub halted: Option<String>,
    pub groups: Vec<GroupReport>,
    /// What happens for each pod that needs room, by `namespace/name`.
    pub pods: BTreeMap<String, String>,
    pub unschedulable_pods: u32,
    /// Those of the nodes that belong to no group.
    pub ungrouped: NodeCounts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupReport {
    pub name: String,
    pub min: u32,
    pub max: u32,
    pub target: u32,
    pub counts: NodeCounts,
    pub upcoming: u32,
    pub healthy: bool,
    /// The cause of the failure for which it gets no orders now.
    pub back_off: Option<String>,
    pub cooling_down: bool,
    /// What is wrong with it, or keeps it from growing.
    pub problems: Vec<String>,
    pub nodes: BTreeMap<String, NodeReport>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCounts {
    pub ready: u32,
    pub not_started: u32,
    pub unready: u32,
    pub suspended: u32,
    pub being_deleted: u32,
    pub unregistered: u32,
    pub long_unregistered: u32,
}

impl NodeCounts {
    pub fn registered(self) -> u32 {
        self.ready + self.not_started + self.unready + self.suspended + self.being_deleted
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub state: NodeState,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeState {
    Stays,
    Unneeded,
    Leaving,
}

impl NodeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stays => "Stays",
            Self::Unneeded => "Unneeded",
            Self::Leaving => "Leaving",
        }
    }
}

impl Report {
    pub fn node(&self, name: &str) -> Option<&NodeReport> {
        self.groups.iter().find_map(|group| group.nodes.get(name))
    }

    /// Those of all groups, with the nodes that belong to none.
    pub fn counts(&self) -> NodeCounts {
        self.groups.iter().fold(self.ungrouped, |sum, GroupReport { counts, .. }| NodeCounts {
            ready: sum.ready + counts.ready,
            not_started: sum.not_started + counts.not_started,
            unready: sum.unready + counts.unready,
            suspended: sum.suspended + counts.suspended,
            being_deleted: sum.being_deleted + counts.being_deleted,
            unregistered: sum.unregistered + counts.unregistered,
            long_unregistered: sum.long_unregistered + counts.long_unregistered,
        })
    }

    pub(crate) fn set_node(&mut self, group: usize, node: &str, state: NodeState, why: String) {
        self.groups[group].nodes.insert(node.into(), NodeReport { state, why });
    }
}

impl GroupReport {
    pub fn count(&self, state: NodeState) -> usize {
        self.nodes.values().filter(|node| node.state == state).count()
    }
}
