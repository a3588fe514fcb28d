//! What can be tuned. The defaults are upstream's.

use podfit_api::ByResource;
use serde::{Deserialize, Serialize};

use crate::{Band, DAY, MEBIBYTE, Seconds};

/// The settings for one container: the recommender's flags, overridden by its VPA.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// What differs between CPU and memory.
    pub resources: ByResource<Tuning>,
    /// The fraction added to each percentile.
    pub margin: f64,
    /// Memory counts as one peak for each pod and window of this length.
    pub memory_window: Seconds,
    /// For how many windows an OOM floor holds.
    pub memory_windows: i64,
    /// An OOM kill asks for this many times the memory.
    pub oom_bump_ratio: f64,
    /// An OOM kill asks for at least this many bytes more.
    pub oom_min_bump: i64,
    /// How many containers share the pod minimum.
    pub containers: usize,
    /// Whether the adaptive model is kept up.
    pub adaptive: bool,
}

/// The settings for one resource.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tuning {
    /// The percentile behind each figure, from 0 to 1.
    pub percentiles: Band<f64>,
    /// The age at which a sample counts half.
    pub half_life: Seconds,
    /// The length of history that gives a confidence of 1.
    pub confidence_interval: Seconds,
    /// The least for a whole pod, in millicores or bytes.
    pub pod_minimum: i64,
}

impl Default for Settings {
    fn default() -> Self {
        let tuning = |pod_minimum| Tuning {
            percentiles: Band { lower: 0.5, target: 0.9, upper: 0.95 },
            half_life: DAY,
            confidence_interval: DAY,
            pod_minimum,
        };
        Self {
            resources: ByResource { cpu: tuning(25), memory: tuning(250 * MEBIBYTE) },
            margin: 0.15,
            memory_window: DAY,
            memory_windows: 8,
            oom_bump_ratio: 1.2,
            oom_min_bump: 100 * MEBIBYTE,
            containers: 1,
            adaptive: false,
        }
    }
}

impl Settings {
    /// How long an OOM floor holds: 8 days by default.
    pub fn memory_span(&self) -> Seconds {
        self.memory_window.saturating_mul(self.memory_windows).min(crate::LONGEST)
    }
}
