//! The containers that a review looks at, and how far podfit has shrunk each.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, Pod};
use podfit_api::{Resource, Resources};

use crate::trial::health::{has_lost_ready, trying_since, unasked_exit, unready_since, was_down_at_last_resize};
use crate::trial::record::{Record, Sign};
use crate::trial::sizes::{less, lowers_limit};

/// A pod has at least this long to become Ready.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);
/// A pod is watched for at least this long after a decrease, however short the trial period is.
const LEAST_WATCH: Duration = Duration::from_secs(10 * 60);

/// One look at one workload.
pub(crate) struct Review<'a> {
    pub now: Timestamp,
    pub trial_period: Duration,
    pub at_cpu_limit: &'a dyn Fn(&Pod, &Container) -> AtCpuLimit,
    pub findings: Vec<Finding>,
    /// When the next review may come to another result without any change to a pod.
    pub wake: Option<Timestamp>,
    /// How often CPU use must be read, if any CPU limit is lowered.
    pub cpu_interval: Option<Duration>,
}

/// Whether a container's CPU use is at its limit.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AtCpuLimit {
    No,
    /// One sample says so.
    Once,
    Sustained,
}

/// News from a review, for events and metrics.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// A size hurt a pod, and is being taken back.
    Harm { sign: Sign, message: String },
    /// The rollback did not help, so the size is not marked as failed.
    NotTheSize(String),
}

/// One container of one pod.
#[derive(Clone)]
pub(crate) struct Member<'a> {
    pub pod: &'a Pod,
    pub container: &'a Container,
    pub template: Resources,
    /// What the recommendation would give it, with no rule in the way.
    pub wanted: Resources,
    /// Whether its CPU request follows the load, and so changes too often to be judged.
    pub follows_load: bool,
    /// The place of its record.
    pub(in crate::trial) record: usize,
    pub(super) shrunk: Shrunk,
    /// The most that any container of its pod is shrunk.
    pub(super) pod_shrunk: Shrunk,
    /// Whether another container of the pod is both shrunk and failing, which clears this one if it is not failing itself.
    pub(super) other_is_suspect: bool,
}

/// How a container compares with the size that is known to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shrunk {
    No,
    Request,
    Limit,
}

impl Shrunk {
    /// Whether a pod that is shrunk like this is a fair comparison for one that is shrunk like `other`.
    pub fn is_less_than(self, other: Self) -> bool {
        matches!((self, other), (Self::No, Self::Request | Self::Limit) | (Self::Request, Self::Limit))
    }
}

impl<'a> Member<'a> {
    pub fn new(
        pod: &'a Pod,
        container: &'a Container,
        template: Resources,
        wanted: Resources,
        follows_load: bool,
    ) -> Self {
        let shrunk = Shrunk::No;
        Self {
            pod,
            container,
            template,
            wanted,
            follows_load,
            record: 0,
            shrunk,
            pod_shrunk: shrunk,
            other_is_suspect: false,
        }
    }

    /// The figures that are judged, out of these.
    pub(super) fn judged(&self, mut size: Resources) -> Resources {
        if self.follows_load {
            size.requests.cpu = None;
        }
        size
    }

    pub(super) fn size(&self) -> Resources {
        self.judged(*self.container.current())
    }

    pub(super) fn is_boosted(&self) -> bool {
        self.container.before_boost.is_some()
    }

    /// Whether podfit rolled it back, and it has not been Ready since. Such a pod says nothing about other causes yet.
    pub(super) fn is_recovering(&self) -> bool {
        self.pod.last_resize.as_ref().is_some_and(|resize| resize.rollback) && was_down_at_last_resize(self.pod)
    }

    /// How one resource compares with `reference`. A request counts once it is 10% lower.
    pub(super) fn shrunk_in(&self, resource: Resource, reference: &Resources) -> Shrunk {
        let size = self.size();
        if less(size.limit(resource), reference.limit(resource)) {
            Shrunk::Limit
        } else if less(size.requests[resource], reference.requests[resource].map(|request| request.scale(9, 10))) {
            Shrunk::Request
        } else {
            Shrunk::No
        }
    }
}

impl Review<'_> {
    pub(super) fn watch_period(&self) -> Duration {
        self.trial_period.max(LEAST_WATCH)
    }

    /// Whether `period` has passed since `start`. If it has not, the review is repeated when it has.
    pub(super) fn has_passed(&mut self, start: Timestamp, period: Duration) -> bool {
        let end = after(start, period);
        if self.now < end {
            self.wake = Some(self.wake.map_or(end, |wake| wake.min(end)));
        }
        self.now >= end
    }

    /// Whether a pod has not become Ready in twice the usual time, counted from `earliest` at the earliest.
    pub(super) fn is_overdue(&mut self, record: &Record, pod: &Pod, earliest: Timestamp) -> bool {
        let patience = Duration::from_secs(record.start_seconds.unwrap_or(0).saturating_mul(2)).max(LEAST_PATIENCE);
        trying_since(pod).is_some_and(|since| self.has_passed(since.max(earliest), patience))
    }

    /// Whether a pod is not Ready, and is not simply starting.
    pub(super) fn is_down(&mut self, record: &Record, pod: &Pod) -> bool {
        let has_crashed = |container: &Container| {
            let exit = unasked_exit(pod, container);
            exit.is_some_and(|exit| container.running_since.is_none() || elapsed(exit.at, self.now) < LEAST_PATIENCE)
        };
        unready_since(pod).is_some()
            && (has_lost_ready(pod)
                || pod.long_running().any(has_crashed)
                || self.is_overdue(record, pod, Timestamp::MIN))
    }

    /// Works out how far each member and its pod are shrunk. The members of one pod are next to each other.
    pub(in crate::trial) fn classify(&self, records: &[Record], members: &mut [Member<'_>]) {
        for of_pod in members.chunk_by_mut(|a, b| std::ptr::eq(a.pod, b.pod)) {
            let pod = of_pod[0].pod;
            // If the pod was down before podfit resized it, the resize is not the cause.
            let was_down = was_down_at_last_resize(pod) && !of_pod[0].is_recovering();
            for member in of_pod.iter_mut() {
                let reference = records[member.record].reference(self.now);
                let is_shrunk = |resource| member.shrunk_in(resource, &reference) != Shrunk::No;
                member.shrunk = if was_down || !Resource::ALL.into_iter().any(is_shrunk) {
                    Shrunk::No
                } else if lowers_limit(&member.size(), &reference) {
                    Shrunk::Limit
                } else {
                    Shrunk::Request
                };
            }
            let has = |shrunk| of_pod.iter().any(|member| member.shrunk == shrunk);
            let pod_shrunk =
                [Shrunk::Limit, Shrunk::Request].into_iter().find(|shrunk| has(*shrunk)).unwrap_or(Shrunk::No);
            let is_failing =
                |member: &Member<'_>| !member.container.ready || unasked_exit(pod, member.container).is_some();
            let has_suspect = of_pod.iter().any(|member| member.shrunk == pod_shrunk && is_failing(member));
            for member in of_pod {
                member.pod_shrunk = pod_shrunk;
                member.other_is_suspect = has_suspect && !(member.shrunk == pod_shrunk && is_failing(member));
            }
        }
    }
}
