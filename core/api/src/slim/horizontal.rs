//! Horizontal autoscalers, as vertical sizing sees them.

use std::collections::BTreeMap;

use k8s_openapi::api::autoscaling::v2::MetricSpec;
use serde::Deserialize;

use super::{Meta, Owner};
use crate::Resource;
use crate::keda::{DEFAULT_MAX_REPLICAS, ScaleTarget, resource_metric};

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

/// The fields of both kinds. An HPA has `metrics`, and a ScaledObject has `triggers`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    scale_target_ref: ScaleTarget,
    #[serde(alias = "minReplicaCount")]
    min_replicas: Option<u32>,
    #[serde(alias = "maxReplicaCount")]
    max_replicas: Option<u32>,
    metrics: Vec<MetricSpec>,
    triggers: Vec<Trigger>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Trigger {
    r#type: String,
    metric_type: Option<String>,
    metadata: BTreeMap<String, String>,
}

impl From<Json> for HorizontalAutoscaler {
    fn from(Json { metadata, spec }: Json) -> Self {
        let from_triggers = spec.triggers.iter().filter_map(|trigger| {
            // The cluster may run an older KEDA, which reads the metric's type from the metadata.
            let metric_type = trigger.metric_type.as_ref().or(trigger.metadata.get("type"))?;
            resource_metric(&trigger.r#type, Some(metric_type), &trigger.metadata).ok()
        });
        let target = spec.scale_target_ref.reference();
        Self {
            meta: metadata,
            target: Owner::of(target.api_version.as_deref().unwrap_or_default(), &target.kind, &target.name),
            min_replicas: spec.min_replicas.unwrap_or(1).max(1),
            max_replicas: spec.max_replicas.unwrap_or(DEFAULT_MAX_REPLICAS.unsigned_abs()),
            utilization: spec.metrics.into_iter().chain(from_triggers).filter_map(utilization).collect(),
        }
    }
}

fn utilization(metric: MetricSpec) -> Option<Utilization> {
    let (name, container, target) = match metric {
        MetricSpec { resource: Some(it), .. } => (it.name, None, it.target),
        MetricSpec { container_resource: Some(it), .. } => (it.name, Some(it.container), it.target),
        _ => return None,
    };
    let percent = target.average_utilization.filter(|percent| *percent > 0)?.unsigned_abs();
    Some(Utilization { resource: Resource::named(&name)?, container, percent })
}
