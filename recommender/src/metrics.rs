//! The recommender's Prometheus metrics: upstream's by their names, and a gauge of each recommendation and request.

mod gauges;
mod quality;
mod savings;

use std::time::Instant;

use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_api::vpa::Vpa;
use podfit_api::{ByResource, Resource};
use podfit_cluster::Cache;
use podfit_cluster::metrics::{self, Buckets, Counters, EXECUTION_BUCKETS, Gauges, Histograms, REQUEST_BUCKETS};
use podfit_model::{Cause, Kill, Sample};

use self::gauges::VpaGauges;
use self::quality::Quality;
use podfit_advice::Advice;
use podfit_advice::Key;
use podfit_advice::VpaView;
use podfit_backfill::Observer;

const LATENCY_BUCKETS: Buckets = Buckets(&[
    1.0, 2.0, 5.0, 7.5, 10.0, 20.0, 30.0, 40.0, 50.0, 60.0, 90.0, 120.0, 150.0, 180.0, 240.0, 300.0, 600.0, 900.0,
    1800.0,
]);

/// Some of upstream's counters lack `_total`, which only a gauge may. They are gauges here, and `rate` works the same.
pub struct Metrics {
    name: String,
    gauges: VpaGauges,
    quality: Quality,
    steps: Histograms,
    first_recommendation: Histograms,
    usage_responses: Gauges,
    backfill_requests: Gauges,
    backfill_latency: Histograms,
    kills: Counters,
    writes: Counters,
}

impl Metrics {
    pub fn register(registry: &metrics::Metrics, name: &str) -> Self {
        let upstream = |name| format!("vpa_recommender_{name}");
        let gauges = VpaGauges::default();
        registry.collect(gauges.clone());
        Self {
            name: name.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "_"),
            gauges,
            quality: Quality::register(registry),
            steps: registry.histograms(
                &upstream("execution_latency_seconds"),
                "Time in each step of a pass",
                EXECUTION_BUCKETS,
            ),
            first_recommendation: registry.histograms(
                &upstream("recommendation_latency_seconds"),
                "Time from a VPA's creation to its first recommendation",
                LATENCY_BUCKETS,
            ),
            usage_responses: registry
                .gauges(&upstream("metric_server_responses"), "Answers from the metrics API so far"),
            backfill_requests: registry
                .gauges(&upstream("prometheus_client_api_requests_count"), "Queries to Prometheus so far"),
            backfill_latency: registry.histograms(
                &upstream("prometheus_client_api_requests_duration_seconds"),
                "Time that a query to Prometheus took",
                REQUEST_BUCKETS,
            ),
            kills: registry
                .counters("podfit_recommender_oom_kills", "OOM kills counted, by what the container ran into"),
            writes: registry.counters(
                "podfit_recommender_writes",
                "Writes of statuses and checkpoints, and failed ones to the store",
            ),
        }
    }

    pub fn show_savings(&self, registry: &metrics::Metrics, cache: Cache) {
        registry.collect(savings::SavingsGauges { cache, served: self.gauges.clone() });
    }

    pub fn took(&self, step: &str, began: Instant) {
        self.steps.get_or_create(&vec![("step", step.into())]).observe(began.elapsed().as_secs_f64());
    }

    pub fn sampled(&self, ok: bool) {
        self.usage_responses
            .get_or_create(&vec![("is_error", (!ok).to_string()), ("client_name", self.name.clone())])
            .inc();
    }

    pub fn wrote(&self, kind: &str, ok: bool) {
        self.writes.get_or_create(&vec![("kind", kind.into()), ("is_error", (!ok).to_string())]).inc();
    }

    pub fn backfill_observer(&self) -> Observer {
        let (requests, latency) = (self.backfill_requests.clone(), self.backfill_latency.clone());
        Box::new(move |status, took| {
            let labels =
                vec![("code", status.map_or("error".into(), |code| code.to_string())), ("method", "get".into())];
            requests.get_or_create(&labels).inc();
            latency.get_or_create(&labels).observe(took.as_secs_f64());
        })
    }

    /// Compares each of a VPA's new readings with its target.
    pub fn usage_observer(&self, vpa: &Vpa) -> impl FnMut(&str, &[Sample]) {
        move |container, readings| {
            let targets = self.gauges.targets(&Key::of(vpa), container);
            for resource in Resource::ALL {
                let usage = readings.iter().filter_map(|reading| reading.usage[resource]);
                self.quality.compare(vpa.mode(), resource, false, usage, targets[resource]);
            }
        }
    }

    pub fn killed(&self, vpa: &Vpa, container: &str, kill: Kill) {
        let (cause, usage) = match kill.cause {
            Cause::Limit { limit, .. } => ("limit", limit),
            Cause::FixedLimit { limit } => ("fixed_limit", limit),
            Cause::Node { usage } => ("node", usage.max(kill.request)),
        };
        self.kills.get_or_create(&vec![("reason", cause.into())]).inc();
        let target = self.gauges.targets(&Key::of(vpa), container).memory;
        self.quality.compare(vpa.mode(), Resource::Memory, true, [usage].into_iter(), target);
    }

    /// Shows the latest advice for a VPA. Returns whether a target has moved.
    pub fn advised(&self, view: &VpaView, advice: &Advice) -> bool {
        let (key, mut moved) = (Key::of(view.vpa), false);
        for entry in &advice.recommendations {
            let before = self.gauges.targets(&key, &entry.container_name);
            let after = ByResource::from_fn(|resource| entry.target.get(resource).map(|amount| resource.whole(amount)));
            moved |= before != after;
            for resource in Resource::ALL {
                if let Some(change) = before[resource].zip(after[resource]).filter(|(before, after)| before != after) {
                    self.quality.changed(view.vpa.mode(), resource, view.pods.len(), change);
                }
            }
        }
        self.gauges.show(key, view, advice);
        moved
    }

    /// Notes a status that has been written.
    pub fn published(&self, before: &Vpa, after: &Vpa) {
        let is_first = before.recommendations().is_empty() && !after.recommendations().is_empty();
        if let Some(created) = after.metadata.creation_timestamp.as_ref().filter(|_| is_first) {
            self.first_recommendation
                .get_or_create(&Vec::new())
                .observe(elapsed(created.0, Timestamp::now()).as_secs_f64());
        }
    }

    /// Drops the series of the other VPAs.
    pub fn retain(&self, keep: impl Fn(&Key) -> bool) {
        self.gauges.retain(keep);
    }
}
