//! A pod, as sizing sees it.

pub(super) mod heap;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::heap::{Heap, HeapSetting};
use super::{Meta, Placement};
use crate::{Amount, ByResource, Resource, Resources};

/// A pod. It also reads from a pod under admission, which has no status and may have no name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "super::pod_json::Pod")]
pub struct Pod {
    pub meta: Meta,
    /// `spec.containers` in order, then `spec.initContainers` in order.
    pub containers: Box<[Container]>,
    pub traits: Arc<Traits>,
    pub node: Option<Box<str>>,
    pub phase: Phase,
    pub started: Option<Timestamp>,
    /// Whether the Ready condition is True, if the pod has one, and when that last changed.
    pub readiness: Option<(bool, Timestamp)>,
    /// Whether that condition is Unknown rather than False.
    pub readiness_unknown: bool,
    /// `status.observedGeneration`, which Kubernetes 1.33 does not fill.
    pub observed_generation: Option<i64>,
    pub resize: Option<Box<Resize>>,
    pub unverified: Option<Box<UnverifiedResize>>,
    pub refused: Option<Box<RefusedResize>>,
    pub last_resize: Option<Box<LastResize>>,
    /// Set while the scheduler finds no node for it.
    pub unschedulable: Option<Box<Unschedulable>>,
    /// Whether it has the annotation that a VPA webhook leaves on every pod that it matches.
    pub seen_by_webhook: bool,
    /// Whether another VPA implementation has sized it, so that its spec is not its template's and no record says what that is.
    pub sized_elsewhere: bool,
    /// Whether it has the annotation that records an in-place update.
    pub marked_resized: bool,
    /// Whether it has any annotation, which a JSON patch that adds one needs to know.
    pub has_annotations: bool,
}

/// The parts of a pod's spec, beside its containers, that bear on its size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Traits {
    /// Pod-level `spec.resources`.
    pub resources: Resources,
    pub overhead: ByResource<Option<Amount>>,
    pub placement: Placement,
    pub priority_class: Box<str>,
    /// Whether it has `activeDeadlineSeconds`.
    pub has_deadline: bool,
    pub has_cross_namespace_affinity: bool,
    /// Whether `restartPolicy` is Never or OnFailure.
    pub runs_to_completion: bool,
    /// Whether `spec.os` or its node selector says Windows.
    pub windows: bool,
    /// Whether it mirrors a kubelet's static pod.
    pub mirror: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub name: Arc<str>,
    pub role: Role,
    /// Its place in `spec.containers` or `spec.initContainers`.
    pub index: u32,
    /// Whether the spec has `resources`, `resources.requests` and `resources.limits`, for a JSON patch.
    pub has: Blocks,
    pub spec: Resources,
    /// What the kubelet says it runs with, if that differs from the spec.
    pub actual: Option<Box<Resources>>,
    /// Whether the kubelet reports its resources, which it does if it can resize.
    pub reports_resources: bool,
    /// What it asked for before it was first sized, if that is on record.
    pub recorded_original: Option<Box<Resources>>,
    /// What it asked for before a start-up boost that is still in force.
    pub before_boost: Option<Box<Resources>>,
    /// Whether it was added after the webhook saw the pod.
    pub injected: bool,
    /// Whether resizing a resource restarts it.
    pub restarts_on: ByResource<bool>,
    pub running_since: Option<Timestamp>,
    pub restart_count: u32,
    /// Its latest termination, if that was an OOM kill.
    pub oom_kill: Option<Box<OomKill>>,
    /// Its latest termination, whatever the cause.
    pub last_exit: Option<Box<Exit>>,
    /// Whether the kubelet says that it is ready.
    pub ready: bool,
    /// A hash of its image's name and tag, which is the same in every release of podfit.
    pub image: u32,
    pub heap: Option<Box<Heap>>,
}

/// The end of one run of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Exit {
    pub started: Timestamp,
    pub at: Timestamp,
    /// The restart count during that run.
    pub run: u32,
    pub code: i32,
    /// The kubelet's word for the cause, such as `Error` or `OOMKilled`.
    pub reason: Box<str>,
}

impl Exit {
    /// Whether SIGKILL ended it, and the runtime gives no cause. containerd reports some OOM kills like this.
    pub fn is_unexplained_kill(&self) -> bool {
        self.code == 137 && &*self.reason == "Error"
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unschedulable {
    pub since: Timestamp,
    /// The scheduler's explanation.
    pub message: Box<str>,
    /// Whether the scheduler is preempting other pods to make room for it.
    pub nominated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    App,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    Init,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Blocks {
    pub resources: bool,
    pub requests: bool,
    pub limits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OomKill {
    /// When the killed run began.
    pub started: Timestamp,
    pub at: Timestamp,
    /// The restart count during the killed run. With the pod's UID it tells one kill from another.
    pub run: u32,
    /// The resources that it had: those on record for this kill, else those before an [`UnverifiedResize`], else the
    /// current ones.
    pub resources: Resources,
}

/// The size at an OOM kill. The kill stays in the pod's status after a resize, and the old size does not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KillSize {
    pub at: Timestamp,
    pub resources: Resources,
}

/// How a pod stood when podfit last shrank it, restarted one of its containers, or rolled it back. It tells what happened
/// after the resize from what happened before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastResize {
    pub at: Timestamp,
    pub containers: BTreeMap<String, ResizedContainer>,
    pub was_ready: bool,
    /// Whether the resize took back a size that hurt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// When the kubelet last failed to lower a memory limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_refused_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizedContainer {
    /// Its restart count.
    pub run: u32,
    /// The size with which that run started.
    pub started_with: Resources,
    /// Whether the resize itself ended that run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarted: bool,
    /// Whether that run had already ended. A kubelet may then leave the pod's cgroup as it was.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

/// The kubelet's word on a resize that is not done.
#[derive(Clone, Debug, PartialEq)]
pub struct Resize {
    pub state: ResizeState,
    pub since: Timestamp,
    pub message: Box<str>,
    /// The generation of the spec that it concerns, if the kubelet says.
    pub generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResizeState {
    /// The node has no room now.
    Deferred,
    /// The node will never do it.
    Infeasible,
    InProgress,
    /// Admitted, but applying it failed; the kubelet keeps trying.
    Failing,
}

/// A memory increase for containers that were not running, or were about to be killed. A kubelet reports such a resize as
/// done while the pod's cgroup keeps the old limit, so until it is shown to have worked a kill counts at the old size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnverifiedResize {
    pub at: Timestamp,
    /// What each of the containers had, by name.
    pub from: BTreeMap<String, Resources>,
    /// Their restart counts then, which tell later runs from earlier ones without comparing two machines' clocks.
    #[serde(default)]
    pub runs: BTreeMap<String, u32>,
}

/// A resize that the API server or the kubelet turned down, so that it is not tried again unless it asks for a smaller change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedResize {
    pub at: Timestamp,
    /// The pod's total requests that it asked for.
    pub asked: Resources,
    pub cause: String,
    /// How many other refusals came shortly before it.
    #[serde(default)]
    pub earlier: u32,
}

/// A pod's quality-of-service class, which an in-place resize may not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    BestEffort,
    Burstable,
    Guaranteed,
}

impl Traits {
    /// Why a pod with this spec can be resized on no node, if so.
    pub fn cannot_resize(&self) -> Option<&'static str> {
        if self.mirror {
            Some("it is a static pod")
        } else if self.windows {
            Some("it is a Windows pod")
        } else if self.resources != Resources::default() {
            Some("it has pod-level resources")
        } else {
            None
        }
    }
}

impl Container {
    /// What it runs with: the kubelet's figures, else the spec's.
    pub fn current(&self) -> &Resources {
        self.actual.as_deref().unwrap_or(&self.spec)
    }

    /// Whether going from what it runs with to these resources restarts it.
    pub fn restarts_for(&self, resources: &Resources) -> bool {
        Resource::ALL
            .into_iter()
            .any(|resource| self.restarts_on[resource] && self.current().differs(resource, resources))
    }

    /// What it asked for before it was sized or boosted.
    pub fn original(&self) -> &Resources {
        self.recorded_original.as_deref().or(self.before_boost.as_deref()).unwrap_or(&self.spec)
    }
}

impl Pod {
    /// Gives up its own copy of whatever the other pod has too. Pods of one template differ in little.
    pub fn share_with(&mut self, other: &Self) {
        fn share<T: Clone + PartialEq>(own: &mut T, other: &T) {
            if own == other {
                own.clone_from(other);
            }
        }
        share(&mut self.meta.namespace, &other.meta.namespace);
        share(&mut self.meta.labels, &other.meta.labels);
        share(&mut self.meta.owner, &other.meta.owner);
        share(&mut self.traits, &other.traits);
        self.containers.iter_mut().zip(&other.containers).for_each(|(own, other)| share(&mut own.name, &other.name));
    }

    /// The containers that run for the pod's whole life, which are the ones that are sized.
    pub fn long_running(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.role != Role::Init)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| *container.name == *name)
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        self.readiness.and_then(|(ready, since)| ready.then_some(since))
    }

    /// Why it can never be resized in place, if it cannot.
    pub fn cannot_resize(&self) -> Option<&'static str> {
        let is_unsupported = |container: &Container| container.running_since.is_some() && !container.reports_resources;
        let by_node = self.long_running().any(is_unsupported).then_some("its node cannot resize pods");
        self.traits.cannot_resize().or(by_node)
    }

    /// Whether it does one piece of work and ends, as a Job's pod does.
    pub fn runs_to_completion(&self) -> bool {
        self.traits.runs_to_completion || self.meta.owner.as_ref().is_some_and(|owner| owner.plain_kind() == "Job")
    }

    /// Whether the kubelet has yet to apply what the spec asks for.
    pub fn is_resizing(&self) -> bool {
        self.resize.is_some() || self.long_running().any(|container| container.actual.is_some())
    }

    /// Whether going from what runs to these resources, by place in `containers`, restarts a container.
    pub fn restarts_for(&self, resources: impl Fn(usize) -> Resources) -> bool {
        self.containers.iter().enumerate().any(|(index, container)| container.restarts_for(&resources(index)))
    }

    /// Its total requests, if its containers had these resources.
    pub fn requests_with(&self, resources: impl Fn(usize) -> Resources) -> Resources {
        let requests = ByResource::from_fn(|resource| Some(self.request_with(resource, &resources)));
        Resources { requests, ..Resources::default() }
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Neither finished nor being deleted.
    pub fn is_live(&self) -> bool {
        !self.is_finished() && !self.meta.deleting
    }

    /// The pod's total as Kubernetes counts it, given each container's amount by its place in `containers`: the long-running
    /// containers together, or an init container with the sidecars before it if that is more.
    pub fn total(&self, amount: impl Fn(usize) -> Amount) -> Amount {
        let (mut apps, mut sidecars, mut init_peak) = (Amount::ZERO, Amount::ZERO, Amount::ZERO);
        for (index, container) in self.containers.iter().enumerate() {
            match container.role {
                Role::App => apps = apps + amount(index),
                Role::Sidecar => sidecars = sidecars + amount(index),
                Role::Init => init_peak = init_peak.max(sidecars + amount(index)),
            }
        }
        init_peak.max(apps + sidecars)
    }

    /// What the scheduler and quotas count as its request, if its containers had these resources.
    pub fn request_with(&self, resource: Resource, resources: impl Fn(usize) -> Resources) -> Amount {
        let own = self.traits.resources.requests[resource];
        own.unwrap_or_else(|| self.total(|index| resources(index).request(resource)))
            + self.traits.overhead[resource].unwrap_or_default()
    }

    /// What quotas count as its limit, if its containers had these resources.
    pub fn limit_with(&self, resource: Resource, resources: impl Fn(usize) -> Resources) -> Amount {
        let own = self.traits.resources.limits[resource];
        let limit = own.unwrap_or_else(|| self.total(|index| resources(index).limits[resource].unwrap_or_default()));
        if limit > Amount::ZERO { limit + self.traits.overhead[resource].unwrap_or_default() } else { limit }
    }

    /// The class that it has.
    pub fn qos(&self) -> Qos {
        self.qos_with(|index| self.containers[index].spec)
    }

    /// The class that it would have with these resources, by place in `containers`.
    pub fn qos_with(&self, resources: impl Fn(usize) -> Resources) -> Qos {
        let class = |block: Resources| {
            if Resource::ALL.iter().all(|&r| block.request(r) == Amount::ZERO && block.limit(r).is_none()) {
                Qos::BestEffort
            } else if Resource::ALL.iter().all(|&r| block.limit(r) == Some(block.request(r))) {
                Qos::Guaranteed
            } else {
                Qos::Burstable
            }
        };
        if self.traits.resources != Resources::default() {
            return class(self.traits.resources);
        }
        let mut classes = (0..self.containers.len()).map(resources).map(class);
        let first = classes.next().unwrap_or(Qos::BestEffort);
        if first != Qos::Burstable && classes.all(|other| other == first) { first } else { Qos::Burstable }
    }
}
