//! ScaledJob: starts Jobs for the work that triggers report.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::Status;
use super::trigger::Trigger;

/// Starts Jobs for the work that triggers report.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "keda.sh", version = "v1alpha1", kind = "ScaledJob", shortname = "sj", namespaced)]
#[kube(status = "Status", doc = "Starts Jobs for the work that triggers report.")]
#[kube(
    printcolumn = r#"{"name": "Min", "type": "integer", "jsonPath": ".spec.minReplicaCount"}"#,
    printcolumn = r#"{"name": "Max", "type": "integer", "jsonPath": ".spec.maxReplicaCount"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Active", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Active\")].status"}"#,
    printcolumn = r#"{"name": "Paused", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Paused\")].status"}"#,
    printcolumn = r#"{"name": "Triggers", "type": "string", "jsonPath": ".status.triggersTypes"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScaledJobSpec {
    /// The spec of each Job. It is passed on as written, so it may use any field that the cluster knows.
    #[schemars(schema_with = "crate::crds::any_object")]
    pub job_target_ref: serde_json::Map<String, serde_json::Value>,
    /// The sources of work.
    pub triggers: Vec<Trigger>,
    /// Seconds between polls. Default 30.
    pub polling_interval: Option<i32>,
    /// Jobs that run even without work. Default 0.
    pub min_replica_count: Option<i32>,
    /// The most unfinished Jobs. Default 100.
    pub max_replica_count: Option<i32>,
    /// Completed Jobs to keep. Default 100.
    pub successful_jobs_history_limit: Option<i32>,
    /// Failed Jobs to keep. Default 100.
    pub failed_jobs_history_limit: Option<i32>,
    /// The container whose environment an authentication reads. Default: the first.
    pub env_source_container_name: Option<String>,
    /// What an edit does to existing Jobs.
    pub rollout: Option<Rollout>,
    /// The older spelling of rollout.strategy, which wins if set.
    pub rollout_strategy: Option<String>,
    /// How work becomes a number of Jobs.
    pub scaling_strategy: Option<ScalingStrategy>,
}

/// What an edit of a ScaledJob does to its existing Jobs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    /// `immediate` (the default) deletes them; `gradual` lets them finish.
    pub strategy: Option<String>,
    /// `background` (the default) or `foreground`.
    pub propagation_policy: Option<String>,
}

/// How work becomes a number of Jobs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingStrategy {
    /// `default`, `accurate`, `eager` or `custom`.
    pub strategy: Option<String>,
    /// How several triggers combine: `max` (the default), `min`, `avg` or `sum`.
    pub multiple_scalers_calculation: Option<String>,
    /// A Job is pending until one of its pods has all these conditions.
    pub pending_pod_conditions: Option<Vec<String>>,
    /// For `custom`: Jobs to subtract from those wanted.
    pub custom_scaling_queue_length_deduction: Option<i32>,
    /// For `custom`: the share of running Jobs to subtract, such as "0.5".
    pub custom_scaling_running_job_percentage: Option<String>,
}
