//! What a plan can say about a pod.

use std::fmt;

use podfit_api::slim::Pod;
use podfit_api::{Resource, Resources};
use podfit_disruption::Refusal;

use crate::size::Cap;

/// Pod annotations to set, or to remove where the value is `None`.
pub type Marks = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// No change is due.
    Settled,
    /// A change has been asked for, and the API server or the kubelet has yet to report it done.
    InProgress,
    /// A change is due, or would be, and is not made.
    Hold(Hold),
    Resize {
        /// By place in [`Pod::containers`].
        resources: Vec<Resources>,
        cause: Cause,
        /// Whether the kubelet restarts a container for it.
        restarts: bool,
        /// What must be on the pod before the resize, and what may be there only after it.
        before: Marks,
        after: Marks,
        message: String,
    },
    Evict {
        cause: Cause,
        /// Whether it is in the place of a resize.
        fallback: bool,
        message: String,
    },
    /// Only annotations change.
    Mark(Marks),
}

/// Why a pod is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A request is missing, or outside the recommendation's bounds.
    OutOfBounds,
    /// The pod is old, and some way off its target.
    Drift,
    /// It was OOM-killed, and can have more memory.
    OomKill,
    /// It was OOM-killed again after a resize that seems not to have reached its cgroup.
    FailedCure,
    /// Its start-up boost is over.
    BoostEnded,
    /// The kubelet will not make the resize in its spec, or a part of it. That part is put back to what runs.
    Infeasible,
    /// A smaller size hurt the workload, and is taken back.
    RolledBack,
    /// It is below a floor that came into force after it was sized, such as `keep-limits`.
    BelowFloor,
    /// The scheduler finds no node for it at the size that podfit gave it.
    Unschedulable,
    /// It returns to its template's resources.
    Restore,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: Reason,
    /// The change that waits, the rule that keeps it back with its figures, and the remedy if there is one.
    pub message: String,
}

/// Why a change is not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    InvalidAnnotation,
    ReplacementNotSized,
    EvictionsPaused,
    WebhookUnavailable,
    StaleCache,
    ResizeReverted,
    ReplacementRefused,
    NoRoom,
    PodDisruptionBudget,
    CannotResize,
    NeverEvicted,
    ResizeUnanswered,
    MinReplicas,
    EvictionRequirements,
    MemoryInUse,
    NoFreshUsage,
    RecentOomKill,
    LowConfidence,
    RunningJob,
    MaintenanceWindow,
    Observing,
    ResizeDeferred,
    AwaitingNode,
    AwaitingReplacement,
    OnTrial,
    TooFewReady,
    RateLimited,
    Starting,
}

impl Reason {
    pub(super) fn because(self, message: impl Into<String>) -> Hold {
        Hold { reason: self, message: message.into() }
    }

    /// The reason of the `UpdateHeld` condition, and the label of its metrics.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::InvalidAnnotation => "InvalidAnnotation",
            Self::ReplacementNotSized => "ReplacementNotSized",
            Self::EvictionsPaused => "EvictionsPaused",
            Self::WebhookUnavailable => "WebhookUnavailable",
            Self::StaleCache => "StaleCache",
            Self::ResizeReverted => "ResizeReverted",
            Self::ReplacementRefused => "ReplacementRefused",
            Self::NoRoom => "NoRoom",
            Self::PodDisruptionBudget => "PodDisruptionBudget",
            Self::CannotResize => "CannotResize",
            Self::NeverEvicted => "NeverEvicted",
            Self::ResizeUnanswered => "ResizeUnanswered",
            Self::MinReplicas => "MinReplicas",
            Self::EvictionRequirements => "EvictionRequirements",
            Self::MemoryInUse => "MemoryInUse",
            Self::NoFreshUsage => "NoFreshUsage",
            Self::RecentOomKill => "RecentOomKill",
            Self::LowConfidence => "LowConfidence",
            Self::RunningJob => "RunningJob",
            Self::MaintenanceWindow => "MaintenanceWindow",
            Self::Observing => "Observing",
            Self::ResizeDeferred => "ResizeDeferred",
            Self::AwaitingNode => "AwaitingNode",
            Self::AwaitingReplacement => "AwaitingReplacement",
            Self::OnTrial => "OnTrial",
            Self::TooFewReady => "TooFewReady",
            Self::RateLimited => "RateLimited",
            Self::Starting => "Starting",
        }
    }

    /// Whether it clears by itself in the ordinary course of an update.
    pub fn is_transient(self) -> bool {
        matches!(
            self,
            Self::MaintenanceWindow
                | Self::Observing
                | Self::ResizeDeferred
                | Self::AwaitingNode
                | Self::AwaitingReplacement
                | Self::OnTrial
                | Self::TooFewReady
                | Self::RateLimited
                | Self::Starting
        )
    }

    /// The `UpdateHeld` condition shows the reason with the lowest rank. Those that need a person come first.
    pub(super) const fn rank(self) -> u8 {
        match self {
            Self::InvalidAnnotation => 0,
            Self::ReplacementNotSized
            | Self::EvictionsPaused
            | Self::WebhookUnavailable
            | Self::StaleCache
            | Self::ResizeReverted => 1,
            Self::ReplacementRefused | Self::NoRoom => 2,
            Self::PodDisruptionBudget => 3,
            Self::CannotResize | Self::NeverEvicted | Self::ResizeUnanswered => 4,
            Self::MinReplicas | Self::EvictionRequirements => 5,
            Self::MemoryInUse | Self::NoFreshUsage | Self::RecentOomKill | Self::LowConfidence | Self::RunningJob => 6,
            Self::MaintenanceWindow | Self::Observing | Self::ResizeDeferred | Self::AwaitingNode => 7,
            Self::AwaitingReplacement => 8,
            Self::OnTrial | Self::TooFewReady | Self::RateLimited | Self::Starting => 9,
        }
    }
}

impl From<Refusal> for Hold {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::TooFewReady { .. } => Reason::TooFewReady,
            Refusal::TwoPdbs(..) | Refusal::Pdb { .. } | Refusal::PdbOfUnreadyPod { .. } => Reason::PodDisruptionBudget,
        };
        reason.because(refusal.to_string())
    }
}

/// The reason for a hold, if this cap protects a running pod from any decrease, by resize or by eviction.
pub(super) fn protection(cap: Cap) -> Option<Reason> {
    match cap {
        Cap::LiveUsage => Some(Reason::MemoryInUse),
        Cap::NoFreshUsage => Some(Reason::NoFreshUsage),
        Cap::RecentOomKill => Some(Reason::RecentOomKill),
        Cap::LowConfidence => Some(Reason::LowConfidence),
        Cap::RunningJob => Some(Reason::RunningJob),
        _ => None,
    }
}

impl Hold {
    /// Puts the change that waits in front of the rule.
    pub(super) fn of(self, change: &str) -> Self {
        Self { message: format!("{change} waits: {}", self.message), ..self }
    }
}

impl Cause {
    /// Whether it repairs a broken pod, and so goes first and at any hour.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::OomKill | Self::FailedCure | Self::RolledBack | Self::Unschedulable)
    }

    /// The label of the updater's metrics.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::OutOfBounds => "OutOfBounds",
            Self::Drift => "Drift",
            Self::OomKill => "OomKill",
            Self::FailedCure => "FailedCure",
            Self::BoostEnded => "BoostEnded",
            Self::Infeasible => "Infeasible",
            Self::RolledBack => "RolledBack",
            Self::BelowFloor => "BelowFloor",
            Self::Unschedulable => "Unschedulable",
            Self::Restore => "Restore",
        }
    }
}

impl Step {
    pub fn hold(&self) -> Option<&Hold> {
        match self {
            Self::Hold(hold) => Some(hold),
            _ => None,
        }
    }

    /// Whether it writes to the pod.
    pub fn is_action(&self) -> bool {
        matches!(self, Self::Resize { .. } | Self::Evict { .. } | Self::Mark(_))
    }

    /// Whether it repairs a broken pod.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Self::Resize { cause, .. } | Self::Evict { cause, .. } if cause.is_urgent())
    }

    /// Whether it stops a container.
    pub fn disrupts(&self) -> bool {
        matches!(self, Self::Evict { .. } | Self::Resize { restarts: true, .. })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settled | Self::Mark(_) => f.write_str("no change is due"),
            Self::InProgress => f.write_str("a change is under way"),
            Self::Hold(hold) => write!(f, "held back ({}): {}", hold.reason, hold.message),
            Self::Resize { message, .. } => write!(f, "resize in place: {message}"),
            Self::Evict { message, .. } => write!(f, "evict: {message}"),
        }
    }
}

/// How these resources differ from what the pod runs with: "app cpu 100m to 600m, memory 200Mi/1Gi to 240Mi/1229Mi".
pub(super) fn changes(pod: &Pod, resources: &[Resources]) -> String {
    let containers = pod.containers.iter().zip(resources).filter(|(container, new)| container.current() != *new);
    let parts = containers.map(|(container, new)| {
        let old = container.current();
        let moved = Resource::ALL.into_iter().filter(|resource| old.differs(*resource, new));
        let moves: Vec<_> = moved.map(|r| format!("{r} {} to {}", old.readable(r), new.readable(r))).collect();
        format!("{} {}", container.name, moves.join(", "))
    });
    let text = parts.collect::<Vec<_>>().join("; ");
    if text.is_empty() { "the same size".into() } else { text }
}
