//! A [`World`] that watches keep current, and which of its kinds can be trusted.

mod scales;
mod store;

use std::sync::{Arc, RwLockReadGuard};
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use podfit_world::{Change, Kind, PodMemory, World};
use tokio::sync::watch;

use self::store::{Observer, Store};
use crate::flags::Scope;
use crate::offer;
use crate::runtime::Runtime;
use crate::watch::{Need, Source, Stale, Watch};

/// Once the required kinds are listed, the start waits at most this long for optional kinds and custom targets' scales.
/// In a healthy cluster the first decisions then have everything.
const START_GRACE: Duration = Duration::from_secs(2);

/// The kinds that a binary watches. If one is a storage kind, pods and nodes also keep what scheduling needs.
#[derive(Clone, Debug, Default)]
pub struct Kinds {
    /// The binary is not ready, and decides nothing, until these are listed.
    pub required: Vec<Kind>,
    /// The binary works without these. A decision that reads one asks [`Cache::check`] first.
    pub optional: Vec<Kind>,
    pub pod_memory: PodMemory,
}

#[derive(Clone)]
pub struct Cache {
    store: Arc<Store>,
    watches: Arc<[(Kind, Need, Watch)]>,
    synced: watch::Receiver<bool>,
}

impl Cache {
    /// Watches these kinds within the scope. After each change it calls `observer`, which must be quick and must not use
    /// the cache itself. A deleted pod is first applied in its last state, and then removed.
    pub fn watch(
        runtime: &Runtime,
        scope: &Scope,
        kinds: Kinds,
        observer: impl Fn(&World, &Change) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        Self::watch_all(runtime, scope, kinds, None, Box::new(observer))
    }

    /// The same as [`Self::watch`], for a binary that sizes pods. It also keeps [`World::offer`] current, if it knows its
    /// own namespace. Readiness does not depend on that.
    pub fn watch_with_offer(
        runtime: &Runtime,
        scope: &Scope,
        kinds: Kinds,
        observer: impl Fn(&World, &Change) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        Self::watch_all(runtime, scope, kinds, runtime.namespace.clone(), Box::new(observer))
    }

    fn watch_all(
        runtime: &Runtime,
        scope: &Scope,
        kinds: Kinds,
        offer_namespace: Option<String>,
        observer: Box<Observer>,
    ) -> anyhow::Result<Self> {
        scope.check()?;
        let gate = runtime.health.gate("filling the caches");
        let detailed = kinds.required.iter().chain(&kinds.optional).any(|kind| matches!(kind, Kind::Storage(_)));
        let store = Arc::new(Store::new(World::keeping(kinds.pod_memory), scope.clone(), detailed, observer));
        let offer = offer_namespace.map(|namespace| {
            let store = store.clone();
            offer::source(&namespace).start(runtime, Need::Optional, move |event| store.handle_offer(&namespace, event))
        });
        let required = kinds.required.into_iter().map(|kind| (kind, Need::Required));
        let optional = kinds.optional.into_iter().map(|kind| (kind, Need::Optional));
        let watches = required.chain(optional).map(|(kind, need)| {
            let store = store.clone();
            (kind, need, Self::source(kind, scope.only()).start(runtime, need, move |event| store.handle(kind, event)))
        });
        let (set_synced, synced) = watch::channel(false);
        let cache = Self { watches: watches.collect(), store, synced };

        let (this, client) = (cache.clone(), runtime.client.clone());
        runtime.spawn_critical("the reader of custom targets", async move {
            join_all(this.watches_with(Need::Required).map(Watch::listed)).await;
            let (set_idle, mut scales_read) = watch::channel(false);
            let finish_start = async {
                let rest = async {
                    join_all(this.watches_with(Need::Optional).chain(&offer).map(Watch::tried)).await;
                    let _ = scales_read.wait_for(|read| *read).await;
                };
                let _ = tokio::time::timeout(START_GRACE, rest).await;
                set_synced.send_replace(true);
                gate.open();
            };
            tokio::join!(finish_start, scales::follow(this.store.clone(), client, set_idle));
        });
        Ok(cache)
    }

    /// The same as [`Self::watch`], with every kind required.
    pub fn start(
        runtime: &Runtime,
        scope: &Scope,
        kinds: impl IntoIterator<Item = Kind>,
        observer: impl Fn(&World, &Change) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        Self::watch(runtime, scope, Kinds { required: kinds.into_iter().collect(), ..Kinds::default() }, observer)
    }

    /// Where objects of a kind come from.
    pub fn source(kind: Kind, namespace: Option<&str>) -> Source {
        let source = Source::new(kind.names(), if kind.is_namespaced() { namespace } else { None });
        Source { optional: kind == Kind::ScaledObject, ..source }
    }

    /// The world as it stands. Watches wait while this is held, so never hold it across an `await`.
    pub fn read(&self) -> RwLockReadGuard<'_, World> {
        self.store.read()
    }

    /// Waits until every required kind has been listed once.
    pub async fn synced(&self) {
        // The sender lives as long as the process.
        let _ = self.synced.clone().wait_for(|synced| *synced).await;
    }

    pub fn is_synced(&self) -> bool {
        *self.synced.borrow()
    }

    /// Whether every required kind is current.
    pub fn is_current(&self) -> bool {
        self.is_synced() && self.watches_with(Need::Required).all(Watch::is_current)
    }

    /// Those of the kinds that are out of date or have never been listed. A kind that is not watched has never been
    /// listed. This takes no lock on the world.
    pub fn stale(&self, kinds: impl IntoIterator<Item = Kind>) -> impl Iterator<Item = (Kind, Stale)> {
        kinds.into_iter().filter_map(|kind| match self.watches.iter().find(|(watched, ..)| *watched == kind) {
            Some((.., watch)) => Some((kind, watch.check().err()?)),
            None => {
                let cause = Some("this component does not watch them".into());
                Some((
                    kind,
                    Stale { resource: kind.names().2.into(), since: Timestamp::UNIX_EPOCH, listed: false, cause },
                ))
            }
        })
    }

    /// Whether a decision that reads these kinds can be made. The error is for the first of them that is stale.
    pub fn check(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<(), Stale> {
        self.stale(kinds).next().map_or(Ok(()), |(_, stale)| Err(stale))
    }

    fn watches_with(&self, need: Need) -> impl Iterator<Item = &Watch> {
        self.watches.iter().filter(move |(_, other, _)| *other == need).map(|(.., watch)| watch)
    }
}
