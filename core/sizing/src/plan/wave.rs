//! The states of a VPA's evictions, and their stored form.

use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resources};
use podfit_disruption::BackOff;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub(super) struct Evictions {
    pub phase: WavePhase,
    /// It outlasts its own end, so that the next failure waits longer.
    pub back_off: Option<BackOff>,
    /// The same for resizes that another controller reverted.
    pub resize_back_off: Option<BackOff>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum WavePhase {
    /// The next wave is one pod.
    #[default]
    Idle,
    /// Pods have been evicted, and not all their replacements have come.
    AwaitingReplacement(Wave),
    /// The replacements have come, and were sized.
    AwaitingReady(Wave),
    /// A wave has worked, so the next may be as large as the budget.
    Trusted { since: Timestamp },
}

/// The evictions of one plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Wave {
    pub at: Timestamp,
    /// The UIDs of the evicted pods, each with the totals that its replacement should have.
    pub evicted: Vec<(Box<str>, Resources)>,
    /// How many live pods there were.
    pub live: u32,
    /// When the newest pod was created, and the UIDs of those created in that second. Any later pod is a replacement. Both
    /// times are the API server's, so no two clocks are compared.
    pub newest: Timestamp,
    pub known: Vec<Box<str>>,
}

/// What came of a wave.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Sized,
    NotSized(String),
}

/// A pod's total requests and limits.
pub(super) fn totals(pod: &Pod, resources: impl Fn(usize) -> Resources) -> Resources {
    let limit = |resource| Some(pod.limit_with(resource, &resources)).filter(|limit| limit.milli() > 0);
    Resources { limits: ByResource::from_fn(limit), ..pod.requests_with(&resources) }
}

impl Wave {
    pub fn came_before(&self, pod: &Pod) -> bool {
        pod.meta.created > self.newest || (pod.meta.created == self.newest && !self.known.contains(&pod.meta.uid))
    }
}

impl WavePhase {
    pub fn wave(&self) -> Option<&Wave> {
        match self {
            Self::AwaitingReplacement(wave) | Self::AwaitingReady(wave) => Some(wave),
            Self::Idle | Self::Trusted { .. } => None,
        }
    }

    pub fn forget(&mut self, pod_uid: &str) {
        if let Self::AwaitingReplacement(wave) = self {
            wave.evicted.retain(|(uid, _)| **uid != *pod_uid);
            if wave.evicted.is_empty() {
                *self = Self::Idle;
            }
        }
    }
}

/// The JSON in `podfit.io/updater-state`. Fields may only be added.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stored {
    #[serde(skip_serializing_if = "Option::is_none")]
    wave: Option<StoredWave>,
    #[serde(skip_serializing_if = "Option::is_none")]
    worked_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    back_off: Option<BackOff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resize_back_off: Option<BackOff>,
}

#[derive(Serialize, Deserialize)]
struct StoredWave {
    #[serde(flatten)]
    wave: Wave,
    #[serde(default)]
    sized: bool,
}

impl From<Stored> for Evictions {
    fn from(Stored { wave, worked_at, back_off, resize_back_off }: Stored) -> Self {
        let phase = match (wave, worked_at) {
            (Some(StoredWave { wave, sized: false }), _) => WavePhase::AwaitingReplacement(wave),
            (Some(StoredWave { wave, sized: true }), _) => WavePhase::AwaitingReady(wave),
            (None, Some(since)) => WavePhase::Trusted { since },
            (None, None) => WavePhase::Idle,
        };
        Self { phase, back_off, resize_back_off }
    }
}

impl From<Evictions> for Stored {
    fn from(Evictions { phase, back_off, resize_back_off }: Evictions) -> Self {
        let mut stored = Self { back_off, resize_back_off, ..Self::default() };
        match phase {
            WavePhase::Idle => {}
            WavePhase::AwaitingReplacement(wave) => stored.wave = Some(StoredWave { wave, sized: false }),
            WavePhase::AwaitingReady(wave) => stored.wave = Some(StoredWave { wave, sized: true }),
            WavePhase::Trusted { since } => stored.worked_at = Some(since),
        }
        stored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_annotation_is_read_and_written_unchanged() {
        let wave = r#""wave":{"at":"2027-01-04T12:00:00Z","evicted":[["u",{"requests":{"cpu":"600m","memory":"100Mi"}}]],"live":4,"newest":"2027-01-04T11:00:00Z","known":["v"],"sized":true}"#;
        let back_off = r#""backOff":{"failures":2,"until":"2027-01-04T12:10:00Z","cause":"not sized"}"#;
        for json in [format!("{{{wave},{back_off}}}"), r#"{"workedAt":"2027-01-04T12:00:00Z"}"#.into()] {
            let evictions: Evictions = serde_json::from_str(&json).unwrap();
            assert_ne!(evictions.phase, WavePhase::Idle);
            assert_eq!(serde_json::to_string(&evictions).unwrap(), json);
        }
    }
}
