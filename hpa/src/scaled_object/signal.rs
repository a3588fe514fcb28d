//! Signals: the external metrics of a ScaledObject. Each trigger gives one, unless a formula merges them all.
//!
//! Polling and the replica engine judge a signal by the same rule, so they agree on when it is in fallback.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::autoscaling::v2::{ExternalMetricSource, MetricIdentifier, MetricSpec, MetricTarget};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use podfit_api::keda::{Fallback, FallbackBehavior, SCALED_OBJECT_LABEL, ScalingModifiers};
use podfit_grammars::formula::Formula;
use podfit_triggers::Reading;
use podfit_triggers::settings::number;

use crate::quantity;
use crate::triggers::{External, MetricType, Outcome};

/// The name of the signal that a formula gives.
pub const COMPOSITE: &str = "composite-metric";

/// One external metric.
pub struct Signal {
    /// Its name in the HPA and in the status.
    pub name: String,
    /// The positions of the external triggers that it reads.
    pub inputs: Range<usize>,
    /// The value above which it is active.
    pub activation: f64,
    metric_type: MetricType,
    /// In thousandths.
    target: i64,
    formula: Option<(Formula, Vec<Option<String>>)>,
}

/// What a signal's triggers add up to.
#[derive(Clone, Debug, PartialEq)]
pub enum Level {
    /// They were read.
    Measured(Reading),
    /// They have failed often enough to ask for this many replicas instead.
    Fallback(i32),
    /// Nothing is known, for this reason.
    Failed(String),
}

impl Signal {
    /// One signal for each trigger.
    pub fn each(triggers: &[External]) -> Result<Vec<Self>> {
        let signal = |(position, trigger): (usize, &External)| {
            Ok(Self {
                name: trigger.metric.clone(),
                inputs: position..position + 1,
                activation: trigger.definition.activation,
                metric_type: trigger.metric_type,
                target: quantity::thousandths(trigger.target()?),
                formula: None,
            })
        };
        triggers.iter().enumerate().map(signal).collect()
    }

    /// The one signal that a formula makes of all `triggers`.
    pub fn composite(modifiers: &ScalingModifiers, triggers: &[External]) -> Result<Self> {
        fn set(text: &Option<String>) -> Option<&str> {
            text.as_deref().filter(|text| !text.trim().is_empty())
        }
        let names: Vec<_> = triggers.iter().filter_map(|trigger| trigger.name.as_deref()).collect();
        let formula = set(&modifiers.formula).context("formula is missing")?;
        let formula = Formula::parse(formula, &names).context("formula")?;
        let target = number(set(&modifiers.target).context("target is missing")?).context("target")?;
        ensure!(quantity::thousandths(target) > 0, "target must be at least 0.001");
        Ok(Self {
            name: COMPOSITE.to_owned(),
            inputs: 0..triggers.len(),
            activation: number(set(&modifiers.activation_target).unwrap_or("0")).context("activationTarget")?,
            metric_type: MetricType::parse(modifiers.metric_type.as_deref())?,
            target: quantity::thousandths(target),
            formula: Some((formula, triggers.iter().map(|trigger| trigger.name.clone()).collect())),
        })
    }

    /// The entry for this signal in the HPA of the ScaledObject `owner`.
    pub fn metric(&self, owner: &str) -> MetricSpec {
        external_metric(&self.name, owner, self.metric_type, self.target)
    }

    /// The value that one replica should have, if the signal is a total that the replicas share.
    pub fn per_replica(&self) -> Option<f64> {
        (self.metric_type == MetricType::AverageValue).then_some(self.target as f64 / 1000.0)
    }

    /// Judges the `outcomes` of this signal's inputs, for a target that has `current` replicas.
    pub fn level(&self, outcomes: &[Outcome], fallback: Option<&Fallback>, current: i32) -> Level {
        let mut values = Vec::new();
        for outcome in outcomes {
            let fallback = fallback.filter(|fallback| outcome.failures > fallback.failure_threshold);
            match (&outcome.reading, fallback) {
                // A single trigger may have its own rule for activity, which a formula's result does not have.
                (Ok(reading), _) if self.formula.is_none() => {
                    return Level::Measured(Reading { warning: None, ..reading.clone() });
                }
                (Ok(reading), _) => values.push(Some(reading.value)),
                (Err(_), Some(Fallback { behavior: Some(FallbackBehavior::ScalingModifiers), .. })) => {
                    values.push(None)
                }
                (Err(_), Some(fallback)) => return Level::Fallback(fallback_replicas(fallback, current)),
                (Err(cause), None) => return Level::Failed(cause.clone()),
            }
        }
        let result = match &self.formula {
            Some((formula, names)) => {
                formula.evaluate(names.iter().zip(values).filter_map(|(name, value)| Some((name.as_deref()?, value))))
            }
            None => Ok(None),
        };
        match (result, fallback) {
            (Ok(Some(f64::INFINITY)), _) => Level::Failed("the formula gave infinity; guard its divisions".into()),
            (Ok(Some(value)), _) => Level::Measured(Reading::of(value)),
            (Ok(None), Some(fallback)) => Level::Fallback(fallback.replicas),
            (Ok(None), None) => Level::Failed("the formula gave nil, and there is no fallback".into()),
            (Err(error), _) => Level::Failed(format!("{error:#}")),
        }
    }

    /// The value, in thousandths, that makes the replica engine act on `level` when `serving` pods have work.
    pub fn value(&self, level: Level, serving: usize) -> Result<i64> {
        match (level, self.metric_type) {
            (Level::Measured(reading), _) => Ok(quantity::thousandths(reading.value)),
            (Level::Fallback(replicas), MetricType::AverageValue) => Ok(self.target.saturating_mul(replicas.into())),
            (Level::Fallback(replicas), MetricType::Value) => {
                let share = self.target.saturating_mul(replicas.into()).checked_div(serving as i64);
                share.context("the fallback of a Value metric needs a ready pod")
            }
            (Level::Failed(cause), _) => Err(anyhow!(cause)),
        }
    }
}

/// An external metric of the ScaledObject `owner`, as its HPA names it. `target` is in thousandths.
pub fn external_metric(name: &str, owner: &str, metric_type: MetricType, target: i64) -> MetricSpec {
    let amount = Some(quantity::format(target));
    let target = match metric_type {
        MetricType::AverageValue => {
            MetricTarget { type_: "AverageValue".into(), average_value: amount, ..Default::default() }
        }
        MetricType::Value => MetricTarget { type_: "Value".into(), value: amount, ..Default::default() },
    };
    let match_labels = Some([(SCALED_OBJECT_LABEL.into(), owner.into())].into());
    let selector = Some(LabelSelector { match_labels, ..Default::default() });
    let metric = MetricIdentifier { name: name.into(), selector };
    MetricSpec {
        type_: "External".into(),
        external: Some(ExternalMetricSource { metric, target }),
        ..Default::default()
    }
}

/// A failure removes replicas only where the object names a behaviour that says so.
fn fallback_replicas(fallback: &Fallback, current: i32) -> i32 {
    match fallback.behavior.unwrap_or(FallbackBehavior::CurrentReplicasIfHigher) {
        FallbackBehavior::Static | FallbackBehavior::ScalingModifiers => fallback.replicas,
        FallbackBehavior::CurrentReplicas => current,
        FallbackBehavior::CurrentReplicasIfHigher => fallback.replicas.max(current),
        FallbackBehavior::CurrentReplicasIfLower => fallback.replicas.min(current),
    }
}
