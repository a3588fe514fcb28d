//! VerticalPodAutoscalerCheckpoint, with upstream's fields.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use VerticalPodAutoscalerCheckpoint as Checkpoint;

/// The container whose usage history this is.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "autoscaling.k8s.io", version = "v1", kind = "VerticalPodAutoscalerCheckpoint", namespaced)]
#[kube(shortname = "vpacheckpoint", status = "CheckpointStatus", derive = "PartialEq", derive = "Default")]
#[kube(doc = "One container's usage history, from which a recommender can resume.")]
#[serde(rename_all = "camelCase")]
pub struct CheckpointSpec {
    /// The VerticalPodAutoscaler's name.
    #[serde(default)]
    pub vpa_object_name: String,
    /// The container's name.
    #[serde(default)]
    pub container_name: String,
}

/// The history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckpointStatus {
    /// The encoding's version, v3.
    pub version: String,
    /// When this was written.
    pub last_update_time: Option<Time>,
    /// When the oldest CPU sample was taken.
    pub first_sample_start: Option<Time>,
    /// When the newest CPU sample was taken.
    pub last_sample_start: Option<Time>,
    /// The number of CPU samples.
    pub total_samples_count: i64,
    /// CPU samples, in cores.
    pub cpu_histogram: HistogramCheckpoint,
    /// Memory peaks, in bytes.
    pub memory_histogram: HistogramCheckpoint,
}

/// A decaying histogram.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HistogramCheckpoint {
    /// The moment at which a sample's weight is unscaled.
    pub reference_timestamp: Option<Time>,
    /// Weights by bucket index, scaled so that the largest is 10000.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "crate::crds::any_object")]
    pub bucket_weights: BTreeMap<i32, u32>,
    /// The sum of the weights before that scaling.
    pub total_weight: f64,
}
