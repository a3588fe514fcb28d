//! An object's triggers, checked without any I/O, and the external metrics that they give.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use k8s_openapi::api::autoscaling::v2::MetricSpec;
use podfit_api::keda::{AuthenticationRef, Trigger, resource_metric};
use podfit_triggers::{Metric, Outline, RESOURCES};

const MOST_TRIGGERS: usize = 64;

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

/// A trigger other than `cpu` and `memory`, as its object has it.
pub(super) struct Spec {
    pub position: usize,
    pub label: String,
    pub kind: String,
    pub metadata: BTreeMap<String, String>,
    pub authentication: Option<AuthenticationRef>,
    pub cached: bool,
    pub outline: Outline,
    name: Option<String>,
    metric_type: MetricType,
}

/// An external metric. A trigger gives one, unless it is an external scaler that names several.
#[derive(Clone)]
pub struct External {
    /// Its trigger's place in the object's list.
    pub position: usize,
    /// Its trigger's type.
    pub kind: String,
    /// How messages refer to its trigger.
    pub label: String,
    /// How a formula refers to its trigger.
    pub name: Option<String>,
    /// Its name, as KEDA forms it.
    pub metric: String,
    /// How its value relates to its target.
    pub metric_type: MetricType,
    /// Its target and its activation threshold.
    pub definition: Metric,
    /// Whether it only holds the place of metrics that are not known yet. Reading it fails, so no replica is removed.
    pub(super) is_stand_in: bool,
    pub(super) spec: Arc<Spec>,
}

impl External {
    /// The metrics of the trigger `spec`, or a stand-in if none is known.
    pub(super) fn all(spec: &Arc<Spec>, known: &[Metric]) -> Vec<Self> {
        let stand_in = [Metric { suffix: format!("{}-pending", spec.kind), target: Some(1.0), activation: 0.0 }];
        let external = |metric: &Metric| Self {
            position: spec.position,
            kind: spec.kind.clone(),
            label: spec.label.clone(),
            name: spec.name.clone(),
            metric: format!("s{}-{}", spec.position, metric.suffix.replace(['/', '.', ':', '%', '(', ')'], "-")),
            metric_type: spec.metric_type,
            definition: metric.clone(),
            is_stand_in: known.is_empty(),
            spec: spec.clone(),
        };
        let metrics = if known.is_empty() { &stand_in } else { known };
        metrics.iter().map(external).collect()
    }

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
    /// The metrics of the others.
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
            let ignored = if RESOURCES.contains(&trigger.r#type.as_str()) {
                parsed.add_resource(trigger)
            } else {
                parsed.add_external(position, trigger, name, label.clone())
            };
            parsed.ignore(&label, &ignored.with_context(|| label.clone())?);
        }
        Ok(parsed)
    }

    /// Notes that the trigger `label` has metadata `keys` without an effect.
    pub(super) fn ignore(&mut self, label: &str, keys: &[String]) {
        let message = format!("{label}: this metadata is ignored: {}", keys.join(", "));
        if !keys.is_empty() && !self.ignored.contains(&message) {
            self.ignored.push(message);
        }
    }

    /// Returns the metadata keys that have no effect.
    fn add_resource(&mut self, trigger: &Trigger) -> Result<Vec<String>> {
        ensure!(trigger.use_cached_metrics != Some(true), "useCachedMetrics does not apply to it");
        let metric = resource_metric(&trigger.r#type, trigger.metric_type.as_deref(), &trigger.metadata);
        self.resources.push(metric.map_err(Error::msg)?);
        Ok(trigger.metadata.keys().filter(|key| !["value", "containerName"].contains(&key.as_str())).cloned().collect())
    }

    /// Returns the metadata keys that have no effect, as far as they are known.
    fn add_external(
        &mut self,
        position: usize,
        trigger: &Trigger,
        name: Option<String>,
        label: String,
    ) -> Result<Vec<String>> {
        let spec = Arc::new(Spec {
            outline: Outline::of(&trigger.r#type, &trigger.metadata, trigger.authentication_ref.is_some())?,
            metric_type: MetricType::parse(trigger.metric_type.as_deref())?,
            position,
            label,
            name,
            kind: trigger.r#type.clone(),
            metadata: trigger.metadata.clone(),
            authentication: trigger.authentication_ref.clone(),
            cached: trigger.use_cached_metrics.unwrap_or(false),
        });
        self.external.extend(External::all(&spec, spec.outline.metric.as_slice()));
        Ok(spec.outline.ignored.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(triggers: Value) -> Result<Triggers, String> {
        Triggers::parse(&serde_json::from_value::<Vec<Trigger>>(triggers).unwrap())
            .map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn metrics_are_named_as_keda_names_them_or_have_a_stand_in() {
        let triggers = parse(json!([
            {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}},
            {"type": "cron", "metadata":
                {"timezone": "Asia/Tokyo", "start": "*/5 8,9 * * ?", "end": "0 18 * * *", "desiredReplicas": "2"}},
            {"type": "metrics-api", "metadata": {"url": "http://shop", "valueLocation": "orders.open", "authMode": "bearer"},
                "authenticationRef": {"name": "shop"}},
            {"type": "external", "metadata": {"scalerAddress": "scaler:9090"}},
        ]));
        let names: Vec<_> = triggers.unwrap().external.into_iter().map(|trigger| trigger.metric).collect();
        assert_eq!(
            names,
            ["s1-cron-Asia-Tokyo-xSl58Cm9xxQm-018xxx", "s2-metric-api-orders-open", "s3-external-pending"]
        );
    }

    #[test]
    fn a_bad_trigger_is_named_with_its_cure() {
        let cpu = json!({"type": "cpu", "name": "a", "metricType": "Utilization", "metadata": {"value": "60"}});
        for (triggers, start) in [
            (json!([]), "it needs 1 to 64 triggers"),
            (json!([cpu, cpu]), "trigger a (cpu): an earlier trigger has the same name"),
            (
                json!([{"type": "cpu", "metadata": {"value": "60"}}]),
                "trigger 0 (cpu): set metricType to Utilization or AverageValue",
            ),
            (
                json!([cpu, {"type": "datadog", "metadata": {}}]),
                "trigger 1 (datadog): this type is not supported; supported: cpu, memory, apache-kafka",
            ),
            (
                json!([{"type": "prometheus", "metadata": {"serverAddress": "prometheus:9090"}}]),
                "trigger 0 (prometheus): metadata.serverAddress is not an address such as http://host:port/path",
            ),
        ] {
            let message = parse(triggers).err().unwrap();
            assert!(message.starts_with(start), "{message}");
        }
    }

    #[test]
    fn metadata_that_has_no_effect_is_named() {
        let metadata = json!({"serverAddress": "http://p", "query": "q", "unsafeSsl": "", "ignoreNullValue": "false"});
        let triggers = parse(json!([{"type": "prometheus", "metadata": metadata}])).unwrap();
        assert_eq!(triggers.ignored, ["trigger 0 (prometheus): this metadata is ignored: ignoreNullValue"]);
    }
}
