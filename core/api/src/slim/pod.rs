//! A pod, as sizing sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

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
    /// Whether it has the annotation that a VPA webhook leaves on every pod that it matches.
    pub seen_by_webhook: bool,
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
    /// The resources it is taken to have had: those before an [`UnverifiedResize`], else the current ones.
    pub resources: Resources,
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

impl Container {
    /// What it runs with: the kubelet's figures, else the spec's.
    pub fn current(&self) -> &Resources {
        self.actual.as_deref().unwrap_or(&self.spec)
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

    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Neither finished nor being deleted.
    pub fn is_live(&self) -> bool {
        !self.is_finished() && !self.meta.deleting
    }

    /// The pod's total as Kubernetes counts it, given each container's amount by its place in `containers`: the lasting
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
        let blocks: Vec<_> = match self.traits.resources == Resources::default() {
            true => (0..self.containers.len()).map(resources).collect(),
            false => vec![self.traits.resources],
        };
        let mut pairs = blocks.iter().flat_map(|block| Resource::ALL.map(|r| (block.request(r), block.limit(r))));
        if pairs.clone().all(|(request, limit)| request == Amount::ZERO && limit.is_none()) {
            Qos::BestEffort
        } else if pairs.all(|(request, limit)| limit == Some(request)) {
            Qos::Guaranteed
        } else {
            Qos::Burstable
        }
    }
}
