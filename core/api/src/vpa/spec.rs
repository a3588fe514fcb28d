//! What users write in a VPA. The doc comments are the CRD's descriptions, which `kubectl explain` shows.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ResourceList, VpaStatus};
use crate::Quantity;

/// Which pods to size, and within which rules.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "autoscaling.k8s.io", version = "v1", kind = "VerticalPodAutoscaler", namespaced)]
#[kube(shortname = "vpa", status = "VpaStatus", derive = "PartialEq", derive = "Default")]
#[kube(doc = "Sets the CPU and memory of a workload's pods from what they use.")]
#[kube(
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.updatePolicy.updateMode"}"#,
    printcolumn = r#"{"name":"CPU","type":"string","jsonPath":".status.recommendation.containerRecommendations[0].target.cpu"}"#,
    printcolumn = r#"{"name":"Mem","type":"string","jsonPath":".status.recommendation.containerRecommendations[0].target.memory"}"#,
    printcolumn = r#"{"name":"Provided","type":"string","jsonPath":".status.conditions[?(@.type=='RecommendationProvided')].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"MinReplicas","type":"integer","priority":1,"jsonPath":".spec.updatePolicy.minReplicas"}"#,
    printcolumn = r#"{"name":"OOMSeconds","type":"integer","priority":1,"jsonPath":".spec.updatePolicy.evictAfterOOMSeconds"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct VpaSpec {
    /// The workload whose pods are sized: a built-in controller, anything with a /scale subresource, or one Pod.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub target_ref: TargetRef,
    /// When pods get the recommendation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_policy: Option<UpdatePolicy>,
    /// Bounds on the recommendation, by container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_policy: Option<ResourcePolicy>,
    /// The recommender that serves this object, if not the default one. At most one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recommenders: Vec<RecommenderSelector>,
    /// Extra CPU while a pod starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_boost: Option<StartupBoost>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    /// The group and version, such as apps/v1. Needed for custom kinds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// The kind, such as Deployment.
    pub kind: String,
    /// The name, in this object's namespace.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecommenderSelector {
    /// Its --recommender-name.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePolicy {
    /// Off only recommends. Initial sizes new pods. Recreate, the default, also evicts running ones.
    /// InPlaceOrRecreate resizes them in place and evicts if that fails. InPlace never evicts. Auto is Recreate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_mode: Option<UpdateMode>,
    /// The fewest replicas at which a pod may be disrupted. Overrides --min-replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    /// A running pod is changed only if one of its containers meets all of these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eviction_requirements: Vec<EvictionRequirement>,
    /// An OOM kill within this many seconds of a container's start makes an update due at once.
    #[serde(rename = "evictAfterOOMSeconds", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub evict_after_oom_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum UpdateMode {
    Off,
    Initial,
    Recreate,
    InPlaceOrRecreate,
    InPlace,
    Auto,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictionRequirement {
    /// The resources to compare, cpu and memory. One that meets the requirement is enough.
    pub resources: Vec<String>,
    /// The direction in which the target must differ from the request.
    pub change_requirement: ChangeRequirement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ChangeRequirement {
    TargetHigherThanRequests,
    TargetLowerThanRequests,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourcePolicy {
    /// A container follows the policy with its name, or else the one named "*".
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub container_policies: Vec<ContainerPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerPolicy {
    /// A container's name, or "*" for all that have no policy of their own.
    #[serde(default)]
    pub container_name: String,
    /// Off leaves the container alone. The default is Auto.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<ContainerMode>,
    /// The least to recommend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_allowed: Option<ResourceList>,
    /// The most to recommend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_allowed: Option<ResourceList>,
    /// The resources to size. The default is cpu and memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controlled_resources: Option<Vec<String>>,
    /// RequestsAndLimits, the default, keeps each limit in proportion to its request. RequestsOnly leaves limits alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controlled_values: Option<ControlledValues>,
    /// The factor by which an OOM kill raises memory. At least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_bump_up_ratio: Option<Quantity>,
    /// The least by which an OOM kill raises memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_min_bump_up: Option<Quantity>,
    /// The length of the window from which one memory peak is taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub memory_aggregation_interval_seconds: Option<i32>,
    /// The number of such windows that memory history lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub memory_aggregation_interval_count: Option<i64>,
    /// Replaces the boost that the whole object has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub startup_boost: Option<StartupBoost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ContainerMode {
    Auto,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ControlledValues {
    RequestsAndLimits,
    RequestsOnly,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StartupBoost {
    /// How much more CPU, and for how long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuBoost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "(self.type == 'Factor') == has(self.factor)", "message": "set factor if, and only if, type is Factor" },
    { "rule": "(self.type == 'Quantity') == has(self.quantity)", "message": "set quantity if, and only if, type is Quantity" },
]))]
pub struct CpuBoost {
    /// Whether the request is multiplied by factor or raised by quantity.
    #[serde(rename = "type")]
    pub type_: BoostType,
    /// What to multiply the request by. At least 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub factor: Option<i32>,
    /// What to add to the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantity: Option<Quantity>,
    /// How long the boost lasts once the pod is Ready. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_seconds: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BoostType {
    Factor,
    Quantity,
}
