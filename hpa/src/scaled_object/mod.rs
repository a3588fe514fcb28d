//! The ScaledObject front end.
//!
//! Polling moves a workload from and to zero (`activity`). Between one replica and the maximum the replica engine
//! moves it, on the object's `signal`s: through a `generated` HPA, or in direct mode within the object's own `task`.

mod activity;
mod formula;
mod generated;
mod plan;
mod signal;
mod task;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::autoscaling::v2::MetricIdentifier;
use kube::api::ObjectMeta;
use podfit_api::keda::ScaledObject;
use podfit_api::slim::Owner;
use podfit_cluster::watch::Source;

use crate::autoscaler::Externals;
use crate::objects::{self, Objects, Watched};
use crate::triggers::{Feed, Freshness, Keyring, Scope, Workload};
use crate::worker::Worker;
use crate::{keda, target};
use plan::Plan;
use signal::Signal;

/// The label by which an external metric's selector names its ScaledObject.
pub const NAME_LABEL: &str = "scaledobject.keda.sh/name";

const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// A ScaledObject as the worker keeps it.
pub struct Entry {
    object: ScaledObject,
    /// Its triggers, or what is wrong with its spec. They last until the user changes the object.
    pub instance: Result<Arc<Instance>, String>,
}

/// A valid ScaledObject's plan and running triggers. A standby has them too, since it also serves metrics.
pub struct Instance {
    /// What the object asks for.
    pub plan: Plan,
    feed: Feed,
}

/// Watches ScaledObjects.
pub fn watch(worker: &Worker) -> Arc<Objects<Entry>> {
    let (scope, keyring) = (worker.flags.scope.clone(), worker.keyring.clone());
    let source = Source { optional: true, ..Source::of::<ScaledObject>(scope.only()) };
    Objects::watch(&worker.runtime, source, scope, move |raw, kept: Option<&Entry>| {
        let mut object: ScaledObject = raw.parse()?;
        objects::slim(&mut object.metadata);
        let instance = match kept.filter(|kept| keda::same_intent(kept.meta(), &object.metadata)) {
            Some(kept) => kept.instance.clone(),
            None => Instance::new(&object, keyring.clone()).map(Arc::new).map_err(|error| format!("{error:#}")),
        };
        Ok(Entry { object, instance })
    })
}

/// Acts on every ScaledObject, until it is dropped.
pub async fn run(worker: &Arc<Worker>, objects: &Arc<Objects<Entry>>) {
    let (worker, all) = (worker.clone(), objects.clone());
    objects.supervise(move |handle| task::follow(worker.clone(), all.clone(), handle)).await;
}

impl Watched for Entry {
    fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    fn target(&self) -> Option<Owner> {
        Some(target::owner(&plan::target(&self.object)))
    }

    fn has_intent_of(&self, other: &Self) -> bool {
        keda::same_intent(self.meta(), other.meta())
    }
}

impl Instance {
    fn new(object: &ScaledObject, keyring: Arc<Keyring>) -> Result<Self> {
        let plan = Plan::new(object)?;
        let container = object.spec.scale_target_ref.env_source_container_name.clone();
        let scope = Scope::new(&object.metadata, Workload::Named(plan::target(object)), container);
        Ok(Self { feed: Feed::new(keyring, scope, &plan.triggers.external, object.status.as_ref()), plan })
    }

    /// The value of `metric` for another controller, as [`Externals::value`] gives it.
    ///
    /// kube-controller-manager syncs five HPAs at a time, so a few sources that hang would make all its others late.
    /// Once a source has failed, the caller therefore gets that failure again unless the source answers at once.
    pub async fn answer(self: Arc<Self>, metric: &str, current: i32, serving: usize) -> Result<i64> {
        let signal = self.signal(metric)?;
        let failing = self.feed.failing(signal.inputs.clone());
        let (instance, name) = (self.clone(), signal.name.clone());
        // A task of its own, so that a failure is counted even if the caller gives up first.
        let read = tokio::spawn(async move { instance.read(instance.signal(&name)?, current, serving).await });
        let Some(failing) = failing else { return read.await? };
        match tokio::time::timeout(PATIENCE_AFTER_FAILURE, read).await {
            Ok(value) => value?,
            Err(_) => signal.value(signal.level(&failing, self.plan.fallback.as_ref(), current), serving),
        }
    }

    /// Kubernetes' clients lower-case a metric's name.
    fn signal(&self, metric: &str) -> Result<&Signal> {
        let signal = self.plan.signals.iter().find(|signal| signal.name.to_lowercase() == metric.to_lowercase());
        signal.context("the ScaledObject has no such metric")
    }

    async fn read(&self, signal: &Signal, current: i32, serving: usize) -> Result<i64> {
        let Plan { triggers, fallback, interval, .. } = &self.plan;
        let outcomes = self.feed.read(&triggers.external, signal.inputs.clone(), Freshness::Query(*interval * 2)).await;
        signal.value(signal.level(&outcomes, fallback.as_ref(), current), serving)
    }
}

impl Externals for Instance {
    async fn value(&self, metric: &MetricIdentifier, current: i32, serving: usize) -> Result<i64> {
        self.read(self.signal(&metric.name)?, current, serving).await
    }
}

#[cfg(test)]
mod tests;
