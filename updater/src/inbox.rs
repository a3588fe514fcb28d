//! What the watches tell the updater: which VPAs to plan again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kube::ResourceExt;
use podfit_api::annotations::UPDATER_STATE;
use podfit_api::vpa::Vpa;
use podfit_cluster::{Change, Kind, World};
use tokio::sync::Notify;

/// A VPA's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl From<&Vpa> for Key {
    fn from(vpa: &Vpa) -> Self {
        Self { namespace: vpa.ns().into(), name: vpa.name().into() }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Default)]
pub struct News {
    /// The VPAs that changed, or whose pods did.
    pub vpas: HashSet<Key>,
    /// The namespaces in which a PDB, a quota, a LimitRange or a workload changed.
    pub namespaces: HashSet<Box<str>>,
    /// The VPAs from which the updater's annotation was removed.
    pub pardoned: HashSet<Key>,
}

/// Collects news while it is open, which a standby's never is.
#[derive(Clone, Default)]
pub struct Inbox(Arc<(Mutex<Option<News>>, Notify)>);

impl Inbox {
    pub fn observer(&self) -> impl Fn(&World, &Change) + use<> {
        let inbox = self.clone();
        move |world, change| {
            if let Some(news) = &mut *inbox.news() {
                news.add(world, change);
                inbox.0.1.notify_one();
            }
        }
    }

    /// Opens it, and takes what has come.
    pub fn take(&self) -> News {
        self.news().replace(News::default()).unwrap_or_default()
    }

    pub fn close(&self) {
        *self.news() = None;
    }

    pub async fn arrival(&self) {
        self.0.1.notified().await;
    }

    fn news(&self) -> MutexGuard<'_, Option<News>> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl News {
    fn add(&mut self, world: &World, change: &Change) {
        match change {
            Change::Pod { old, new } => {
                let pod = new.as_ref().or(old.as_ref());
                self.vpas.extend(
                    pod.and_then(|pod| world.space(&pod.meta.namespace).vpa_for(pod)).map(|vpa| Key::from(&**vpa)),
                );
            }
            Change::Vpa { old, new } => {
                let has_state = |vpa: &Option<Arc<Vpa>>| {
                    vpa.as_ref().is_some_and(|vpa| vpa.annotations().contains_key(UPDATER_STATE))
                };
                let key = new.as_deref().or(old.as_deref()).map(Key::from);
                self.pardoned.extend(key.clone().filter(|_| has_state(old) && !has_state(new)));
                self.vpas.extend(key);
            }
            Change::Other { kind: Kind::Node, .. } => {}
            Change::Other { namespace, .. } => drop(self.namespaces.insert(namespace.clone())),
        }
    }
}
