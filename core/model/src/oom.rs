//! What an OOM kill proves about a container's needs.
//!
//! In the histogram a kill is one peak among many, and a percentile can miss it. So a kill also sets a floor under the
//! recommendation, which holds for the memory span.

use serde::{Deserialize, Serialize};

use crate::{MEBIBYTE, Settings, UnixTime, scale};

/// A container was killed for its memory. Amounts are bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kill {
    /// When it died.
    pub at: UnixTime,
    /// Its request at the time, or 0.
    pub request: i64,
    /// What it ran into.
    pub cause: Cause,
}

/// What a killed container ran into.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cause {
    /// Its limit, which follows the request.
    Limit {
        /// The limit at the time.
        limit: i64,
        /// The request and limit whose ratio a new size keeps.
        ratio: (i64, i64),
    },
    /// A limit that the policy leaves alone, so that no request can cure it.
    FixedLimit {
        /// The limit at the time.
        limit: i64,
    },
    /// The end of the node's memory.
    Node {
        /// Its usage, if the kubelet reported it; else 0.
        usage: i64,
    },
}

/// The least memory request to recommend, and the latest kill behind it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomFloor {
    /// In bytes.
    pub request: i64,
    /// The floor holds for the memory span from this kill.
    pub kill: Kill,
}

impl Kill {
    /// The peak that stands for this kill in the histogram, given the pod's sampled peak.
    pub(crate) fn peak(&self, sampled_peak: i64, settings: &Settings) -> i64 {
        let known = match self.cause {
            Cause::Node { usage } if usage > 0 => usage,
            _ => self.request,
        };
        bump(known.max(sampled_peak), settings)
    }

    /// The request that would have avoided this kill. At 200Mi/1Gi the limit must grow to 1229Mi, so it is 241Mi.
    fn cure(&self, sampled_peak: i64, settings: &Settings) -> i64 {
        let request = match self.cause {
            Cause::Limit { limit, ratio: (request, of_limit) } => {
                let share = if request > 0 && request < of_limit { request as f64 / of_limit as f64 } else { 1.0 };
                whole_mebibytes(scale(whole_mebibytes(bump(limit, settings)), share))
            }
            Cause::FixedLimit { .. } => 0,
            Cause::Node { .. } => whole_mebibytes(self.peak(sampled_peak, settings)),
        };
        request.max(self.request)
    }
}

impl OomFloor {
    /// The floor after `kill`. While a floor holds, later kills can raise and prolong it but not lower it.
    pub(crate) fn after(earlier: Option<Self>, kill: Kill, sampled_peak: i64, settings: &Settings) -> Self {
        let new = Self { request: kill.cure(sampled_peak, settings), kill };
        earlier.map_or(new, |earlier| earlier.join(new, settings))
    }

    /// One floor that stands for two.
    pub(crate) fn join(self, other: Self, settings: &Settings) -> Self {
        let (older, newer) = if self.kill.at <= other.kill.at { (self, other) } else { (other, self) };
        let overlap = newer.kill.at < older.expires(settings);
        Self { request: if overlap { newer.request.max(older.request) } else { newer.request }, kill: newer.kill }
    }

    /// When the floor ends.
    pub fn expires(&self, settings: &Settings) -> UnixTime {
        self.kill.at.saturating_add(settings.memory_span())
    }
}

fn bump(memory: i64, settings: &Settings) -> i64 {
    memory.saturating_add(settings.oom_min_bump).max(scale(memory, settings.oom_bump_ratio)).min(crate::MAX_AMOUNT)
}

fn whole_mebibytes(bytes: i64) -> i64 {
    crate::round_up(bytes, MEBIBYTE)
}
