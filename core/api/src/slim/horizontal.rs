//! Horizontal autoscalers, as vertical sizing sees them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Meta, Owner};
use crate::Resource;

/// A HorizontalPodAutoscaler (`autoscaling/v2`) or a ScaledObject.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Json")]
pub struct HorizontalAutoscaler {
    pub meta: Meta,
    pub target: Owner,
    pub min_replicas: u32,
    pub max_replicas: u32,
    /// Its targets that are measured against requests. Targets of any other type do not care how pods are sized.
    pub utilization: Vec<Utilization>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Utilization {
    pub resource: Resource,
    /// The one container that it looks at; otherwise it sums all.
    pub container: Option<String>,
    pub percent: u32,
}

impl HorizontalAutoscaler {
    /// The target that depends on this container's request, if there is one.
    pub fn utilization_of(&self, resource: Resource, container: &str) -> Option<&Utilization> {
        let mut targets = self.utilization.iter();
        targets.find(|target| {
            target.resource == resource && target.container.as_ref().is_none_or(|name| name == container)
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scale_target_ref: Target,
    #[serde(alias = "minReplicaCount")]
    min_replicas: Option<u32>,
    #[serde(alias = "maxReplicaCount")]
    max_replicas: Option<u32>,
    metrics: Vec<Metric>,
    triggers: Vec<Trigger>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    kind: Option<String>,
    name: String,
}

#[derive(Deserialize)]
struct Metric {
    #[serde(alias = "containerResource")]
    resource: Option<ResourceMetric>,
}

#[derive(Deserialize)]
struct ResourceMetric {
    name: String,
    container: Option<String>,
    target: MetricTarget,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MetricTarget {
    average_utilization: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    #[serde(rename = "type")]
    type_: String,
    metric_type: Option<String>,
    metadata: BTreeMap<String, String>,
}

impl From<Json> for HorizontalAutoscaler {
    fn from(Json { metadata, spec }: Json) -> Self {
        let metrics = spec.metrics.into_iter().filter_map(|metric| {
            let ResourceMetric { name, container, target } = metric.resource?;
            Some(Utilization { resource: Resource::named(&name)?, container, percent: target.average_utilization? })
        });
        let triggers = spec.triggers.into_iter().filter_map(|Trigger { type_, metric_type, mut metadata }| {
            metric_type.or(metadata.remove("type")).filter(|type_| type_ == "Utilization")?;
            let percent = metadata.get("value")?.trim().parse().ok()?;
            let container = metadata.remove("containerName").filter(|name| !name.is_empty());
            Some(Utilization { resource: Resource::named(&type_)?, container, percent })
        });
        let target = spec.scale_target_ref;
        Self {
            meta: metadata,
            target: Owner::new(target.kind.as_deref().unwrap_or("Deployment"), &target.name),
            min_replicas: spec.min_replicas.unwrap_or(1).max(1),
            max_replicas: spec.max_replicas.unwrap_or(100),
            utilization: metrics.chain(triggers).filter(|target| target.percent > 0).collect(),
        }
    }
}
