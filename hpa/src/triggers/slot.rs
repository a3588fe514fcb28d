//! Keeps one trigger defined from its current inputs, and knows its metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use podfit_triggers::{Inputs, Owner, Trigger};
use tokio::sync::{Mutex, watch};

use super::credentials;
use super::keyring::Keyring;
use super::lookup::Scope;
use super::spec::{External, Spec, Triggers};
use crate::locks::lock;
use crate::soft_limit::SoftLimit;

/// A bound token lasts an hour, so it is replaced in time whatever the flag says.
const LONGEST_REFRESH: Duration = Duration::from_mins(50);

/// A poll first learns a trigger's metrics and then reads them. If the first fails, the second does not try again.
const FAILURE_REUSE: Duration = Duration::from_millis(500);

const SHORTEST_REOPENING: Duration = Duration::from_secs(2);
const LONGEST_REOPENING: Duration = Duration::from_mins(1);

/// A trigger with the inputs that it was defined from.
pub struct Defined {
    pub trigger: Trigger,
    /// Shared with the other triggers of its server.
    pub limit: Arc<SoftLimit>,
    inputs: Inputs,
}

/// One trigger of one object.
pub struct Slot {
    pub spec: Arc<Spec>,
    /// Replaced only when the inputs change, so that the trigger keeps its connections and what it remembers.
    defined: watch::Sender<Option<Arc<Defined>>>,
    /// Its metrics as last known. A failure does not change them.
    metrics: std::sync::Mutex<Vec<External>>,
    /// When the inputs must be looked up again. `None` means at once.
    expiry: std::sync::Mutex<Option<Instant>>,
    /// Held while the inputs are looked up. It has the last failure of that.
    failure: Mutex<Option<(Instant, String)>>,
}

impl Slot {
    pub fn new(spec: Arc<Spec>) -> Self {
        let metrics = External::all(&spec, spec.outline.metric.as_slice()).into();
        Self { spec, defined: watch::Sender::new(None), metrics, expiry: None.into(), failure: Mutex::default() }
    }

    /// The trigger, after looking up its inputs and its metrics if that is due.
    pub async fn prepare(&self, keyring: &Keyring, scope: &Scope) -> Result<Arc<Defined>> {
        let mut failure = self.failure.lock().await;
        if let Some((_, cause)) = failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_REUSE) {
            return Err(anyhow!("{cause}"));
        }
        let is_current = lock(&self.expiry).is_some_and(|expiry| Instant::now() < expiry);
        if let (true, Some(defined)) = (is_current, self.defined.borrow().clone()) {
            return Ok(defined);
        }
        // Boxed, since it is large and seldom runs.
        let outcome = Box::pin(self.renew(keyring, scope)).await;
        *failure = outcome.as_ref().err().map(|error| (Instant::now(), format!("{error:#}")));
        outcome
    }

    /// Makes the next read look the inputs up again, so that it picks up rotated credentials.
    pub fn expire(&self) {
        *lock(&self.expiry) = None;
    }

    /// Adds what is known of this trigger to `triggers`.
    pub fn describe(&self, triggers: &mut Triggers) {
        triggers.external.extend(lock(&self.metrics).iter().cloned());
        if let Some(defined) = &*self.defined.borrow() {
            triggers.ignore(&self.spec.label, defined.trigger.ignored());
        }
    }

    /// Keeps a stream to the trigger's server open, with the inputs that polls have looked up. It never returns.
    pub async fn listen(&self, on_active: &(dyn Fn() + Sync)) {
        let mut changes = self.defined.subscribe();
        loop {
            let defined = changes.borrow_and_update().clone();
            tokio::select! {
                _ = changes.changed() => {}
                () = self.keep_stream(defined, on_active) => {}
            }
        }
    }

    async fn keep_stream(&self, defined: Option<Arc<Defined>>, on_active: &(dyn Fn() + Sync)) {
        let Some(defined) = defined else { return std::future::pending().await };
        let mut pause = SHORTEST_REOPENING;
        loop {
            let opened = Instant::now();
            let outcome = defined.trigger.listen(on_active).await;
            if outcome.is_ok() || opened.elapsed() > LONGEST_REOPENING {
                pause = SHORTEST_REOPENING;
            }
            if let Err(error) = outcome {
                tracing::debug!("{}: its stream broke: {error:#}", self.spec.label);
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_REOPENING);
        }
    }

    async fn renew(&self, keyring: &Keyring, scope: &Scope) -> Result<Arc<Defined>> {
        let defined = self.define(keyring, scope).await;
        let new = defined.as_ref().ok().cloned();
        self.defined.send_if_modified(|old| {
            let is_changed = old.as_ref().map(Arc::as_ptr) != new.as_ref().map(Arc::as_ptr);
            *old = new;
            is_changed
        });
        let defined = defined?;
        let metrics = defined.limit.run(&scope.namespace, defined.trigger.metrics()).await?;
        *lock(&self.metrics) = External::all(&self.spec, &metrics);
        // At random, so that objects that start together do not come back together.
        let lifetime = keyring.refresh.min(LONGEST_REFRESH).mul_f64(rand::random_range(0.5..0.9));
        *lock(&self.expiry) = Some(Instant::now() + lifetime);
        Ok(defined)
    }

    async fn define(&self, keyring: &Keyring, scope: &Scope) -> Result<Arc<Defined>> {
        let inputs = keyring.lookups.run(&scope.namespace, credentials::inputs(keyring, scope, &self.spec)).await?;
        if let Some(unchanged) = self.defined.borrow().clone().filter(|defined| defined.inputs == inputs) {
            return Ok(unchanged);
        }
        let owner = Owner {
            namespace: scope.namespace.clone(),
            name: scope.name.clone(),
            polling_interval: scope.polling_interval,
            pods: keyring.pods.clone(),
        };
        let trigger = Trigger::new(keyring.network.clone(), owner, &self.spec.kind, &self.spec.metadata, &inputs)?;
        Ok(Arc::new(Defined { limit: keyring.reads.to(trigger.server()), trigger, inputs }))
    }
}
