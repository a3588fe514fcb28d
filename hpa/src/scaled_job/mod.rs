//! The ScaledJob front end: at each poll, starts Jobs for the work that the triggers report.
//!
//! Jobs are listed from the API server and not from a cache, since one that lagged would let the maximum be passed.

mod jobs;
mod strategy;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::core::Request;
use podfit_api::keda::{ScaledJob, Status, TriggerActivity};
use podfit_api::slim::Owner;
use podfit_cluster::watch::Source;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;

use crate::keda;
use crate::objects::{self, Handle, Objects, Wake, Watched};
use crate::request::{MANAGER, explain, write_status};
use crate::triggers::{External, Feed, Freshness, Scope, Triggers, Workload};
use crate::worker::{Actor, Worker};
use jobs::{Job, NAME_LABEL, Retention};
use strategy::{Sizing, Work};

/// Watches ScaledJobs.
pub fn watch(worker: &Worker) -> Arc<Objects<ScaledJob>> {
    let source = Source { optional: true, ..Source::of::<ScaledJob>(worker.flags.scope.only()) };
    Objects::watch(&worker.runtime, source, worker.flags.scope.clone(), |raw, _| {
        let mut object: ScaledJob = raw.parse()?;
        objects::slim(&mut object.metadata);
        Ok(object)
    })
}

/// Acts on every ScaledJob, until it is dropped.
pub async fn run(worker: &Arc<Worker>, objects: &Objects<ScaledJob>) {
    let worker = worker.clone();
    objects.supervise(move |handle| follow(worker.clone(), handle)).await;
}

impl Watched for ScaledJob {
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn target(&self) -> Option<Owner> {
        None
    }

    fn has_intent_of(&self, other: &Self) -> bool {
        keda::same_intent(&self.metadata, &other.metadata)
    }
}

async fn follow(worker: Arc<Worker>, mut handle: Handle<ScaledJob>) {
    let actor = Actor::of::<ScaledJob>(&handle.get().metadata);
    let mut task = Task { worker: &worker, actor: &actor, status: handle.get().status.clone().unwrap_or_default() };
    let mut plan = Plan::new(&worker, &handle.get());
    loop {
        let object = handle.get();
        let due = Instant::now() + plan.as_ref().map_or(worker.flags.period, |plan| plan.interval);
        keda::describe(&mut task.status, &object.spec.triggers);
        // Deleting a ScaledJob needs no work of ours, but KEDA leaves its finalizer on every one.
        let outcome = match (keda::set_finalizer(&worker, &*object, false).await, &plan) {
            (Ok(()), Ok(plan)) => task.poll(&object, plan, &handle).await,
            (released, plan) => released.and(plan.as_ref().map(drop).map_err(|error| anyhow::anyhow!("{error:#}"))),
        };
        if let Err(error) = outcome {
            keda::set_failed(&worker, &actor, &mut task.status, &error);
        }
        if object.status.as_ref() != Some(&task.status) && worker.may_write() {
            write_status::<ScaledJob>(worker.runtime.client.clone(), &object.metadata, &task.status).await;
        }
        match handle.sleep_until(due).await {
            Some(Wake::Due) => {}
            Some(Wake::Edited) => plan = Plan::new(&worker, &handle.get()),
            None => return,
        }
    }
}

/// A valid ScaledJob's rules and running triggers.
struct Plan {
    interval: Duration,
    sizing: Sizing,
    retention: Retention,
    triggers: Vec<External>,
    feed: Feed,
    /// What each new Job is made from.
    manifest: Vec<u8>,
}

impl Plan {
    fn new(worker: &Worker, object: &ScaledJob) -> Result<Self> {
        let spec = &object.spec;
        ensure!(object.name_any().len() <= 63, "its name is over 63 characters");
        let Triggers { resources, external: triggers, mut ignored } = Triggers::parse(&spec.triggers)?;
        if !resources.is_empty() {
            ignored.push("cpu and memory triggers measure running pods, and are ignored in a ScaledJob".into());
        }
        if spec.triggers.iter().any(|it| it.metric_type.is_some() || it.use_cached_metrics == Some(true)) {
            ignored.push("metricType and useCachedMetrics are ignored in a ScaledJob".into());
        }
        let actor = Actor::of::<ScaledJob>(&object.metadata);
        ignored.into_iter().for_each(|message| worker.warn(&actor, "TriggerIgnored", message));
        triggers.iter().try_for_each(|trigger| trigger.target().map(drop))?;
        let template = Workload::Template(spec.job_target_ref.get("template").cloned().unwrap_or_default());
        let scope = Scope::new(&object.metadata, template, spec.env_source_container_name.clone());
        Ok(Self {
            interval: keda::polling_interval(spec.polling_interval)?,
            sizing: Sizing::new(spec)?,
            retention: Retention::new(spec)?,
            feed: Feed::new(worker.keyring.clone(), scope, &triggers, None),
            triggers,
            manifest: serde_json::to_vec(&jobs::manifest(object))?,
        })
    }
}

struct Task<'a> {
    worker: &'a Worker,
    actor: &'a Actor,
    status: Status,
}

impl Task<'_> {
    async fn poll(&mut self, object: &ScaledJob, plan: &Plan, handle: &Handle<ScaledJob>) -> Result<()> {
        let paused = keda::switch(&object.metadata, "paused");
        keda::set_paused(&mut self.status, self.actor, paused);
        if paused || object.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        // Jobs before work: a Job that took its item and ended between the two reads would otherwise be started again.
        let collection = Request::new(format!("/apis/batch/v1/namespaces/{}/jobs", self.actor.namespace));
        let mut jobs: Vec<Job> = self.list(&collection).await?;
        jobs.retain(|job| keda::controls(&object.metadata, &job.metadata));
        let pods = match plan.sizing.weighs_pending_jobs() {
            true => self.list(&Request::new(format!("/api/v1/namespaces/{}/pods", self.actor.namespace))).await?,
            false => Vec::new(),
        };
        let work = self.read_work(plan).await?;

        // Reads and writes can take minutes, and the user may pause or delete the object meanwhile.
        let (worker, client) = (self.worker, &self.worker.runtime.client);
        let may_act = || worker.may_write() && !handle.is_outdated();
        for job in plan.retention.surplus(object.metadata.generation, &jobs).iter().filter(|_| may_act()) {
            let request =
                collection.delete(job.metadata.name.as_deref().unwrap_or_default(), &plan.retention.deletion)?;
            keda::settled(client.request::<IgnoredAny>(request).await)?;
        }
        let count = plan.sizing.jobs_to_start(&work, jobs::unfinished(&object.spec, &jobs, &pods));
        if count > 0 && worker.flags.dry_run {
            tracing::info!("dry run: {} would start {count} Jobs", self.actor);
        }
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let mut started = 0;
        while started < count && may_act() {
            client.request::<IgnoredAny>(collection.create(&params, plan.manifest.clone())?).await.map_err(explain)?;
            worker.instruments.jobs.get_or_create(&Vec::new()).inc();
            started += 1;
        }
        if started > 0 {
            tracing::info!("{} started {started} Jobs", self.actor);
            worker.inform(self.actor, "KEDAJobsCreated", format!("Created {started} jobs"));
        }
        Ok(())
    }

    /// The work of each active trigger. One that fails reports none, and the others go on.
    async fn read_work(&mut self, plan: &Plan) -> Result<Vec<Work>> {
        let outcomes = plan.feed.read(&plan.triggers, 0..plan.triggers.len(), Freshness::Poll).await;
        let (mut work, mut failures) = (Vec::new(), Vec::new());
        self.status.triggers_activity.clear();
        for (trigger, outcome) in plan.triggers.iter().zip(&outcomes) {
            let items = outcome.reading.as_ref().map(|reading| reading.value);
            let is_active =
                outcome.reading.as_ref().is_ok_and(|reading| reading.is_active(trigger.definition.activation));
            self.status.triggers_activity.insert(trigger.metric.clone(), TriggerActivity { is_active });
            match items {
                Ok(items) if is_active => work.push(Work { items, per_job: trigger.target()? }),
                Ok(_) => {}
                Err(cause) => failures.push(cause.clone()),
            }
        }
        let active = !work.is_empty() || plan.sizing.has_standing_jobs();
        match active {
            true => keda::set_active(&mut self.status, Timestamp::now()),
            false => keda::set(&mut self.status, "Active", Some(false), "ScalerNotActive", "no trigger is active"),
        }
        keda::set_ready(self.worker, self.actor, &mut self.status, &outcomes, &failures, active);
        Ok(work)
    }

    async fn list<T: DeserializeOwned>(&self, collection: &Request) -> Result<Vec<T>> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        let request = collection.list(&ListParams::default().labels(&format!("{NAME_LABEL}={}", self.actor.name)))?;
        Ok(self.worker.runtime.client.request::<List<T>>(request).await.map_err(explain)?.items)
    }
}
