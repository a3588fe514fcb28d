//! A ScaledObject's spec and annotations, checked and with every default filled in.

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{
    CrossVersionObjectReference, HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerSpec,
};
use kube::ResourceExt;
use podfit_api::keda::{Fallback, FallbackBehavior, ScaledObject};

use super::signal::Signal;
use crate::keda::{self, switch};
use crate::triggers::Triggers;

/// Kubernetes' bound on a label's value, which both names become.
const LONGEST_NAME: usize = 63;

/// What one ScaledObject asks for.
pub struct Plan {
    /// When to leave zero, and when to return.
    pub resting: Resting,
    /// The time between polls.
    pub interval: std::time::Duration,
    /// The sources of load.
    pub triggers: Triggers,
    /// The external metrics that they provide.
    pub signals: Vec<Signal>,
    /// What a signal asks for once it keeps failing.
    pub fallback: Option<Fallback>,
    /// The name of the generated HPA.
    pub hpa_name: String,
    /// The autoscaler that moves replicas between one and the maximum, in either mode.
    pub autoscaler: HorizontalPodAutoscalerSpec,
}

/// The rules for the moves that the replica engine does not make: from and to zero, or the idle count.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resting {
    /// `minReplicaCount`.
    pub min: i32,
    /// `idleReplicaCount`.
    pub idle: Option<i32>,
    /// `cooldownPeriod`.
    pub cooldown: SignedDuration,
    /// `initialCooldownPeriod`.
    pub initial_cooldown: SignedDuration,
    /// Whether the object counts as active whatever its signals say.
    pub always_active: bool,
    /// Whether scaling in is paused.
    pub hold_in: bool,
    /// Whether scaling out is paused.
    pub hold_out: bool,
}

impl Resting {
    /// Whether a target with `current` replicas is below the replica engine's range because it rests.
    pub fn is_asleep(&self, current: i32) -> bool {
        current == 0 || (self.idle.is_some() && current < self.min)
    }
}

/// A stop to all scaling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    /// The count to hold the target at, if not the present one.
    pub replicas: Option<i32>,
}

impl Pause {
    /// The pause that `object`'s annotations ask for. It applies even to an object whose spec is invalid.
    pub fn of(object: &ScaledObject) -> Result<Option<Self>> {
        let Some(text) = object.annotations().get("autoscaling.keda.sh/paused-replicas") else {
            return Ok(switch(&object.metadata, "paused").then_some(Self { replicas: None }));
        };
        match text.trim().parse() {
            Ok(replicas @ 0..) => Ok(Some(Self { replicas: Some(replicas) })),
            _ => bail!("autoscaling.keda.sh/paused-replicas is {text:?}; write a number of replicas"),
        }
    }
}

/// The workload that `object` scales.
pub fn target(object: &ScaledObject) -> CrossVersionObjectReference {
    let target = &object.spec.scale_target_ref;
    let or =
        |text: &Option<String>, default: &str| text.clone().filter(|text| !text.is_empty()).unwrap_or(default.into());
    CrossVersionObjectReference {
        api_version: Some(or(&target.api_version, "apps/v1")),
        kind: or(&target.kind, "Deployment"),
        name: target.name.clone(),
    }
}

impl Plan {
    /// Checks `object`.
    pub fn new(object: &ScaledObject) -> Result<Self> {
        let (name, spec) = (object.name_any(), &object.spec);
        let advanced = spec.advanced.clone().unwrap_or_default();
        let config = advanced.horizontal_pod_autoscaler_config.unwrap_or_default();
        let hpa_name = config.name.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("keda-hpa-{name}"));
        ensure!(
            name.len().max(hpa_name.len()) <= LONGEST_NAME,
            "its name or {hpa_name} is over {LONGEST_NAME} characters"
        );

        let (min, max) = (spec.min_replica_count.unwrap_or(0), spec.max_replica_count.unwrap_or(100));
        ensure!(
            max >= 1 && (0..=max).contains(&min),
            "replicas must range from 0 or more to 1 or more, not {min} to {max}"
        );
        let idle = spec.idle_replica_count;
        ensure!(
            idle.is_none_or(|idle| (0..min.max(1)).contains(&idle)),
            "idleReplicaCount must be below minReplicaCount"
        );

        let triggers = Triggers::parse(&spec.triggers)?;
        let modifiers = advanced.scaling_modifiers.filter(|modifiers| *modifiers != Default::default());
        let signals = match &modifiers {
            Some(modifiers) => vec![Signal::composite(modifiers, &triggers.external).context("scalingModifiers")?],
            None => Signal::each(&triggers.external)?,
        };
        if let Some(fallback) = &spec.fallback {
            ensure!(fallback.failure_threshold >= 0 && fallback.replicas >= 0, "fallback has a negative number");
            ensure!(!signals.is_empty(), "fallback needs a trigger other than cpu and memory");
            let by_formula = fallback.behavior == Some(FallbackBehavior::ScalingModifiers);
            ensure!(modifiers.is_some() || !by_formula, "fallback.behavior scalingModifiers needs a formula");
        }

        let seconds = |value: Option<i32>, default| SignedDuration::from_secs(value.unwrap_or(default).into());
        let resting = Resting {
            min,
            idle,
            cooldown: seconds(spec.cooldown_period, 300),
            initial_cooldown: seconds(spec.initial_cooldown_period, 0),
            always_active: signals.is_empty() || switch(&object.metadata, "force-activation"),
            hold_in: switch(&object.metadata, "paused-scale-in"),
            hold_out: switch(&object.metadata, "paused-scale-out"),
        };
        let mut metrics = triggers.resources.clone();
        metrics.extend(signals.iter().map(|signal| signal.metric(&name)));
        metrics.sort_by(|a, b| a.type_.cmp(&b.type_));
        let autoscaler = HorizontalPodAutoscalerSpec {
            scale_target_ref: target(object),
            min_replicas: Some(min.max(1)),
            max_replicas: max,
            metrics: Some(metrics),
            behavior: with_holds(config.behavior, &resting),
        };
        crate::autoscaler::rules(&autoscaler).context("horizontalPodAutoscalerConfig.behavior")?;
        let interval = keda::polling_interval(spec.polling_interval)?;
        Ok(Self { resting, interval, triggers, signals, fallback: spec.fallback.clone(), hpa_name, autoscaler })
    }
}

fn with_holds(
    mut behavior: Option<HorizontalPodAutoscalerBehavior>,
    resting: &Resting,
) -> Option<HorizontalPodAutoscalerBehavior> {
    let disabled = || Some("Disabled".to_owned());
    if resting.hold_in {
        behavior.get_or_insert_default().scale_down.get_or_insert_default().select_policy = disabled();
    }
    if resting.hold_out {
        behavior.get_or_insert_default().scale_up.get_or_insert_default().select_policy = disabled();
    }
    behavior
}
