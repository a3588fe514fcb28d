//! The task of one ScaledObject: polls its triggers, keeps its HPA or syncs in its place, and writes its status.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerStatus;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use podfit_api::keda::{ScaledObject, Status};
use podfit_replicas::Situation;
use tokio::time::Instant;

use super::activity::{Activity, Cooldown, Step};
use super::entry::{Entry, Instance};
use super::forecast::{ObjectForecast, Poll};
use super::generated::{self, GeneratedHpa};
use super::plan::{Pause, Plan};
use super::push::Pushes;
use super::signal::Signal;
use super::status;
use crate::actor::Actor;
use crate::autoscaler::{Autoscaler, Request};
use crate::forecaster::Outlook;
use crate::keda;
use crate::objects::{Handle, Objects, Watched};
use crate::status_writer::StatusWriter;
use crate::triggers::Freshness;
use crate::worker::Worker;

pub(super) async fn follow(worker: Arc<Worker>, objects: Arc<Objects<Entry>>, mut handle: Handle<Entry>) {
    let (actor, pushes) = (Actor::of::<ScaledObject>(handle.get().meta()), Pushes::default());
    let mut task = Task::new(&worker, &objects, &actor, &pushes, &handle.get().object);
    // One round for each edit. A read can take a minute, and what it decides must not land after a pause or a deletion.
    while handle.sleep_until(Instant::now()).await.is_some() {
        pushes.allow_waking(None);
        let instance = listening(&handle.get());
        let listen = async {
            if let Some(instance) = instance {
                pushes.listen(&worker, &actor, &instance).await;
            }
        };
        handle
            .until_outdated(async {
                tokio::join!(listen, task.run(&handle));
            })
            .await;
    }
}

/// The triggers whose servers may wake the object. A paused or deleted object listens to none.
fn listening(entry: &Entry) -> Option<Arc<Instance>> {
    let scales = matches!(Pause::of(&entry.object), Ok(None)) && entry.meta().deletion_timestamp.is_none();
    if scales { entry.instance().ok().cloned() } else { None }
}

struct Task<'a> {
    worker: &'a Worker,
    objects: &'a Objects<Entry>,
    actor: &'a Actor,
    pushes: &'a Pushes,
    status: Status,
    writer: StatusWriter,
    cooldown: Cooldown,
    generated_hpa: GeneratedHpa,
    /// In direct mode, while the workload is awake.
    autoscaler: Option<Autoscaler<'a>>,
    sync_due: Instant,
    /// Whether an earlier worker may have just rescaled the target. Without an HPA, nothing records when.
    inherited: bool,
    forecast: Option<Box<ObjectForecast>>,
    /// What the forecast said at the last poll.
    outlook: Option<Outlook>,
}

impl<'a> Task<'a> {
    fn new(
        worker: &'a Worker,
        objects: &'a Objects<Entry>,
        actor: &'a Actor,
        pushes: &'a Pushes,
        object: &ScaledObject,
    ) -> Self {
        let (status, now) = (object.status.clone().unwrap_or_default(), Timestamp::now());
        let created = object.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
        let mut cooldown = Cooldown::new(created, status.last_active_time.is_some(), now);
        let inherited = object.status.is_some();
        if inherited {
            cooldown.interrupt(now);
        }
        Self {
            worker,
            objects,
            actor,
            pushes,
            status,
            writer: StatusWriter::new(worker),
            cooldown,
            generated_hpa: GeneratedHpa::default(),
            autoscaler: None,
            sync_due: Instant::now(),
            inherited,
            forecast: None,
            outlook: None,
        }
    }

    /// Polls and syncs, each at its own interval, until it is dropped.
    async fn run(&mut self, handle: &Handle<Entry>) {
        let period = self.worker.flags.period;
        let interval = handle.get().instance().map_or(period, |instance| instance.plan().interval);
        // The first interval is cut short at random, so that objects that start together do not poll together.
        let mut next_interval = interval.mul_f64(rand::random_range(0.5..1.0));
        let mut poll_due = Instant::now();
        loop {
            let entry = handle.get();
            if Instant::now() >= poll_due {
                poll_due = Instant::now() + std::mem::replace(&mut next_interval, interval);
                let was_syncing = self.autoscaler.is_some();
                if let Err(error) = self.poll(&entry).await {
                    self.stop_scaling();
                    keda::set_failed(self.worker, self.actor, &mut self.status, &error);
                    poll_due = poll_due.min(Instant::now() + period);
                }
                status::set_forecast(&mut self.status, self.outlook.as_ref());
                if !was_syncing {
                    self.sync_due = Instant::now();
                }
            }
            if Instant::now() >= self.sync_due {
                self.sync(&entry).await;
            }
            self.publish(&handle.get());
            let due = poll_due.min(self.sync_due);
            handle.report_progress(due);
            if tokio::time::timeout_at(due, self.pushes.woke.notified()).await.is_ok() {
                poll_due = Instant::now();
            }
        }
    }

    fn publish(&mut self, entry: &Entry) {
        let difference = keda::difference(entry.object.status.as_ref(), &self.status);
        self.writer.publish::<ScaledObject>(self.worker, entry.meta(), &self.status, difference);
    }

    /// Forgets what was learnt of the time up to now, in which the object did not scale.
    fn stop_scaling(&mut self) {
        self.autoscaler = None;
        self.outlook = None;
        self.pushes.allow_waking(None);
        self.cooldown.interrupt(Timestamp::now());
    }

    async fn poll(&mut self, entry: &Entry) -> Result<()> {
        let (worker, object) = (self.worker, &entry.object);
        let restores =
            object.spec.advanced.as_ref().is_some_and(|it| it.restore_to_original_replica_count == Some(true));
        if object.metadata.deletion_timestamp.is_some() {
            let replicas = if restores { self.status.original_replica_count } else { None };
            self.hold(entry, replicas, "the ScaledObject is deleted").await?;
            return keda::set_finalizer(worker, object, false).await;
        }
        keda::set_finalizer(worker, object, restores).await?;
        keda::describe(&mut self.status, &object.spec.triggers);
        generated::check_is_oldest(self.objects, entry)?;
        // While another's HPA scales the target, neither a pause nor a deletion may set its replicas.
        let no_other_hpa = entry.instance().map_or(Ok(()), |it| generated::check_hpas(worker, entry, &it.plan()));
        if no_other_hpa.is_ok() {
            self.record_target(entry, restores).await?;
        }

        let pause = Pause::of(object)?;
        keda::set_paused(&mut self.status, self.actor, pause.is_some());
        self.status.paused_replica_count = pause.and_then(|pause| pause.replicas);
        if let Some(pause) = pause {
            let replicas = if no_other_hpa.is_ok() { pause.replicas } else { None };
            self.hold(entry, replicas, "autoscaling.keda.sh/paused-replicas is set").await?;
        }
        no_other_hpa?;
        entry.instance()?;
        if pause.is_some() {
            keda::set_ready(worker, self.actor, &mut self.status, &[], &[], true);
            keda::set_trigger_values(&mut self.status, &[], &[]);
            return Ok(());
        }

        let plan = entry.learn_plan().await?;
        let hpa_name = worker.generates_hpas().then(|| plan.hpa_name.clone());
        generated::remove(worker, entry, self.status.hpa_name.as_deref(), hpa_name.as_deref()).await?;
        if hpa_name.is_some() {
            self.generated_hpa.keep(worker, object, &plan).await?;
        }
        self.status.hpa_name = hpa_name;
        self.follow_triggers(entry, &plan).await
    }

    /// Notes the target's first count. If the object `restores` it, it is stored before anything changes it.
    async fn record_target(&mut self, entry: &Entry, restores: bool) -> Result<()> {
        let target = entry.object.spec.scale_target_ref.reference();
        self.status.scale_target_kind =
            Some(format!("{}.{}", target.api_version.as_deref().unwrap_or_default(), target.kind));
        if self.status.original_replica_count.is_none() {
            let size = self.worker.targets.live_size(&self.actor.namespace, &target).await?;
            self.status.original_replica_count = Some(size.replicas);
            if restores {
                self.writer.flush().await;
                self.publish(entry);
                self.writer.flush().await;
            }
        }
        Ok(())
    }

    /// Stops all scaling, and sets the target to `replicas` if there is such a count and such a target.
    async fn hold(&mut self, entry: &Entry, replicas: Option<i32>, cause: &str) -> Result<()> {
        self.stop_scaling();
        generated::remove(self.worker, entry, self.status.hpa_name.as_deref(), None).await?;
        self.status.hpa_name = None;
        let Some(replicas) = replicas else { return Ok(()) };
        let target = entry.object.spec.scale_target_ref.reference();
        match self.worker.targets.live_size(&self.actor.namespace, &target).await {
            Ok(size) if size.replicas != replicas => {
                self.worker.rescale(self.actor, &target, size.replicas, replicas, cause).await.map(drop)
            }
            Err(error) if error.is_transient() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Reads the triggers, and moves the target from or to zero if they call for that.
    async fn follow_triggers(&mut self, entry: &Entry, plan: &Arc<Plan>) -> Result<()> {
        let (worker, actor, instance) = (self.worker, self.actor, entry.instance()?);
        for message in &plan.triggers.ignored {
            worker.warn(actor, "TriggerIgnored", message.clone());
        }
        let triggers = &plan.triggers.external;
        let outcomes = instance.feed.read(triggers, 0..triggers.len(), Freshness::Poll).await;
        let size = worker.targets.size(&actor.namespace, &plan.autoscaler.scale_target_ref).await?;
        let now = Timestamp::now();

        let level = |it: &Signal| it.level(&outcomes[it.inputs.clone()], plan.fallback.as_ref(), size.replicas);
        let levels: Vec<_> = plan.signals.iter().map(level).collect();
        let activities: Vec<_> = plan.signals.iter().zip(&levels).map(|(it, level)| Activity::of(it, level)).collect();
        self.update_forecast(Poll { object: &entry.object, instance, plan, levels: &levels, size: &size, now }).await;
        let of_triggers =
            if self.pushes.take() { Activity::Active } else { Activity::combine(&plan.resting, &activities) };
        let expected = self.outlook.as_ref().is_some_and(|outlook| outlook.expects_activity);
        let activity = if expected { Activity::Active } else { of_triggers };
        let mut step = self.cooldown.step(&plan.resting, activity, size.replicas, now);
        // A pause may be waiting in a watch that is behind.
        if matches!(step, Step::Rest(_)) && self.objects.check().is_err() {
            step = Step::Cool;
        }

        let still_scales = of_triggers == Activity::Active || plan.fallback.is_some();
        status::set_metrics(&mut self.status, plan, &outcomes, &levels, &activities);
        status::set_ready(worker, actor, &mut self.status, &outcomes, &levels, still_scales);
        status::set_activity(&mut self.status, of_triggers, step, now);

        let cause = match step {
            Step::Wake(_) if of_triggers == Activity::Active => "a trigger is active",
            Step::Wake(_) if expected => "the forecast expects demand soon",
            Step::Wake(_) => "it is below minReplicaCount",
            Step::Rest(_) | Step::Cool | Step::Stay => "no trigger is active",
        };
        let current = self.take_step(plan, step, size.replicas, cause).await?;
        let asleep = plan.resting.is_asleep(current);
        self.pushes.allow_waking((asleep && !plan.resting.hold_out).then_some(current));
        if asleep || worker.generates_hpas() {
            self.autoscaler = None;
        } else if self.autoscaler.is_none() {
            let last_scale_time = std::mem::replace(&mut self.inherited, true).then_some(Time(now));
            let status = HorizontalPodAutoscalerStatus { last_scale_time, ..Default::default() };
            self.autoscaler = Some(Autoscaler::new(worker, actor, status));
        }
        Ok(())
    }

    async fn update_forecast(&mut self, poll: Poll<'_>) {
        let (worker, actor) = (self.worker, self.actor);
        self.outlook = match &poll.plan.forecast {
            Ok(Some(options)) => {
                let start = || Box::new(ObjectForecast::new(worker, actor, poll.object, poll.now));
                // Boxed, so that the tasks of objects without a forecast stay small.
                Some(Box::pin(self.forecast.get_or_insert_with(start).update(worker, actor, *options, poll)).await)
            }
            Ok(None) => {
                self.forecast = None;
                None
            }
            Err(message) => Some(Outlook::none("InvalidAnnotation", message)),
        };
    }

    /// Carries out `step` on a target that has `current` replicas, and returns the count that it has afterwards.
    async fn take_step(&mut self, plan: &Plan, step: Step, current: i32, cause: &str) -> Result<i32> {
        let (to, reason) = match step {
            Step::Wake(to) => (to, "KEDAScaleTargetActivated"),
            Step::Rest(to) => (to, "KEDAScaleTargetDeactivated"),
            Step::Stay | Step::Cool => return Ok(current),
        };
        let target = &plan.autoscaler.scale_target_ref;
        if !self.worker.rescale(self.actor, target, current, to, cause).await? {
            return Ok(current);
        }
        let message = format!("Scaled {} {} from {current} to {to}: {cause}", target.kind, target.name);
        self.worker.inform(self.actor, reason, message);
        self.autoscaler = None;
        Ok(to)
    }

    /// Runs the replica engine if this task has it, and shows how the engine is doing, here or in the generated HPA.
    async fn sync(&mut self, entry: &Entry) {
        let (worker, actor) = (self.worker, self.actor);
        let due = std::mem::replace(&mut self.sync_due, worker.next_sync(&actor.namespace, Instant::now()));
        if let (Some(autoscaler), Ok(instance)) = (&mut self.autoscaler, entry.instance()) {
            let (plan, proposal) = (instance.plan(), self.outlook.as_ref().and_then(|outlook| outlook.replicas));
            let request = Request {
                spec: &plan.autoscaler,
                freshness: self.objects.check(),
                externals: &**instance,
                forecast: |_: &Situation, _: &[_], _: &[_]| proposal,
                competitors: &[],
            };
            autoscaler.sync(request).await;
            worker.synced_since(actor, due);
        }
        let hpa = self.status.hpa_name.as_ref().and_then(|name| worker.hpas.get(&actor.namespace, name));
        let engine = self.autoscaler.as_ref().map(|it| &it.status).or(hpa.as_ref().map(|hpa| &hpa.status));
        status::set_engine(&mut self.status, engine);
        status::set_proposals(&mut self.status, self.autoscaler.as_ref());
    }
}
