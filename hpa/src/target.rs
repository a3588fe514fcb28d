//! The workloads that autoscalers scale: their replicas, their pods, and the one write that changes them.
//!
//! Built-in workloads are read from the watch cache, so a steady autoscaler costs no call for its target. Two rules keep
//! the worker from acting twice on a stale view. A write always reads `/scale` first, and is dropped if the count is no
//! longer the one that was judged. And after a write, the API server is asked until the cache agrees with it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::autoscaling::v2::CrossVersionObjectReference as Reference;
use kube::api::PostParams;
use podfit_api::Selector;
use podfit_api::slim::{Owner, Pod, Workload};
use podfit_api::vpa::TargetRef;
use podfit_cluster::scale::{self, Finder};
use podfit_cluster::{Cache, Kind, Kinds, NamespaceIndex, Stale, status_code};

use crate::locks::lock;
use crate::request::{MANAGER, explain};
use crate::soft_limit::SoftLimit;

const WRITE_ATTEMPTS: usize = 5;
/// A watch that is further behind than this has long been reported as stale.
const LONGEST_WATCH_DELAY: Duration = Duration::from_mins(10);

/// The kinds in the worker's cache. It also watches HPAs, ScaledObjects and ScaledJobs, and keeps those whole.
///
/// A target of an optional kind is read from `/scale` while its watch fails.
pub fn watched_kinds() -> Kinds {
    Kinds {
        required: vec![Kind::Pod, Kind::Workload("Deployment"), Kind::Workload("ReplicaSet")],
        optional: vec![Kind::Workload("StatefulSet"), Kind::Workload("ReplicationController")],
        ..Kinds::default()
    }
}

/// Reads and writes targets.
pub struct Targets {
    cache: Cache,
    finder: Finder,
    client: kube::Client,
    scale_reads: SoftLimit,
    /// The targets whose last write the cache may not show yet, with the time of that write.
    written: Mutex<HashMap<(String, Owner), Instant>>,
}

/// A target's scale.
#[derive(Clone, Debug)]
pub struct Size {
    /// `spec.replicas`.
    pub replicas: i32,
    /// `status.replicas`.
    pub running: i32,
    /// What its pods' labels have in common.
    pub selector: Option<Selector>,
}

impl From<&Workload> for Size {
    fn from(workload: &Workload) -> Self {
        let signed = |count: u32| count.try_into().unwrap_or(i32::MAX);
        let selector = workload.selector.clone();
        Self { replicas: signed(workload.replicas.unwrap_or(0)), running: signed(workload.current_replicas), selector }
    }
}

/// `reference` as a key of the caches.
pub fn owner(reference: &Reference) -> Owner {
    Owner::of(reference.api_version.as_deref().unwrap_or_default(), &reference.kind, &reference.name)
}

/// `reference` with the version that the cluster serves, if it is to a built-in kind.
pub fn locate(reference: &Reference) -> TargetRef {
    let Reference { api_version, kind, name } = reference.clone();
    let mut target = TargetRef { api_version, kind, name };
    if let Some(kind) = Kind::named(&target.kind).filter(|_| target.is_built_in()) {
        target.api_version = Some(kind.names().1.into());
    }
    target
}

impl Targets {
    /// Targets in `cache`, whose `/scale` is called through `client`.
    pub fn new(cache: Cache, client: kube::Client) -> Self {
        Self { cache, finder: Finder::default(), client, scale_reads: SoftLimit::default(), written: Mutex::default() }
    }

    /// Waits until the watches have listed everything.
    pub async fn synced(&self) {
        self.cache.synced().await;
    }

    /// The target's scale, from the cache if that can be trusted.
    pub async fn size(&self, namespace: &str, target: &Reference) -> Result<Size, scale::Error> {
        let key = (namespace.to_owned(), owner(target));
        let written = lock(&self.written).get(&key).copied();
        if written.is_none()
            && let Some(size) = self.cached_size(namespace, target)
        {
            return Ok(size);
        }
        let size = self.live_size(namespace, target).await?;
        let caught_up = self.cached_size(namespace, target).is_some_and(|cached| cached.replicas == size.replicas);
        let mut all_written = lock(&self.written);
        if caught_up && all_written.get(&key) == written.as_ref() {
            all_written.remove(&key);
        }
        Ok(size)
    }

    fn cached_size(&self, namespace: &str, target: &Reference) -> Option<Size> {
        if !locate(target).is_built_in() || self.cache.check([Kind::named(&target.kind)?]).is_err() {
            return None;
        }
        self.cache.read().space(namespace).workload(&owner(target)).map(Size::from)
    }

    /// The target's scale, from the API server.
    pub async fn live_size(&self, namespace: &str, target: &Reference) -> Result<Size, scale::Error> {
        let target = locate(target);
        let read = self.finder.read(&self.client, namespace, &target);
        Ok(Size::from(&self.scale_reads.run(namespace, read).await?))
    }

    /// The plural name under which the kind of `object` is served.
    pub async fn plural(&self, namespace: &str, object: &TargetRef) -> Result<String, scale::Error> {
        let collection = self.finder.collection(&self.client, namespace, object).await?;
        Ok(collection.url_path.rsplit('/').next().unwrap_or_default().to_owned())
    }

    /// Fails while [`Self::pods`] may miss some pods, because a watch that it reads is behind.
    pub fn check_pods(&self) -> Result<(), Stale> {
        self.cache.check([Kind::Pod, Kind::Workload("ReplicaSet")])
    }

    /// The target's pods.
    pub fn pods(&self, namespace: &str, target: &Reference, selector: &Selector) -> Vec<Arc<Pod>> {
        pods(self.cache.read().space(namespace), target, selector)
    }

    /// Sets the target's replicas, if they still are `from`. Returns whether they were.
    pub async fn resize(&self, namespace: &str, target: &Reference, from: i32, to: i32) -> Result<bool> {
        let collection = self.finder.collection(&self.client, namespace, &locate(target)).await?;
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        // Noted before the call, since a write can succeed even if its answer is lost or the caller stops waiting.
        self.note_write(namespace, target);
        for attempt in 1.. {
            let read = collection.get_subresource("scale", &target.name)?;
            let mut scale: Scale = self.client.request(read).await.map_err(explain)?;
            if scale.spec.get_or_insert_default().replicas.replace(to).unwrap_or(0) != from {
                return Ok(false);
            }
            let write = collection.replace_subresource("scale", &target.name, &params, serde_json::to_vec(&scale)?)?;
            match self.client.request::<Scale>(write).await {
                Ok(_) => break,
                Err(error) => ensure!(status_code(&error) == Some(409) && attempt < WRITE_ATTEMPTS, explain(error)),
            }
        }
        self.note_write(namespace, target);
        Ok(true)
    }

    fn note_write(&self, namespace: &str, target: &Reference) {
        let mut written = lock(&self.written);
        written.retain(|_, at| at.elapsed() < LONGEST_WATCH_DELAY);
        written.insert((namespace.to_owned(), owner(target)), Instant::now());
    }
}

/// The pods that the target owns, even if other pods have the same labels.
///
/// If it seems to own none, its selector decides. A custom kind may own pods through kinds that are not watched, so it
/// gets every pod that matches. A built-in kind gets only those that have no owner.
fn pods(space: &NamespaceIndex, target: &Reference, selector: &Selector) -> Vec<Arc<Pod>> {
    let selected = |pod: &&Arc<Pod>| selector.matches(&pod.meta.labels);
    let owned: Vec<_> = space.pods_of(&owner(target)).into_iter().filter(selected).cloned().collect();
    if !owned.is_empty() {
        return owned;
    }
    let opaque = !locate(target).is_built_in();
    space.pods().filter(selected).filter(|pod| opaque || pod.meta.owner.is_none()).cloned().collect()
}
