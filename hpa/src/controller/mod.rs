//! The `autoscaling/v2` front end: syncs each HorizontalPodAutoscaler once a period, and writes its status.

mod rivalry;

use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscaler, HorizontalPodAutoscalerStatus as Status, MetricIdentifier,
};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::autoscaler::{ABLE, Autoscaler, Externals, Report, Request};
use crate::hpa::Hpa;
use crate::objects::{Handle, Wake, Watched};
use crate::request::write_status;
use crate::target;
use crate::worker::{Actor, Worker};
use rivalry::{Rivalry, Stance};

/// Metrics move at every sync, so a status in which nothing else has changed is written only at every fourth.
const SYNCS_PER_FIGURE: u32 = 4;

/// Acts on every HPA, until it is dropped.
pub async fn run(worker: &Arc<Worker>) {
    let shared = worker.clone();
    worker.hpas.supervise(move |hpa| follow(shared.clone(), hpa)).await;
}

async fn follow(worker: Arc<Worker>, mut handle: Handle<Hpa>) {
    let actor = Actor::of::<HorizontalPodAutoscaler>(&handle.get().meta);
    let mut task =
        Task { worker: &worker, actor: &actor, rivalry: Rivalry::default(), stance: Stance::Act, autoscaler: None };
    // Written in the background, so that a queue of writes cannot make the next sync late.
    let mut writes = JoinSet::new();
    let (mut due, mut syncs) = (Instant::now(), rand::random_range(0..SYNCS_PER_FIGURE));
    loop {
        let (began, hpa) = (Instant::now(), handle.get());
        let status = task.sync(&hpa).await;
        worker.synced_since(&actor, due);
        syncs = (syncs + 1) % SYNCS_PER_FIGURE;
        writes.try_join_next();
        let news = status.filter(|status| is_news(&hpa.status, status) || (syncs == 0 && *status != hpa.status));
        if let Some(status) = news.filter(|_| writes.is_empty() && worker.may_write()) {
            let client = worker.runtime.client.clone();
            writes.spawn(async move { write_status::<HorizontalPodAutoscaler>(client, &hpa.meta, &status).await });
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
    rivalry: Rivalry,
    stance: Stance,
    /// Dropped while another controller acts, since its history would miss that one's decisions.
    autoscaler: Option<Autoscaler<'a>>,
}

impl Task<'_> {
    /// Syncs if no other controller does, and returns the status that the HPA should have.
    async fn sync(&mut self, hpa: &Hpa) -> Option<Status> {
        let (worker, actor, now) = (self.worker, self.actor, Timestamp::now());
        let period = worker.flags.period.try_into().unwrap_or(SignedDuration::MAX);
        let stance = if worker.flags.dry_run { Stance::Act } else { self.rivalry.stance(&hpa.writers, period, now) };
        let was_acting = std::mem::replace(&mut self.stance, stance.clone()) == Stance::Act;
        if stance != Stance::Act {
            self.autoscaler = None;
        }
        match stance {
            Stance::Act => {
                let sharers = worker.hpas.targeting(&actor.namespace, target::owner(&hpa.spec.scale_target_ref));
                let competitors: Vec<_> =
                    sharers.iter().map(|it| it.name()).filter(|name| *name != actor.name).collect();
                let autoscaler =
                    self.autoscaler.get_or_insert_with(|| Autoscaler::new(worker, actor, hpa.status.clone()));
                let externals = &MetricsApi { worker, namespace: &actor.namespace };
                autoscaler.sync(Request { spec: &hpa.spec, externals, competitors: &competitors }).await;
                Some(Status { observed_generation: hpa.meta.generation, ..autoscaler.status.clone() })
            }
            Stance::Challenge(manager) => {
                let mut report = Report::new(hpa.status.clone(), now);
                let message = format!("podfit takes over in three periods, unless {manager} writes this status again");
                report.set(ABLE, true, "AwaitingOtherController", message);
                Some(report.status)
            }
            Stance::StandDown(manager) => {
                let message = format!("{manager} is acting on this HPA, so podfit stands down; switch one of them off");
                if was_acting {
                    tracing::warn!("{actor}: {message}");
                }
                worker.warn(actor, "OtherControllerActive", message);
                None
            }
        }
    }
}

/// Whether `new` differs from `stored` in more than its metrics' figures.
fn is_news(stored: &Status, new: &Status) -> bool {
    let kinds = |status: &Status| Vec::from_iter(status.current_metrics.iter().flatten().map(|it| it.type_.clone()));
    let rest = |status: &Status| Status { current_metrics: None, ..status.clone() };
    kinds(stored) != kinds(new) || rest(stored) != rest(new)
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
