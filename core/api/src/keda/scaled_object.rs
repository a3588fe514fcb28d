//! ScaledObject: scales a workload on triggers, to and from zero.

use std::ops::RangeInclusive;

use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerSpec,
};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::status::Status;
use super::trigger::{DEFAULT_MAX_REPLICAS, LONGEST_NAME, Trigger, polling_interval};
use crate::Quantity;

/// The label that names the ScaledObject, on its generated HPA and in the selectors of its external metrics.
pub const SCALED_OBJECT_LABEL: &str = "scaledobject.keda.sh/name";

/// Scales a workload on triggers, to and from zero.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "keda.sh", version = "v1alpha1", kind = "ScaledObject", shortname = "so", namespaced)]
#[kube(status = "Status", doc = "Scales a workload on triggers, to and from zero.")]
#[kube(
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.scaleTargetRef.name"}"#,
    printcolumn = r#"{"name": "Min", "type": "integer", "jsonPath": ".spec.minReplicaCount"}"#,
    printcolumn = r#"{"name": "Max", "type": "integer", "jsonPath": ".spec.maxReplicaCount"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Active", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Active\")].status"}"#,
    printcolumn = r#"{"name": "Fallback", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Fallback\")].status"}"#,
    printcolumn = r#"{"name": "Paused", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name": "Triggers", "type": "string", "jsonPath": ".status.triggersTypes"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScaledObjectSpec {
    /// The workload.
    pub scale_target_ref: ScaleTarget,
    /// The sources of load.
    pub triggers: Vec<Trigger>,
    /// Seconds between checks of whether a trigger is active. Default 30.
    pub polling_interval: Option<i32>,
    /// Seconds without an active trigger before the workload goes to zero. Default 300.
    pub cooldown_period: Option<i32>,
    /// Seconds after its creation before an object that was never active goes to zero. Default 0.
    pub initial_cooldown_period: Option<i32>,
    /// The fewest replicas. Default 0.
    pub min_replica_count: Option<i32>,
    /// The most replicas. Default 100.
    pub max_replica_count: Option<i32>,
    /// The replicas while no trigger is active, below minReplicaCount.
    pub idle_replica_count: Option<i32>,
    /// What a trigger asks for once it keeps failing.
    pub fallback: Option<Fallback>,
    /// Less common settings.
    pub advanced: Option<Advanced>,
}

impl ScaledObjectSpec {
    /// `minReplicaCount` to `maxReplicaCount`, with their defaults.
    pub fn replicas(&self) -> RangeInclusive<i32> {
        self.min_replica_count.unwrap_or(0)..=self.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS)
    }

    /// `cooldownPeriod`, with its default.
    pub fn cooldown(&self) -> SignedDuration {
        SignedDuration::from_secs(self.cooldown_period.unwrap_or(300).into())
    }

    /// `initialCooldownPeriod`, with its default.
    pub fn initial_cooldown(&self) -> SignedDuration {
        SignedDuration::from_secs(self.initial_cooldown_period.unwrap_or(0).into())
    }

    /// `advanced.scalingModifiers`, unless it is empty.
    pub fn modifiers(&self) -> Option<&ScalingModifiers> {
        self.advanced.as_ref()?.scaling_modifiers.as_ref().filter(|it| **it != ScalingModifiers::default())
    }

    /// The HPA that moves the workload between one replica and the maximum, without its metrics.
    pub fn autoscaler(&self) -> HorizontalPodAutoscalerSpec {
        HorizontalPodAutoscalerSpec {
            scale_target_ref: self.scale_target_ref.reference(),
            min_replicas: Some(1.max(*self.replicas().start())),
            max_replicas: *self.replicas().end(),
            metrics: None,
            behavior: self.hpa_config().and_then(|config| config.behavior.clone()),
        }
    }

    fn hpa_config(&self) -> Option<&HpaConfig> {
        self.advanced.as_ref()?.horizontal_pod_autoscaler_config.as_ref()
    }
}

impl ScaledObject {
    /// The name of the generated HPA.
    pub fn hpa_name(&self) -> String {
        let chosen = self.spec.hpa_config().and_then(|config| config.name.clone()).filter(|name| !name.is_empty());
        chosen.unwrap_or_else(|| format!("keda-hpa-{}", self.metadata.name.as_deref().unwrap_or_default()))
    }

    /// Checks everything that can be checked without reading the triggers' metadata or the formula.
    pub fn check(&self) -> Result<(), String> {
        let (spec, hpa_name) = (&self.spec, self.hpa_name());
        if self.metadata.name.as_ref().map_or(0, String::len).max(hpa_name.len()) > LONGEST_NAME {
            return Err(format!("its name or {hpa_name} is over {LONGEST_NAME} characters"));
        }
        let (min, max) = spec.replicas().into_inner();
        if max < 1 || !(0..=max).contains(&min) {
            return Err(format!("replicas must range from 0 or more to 1 or more, not {min} to {max}"));
        }
        if spec.idle_replica_count.is_some_and(|idle| !(0..min.max(1)).contains(&idle)) {
            return Err("idleReplicaCount must be below minReplicaCount".into());
        }
        if let Some(fallback) = &spec.fallback {
            if fallback.failure_threshold < 0 || fallback.replicas < 0 {
                return Err("fallback has a negative number".into());
            }
            if fallback.behavior == Some(FallbackBehavior::ScalingModifiers) && spec.modifiers().is_none() {
                return Err("fallback.behavior scalingModifiers needs a formula".into());
            }
        }
        polling_interval(spec.polling_interval).map(drop)
    }
}

impl ScaleTarget {
    /// The same workload, with the defaults filled in.
    pub fn reference(&self) -> CrossVersionObjectReference {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        CrossVersionObjectReference {
            api_version: Some(given(&self.api_version).unwrap_or("apps/v1".into())),
            kind: given(&self.kind).unwrap_or("Deployment".into()),
            name: self.name.clone(),
        }
    }
}

/// A workload in the same namespace that has a `/scale` subresource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTarget {
    /// The name of the workload.
    pub name: String,
    /// Default `apps/v1`.
    pub api_version: Option<String>,
    /// Default `Deployment`.
    pub kind: Option<String>,
    /// The container whose environment an authentication reads. Default: the first.
    pub env_source_container_name: Option<String>,
}

/// What a trigger asks for once it keeps failing.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fallback {
    /// How many failures in a row are allowed before the fallback applies.
    pub failure_threshold: i32,
    /// The replicas to ask for.
    pub replicas: i32,
    /// How that count relates to the current one. Default `currentReplicasIfHigher`.
    pub behavior: Option<FallbackBehavior>,
}

/// How the fallback count relates to the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FallbackBehavior {
    /// The fallback count.
    Static,
    /// The current count.
    CurrentReplicas,
    /// The higher of the two.
    CurrentReplicasIfHigher,
    /// The lower of the two.
    CurrentReplicasIfLower,
    /// The trigger is nil in the formula; a nil result asks for the fallback count.
    ScalingModifiers,
}

/// Less common settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Advanced {
    /// Whether deleting the object puts the workload back to the replicas that it first had.
    pub restore_to_original_replica_count: Option<bool>,
    /// Settings of the generated HorizontalPodAutoscaler.
    pub horizontal_pod_autoscaler_config: Option<HpaConfig>,
    /// Combines the triggers into one metric.
    pub scaling_modifiers: Option<ScalingModifiers>,
}

/// Settings of the generated HorizontalPodAutoscaler.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct HpaConfig {
    /// Default `keda-hpa-<name>`.
    pub name: Option<String>,
    /// Its stabilisation windows and rate limits.
    #[serde(default)]
    #[schemars(schema_with = "behavior")]
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
}

/// The schema of `behavior`, with the bounds that the API server would hold an HPA to.
fn behavior(generator: &mut SchemaGenerator) -> Schema {
    let seconds = |least: i32, most: i32| json!({ "type": "integer", "minimum": least, "maximum": most });
    let policy = json!({
        "type": "object",
        "required": ["type", "value", "periodSeconds"],
        "properties": {
            "type": { "type": "string", "enum": ["Pods", "Percent"] },
            "value": { "type": "integer", "format": "int32", "minimum": 1 },
            "periodSeconds": seconds(1, 1800),
        },
    });
    let direction = json!({
        "type": "object",
        "properties": {
            "policies": { "type": "array", "items": policy },
            "selectPolicy": { "type": "string", "enum": ["Max", "Min", "Disabled"] },
            "stabilizationWindowSeconds": seconds(0, 3600),
            "tolerance": Quantity::json_schema(generator),
        },
    });
    json_schema!({ "type": "object", "nullable": true, "properties": { "scaleUp": direction, "scaleDown": direction } })
}

/// Combines the triggers into one metric.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingModifiers {
    /// An expression over the triggers' names.
    pub formula: Option<String>,
    /// The target for its result.
    pub target: Option<String>,
    /// The result above which the object is active. Default 0.
    pub activation_target: Option<String>,
    /// `AverageValue` (the default) or `Value`.
    pub metric_type: Option<String>,
}
