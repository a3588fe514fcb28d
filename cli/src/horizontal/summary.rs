//! One horizontal autoscaler: its metrics' last values, the proposals, and the rule that holds the count.

use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler as Hpa;
use podfit_api::keda::{DEFAULT_MAX_REPLICAS, PROPOSALS_CONDITION, Status, Trigger, trigger_condition};
use podfit_replicas::{conditions, forecast};
use serde::Serialize;
use serde_json::{Value, json};

use super::Autoscaler;
use crate::page::{self, Cell, Page};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    kind: &'static str,
    namespace: String,
    name: String,
    target: Option<String>,
    min_replicas: i32,
    max_replicas: i32,
    replicas: Option<i32>,
    metrics: Vec<Metric>,
    /// What each metric asked for.
    proposals: Option<String>,
    forecast: Option<String>,
    /// The reason of the condition that decides the count, and its message.
    rule: String,
    because: String,
    pub failing: bool,
}

#[derive(Serialize)]
struct Metric {
    name: String,
    value: Option<String>,
    error: Option<String>,
}

impl Summary {
    pub fn of(autoscaler: &Autoscaler) -> Self {
        let mut summary = Self {
            kind: autoscaler.kind(),
            namespace: autoscaler.meta().namespace.clone().unwrap_or_default(),
            name: autoscaler.meta().name.clone().unwrap_or_default(),
            target: autoscaler.target().map(|target| target.to_string()),
            rule: "NotSynced".into(),
            because: "no controller has written its status yet".into(),
            ..Self::default()
        };
        match autoscaler {
            Autoscaler::Hpa(hpa) => summary.add_hpa(hpa, true),
            Autoscaler::ScaledObject(object, hpa) => {
                hpa.iter().for_each(|hpa| summary.add_hpa(hpa, false));
                (summary.min_replicas, summary.max_replicas) = object.spec.replicas().into_inner();
                summary.add_triggers(&object.spec.triggers, &object.status.clone().unwrap_or_default());
            }
            Autoscaler::ScaledJob(job) => {
                summary.min_replicas = job.spec.min_replica_count.unwrap_or(0);
                summary.max_replicas = job.spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS);
                summary.add_triggers(&job.spec.triggers, &job.status.clone().unwrap_or_default());
            }
        }
        summary
    }

    /// The external metrics of a generated HPA are its ScaledObject's triggers, which say more.
    fn add_hpa(&mut self, hpa: &Hpa, with_external: bool) {
        let (spec, status) = (hpa.spec.clone().unwrap_or_default(), hpa.status.clone().unwrap_or_default());
        (self.min_replicas, self.max_replicas) = (spec.min_replicas.unwrap_or(1), spec.max_replicas);
        self.replicas = status.current_replicas;
        let readings = json!(status.current_metrics);
        let metrics =
            spec.metrics.iter().flatten().enumerate().filter(|(_, it)| with_external || it.external.is_none());
        self.metrics.extend(metrics.map(|(index, metric)| hpa_metric(&json!(metric), &readings[index])));
        self.forecast = conditions::find(&status, forecast::CONDITION).and_then(|it| it.message.clone());
        self.failing = conditions::fault(&status).is_some_and(|it| it.reason.as_deref() != Some("ScalingDisabled"));
        if !self.failing {
            self.proposals = conditions::find(&status, conditions::ACTIVE).and_then(|it| it.message.clone());
        }
        if let Some(rule) = conditions::deciding(&status) {
            (self.rule, self.because) =
                (rule.reason.clone().unwrap_or_default(), rule.message.clone().unwrap_or_default());
        }
    }

    fn add_triggers(&mut self, triggers: &[Trigger], status: &Status) {
        for (position, trigger) in triggers.iter().enumerate() {
            let condition = status.condition(&trigger_condition(position));
            let message = |state| condition.filter(|it| it.status == state).map(|it| it.message.clone());
            let name = trigger.name.clone().unwrap_or_else(|| trigger.r#type.clone());
            if self.metrics.iter().all(|metric| metric.name != trigger.r#type) || condition.is_some() {
                self.metrics.push(Metric { name, value: message("True"), error: message("False") });
            }
        }
        let with = |kind, state: &str| status.condition(kind).filter(|condition| condition.status == state);
        self.forecast = status.condition(forecast::CONDITION).map(|it| it.message.clone()).or(self.forecast.take());
        self.proposals = with(PROPOSALS_CONDITION, "True").map(|it| it.message.clone()).or(self.proposals.take());
        let fault = with("Ready", "False").or(with("HPAActive", "False"));
        self.failing |= fault.is_some() || self.metrics.iter().any(|metric| metric.error.is_some());
        let is_undecided = ["NotSynced", "ScalingDisabled"].contains(&&*self.rule);
        let rule = with("Paused", "True")
            .or(fault)
            .or(with("Fallback", "True"))
            .or(with(PROPOSALS_CONDITION, "True"))
            .or(status.condition("Active").filter(|_| is_undecided));
        if let Some(rule) = rule {
            (self.rule, self.because) = (rule.reason.clone(), rule.message.clone());
        }
    }

    fn short_name(&self) -> String {
        let kind = match self.kind {
            "ScaledObject" => "so",
            "ScaledJob" => "sj",
            _ => "hpa",
        };
        format!("{kind}/{}", self.name)
    }

    fn state(&self) -> Cell {
        Cell(if self.failing { page::BAD } else { page::PLAIN }, self.rule.clone())
    }

    /// A row of `get`'s table.
    pub fn row(&self, with_namespace: bool) -> Vec<(&'static str, Cell)> {
        let metrics = self.metrics.iter().map(|metric| {
            let figure = if metric.error.is_some() { "failing" } else { metric.value.as_deref().unwrap_or("-") };
            format!("{}: {figure}", metric.name)
        });
        let namespace = with_namespace.then(|| ("namespace", Cell::from(&self.namespace)));
        let cells = [
            ("autoscaler", self.short_name().into()),
            ("target", self.target.as_deref().unwrap_or("Jobs").into()),
            ("replicas", self.replicas.map_or("-".into(), |count| count.to_string()).into()),
            ("range", format!("{}..{}", self.min_replicas, self.max_replicas).into()),
            ("state", self.state()),
            ("metrics", metrics.collect::<Vec<_>>().join("; ").into()),
        ];
        namespace.into_iter().chain(cells).collect()
    }

    pub fn explain(&self, page: &mut Page) {
        let scales = self.target.as_ref().map_or("starts Jobs".into(), |target| format!("scales {target}"));
        let Self { kind, namespace, name, min_replicas: min, max_replicas: max, .. } = self;
        page.styled(page::STRONG, format_args!("{kind} {namespace}/{name} {scales}, from {min} to {max}"));
        let mut rows: Vec<Vec<Cell>> = Vec::new();
        rows.extend(self.replicas.map(|count| vec!["replicas".into(), count.into()]));
        for Metric { name, value, error } in &self.metrics {
            let reading = error.clone().map(|error| Cell(page::BAD, error));
            rows.push(vec![name.into(), reading.unwrap_or_else(|| value.as_deref().unwrap_or("no value yet").into())]);
        }
        let proposals = self.proposals.as_ref().filter(|proposals| **proposals != self.because);
        rows.extend(proposals.map(|proposals| vec!["proposals".into(), proposals.into()]));
        rows.extend(self.forecast.as_ref().map(|forecast| vec!["forecast".into(), forecast.into()]));
        rows.push(vec!["decided by".into(), Cell(self.state().0, self.verdict())]);
        page.table("  ", &rows);
    }

    pub fn verdict(&self) -> String {
        format!("{}: {}", self.rule, self.because).trim_end_matches([':', ' ']).into()
    }

    pub fn full_name(&self) -> String {
        format!("{} {}/{}", self.kind, self.namespace, self.name)
    }
}

/// Every type of metric has its details under one key, with the same names for the figures.
fn hpa_metric(spec: &Value, reading: &Value) -> Metric {
    let details = |metric: &Value| metric.as_object()?.values().find(|value| value.is_object()).cloned();
    let (spec, reading) = (details(spec).unwrap_or_default(), details(reading).unwrap_or_default());
    let name = spec["name"].as_str().or(spec["metric"]["name"].as_str()).unwrap_or_default().to_owned();
    let spell =
        |figure: &Value| figure.as_str().map(Into::into).or(figure.as_i64().map(|percent| format!("{percent}%")));
    let value = ["averageUtilization", "averageValue", "value"].into_iter().find_map(|key| {
        let (current, target): (String, String) = spell(&reading["current"][key]).zip(spell(&spec["target"][key]))?;
        Some(format!("{current} (target {target})"))
    });
    Metric { name, value, error: None }
}
