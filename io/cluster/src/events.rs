//! Kubernetes events, with repeats dropped before they cost a call.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use tokio::sync::{mpsc, oneshot};

use crate::cause;

/// The same event is written at most once in this time. The API server keeps one for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(30 * 60);
const QUEUE: usize = 2048;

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

/// Publishes events in the background. When more are waiting than the queue holds, new ones are dropped.
#[derive(Clone)]
pub struct Events(mpsc::Sender<Message>);

enum Message {
    Publish(Box<Notice>),
    Flush(oneshot::Sender<()>),
}

struct Notice {
    subject: ObjectReference,
    type_: &'static str,
    reason: String,
    message: String,
}

impl Events {
    /// `component` is the source that `kubectl describe` shows. With `dry_run` nothing is written.
    pub fn start(client: &Client, component: &'static str, dry_run: bool) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        if !dry_run {
            tokio::spawn(publish_all(client.clone(), component, queue));
        }
        Self(sender)
    }

    pub fn normal(&self, subject: impl Into<EventTarget>, reason: &str, message: impl Into<String>) {
        self.send(subject.into(), "Normal", reason, message.into());
    }

    pub fn warning(&self, subject: impl Into<EventTarget>, reason: &str, message: impl Into<String>) {
        self.send(subject.into(), "Warning", reason, message.into());
    }

    /// Gives waiting events a few seconds to be written, before the process ends.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        if self.0.try_send(Message::Flush(done)).is_ok() {
            let _ = tokio::time::timeout(Duration::from_secs(3), flushed).await;
        }
    }

    fn send(&self, EventTarget(subject): EventTarget, type_: &'static str, reason: &str, message: String) {
        let _ = self.0.try_send(Message::Publish(Box::new(Notice { subject, type_, reason: reason.into(), message })));
    }
}

async fn publish_all(client: Client, component: &'static str, mut queue: mpsc::Receiver<Message>) {
    let (mut written, mut swept) = (HashMap::<u64, Instant>::new(), Instant::now());
    while let Some(message) = queue.recv().await {
        let notice = match message {
            Message::Publish(notice) => *notice,
            Message::Flush(done) => {
                let _ = done.send(());
                continue;
            }
        };
        if swept.elapsed() > REPEAT_AFTER {
            written.retain(|_, at| at.elapsed() < REPEAT_AFTER);
            swept = Instant::now();
        }
        let key = written.hasher().hash_one((&notice.subject.uid, &notice.reason, &notice.message));
        if written.get(&key).is_some_and(|at| at.elapsed() < REPEAT_AFTER) {
            continue;
        }
        written.insert(key, Instant::now());
        let namespace = notice.subject.namespace.clone().unwrap_or_else(|| "default".into());
        let api = Api::<Event>::namespaced(client.clone(), &namespace);
        if let Err(error) = api.create(&PostParams::default(), &event(notice, component)).await {
            tracing::warn!("cannot write an event in namespace {namespace}: {}", cause(&error));
        }
    }
}

fn event(notice: Notice, component: &str) -> Event {
    let now = Timestamp::now();
    let stem: String = notice.subject.name.iter().flat_map(|name| name.chars()).take(200).collect();
    let name = format!("{}.{:x}", stem.trim_end_matches(['-', '.']), now.as_nanosecond());
    Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: notice.subject,
        type_: Some(notice.type_.into()),
        reason: Some(notice.reason),
        message: Some(notice.message),
        source: Some(EventSource { component: Some(component.into()), host: None }),
        reporting_component: Some(component.into()),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        count: Some(1),
        ..Event::default()
    }
}
