//! What is known about the sizes of one container. These types are stored as JSON, so fields may only be added.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::{ByResource, Resource, Resources};
use serde::{Deserialize, Serialize};

use super::sizes::{less, limits_of};

/// How long a raised template is a floor. By then the recommender has a day of the new pods' history.
const RAISED_FOR: Duration = Duration::from_secs(24 * 3600);

/// One revision of a container: its name, its image and its template's resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub container: String,
    pub(crate) image: u32,
    pub template: Resources,
    /// Restarts and OOM kills before this time have been dealt with.
    pub(crate) since: Timestamp,
    /// The size that is known to work: a container has started at it, and has stayed healthy.
    pub works: Resources,
    /// What was known to work before that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) worked: Option<Until>,
    /// The lowest limits that have passed a trial, if they are below `works`. Running pods may follow down to them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) passed: Option<Resources>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The figures that went up in this template.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) raised: Option<Until>,
    /// How long its pods take to become Ready at a size that works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) start_seconds: Option<u64>,
    /// When the workload last failed for a reason other than its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) troubled_at: Option<Timestamp>,
    /// When most of the pods with full limits were last down together, as in an outage of something that they need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) outage_at: Option<Timestamp>,
}

/// A size that matters until some time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Until {
    pub size: Resources,
    pub until: Timestamp,
}

/// Limits that a pod has, or is about to get, and that have not passed yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub limits: Resources,
    /// When they were asked for; once `pod` is set, when a pod was first seen with them.
    pub since: Timestamp,
    /// The pod that has them, once there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// Whether the updater began it with an eviction. Other new pods then keep the limits that have passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) by_eviction: bool,
}

/// A size of one resource that hurt a pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub resource: Resource,
    pub sign: Sign,
    pub pod: String,
    /// When it was noticed.
    pub at: Timestamp,
    /// When the sign showed, by the clock of the pod's node.
    pub(crate) seen: Timestamp,
    pub size: Resources,
    /// The floor that follows from it.
    pub back_to: Resources,
    pub verdict: Verdict,
}

/// How harm shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sign {
    OomKill,
    Restart,
    LostReady,
    /// The pod took too long to become Ready.
    SlowStart,
    CpuAtLimit,
}

/// Whether the size was the cause. If a rollback does not help, its [`Failure`] is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// The rollback has yet to show.
    Open,
    /// The failure began during an outage, so the rollback cannot show it. The floor ends when the pods are healthy.
    Doubtful,
    Confirmed,
}

impl Sign {
    /// The reason of the condition `RolledBack`, and the label of its metric.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::OomKill => "OomKill",
            Self::Restart => "Restart",
            Self::LostReady => "LostReady",
            Self::SlowStart => "SlowStart",
            Self::CpuAtLimit => "CpuAtLimit",
        }
    }

    /// What a pod did: "pod web-1 restarted".
    pub const fn happened(self) -> &'static str {
        match self {
            Self::OomKill => "was OOM-killed",
            Self::Restart => "restarted",
            Self::LostReady => "stopped being Ready",
            Self::SlowStart => "did not become Ready in time",
            Self::CpuAtLimit => "used all of its CPU limit",
        }
    }
}

impl Failure {
    /// "pod web-1 restarted with memory 256Mi/256Mi".
    pub fn cause(&self) -> String {
        format!(
            "pod {} {} with {} {}",
            self.pod,
            self.sign.happened(),
            self.resource,
            self.size.readable(self.resource)
        )
    }

    /// The floor in words: "a memory limit of 1Gi".
    pub fn floor(&self) -> String {
        let resource = self.resource;
        match self.back_to.limit(resource) {
            Some(limit) => format!("a {resource} limit of {}", resource.readable(limit)),
            None => format!("a {resource} request of {}", resource.readable(self.back_to.request(resource))),
        }
    }
}

impl Record {
    /// The record of a revision that has not been seen before. `earlier` is the container's latest other revision.
    ///
    /// A new image inherits the size that is known to work, or every release would start again from its template. It does not
    /// inherit the failures. A resource that has changed in the template starts from the template.
    pub(crate) fn new(
        container: &str,
        image: u32,
        template: Resources,
        earlier: Option<&Self>,
        now: Timestamp,
    ) -> Self {
        let mut record =
            Self { container: container.into(), image, template, since: now, works: template, ..Self::default() };
        let Some(earlier) = earlier else { return record };
        record.start_seconds = earlier.start_seconds;
        record.troubled_at = earlier.troubled_at;
        let mut raised = earlier.raised.filter(|raised| now < raised.until).unwrap_or(Until::none(now));
        for resource in Resource::ALL {
            if !template.differs(resource, &earlier.template) {
                record.works.take(resource, &earlier.works);
                continue;
            }
            let request_rose = template.request(resource) > earlier.template.request(resource);
            let limit_rose = less(earlier.template.limit(resource), template.limit(resource));
            raised.size.requests[resource] = if request_rose { template.requests[resource] } else { None };
            raised.size.limits[resource] = if limit_rose { template.limit(resource) } else { None };
            if request_rose || limit_rose {
                raised.until = after(now, RAISED_FOR);
            }
        }
        record.raised = (raised.size != Resources::default()).then_some(raised);
        record
    }

    /// The lowest limits that a running pod may get without a trial.
    pub fn passed(&self) -> Resources {
        self.passed.unwrap_or(limits_of(&self.works))
    }

    /// The figures that failures keep a container from going below.
    pub fn floor(&self) -> Resources {
        self.failures.iter().fold(Resources::default(), |floor, failure| floor.max_each(&failure.back_to))
    }

    /// Adds a failure in the place of an earlier one of the same resource and verdict. The trial is over.
    pub(super) fn keep(&mut self, mut failure: Failure) {
        let is_same =
            |earlier: &mut Failure| earlier.resource == failure.resource && earlier.verdict == failure.verdict;
        let earlier: Vec<_> = self.failures.extract_if(.., is_same).collect();
        failure.back_to = earlier.iter().fold(failure.back_to, |floor, earlier| floor.max_each(&earlier.back_to));
        if failure.verdict == Verdict::Confirmed {
            self.works = self.works.max_each(&failure.back_to);
            self.passed = self.passed.map(|passed| passed.max_each(&limits_of(&failure.back_to)));
        }
        self.failures.push(failure);
        self.trial = None;
    }

    /// Whether a rollback is under way, or the workload has failed too recently for a trial to show anything.
    pub(crate) fn is_troubled(&self, trial_period: Duration, now: Timestamp) -> bool {
        let quiet_for = trial_period.max(2 * trouble_resolution(trial_period));
        self.failures.iter().any(|failure| failure.verdict != Verdict::Confirmed)
            || self.troubled_at.max(self.outage_at).is_some_and(|at| elapsed(at, now) < quiet_for)
    }

    /// The highest size that is a reference for harm: a pod below it has been shrunk lately, or not been proven yet.
    pub(super) fn reference(&self, now: Timestamp) -> Resources {
        match self.worked {
            Some(worked) if now < worked.until => self.works.max_each(&worked.size),
            _ => self.works,
        }
    }

    /// The nearest size above `size` that is known to have worked, for one resource. The last resort is the template.
    pub(super) fn way_back(&self, resource: Resource, size: &Resources) -> Resources {
        let known = [Some(self.works), self.worked.map(|worked| worked.size), Some(self.template)];
        let mut known = known.into_iter().flatten();
        let by_limit = known.clone().find(|known| less(size.limit(resource), known.limit(resource)));
        let chosen = by_limit.or_else(|| known.find(|known| less(size.requests[resource], known.requests[resource])));
        let chosen = chosen.unwrap_or_default();
        let higher = |own, known| if less(own, known) { known } else { None };
        let only = |amount| ByResource::from_fn(|other| if other == resource { amount } else { None });
        Resources {
            requests: only(higher(size.requests[resource], chosen.requests[resource])),
            limits: only(higher(size.limit(resource), chosen.limit(resource))),
        }
    }
}

impl Until {
    fn none(now: Timestamp) -> Self {
        Self { size: Resources::default(), until: now }
    }
}

/// The times of a workload's own trouble move in steps of this length, since each step is a write to the VPA.
pub(super) fn trouble_resolution(trial_period: Duration) -> Duration {
    (trial_period / 2).clamp(Duration::from_secs(1), Duration::from_secs(60))
}
