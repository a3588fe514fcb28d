//! The conditions in an HPA's status. Their types and reasons are kube-controller-manager's.

use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscalerCondition as Condition, HorizontalPodAutoscalerStatus as Status,
};

/// Whether the target can be read and written.
pub const ABLE: &str = "AbleToScale";
/// Whether the metrics give a replica count.
pub const ACTIVE: &str = "ScalingActive";
/// Whether a limit changed that count.
pub const LIMITED: &str = "ScalingLimited";

/// The condition of this type.
pub fn find<'a>(status: &'a Status, kind: &str) -> Option<&'a Condition> {
    status.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

/// The condition that says why the autoscaler does not scale at all, if there is one.
pub fn fault(status: &Status) -> Option<&Condition> {
    [ABLE, ACTIVE].into_iter().filter_map(|kind| find(status, kind)).find(|condition| condition.status == "False")
}

/// The condition that names the rule that decided the count: a fault, a limit, a window, or else the metrics.
pub fn deciding(status: &Status) -> Option<&Condition> {
    let is_stabilized = |able: &&Condition| able.reason.as_ref().is_some_and(|reason| reason.ends_with("Stabilized"));
    fault(status)
        .or_else(|| find(status, LIMITED).filter(|limited| limited.status == "True"))
        .or_else(|| find(status, ABLE).filter(is_stabilized))
        .or_else(|| find(status, ACTIVE))
}
