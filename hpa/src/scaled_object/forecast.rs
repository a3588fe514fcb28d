//! A ScaledObject's forecast. It is updated at each poll, in both modes, and seeded from triggers that keep a history.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use podfit_api::keda::ScaledObject;
use podfit_replicas::forecast::{Demand, MOST_METRICS, Options};
use podfit_replicas::{Load, Situation};
use podfit_triggers::Reading;
use tokio::task::JoinSet;

use super::entry::Instance;
use super::plan::Plan;
use super::signal::{Level, Signal};
use crate::actor::Actor;
use crate::autoscaler::Survey;
use crate::forecaster::{Forecaster, Input, Outlook, history_name};
use crate::target::Size;
use crate::triggers::Outcome;
use crate::worker::Worker;

/// Several samples in each five minutes, so that the history has their peak.
const SEED_STEP: i64 = 60;
/// Two days at a time, which is well within Prometheus' limit of 11,000 points.
const SEED_CHUNK: i64 = 2880 * SEED_STEP;
const SEED_RETRY: SignedDuration = SignedDuration::from_mins(10);

/// What one ScaledObject's forecast keeps between polls.
pub struct ObjectForecast {
    forecaster: Forecaster,
    /// When to ask for each signal's past next, by the name of its history. A signal that is not here is asked at once.
    seed_due: BTreeMap<String, Timestamp>,
    seeds: JoinSet<(String, Result<Demand>)>,
}

/// What a poll has found.
pub struct Poll<'a> {
    pub object: &'a ScaledObject,
    pub instance: &'a Arc<Instance>,
    pub plan: &'a Arc<Plan>,
    /// One for each of the plan's signals.
    pub levels: &'a [Level],
    pub size: &'a Size,
    pub now: Timestamp,
}

impl ObjectForecast {
    /// Goes on from the history that is stored on `object`.
    pub fn new(worker: &Worker, actor: &Actor, object: &ScaledObject, now: Timestamp) -> Self {
        let forecaster = Forecaster::new(worker, actor, &object.metadata, now);
        Self { forecaster, seed_due: BTreeMap::new(), seeds: JoinSet::new() }
    }

    /// Takes in a poll, and returns what the forecast says now.
    pub async fn update(&mut self, worker: &Worker, actor: &Actor, options: Options, poll: Poll<'_>) -> Outlook {
        let Poll { object, instance, plan, levels, size, now } = poll;
        self.collect_seeds(worker, actor, now);
        let mut inputs = Vec::new();
        for (index, (signal, level)) in plan.signals.iter().zip(levels).enumerate() {
            let Some(input) = input(object, plan, signal, level) else { continue };
            if inputs.len() < MOST_METRICS && self.seed_due.get(&input.name).is_none_or(|due| now >= *due) {
                self.seed_due.insert(input.name.clone(), Timestamp::MAX);
                let (name, span) = (input.name.clone(), missing(self.forecaster.demand(&input.name), now));
                let (queue, namespace) = (worker.history_queries.clone(), actor.namespace.clone());
                let (instance, plan) = (instance.clone(), plan.clone());
                self.seeds.spawn(async move {
                    let _place = queue.enter(&namespace).await;
                    (name, past_demand(&instance, &plan, &plan.signals[index], span).await)
                });
            }
            inputs.push(input);
        }
        self.seed_due.retain(|name, _| inputs.iter().any(|input| input.name == *name));

        let current = if plan.resting.is_asleep(size.replicas) { 0 } else { size.replicas };
        let situation = Situation { settings: &worker.settings, rules: &plan.rules, current, now };
        let target = &plan.autoscaler.scale_target_ref;
        let mut pods = Vec::new();
        if let Some(survey) = Survey::new(worker, &**instance, &actor.namespace, target, size, situation) {
            let resources = if survey.pods.is_empty() { &[][..] } else { &plan.triggers.resources };
            inputs.extend(survey.forecast_inputs(resources, &survey.measure_all(resources).await));
            pods = survey.pods;
        }
        let outlook = self.forecaster.update(&situation, options, &inputs, &pods);
        if self.seeds.is_empty() {
            self.forecaster.save::<ScaledObject>(worker, actor, &object.metadata, None);
        }
        outlook
    }

    fn collect_seeds(&mut self, worker: &Worker, actor: &Actor, now: Timestamp) {
        while let Some(Ok((name, seed))) = self.seeds.try_join_next() {
            match seed {
                Ok(demand) => self.forecaster.seed(name, &demand),
                Err(error) => {
                    worker.warn(actor, "ForecastNotSeeded", format!("cannot read the past demand: {error:#}"));
                    self.seed_due.insert(name, now + SEED_RETRY);
                }
            }
        }
    }
}

/// The signal as a metric to forecast, if it measures a total demand. A cron trigger is a schedule and measures nothing.
fn input(object: &ScaledObject, plan: &Plan, signal: &Signal, level: &Level) -> Option<Input> {
    let (per_replica, triggers) = (signal.per_replica()?, &plan.triggers.external[signal.inputs.clone()]);
    if triggers.iter().all(|trigger| trigger.kind == "cron") {
        return None;
    }
    let formula = object.spec.modifiers().and_then(|modifiers| modifiers.formula.as_deref());
    let queries =
        triggers.iter().filter_map(|trigger| object.spec.triggers.get(trigger.position)?.metadata.get("query"));
    let details: Vec<_> = queries.map(|query| query.trim()).chain(formula).collect();
    let load = match level {
        Level::Measured(reading) => Some(Load { total: reading.value, per_replica }),
        Level::Fallback(_) | Level::Failed(_) => None,
    };
    let name = history_name(&signal.name, &details.join("\n"));
    Some(Input { name, label: signal.name.clone(), load, activation: Some(signal.activation) })
}

/// The Unix seconds to ask for: the whole week, or if that is on record, only the time since it was saved.
fn missing(known: Option<&Demand>, now: Timestamp) -> Range<i64> {
    let (now, margin) = (now.as_second(), Demand::RESOLUTION.as_secs());
    let week_ago = now - Demand::LENGTH.as_secs() + margin;
    let start = match known.and_then(Demand::span) {
        Some(span) if span.start <= week_ago + margin => (span.end - margin).max(week_ago),
        _ => week_ago,
    };
    // On a multiple of the step, which lets a query frontend use its cache.
    start - start.rem_euclid(SEED_STEP)..now
}

/// What `signal` was during `span`. It is empty if one of its triggers keeps no history.
async fn past_demand(instance: &Instance, plan: &Plan, signal: &Signal, span: Range<i64>) -> Result<Demand> {
    let mut demand = Demand::default();
    for start in span.clone().step_by(SEED_CHUNK as usize) {
        let end = (start + SEED_CHUNK - SEED_STEP).min(span.end);
        let mut outcomes_by_time = BTreeMap::<i64, Vec<Outcome>>::new();
        for index in signal.inputs.clone() {
            let history = instance.feed.history(&plan.triggers.external, index, start, end, SEED_STEP).await;
            let Some(points) = history else { return Ok(demand) };
            // The server is the tenant's choice, so only the points that were asked for are kept.
            let wanted = |(second, _): &(i64, f64)| (start..=end).contains(second);
            for (second, value) in points?.into_iter().filter(wanted).take((SEED_CHUNK / SEED_STEP) as usize) {
                let outcome = Outcome { reading: Ok(Reading::of(value)), failures: 0 };
                outcomes_by_time.entry(second).or_default().push(outcome);
            }
        }
        for (second, outcomes) in outcomes_by_time {
            if outcomes.len() == signal.inputs.len()
                && let Level::Measured(reading) = signal.level(&outcomes, None, 0)
            {
                demand.record(Timestamp::from_second(second)?, reading.value);
            }
            // A formula over thousands of points must not keep other tasks from running.
            tokio::task::coop::consume_budget().await;
        }
    }
    Ok(demand)
}
