//! What all tasks share, and the actions that they have in common.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::autoscaling::v2::{CrossVersionObjectReference, HorizontalPodAutoscaler};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use podfit_cluster::watch::Source;
use podfit_cluster::{Cache, EventTarget, Events, Kind, Leader, Runtime};
use tokio::time::Instant;

use crate::autoscaler::Readers;
use crate::engine::Settings;
use crate::flags::{Flags, Mode};
use crate::hpa::Hpa;
use crate::instruments::Instruments;
use crate::objects::Objects;
use crate::request::MANAGER;
use crate::target::{SCALABLE, Targets};
use crate::triggers::Keyring;

/// The running worker.
///
/// Reads of metrics and writes of `/scale` do not queue behind `--kube-api-qps`, or one busy namespace would make the
/// others late. Each autoscaler's period bounds them instead. Statuses, events and Jobs do queue.
pub struct Worker {
    /// The command line.
    pub flags: Flags,
    /// The engine's part of it.
    pub settings: Settings,
    /// Clients, health and shutdown.
    pub runtime: Runtime,
    /// Whether this replica acts.
    pub leader: Leader,
    /// Writes events.
    pub events: Events,
    /// Its own metrics.
    pub instruments: Instruments,
    /// The scaled workloads.
    pub targets: Targets,
    /// The three metrics APIs.
    pub readers: Readers,
    /// Triggers' credentials.
    pub keyring: Arc<Keyring>,
    /// All HPAs, whoever acts on them.
    pub hpas: Arc<Objects<Hpa>>,
    rhythm: Rhythm,
}

/// An autoscaler of any kind, for events, logs and metrics.
#[derive(Clone, Debug)]
pub struct Actor {
    /// Its kind.
    pub kind: String,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    subject: EventTarget,
}

impl Actor {
    /// The object of kind `K` that has this metadata.
    pub fn of<K: kube::Resource<DynamicType = ()>>(meta: &ObjectMeta) -> Self {
        let ObjectMeta { namespace, name, uid, .. } = meta.clone();
        let (kind, api_version) = (K::kind(&()).into_owned(), Some(K::api_version(&()).into_owned()));
        Self {
            kind: kind.clone(),
            namespace: namespace.clone().unwrap_or_default(),
            name: name.clone().unwrap_or_default(),
            subject: EventTarget(ObjectReference {
                api_version,
                kind: Some(kind),
                namespace,
                name,
                uid,
                ..Default::default()
            }),
        }
    }
}

impl std::fmt::Display for Actor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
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
        let kinds = SCALABLE.map(Kind::Workload).into_iter().chain([Kind::Pod]);
        let cache = Cache::start(&runtime, &flags.scope, kinds, |_, _| {})?;
        let hpas = Source::of::<HorizontalPodAutoscaler>(flags.scope.only());
        Ok(Self {
            settings: flags.settings(),
            leader: Leader::start(&runtime, &flags.election, flags.dry_run)?,
            events: Events::start(&runtime.client, MANAGER, flags.dry_run),
            instruments: Instruments::new(&runtime.metrics),
            readers: Readers::new(runtime.urgent.clone(), cache.clone()),
            keyring: Arc::new(Keyring::start(runtime.urgent.clone(), home(&runtime), &flags.triggers, cache.clone())?),
            targets: Targets {
                cache,
                finder: Default::default(),
                client: runtime.urgent.clone(),
                turnstile: Default::default(),
            },
            hpas: Objects::watch(&runtime, hpas, flags.scope.clone(), |raw, _| Hpa::read(raw)),
            rhythm: Rhythm { period: flags.period, origin: Instant::now(), phases: RandomState::new() },
            flags,
            runtime,
        })
    }

    /// Waits until those watches have listed everything.
    pub async fn synced(&self) {
        tokio::join!(self.targets.cache.synced(), self.hpas.listed());
    }

    /// Counts a pass each period, for the liveness probe.
    pub async fn count_passes(&self) {
        self.runtime.health.expect_passes(Some(self.flags.period));
        loop {
            tokio::time::sleep(self.flags.period).await;
            self.runtime.health.pass_finished();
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
        self.rhythm.next(namespace, began)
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
        self.events.normal(actor.subject.clone(), reason, message);
    }

    /// Raises a Warning event, and counts it.
    pub fn warn(&self, actor: &Actor, reason: &'static str, message: String) {
        tracing::debug!("{actor}: {reason}: {message}");
        self.instruments.warnings.get_or_create(&vec![("kind", actor.kind.clone()), ("reason", reason.into())]).inc();
        self.events.warning(actor.subject.clone(), reason, message);
    }
}

/// When syncs are due. A namespace's autoscalers go together, so that they can share one read of pod metrics, and
/// namespaces are spread over the period.
struct Rhythm {
    period: Duration,
    origin: Instant,
    phases: RandomState,
}

impl Rhythm {
    /// The namespace's first beat that is at least half a period after `began`.
    fn next(&self, namespace: &str, began: Instant) -> Instant {
        let earliest = began + self.period / 2;
        let into_period = ((earliest - self.origin).as_nanos() + u128::from(self.phases.hash_one(namespace)))
            % self.period.as_nanos();
        earliest + self.period - Duration::from_nanos(into_period as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_s_syncs_fall_together_and_do_not_drift() {
        let (period, origin) = (Duration::from_secs(15), Instant::now());
        let rhythm = Rhythm { period, origin, phases: RandomState::new() };
        let first = rhythm.next("shop", origin);
        assert!((period / 2..=period * 3 / 2).contains(&(first - origin)));
        for lag in [0, 1, 7].map(Duration::from_secs) {
            assert_eq!(rhythm.next("shop", first + lag), first + period);
        }
    }
}
