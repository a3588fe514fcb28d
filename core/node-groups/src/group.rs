//! Node groups, as a provider reports them.

use std::time::Duration;

use crate::shape::Shape;

/// A set of like nodes that the provider can grow and shrink.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub id: String,
    pub min: u32,
    pub max: u32,
    /// The size that the provider works toward.
    pub target: u32,
    pub instances: Vec<Instance>,
    /// What the provider says that a new node is like.
    pub declared: Option<Shape>,
    /// Changes when new nodes will differ from the old ones, so that what the old ones showed is dropped.
    pub revision: String,
    pub options: GroupOptions,
    /// Why no node can be removed from it now, such as a rollout.
    pub cannot_shrink: Option<String>,
    /// Why the provider would not act on a larger target now, such as a pause.
    pub cannot_grow: Option<String>,
    /// Why it could not be read. The other fields then mean nothing, and the group is left alone.
    pub fault: Option<String>,
}

/// The provider's record of one machine.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    /// What the provider calls it.
    pub id: String,
    /// The `spec.providerID` of its Node, if that is known yet.
    pub provider_id: Option<String>,
    /// The name of its Node, if the provider knows it.
    pub node: Option<String>,
    pub state: InstanceState,
    /// Whether podfit has marked it as the next to be removed.
    pub marked: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum InstanceState {
    #[default]
    Creating,
    Running,
    Deleting,
    /// With the provider's message.
    Failed(String),
}

/// A group's own settings. What is unset follows the flags.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GroupOptions {
    pub utilization_threshold: Option<f64>,
    pub gpu_utilization_threshold: Option<f64>,
    pub unneeded_time: Option<Duration>,
    pub unready_time: Option<Duration>,
    pub provision_time: Option<Duration>,
    pub startup_time: Option<Duration>,
    pub ignore_daemon_sets: Option<bool>,
}

impl Group {
    pub fn broken(id: String, fault: String) -> Self {
        Self { id, fault: Some(fault), ..Self::default() }
    }

    /// The instances that are not being deleted.
    pub(crate) fn live(&self) -> u32 {
        self.instances.iter().filter(|instance| instance.state != InstanceState::Deleting).count() as u32
    }

    /// Whether its target has been lowered and the provider has yet to choose the instance that goes. Until it has,
    /// another removal or taking a mark away could make it choose a node that was not drained.
    pub(crate) fn is_shrinking(&self) -> bool {
        self.live() > self.target
    }
}
