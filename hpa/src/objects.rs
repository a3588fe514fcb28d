//! The watched objects of one kind, and a task for each.
//!
//! A task holds a [`Handle`], which always shows the object's latest state. It is woken early only when the user has
//! changed something, so its own status writes never drive it.

use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::FutureExt;
use kube::api::ObjectMeta;
use podfit_api::slim::Owner;
use podfit_cluster::Runtime;
use podfit_cluster::flags::Scope;
use podfit_cluster::watch::{Event, Raw, Source};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::lock;

/// How long a task that panicked rests before it starts again.
const RESTART_AFTER: Duration = Duration::from_secs(15);

/// An object as it is kept.
pub trait Watched: Send + Sync + 'static {
    /// Its metadata.
    fn meta(&self) -> &ObjectMeta;
    /// The workload that it scales.
    fn target(&self) -> Option<Owner>;
    /// Whether the user asks the same of it as of `other`.
    fn has_intent_of(&self, other: &Self) -> bool;

    /// Its name.
    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    /// Its namespace.
    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }
}

/// One object, for its task.
pub struct Handle<T>(watch::Receiver<Arc<T>>);

/// Why a task woke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// Its time came.
    Due,
    /// The user changed the object.
    Edited,
}

impl<T> Handle<T> {
    /// The latest state.
    pub fn get(&self) -> Arc<T> {
        self.0.borrow().clone()
    }

    /// Whether the user has changed or deleted the object since the last sleep.
    pub fn is_outdated(&self) -> bool {
        self.0.has_changed().unwrap_or(true)
    }

    /// Runs `work`, but drops it as soon as the object is outdated.
    pub async fn unless_outdated<R>(&self, work: impl Future<Output = R>) -> Option<R> {
        let mut edits = self.0.clone();
        tokio::select! { biased; _ = edits.changed() => None, result = work => Some(result) }
    }

    /// Sleeps until `deadline` or an edit. `None` means that the object is gone.
    pub async fn sleep_until(&mut self, deadline: Instant) -> Option<Wake> {
        match tokio::time::timeout_at(deadline, self.0.changed()).await {
            Ok(changed) => changed.ok().map(|()| Wake::Edited),
            Err(_) => Some(Wake::Due),
        }
    }
}

/// The objects of one kind.
pub struct Objects<T> {
    index: Mutex<Index<T>>,
    listed: watch::Sender<bool>,
}

struct Index<T> {
    by_name: HashMap<(String, String), watch::Sender<Arc<T>>>,
    names_by_target: HashMap<(String, Owner), BTreeSet<String>>,
    /// Where new objects go while tasks are wanted.
    arrivals: Option<mpsc::UnboundedSender<watch::Receiver<Arc<T>>>>,
}

impl<T: Watched> Objects<T> {
    /// Watches `source` within `scope`. `read` gets each object's JSON, and what was kept under its name before.
    pub fn watch(
        runtime: &Runtime,
        source: Source,
        scope: Scope,
        read: impl Fn(&Raw, Option<&T>) -> serde_json::Result<T> + Send + 'static,
    ) -> Arc<Self> {
        let index = Index { by_name: HashMap::new(), names_by_target: HashMap::new(), arrivals: None };
        let objects = Arc::new(Self { index: Mutex::new(index), listed: watch::Sender::new(false) });
        let (shared, kind) = (objects.clone(), source.resource.kind.clone());
        source.watch(runtime, move |event| match event {
            Event::Apply(raw) if scope.contains(raw.namespace()) => {
                let (namespace, name) = (raw.namespace(), raw.name());
                match read(raw, shared.get(namespace, name).as_deref()) {
                    Ok(object) => lock(&shared.index).apply(object),
                    Err(cause) => {
                        tracing::warn!("{kind} {namespace}/{name} cannot be read and is left alone: {cause}");
                        lock(&shared.index).remove(&key(namespace, name));
                    }
                }
            }
            Event::Delete(raw) => lock(&shared.index).remove(&key(raw.namespace(), raw.name())),
            Event::Listed(listed) => {
                let mut index = lock(&shared.index);
                let gone: Vec<_> =
                    index.by_name.keys().filter(|key| !listed.contains(&key.0, &key.1)).cloned().collect();
                gone.iter().for_each(|key| index.remove(key));
                shared.listed.send_replace(true);
            }
            Event::Apply(_) | Event::Interrupted => {}
        });
        objects
    }

    /// Waits for the first complete list.
    pub async fn listed(&self) {
        // The sender lives in `self`.
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// The object of this name.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        lock(&self.index).by_name.get(&key(namespace, name)).map(|object| object.borrow().clone())
    }

    /// The objects that scale `target`, by name.
    pub fn targeting(&self, namespace: &str, target: Owner) -> Vec<Arc<T>> {
        let names = lock(&self.index).names_by_target.get(&(namespace.to_owned(), target)).cloned();
        names.iter().flatten().filter_map(|name| self.get(namespace, name)).collect()
    }

    /// Runs `task` for every object, present or future. Dropping the future ends them all.
    pub async fn supervise<F>(&self, task: impl Fn(Handle<T>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        self.listed().await;
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        {
            let mut index = lock(&self.index);
            index.by_name.values().for_each(|object| drop(arrivals.send(object.subscribe())));
            index.arrivals = Some(arrivals);
        }
        let mut tasks = JoinSet::new();
        while let Some(object) = arrived.recv().await {
            while tasks.try_join_next().is_some() {}
            let task = task.clone();
            tasks.spawn(async move {
                while AssertUnwindSafe(task(Handle(object.clone()))).catch_unwind().await.is_err() {
                    tokio::time::sleep(RESTART_AFTER).await;
                    if object.has_changed().is_err() {
                        break;
                    }
                }
            });
        }
    }
}

impl<T: Watched> Index<T> {
    fn apply(&mut self, object: T) {
        let (key, object) = (key(object.namespace(), object.name()), Arc::new(object));
        // An object that was replaced, or given another target, starts afresh: its history is of another workload.
        let continues = |kept: &T| kept.meta().uid == object.meta().uid && kept.target() == object.target();
        if let Some(kept) = self.by_name.get(&key).filter(|kept| continues(&kept.borrow())) {
            kept.send_if_modified(|kept| !std::mem::replace(kept, object.clone()).has_intent_of(&object));
            return;
        }
        self.remove(&key);
        if let Some(target) = object.target() {
            self.names_by_target.entry((key.0.clone(), target)).or_default().insert(key.1.clone());
        }
        let (sender, receiver) = watch::channel(object);
        self.arrivals.take_if(|arrivals| arrivals.send(receiver).is_err());
        self.by_name.insert(key, sender);
    }

    fn remove(&mut self, key: &(String, String)) {
        let Some(target) = self.by_name.remove(key).and_then(|object| object.borrow().target()) else { return };
        let target = (key.0.clone(), target);
        if self.names_by_target.get_mut(&target).is_some_and(|names| names.remove(&key.1) && names.is_empty()) {
            self.names_by_target.remove(&target);
        }
    }
}

fn key(namespace: &str, name: &str) -> (String, String) {
    (namespace.to_owned(), name.to_owned())
}

/// Drops the metadata that is large and never read.
pub fn slim(meta: &mut ObjectMeta) {
    meta.managed_fields = None;
    if let Some(annotations) = &mut meta.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
}
