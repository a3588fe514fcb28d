//! The `keda.sh/v1alpha1` resources, with KEDA's field names so that its manifests apply unchanged.
//!
//! The schemas keep unknown fields wherever KEDA has more than podfit reads. Such a field then reaches the worker,
//! which can name it in a condition, and objects that KEDA stored lose nothing.

mod authentication;
mod scaled_job;
mod scaled_object;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use authentication::*;
pub use scaled_job::*;
pub use scaled_object::*;

/// The finalizer that holds an object until its deletion has been acted on.
pub const FINALIZER: &str = "finalizer.keda.sh";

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

/// The status of a ScaledObject or ScaledJob. A ScaledJob has no target and no HPA, and leaves those fields out.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Status {
    /// `Ready`, `Active`, `Paused`, `Fallback` and `HPAActive`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// When a trigger was last active. While one is, this lags by up to a minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_active_time: Option<Time>,
    /// The triggers' types, separated by commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub triggers_types: Option<String>,
    /// The names of the triggers' authentications, separated by commas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentications_types: Option<String>,
    /// Whether each metric was active at the last poll.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub triggers_activity: BTreeMap<String, TriggerActivity>,
    /// Each metric's failures, if there is a fallback.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub health: BTreeMap<String, Health>,
    /// The target's API version and kind, as in `apps/v1.Deployment`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale_target_kind: Option<String>,
    /// The target's replicas when it was first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_replica_count: Option<i32>,
    /// The count that `autoscaling.keda.sh/paused-replicas` holds the target at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused_replica_count: Option<i32>,
    /// The metrics that the triggers provide.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub external_metric_names: Vec<String>,
    /// The resources of the cpu and memory triggers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_metric_names: Vec<String>,
    /// The metric that a formula provides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub composite_scaler_name: Option<String>,
    /// The generated HorizontalPodAutoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hpa_name: Option<String>,
}

/// One aspect of an object's state. As in KEDA, it has no timestamp.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Condition {
    /// The aspect.
    pub r#type: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, for programs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

/// Whether a metric is above its activation threshold.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TriggerActivity {
    /// Its state at the last poll.
    pub is_active: bool,
}

/// How reading a metric has gone.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Health {
    /// Failed reads since the last good one.
    pub number_of_failures: i32,
    /// `Happy` or `Failing`.
    pub status: String,
}
