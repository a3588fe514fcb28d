//! A ScaledObject as the worker keeps it, and the reading of its metrics. A standby has both, since it also serves them.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::api::autoscaling::v2::MetricIdentifier;
use kube::api::ObjectMeta;
use podfit_api::keda::ScaledObject;
use podfit_api::slim::Owner;
use podfit_replicas::forecast::{self, proposal_in};

use super::plan::Plan;
use crate::autoscaler::Externals;
use crate::locks::lock;
use crate::objects::{self, Watched};
use crate::triggers::{Feed, Freshness, Keyring, Scope, Workload};
use crate::{keda, target};

const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(50);
const NO_SUCH_METRIC: &str = "the ScaledObject has no such metric";

/// One state of a ScaledObject.
pub struct Entry {
    pub(super) object: ScaledObject,
    keyring: Arc<Keyring>,
    /// Made when it is first needed, so that no tenant's spec is parsed in the watch that all tenants share. It lasts
    /// until the user changes the object.
    instance: Arc<OnceLock<Result<Arc<Instance>, String>>>,
}

/// A valid ScaledObject's plan and running triggers.
pub struct Instance {
    /// Replaced when a trigger learns its metrics from its credentials or its server.
    plan: Mutex<Arc<Plan>>,
    pub(super) feed: Feed,
}

impl Entry {
    /// The entry for `object`, which follows the state that was `kept` under its name.
    pub(super) fn new(mut object: ScaledObject, kept: Option<&Self>, keyring: &Arc<Keyring>) -> Self {
        objects::slim(&mut object.metadata);
        let instance = match kept {
            Some(kept) if keda::same_intent(kept.meta(), &object.metadata) => kept.instance.clone(),
            _ => Arc::default(),
        };
        Self { object, keyring: keyring.clone(), instance }
    }

    /// Its running triggers, or what is wrong with its spec.
    pub fn instance(&self) -> Result<&Arc<Instance>> {
        let make =
            || Instance::new(&self.object, self.keyring.clone()).map(Arc::new).map_err(|error| format!("{error:#}"));
        self.instance.get_or_init(make).as_ref().map_err(|cause| anyhow!("{cause}"))
    }

    /// Its plan, after asking the triggers whose metrics are not known yet.
    pub async fn learn_plan(&self) -> Result<Arc<Plan>> {
        let instance = self.instance()?;
        let known = instance.plan();
        let Some(triggers) = instance.feed.learn(&known.triggers).await else { return Ok(known) };
        let plan = Arc::new(Plan::with_triggers(&self.object, triggers)?);
        *lock(&instance.plan) = plan.clone();
        Ok(plan)
    }

    /// What the leader's forecast proposes. It is read from the status, so that every replica gives the same answer.
    pub fn forecast(&self) -> i32 {
        let condition = self.object.status.as_ref().and_then(|status| status.condition(forecast::CONDITION));
        condition.and_then(|condition| proposal_in(&condition.message)).unwrap_or(0)
    }
}

impl Watched for Entry {
    fn meta(&self) -> &ObjectMeta {
        &self.object.metadata
    }

    fn target(&self) -> Option<Owner> {
        Some(target::owner(&self.object.spec.scale_target_ref.reference()))
    }

    fn has_intent_of(&self, other: &Self) -> bool {
        keda::same_intent(self.meta(), other.meta())
    }
}

impl Instance {
    fn new(object: &ScaledObject, keyring: Arc<Keyring>) -> Result<Self> {
        let (plan, target) = (Plan::new(object)?, &object.spec.scale_target_ref);
        let container = target.env_source_container_name.clone();
        let scope = Scope::new(&object.metadata, plan.interval, Workload::Named(target.reference()), container);
        let feed = Feed::new(keyring, scope, &plan.triggers.external, object.status.as_ref());
        Ok(Self { plan: Mutex::new(Arc::new(plan)), feed })
    }

    /// What the object asks for, as far as it is known.
    pub fn plan(&self) -> Arc<Plan> {
        lock(&self.plan).clone()
    }

    /// The value of `metric` for another controller, as [`Externals::value`] gives it.
    ///
    /// kube-controller-manager syncs five HPAs at a time, so a few sources that hang would make all its others late.
    /// Once a source has failed, the caller therefore gets that failure again unless the source answers at once.
    pub async fn answer(self: Arc<Self>, metric: &str, current: i32, serving: usize) -> Result<i64> {
        let plan = self.plan();
        let signal = plan.signal(metric).context(NO_SUCH_METRIC)?;
        let failing = self.feed.failing(signal.inputs.clone());
        let name = signal.name.clone();
        // A task of its own, so that a failure is counted even if the caller gives up first.
        let read = tokio::spawn(async move { self.read(&name, current, serving).await });
        let Some(failing) = failing else { return read.await? };
        match tokio::time::timeout(PATIENCE_AFTER_FAILURE, read).await {
            Ok(value) => value?,
            Err(_) => signal.value(signal.level(&failing, plan.fallback.as_ref(), current), serving),
        }
    }

    async fn read(&self, metric: &str, current: i32, serving: usize) -> Result<i64> {
        let plan = self.plan();
        let signal = plan.signal(metric).context(NO_SUCH_METRIC)?;
        let freshness = Freshness::Query(plan.interval * 2);
        let outcomes = self.feed.read(&plan.triggers.external, signal.inputs.clone(), freshness).await;
        signal.value(signal.level(&outcomes, plan.fallback.as_ref(), current), serving)
    }
}

impl Externals for Instance {
    async fn value(&self, metric: &MetricIdentifier, current: i32, serving: usize) -> Result<i64> {
        self.read(&metric.name, current, serving).await
    }
}
