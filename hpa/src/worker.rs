//! What all tasks share, and the actions that they have in common.

use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use podfit_cluster::watch::{Need, Source};
use podfit_cluster::{Cache, Events, Leader, Runtime};
use podfit_replicas::Settings;
use tokio::time::Instant;

use crate::actor::Actor;
use crate::fair_queue::FairQueue;
use crate::flags::{Flags, Mode};
use crate::hpa::Hpa;
use crate::instruments::Instruments;
use crate::objects::Objects;
use crate::progress::Progress;
use crate::readers::Readers;
use crate::request::MANAGER;
use crate::schedule::Schedule;
use crate::target::{Targets, watched_kinds};
use crate::triggers::Keyring;

/// Few enough that the queue of `--kube-api-qps` stays short for the calls that a poll waits for.
const WRITES_IN_FLIGHT: usize = 16;
/// A query for a week of history is heavy work for Prometheus.
const HISTORY_QUERIES_IN_FLIGHT: usize = 4;

/// The running worker.
///
/// Reads of metrics and writes of `/scale` do not queue behind `--kube-api-qps`, or one busy namespace would make the
/// others late. Each autoscaler's period bounds them instead. Statuses, events and Jobs do queue.
pub struct Worker {
    pub flags: Flags,
    /// The flags that the replica engine reads.
    pub settings: Settings,
    /// Clients, health and shutdown.
    pub runtime: Runtime,
    /// Whether this replica acts.
    pub leader: Leader,
    pub events: Events,
    /// The worker's own Prometheus metrics.
    pub instruments: Instruments,
    /// The scaled workloads.
    pub targets: Targets,
    /// The three metrics APIs.
    pub readers: Readers,
    /// Triggers' credentials.
    pub keyring: Arc<Keyring>,
    /// All HPAs, whoever acts on them.
    pub hpas: Arc<Objects<Hpa>>,
    /// The queue for statuses and stored histories.
    pub writes: Arc<FairQueue>,
    /// The queue for the queries that seed forecasts.
    pub history_queries: Arc<FairQueue>,
    /// What the liveness probe goes by.
    pub progress: Progress,
    schedule: Schedule,
}

/// The namespace that the worker is installed in.
pub fn home(runtime: &Runtime) -> String {
    runtime.namespace.clone().unwrap_or_else(|| "podfit".into())
}

impl Worker {
    /// Starts the watches that every mode needs.
    pub fn start(flags: Flags, runtime: Runtime) -> Result<Self> {
        let idle = !flags.hpa_controller && flags.scaled_object_mode == Mode::Off;
        ensure!(!idle, "there is nothing to do; pass --hpa-controller, or a --scaled-object-mode other than off");
        let cache = Cache::watch(&runtime, &flags.scope, watched_kinds(), |_, _| {})?;
        let hpas = Source::of::<HorizontalPodAutoscaler>(flags.scope.only());
        Ok(Self {
            settings: flags.settings(),
            leader: Leader::start(&runtime, &flags.election, flags.dry_run)?,
            events: Events::new(&runtime, MANAGER, flags.dry_run),
            instruments: Instruments::new(&runtime.metrics),
            readers: Readers::new(runtime.urgent.clone(), cache.clone()),
            keyring: Arc::new(Keyring::new(runtime.urgent.clone(), home(&runtime), &flags.triggers, cache.clone())),
            targets: Targets::new(cache, runtime.urgent.clone()),
            hpas: Objects::watch(&runtime, hpas, Need::Required, flags.scope.clone(), |raw, _| Hpa::read(raw)),
            writes: Arc::new(FairQueue::new(WRITES_IN_FLIGHT)),
            history_queries: Arc::new(FairQueue::new(HISTORY_QUERIES_IN_FLIGHT)),
            progress: Progress::default(),
            schedule: Schedule::new(flags.period, Instant::now()),
            flags,
            runtime,
        })
    }

    /// Waits until those watches have listed everything.
    pub async fn synced(&self) {
        tokio::join!(self.targets.synced(), self.hpas.listed());
    }

    /// Counts a pass for each period in which the objects' tasks made progress.
    pub async fn count_passes(&self) {
        loop {
            tokio::time::sleep(self.flags.period).await;
            if self.progress.end_period(Instant::now()) {
                self.runtime.health.pass_finished();
            }
        }
    }

    /// Whether ScaledObjects act through HPAs. A dry run can create none, so it works out their replicas itself.
    pub fn generates_hpas(&self) -> bool {
        self.flags.scaled_object_mode == Mode::Hpa && !self.flags.dry_run
    }

    /// Whether anything may be written now.
    pub fn may_write(&self) -> bool {
        !self.flags.dry_run && self.leader.is_leading()
    }

    /// When the sync after one that began at `began` is due.
    pub fn next_sync(&self, namespace: &str, began: Instant) -> Instant {
        self.schedule.next(namespace, began)
    }

    /// Records that a sync that was due at `due` is over.
    pub fn synced_since(&self, actor: &Actor, due: Instant) {
        let labels = vec![("kind", actor.kind.clone())];
        self.instruments.sync_seconds.get_or_create(&labels).observe(due.elapsed().as_secs_f64());
    }

    /// Changes the target's replicas from `from` to `to`, and returns whether it did. It does not in a dry run, or if
    /// someone else has just changed them.
    pub async fn rescale(
        &self,
        actor: &Actor,
        target: &CrossVersionObjectReference,
        from: i32,
        to: i32,
        cause: &str,
    ) -> Result<bool> {
        let (kind, name) = (&target.kind, &target.name);
        if self.flags.dry_run {
            tracing::info!("dry run: {actor} would scale {kind} {name} from {from} to {to}: {cause}");
        }
        if !self.may_write() || !self.targets.resize(&actor.namespace, target, from, to).await? {
            return Ok(false);
        }
        tracing::info!("{actor} scaled {kind} {name} from {from} to {to}: {cause}");
        let direction = if to > from { "up" } else { "down" };
        self.instruments
            .rescales
            .get_or_create(&vec![("kind", actor.kind.clone()), ("direction", direction.into())])
            .inc();
        Ok(true)
    }

    /// Raises a Normal event.
    pub fn inform(&self, actor: &Actor, reason: &str, message: String) {
        self.events.normal(actor.event_target.clone(), reason, message);
    }

    /// Raises a Warning event, and counts it.
    pub fn warn(&self, actor: &Actor, reason: &'static str, message: String) {
        tracing::debug!("{actor}: {reason}: {message}");
        self.instruments.warnings.get_or_create(&vec![("kind", actor.kind.clone()), ("reason", reason.into())]).inc();
        self.events.warning(actor.event_target.clone(), reason, message);
    }
}
