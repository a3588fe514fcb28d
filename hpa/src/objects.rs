//! The watched objects of one kind, and a task for each.
//!
//! A task holds a [`Handle`], which always shows the object's latest state. It is woken early only when the user has
//! changed something, so its own status writes never drive it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::api::ObjectMeta;
use podfit_api::slim::Owner;
use podfit_cluster::Runtime;
use podfit_cluster::flags::Scope;
use podfit_cluster::task::isolate;
use podfit_cluster::watch::{Event, Need, Raw, Source, Stale, Watch};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::locks::lock;
use crate::progress::{Progress, Tracker};

/// How long a task that panicked waits before it starts again.
const RESTART_AFTER: Duration = Duration::from_secs(15);

/// An object as it is kept.
pub trait Watched: Send + Sync + 'static {
    fn meta(&self) -> &ObjectMeta;
    /// The workload that it scales.
    fn target(&self) -> Option<Owner>;
    /// Whether the user asks the same of it as of `other`.
    fn has_intent_of(&self, other: &Self) -> bool;

    fn name(&self) -> &str {
        self.meta().name.as_deref().unwrap_or_default()
    }

    fn namespace(&self) -> &str {
        self.meta().namespace.as_deref().unwrap_or_default()
    }
}

/// One object, for its task.
pub struct Handle<T> {
    object: watch::Receiver<Arc<T>>,
    tracker: Tracker,
}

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
        self.object.borrow().clone()
    }

    /// Whether the user has changed or deleted the object since the task last woke for an edit.
    pub fn is_outdated(&self) -> bool {
        self.object.has_changed().unwrap_or(true)
    }

    /// Runs `work`, but drops it as soon as the object is outdated.
    pub async fn until_outdated(&self, work: impl Future<Output = ()>) {
        let mut edits = self.object.clone();
        tokio::select! { biased; _ = edits.changed() => {}, () = work => {} }
    }

    /// Tells the liveness probe that a piece of work is done, and that the next is due at `next`.
    pub fn report_progress(&self, next: Instant) {
        self.tracker.finished(next);
    }

    /// Reports progress, and sleeps until `deadline` or an edit. `None` means that the object is gone.
    pub async fn sleep_until(&mut self, deadline: Instant) -> Option<Wake> {
        self.report_progress(deadline);
        match tokio::time::timeout_at(deadline, self.object.changed()).await {
            Ok(changed) => changed.ok().map(|()| Wake::Edited),
            Err(_) => Some(Wake::Due),
        }
    }
}

/// The objects of one kind.
pub struct Objects<T> {
    index: Arc<Mutex<Index<T>>>,
    watch: Watch,
}

struct Index<T> {
    by_name: HashMap<(String, String), watch::Sender<Arc<T>>>,
    names_by_target: HashMap<(String, Owner), BTreeSet<String>>,
    /// Where new objects go while tasks are wanted.
    arrivals: Option<mpsc::UnboundedSender<watch::Receiver<Arc<T>>>>,
}

impl<T: Watched> Objects<T> {
    /// Watches `source` within `scope`. `read` gets each object's JSON, and what was kept under its name before.
    /// It runs in the watch, which all tenants share, so it must do no more than decode the JSON.
    pub fn watch(
        runtime: &Runtime,
        source: Source,
        need: Need,
        scope: Scope,
        read: impl Fn(&Raw, Option<&T>) -> serde_json::Result<T> + Send + 'static,
    ) -> Arc<Self> {
        let index = Index { by_name: HashMap::new(), names_by_target: HashMap::new(), arrivals: None };
        let index = Arc::new(Mutex::new(index));
        let (shared, kind) = (index.clone(), source.resource.kind.clone());
        let watch = source.start(runtime, need, move |event| match event {
            Event::Apply(raw) if scope.contains(raw.namespace()) => {
                let (namespace, name) = (raw.namespace(), raw.name());
                let kept = lock(&shared).get(namespace, name);
                match read(raw, kept.as_deref()) {
                    Ok(object) => lock(&shared).apply(object),
                    Err(cause) => {
                        tracing::warn!("{kind} {namespace}/{name} cannot be read and is left alone: {cause}");
                        lock(&shared).remove(&key(namespace, name));
                    }
                }
            }
            Event::Delete(raw) => lock(&shared).remove(&key(raw.namespace(), raw.name())),
            Event::Listed(listed) => {
                let mut index = lock(&shared);
                let gone: Vec<_> =
                    index.by_name.keys().filter(|key| !listed.contains(&key.0, &key.1)).cloned().collect();
                for key in gone {
                    index.remove(&key);
                }
            }
            Event::Apply(_) | Event::Interrupted => {}
        });
        Arc::new(Self { index, watch })
    }

    /// Waits for the first complete list.
    pub async fn listed(&self) {
        self.watch.listed().await;
    }

    /// Fails while the watch is behind, so that an edit may not have arrived yet.
    pub fn check(&self) -> Result<(), Stale> {
        self.watch.check()
    }

    /// The object of this name.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        lock(&self.index).get(namespace, name)
    }

    /// The objects that scale `target`, by name.
    pub fn targeting(&self, namespace: &str, target: Owner) -> Vec<Arc<T>> {
        let names = lock(&self.index).names_by_target.get(&(namespace.to_owned(), target)).cloned();
        names.iter().flatten().filter_map(|name| self.get(namespace, name)).collect()
    }

    /// Runs `task` for every object, present or future. Dropping the future ends them all.
    pub async fn supervise<F>(&self, progress: &Progress, task: impl Fn(Handle<T>) -> F + Clone + Send + 'static)
    where
        F: Future<Output = ()> + Send,
    {
        self.listed().await;
        let (arrivals, mut arrived) = mpsc::unbounded_channel();
        {
            let mut index = lock(&self.index);
            for object in index.by_name.values() {
                // The receiver is alive, just below.
                let _ = arrivals.send(object.subscribe());
            }
            index.arrivals = Some(arrivals);
        }
        let mut tasks = JoinSet::new();
        while let Some(object) = arrived.recv().await {
            while tasks.try_join_next().is_some() {}
            let (task, progress) = (task.clone(), progress.clone());
            tasks.spawn(async move {
                let handle = || Handle { object: object.clone(), tracker: progress.track(Instant::now()) };
                while isolate(task(handle())).await.is_err() {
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
    fn get(&self, namespace: &str, name: &str) -> Option<Arc<T>> {
        self.by_name.get(&key(namespace, name)).map(|object| object.borrow().clone())
    }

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
