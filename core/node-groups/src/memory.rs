//! What one pass must tell the next. It is stored as JSON, so that a restart forgets no order and no timer.
//!
//! Later releases must read it: add only optional fields.

use std::collections::BTreeMap;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_disruption::BackOff;
use serde::{Deserialize, Serialize};

use crate::action::{Action, RemovalCause};
use crate::settings::Settings;
use crate::shape::Shape;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    pub(crate) groups: BTreeMap<String, GroupMemory>,
    /// Since when each node has been unneeded, or replaceable by a smaller one, without a break.
    pub(crate) unneeded: BTreeMap<String, Timestamp>,
    pub(crate) drains: BTreeMap<String, Drain>,
    /// The nodes whose drain or replacement was called off.
    pub(crate) given_back: BTreeMap<String, BackOff>,
    /// By workload.
    pub(crate) trials: BTreeMap<String, Trial>,
    pub(crate) swap: Option<Swap>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupMemory {
    pub revision: String,
    /// When the revision last changed. Older nodes say nothing about new ones.
    pub revised: Option<Timestamp>,
    /// What the provider declared when `learned` was last seen.
    pub declared: Option<Shape>,
    pub learned: Option<Shape>,
    /// When each order that has no instance yet was first seen, oldest first.
    pub unmet: Vec<Timestamp>,
    /// When each instance that has not started yet was ordered.
    pub coming: BTreeMap<String, Timestamp>,
    pub failure: Option<Failure>,
    pub grown: Option<Timestamp>,
    pub shrunk: Option<Timestamp>,
    pub gave_back: Option<Timestamp>,
    /// When the provider was last asked to give up failed orders.
    pub cleaned: Option<Timestamp>,
}

/// The last order that brought no working node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub at: Timestamp,
    pub until: Timestamp,
    pub cause: String,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Drain {
    pub group: String,
    pub instance: String,
    pub cause: RemovalCause,
    pub started: Timestamp,
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    /// By the pod's UID.
    #[serde(default)]
    pub evicted: BTreeMap<String, Eviction>,
    /// When it last got further, or had a good reason to wait.
    pub progressed: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    /// The taint has been asked for, and not seen yet.
    Tainting,
    Draining,
    /// The provider has been asked, and may or may not have acted.
    Removing,
    Removed,
    GivingBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Eviction {
    pub namespace: String,
    /// The kind and name of the pod's controller.
    pub owner: Option<(String, String)>,
    pub was_ready: bool,
    /// When it was last asked for.
    pub asked: Timestamp,
}

/// A node that was ordered for a workload although podfit could not tell whether its pods would fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub group: String,
    pub at: Timestamp,
    /// How many of its pods had a node then. More means that the node helped.
    pub scheduled: usize,
}

/// A smaller node has been ordered in place of this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Swap {
    pub node: String,
    pub until: Timestamp,
}

impl Memory {
    /// Records that an action was carried out.
    pub fn done(&mut self, action: &Action, now: Timestamp) {
        match action {
            Action::Grow { group, .. } => self.group(group).grown = Some(now),
            Action::Remove { group, removals } => {
                for node in removals.iter().filter_map(|removal| removal.node.as_ref()) {
                    self.group(group).shrunk = Some(now);
                    if let Some(drain) = self.drains.get_mut(node) {
                        drain.enter(Phase::Removed, now);
                    }
                }
            }
            _ => {}
        }
    }

    /// Records that the provider refused an order.
    pub fn refused(&mut self, group: &str, cause: String, settings: &Settings, now: Timestamp) {
        self.group(group).fail(cause, settings, now);
    }

    /// Whether a drain is under way, so that the next pass should come soon.
    pub fn is_draining(&self) -> bool {
        self.drains.values().any(|drain| drain.phase != Phase::Removed)
    }

    /// Forgets what was begun, for a dry run in which nothing was.
    pub fn forget_actions(&mut self) {
        self.drains.clear();
        self.trials.clear();
        self.swap = None;
    }

    pub(crate) fn group(&mut self, id: &str) -> &mut GroupMemory {
        self.groups.entry(id.into()).or_default()
    }

    /// Until when no node of the group may start to go.
    pub(crate) fn cools_until(&self, group: &str, settings: &Settings) -> Option<Timestamp> {
        let groups = self.groups.iter().filter(|(id, _)| *id == group || !settings.scale_down_delay_type_local);
        groups.filter_map(|(_, group)| group.cools_until(settings)).max()
    }

    pub(crate) fn hold_back(&mut self, node: &str, cause: String, now: Timestamp) {
        let back_off = BackOff::after(self.given_back.get(node), cause, now);
        self.given_back.insert(node.into(), back_off);
        self.unneeded.remove(node);
    }
}

impl GroupMemory {
    /// Returns whether a back-off began. Further failures during one belong to the same order.
    pub fn fail(&mut self, cause: String, settings: &Settings, now: Timestamp) -> bool {
        if self.back_off(now).is_some() {
            return false;
        }
        let earlier = self.failure.as_ref().map_or(0, |failure| failure.count);
        let wait = settings.initial_node_group_backoff_duration.saturating_mul(1 << earlier.min(16));
        let until = after(now, wait.min(settings.max_node_group_backoff_duration));
        self.failure = Some(Failure { at: now, until, cause, count: earlier.saturating_add(1) });
        true
    }

    pub fn back_off(&self, now: Timestamp) -> Option<&Failure> {
        self.failure.as_ref().filter(|failure| now < failure.until)
    }

    pub fn forget_old_failure(&mut self, settings: &Settings, now: Timestamp) {
        self.failure.take_if(|failure| elapsed(failure.at, now) > settings.node_group_backoff_reset_timeout);
    }

    fn cools_until(&self, settings: &Settings) -> Option<Timestamp> {
        let delays = [
            (self.grown, settings.scale_down_delay_after_add),
            (self.shrunk, settings.scale_down_delay_after_delete),
            (self.gave_back, settings.scale_down_delay_after_failure),
        ];
        delays.into_iter().filter_map(|(at, delay)| Some(after(at?, delay))).max()
    }
}

impl Drain {
    pub fn enter(&mut self, phase: Phase, now: Timestamp) {
        self.phase = phase;
        self.since = now;
        self.progressed = now;
    }
}
