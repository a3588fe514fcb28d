//! Triggers: the sources of load that ScaledObjects and ScaledJobs name.
//!
//! A kind of trigger is one file with a function from `metadata` to a [`Definition`], which holds its [`Source`], and
//! one line in [`KINDS`]. Defining does no I/O. [`Feed`] does the reading, and supplies credentials.
#![allow(dead_code, unused_imports, reason = "the callers are moving to the new interface")]

mod access;
mod credentials;
mod cron;
mod document;
mod feed;
mod flags;
pub mod metadata;
mod metrics_api;
mod prometheus;
mod resource;

use anyhow::{Context, Result, bail, ensure};
use futures::future::BoxFuture;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::MetricSpec;
use podfit_api::keda::{AuthenticationRef, Trigger};

use access::{Access, Login};
pub use credentials::{Keyring, Scope, Workload};
pub use feed::{Feed, Freshness, Outcome};
pub use flags::TriggerFlags;
use metadata::Metadata;

type Define = fn(&Metadata) -> Result<Definition>;

/// The kinds of trigger that give an external metric.
const KINDS: &[(&str, Define)] =
    &[("cron", cron::define), ("metrics-api", metrics_api::define), ("prometheus", prometheus::define)];

/// The kinds that the replica engine measures itself.
const RESOURCES: [&str; 2] = ["cpu", "memory"];

const MOST_TRIGGERS: usize = 64;

/// Something that can be asked for a number.
trait Source: Send + Sync {
    /// Reads the value at `now`. It must bound its own time.
    fn read<'a>(&'a self, access: &'a Access, now: Timestamp) -> BoxFuture<'a, Result<Reading>>;
}

/// What a trigger's metadata comes to.
#[derive(Clone)]
pub struct Definition {
    /// The end of its metric's name.
    suffix: String,
    /// The value for one replica. A trigger that only feeds a formula needs none.
    target: Option<f64>,
    /// The value above which it is active.
    pub activation: f64,
    /// The host and port that it asks, if any. Only reads of one server queue behind each other.
    server: String,
    source: std::sync::Arc<dyn Source>,
}

/// A value that was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// Finite, and not negative.
    pub value: f64,
    /// Set when the value is a stand-in that the user should know of.
    pub warning: Option<String>,
    /// Set when the trigger has its own rule for whether it is active.
    pub active: Option<bool>,
}

impl Reading {
    /// The reading for `value`. What no replica count can answer reads as 0.
    pub fn of(value: f64) -> Self {
        if value.is_finite() {
            Self { value: value.max(0.0), warning: None, active: None }
        } else {
            Self { value: 0.0, warning: Some(format!("the value is {value}, which reads as 0")), active: None }
        }
    }

    /// Whether the trigger is active, given its activation threshold.
    pub fn is_active(&self, activation: f64) -> bool {
        self.active.unwrap_or(self.value > activation)
    }
}

/// How an external metric's value relates to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricType {
    /// The value is shared among the replicas.
    AverageValue,
    /// The value itself should meet the target.
    Value,
}

impl MetricType {
    /// Reads `metricType`.
    pub fn parse(text: Option<&str>) -> Result<Self> {
        match text.unwrap_or_default() {
            "" | "AverageValue" => Ok(Self::AverageValue),
            "Value" => Ok(Self::Value),
            other => bail!("metricType is {other:?}; supported here: AverageValue, Value"),
        }
    }
}

/// A trigger that gives an external metric.
#[derive(Clone)]
pub struct External {
    /// How messages refer to it.
    pub label: String,
    /// How a formula refers to it.
    pub name: Option<String>,
    /// Its metric's name, as KEDA forms it.
    pub metric: String,
    /// How its value relates to its target.
    pub metric_type: MetricType,
    /// What its metadata comes to.
    pub definition: Definition,
    cached: bool,
    login: Login,
    authentication: Option<AuthenticationRef>,
}

impl External {
    /// The value for one replica.
    pub fn target(&self) -> Result<f64> {
        let target = self.definition.target.filter(|target| crate::quantity::thousandths(*target) > 0);
        target.with_context(|| format!("{}: its threshold or targetValue must be at least 0.001", self.label))
    }
}

/// All the triggers of one object.
#[derive(Clone, Default)]
pub struct Triggers {
    /// The `cpu` and `memory` triggers.
    pub resources: Vec<MetricSpec>,
    /// The others.
    pub external: Vec<External>,
    /// A message for each trigger that has settings without an effect, such as misspelt ones.
    pub ignored: Vec<String>,
}

impl Triggers {
    /// Checks `triggers`. One that is malformed fails them all, since it might have been the one that held replicas up.
    pub fn parse(triggers: &[Trigger]) -> Result<Self> {
        ensure!((1..=MOST_TRIGGERS).contains(&triggers.len()), "it needs 1 to {MOST_TRIGGERS} triggers");
        let mut parsed = Self::default();
        for (position, trigger) in triggers.iter().enumerate() {
            let name = trigger.name.clone().filter(|name| !name.is_empty());
            let label =
                format!("trigger {} ({})", name.clone().unwrap_or_else(|| position.to_string()), trigger.r#type);
            let repeated = name.is_some() && triggers[..position].iter().any(|earlier| earlier.name == name);
            ensure!(!repeated, "{label}: an earlier trigger has the same name");
            let metadata = Metadata::new(&trigger.metadata);
            parsed.add(position, trigger, &metadata, name, &label).with_context(|| label.clone())?;
            let unread = metadata.unread();
            if !unread.is_empty() {
                parsed.ignored.push(format!("{label}: this metadata is ignored: {}", unread.join(", ")));
            }
        }
        Ok(parsed)
    }

    fn add(
        &mut self,
        position: usize,
        trigger: &Trigger,
        metadata: &Metadata,
        name: Option<String>,
        label: &str,
    ) -> Result<()> {
        let kind = trigger.r#type.as_str();
        let cached = trigger.use_cached_metrics.unwrap_or(false);
        if RESOURCES.contains(&kind) {
            ensure!(!cached, "useCachedMetrics does not apply to it");
            self.resources.push(resource::metric(kind, trigger.metric_type.as_deref(), metadata)?);
            return Ok(());
        }
        let Some((_, define)) = KINDS.iter().find(|(known, _)| *known == kind) else {
            let supported: Vec<_> = RESOURCES.into_iter().chain(KINDS.iter().map(|(known, _)| *known)).collect();
            bail!("this type is not supported; supported: {}", supported.join(", "));
        };
        let definition = define(metadata)?;
        self.external.push(External {
            label: label.to_owned(),
            name,
            metric: format!("s{position}-{}", definition.suffix.replace(['/', '.', ':', '%', '(', ')'], "-")),
            metric_type: MetricType::parse(trigger.metric_type.as_deref())?,
            definition,
            cached,
            login: Login::parse(metadata)?,
            authentication: trigger.authentication_ref.clone(),
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests;
