//! The `autoscaling/v2` front end: syncs each HorizontalPodAutoscaler once a period, and writes its status.

mod other_controller;

use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscaler, HorizontalPodAutoscalerStatus as Status, MetricIdentifier,
};
use podfit_replicas::Situation;
use podfit_replicas::conditions::ABLE;
use podfit_replicas::forecast::{self, Options};
use tokio::time::Instant;

use crate::actor::Actor;
use crate::autoscaler::{Autoscaler, Externals, Report, Request};
use crate::forecaster::{Forecaster, Outlook};
use crate::hpa::Hpa;
use crate::objects::{Handle, Wake, Watched};
use crate::status_writer::{Difference, StatusWriter};
use crate::target;
use crate::worker::Worker;
use other_controller::{OtherController, Stance};

/// Acts on every HPA, until it is dropped.
pub async fn run(worker: &Arc<Worker>) {
    let shared = worker.clone();
    worker.hpas.supervise(&worker.progress, move |hpa| follow(shared.clone(), hpa)).await;
}

async fn follow(worker: Arc<Worker>, mut handle: Handle<Hpa>) {
    let actor = Actor::of::<HorizontalPodAutoscaler>(&handle.get().meta);
    let mut task = Task {
        worker: &worker,
        actor: &actor,
        other_controller: OtherController::default(),
        stance: Stance::Act,
        autoscaler: None,
        forecaster: None,
    };
    let mut writer = StatusWriter::new(&worker);
    let mut due = Instant::now();
    loop {
        let (began, hpa) = (Instant::now(), handle.get());
        let status = task.sync(&hpa).await;
        worker.synced_since(&actor, due);
        if let Some(status) = status {
            writer.publish::<HorizontalPodAutoscaler>(&worker, &hpa.meta, &status, difference(&hpa.status, &status));
        }
        due = worker.next_sync(&actor.namespace, began);
        match handle.sleep_until(due).await {
            Some(Wake::Due) => {}
            Some(Wake::Edited) => due = Instant::now(),
            None => return,
        }
    }
}

struct Task<'a> {
    worker: &'a Worker,
    actor: &'a Actor,
    other_controller: OtherController,
    stance: Stance,
    /// Dropped while another controller acts, since its history would miss that one's decisions.
    autoscaler: Option<Autoscaler<'a>>,
    forecaster: Option<Forecaster>,
}

impl Task<'_> {
    /// Syncs if no other controller does, and returns the status that the HPA should have.
    async fn sync(&mut self, hpa: &Hpa) -> Option<Status> {
        let (worker, actor, now) = (self.worker, self.actor, Timestamp::now());
        let period = worker.flags.period.try_into().unwrap_or(SignedDuration::MAX);
        let stance =
            if worker.flags.dry_run { Stance::Act } else { self.other_controller.stance(&hpa.writers, period, now) };
        let was_acting = std::mem::replace(&mut self.stance, stance.clone()) == Stance::Act;
        if stance != Stance::Act {
            self.autoscaler = None;
            self.forecaster = None;
        }
        match stance {
            Stance::Act => Some(self.act(hpa, now).await),
            Stance::Challenge(manager) => {
                let mut report = Report::new(hpa.status.clone(), now);
                let message = format!("podfit takes over in three periods, unless {manager} writes this status again");
                report.set(ABLE, true, "AwaitingOtherController", message);
                Some(report.status)
            }
            Stance::StandDown(manager) => {
                let message =
                    format!("{manager} is acting on this HPA, so podfit leaves it alone; switch one of them off");
                if was_acting {
                    tracing::warn!("{actor}: {message}");
                }
                worker.warn(actor, "OtherControllerActive", message);
                None
            }
        }
    }

    async fn act(&mut self, hpa: &Hpa, now: Timestamp) -> Status {
        let (worker, actor) = (self.worker, self.actor);
        let sharers = worker.hpas.targeting(&actor.namespace, target::owner(&hpa.spec.scale_target_ref));
        let competitors: Vec<_> = sharers.iter().map(|it| it.name()).filter(|name| *name != actor.name).collect();
        let (options, mut outlook) = match Options::read(hpa.meta.annotations.as_ref()) {
            Ok(None) => (None, None),
            Ok(options) => (options, Some(Outlook::none("NoReading", "the metrics were not read"))),
            Err(message) => (None, Some(Outlook::none("InvalidAnnotation", message))),
        };
        if outlook.is_none() {
            self.forecaster = None;
        }

        let autoscaler = self.autoscaler.get_or_insert_with(|| Autoscaler::new(worker, actor, hpa.status.clone()));
        let request = Request {
            spec: &hpa.spec,
            freshness: worker.hpas.check(),
            externals: &MetricsApi { worker, namespace: &actor.namespace },
            forecast: |situation: &Situation, inputs: &[_], pods: &[_]| {
                let options = options?;
                let forecaster = self.forecaster.get_or_insert_with(|| Forecaster::new(worker, actor, &hpa.meta, now));
                outlook.insert(forecaster.update(situation, options, inputs, pods)).replicas
            },
            competitors: &competitors,
        };
        autoscaler.sync(request).await;
        if let Some(forecaster) = &mut self.forecaster {
            forecaster.save::<HorizontalPodAutoscaler>(worker, actor, &hpa.meta, Some("status"));
        }

        let mut report = Report::new(std::mem::take(&mut autoscaler.status), now);
        match outlook {
            Some(it) => report.set(forecast::CONDITION, it.replicas.is_some(), it.reason, it.message),
            None => report.remove(forecast::CONDITION),
        }
        autoscaler.status = report.status;
        Status { observed_generation: hpa.meta.generation, ..autoscaler.status.clone() }
    }
}

fn difference(stored: &Status, new: &Status) -> Difference {
    let kinds = |status: &Status| Vec::from_iter(status.current_metrics.iter().flatten().map(|it| it.type_.clone()));
    let rest = |status: &Status| Status { current_metrics: None, ..status.clone() };
    if stored == new {
        Difference::None
    } else if kinds(stored) == kinds(new) && rest(stored) == rest(new) {
        Difference::Figures
    } else {
        Difference::State
    }
}

/// External metrics from whichever adapter the cluster has.
struct MetricsApi<'a> {
    worker: &'a Worker,
    namespace: &'a str,
}

impl Externals for MetricsApi<'_> {
    async fn value(&self, metric: &MetricIdentifier, _: i32, _: usize) -> Result<i64> {
        self.worker.readers.external(self.namespace, metric).await
    }
}
