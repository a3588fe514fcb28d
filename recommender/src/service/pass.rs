//! A pass: sample, save, and write the statuses that have changed.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use podfit_api::ByResource;
use podfit_api::annotations::BASELINES;
use podfit_api::vpa::{Vpa, VpaStatus};
use podfit_cluster::usage::PodUsage;
use podfit_cluster::{annotate_vpa, cause, patch_status};
use podfit_model::Sample;
use tokio::time::MissedTickBehavior;

use super::{Recommender, now};
use crate::{store, usage};
use podfit_advice::Key;
use podfit_advice::advise;

/// How many pieces of usage may be on their way at once.
const FETCHES: usize = 2;
/// Records are encoded this many at a time, so that a save never holds a second copy of them all.
const RECORDS_PER_WRITE: usize = 500;
/// After an edit, further ones gather for this long, since VPAs are often applied by the hundred.
const EDIT_PAUSE: Duration = Duration::from_millis(500);

impl Recommender {
    pub(super) async fn run_passes(&self) {
        let mut ticks = tokio::time::interval(self.flags.recommender_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let (began, served) = (Instant::now(), self.served());
            self.metrics.retain(|key| served.binary_search(key).is_ok());
            for (key, record) in self.records.borrow_mut().iter_mut() {
                // Should it come back, another recommender may have added to its checkpoints.
                record.loaded &= served.binary_search(key).is_ok();
            }
            if served.iter().all(|key| self.records.borrow().get(key).is_some_and(|record| record.loaded)) {
                // The VPA whose checkpoints could not be listed may have gone.
                self.history_gate.open();
            }
            self.pass(&served).await;
            self.metrics.took("total", began);
            self.runtime.health.pass_finished();
        }
    }

    pub(super) async fn follow_edits(&self) {
        loop {
            let edited = self.signals.edits().await;
            self.pass(&edited.into_iter().filter(|key| self.vpa(key).is_some()).collect::<Vec<_>>()).await;
            tokio::time::sleep(EDIT_PAUSE).await;
        }
    }

    async fn pass(&self, keys: &[Key]) {
        self.load(keys, &self.runtime.client).await;
        self.backfill_wanted.notify_one();

        let began = Instant::now();
        self.sample(keys).await;
        for key in keys {
            self.visit(key, |view, record| {
                record.review(view, now(), |pod, container, kill| self.announce(view, pod, container, kill));
            });
            tokio::task::coop::consume_budget().await;
        }
        self.metrics.took("LoadMetrics", began);
        self.save().await;

        let began = Instant::now();
        let publish = async |key| {
            self.publish(key, &self.runtime.client).await;
            // Most VPAs need no write, and a kill must not wait for them all.
            tokio::task::coop::consume_budget().await;
        };
        stream::iter(keys).for_each_concurrent(usize::from(self.flags.update_worker_count), publish).await;
        self.metrics.took("UpdateVPAs", began);
        self.statuses_written.notify_one();
    }

    async fn sample(&self, keys: &[Key]) {
        let pieces = usage::plan(&self.cache.read(), keys, &self.flags);
        if pieces.is_empty() {
            return;
        }
        let fetches = stream::iter(pieces)
            .map(async |piece| (piece.query.fetch(&self.runtime.client, &self.flags).await, piece.vpas));
        // A source that hangs must not hold up the rest of the pass for longer than one call.
        let deadline = tokio::time::sleep(self.flags.recommender_interval.max(Duration::from_secs(30)));
        let mut answers = std::pin::pin!(fetches.buffer_unordered(FETCHES));
        let (mut deadline, mut outage) = (std::pin::pin!(deadline), None);
        while let Some((answer, vpas)) = answers.next().await {
            self.metrics.sampled(answer.is_ok());
            match answer {
                Ok(readings) => self.count(&readings, &vpas),
                Err(error) => outage = Some(cause(&error)),
            }
            if outage.is_some() && futures::poll!(&mut deadline).is_ready() {
                break;
            }
        }
        match (self.outage.replace(outage.clone()), outage) {
            (before, Some(cause)) if before.as_ref() != Some(&cause) => tracing::warn!("cannot read usage: {cause}"),
            (Some(_), None) => tracing::info!("usage can be read again"),
            _ => {}
        }
    }

    fn count(&self, readings: &[PodUsage], vpas: &[Key]) {
        let by_pod: HashMap<_, _> =
            readings.iter().map(|pod| ((&*pod.metadata.namespace, &*pod.metadata.name), pod)).collect();
        let read = |pod: &podfit_api::slim::Pod, container: &str| {
            let reading = by_pod.get(&(&*pod.meta.namespace, &*pod.meta.name))?;
            let usage = reading.containers.iter().find(|usage| usage.name == container)?.usage;
            let usage = ByResource::from_fn(|resource| usage[resource].map(|amount| resource.whole(amount)));
            Some(Sample { at: reading.timestamp.as_second(), usage, count: 1 })
        };
        for key in vpas {
            self.visit(key, |view, record| record.sample(view, now(), read, self.metrics.usage_observer(view.vpa)));
        }
    }

    /// Writes to the store whatever it lacks. A failure leaves checkpoints to carry the history.
    pub(super) async fn save(&self) {
        let Some(store) = &self.store else { return };
        loop {
            let store = store.clone().lock_owned().await;
            let changes: Vec<_> = (self.records.borrow_mut().iter_mut())
                .filter_map(|(key, record)| {
                    std::mem::take(&mut record.unsaved).then(|| (key.clone(), Some(store::encode(record))))
                })
                .take(RECORDS_PER_WRITE)
                .collect();
            if changes.is_empty() {
                return;
            }
            self.write_to_store(store, changes).await;
        }
    }

    pub(super) async fn write_to_store(
        &self,
        store: tokio::sync::OwnedMutexGuard<store::Store>,
        changes: Vec<(Key, Option<Vec<u8>>)>,
    ) {
        let outcome =
            tokio::task::spawn_blocking(move || store.write(changes).map_err(|error| error.to_string())).await;
        if let Err(cause) = outcome.unwrap_or_else(|panic| Err(panic.to_string())) {
            tracing::error!("history is not being saved, except in checkpoints: {cause}");
            self.metrics.wrote("store", false);
        }
    }

    /// Brings a VPA's status up to date, if it is far enough off.
    pub(super) async fn publish(&self, key: &Key, client: &Client) {
        let Some(vpa) = self.vpa(key) else { return };
        let Some((status, baselines)) = self.advise(&vpa) else { return };
        let annotate = vpa.annotations().get(BASELINES) != baselines.as_ref();
        if !self.may_write() || (status.is_none() && !annotate) {
            return;
        }
        // Adaptive figures must never be seen without their baselines, so those come first and go last.
        let written = async {
            let annotated = match &baselines {
                Some(text) if annotate => Some(annotate_vpa(client, &vpa, BASELINES, Some(text)).await?),
                _ => None,
            };
            let edit = |latest: &Vpa, status: &mut VpaStatus| {
                if let Some((Some(wanted), _)) = self.advise(latest).filter(|_| self.may_write()) {
                    *status = wanted;
                }
            };
            if let Some(written) = patch_status(client, annotated.as_ref().unwrap_or(&vpa), edit).await? {
                self.metrics.published(&vpa, &written);
            }
            if annotate && baselines.is_none() {
                annotate_vpa(client, &vpa, BASELINES, None).await?;
            }
            Ok(())
        };
        let outcome: kube::Result<()> = written.await;
        self.metrics.wrote("status", outcome.is_ok());
        if let Err(error) = outcome {
            tracing::warn!("{key}: cannot write the status, and will try again in the next pass: {}", cause(&error));
        }
    }

    /// The status to write, if any, and the baselines' annotation. The metrics show the advice whether it is written or not.
    fn advise(&self, vpa: &Vpa) -> Option<(Option<VpaStatus>, Option<String>)> {
        self.visit_as(vpa, |view, record| {
            let now = Timestamp::now();
            let advice = advise(view, record, &self.flags.output, self.outage.borrow().as_deref(), now.as_second());
            if self.metrics.advised(view, &advice) && self.flags.dry_run {
                tracing::info!("{}: dry run: would recommend {}", Key::of(vpa), advice.summary());
            }
            (advice.status(view, now), advice.baselines.annotation())
        })
    }
}
