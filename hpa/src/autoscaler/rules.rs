//! An HPA's range and `behavior` in the engine's terms.
//!
//! The API server fills in a stored HPA's defaults. A ScaledObject in direct mode has no stored HPA, so they are also
//! filled in here.

use anyhow::{Result, bail};
use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{HPAScalingPolicy, HPAScalingRules, HorizontalPodAutoscalerSpec};

use crate::engine::{Behavior, Direction, Policy, Rules, Select, Step};
use crate::quantity;

/// The rules that `spec` sets.
pub fn rules(spec: &HorizontalPodAutoscalerSpec) -> Result<Rules> {
    let behavior = match &spec.behavior {
        Some(given) => {
            let Behavior { up, down } = Behavior::default();
            Some(Behavior {
                up: overlay(up, given.scale_up.as_ref())?,
                down: overlay(down, given.scale_down.as_ref())?,
            })
        }
        None => None,
    };
    Ok(Rules { min: spec.min_replicas.unwrap_or(1), max: spec.max_replicas, behavior })
}

fn overlay(default: Direction, given: Option<&HPAScalingRules>) -> Result<Direction> {
    let Some(given) = given else { return Ok(default) };
    let select = match given.select_policy.as_deref() {
        None | Some("Max") => Select::Max,
        Some("Min") => Select::Min,
        Some("Disabled") => Select::Disabled,
        Some(other) => bail!("selectPolicy is {other:?}; supported: Max, Min, Disabled"),
    };
    let policies = given.policies.iter().flatten().map(policy).collect::<Result<Vec<_>>>()?;
    let tolerance = given.tolerance.as_ref().map(|tolerance| quantity::parse(&tolerance.0)).transpose()?;
    Ok(Direction {
        window: given.stabilization_window_seconds.map(seconds).or(default.window),
        select,
        policies: if policies.is_empty() { default.policies } else { policies },
        tolerance: tolerance.map(|thousandths| thousandths as f64 / 1000.0),
    })
}

fn policy(policy: &HPAScalingPolicy) -> Result<Policy> {
    let step = match policy.type_.as_str() {
        "Pods" => Step::Pods(policy.value),
        "Percent" => Step::Percent(policy.value),
        other => bail!("a policy's type is {other:?}; supported: Pods, Percent"),
    };
    Ok(Policy { step, period: seconds(policy.period_seconds) })
}

fn seconds(count: i32) -> SignedDuration {
    SignedDuration::from_secs(count.into())
}
