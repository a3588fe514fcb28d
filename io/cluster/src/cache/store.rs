//! The world behind its lock, and how what the API server reports changes it.

use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use podfit_api::need::OFFER_CONFIG_MAP;
use podfit_api::slim::{Owner, Workload};
use podfit_world::{Change, Kind, Object, World};
use tokio::sync::Notify;

use crate::flags::Scope;
use crate::watch::{Event, Listed, Raw};
use crate::{offer, scale};

pub type Observer = dyn Fn(&World, &Change) + Send + Sync;

pub struct Store {
    world: RwLock<World>,
    scope: Scope,
    /// Whether objects keep the fields that only scheduling needs.
    detailed: bool,
    observer: Box<Observer>,
    /// A VPA names a custom target whose scale has not been read.
    pub new_target: Notify,
}

impl Store {
    pub fn new(world: World, scope: Scope, detailed: bool, observer: Box<Observer>) -> Self {
        Self { world: RwLock::new(world), scope, detailed, observer, new_target: Notify::new() }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, World> {
        self.world.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, World> {
        self.world.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn handle(&self, kind: Kind, event: Event<'_>) {
        match event {
            Event::Apply(raw) => self.apply(kind, raw),
            Event::Delete(raw) => {
                if kind == Kind::Pod {
                    self.apply(kind, raw);
                }
                self.remove(kind, raw.namespace(), raw.name());
            }
            Event::Listed(listed) => self.remove_all_but(kind, listed),
            Event::Interrupted => {}
        }
    }

    pub fn handle_offer(&self, namespace: &str, event: Event<'_>) {
        let offer = match event {
            Event::Apply(raw) => offer::read(raw),
            Event::Delete(_) => None,
            Event::Listed(listed) if !listed.contains(namespace, OFFER_CONFIG_MAP) => None,
            // The last offer stays in force until it expires.
            Event::Listed(_) | Event::Interrupted => return,
        };
        self.write().set_offer(offer);
    }

    fn remove_all_but(&self, kind: Kind, listed: &Listed) {
        let world = self.read();
        let keys = world.keys(kind).map(|(namespace, name)| (if kind.is_namespaced() { namespace } else { "" }, name));
        let gone = keys.filter(|(namespace, name)| !listed.contains(namespace, name));
        let gone: Vec<(String, String)> = gone.map(|(namespace, name)| (namespace.into(), name.into())).collect();
        drop(world);
        for (namespace, name) in gone {
            self.remove(kind, &namespace, &name);
        }
    }

    fn apply(&self, kind: Kind, raw: &Raw) {
        // Pods of an ignored namespace still take up room on nodes.
        if kind == Kind::Vpa && !self.scope.contains(raw.namespace()) {
            return;
        }
        let (namespace, name) = (raw.namespace(), raw.name());
        let parse = if self.detailed { Object::parse_detailed } else { Object::parse };
        let object = match parse(kind, raw.json()) {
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
            && world.space(vpa.ns()).scale(&Owner::from(&vpa.spec.target_ref)).is_none()
        {
            self.new_target.notify_one();
        }
        (self.observer)(&world, &change);
    }

    fn remove(&self, kind: Kind, namespace: &str, name: &str) {
        let mut world = self.write();
        if let Some(change) = world.remove(kind, if kind == Kind::Namespace { name } else { namespace }, name) {
            (self.observer)(&world, &change);
        }
    }

    pub fn set_scale(&self, namespace: &str, target: &Owner, scale: Result<Workload, scale::Error>) {
        let mut world = self.write();
        let keep_last =
            scale.as_ref().is_err_and(scale::Error::is_transient) && world.space(namespace).workload(target).is_some();
        if !keep_last && world.set_scale(namespace, target, scale.map_err(|error| error.to_string())) {
            for vpa in world.space(namespace).vpas_targeting(target) {
                (self.observer)(&world, &Change::Vpa { old: Some(vpa.clone()), new: Some(vpa.clone()) });
            }
        }
    }
}
