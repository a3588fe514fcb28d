//! Matches a group's instances with nodes, classes the nodes, and learns from them what a new one would be like.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_api::slim::Node;

use crate::cluster::Cluster;
use crate::facts::{DELETION_TAINT, has_taint};
use crate::group::{Group, Instance, InstanceState};
use crate::memory::GroupMemory;
use crate::report::NodeCounts;
use crate::settings::Settings;
use crate::shape::{Shape, is_start_up_taint};

/// How long a new node that is ready may still differ from its template: agents remove their taints, and drivers add
/// devices and labels.
const SETTLING_TIME: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    BeingDeleted,
    Suspended,
    Ready,
    NotStarted,
    Unready,
}

impl Class {
    /// `expected` is what the node's group is known to be like.
    pub fn of(
        node: &Node,
        expected: Option<&Shape>,
        startup_time: Duration,
        cluster: &Cluster,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let (facts, age) = (cluster.node_facts(&node.meta.name), elapsed(node.meta.created, now));
        let is_ready = facts.healthy && !node.spec.taints.iter().any(|taint| is_start_up_taint(taint, settings));
        let is_settling = || {
            age < SETTLING_TIME.min(startup_time)
                && expected.is_some_and(|shape| !shape.is_reached_by(node, cluster, settings))
        };
        if node.meta.deleting || has_taint(node, DELETION_TAINT) {
            Self::BeingDeleted
        } else if facts.suspended {
            Self::Suspended
        } else if is_ready && !is_settling() {
            Self::Ready
        } else if age < startup_time {
            Self::NotStarted
        } else {
            Self::Unready
        }
    }

    pub fn count_in(self, counts: &mut NodeCounts) {
        *match self {
            Self::BeingDeleted => &mut counts.being_deleted,
            Self::Suspended => &mut counts.suspended,
            Self::Ready => &mut counts.ready,
            Self::NotStarted => &mut counts.not_started,
            Self::Unready => &mut counts.unready,
        } += 1;
    }
}

/// A node of a group.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub node: &'a Node,
    pub instance: &'a Instance,
    pub class: Class,
}

#[derive(Default)]
pub(crate) struct Survey<'a> {
    pub members: Vec<Member<'a>>,
    /// The instances that have no Node, and are not being deleted.
    pub unregistered: Vec<&'a Instance>,
}

impl<'a> Survey<'a> {
    pub fn take(
        group: &'a Group,
        by_provider_id: &HashMap<&str, &'a Node>,
        memory: &mut GroupMemory,
        cluster: &'a Cluster,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        forget_other_revision(group, memory, now);
        let startup_time = group.options.startup_time.unwrap_or(settings.max_node_startup_time);
        let mut survey = Self::default();
        for instance in &group.instances {
            let by_name = instance.node.as_deref().and_then(|name| cluster.world.node(name));
            let by_id = || by_provider_id.get(instance.provider_id.as_deref()?).copied();
            let class = |node| match instance.state {
                InstanceState::Deleting => Class::BeingDeleted,
                // Only a node that has never been ready gets time to settle.
                _ => {
                    let is_new = memory.coming.contains_key(&instance.id)
                        || !memory.unmet.is_empty()
                        || memory.learned.is_none();
                    let expected = if is_new { memory.learned.as_ref().or(group.declared.as_ref()) } else { None };
                    Class::of(node, expected, startup_time, cluster, settings, now)
                }
            };
            match by_name.or_else(by_id) {
                Some(node) => survey.members.push(Member { node, instance, class: class(node) }),
                None if instance.state == InstanceState::Deleting => {}
                None => survey.unregistered.push(instance),
            }
        }
        survey.learn(group, memory, cluster, settings);
        survey
    }

    pub fn in_class(&self, class: Class) -> impl Iterator<Item = &Member<'a>> {
        self.members.iter().filter(move |member| member.class == class)
    }

    fn learn(&self, group: &Group, memory: &mut GroupMemory, cluster: &Cluster, settings: &Settings) {
        let ready = || self.in_class(Class::Ready).map(|member| member.node);
        let mut nodes: Vec<_> = ready().filter(|node| Some(node.meta.created) >= memory.revised).collect();
        if nodes.is_empty() && group.declared.is_none() {
            nodes = ready().collect();
        }
        if nodes.is_empty() {
            return;
        }
        let known: BTreeSet<_> = memory.learned.iter().flat_map(|shape| shape.taints.iter().cloned()).collect();
        let mut shape = Shape::shared_by(&nodes, &known, cluster, settings);
        shape.taints.extend(group.declared.iter().flat_map(|declared| declared.taints.iter().cloned()));
        memory.learned = Some(shape);
    }
}

fn forget_other_revision(group: &Group, memory: &mut GroupMemory, now: Timestamp) {
    if memory.revision != group.revision {
        if memory.learned.take().is_some() {
            memory.revised = Some(now);
        }
        memory.revision.clone_from(&group.revision);
    }
    // A declaration that cannot be read for a moment has not changed.
    if group.declared.is_some() && memory.declared != group.declared {
        memory.learned = None;
        memory.declared.clone_from(&group.declared);
    }
}
