//! The worker's Prometheus metrics.

use podfit_cluster::metrics::{Counters, Gauges, Histograms, Labels, Metrics, REQUEST_BUCKETS};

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
}

/// One autoscaler's series of `podfit_hpa_desired_replicas`, which goes when this is dropped.
pub struct Desired {
    family: Gauges,
    labels: Labels,
}

impl Instruments {
    /// Registers them.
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
        }
    }

    /// The series for one autoscaler.
    pub fn desired(&self, kind: &str, namespace: &str, name: &str) -> Desired {
        let labels = vec![("kind", kind.into()), ("namespace", namespace.into()), ("name", name.into())];
        Desired { family: self.desired.clone(), labels }
    }
}

impl Desired {
    /// Records a decision.
    pub fn set(&self, replicas: i32) {
        self.family.get_or_create(&self.labels).set(replicas.into());
    }
}

impl Drop for Desired {
    fn drop(&mut self) {
        self.family.remove(&self.labels);
    }
}
