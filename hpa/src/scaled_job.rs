//! The ScaledJob front end: at each poll, starts Jobs for the work that the triggers report.
//!
//! Jobs are listed from the API server and not from a cache, since one that lagged would let the maximum be passed.

mod jobs;
mod strategy;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, anyhow, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ListMeta, ListParams, ObjectMeta, PostParams};
use kube::core::Request;
use podfit_api::keda::{LONGEST_NAME, ScaledJob, Status, TriggerActivity, polling_interval};
use podfit_api::slim::Owner;
use podfit_cluster::client::Limits;
use podfit_cluster::watch::{Need, Source};
use podfit_replicas::forecast;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;

use crate::actor::Actor;
use crate::keda;
use crate::objects::{self, Handle, Objects, Wake, Watched};
use crate::request::{MANAGER, explain, unless_overtaken};
use crate::status_writer::StatusWriter;
use crate::triggers::{Feed, Freshness, Scope, Triggers, Workload};
use crate::worker::Worker;
use jobs::{Job, NAME_LABEL, Observed, Retention};
use strategy::{Sizing, Work};

const PAGE_SIZE: u32 = 250;
const PAGE_LIMITS: Limits = Limits { bytes: 32 << 20, ..Limits::DEFAULT };

/// Watches ScaledJobs. The worker is ready without them, since readiness only routes the calls for external metrics.
pub fn watch(worker: &Worker) -> Arc<Objects<ScaledJob>> {
    let source = Source { optional: true, ..Source::of::<ScaledJob>(worker.flags.scope.only()) };
    Objects::watch(&worker.runtime, source, Need::Optional, worker.flags.scope.clone(), |raw, _| {
        let mut object: ScaledJob = raw.parse()?;
        objects::slim(&mut object.metadata);
        Ok(object)
    })
}

/// Acts on every ScaledJob, until it is dropped.
pub async fn run(worker: &Arc<Worker>, objects: &Objects<ScaledJob>) {
    let shared = worker.clone();
    objects.supervise(&worker.progress, move |handle| follow(shared.clone(), handle)).await;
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
    let mut writer = StatusWriter::new(&worker);
    let mut plan = Plan::new(&worker, &handle.get());
    loop {
        let object = handle.get();
        let due = Instant::now() + plan.as_ref().map_or(worker.flags.period, |plan| plan.interval);
        if let Err(error) = task.poll(&object, &mut plan, &handle).await {
            keda::set_failed(&worker, &actor, &mut task.status, &error);
        }
        let difference = keda::difference(handle.get().status.as_ref(), &task.status);
        writer.publish::<ScaledJob>(&worker, &object.metadata, &task.status, difference);
        writer.flush().await;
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
    triggers: Triggers,
    feed: Feed,
    /// What each new Job is made from.
    manifest: Vec<u8>,
}

impl Plan {
    fn new(worker: &Worker, object: &ScaledJob) -> Result<Self> {
        let spec = &object.spec;
        ensure!(object.name_any().len() <= LONGEST_NAME, "its name is over {LONGEST_NAME} characters");
        let triggers = Triggers::parse(&spec.triggers)?;
        let actor = Actor::of::<ScaledJob>(&object.metadata);
        let warn = |message: &str| worker.warn(&actor, "TriggerIgnored", message.into());
        if !triggers.resources.is_empty() {
            warn("cpu and memory triggers measure running pods, and are ignored in a ScaledJob");
        }
        if spec.triggers.iter().any(|it| it.metric_type.is_some() || it.use_cached_metrics == Some(true)) {
            warn("metricType and useCachedMetrics are ignored in a ScaledJob");
        }
        if object.annotations().contains_key(forecast::ENABLED_ANNOTATION) {
            warn("a ScaledJob has no forecast, so the annotation podfit.io/forecast is ignored");
        }
        check_triggers(worker, &actor, &triggers)?;
        let template = Workload::Template(spec.job_target_ref.get("template").cloned().unwrap_or_default());
        let interval = polling_interval(spec.polling_interval).map_err(Error::msg)?;
        let scope = Scope::new(&object.metadata, interval, template, spec.env_source_container_name.clone());
        Ok(Self {
            interval,
            sizing: Sizing::new(spec)?,
            retention: Retention::new(spec)?,
            feed: Feed::new(worker.keyring.clone(), scope, &triggers.external, None),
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
    async fn poll(&mut self, object: &ScaledJob, plan: &mut Result<Plan>, handle: &Handle<ScaledJob>) -> Result<()> {
        keda::describe(&mut self.status, &object.spec.triggers);
        // Deleting a ScaledJob needs no work from podfit, but KEDA leaves its finalizer on every one.
        keda::set_finalizer(self.worker, object, false).await?;
        let plan = plan.as_mut().map_err(|error| anyhow!("{error:#}"))?;
        let paused = keda::switch(&object.metadata, "paused");
        keda::set_paused(&mut self.status, self.actor, paused);
        if paused || object.metadata.deletion_timestamp.is_some() {
            keda::set_trigger_values(&mut self.status, &[], &[]);
            return Ok(());
        }
        if let Some(triggers) = plan.feed.learn(&plan.triggers).await {
            check_triggers(self.worker, self.actor, &triggers)?;
            plan.triggers = triggers;
        }
        self.start_jobs(object, plan, handle).await
    }

    async fn start_jobs(&mut self, object: &ScaledJob, plan: &Plan, handle: &Handle<ScaledJob>) -> Result<()> {
        // Jobs are read before the triggers. A Job that took its item and ended between the two reads would otherwise be started again.
        let collection = Request::new(format!("/apis/batch/v1/namespaces/{}/jobs", self.actor.namespace));
        let mut jobs: Vec<Job> = self.list(&collection).await?;
        jobs.retain(|job| keda::controls(&object.metadata, &job.metadata));
        let mut pods = Vec::new();
        if plan.sizing.weighs_pending_jobs() {
            pods = self.list(&Request::new(format!("/api/v1/namespaces/{}/pods", self.actor.namespace))).await?;
        }
        let work = self.read_work(plan).await?;

        // Reads and writes can take minutes, and the user may pause or delete the object meanwhile.
        let (worker, client) = (self.worker, &self.worker.runtime.client);
        let may_act = || worker.may_write() && !handle.is_outdated();
        for job in plan.retention.surplus(object.metadata.generation, &jobs) {
            if !may_act() {
                break;
            }
            let name = job.metadata.name.as_deref().unwrap_or_default();
            let _place = worker.writes.enter(&self.actor.namespace).await;
            unless_overtaken(client.request::<IgnoredAny>(collection.delete(name, &plan.retention.deletion)?).await)?;
            handle.report_progress(Instant::now());
        }
        let count = plan.sizing.jobs_to_start(&work, jobs::unfinished(&object.spec, &jobs, &pods));
        if count > 0 && worker.flags.dry_run {
            tracing::info!("dry run: {} would start {count} Jobs", self.actor);
        }
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let mut started = 0;
        while started < count && may_act() {
            let _place = worker.writes.enter(&self.actor.namespace).await;
            client.request::<IgnoredAny>(collection.create(&params, plan.manifest.clone())?).await.map_err(explain)?;
            worker.instruments.jobs.get_or_create(&Vec::new()).inc();
            handle.report_progress(Instant::now());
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
        let triggers = &plan.triggers.external;
        let outcomes = plan.feed.read(triggers, 0..triggers.len(), Freshness::Poll).await;
        keda::set_trigger_values(&mut self.status, triggers, &outcomes);
        let (mut work, mut failures) = (Vec::new(), Vec::new());
        self.status.triggers_activity.clear();
        for (trigger, outcome) in triggers.iter().zip(&outcomes) {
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
        if active {
            keda::set_active(&mut self.status, Timestamp::now());
        } else {
            keda::set(&mut self.status, "Active", Some(false), "ScalerNotActive", "no trigger is active");
        }
        keda::set_ready(self.worker, self.actor, &mut self.status, &outcomes, &failures, active);
        Ok(work)
    }

    /// Lists the object's Jobs or pods a page at a time, and keeps little of each: a tenant may have thousands.
    async fn list<S>(&self, collection: &Request) -> Result<Vec<Observed<S>>>
    where
        S: DeserializeOwned + Default,
    {
        #[derive(Deserialize)]
        struct Page<T> {
            metadata: ListMeta,
            items: Vec<T>,
        }
        let mut params = ListParams::default().labels(&format!("{NAME_LABEL}={}", self.actor.name)).limit(PAGE_SIZE);
        let mut all = Vec::new();
        loop {
            let request = PAGE_LIMITS.on(collection.list(&params)?);
            let page: Page<Observed<S>> = self.worker.runtime.client.request(request).await.map_err(explain)?;
            all.extend(page.items.into_iter().map(Observed::slim));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }
}

/// Warns of the metadata that has no effect, and fails if a trigger has no threshold.
fn check_triggers(worker: &Worker, actor: &Actor, triggers: &Triggers) -> Result<()> {
    for message in &triggers.ignored {
        worker.warn(actor, "TriggerIgnored", message.clone());
    }
    triggers.external.iter().try_for_each(|trigger| trigger.target().map(drop))
}
