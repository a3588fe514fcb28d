//! The running recommender: what its loops share, and its life as a standby and as the leader.

mod backfill;
mod checkpoints;
mod kills;
mod onboarding;
mod pass;
mod signals;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use podfit_api::slim::WORKLOAD_KINDS;
use podfit_api::vpa::Vpa;
use podfit_cluster::{Cache, Events, Gate, Kind, Kinds, Leader, Runtime};
use podfit_model::UnixTime;
use tokio::sync::{Mutex, Notify};

use self::signals::Signals;
use crate::flags::Flags;
use crate::metrics::Metrics;
use crate::store::{self, Store};
use podfit_advice::VpaView;
use podfit_advice::{Key, Record};
use podfit_backfill::Backfill;

const SCALERS: [Kind; 2] = [Kind::Hpa, Kind::ScaledObject];

/// Everything runs on one thread, and no borrow of a `RefCell` is held across an `await`.
struct Recommender {
    flags: Flags,
    runtime: Runtime,
    cache: Cache,
    leader: Leader,
    events: Events,
    metrics: Metrics,
    signals: Arc<Signals>,
    backfill: Option<Backfill>,
    /// The lock keeps one save from overtaking another.
    store: Option<Arc<Mutex<Store>>>,
    records: RefCell<BTreeMap<Key, Record>>,
    /// Shut while checkpoints cannot be listed.
    history_gate: Gate,
    /// Why usage could not be read in the last pass.
    outage: RefCell<Option<String>>,
    backfill_wanted: Notify,
    statuses_written: Notify,
}

/// Runs the recommender until it is told to stop.
pub async fn serve(mut flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    flags.model.ignore_policy_settings = !flags.features.gates().per_vpa_config;
    let recommender = Recommender::start(flags, runtime)?;
    let Recommender { runtime, leader, signals, .. } = &recommender;
    let terms = async {
        recommender.cache.synced().await;
        loop {
            leader.elected().await;
            // Another replica may have led since, and left newer checkpoints.
            recommender.records.borrow_mut().values_mut().for_each(|record| record.loaded = false);
            signals.listen(true);
            runtime.health.expect_passes(Some(recommender.flags.recommender_interval));
            tokio::select! {
                () = leader.deposed() => {}
                () = recommender.run_passes() => {}
                () = recommender.follow_edits() => {}
                () = recommender.answer_kills() => {}
                () = recommender.run_backfill() => {}
                () = recommender.keep_checkpoints() => {}
                () = recommender.onboard() => {}
            }
            signals.listen(false);
            runtime.health.expect_passes(None);
            recommender.history_gate.open();
            recommender.metrics.retain(|_| false);
        }
    };
    runtime.shutdown.run_until_cancelled(terms).await;

    recommender.save().await;
    recommender.write_last_checkpoints().await;
    recommender.events.flush().await;
    leader.resign().await;
    Ok(())
}

impl Recommender {
    fn start(flags: Flags, runtime: Runtime) -> anyhow::Result<Self> {
        let external = [&flags.external_metrics_cpu_metric, &flags.external_metrics_memory_metric];
        anyhow::ensure!(
            !flags.use_external_metrics || external.iter().any(|metric| !metric.is_empty()),
            "--use-external-metrics needs --external-metrics-cpu-metric, --external-metrics-memory-metric or both"
        );
        let (store, records) = match flags.history.data_dir.as_deref().map(Store::open) {
            None => {
                tracing::info!("there is no --data-dir, so a crash loses the samples since the last checkpoint");
                (None, Vec::new())
            }
            // OOM kills still need an answer, and checkpoints have the history.
            Some(Err(error @ store::Error::Full(..))) => {
                tracing::error!("history is not being saved, except in checkpoints: {error}");
                (None, Vec::new())
            }
            Some(opened) => opened.map(|(store, records)| (Some(store), records))?,
        };
        let metrics = Metrics::register(&runtime.metrics, &flags.recommender_name);
        let backfill = flags
            .history
            .prometheus()
            .map(|url| Backfill::new(url, flags.archive.clone(), metrics.backfill_observer()));

        let signals = Arc::new(Signals::default());
        let workloads = WORKLOAD_KINDS.map(|(kind, ..)| Kind::Workload(kind));
        let kinds = Kinds {
            required: [Kind::Pod, Kind::Vpa, Kind::Node].into_iter().chain(workloads).collect(),
            optional: SCALERS.into_iter().chain([Kind::Namespace]).collect(),
            ..Kinds::default()
        };
        let cache = Cache::watch(&runtime, &flags.scope, kinds, signals.clone().observer())?;
        metrics.show_savings(&runtime.metrics, cache.clone());
        signals.clone().watch_evictions(&runtime, &flags.scope, cache.clone());
        let history_gate = runtime.health.gate("");
        history_gate.open();
        Ok(Self {
            leader: Leader::start(&runtime, &flags.election, flags.dry_run)?,
            events: Events::start(&runtime.client, "vpa-recommender", flags.dry_run),
            backfill: backfill.transpose()?,
            store: store.map(|store| Arc::new(Mutex::new(store))),
            records: RefCell::new(records.into_iter().collect()),
            outage: RefCell::default(),
            backfill_wanted: Notify::new(),
            statuses_written: Notify::new(),
            flags,
            runtime,
            cache,
            metrics,
            signals,
            history_gate,
        })
    }

    /// Ask this before every write to the cluster.
    fn may_write(&self) -> bool {
        !self.flags.dry_run && self.leader.is_leading()
    }

    /// The VPAs that this recommender serves, in order.
    fn served(&self) -> Vec<Key> {
        let world = self.cache.read();
        let mut keys: Vec<_> = world.vpas().filter(|vpa| self.serves(vpa)).map(|vpa| Key::of(vpa)).collect();
        keys.sort_unstable();
        keys
    }

    fn serves(&self, vpa: &Vpa) -> bool {
        vpa.is_served_by(&self.flags.recommender_name)
    }

    fn vpa(&self, key: &Key) -> Option<Arc<Vpa>> {
        self.cache.read().space(&key.namespace).vpa(&key.name).filter(|vpa| self.serves(vpa)).cloned()
    }

    /// Runs `visit` on a VPA that is served and whose history has been loaded.
    fn visit<T>(&self, key: &Key, visit: impl FnOnce(&VpaView, &mut Record) -> T) -> Option<T> {
        self.visit_as(&*self.vpa(key)?, visit)
    }

    /// The same for a copy of the VPA that may be newer than the cache's.
    fn visit_as<T>(&self, vpa: &Vpa, visit: impl FnOnce(&VpaView, &mut Record) -> T) -> Option<T> {
        let (world, mut records) = (self.cache.read(), self.records.borrow_mut());
        let record = records.get_mut(&Key::of(vpa)).filter(|record| record.loaded && self.serves(vpa))?;
        if world.space(vpa.ns()).namespace().is_some_and(|namespace| record.is_foreign_to(&namespace.meta.uid)) {
            record.loaded = false;
            return None;
        }
        let stale = self.cache.check(SCALERS).err().map(|stale| stale.to_string());
        Some(visit(&VpaView { stale, ..VpaView::new(&world, vpa, &self.flags.model) }, record))
    }
}

fn now() -> UnixTime {
    Timestamp::now().as_second()
}
