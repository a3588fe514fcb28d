//! What the watches tell the loops, between passes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::{Amount, Resource};
use podfit_cluster::flags::Scope;
use podfit_cluster::watch::{Event, Raw, Source};
use podfit_cluster::{Cache, Change, Kind, Runtime, World, cause};
use podfit_model::{Cause, Kill};
use serde::Deserialize;
use tokio::sync::Notify;

use podfit_advice::Key;
use podfit_advice::onboarding::is_labelled;

/// A pod that lost a container to memory. It is kept here, since it may be gone from the cache by the time it is read.
pub struct KilledPod {
    pub pod: Arc<Pod>,
    /// The containers that the kubelet blamed for evicting it. Other kills show in the pod's status.
    pub evicted: Vec<(String, Kill)>,
}

#[derive(Default)]
pub struct Signals {
    /// `None` on a standby, which keeps nothing.
    pending: Mutex<Option<Pending>>,
    edited: Notify,
    killed: Notify,
    namespace_changed: Notify,
}

#[derive(Default)]
struct Pending {
    edits: BTreeSet<Key>,
    kills: BTreeMap<Key, Vec<KilledPod>>,
    namespaces: BTreeSet<Box<str>>,
}

impl Signals {
    pub fn listen(&self, on: bool) {
        *self.pending() = on.then(Pending::default);
    }

    /// Waits for VPAs that are new, or whose settings have changed.
    pub async fn edits(&self) -> Vec<Key> {
        self.edited.notified().await;
        self.pending().iter_mut().flat_map(|pending| std::mem::take(&mut pending.edits)).collect()
    }

    /// Waits for kills, by VPA.
    pub async fn kills(&self) -> Vec<(Key, Vec<KilledPod>)> {
        self.killed.notified().await;
        self.pending().iter_mut().flat_map(|pending| std::mem::take(&mut pending.kills)).collect()
    }

    /// Waits for namespaces in which the generated VPAs may have to change.
    pub async fn namespaces(&self) -> Vec<Box<str>> {
        self.namespace_changed.notified().await;
        self.pending().iter_mut().flat_map(|pending| std::mem::take(&mut pending.namespaces)).collect()
    }

    fn note_namespace(&self, world: &World, change: &Change) {
        let namespace = match change {
            Change::Other { kind: Kind::Namespace, name, .. } => &**name,
            Change::Other { kind: Kind::Workload(_), namespace, .. } if is_labelled(world.space(namespace)) => {
                namespace
            }
            Change::Vpa { old: Some(vpa), new: None } | Change::Vpa { old: None, new: Some(vpa) } => vpa.ns(),
            _ => return,
        };
        if let Some(pending) = self.pending().as_mut() {
            pending.namespaces.insert(namespace.into());
            self.namespace_changed.notify_one();
        }
    }

    /// For [`Cache::watch`].
    pub fn observer(self: Arc<Self>) -> impl Fn(&World, &Change) + Send + Sync {
        move |world, change| {
            self.note_namespace(world, change);
            self.note_kill_or_edit(world, change);
        }
    }

    fn note_kill_or_edit(&self, world: &World, change: &Change) {
        match change {
            Change::Pod { old, new: Some(pod) } => {
                let killed_at = |pod: &Pod, name: &str| Some(pod.container(name)?.oom_kill.as_ref()?.at);
                let is_news = |name| killed_at(pod, name) > old.as_ref().and_then(|old| killed_at(old, name));
                if pod.long_running().any(|container| container.oom_kill.is_some() && is_news(&container.name)) {
                    self.report(world, pod, &[]);
                }
            }
            Change::Vpa { old, new: Some(vpa) } => {
                let is_edit = old.as_ref().is_none_or(|old| {
                    // The same object stands for news of its custom target.
                    Arc::ptr_eq(old, vpa)
                        || (&old.metadata.uid, &old.spec) != (&vpa.metadata.uid, &vpa.spec)
                        || old.tuning() != vpa.tuning()
                });
                if let Some(pending) = self.pending().as_mut().filter(|_| is_edit) {
                    pending.edits.insert(Key::of(vpa));
                    self.edited.notify_one();
                }
            }
            _ => {}
        }
    }

    /// Watches for pods that a kubelet evicted because their node was short of memory.
    pub fn watch_evictions(self: Arc<Self>, runtime: &Runtime, scope: &Scope, cache: Cache) {
        evictions(scope).watch(runtime, move |event| {
            if let Event::Apply(raw) = event {
                self.report_eviction(&cache.read(), raw);
            }
        });
    }

    /// Reports the evictions that came while nobody listened. A pod's status does not show them as it shows other kills.
    pub async fn recall_evictions(&self, runtime: &Runtime, scope: &Scope, cache: &Cache) {
        if let Err(error) = evictions(scope).list(&runtime.urgent, |raw| self.report_eviction(&cache.read(), raw)).await
        {
            tracing::warn!("cannot list events, so earlier evictions for memory are not counted: {}", cause(&error));
        }
    }

    fn report_eviction(&self, world: &World, raw: &Raw) {
        let Ok(eviction) = raw.parse::<Eviction>() else { return };
        let pod = world.space(raw.namespace()).pod(&eviction.involved_object.name);
        if let Some(pod) = pod.filter(|pod| pod.meta.created <= eviction.metadata.creation_timestamp) {
            self.report(world, pod, &eviction.kills(pod));
        }
    }

    fn report(&self, world: &World, pod: &Arc<Pod>, evicted: &[(String, Kill)]) {
        let mut pending = self.pending();
        let Some(pending) = pending.as_mut() else { return };
        for vpa in world.space(&pod.meta.namespace).vpas_for(pod) {
            pending
                .kills
                .entry(Key::of(vpa))
                .or_default()
                .push(KilledPod { pod: pod.clone(), evicted: evicted.to_vec() });
            self.killed.notify_one();
        }
    }

    fn pending(&self) -> MutexGuard<'_, Option<Pending>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn evictions(scope: &Scope) -> Source {
    Source { fields: Some("reason=Evicted".into()), ..Source::new(("Event", "v1", "events"), scope.only()) }
}

/// The kubelet's event for a pod that it evicted.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Eviction {
    metadata: EvictionMeta,
    involved_object: podfit_api::slim::Owner,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EvictionMeta {
    creation_timestamp: Timestamp,
    annotations: Blame,
}

/// Lists separated by commas, with an entry for each container that used more than it requested.
#[derive(Deserialize)]
struct Blame {
    offending_containers: String,
    offending_containers_usage: String,
    /// The kubelet writes this once, for all of them.
    starved_resource: String,
}

impl Eviction {
    fn kills(&self, pod: &Pod) -> Vec<(String, Kill)> {
        let EvictionMeta { creation_timestamp, annotations: blame } = &self.metadata;
        let entries = blame.offending_containers.split(',').zip(blame.offending_containers_usage.split(','));
        let for_memory =
            entries.zip(blame.starved_resource.split(',').cycle()).filter(|(_, starved)| *starved == "memory");
        let kill = |((name, usage), _): ((&str, &str), _)| {
            let request = Resource::Memory.whole(pod.container(name)?.current().request(Resource::Memory));
            let cause = Cause::Node { usage: Resource::Memory.whole(usage.parse::<Amount>().ok()?) };
            Some((name.into(), Kill { at: creation_timestamp.as_second(), request, cause }))
        };
        for_memory.filter_map(kill).collect()
    }
}
