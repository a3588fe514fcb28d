//! The workloads that autoscalers scale: their replicas, their pods, and the one write that changes them.
//!
//! Built-in workloads are read from the watch cache, so a steady autoscaler costs no call for its target. A write
//! always reads `/scale` first, and is dropped if the count is no longer the one that was judged.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::autoscaling::v2::CrossVersionObjectReference as Reference;
use kube::api::PostParams;
use podfit_api::Selector;
use podfit_api::slim::{Owner, Pod, Workload};
use podfit_api::vpa::TargetRef;
use podfit_cluster::scale::{self, Finder};
use podfit_cluster::{Cache, Kind, NamespaceIndex, status_code};

use crate::request::{MANAGER, explain};
use crate::turnstile::Turnstile;

/// The built-in kinds that have a `/scale`.
pub const SCALABLE: [&str; 4] = ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"];

const WRITE_ATTEMPTS: usize = 5;

/// Reads and writes targets.
pub struct Targets {
    /// Pods and built-in workloads.
    pub cache: Cache,
    /// Remembers where kinds are served.
    pub finder: Finder,
    /// For `/scale`.
    pub client: kube::Client,
    /// For reads of `/scale`.
    pub turnstile: Turnstile,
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
    Owner::new(&reference.kind, &reference.name)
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
    /// The target's scale, from the cache if that can be trusted.
    pub async fn size(&self, namespace: &str, target: &Reference) -> Result<Size, scale::Error> {
        let watched = locate(target).is_built_in() && self.cache.is_current();
        match watched.then(|| self.cache.read().space(namespace).workload(&owner(target)).map(Size::from)).flatten() {
            Some(size) => Ok(size),
            None => self.live_size(namespace, target).await,
        }
    }

    /// The target's scale, from the API server.
    pub async fn live_size(&self, namespace: &str, target: &Reference) -> Result<Size, scale::Error> {
        Ok(Size::from(&self.turnstile.pass(self.finder.read(&self.client, namespace, &locate(target))).await?))
    }

    /// The target's pods.
    pub fn pods(&self, namespace: &str, target: &Reference, selector: &Selector) -> Vec<Arc<Pod>> {
        pods(self.cache.read().space(namespace), target, selector)
    }

    /// Sets the target's replicas, if they still are `from`. Returns whether they were.
    pub async fn resize(&self, namespace: &str, target: &Reference, from: i32, to: i32) -> Result<bool> {
        let collection = self.finder.collection(&self.client, namespace, &locate(target)).await?;
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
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
        Ok(true)
    }
}

/// The pods that the target owns, whatever others share their labels. A target that is seen to own none has its
/// selector's: any, if it is of a custom kind whose insides are hidden, or else those that nobody owns.
fn pods(space: &NamespaceIndex, target: &Reference, selector: &Selector) -> Vec<Arc<Pod>> {
    let selected = |pod: &&Arc<Pod>| selector.matches(&pod.meta.labels);
    let owned: Vec<_> = space.pods_of(&owner(target)).into_iter().filter(selected).cloned().collect();
    if !owned.is_empty() {
        return owned;
    }
    let opaque = !locate(target).is_built_in();
    space.pods().filter(selected).filter(|pod| opaque || pod.meta.owner.is_none()).cloned().collect()
}
