//! One watch, as a state machine.
//!
//! A connection can die with no reset, and a quiet watch looks the same as a dead one. client-go tells them apart with
//! HTTP/2 pings. podfit asks the API server to end each watch after 30 s and then opens it again, so 40 s of silence
//! means that the watch is dead. This also works through a proxy that answers pings itself.

use std::pin::pin;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use kube::api::{ApiResource, WatchEvent, WatchParams};
use kube::{Client, ResourceExt};
use podfit_api::duration::readable;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::event::{Event, Listed, Stale};
use super::raw::Raw;
use super::source::Source;
use crate::failure::{cause, is_rbac_refusal, status_code};
use crate::health::Gate;
use crate::runtime::Runtime;
use crate::task;

/// All watches list at once, and a relist does so on top of a full cache.
const PAGE: u32 = 100;
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
/// A watch that resumes first gets the changes that it missed. It has caught up when they pause for this long...
const CAUGHT_UP_PAUSE: Duration = Duration::from_millis(500);
/// ...or after this long, on a kind that never pauses.
const CAUGHT_UP_AT_LATEST: Duration = Duration::from_secs(5);
/// A watch that ends sooner than this, with nothing reported, has failed.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

pub type Handler = Box<dyn FnMut(Event<'_>) + Send>;
type Changes = BoxStream<'static, kube::Result<WatchEvent<Raw>>>;

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// The API server ends each watch after this many seconds.
    pub span_seconds: u32,
    /// A watch that is silent for this long is dead.
    pub silence: Duration,
    /// The cache is stale while opening a watch takes longer than this.
    pub slow_open: Duration,
    /// How often to look again for an optional kind that is not installed.
    pub absent_retry: Duration,
}

impl Timing {
    pub fn of(source: &Source) -> Self {
        // The API server keeps no cache of events, so each new watch of them makes etcd replay its history.
        let span_seconds = if source.resource.plural == "events" { 290 } else { 30 };
        Self {
            span_seconds,
            silence: Duration::from_secs(u64::from(span_seconds) + 10),
            slow_open: Duration::from_secs(5),
            absent_retry: Duration::from_secs(30),
        }
    }
}

enum State {
    /// It must list everything, for the first time or because it cannot resume.
    Listing,
    /// It has everything up to its resource version, and asks for the changes since.
    Opening,
    /// It has resumed after a failure, and is getting the changes that it missed.
    CatchingUp(Changes),
    /// It gets each change as it happens.
    Following(Changes),
    /// An optional kind is not installed.
    Absent,
    /// It waits, and then goes on in the given state.
    BackingOff(Box<State>),
}

pub struct Watcher {
    source: Source,
    client: Client,
    gate: Option<Gate>,
    timing: Timing,
    handle: Handler,
    freshness: watch::Sender<Result<(), Stale>>,
    stale_gauge: Gauge,
    retries: ExponentialBackoff,
    /// The resource version of the last change that was reported.
    version: String,
    /// Whether a list has ever been complete.
    listed: bool,
    /// Whether changes may have been missed since the last list.
    behind: bool,
    /// When the API server last said anything on this watch.
    heard: Timestamp,
}

impl Watcher {
    pub fn new(
        source: Source,
        runtime: &Runtime,
        gate: Option<Gate>,
        timing: Timing,
        handle: Handler,
    ) -> (Self, watch::Receiver<Result<(), Stale>>) {
        let (resource, heard) = (source.resource.plural.clone(), Timestamp::now());
        let stale_gauge = runtime.health.stale_gauge(&resource);
        stale_gauge.inc();
        let (freshness, receiver) = watch::channel(Err(Stale { resource, since: heard, listed: false, cause: None }));
        let watcher = Self {
            source,
            client: runtime.urgent.clone(),
            gate,
            timing,
            handle,
            freshness,
            stale_gauge,
            retries: RETRIES.build(),
            version: String::new(),
            listed: false,
            behind: false,
            heard,
        };
        (watcher, receiver)
    }

    pub async fn run(mut self) {
        let mut state = State::Listing;
        loop {
            state = match state {
                State::Listing => self.list().await,
                State::Opening => self.open().await,
                State::CatchingUp(changes) => self.catch_up(changes).await,
                State::Following(changes) => self.follow(changes).await,
                State::Absent => {
                    (self.handle)(Event::Listed(&Listed::default()));
                    self.listed = true;
                    self.heard = Timestamp::now();
                    self.mark_current();
                    sleep(self.timing.absent_retry).await;
                    State::Listing
                }
                State::BackingOff(next) => {
                    sleep(self.retries.next().unwrap_or_default()).await;
                    *next
                }
            };
        }
    }

    async fn list(&mut self) -> State {
        let mut listed = Listed::default();
        let (source, handle) = (&self.source, &mut self.handle);
        let each = |raw: &Raw| {
            listed.insert(raw);
            report(handle, source, raw, Event::Apply(raw));
        };
        match source.list_pages(&self.client, PAGE, each).await {
            Ok(version) => self.version = version,
            Err(error) => return self.fail(&error, State::Listing),
        }
        (self.handle)(Event::Listed(&listed));
        self.listed = true;
        self.behind = false;
        self.heard = Timestamp::now();
        State::Opening
    }

    async fn open(&mut self) -> State {
        let params = WatchParams { field_selector: self.source.fields.clone(), ..WatchParams::default() };
        let request = self.source.request().watch(&params.timeout(self.timing.span_seconds), &self.version);
        let client = self.client.clone();
        let mut opening = pin!(async {
            let changes = client.request_events(request.map_err(kube::Error::BuildRequest)?).await?;
            Ok(changes.boxed())
        });
        let opened = match timeout(self.timing.slow_open, &mut opening).await {
            Ok(opened) => opened,
            Err(_) => {
                self.mark_stale(format!("the API server is slow to open the watch of {}", self.source.resource.plural));
                opening.await
            }
        };
        match opened {
            Ok(changes) if self.behind => State::CatchingUp(changes),
            Ok(changes) => State::Following(changes),
            Err(error) => self.fail(&error, State::Opening),
        }
    }

    async fn catch_up(&mut self, mut changes: Changes) -> State {
        let began = Instant::now();
        while began.elapsed() < CAUGHT_UP_AT_LATEST {
            match timeout(CAUGHT_UP_PAUSE, changes.next()).await {
                Ok(Some(change)) => {
                    if let Some(next) = self.take(change) {
                        return next;
                    }
                }
                Ok(None) => return State::BackingOff(Box::new(State::Opening)),
                Err(_) => break,
            }
        }
        self.behind = false;
        State::Following(changes)
    }

    async fn follow(&mut self, mut changes: Changes) -> State {
        let (began, first_version) = (Instant::now(), self.version.clone());
        self.heard = Timestamp::now();
        self.mark_current();
        let problem = loop {
            match timeout(self.timing.silence, changes.next()).await {
                Ok(Some(change)) => {
                    if let Some(next) = self.take(change) {
                        return next;
                    }
                }
                Ok(None) if began.elapsed() < SHORTEST_WATCH && self.version == first_version => {
                    break "ended as soon as it began".into();
                }
                Ok(None) => {
                    self.retries = RETRIES.build();
                    return State::Opening;
                }
                Err(_) => break format!("was silent for {}", readable(self.timing.silence)),
            }
        };
        self.mark_stale(format!("the watch of {} {problem}", self.source.resource.plural));
        State::BackingOff(Box::new(State::Opening))
    }

    /// Reports one change. Returns the next state if it was a failure.
    fn take(&mut self, change: kube::Result<WatchEvent<Raw>>) -> Option<State> {
        let version = match change {
            Ok(WatchEvent::Added(raw) | WatchEvent::Modified(raw)) => {
                report(&mut self.handle, &self.source, &raw, Event::Apply(&raw));
                raw.resource_version()
            }
            Ok(WatchEvent::Deleted(raw)) => {
                report(&mut self.handle, &self.source, &raw, Event::Delete(&raw));
                raw.resource_version()
            }
            Ok(WatchEvent::Bookmark(bookmark)) => Some(bookmark.metadata.resource_version),
            Ok(WatchEvent::Error(status)) if status.code == 429 => {
                return Some(self.fail(&kube::Error::Api(status), State::Opening));
            }
            // To resume would bring the same error, or the same unreadable line, again.
            Ok(WatchEvent::Error(status)) => return Some(self.fail(&kube::Error::Api(status), State::Listing)),
            Err(error @ kube::Error::SerdeError(_)) => return Some(self.fail(&error, State::Listing)),
            Err(error) => return Some(self.fail(&error, State::Opening)),
        };
        if let Some(version) = version {
            self.version = version;
        }
        self.heard = Timestamp::now();
        self.retries = RETRIES.build();
        None
    }

    /// Records a failure, and returns the state that follows it: `retry` after a wait, unless it needs a new list.
    fn fail(&mut self, error: &kube::Error, retry: State) -> State {
        if self.source.is_absent(error) {
            return State::Absent;
        }
        let ApiResource { group, plural, .. } = &self.source.resource;
        let code = status_code(error);
        let role = self.source.namespace.as_ref().map_or("ClusterRole".into(), |name| format!("role in {name}"));
        let problem = match code {
            Some(403) if is_rbac_refusal(error) => format!(
                "RBAC forbids watching {plural}; add the rule {{apiGroups: [\"{group}\"], resources: [\"{plural}\"], \
                 verbs: [\"list\", \"watch\"]}} to this component's {role}"
            ),
            Some(404) => format!("the cluster has no {plural}.{group}; install the CRDs in manifests/crds"),
            Some(410) => format!("the watch of {plural} has expired, so they are being listed again"),
            _ => format!("cannot watch {plural}: {}", cause(error)),
        };
        // An outage leaves a ready binary ready. The webhook, for one, still answers from its cache.
        match &self.gate {
            Some(gate) if !self.listed || is_rbac_refusal(error) => drop(gate.shut(problem.clone())),
            Some(gate) => gate.open(),
            None => {}
        }
        self.mark_stale(problem);
        // 504 includes a resource version that the server has not reached, as after a restore of etcd.
        let next = if matches!(code, Some(404 | 410 | 504)) { State::Listing } else { retry };
        State::BackingOff(Box::new(next))
    }

    fn mark_current(&mut self) {
        if let Some(gate) = &self.gate {
            gate.open();
        }
        if let Err(stale) = self.freshness.send_replace(Ok(())) {
            self.stale_gauge.dec();
            if stale.cause.is_some() {
                tracing::info!("the watch of {} works again", stale.resource);
            }
        }
    }

    fn mark_stale(&mut self, problem: String) {
        self.behind = true;
        let before = self.freshness.borrow().clone().err();
        if before.is_none() {
            self.stale_gauge.inc();
        }
        if before.as_ref().is_none_or(|before| before.cause.as_ref() != Some(&problem)) {
            tracing::warn!("{problem}");
        }
        let since = before.map_or(self.heard, |before| before.since);
        let resource = self.source.resource.plural.clone();
        let _ = self.freshness.send_replace(Err(Stale { resource, since, listed: self.listed, cause: Some(problem) }));
        (self.handle)(Event::Interrupted);
    }
}

fn report(handle: &mut Handler, source: &Source, raw: &Raw, event: Event<'_>) {
    if let Err(panicked) = task::isolate_call(|| handle(event)) {
        tracing::error!("{} {}/{}: {panicked}", source.resource.kind, raw.namespace(), raw.name());
    }
}
