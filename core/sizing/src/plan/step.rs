//! What a plan can say about a pod.

use std::fmt;

use podfit_api::slim::Pod;
use podfit_api::{Resource, Resources};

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
    /// The kubelet will never make the resize in its spec, which is put back to what runs.
    Infeasible,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub reason: Reason,
    /// The change that waits, the rule that keeps it back with its figures, and the cure if there is one.
    pub message: String,
}

/// Why a change is not made; the reasons of the `UpdateHeld` condition. Those that need a person come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    InvalidAnnotation,
    ReplacementNotSized,
    EvictionsPaused,
    WebhookUnavailable,
    ReplacementRefused,
    NoRoom,
    PodDisruptionBudget,
    CannotResize,
    NeverEvicted,
    MinReplicas,
    EvictionRequirements,
    MemoryInUse,
    NoFreshUsage,
    RecentOomKill,
    LowConfidence,
    MaintenanceWindow,
    Observing,
    ResizeDeferred,
    AwaitingReplacement,
    TooFewReady,
    RateLimited,
    Starting,
}

impl Reason {
    pub(super) fn because(self, message: impl Into<String>) -> Hold {
        Hold { reason: self, message: message.into() }
    }

    /// Whether it clears by itself in the ordinary course of an update.
    pub fn is_transient(self) -> bool {
        self >= Self::MaintenanceWindow
    }
}

impl Hold {
    /// Puts the change that waits in front of the rule.
    pub(super) fn of(self, change: &str) -> Self {
        Self { message: format!("{change} waits: {}", self.message), ..self }
    }
}

impl Cause {
    /// Whether it answers an OOM kill, and so goes first and at any hour.
    pub fn is_cure(self) -> bool {
        matches!(self, Self::OomKill | Self::FailedCure)
    }
}

impl Step {
    pub fn hold(&self) -> Option<&Hold> {
        match self {
            Self::Hold(hold) => Some(hold),
            _ => None,
        }
    }

    /// Whether it answers an OOM kill.
    pub fn is_cure(&self) -> bool {
        matches!(self, Self::Resize { cause, .. } | Self::Evict { cause, .. } if cause.is_cure())
    }

    /// Whether it stops a container.
    pub fn disrupts(&self) -> bool {
        matches!(self, Self::Evict { .. } | Self::Resize { restarts: true, .. })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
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
