//! A ScaledObject's spec and annotations, checked and with every default filled in.

use anyhow::{Context, Error, Result, bail, ensure};
use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerBehavior, HorizontalPodAutoscalerSpec};
use kube::ResourceExt;
use podfit_api::keda::{Fallback, ScaledObject, polling_interval};
use podfit_replicas::Rules;
use podfit_replicas::forecast::{self, Options};

use super::signal::{Signal, external_metric};
use crate::keda::switch;
use crate::quantity;
use crate::triggers::{MetricType, Triggers};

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
    /// That autoscaler's range and behaviour.
    pub rules: Rules,
    /// What the forecast's annotations ask for. A mistake in them stops only the forecast.
    pub forecast: Result<Option<Options>, String>,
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
    /// Whether a target with `current` replicas is at zero or at its idle count, where the replica engine leaves it alone.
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

impl Plan {
    /// Checks `object`.
    pub fn new(object: &ScaledObject) -> Result<Self> {
        object.check().map_err(Error::msg)?;
        Self::with_triggers(object, Triggers::parse(&object.spec.triggers)?)
    }

    /// The plan of an object that has passed its checks, and whose triggers come to `triggers`.
    pub fn with_triggers(object: &ScaledObject, triggers: Triggers) -> Result<Self> {
        let (name, spec) = (object.name_any(), &object.spec);
        let signals = match spec.modifiers() {
            Some(modifiers) => vec![Signal::composite(modifiers, &triggers.external).context("scalingModifiers")?],
            None => Signal::each(&triggers.external)?,
        };
        ensure!(spec.fallback.is_none() || !signals.is_empty(), "fallback needs a trigger other than cpu and memory");

        let resting = Resting {
            min: *spec.replicas().start(),
            idle: spec.idle_replica_count,
            cooldown: spec.cooldown(),
            initial_cooldown: spec.initial_cooldown(),
            always_active: signals.is_empty() || switch(&object.metadata, "force-activation"),
            hold_in: switch(&object.metadata, "paused-scale-in"),
            hold_out: switch(&object.metadata, "paused-scale-out"),
        };
        let mut metrics = triggers.resources.clone();
        metrics.extend(signals.iter().map(|signal| signal.metric(&name)));
        metrics.sort_by(|a, b| a.type_.cmp(&b.type_));
        let mut autoscaler = HorizontalPodAutoscalerSpec { metrics: Some(metrics), ..spec.autoscaler() };
        autoscaler.behavior = with_holds(autoscaler.behavior, &resting);
        Ok(Self {
            resting,
            interval: polling_interval(spec.polling_interval).map_err(Error::msg)?,
            triggers,
            signals,
            fallback: spec.fallback.clone(),
            hpa_name: object.hpa_name(),
            rules: Rules::of(&autoscaler).context("horizontalPodAutoscalerConfig.behavior")?,
            autoscaler,
            forecast: Options::read(object.metadata.annotations.as_ref()),
        })
    }

    /// The signal behind an external metric. Kubernetes' clients put a metric's name in lower case.
    pub fn signal(&self, metric: &str) -> Option<&Signal> {
        self.signals.iter().find(|signal| signal.name.to_lowercase() == metric.to_lowercase())
    }

    /// The spec of the HPA that the ScaledObject `owner` generates. A forecast is one more metric there.
    pub fn generated_spec(&self, owner: &str) -> HorizontalPodAutoscalerSpec {
        let mut spec = self.autoscaler.clone();
        if let Ok(Some(_)) = self.forecast {
            let one_replica = quantity::thousandths(1.0);
            let metric = external_metric(forecast::METRIC_NAME, owner, MetricType::AverageValue, one_replica);
            spec.metrics.get_or_insert_default().push(metric);
        }
        spec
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
