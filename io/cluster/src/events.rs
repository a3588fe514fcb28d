//! Kubernetes events. Repeats are dropped before they cost a call, and a write that fails is tried again.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use tokio::sync::watch;

use crate::failure::{cause, status_code};
use crate::lanes::Lanes;
use crate::metrics::Counters;
use crate::runtime::Runtime;

/// The same event is written at most once in this time. The API server keeps one for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
/// An event that could not be written is taken again after this time.
const REPEAT_FAILED_AFTER: Duration = Duration::from_secs(30);
/// How many events may wait. One namespace may have half of them.
const QUEUE: usize = 2048;
/// How many namespaces' events are written at once.
const WRITERS: usize = 2;
/// 12 attempts in about two minutes, as in client-go.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_max_delay(Duration::from_secs(10)).with_max_times(11).with_jitter();

/// The object that an event is about.
#[derive(Clone, Debug)]
pub struct EventTarget(pub ObjectReference);

impl From<&Vpa> for EventTarget {
    fn from(vpa: &Vpa) -> Self {
        Self(kube::Resource::object_ref(vpa, &()))
    }
}

impl From<&Pod> for EventTarget {
    fn from(pod: &Pod) -> Self {
        Self(ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(pod.meta.namespace.to_string()),
            name: Some(pod.meta.name.to_string()),
            uid: Some(pod.meta.uid.to_string()),
            ..ObjectReference::default()
        })
    }
}

/// Publishes events in the background.
#[derive(Clone)]
pub struct Events(Arc<Shared>);

struct Shared {
    client: Client,
    component: &'static str,
    dry_run: bool,
    dropped: Counters,
    recent: Mutex<Recent>,
    /// How many events each namespace has that are not written yet.
    waiting: watch::Sender<HashMap<String, usize>>,
    writers: Lanes<String>,
}

/// The events that are not to be written again yet.
struct Recent {
    hasher: RandomState,
    quiet_until: HashMap<u64, Instant>,
    swept: Instant,
}

struct Notice {
    target: ObjectReference,
    type_: &'static str,
    reason: String,
    message: String,
    at: Timestamp,
}

impl Events {
    /// `component` is the source that `kubectl describe` shows. With `dry_run` nothing is written.
    pub fn new(runtime: &Runtime, component: &'static str, dry_run: bool) -> Self {
        let dropped = runtime.metrics.counters("podfit_events_dropped", "Events that were never written, by cause");
        Self::counting(&runtime.client, component, dry_run, dropped)
    }

    /// The same as [`Self::new`], but no metric shows the events that are dropped.
    pub fn start(client: &Client, component: &'static str, dry_run: bool) -> Self {
        Self::counting(client, component, dry_run, Counters::default())
    }

    fn counting(client: &Client, component: &'static str, dry_run: bool, dropped: Counters) -> Self {
        let recent = Recent { hasher: RandomState::new(), quiet_until: HashMap::new(), swept: Instant::now() };
        Self(Arc::new(Shared {
            client: client.clone(),
            component,
            dry_run,
            dropped,
            recent: Mutex::new(recent),
            waiting: watch::Sender::default(),
            writers: Lanes::new(WRITERS),
        }))
    }

    pub fn normal(&self, target: impl Into<EventTarget>, reason: &str, message: impl Into<String>) {
        self.send(target.into(), "Normal", reason, message.into());
    }

    pub fn warning(&self, target: impl Into<EventTarget>, reason: &str, message: impl Into<String>) {
        self.send(target.into(), "Warning", reason, message.into());
    }

    /// Gives waiting events a few seconds to be written, before the process ends.
    pub async fn flush(&self) {
        let mut waiting = self.0.waiting.subscribe();
        let _ = tokio::time::timeout(Duration::from_secs(3), waiting.wait_for(HashMap::is_empty)).await;
    }

    fn send(&self, EventTarget(target): EventTarget, type_: &'static str, reason: &str, message: String) {
        if self.0.dry_run {
            return;
        }
        let notice = Notice { target, type_, reason: reason.into(), message, at: Timestamp::now() };
        let Some(key) = self.0.recent().admit(&notice, Instant::now()) else { return };
        if !self.0.enqueue(notice.namespace()) {
            return self.0.drop_event(key, "queue_full");
        }
        let shared = self.0.clone();
        tokio::spawn(async move {
            shared.publish(key, &notice).await;
            shared.dequeue(notice.namespace());
        });
    }
}

impl Shared {
    async fn publish(&self, key: u64, notice: &Notice) {
        let namespace = notice.namespace();
        let create = async || {
            let api = Api::<Event>::namespaced(self.client.clone(), namespace);
            api.create(&PostParams::default(), &notice.to_event(self.component)).await.map(drop)
        };
        let may_pass = |error: &kube::Error| !matches!(status_code(error), Some(400 | 403 | 404 | 409 | 413 | 422));
        match (|| self.writers.run(namespace.to_owned(), create)).retry(RETRIES).when(may_pass).await {
            Ok(()) => {}
            // An earlier attempt was written, though its reply was lost.
            Err(error) if status_code(&error) == Some(409) => {}
            Err(error) => {
                tracing::warn!("cannot write an event in namespace {namespace}: {}", cause(&error));
                self.drop_event(key, if may_pass(&error) { "retries_exhausted" } else { "refused" });
            }
        }
    }

    /// Returns whether there is room for one more event of this namespace.
    fn enqueue(&self, namespace: &str) -> bool {
        self.waiting.send_if_modified(|waiting| {
            let own = waiting.get(namespace).copied().unwrap_or(0);
            let has_room = own < QUEUE / 2 && waiting.values().sum::<usize>() < QUEUE;
            if has_room {
                waiting.insert(namespace.into(), own + 1);
            }
            has_room
        })
    }

    fn dequeue(&self, namespace: &str) {
        self.waiting.send_modify(|waiting| match waiting.get_mut(namespace) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(waiting.remove(namespace)),
        });
    }

    fn drop_event(&self, key: u64, cause: &str) {
        self.dropped.get_or_create(&vec![("cause", cause.into())]).inc();
        self.recent().quiet_until.insert(key, Instant::now() + REPEAT_FAILED_AFTER);
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Recent {
    /// Returns the event's key, unless it is a repeat.
    fn admit(&mut self, notice: &Notice, now: Instant) -> Option<u64> {
        if now - self.swept > REPEAT_FAILED_AFTER {
            self.quiet_until.retain(|_, until| *until > now);
            self.swept = now;
        }
        let key = self.hasher.hash_one((&notice.target.uid, &notice.reason, &notice.message));
        if self.quiet_until.get(&key).is_some_and(|until| *until > now) {
            return None;
        }
        self.quiet_until.insert(key, now + REPEAT_AFTER);
        Some(key)
    }
}

impl Notice {
    fn namespace(&self) -> &str {
        self.target.namespace.as_deref().unwrap_or("default")
    }

    /// Every attempt gives the event the same name, so that it is never written twice.
    fn to_event(&self, component: &str) -> Event {
        let stem: String = self.target.name.iter().flat_map(|name| name.chars()).take(200).collect();
        let name = format!("{}.{:x}", stem.trim_end_matches(['-', '.']), self.at.as_nanosecond());
        Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: self.target.clone(),
            type_: Some(self.type_.into()),
            reason: Some(self.reason.clone()),
            message: Some(self.message.clone()),
            source: Some(EventSource { component: Some(component.into()), host: None }),
            reporting_component: Some(component.into()),
            first_timestamp: Some(Time(self.at)),
            last_timestamp: Some(Time(self.at)),
            count: Some(1),
            ..Event::default()
        }
    }
}
