//! The worker's Prometheus metrics.

use podfit_cluster::metrics::{Counters, Gauges, Histograms, Labels, Metrics, REQUEST_BUCKETS};

use crate::actor::Actor;

/// The series that the worker keeps.
pub struct Instruments {
    /// How long after its due time a sync ended, by `kind`.
    pub sync_seconds: Histograms,
    /// Changes of replicas, by `kind` and `direction`.
    pub rescales: Counters,
    /// Warnings, by `kind` and `reason`, repeats included.
    pub warnings: Counters,
    /// Jobs that ScaledJobs started.
    pub jobs: Counters,
    desired: Gauges,
    forecast: Gauges,
}

/// One autoscaler's series of a gauge of replicas. The series is removed when this is dropped.
pub struct ReplicaGauge {
    family: Gauges,
    labels: Labels,
}

impl Instruments {
    /// Registers the series.
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            sync_seconds: metrics.histograms(
                "podfit_hpa_sync_seconds",
                "Time from when an autoscaler's sync was due until it had acted",
                REQUEST_BUCKETS,
            ),
            rescales: metrics.counters("podfit_hpa_rescales", "Changes of a workload's replicas"),
            warnings: metrics.counters("podfit_hpa_warnings", "Warnings about autoscalers, repeats included"),
            jobs: metrics.counters("podfit_hpa_jobs_started", "Jobs that ScaledJobs started"),
            desired: metrics.gauges("podfit_hpa_desired_replicas", "An autoscaler's last decision, also in a dry run"),
            forecast: metrics.gauges("podfit_hpa_forecast_replicas", "What an autoscaler's forecast proposes"),
        }
    }

    /// One autoscaler's series of `podfit_hpa_desired_replicas`.
    pub fn desired(&self, actor: &Actor) -> ReplicaGauge {
        ReplicaGauge::new(&self.desired, actor)
    }

    /// One autoscaler's series of `podfit_hpa_forecast_replicas`.
    pub fn forecast(&self, actor: &Actor) -> ReplicaGauge {
        ReplicaGauge::new(&self.forecast, actor)
    }
}

impl ReplicaGauge {
    fn new(family: &Gauges, actor: &Actor) -> Self {
        let Actor { kind, namespace, name, .. } = actor.clone();
        Self { family: family.clone(), labels: vec![("kind", kind), ("namespace", namespace), ("name", name)] }
    }

    pub fn set(&self, replicas: i32) {
        self.family.get_or_create(&self.labels).set(replicas.into());
    }
}

impl Drop for ReplicaGauge {
    fn drop(&mut self) {
        self.family.remove(&self.labels);
    }
}
