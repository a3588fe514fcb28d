//! The task of one ScaledObject: polls its triggers, keeps its HPA or syncs in its place, and writes its status.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerStatus;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use podfit_api::keda::{Health, ScaledObject, Status, TriggerActivity};
use podfit_cluster::scale;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::activity::{Activity, Cooldown, Step};
use super::generated::{self, Keeper};
use super::plan::{self, Pause, Plan};
use super::signal::{COMPOSITE, Level, Signal};
use super::{Entry, Instance};
use crate::autoscaler::{self, ABLE, ACTIVE, Autoscaler, Request};
use crate::keda;
use crate::objects::{Handle, Objects, Wake, Watched};
use crate::request::write_status;
use crate::triggers::{Freshness, Outcome};
use crate::worker::{Actor, Worker};

pub(super) async fn follow(worker: Arc<Worker>, objects: Arc<Objects<Entry>>, mut handle: Handle<Entry>) {
    let actor = Actor::of::<ScaledObject>(handle.get().meta());
    let mut task = Task::new(&worker, &objects, &actor, &handle.get().object);
    let (mut poll_due, mut sync_due) = (Instant::now(), Instant::now());
    // The first interval is cut short at random, so that objects that start together do not poll together.
    let mut stagger = rand::random_range(0.5..1.0);
    loop {
        let entry = handle.get();
        let turn = async {
            if Instant::now() >= poll_due {
                let interval = entry.instance.as_ref().map_or(worker.flags.period, |instance| instance.plan.interval);
                poll_due = Instant::now() + interval.mul_f64(std::mem::replace(&mut stagger, 1.0));
                let was_syncing = task.autoscaler.is_some();
                if let Err(error) = task.poll(&entry).await {
                    task.autoscaler = None;
                    task.cooldown.interrupt(Timestamp::now());
                    keda::set_failed(&worker, &actor, &mut task.status, &error);
                    poll_due = poll_due.min(Instant::now() + worker.flags.period);
                }
                if !was_syncing {
                    sync_due = Instant::now();
                }
            }
            if Instant::now() >= sync_due {
                let due = std::mem::replace(&mut sync_due, worker.next_sync(&actor.namespace, Instant::now()));
                task.sync(&entry, due).await;
            }
        };
        // A read can take a minute. What it decides must not land after a pause or a deletion.
        match handle.unless_outdated(turn).await {
            Some(()) => task.publish(&handle.get()),
            None => task.autoscaler = None,
        }
        match handle.sleep_until(poll_due.min(sync_due)).await {
            Some(Wake::Due) => {}
            Some(Wake::Edited) => poll_due = Instant::now(),
            None => return,
        }
    }
}

struct Task<'a> {
    worker: &'a Worker,
    objects: &'a Objects<Entry>,
    actor: &'a Actor,
    status: Status,
    cooldown: Cooldown,
    keeper: Keeper,
    /// In direct mode, while the workload is awake.
    autoscaler: Option<Autoscaler<'a>>,
    /// Whether an earlier worker may have just rescaled the target. Without an HPA, nothing records when.
    inherited: bool,
    /// The write of the status that is under way.
    writes: JoinSet<()>,
}

impl<'a> Task<'a> {
    fn new(worker: &'a Worker, objects: &'a Objects<Entry>, actor: &'a Actor, object: &ScaledObject) -> Self {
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
            status,
            cooldown,
            keeper: Keeper::default(),
            autoscaler: None,
            inherited,
            writes: JoinSet::new(),
        }
    }

    /// Writes in the background: when a source fails, all its objects queue a status, which must make nobody late.
    fn publish(&mut self, entry: &Entry) {
        self.writes.try_join_next();
        if self.writes.is_empty() && entry.object.status.as_ref() != Some(&self.status) && self.worker.may_write() {
            let (client, meta, status) =
                (self.worker.runtime.client.clone(), entry.meta().clone(), self.status.clone());
            self.writes.spawn(async move { write_status::<ScaledObject>(client, &meta, &status).await });
        }
    }

    async fn poll(&mut self, entry: &Entry) -> Result<()> {
        let (worker, object) = (self.worker, &entry.object);
        let restores =
            object.spec.advanced.as_ref().is_some_and(|it| it.restore_to_original_replica_count == Some(true));
        if object.metadata.deletion_timestamp.is_some() {
            self.hold(entry, self.status.original_replica_count.filter(|_| restores), "the ScaledObject is deleted")
                .await?;
            return keda::set_finalizer(worker, object, false).await;
        }
        keda::set_finalizer(worker, object, restores).await?;
        keda::describe(&mut self.status, &object.spec.triggers);
        generated::check_seniority(self.objects, entry)?;
        // While another's HPA scales the target, neither a pause nor a deletion may set its replicas.
        let way = entry.instance.as_ref().map_or(Ok(()), |it| generated::check_hpas(worker, entry, &it.plan));
        if way.is_ok() {
            self.record_target(entry, restores).await?;
        }

        let pause = Pause::of(object)?;
        keda::set_paused(&mut self.status, self.actor, pause.is_some());
        self.status.paused_replica_count = pause.and_then(|pause| pause.replicas);
        if let Some(pause) = pause {
            let replicas = pause.replicas.filter(|_| way.is_ok());
            self.hold(entry, replicas, "autoscaling.keda.sh/paused-replicas is set").await?;
        }
        way?;
        let instance = entry.instance.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        if pause.is_some() {
            keda::set_ready(worker, self.actor, &mut self.status, &[], &[], true);
            return Ok(());
        }

        let hpa_name = worker.generates_hpas().then(|| instance.plan.hpa_name.clone());
        generated::remove(worker, entry, self.status.hpa_name.as_deref(), hpa_name.as_deref()).await?;
        if hpa_name.is_some() {
            self.keeper.keep(worker, object, &instance.plan).await?;
        }
        self.status.hpa_name = hpa_name;
        self.follow_triggers(instance).await
    }

    /// Notes the target's first count. If the object `restores` it, it is stored before anything changes it.
    async fn record_target(&mut self, entry: &Entry, restores: bool) -> Result<()> {
        let target = plan::target(&entry.object);
        self.status.scale_target_kind =
            Some(format!("{}.{}", target.api_version.as_deref().unwrap_or_default(), target.kind));
        if self.status.original_replica_count.is_none() {
            let size = self.worker.targets.live_size(&self.actor.namespace, &target).await?;
            self.status.original_replica_count = Some(size.replicas);
            if restores {
                self.writes.join_next().await;
                self.publish(entry);
                self.writes.join_next().await;
            }
        }
        Ok(())
    }

    /// Stops all scaling, and sets the target to `replicas` if there is such a count and such a target.
    async fn hold(&mut self, entry: &Entry, replicas: Option<i32>, cause: &str) -> Result<()> {
        self.autoscaler = None;
        self.cooldown.interrupt(Timestamp::now());
        generated::remove(self.worker, entry, self.status.hpa_name.as_deref(), None).await?;
        self.status.hpa_name = None;
        let Some(replicas) = replicas else { return Ok(()) };
        let target = plan::target(&entry.object);
        match self.worker.targets.live_size(&self.actor.namespace, &target).await {
            Ok(size) if size.replicas != replicas => {
                self.worker.rescale(self.actor, &target, size.replicas, replicas, cause).await.map(drop)
            }
            Err(error @ scale::Error::Call(..)) => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn follow_triggers(&mut self, Instance { plan, feed }: &Instance) -> Result<()> {
        let (worker, actor, target) = (self.worker, self.actor, &plan.autoscaler.scale_target_ref);
        plan.triggers.ignored.iter().for_each(|message| worker.warn(actor, "TriggerIgnored", message.clone()));
        let outcomes = feed.read(&plan.triggers.external, 0..plan.triggers.external.len(), Freshness::Poll).await;
        let (mut current, now) = (worker.targets.size(&actor.namespace, target).await?.replicas, Timestamp::now());
        let activity = self.judge(plan, &outcomes, current);
        let step = self.cooldown.step(&plan.resting, activity, current, now);
        match (activity, step) {
            (Activity::Active, _) => keda::set_active(&mut self.status, now),
            (Activity::Unknown, _) => keda::set(&mut self.status, "Active", None, "UnknownState", "a trigger failed"),
            (_, Step::Cool) => keda::set(&mut self.status, "Active", Some(false), "ScalerCooldown", "cooling down"),
            _ => keda::set(&mut self.status, "Active", Some(false), "ScalerNotActive", "no trigger is active"),
        }

        let change = match step {
            Step::Wake(to) if activity == Activity::Active => {
                Some((to, "KEDAScaleTargetActivated", "a trigger is active"))
            }
            Step::Wake(to) => Some((to, "KEDAScaleTargetActivated", "it is below minReplicaCount")),
            Step::Rest(to) => Some((to, "KEDAScaleTargetDeactivated", "no trigger is active")),
            Step::Stay | Step::Cool => None,
        };
        if let Some((to, reason, cause)) = change
            && worker.rescale(actor, target, current, to, cause).await?
        {
            worker.inform(
                actor,
                reason,
                format!("Scaled {} {} from {current} to {to}: {cause}", target.kind, target.name),
            );
            (current, self.autoscaler) = (to, None);
        }

        if plan.resting.is_asleep(current) || worker.generates_hpas() {
            self.autoscaler = None;
        } else if self.autoscaler.is_none() {
            let last_scale_time = std::mem::replace(&mut self.inherited, true).then_some(Time(now));
            let status = HorizontalPodAutoscalerStatus { last_scale_time, ..Default::default() };
            self.autoscaler.insert(Autoscaler::new(worker, actor, status)).just_rescaled = change.is_some();
        }
        Ok(())
    }

    /// Works out whether the object is active, and puts each trigger's part in that into the status.
    fn judge(&mut self, plan: &Plan, outcomes: &[Outcome], current: i32) -> Activity {
        let status = &mut self.status;
        let level = |signal: &Signal| signal.level(&outcomes[signal.inputs.clone()], plan.fallback.as_ref(), current);
        let levels: Vec<_> = plan.signals.iter().map(level).collect();
        let activities: Vec<_> =
            plan.signals.iter().zip(&levels).map(|(signal, level)| Activity::of(signal, level)).collect();
        let activity = Activity::combine(&plan.resting, &activities);

        status.external_metric_names = plan.signals.iter().map(|signal| signal.name.clone()).collect();
        status.composite_scaler_name = status.external_metric_names.iter().find(|name| *name == COMPOSITE).cloned();
        let resources = plan.triggers.resources.iter().filter_map(|metric| metric.resource.as_ref());
        status.resource_metric_names = resources.map(|resource| resource.name.clone()).collect();
        let states = activities.iter().map(|activity| TriggerActivity { is_active: *activity == Activity::Active });
        status.triggers_activity = status.external_metric_names.iter().cloned().zip(states).collect();
        let health = outcomes.iter().filter_map(|outcome| {
            // Counting on past the threshold would change nothing, and cost a write at every poll.
            let number_of_failures = outcome.failures.min(plan.fallback.as_ref()?.failure_threshold.saturating_add(1));
            Some(Health { number_of_failures, status: if outcome.failures == 0 { "Happy" } else { "Failing" }.into() })
        });
        status.health = plan.triggers.external.iter().map(|trigger| trigger.metric.clone()).zip(health).collect();

        let in_fallback = levels.iter().any(|level| matches!(level, Level::Fallback(_)));
        keda::set(
            status,
            "Fallback",
            Some(in_fallback),
            if in_fallback { "FallbackExists" } else { "NoFallbackFound" },
            "",
        );
        let mut failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.reading.clone().err()).collect();
        for level in levels {
            match level {
                Level::Failed(cause) if !failures.contains(&cause) => failures.push(cause),
                Level::Measured(reading) => reading.warning.into_iter().for_each(|warning| {
                    self.worker.warn(self.actor, "KEDAScalerNullValue", format!("the formula: {warning}"));
                }),
                _ => {}
            }
        }
        let coping = activity == Activity::Active || plan.fallback.is_some();
        keda::set_ready(self.worker, self.actor, status, outcomes, &failures, coping);
        activity
    }

    /// Runs the replica engine if this task has it, and shows how the engine fares, here or in the generated HPA.
    async fn sync(&mut self, entry: &Entry, due: Instant) {
        if let (Some(autoscaler), Ok(instance)) = (&mut self.autoscaler, &entry.instance) {
            autoscaler
                .sync(Request { spec: &instance.plan.autoscaler, externals: &**instance, competitors: &[] })
                .await;
            self.worker.synced_since(self.actor, due);
        }
        let hpa = self.status.hpa_name.as_ref().and_then(|name| self.worker.hpas.get(&self.actor.namespace, name));
        let engine = self.autoscaler.as_ref().map(|it| &it.status).or(hpa.as_ref().map(|hpa| &hpa.status));
        let condition = |kind| autoscaler::condition(engine?, kind);
        let fault = [ABLE, ACTIVE].into_iter().filter_map(condition).find(|condition| condition.status == "False");
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        let (holds, reason, message) = match (fault, condition(ACTIVE)) {
            (Some(fault), _) => {
                (Some(text(&fault.reason) == "ScalingDisabled"), text(&fault.reason), text(&fault.message))
            }
            (None, Some(_)) => (Some(true), "HPAActive".into(), String::new()),
            _ if self.status.hpa_name.is_some() => {
                (None, "UnknownState".into(), "no controller has synced the HPA".into())
            }
            _ => (Some(true), "ScalingDisabled".into(), "the replica engine is not running".into()),
        };
        keda::set(&mut self.status, "HPAActive", holds, &reason, message);
    }
}
