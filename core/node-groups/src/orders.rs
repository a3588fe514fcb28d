//! Follows each order until its node has started, and gives up those that failed or took too long.
//!
//! What is on its way is read from the provider, whoever ordered it. Each order has a clock of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::Node;

use crate::action::{Action, Plan, Removal, RemovalCause, Subject};
use crate::cluster::Cluster;
use crate::group::{Group, Instance, InstanceState};
use crate::memory::GroupMemory;
use crate::settings::Settings;
use crate::survey::{Class, Survey};

/// No write to a provider can safely be repeated, so it gets this long to show the result of the last one.
pub(crate) const PROVIDER_LAG: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Orders {
    /// The nodes that are on their way and have no Node yet.
    pub awaited: u32,
    pub overdue: u32,
    /// Set if an overdue instance is kept because a Node may be its own.
    pub mismatch: Option<String>,
    removals: Vec<Removal>,
    overdue_unmet: u32,
    /// The event's reason, and the cause.
    failure: Option<(&'static str, String)>,
}

impl Orders {
    /// `strangers` are the nodes that belong to no group.
    pub fn follow(
        group: &Group,
        survey: &Survey<'_>,
        strangers: &[&Node],
        memory: &mut GroupMemory,
        cluster: &Cluster,
        settings: &Settings,
        now: Timestamp,
    ) -> Self {
        let limit = group.options.provision_time.unwrap_or(settings.max_node_provision_time);
        let timed_out = || Some(("ScaleUpTimedOut", format!("no node came within {}", readable(limit))));
        let mut orders = Self::default();
        if survey.in_class(Class::Unready).any(|member| memory.coming.contains_key(&member.instance.id)) {
            orders.failure = Some(("ScaleUpTimedOut", "a new node did not become ready in time".into()));
        }
        set_clocks(group, survey, memory, now);
        for instance in &survey.unregistered {
            let since = memory.coming.get(&instance.id).copied().unwrap_or(now);
            let removal = |cause| Removal { instance: instance.id.clone(), node: None, cause };
            let failed = if let InstanceState::Failed(message) = &instance.state { Some(message) } else { None };
            if failed.is_none() && elapsed(since, now) <= limit {
                orders.awaited += 1;
                continue;
            }
            orders.overdue += 1;
            let could_be_own = |node: &&&Node| {
                resembles(instance, node, cluster) || (failed.is_none() && could_be_new(instance, since, node))
            };
            if let Some(node) = strangers.iter().find(could_be_own) {
                let (name, id) = (&node.meta.name, &cluster.node_facts(&node.meta.name).provider_id);
                orders.mismatch = Some(format!(
                    "instance {} matches no Node, but is kept because it may be node {name}, whose providerID is \
                     {id:?}; the provider must spell ids exactly as the Nodes do",
                    instance.id
                ));
                orders.failure = orders.failure.or_else(timed_out);
            } else if let Some(message) = failed {
                orders.failure = Some(("ScaleUpFailed", format!("an instance could not be created: {message}")));
                orders.removals.push(removal(RemovalCause::CreationFailed));
            } else {
                orders.failure = orders.failure.or_else(timed_out);
                orders.removals.push(removal(RemovalCause::Unregistered));
            }
        }
        orders.overdue_unmet = memory.unmet.iter().filter(|since| elapsed(**since, now) > limit).count() as u32;
        orders.awaited += memory.unmet.len() as u32 - orders.overdue_unmet;
        if orders.overdue_unmet > 0 {
            orders.failure = orders.failure.or_else(timed_out);
        }
        orders
    }

    /// Starts the group's back-off if an order has failed.
    pub fn back_off(
        &self,
        group: &Group,
        memory: &mut GroupMemory,
        settings: &Settings,
        now: Timestamp,
        plan: &mut Plan,
    ) {
        memory.forget_old_failure(settings, now);
        if let Some((reason, cause)) = &self.failure
            && memory.fail(cause.clone(), settings, now)
        {
            plan.warn(Subject::Autoscaler, reason, format!("group {}: {cause}", group.id));
        }
    }

    /// Takes failed orders back, down to the group's minimum.
    pub fn give_up(&self, group: &Group, memory: &mut GroupMemory, now: Timestamp) -> Option<Action> {
        let spare = group.target.saturating_sub(group.min);
        let is_lagging = memory.cleaned.is_some_and(|at| elapsed(at, now) < PROVIDER_LAG);
        if spare == 0 || is_lagging || group.cannot_shrink.is_some() || group.is_shrinking() {
            return None;
        }
        let action = if self.overdue_unmet > 0 {
            let to = group.target - self.overdue_unmet.min(spare);
            Action::CancelOrders { group: group.id.clone(), from: group.target, to }
        } else if self.removals.is_empty() {
            return None;
        } else {
            let removals = self.removals.iter().take(spare as usize).cloned().collect();
            Action::Remove { group: group.id.clone(), removals }
        };
        memory.cleaned = Some(now);
        Some(action)
    }
}

/// A new instance takes over the clock of the oldest unmet order.
fn set_clocks(group: &Group, survey: &Survey<'_>, memory: &mut GroupMemory, now: Timestamp) {
    let unmet = group.target.saturating_sub(group.live()) as usize;
    let met = memory.unmet.len().saturating_sub(unmet);
    let mut clocks = memory.unmet.drain(..met).collect::<Vec<_>>().into_iter();
    memory.unmet.resize(unmet.min(group.max.max(1000) as usize), now);
    let starting = survey.in_class(Class::NotStarted).map(|member| member.instance);
    let coming = survey.unregistered.iter().copied().chain(starting).map(|instance| {
        let since = memory.coming.get(&instance.id).copied().or_else(|| clocks.next());
        (instance.id.clone(), since.unwrap_or(now))
    });
    let coming: BTreeMap<_, _> = coming.collect();
    memory.coming = coming;
}

fn resembles(instance: &Instance, node: &Node, cluster: &Cluster) -> bool {
    let end = |id: &str| id.rsplit('/').next().unwrap_or(id).to_lowercase();
    let own = end(instance.provider_id.as_deref().unwrap_or(&instance.id));
    own == end(&cluster.node_facts(&node.meta.name).provider_id) || own == *node.meta.name
}

/// Whether a worker that no group claims has come since the order, or the provider says that the instance runs.
fn could_be_new(instance: &Instance, ordered: Timestamp, node: &Node) -> bool {
    let is_worker = node.meta.labels.get("node-role.kubernetes.io/control-plane").is_none();
    is_worker && (instance.state == InstanceState::Running || node.meta.created >= ordered)
}
