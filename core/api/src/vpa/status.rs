//! What the recommender and the updater report in a VPA.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resource_list::ResourceList;

/// Condition types. Each has one writer.
pub mod condition {
    /// Recommender: some container has a recommendation.
    pub const RECOMMENDATION_PROVIDED: &str = "RecommendationProvided";
    /// Recommender: the target has no pod.
    pub const NO_PODS_MATCHED: &str = "NoPodsMatched";
    /// Recommender: the target or a setting cannot be read.
    pub const CONFIG_UNSUPPORTED: &str = "ConfigUnsupported";
    /// Recommender: there is under a day of history.
    pub const LOW_CONFIDENCE: &str = "LowConfidence";
    /// Recommender: another VPA wins some of its pods.
    pub const OVERLAPPING: &str = "Overlapping";
    /// Recommender: an OOM kill holds memory up.
    pub const OUT_OF_MEMORY: &str = "OutOfMemory";
    /// Recommender: earlier usage cannot be read from Prometheus.
    pub const HISTORY_PENDING: &str = "HistoryPending";
    /// Recommender: a checkpoint cannot be read in full, and is left as it is.
    pub const CHECKPOINT_UNREADABLE: &str = "CheckpointUnreadable";
    /// Recommender: a kind of object that the recommendation depends on cannot be watched.
    pub const CACHE_STALE: &str = "CacheStale";
    /// Recommender: a horizontal autoscaler depends on a request, which is therefore set from total demand.
    pub const SCALED_HORIZONTALLY: &str = "ScaledHorizontally";
    /// Recommender: whether the adaptive model, which was asked for, applies.
    pub const ADAPTIVE: &str = "Adaptive";
    /// Updater: pods get other figures than the target.
    pub const CAPPED: &str = "Capped";
    /// Updater: a change is due and is not being made.
    pub const UPDATE_HELD: &str = "UpdateHeld";
    /// Updater: a smaller size hurt the workload and was taken back.
    pub const ROLLED_BACK: &str = "RolledBack";
    /// Updater: whether every pod has its template's resources again, under `podfit.io/restore`.
    pub const RESTORED: &str = "Restored";
}

/// The recommendation, and how things stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VpaStatus {
    /// The generation of the spec that the recommendation follows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
    /// The latest recommendation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommendation: Option<Recommendation>,
    /// Whether there is a recommendation, and what limits it or keeps it from being applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Recommendation {
    /// One entry for each container that is sized, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub container_recommendations: Vec<ContainerRecommendation>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainerRecommendation {
    /// The container's name.
    #[serde(default)]
    pub container_name: String,
    /// What the container should request.
    pub target: ResourceList,
    /// A running container that requests less is due for an update.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub lower_bound: ResourceList,
    /// A running container that requests more is due for an update.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub upper_bound: ResourceList,
    /// The target before minAllowed and maxAllowed.
    #[serde(default, skip_serializing_if = "ResourceList::is_empty")]
    pub uncapped_target: ResourceList,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// True, False or Unknown.
    pub status: String,
    /// When the status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<Time>,
    /// The cause in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause in full.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The generation of the spec that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// A condition with no transition time yet: [`merge_conditions`] gives it one.
    pub fn new(type_: &str, holds: bool, reason: impl Into<String>, message: impl Into<String>) -> Self {
        let status = if holds { "True" } else { "False" }.into();
        Self { type_: type_.into(), status, reason: reason.into(), message: message.into(), ..Self::default() }
    }

    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// The list after one writer, who owns the types in `owned`, has put `wanted` in the place of its own. Others' conditions
/// stay, a transition time moves only when the status flips, and the list is sorted by type.
pub fn merge_conditions(current: &[Condition], owned: &[&str], wanted: &[Condition], now: Timestamp) -> Vec<Condition> {
    let is_ours = |type_: &str| owned.contains(&type_) || wanted.iter().any(|condition| condition.type_ == type_);
    let others = current.iter().filter(|condition| !is_ours(&condition.type_)).cloned();
    let ours = wanted.iter().map(|condition| {
        let same = current.iter().find(|old| old.type_ == condition.type_ && old.status == condition.status);
        let since = same.and_then(|old| old.last_transition_time.clone()).unwrap_or(Time(now));
        Condition { last_transition_time: Some(since), ..condition.clone() }
    });
    let mut merged: Vec<_> = others.chain(ours).collect();
    merged.sort_by(|a, b| a.type_.cmp(&b.type_));
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_others_conditions_and_unflipped_times() {
        let (then, now) = (Timestamp::UNIX_EPOCH, Timestamp::from_second(60).unwrap());
        let all = |holds: &[(&str, bool)]| holds.iter().map(|(t, h)| Condition::new(t, *h, "", "")).collect::<Vec<_>>();
        let current =
            merge_conditions(&[], &[], &all(&[("Theirs", true), ("A", true), ("B", true), ("C", true)]), then);
        let merged = merge_conditions(&current, &["A", "B", "C"], &all(&[("B", false), ("A", true)]), now);
        let times: Vec<_> =
            merged.iter().map(|c| (c.type_.as_str(), c.last_transition_time.clone().unwrap().0)).collect();
        assert_eq!(times, [("A", then), ("B", now), ("Theirs", then)]);
    }
}
