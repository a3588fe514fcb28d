//! Reads an HPA's range and `behavior`.
//!
//! The API server fills in a stored HPA's defaults. A ScaledObject in direct mode has no stored HPA, so they are also
//! filled in here.

use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec};
use podfit_api::{Amount, QuantityError};

use crate::rules::{Behavior, Direction, Policy, Rules, Select, Step};

/// The API sets no limit, and each policy is work at every sync.
const MOST_POLICIES: usize = 64;

/// Why a `behavior` cannot be followed.
#[derive(Debug, thiserror::Error)]
pub enum InvalidBehavior {
    /// An unknown `selectPolicy`.
    #[error("selectPolicy is {0:?}; supported: Max, Min, Disabled")]
    Select(String),
    /// An unknown `type` of a policy.
    #[error("a policy's type is {0:?}; supported: Pods, Percent")]
    PolicyType(String),
    /// Too many policies for one direction.
    #[error("one direction has {0} policies; keep at most {MOST_POLICIES}")]
    TooManyPolicies(usize),
    /// A `tolerance` that is not a quantity.
    #[error(transparent)]
    Tolerance(#[from] QuantityError),
}

impl Rules {
    /// The rules that `spec` sets.
    pub fn of(spec: &HorizontalPodAutoscalerSpec) -> Result<Self, InvalidBehavior> {
        let mut behavior = None;
        if let Some(given) = &spec.behavior {
            let Behavior { up, down } = Behavior::default();
            behavior = Some(Behavior {
                up: overlay(up, given.scale_up.as_ref())?,
                down: overlay(down, given.scale_down.as_ref())?,
            });
        }
        Ok(Self { min: spec.min_replicas.unwrap_or(1), max: spec.max_replicas, behavior })
    }
}

fn overlay(default: Direction, given: Option<&HPAScalingRules>) -> Result<Direction, InvalidBehavior> {
    let Some(given) = given else { return Ok(default) };
    let select = match given.select_policy.as_deref() {
        None | Some("Max") => Select::Max,
        Some("Min") => Select::Min,
        Some("Disabled") => Select::Disabled,
        Some(other) => return Err(InvalidBehavior::Select(other.into())),
    };
    let policies = match given.policies.as_deref().unwrap_or_default() {
        [] => default.policies,
        policies if policies.len() > MOST_POLICIES => return Err(InvalidBehavior::TooManyPolicies(policies.len())),
        policies => policies.iter().map(policy).collect::<Result<_, _>>()?,
    };
    let tolerance = given.tolerance.as_ref().map(|tolerance| tolerance.0.parse::<Amount>()).transpose()?;
    Ok(Direction {
        window: given.stabilization_window_seconds.map(seconds).or(default.window),
        select,
        policies,
        tolerance: tolerance.map(|tolerance| tolerance.milli() as f64 / 1000.0),
    })
}

fn policy(policy: &HPAScalingPolicy) -> Result<Policy, InvalidBehavior> {
    let step = match policy.type_.as_str() {
        "Pods" => Step::Pods(policy.value),
        "Percent" => Step::Percent(policy.value),
        other => return Err(InvalidBehavior::PolicyType(other.into())),
    };
    Ok(Policy { step, period: seconds(policy.period_seconds) })
}

fn seconds(count: i32) -> SignedDuration {
    SignedDuration::from_secs(count.into())
}
