//! What goes into the updater's loop, and what comes out.

use std::sync::Arc;

use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::vpa::{Condition, Vpa};
use podfit_api::{Amount, ByResource};
use podfit_world::{Kind, VpaKey};

use crate::plan::{Plan, Step};

#[derive(Clone, Debug)]
pub enum Event {
    /// The interval has passed.
    Pass,
    /// The VPA, or one of its pods, has changed.
    VpaChanged(VpaKey),
    /// A PDB, a quota, a LimitRange or a workload has changed in this namespace.
    NamespaceChanged(Box<str>),
    /// Someone has removed this annotation from the VPA.
    AnnotationRemoved(VpaKey, &'static str),
    /// These are now the kinds whose watches are not working.
    Stale(Vec<Kind>),
    /// The minor version of Kubernetes, unless the call failed.
    Version(Option<u32>),
    /// Why the webhook's Lease is not fresh, if it is not.
    WebhookLease(Option<String>),
    /// A namespace's usage. It is empty if the call failed.
    Usage(Box<str>, Vec<PodUsage>),
    /// The error is the cause of the failure.
    Stored(VpaKey, Result<(), String>),
    ConditionsWritten {
        vpa: VpaKey,
        succeeded: bool,
    },
    /// On success, the pod's resource version after the change, if the API server said.
    Changed {
        vpa: Arc<Vpa>,
        pod: Arc<Pod>,
        step: Box<Step>,
        result: Result<Option<Box<str>>, Failure>,
    },
}

/// The first six are API calls, and each is answered by one event. The rest are news for logs, events and metrics.
#[derive(Clone, Debug)]
pub enum Call {
    ReadVersion,
    ReadWebhookLease,
    /// `throttling` says whether CPU throttling is of interest too.
    ReadUsage {
        namespace: Box<str>,
        throttling: bool,
    },
    /// Sets or removes annotations. An urgent call does not wait for the client's rate limit.
    Store {
        vpa: Arc<Vpa>,
        annotations: Vec<(&'static str, Option<String>)>,
        urgent: bool,
    },
    WriteConditions {
        vpa: Arc<Vpa>,
        conditions: Vec<Condition>,
    },
    Change {
        vpa: Arc<Vpa>,
        pod: Arc<Pod>,
        step: Box<Step>,
    },
    Planned {
        vpa: Arc<Vpa>,
        plan: Box<Plan>,
    },
    Concluded {
        vpa: Arc<Vpa>,
        pod: Arc<Pod>,
        step: Box<Step>,
        result: Result<(), Failure>,
    },
    Forgotten(VpaKey),
    PassFinished,
}

impl Call {
    pub fn is_news(&self) -> bool {
        matches!(self, Self::Planned { .. } | Self::Concluded { .. } | Self::Forgotten(_) | Self::PassFinished)
    }
}

/// Why a change to a pod was not made.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The pod has changed since it was planned for.
    Outdated,
    /// The pod no longer exists.
    Gone,
    /// The API server will not accept this change, however often it is asked.
    Refused(String),
    /// An admission webhook or policy said no. That may be a rule on sizes, or a change freeze that soon ends.
    Denied(String),
    /// It did not happen this time.
    Transient(String),
    /// It may have happened.
    Unknown(String),
}

/// One sample of one pod.
#[derive(Clone, Debug)]
pub struct PodUsage {
    pub name: String,
    pub at: Timestamp,
    /// Each container's name, its use, and the share of the time in which its CPU was throttled, if that is known.
    pub containers: Vec<(String, ByResource<Option<Amount>>, Option<f64>)>,
}
