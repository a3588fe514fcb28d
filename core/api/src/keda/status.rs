//! The status of ScaledObjects and ScaledJobs.
//!
//! What podfit reports beyond KEDA goes into conditions, because KEDA's own CRDs drop any field that they do not know.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The type of the condition that lists what each metric proposed, and names the rule that decided the count.
pub const PROPOSALS_CONDITION: &str = "Proposals";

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

impl Status {
    /// The condition of this type.
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == kind)
    }

    /// Whether the condition of this type is `True`.
    pub fn holds(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }
}

/// The type of the condition that gives the last value or error of the trigger at this position in `spec.triggers`.
pub fn trigger_condition(position: usize) -> String {
    format!("Trigger{position}")
}

/// Whether [`trigger_condition`] gives this type.
pub fn is_trigger_condition(kind: &str) -> bool {
    kind.strip_prefix("Trigger").is_some_and(|position| position.parse::<usize>().is_ok())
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
