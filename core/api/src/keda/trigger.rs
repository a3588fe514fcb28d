//! Triggers, and the defaults that ScaledObjects and ScaledJobs have in common.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::autoscaling::v2::{
    ContainerResourceMetricSource, MetricSpec, MetricTarget, ResourceMetricSource,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Amount;

/// The default of `maxReplicaCount`.
pub const DEFAULT_MAX_REPLICAS: i32 = 100;

/// Kubernetes' limit on a label's value. The names of KEDA's objects are used as label values.
pub const LONGEST_NAME: usize = 63;

/// A source of load.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Trigger {
    /// The kind of source, such as `prometheus`.
    pub r#type: String,
    /// The settings of that kind.
    pub metadata: BTreeMap<String, String>,
    /// The name by which a formula refers to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// `AverageValue` (the default), `Value`, or for cpu and memory `Utilization`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metric_type: Option<String>,
    /// Whether the replica engine gets the last poll's value instead of a fresh one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub use_cached_metrics: Option<bool>,
    /// Where its credentials come from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication_ref: Option<AuthenticationRef>,
}

/// Names a TriggerAuthentication in the same namespace, or a ClusterTriggerAuthentication.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct AuthenticationRef {
    /// The object's name.
    pub name: String,
    /// `TriggerAuthentication` (the default) or `ClusterTriggerAuthentication`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// The time between polls, from `pollingInterval`.
pub fn polling_interval(seconds: Option<i32>) -> Result<Duration, String> {
    match seconds.unwrap_or(30) {
        seconds @ 1.. => Ok(Duration::from_secs(seconds.unsigned_abs().into())),
        _ => Err("pollingInterval must be at least 1".into()),
    }
}

/// The HPA metric that a `cpu` or `memory` trigger stands for. `resource` is the trigger's type.
pub fn resource_metric(
    resource: &str,
    metric_type: Option<&str>,
    metadata: &BTreeMap<String, String>,
) -> Result<MetricSpec, String> {
    let text = |key| metadata.get(key).map(|text| text.trim()).filter(|text| !text.is_empty());
    let value = text("value").ok_or("metadata.value is missing")?;
    let mut target = MetricTarget { type_: metric_type.unwrap_or_default().to_owned(), ..Default::default() };
    match metric_type {
        Some("Utilization") => match value.parse() {
            Ok(percent @ 1..) => target.average_utilization = Some(percent),
            _ => return Err(format!("metadata.value is {value:?}; write a whole percent, like 60")),
        },
        Some("AverageValue") => match value.parse::<Amount>() {
            Ok(amount) if amount > Amount::ZERO => target.average_value = Some(Quantity(value.to_owned())),
            Ok(_) => return Err("metadata.value must be above 0".into()),
            Err(error) => return Err(format!("metadata.value: {error}")),
        },
        _ => return Err("set metricType to Utilization or AverageValue".into()),
    }
    let name = resource.to_owned();
    Ok(match text("containerName") {
        Some(container) => MetricSpec {
            type_: "ContainerResource".into(),
            container_resource: Some(ContainerResourceMetricSource { container: container.into(), name, target }),
            ..Default::default()
        },
        None => MetricSpec {
            type_: "Resource".into(),
            resource: Some(ResourceMetricSource { name, target }),
            ..Default::default()
        },
    })
}
