//! Puts the outcome of a poll or a sync into a ScaledObject's status.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscalerStatus as EngineStatus;
use podfit_api::keda::{Health, PROPOSALS_CONDITION, Status, TriggerActivity};
use podfit_replicas::conditions::{self, ACTIVE};
use podfit_replicas::forecast;

use super::activity::{Activity, Step};
use super::plan::Plan;
use super::signal::{COMPOSITE, Level};
use crate::actor::Actor;
use crate::autoscaler::Autoscaler;
use crate::forecaster::Outlook;
use crate::keda;
use crate::triggers::Outcome;
use crate::worker::Worker;

/// Records the metrics' names, and each one's value, activity, failures and fallback.
pub fn set_metrics(status: &mut Status, plan: &Plan, outcomes: &[Outcome], levels: &[Level], activities: &[Activity]) {
    status.external_metric_names = plan.signals.iter().map(|signal| signal.name.clone()).collect();
    status.composite_scaler_name = status.external_metric_names.iter().find(|name| *name == COMPOSITE).cloned();
    let resources = plan.triggers.resources.iter().filter_map(|metric| metric.resource.as_ref());
    status.resource_metric_names = resources.map(|resource| resource.name.clone()).collect();
    let states = activities.iter().map(|activity| TriggerActivity { is_active: *activity == Activity::Active });
    status.triggers_activity = status.external_metric_names.iter().cloned().zip(states).collect();
    let health = outcomes.iter().filter_map(|outcome| {
        // Counting on past the threshold would change nothing, and cost a write at every poll.
        let number_of_failures = outcome.failures.min(plan.fallback.as_ref()?.failure_threshold.saturating_add(1));
        Some(Health { number_of_failures, status: if outcome.failures == 0 { "Happy" } else { "Failing" }.into() })
    });
    status.health = plan.triggers.external.iter().map(|trigger| trigger.metric.clone()).zip(health).collect();

    let in_fallback = levels.iter().any(|level| matches!(level, Level::Fallback(_)));
    keda::set(
        status,
        "Fallback",
        Some(in_fallback),
        if in_fallback { "FallbackExists" } else { "NoFallbackFound" },
        "",
    );
    keda::set_trigger_values(status, &plan.triggers.external, outcomes);
}

/// Sets `Ready` from the failures of triggers and of the formula, and raises their events.
pub fn set_ready(
    worker: &Worker,
    actor: &Actor,
    status: &mut Status,
    outcomes: &[Outcome],
    levels: &[Level],
    still_scales: bool,
) {
    let mut failures: Vec<_> = outcomes.iter().filter_map(|outcome| outcome.reading.clone().err()).collect();
    for level in levels {
        match level {
            Level::Failed(cause) if !failures.contains(cause) => failures.push(cause.clone()),
            Level::Measured(reading) => {
                if let Some(warning) = &reading.warning {
                    worker.warn(actor, "KEDAScalerNullValue", format!("the formula: {warning}"));
                }
            }
            Level::Failed(_) | Level::Fallback(_) => {}
        }
    }
    keda::set_ready(worker, actor, status, outcomes, &failures, still_scales);
}

/// Sets `Active`, which like KEDA's is about the triggers alone. `step` is what the poll does to the target.
pub fn set_activity(status: &mut Status, of_triggers: Activity, step: Step, now: Timestamp) {
    match (of_triggers, step) {
        (Activity::Active, _) => keda::set_active(status, now),
        (Activity::Unknown, _) => keda::set(status, "Active", None, "UnknownState", "a trigger failed"),
        (_, Step::Cool) => keda::set(status, "Active", Some(false), "ScalerCooldown", "cooling down"),
        _ => keda::set(status, "Active", Some(false), "ScalerNotActive", "no trigger is active"),
    }
}

/// Sets `Forecast`, or removes it from an object that has no forecast.
pub fn set_forecast(status: &mut Status, outlook: Option<&Outlook>) {
    match outlook {
        Some(it) => keda::set(status, forecast::CONDITION, Some(it.replicas.is_some()), it.reason, &it.message),
        None => keda::unset(status, forecast::CONDITION),
    }
}

/// Sets `HPAActive` from the status of the replica engine, which runs here or in the generated HPA.
pub fn set_engine(status: &mut Status, engine: Option<&EngineStatus>) {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    if let Some(fault) = engine.and_then(conditions::fault) {
        let reason = text(&fault.reason);
        keda::set(status, "HPAActive", Some(reason == "ScalingDisabled"), &reason, text(&fault.message));
    } else if engine.is_some_and(|engine| conditions::find(engine, ACTIVE).is_some()) {
        keda::set(status, "HPAActive", Some(true), "HPAActive", "");
    } else if status.hpa_name.is_some() {
        keda::set(status, "HPAActive", None, "UnknownState", "no controller has synced the HPA");
    } else {
        keda::set(status, "HPAActive", Some(true), "ScalingDisabled", "the replica engine is not running");
    }
}

/// In direct mode there is no HPA to look at, so `Proposals` has each proposal, and then the rule that decided the count.
pub fn set_proposals(status: &mut Status, autoscaler: Option<&Autoscaler>) {
    let Some((autoscaler, rule)) = autoscaler.and_then(|it| Some((it, conditions::deciding(&it.status)?))) else {
        return keda::unset(status, PROPOSALS_CONDITION);
    };
    // A fault's message is in `HPAActive` already.
    let decided = conditions::fault(&autoscaler.status).is_none();
    let rule_text = if decided { rule.message.clone() } else { None };
    let parts: Vec<_> = autoscaler.proposals.iter().cloned().chain(rule_text).collect();
    keda::set(status, PROPOSALS_CONDITION, Some(decided), rule.reason.as_deref().unwrap_or_default(), parts.join("; "));
}
