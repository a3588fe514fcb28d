//! A [`World`] that watches keep current.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::Client;
use podfit_api::slim::Owner;
use podfit_api::vpa::TargetRef;
use podfit_world::{Change, Kind, Object, World};
use tokio::sync::{Notify, watch};

use crate::flags::Scope;
use crate::watch::{Event, LONGEST_RETRY, Raw, Source};
use crate::{Gate, Runtime, scale};

/// How often the `/scale` of each custom target is read. It cannot be watched.
const SCALE_INTERVAL: Duration = Duration::from_secs(30);

type Observer = dyn Fn(&World, &Change) + Send + Sync;

#[derive(Clone)]
pub struct Cache(Arc<Shared>);

struct Shared {
    world: RwLock<World>,
    scope: Scope,
    observer: Box<Observer>,
    /// The kinds whose first list is not complete yet.
    unlisted: watch::Sender<Vec<Kind>>,
    /// Whether those lists are complete and every custom target has been asked for its scale.
    synced: watch::Sender<bool>,
    /// When a watch last failed, or brought part of a relist.
    interrupted: Mutex<Option<Instant>>,
    new_target: Notify,
}

impl Cache {
    /// Watches these kinds within the scope. After each change it calls `observer`, which must be quick and must not use
    /// the cache itself. A deleted pod is first applied in its last state, and then removed.
    pub fn start(
        runtime: &Runtime,
        scope: &Scope,
        kinds: impl IntoIterator<Item = Kind>,
        observer: impl Fn(&World, &Change) + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        scope.check()?;
        let kinds: Vec<_> = kinds.into_iter().collect();
        let cache = Self(Arc::new(Shared {
            world: RwLock::default(),
            scope: scope.clone(),
            observer: Box::new(observer),
            unlisted: watch::Sender::new(kinds.clone()),
            synced: watch::Sender::new(false),
            interrupted: Mutex::default(),
            new_target: Notify::new(),
        }));
        let gate = runtime.health.gate("filling the caches");
        for kind in kinds {
            let cache = cache.clone();
            Self::source(kind, scope.only()).watch(runtime, move |event| cache.handle(kind, event));
        }
        tokio::spawn(cache.clone().follow_scales(runtime.client.clone(), gate));
        Ok(cache)
    }

    /// Where objects of a kind come from.
    pub fn source(kind: Kind, namespace: Option<&str>) -> Source {
        let source = Source::new(kind.names(), namespace.filter(|_| kind.is_namespaced()));
        Source { optional: kind == Kind::ScaledObject, ..source }
    }

    /// The world as it stands. Watches wait while this is held, so never hold it across an `await`.
    pub fn read(&self) -> RwLockReadGuard<'_, World> {
        self.0.world.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until every kind has been listed once.
    pub async fn synced(&self) {
        // The sender lives in `self`.
        let _ = self.0.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub fn is_synced(&self) -> bool {
        *self.0.synced.borrow()
    }

    /// Whether the world can be trusted for a disruption. A watch that works again says nothing, so this asks that none
    /// has failed for longer than the longest wait between its retries.
    pub fn is_current(&self) -> bool {
        self.is_synced() && self.interrupted().is_none_or(|at| at.elapsed() > LONGEST_RETRY + Duration::from_secs(2))
    }

    fn interrupted(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.interrupted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, World> {
        self.0.world.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn handle(&self, kind: Kind, event: Event<'_>) {
        match event {
            Event::Apply(raw) => self.apply(kind, raw),
            Event::Delete(raw) => {
                if kind == Kind::Pod {
                    self.apply(kind, raw);
                }
                self.remove(kind, raw.namespace(), raw.name());
            }
            Event::Listed(listed) => {
                let world = self.read();
                let keys = world.keys(kind).map(|(ns, name)| (if kind.is_namespaced() { ns } else { "" }, name));
                let gone = keys.filter(|(namespace, name)| !listed.contains(namespace, name));
                let gone: Vec<(String, String)> =
                    gone.map(|(namespace, name)| (namespace.into(), name.into())).collect();
                drop(world);
                gone.iter().for_each(|(namespace, name)| self.remove(kind, namespace, name));
                self.0.unlisted.send_modify(|kinds| kinds.retain(|other| *other != kind));
            }
            Event::Interrupted if self.is_synced() => *self.interrupted() = Some(Instant::now()),
            Event::Interrupted => {}
        }
    }

    fn apply(&self, kind: Kind, raw: &Raw) {
        // Pods of an ignored namespace still take up room on nodes.
        if kind == Kind::Vpa && !self.0.scope.contains(raw.namespace()) {
            return;
        }
        let (namespace, name) = (raw.namespace(), raw.name());
        let object = match Object::parse(kind, raw.json()) {
            Ok(object) => object,
            Err(cause) => {
                tracing::warn!("{} {namespace}/{name} cannot be read and is left out: {cause}", kind.names().0);
                return self.remove(kind, namespace, name);
            }
        };
        if let Object::UnreadableVpa(_, cause) = &object {
            tracing::warn!("VPA {namespace}/{name} cannot be read and is left alone until it is corrected: {cause}");
        }
        let mut world = self.write();
        let change = world.apply(object);
        if let Change::Vpa { new: Some(vpa), .. } = &change
            && !vpa.spec.target_ref.is_built_in()
        {
            self.0.new_target.notify_one();
        }
        (self.0.observer)(&world, &change);
    }

    fn remove(&self, kind: Kind, namespace: &str, name: &str) {
        let mut world = self.write();
        if let Some(change) = world.remove(kind, if kind == Kind::Namespace { name } else { namespace }, name) {
            (self.0.observer)(&world, &change);
        }
    }

    /// Reads the scale of a new custom target at once, and of every one at an interval.
    async fn follow_scales(self, client: Client, gate: Gate) {
        // The sender lives in `self`.
        let _ = self.0.unlisted.subscribe().wait_for(Vec::is_empty).await;
        let mut ticks = tokio::time::interval(SCALE_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let finder = scale::Finder::default();
        loop {
            let all = tokio::select! { biased; _ = ticks.tick() => true, () = self.0.new_target.notified() => false };
            let reads = self.custom_targets(all).into_iter().map(|((namespace, owner), target)| {
                let (finder, client) = (&finder, &client);
                async move { (finder.read(client, &namespace, &target).await, namespace, owner) }
            });
            let mut reads = futures::stream::iter(reads).buffer_unordered(8);
            while let Some((scale, namespace, owner)) = reads.next().await {
                self.set_scale(&namespace, &owner, scale);
            }
            gate.open();
            self.0.synced.send_replace(true);
        }
    }

    fn custom_targets(&self, all: bool) -> BTreeMap<(String, Owner), TargetRef> {
        let world = self.read();
        let custom = world.vpas().filter(|vpa| !vpa.spec.target_ref.is_built_in());
        let targets =
            custom.map(|vpa| ((vpa.ns().to_owned(), Owner::from(&vpa.spec.target_ref)), vpa.spec.target_ref.clone()));
        targets.filter(|((namespace, owner), _)| all || world.space(namespace).scale(owner).is_none()).collect()
    }

    fn set_scale(&self, namespace: &str, target: &Owner, scale: Result<podfit_api::slim::Workload, scale::Error>) {
        let mut world = self.write();
        let keep_last =
            scale.as_ref().is_err_and(scale::Error::is_transient) && world.space(namespace).workload(target).is_some();
        if !keep_last && world.set_scale(namespace, target, scale.map_err(|error| error.to_string())) {
            for vpa in world.space(namespace).vpas_targeting(target) {
                (self.0.observer)(&world, &Change::Vpa { old: Some(vpa.clone()), new: Some(vpa.clone()) });
            }
        }
    }
}
