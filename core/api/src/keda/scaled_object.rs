//! ScaledObject: scales a workload on triggers, to and from zero.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerBehavior;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Status, Trigger};
use crate::Quantity;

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

/// A workload in the same namespace that has a `/scale` subresource.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleTarget {
    /// Its name.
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
    /// How many failures in a row are borne first.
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
