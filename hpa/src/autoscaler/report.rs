//! What a sync has to say: an HPA status, and events.
//!
//! Condition types and reasons are kube-controller-manager's, since alerts and other controllers match on them. A
//! condition that a sync does not reach keeps its old value.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscalerCondition as Condition, HorizontalPodAutoscalerStatus as Status,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use podfit_replicas::conditions::{ABLE, ACTIVE, LIMITED};
use podfit_replicas::{Decision, Limit, Override, Stabilization};

/// The outcome of one sync.
pub struct Report {
    /// The status as it should now be.
    pub status: Status,
    /// The reason and message of each Warning event.
    pub warnings: Vec<(&'static str, String)>,
    /// Whether the sync ended before it had a replica count.
    pub failed: bool,
    now: Time,
}

impl Report {
    /// Begins from the `previous` status.
    pub fn new(previous: Status, now: Timestamp) -> Self {
        // Statuses are stored in whole seconds, and compared with what is stored.
        let now = Time(Timestamp::from_second(now.as_second()).unwrap_or(now));
        Self { status: previous, warnings: Vec::new(), failed: false, now }
    }

    /// Sets a condition. Its time moves only with its status.
    pub fn set(&mut self, kind: &str, holds: bool, reason: &str, message: impl Into<String>) {
        let conditions = self.status.conditions.get_or_insert_default();
        let status = if holds { "True" } else { "False" };
        let old = conditions.iter().position(|condition| condition.type_ == kind);
        let unchanged = old.map(|old| &conditions[old]).filter(|old| old.status == status);
        let condition = Condition {
            type_: kind.into(),
            status: status.into(),
            reason: Some(reason.into()),
            message: Some(message.into()),
            last_transition_time: unchanged.map_or(Some(self.now.clone()), |old| old.last_transition_time.clone()),
        };
        match old {
            Some(old) => conditions[old] = condition,
            None => conditions.push(condition),
        }
    }

    /// Removes a condition.
    pub fn remove(&mut self, kind: &str) {
        if let Some(conditions) = &mut self.status.conditions {
            conditions.retain(|condition| condition.type_ != kind);
        }
    }

    /// Ends the sync: sets a condition to False, and warns with the same words.
    pub fn fail(&mut self, kind: &str, reason: &'static str, message: String) {
        self.failed = true;
        self.set(kind, false, reason, &message);
        self.warnings.push((reason, message));
    }

    /// Records that the metrics give no replica count.
    pub fn stop(&mut self, reason: &'static str, message: String) {
        self.fail(ACTIVE, reason, message.clone());
        self.warnings.push(("FailedComputeMetricsReplicas", message));
    }

    /// Records what stabilisation and the limits did.
    pub fn decided(&mut self, decision: Decision) {
        let (reason, message) = match decision.stabilized {
            None => ("ReadyForNewScale", "no stabilisation window overrides the metrics"),
            Some(Stabilization::Up) => (
                "ScaleUpStabilized",
                "replicas do not rise yet, because a lower proposal is still in the scale-up window",
            ),
            Some(Stabilization::Down) => (
                "ScaleDownStabilized",
                "replicas do not fall yet, because a higher proposal is still in the scale-down window",
            ),
        };
        self.set(ABLE, true, reason, message);
        let (reason, message) = match decision.limited {
            None => ("DesiredWithinRange", "no limit applies"),
            Some(Limit::UpRate) => ("ScaleUpLimit", "the metrics ask for more than the scale-up rate allows"),
            Some(Limit::DownRate) => ("ScaleDownLimit", "the metrics ask for fewer than the scale-down rate allows"),
            Some(Limit::Max) => ("TooManyReplicas", "the metrics ask for more than maxReplicas"),
            Some(Limit::Min) => ("TooFewReplicas", "the metrics ask for fewer than minReplicas"),
        };
        self.set(LIMITED, decision.limited.is_some(), reason, message);
    }

    /// Records that the range settled the sync, and returns that as the cause of a rescale.
    pub fn overruled(&mut self, cause: Override) -> String {
        let cause = match cause {
            Override::AboveMax => "the target is above maxReplicas",
            Override::BelowMin => "the target is below minReplicas",
            Override::Disabled => {
                let cause = "the target is at zero replicas, which switches autoscaling off";
                self.set(ACTIVE, false, "ScalingDisabled", cause);
                cause
            }
        };
        cause.to_owned()
    }

    /// Records that the target was set to `replicas`.
    pub fn rescaled(&mut self, replicas: i32) {
        self.set(ABLE, true, "SucceededRescale", format!("the target was set to {replicas} replicas"));
        self.status.desired_replicas = replicas;
        self.status.last_scale_time = Some(self.now.clone());
    }
}
