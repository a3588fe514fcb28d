//! VerticalPodAutoscalerCheckpoints: loading them, writing the ones that are due, and deleting orphans.
//!
//! Nothing is counted or written for a VPA until its checkpoints have been listed, so history that has not been loaded
//! is never overwritten.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use podfit_api::checkpoint::{Checkpoint, CheckpointSpec};
use podfit_api::vpa::Vpa;
use podfit_cluster::watch::{Raw, Source};
use podfit_cluster::{Kind, cause, is_object_name, status_code};
use podfit_model::{PodKey, UnixTime, checkpoint};
use serde::Deserialize;
use serde_json::json;

use super::{Recommender, now};
use podfit_advice::{BackfillState, Checkpointed, Key, Record, Urgency, onboarding};

/// The last round must fit in a pod's default grace period of 30 seconds.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(20);

impl Recommender {
    /// Makes sure that these VPAs' records have what their checkpoints have. If the list fails, they stay unloaded.
    pub(super) async fn load(&self, keys: &[Key], client: &Client) {
        let is_unloaded = |key: &&Key| {
            self.check_namespace(key) && self.records.borrow().get(key).is_none_or(|record| !record.loaded)
        };
        let mut wanted: BTreeMap<_, _> = keys
            .iter()
            .filter(is_unloaded)
            .filter_map(|key| Some((key.clone(), (self.vpa(key)?, Record::default()))))
            .collect();
        let (Some((first, _)), Some((last, _))) = (wanted.first_key_value(), wanted.last_key_value()) else { return };
        let namespace = (first.namespace == last.namespace).then(|| first.namespace.clone());

        let flags = self.flags.model.settings();
        let listed = source(namespace.as_deref())
            .list(client, |raw| {
                let Some((key, container)) = owner_of(raw) else { return };
                let Some((vpa, record)) = wanted.get_mut(&key) else { return };
                let fault = match raw.parse::<Checkpoint>() {
                    Ok(Checkpoint { status: None, .. }) => None,
                    Ok(Checkpoint { status: Some(status), metadata, .. }) => {
                        let written = status.last_update_time.as_ref().map_or(0, |time| time.0.as_second());
                        let (history, fault) =
                            checkpoint::salvage(&status, &metadata.annotations.unwrap_or_default(), &flags);
                        let settings = self.flags.model.settings_for(vpa, &vpa.tuning(), &container);
                        let checkpointed = Checkpointed::of(&history, written, &settings);
                        record.adopt(&container, history, Some(checkpointed));
                        fault.map(|fault| fault.to_string())
                    }
                    Err(cause) => Some(cause.to_string()),
                };
                if let Some(fault) = fault {
                    record.entry(&container).unreadable = Some(fault.into());
                }
            })
            .await;
        if let Err(error) = listed {
            let reason =
                format!("cannot list verticalpodautoscalercheckpoints, which must be read first: {}", cause(&error));
            if self.history_gate.shut(reason.clone()) {
                tracing::error!("{reason}");
            }
            return;
        }
        self.history_gate.open();
        wanted.into_iter().for_each(|(key, (_, found))| self.take_up(key, found));
    }

    /// Drops a record that was made in an earlier namespace of the same name. Returns false while that cannot be told yet.
    fn check_namespace(&self, key: &Key) -> bool {
        let (world, mut records) = (self.cache.read(), self.records.borrow_mut());
        let record = records.entry(key.clone()).or_default();
        let Some(namespace) = world.space(&key.namespace).namespace().filter(|it| !it.meta.deleting) else {
            // The watch of VPAs can be ahead of the watch of namespaces.
            return record.namespace.is_none() || self.cache.check([Kind::Namespace]).is_err();
        };
        if record.is_foreign_to(&namespace.meta.uid) {
            tracing::info!("{key}: its namespace has been created again, so its history starts afresh");
            *record = Record { replaces_earlier: true, ..Record::default() };
        }
        record.belong_to(&namespace.meta.uid);
        true
    }

    /// Begins to serve a VPA, with what its checkpoints hold.
    fn take_up(&self, key: Key, found: Record) {
        if std::mem::replace(&mut self.records.borrow_mut().entry(key.clone()).or_default().loaded, true) {
            return;
        }
        let taken = self.visit(&key, |view, record| {
            record.containers.iter_mut().for_each(|tracked| (tracked.checkpointed, tracked.unreadable) = (None, None));
            for found in found.containers {
                record.entry(&found.name).unreadable = found.unreadable;
                let is_partial = !found.history.knows_pods();
                if record.adopt(&found.name, found.history, found.checkpointed) && is_partial {
                    record.recover_open_peaks(view, &found.name);
                }
            }
            record.past = self.missing_range(record).map_or(BackfillState::Settled, |_| BackfillState::Awaited);
        });
        // The VPA may have gone while its checkpoints were listed.
        self.records.borrow_mut().entry(key).and_modify(|record| record.loaded = taken.is_some());
    }

    pub(super) async fn keep_checkpoints(&self) {
        let writes = async {
            loop {
                self.statuses_written.notified().await;
                let began = Instant::now();
                self.write_checkpoints(Urgency::Hourly, 1, began + self.flags.history.checkpoints_timeout).await;
                self.metrics.took("MaintainCheckpoints", began);
            }
        };
        let collection = async {
            loop {
                tokio::time::sleep(self.flags.history.checkpoints_gc_interval).await;
                let began = Instant::now();
                self.forget_deleted().await;
                // A checkpoint that could not be read may have been mended or deleted.
                for record in self.records.borrow_mut().values_mut() {
                    record.loaded &= record.containers.iter().all(|tracked| tracked.unreadable.is_none());
                }
                self.delete_orphans().await;
                self.metrics.took("GarbageCollect", began);
            }
        };
        tokio::join!(writes, collection);
    }

    /// Writes every checkpoint that lacks anything, for whoever comes next.
    pub(super) async fn write_last_checkpoints(&self) {
        let limit = self.flags.history.checkpoints_timeout.min(SHUTDOWN_LIMIT);
        let round =
            self.write_checkpoints(Urgency::Behind, self.flags.update_worker_count.into(), Instant::now() + limit);
        if tokio::time::timeout(limit, round).await.is_err() {
            tracing::warn!("there was no time to bring every checkpoint up to date");
        }
    }

    /// Writes the checkpoints that are at least this urgent: the most urgent first, and among those the stalest.
    async fn write_checkpoints(&self, least: Urgency, at_once: usize, deadline: Instant) {
        if !self.may_write() {
            return;
        }
        let mut due = Vec::new();
        for key in self.served() {
            let (Some(vpa), records) = (self.vpa(&key), self.records.borrow()) else { continue };
            let tuning = vpa.tuning();
            for tracked in records.get(&key).iter().filter(|record| record.loaded).flat_map(|record| &record.containers)
            {
                let settings = self.flags.model.settings_for(&vpa, &tuning, &tracked.name);
                if let Some(urgency) =
                    tracked.checkpoint_urgency(&key, now(), &settings).filter(|urgency| urgency.is_at_least(least))
                {
                    due.push((
                        urgency.rank(),
                        tracked.checkpointed.map(|saved| saved.written),
                        key.clone(),
                        tracked.name.clone(),
                    ));
                }
            }
        }
        due.sort_unstable();
        let in_time = stream::iter(due).take_while(|_| std::future::ready(Instant::now() < deadline));
        in_time
            .for_each_concurrent(at_once, async |(_, _, key, container)| {
                self.write_checkpoint(&key, &container, least).await
            })
            .await;
    }

    /// Writes one checkpoint, if it is still at least this urgent.
    pub(super) async fn write_checkpoint(&self, key: &Key, container: &str, least: Urgency) {
        let prepared = self.visit(key, |view, record| {
            let tracked = record.containers.iter().find(|tracked| *tracked.name == *container)?;
            let settings = view.flags.settings_for(view.vpa, &view.tuning, container);
            tracked.checkpoint_urgency(key, now(), &settings).filter(|urgency| urgency.is_at_least(least))?;
            let annotations = checkpoint::annotations(&tracked.history, &view.settings(container, record));
            let object = Checkpoint {
                metadata: ObjectMeta { annotations: Some(annotations), ..ObjectMeta::default() },
                spec: CheckpointSpec { vpa_object_name: key.name.to_string(), container_name: container.into() },
                status: Some(checkpoint::status(&tracked.history, now(), &view.flags.settings())),
            };
            Some((object, tracked.checkpointed.is_some(), tracked.as_checkpointed(now(), &settings)))
        });
        let Some((object, exists, checkpointed)) = prepared.flatten().filter(|_| self.may_write()) else { return };
        let outcome = put(&Api::namespaced(self.runtime.client.clone(), &key.namespace), object, exists).await;
        self.metrics.wrote("checkpoint", outcome.is_ok());
        match outcome {
            Ok(Put::Written) => {
                self.visit(key, |_, record| record.entry(container).checkpointed = Some(checkpointed));
            }
            Ok(Put::Unread) => drop(self.visit(key, |_, record| record.loaded = false)),
            Err(error) => tracing::warn!("{key}: cannot write the checkpoint of {container}: {}", cause(&error)),
        }
    }

    fn exists(&self, key: &Key) -> bool {
        let world = self.cache.read();
        let space = world.space(&key.namespace);
        space.vpa(&key.name).is_some() || space.unreadable_vpas().any(|(meta, _)| meta.name == key.name)
    }

    /// Drops the records of VPAs that are gone. Until now, one that was deleted and applied again kept its history.
    async fn forget_deleted(&self) {
        let is_gone = |key: &Key, record: &mut Record| {
            let updated = record.containers.iter().filter_map(|tracked| tracked.history.updated()).max();
            !self.exists(key) && !is_in_grace(key, updated)
        };
        let gone: Vec<_> = self.records.borrow_mut().extract_if(.., is_gone).map(|(key, _)| (key, None)).collect();
        if let Some(store) = self.store.as_ref().filter(|_| !gone.is_empty()) {
            self.write_to_store(store.clone().lock_owned().await, gone).await;
        }
    }

    /// Deletes the checkpoints whose VPA is gone, whichever recommender wrote them, and ours whose container is gone.
    async fn delete_orphans(&self) {
        let (client, mut orphans) = (&self.runtime.client, Vec::new());
        let listed = source(self.flags.scope.only())
            .list(client, |raw| {
                let Some((key, container)) = owner_of(raw).filter(|_| self.flags.scope.contains(raw.namespace()))
                else {
                    return;
                };
                let expired = || {
                    let forgotten = |view: &podfit_advice::VpaView, record: &mut Record| {
                        record.get(&container).is_none()
                            && !view.pods.is_empty()
                            && !view.containers(record).contains(&&*container)
                    };
                    self.visit(&key, forgotten) == Some(true)
                };
                let vpa_is_gone = !self.exists(&key);
                let written = || Some(raw.parse::<Checkpoint>().ok()?.status?.last_update_time?.0.as_second());
                if (vpa_is_gone && !is_in_grace(&key, written())) || expired() {
                    orphans.push((raw.name().to_owned(), key, vpa_is_gone));
                }
            })
            .await;
        if let Err(error) = listed {
            return tracing::warn!("cannot list checkpoints, so no orphan is deleted: {}", cause(&error));
        }
        for (name, key, vpa_is_gone) in orphans.into_iter().take_while(|_| self.may_write()) {
            let deletion = async {
                // The cache may be behind, and history cannot be brought back.
                let vpas = Api::<Vpa>::namespaced(client.clone(), &key.namespace);
                if vpa_is_gone && is_object_name(&key.name) && vpas.get_metadata_opt(&key.name).await?.is_some() {
                    return Ok(());
                }
                Api::<Checkpoint>::namespaced(client.clone(), &key.namespace)
                    .delete(&name, &DeleteParams::default())
                    .await?;
                tracing::info!("deleted the orphaned checkpoint {}/{name}", key.namespace);
                Ok(())
            };
            if let Some(error) = deletion.await.err().filter(|error| status_code(error) != Some(404)) {
                tracing::warn!("cannot delete the checkpoint {}/{name}: {}", key.namespace, cause(&error));
            }
        }
    }
}

/// Whether the history of a VPA that has gone is still kept.
fn is_in_grace(key: &Key, updated: Option<UnixTime>) -> bool {
    updated.is_some_and(|updated| (0..onboarding::grace(&key.name)).contains(&(now() - updated).max(0)))
}

/// A cluster without the checkpoints' CRD has none.
fn source(namespace: Option<&str>) -> Source {
    Source { optional: true, ..Source::of::<Checkpoint>(namespace) }
}

/// The VPA and container that a checkpoint is for. Its name does not tell: `a-b` and `c` give the same as `a` and `b-c`.
fn owner_of(raw: &Raw) -> Option<(Key, String)> {
    #[derive(Deserialize)]
    struct Head {
        spec: CheckpointSpec,
    }
    let spec = raw.parse::<Head>().ok()?.spec;
    Some((Key::new(raw.namespace(), &spec.vpa_object_name), spec.container_name))
}

enum Put {
    Written,
    /// A checkpoint has appeared since they were listed, as from a backup. It must be read first.
    Unread,
}

/// Creates or replaces a checkpoint under upstream's name for it, or under one with a hash if that name is another's or
/// too long.
async fn put(api: &Api<Checkpoint>, mut object: Checkpoint, exists: bool) -> kube::Result<Put> {
    let CheckpointSpec { vpa_object_name: vpa, container_name: container } = object.spec.clone();
    let patch = json!([
        { "op": "test", "path": "/spec/vpaObjectName", "value": vpa },
        { "op": "test", "path": "/status/version", "value": checkpoint::VERSION },
        { "op": "add", "path": "/metadata/annotations", "value": object.metadata.annotations },
        { "op": "add", "path": "/status", "value": object.status },
    ]);
    let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
    let mut put_as = async |name: String| {
        object.metadata.name = Some(name.clone());
        let create = async || api.create(&PostParams::default(), &object).await.map(|_| Put::Written);
        let replace = async || api.patch_metadata(&name, &PatchParams::default(), &patch).await.map(|_| Put::Written);
        match if exists { replace().await } else { create().await } {
            Err(error) if exists && status_code(&error) == Some(404) => create().await,
            Err(error) if !exists && status_code(&error) == Some(409) => {
                let found = api.get(&name).await?;
                let is_unread = found.spec.vpa_object_name == vpa && found.status.is_some();
                if is_unread { Ok(Put::Unread) } else { replace().await }
            }
            outcome => outcome,
        }
    };
    match put_as(format!("{vpa}-{container}")).await {
        Err(error) if status_code(&error) == Some(422) => {
            let stem: String = vpa.chars().take(160).collect();
            put_as(format!("{}-{container}-{:x}", stem.trim_end_matches('.'), PodKey::of(&vpa).number())).await
        }
        outcome => outcome,
    }
}
