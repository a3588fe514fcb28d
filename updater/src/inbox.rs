//! What the watches tell the updater: which VPAs to plan again.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use podfit_api::annotations::WRITTEN_ON_VPAS;
use podfit_cluster::{Change, Kind, World};
use podfit_sizing::updater::Event;
use podfit_world::VpaKey;
use tokio::sync::Notify;

#[derive(Default)]
struct News {
    /// The VPAs that changed, or whose pods did.
    vpas: HashSet<VpaKey>,
    /// The namespaces in which a PDB, a quota, a LimitRange or a workload changed.
    namespaces: HashSet<Box<str>>,
    removed_annotations: HashSet<(VpaKey, &'static str)>,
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
    pub fn take(&self) -> Vec<Event> {
        let news = self.news().replace(News::default()).unwrap_or_default();
        let removals = news.removed_annotations.into_iter().map(|(vpa, key)| Event::AnnotationRemoved(vpa, key));
        let vpas = news.vpas.into_iter().map(Event::VpaChanged);
        removals.chain(vpas).chain(news.namespaces.into_iter().map(Event::NamespaceChanged)).collect()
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
                let vpa = new.as_ref().or(old.as_ref()).and_then(|pod| world.space(&pod.meta.namespace).vpa_for(pod));
                self.vpas.extend(vpa.map(|vpa| VpaKey::from(&**vpa)));
            }
            Change::Vpa { old, new } => {
                self.vpas.extend(new.as_deref().or(old.as_deref()).map(VpaKey::from));
                let Some((old, new)) = old.as_deref().zip(new.as_deref()) else { return };
                let removed =
                    WRITTEN_ON_VPAS.iter().filter(|key| old.annotation(key).is_some() && new.annotation(key).is_none());
                self.removed_annotations.extend(removed.map(|key| (new.into(), *key)));
            }
            Change::Other { kind: Kind::Node | Kind::Storage(_), .. } => {}
            Change::Other { namespace, .. } => drop(self.namespaces.insert(namespace.clone())),
        }
    }
}
