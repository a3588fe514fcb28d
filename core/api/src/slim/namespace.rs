//! A namespace, and the objects in it that constrain its pods.

use serde::Deserialize;

use super::json::{Count, or_default};
use super::meta::Meta;
use super::pod::{Pod, Qos};
use crate::{Amount, ByResource, Labels, Selector};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Namespace {
    #[serde(rename = "metadata")]
    pub meta: Meta,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRange {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: LimitRangeSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct LimitRangeSpec {
    #[serde(deserialize_with = "or_default")]
    pub limits: Vec<LimitRangeItem>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LimitRangeItem {
    /// `Container` or `Pod`; others do not concern pods.
    #[serde(rename = "type")]
    pub type_: Box<str>,
    pub min: ByResource<Option<Amount>>,
    pub max: ByResource<Option<Amount>>,
    pub default: ByResource<Option<Amount>>,
    pub default_request: ByResource<Option<Amount>>,
    /// In thousandths.
    pub max_limit_request_ratio: ByResource<Option<Amount>>,
}

/// A ResourceQuota.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Quota {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: QuotaSpec,
    pub status: QuotaStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    pub hard: QuotaAmounts,
    scopes: Vec<String>,
    scope_selector: Option<ScopeSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct QuotaStatus {
    /// What the API server enforces, which follows the spec after a moment.
    pub hard: QuotaAmounts,
    pub used: QuotaAmounts,
}

/// The entries of a quota that a pod's size counts against. Where two keys mean the same, this has the lower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "std::collections::BTreeMap<String, Amount>")]
pub struct QuotaAmounts {
    pub requests: ByResource<Option<Amount>>,
    pub limits: ByResource<Option<Amount>>,
    pub pods: Option<Amount>,
}

impl From<std::collections::BTreeMap<String, Amount>> for QuotaAmounts {
    fn from(entries: std::collections::BTreeMap<String, Amount>) -> Self {
        let lowest = |keys: &[&str]| keys.iter().filter_map(|key| entries.get(*key).copied()).min();
        Self {
            requests: ByResource::from_fn(|resource| lowest(&[resource.name(), &format!("requests.{resource}")])),
            limits: ByResource::from_fn(|resource| lowest(&[&format!("limits.{resource}")])),
            pods: lowest(&["pods", "count/pods"]),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<ScopeRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeRule {
    scope_name: String,
    operator: String,
    values: Vec<Box<str>>,
}

impl Quota {
    /// Whether its scopes take in this pod, were it of the class that `qos` gives.
    pub fn covers(&self, pod: &Pod, qos: impl Fn() -> Qos) -> bool {
        let named = self.spec.scopes.iter().map(|scope| (scope.as_str(), "Exists", &[][..]));
        let rules = self.spec.scope_selector.iter().flat_map(|selector| &selector.match_expressions);
        let class = &pod.traits.priority_class;
        (named.chain(rules.map(|rule| (rule.scope_name.as_str(), rule.operator.as_str(), &rule.values[..])))).all(
            |rule| match rule {
                ("Terminating", ..) => pod.traits.has_deadline,
                ("NotTerminating", ..) => !pod.traits.has_deadline,
                ("BestEffort", ..) => qos() == Qos::BestEffort,
                ("NotBestEffort", ..) => qos() != Qos::BestEffort,
                ("CrossNamespacePodAffinity", ..) => pod.traits.has_cross_namespace_affinity,
                ("PriorityClass", "Exists", _) => !class.is_empty(),
                ("PriorityClass", "DoesNotExist", _) => class.is_empty(),
                ("PriorityClass", "In", values) => values.contains(class),
                ("PriorityClass", "NotIn", values) => !values.contains(class),
                _ => false,
            },
        )
    }
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Pdb {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: PdbSpec,
    pub status: PdbStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbSpec {
    pub selector: Option<Selector>,
    pub min_available: Option<Count>,
    pub max_unavailable: Option<Count>,
    pub unhealthy_pod_eviction_policy: Option<Box<str>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PdbStatus {
    pub observed_generation: i64,
    pub disruptions_allowed: u32,
    pub current_healthy: u32,
    pub desired_healthy: u32,
    pub expected_pods: u32,
}

impl Pdb {
    pub fn covers(&self, labels: &Labels) -> bool {
        self.spec.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    /// Whether a running pod that is not Ready may be evicted without using the budget.
    pub fn frees_unready_pods(&self) -> bool {
        self.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
            || (self.status.current_healthy >= self.status.desired_healthy && self.status.desired_healthy > 0)
    }
}
