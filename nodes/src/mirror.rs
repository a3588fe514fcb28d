//! The workload cluster, as its watches show it.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use podfit_api::annotations::NEEDS_ROOM;
use podfit_cluster::watch::{Event, Need, Source, Watch};
use podfit_cluster::{Cache, Change, Kind, Runtime, Stale};
use podfit_node_groups::Cluster;
use tokio::sync::Notify;

#[derive(Clone)]
pub struct Mirror {
    cluster: Arc<RwLock<Cluster>>,
    watches: Arc<[Watch]>,
    needs_room: Arc<Notify>,
}

fn watched_kinds() -> impl Iterator<Item = Kind> {
    use Kind::*;
    Kind::pods_and_owners().chain([Vpa, Node, Namespace, LimitRange, Quota, Pdb]).chain(Kind::storage())
}

impl Mirror {
    pub fn start(runtime: &Runtime) -> Self {
        let (cluster, needs_room) = (Arc::<RwLock<Cluster>>::default(), Arc::<Notify>::default());
        let watches = watched_kinds().map(|kind| {
            let (cluster, needs_room) = (cluster.clone(), needs_room.clone());
            let source = Source { optional: kind == Kind::Vpa, ..Cache::source(kind, None) };
            source.start(runtime, Need::Required, move |event| {
                if take_in(&mut cluster.write().unwrap_or_else(PoisonError::into_inner), kind, event) {
                    needs_room.notify_one();
                }
            })
        });
        Self { watches: watches.collect(), cluster, needs_room }
    }

    /// Watches wait while this is held, so never hold it across an `await`.
    pub fn read(&self) -> RwLockReadGuard<'_, Cluster> {
        self.cluster.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn listed(&self) {
        futures::future::join_all(self.watches.iter().map(Watch::listed)).await;
    }

    /// A drain depends on every kind, and so does the answer to whether a pod would fit.
    pub fn check(&self) -> Result<(), Stale> {
        self.watches.iter().try_for_each(Watch::check)
    }

    /// Waits until a pod turns unschedulable, or the updater asks for room.
    pub async fn room_needed(&self) {
        self.needs_room.notified().await;
    }
}

/// Returns whether something now needs room.
fn take_in(cluster: &mut Cluster, kind: Kind, event: Event<'_>) -> bool {
    let remove = |cluster: &mut Cluster, namespace: &str, name: &str| {
        cluster.remove(kind, if kind == Kind::Namespace { name } else { namespace }, name);
    };
    match event {
        Event::Apply(raw) => match cluster.apply(kind, raw.json()) {
            Ok(change) => return needs_room(&change),
            // Its last readable state stays, since a node on which a pod is missed could be taken for empty.
            Err(cause) => {
                tracing::warn!("{} {}/{} cannot be read: {cause}", kind.names().0, raw.namespace(), raw.name())
            }
        },
        Event::Delete(raw) => remove(cluster, raw.namespace(), raw.name()),
        Event::Listed(listed) => {
            let keys = cluster.world.keys(kind).map(|(own, name)| (if kind.is_namespaced() { own } else { "" }, name));
            let gone = keys.filter(|(namespace, name)| !listed.contains(namespace, name));
            for (namespace, name) in gone.map(|(own, name)| (own.to_owned(), name.to_owned())).collect::<Vec<_>>() {
                remove(cluster, &namespace, &name);
            }
        }
        Event::Interrupted => {}
    }
    false
}

fn needs_room(change: &Change) -> bool {
    match change {
        Change::Pod { old, new: Some(new) } => {
            new.unschedulable.is_some() && old.as_ref().is_none_or(|old| old.unschedulable.is_none())
        }
        Change::Vpa { old, new: Some(new) } => {
            let need = new.annotation(NEEDS_ROOM);
            need.is_some() && need != old.as_ref().and_then(|old| old.annotation(NEEDS_ROOM))
        }
        _ => false,
    }
}
