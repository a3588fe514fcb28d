//! What an autoscaler's forecast remembers, and the format in which it is stored.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::demand::{Demand, SLOTS};

/// How many metrics of one autoscaler have a history. Each takes 8 KiB of memory, and 5.4 KiB when stored.
pub const MOST_METRICS: usize = 4;

/// One autoscaler's history.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Each metric's demand, by a name that changes when the metric's meaning does.
    pub demand: BTreeMap<String, Demand>,
    /// How long the workload's pods last needed to become Ready. A workload at zero has no pod to measure.
    pub start_up: Option<SignedDuration>,
}

/// Why a stored history cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnreadableRecord {
    /// A later release wrote it.
    #[error("it has format {0}, which is newer than this release")]
    Newer(u32),
    /// It is not what any release writes.
    #[error("it is damaged")]
    Damaged,
}

/// Format 1. These types are frozen: any change needs a new version, and a fixture of its own.
mod v1 {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Serialize};

    #[derive(Deserialize, Serialize)]
    #[serde(rename_all = "camelCase")]
    pub struct Record {
        pub version: u32,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub start_up_seconds: Option<u16>,
        pub demand: BTreeMap<String, Series>,
    }

    #[derive(Deserialize, Serialize)]
    pub struct Series {
        /// The end of the last five minutes, in Unix seconds.
        pub end: i64,
        /// Base64 of two bytes for each five minutes, oldest first. See [`pack`].
        pub peaks: String,
    }

    const UNKNOWN: [u8; 2] = [0xff; 2];

    /// The 16 bits after the sign of an IEEE 754 single, big-endian. That rounds down, by less than 0.4%.
    pub fn pack(peak: f32) -> [u8; 2] {
        if peak.is_nan() { UNKNOWN } else { ((peak.to_bits() >> 15) as u16).to_be_bytes() }
    }

    pub fn unpack(bytes: [u8; 2]) -> f32 {
        let peak = f32::from_bits(u32::from(u16::from_be_bytes(bytes)) << 15);
        if peak.is_finite() { peak } else { f32::NAN }
    }
}

impl Record {
    /// The end of the newest demand on record, in Unix seconds.
    pub fn end(&self) -> Option<i64> {
        self.demand.values().filter_map(|demand| Some(demand.span()?.end)).max()
    }

    /// Drops the metrics that are not `in_use`, once their demand is too old to matter or their room is needed.
    pub fn prune(&mut self, in_use: &[&str], now: Timestamp) {
        let oldest = now.as_second() - Demand::LENGTH.as_secs();
        let mut spare = MOST_METRICS.saturating_sub(in_use.len());
        self.demand.retain(|name, demand| {
            if in_use.contains(&name.as_str()) {
                return true;
            }
            let keep = spare > 0 && demand.span().is_some_and(|span| span.end > oldest);
            spare -= usize::from(keep);
            keep
        });
    }

    /// The text to store.
    pub fn encode(&self) -> String {
        let series = |(name, demand): (&String, &Demand)| {
            let peaks = BASE64_STANDARD.encode(demand.peaks().flat_map(v1::pack).collect::<Vec<_>>());
            Some((name.clone(), v1::Series { end: demand.span()?.end, peaks }))
        };
        let stored = v1::Record {
            version: 1,
            start_up_seconds: self.start_up.and_then(|time| time.as_secs().try_into().ok()),
            demand: self.demand.iter().filter_map(series).collect(),
        };
        // Strings and integers always serialise.
        serde_json::to_string(&stored).unwrap_or_default()
    }

    /// Reads stored text of any format up to this release's.
    pub fn decode(text: &str) -> Result<Self, UnreadableRecord> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_json::from_str(text) {
            Ok(Versioned { version: 1 }) => Self::from_v1(text).ok_or(UnreadableRecord::Damaged),
            Ok(Versioned { version: version @ 2.. }) => Err(UnreadableRecord::Newer(version)),
            _ => Err(UnreadableRecord::Damaged),
        }
    }

    fn from_v1(text: &str) -> Option<Self> {
        let stored: v1::Record = serde_json::from_str(text).ok()?;
        if stored.demand.len() > MOST_METRICS {
            return None;
        }
        let mut demand = BTreeMap::new();
        for (name, series) in stored.demand {
            let bytes = BASE64_STANDARD.decode(series.peaks).ok()?;
            let (pairs, []) = bytes.as_chunks() else { return None };
            if pairs.len() > SLOTS {
                return None;
            }
            let peaks = pairs.iter().copied().map(v1::unpack).collect();
            demand.insert(name, Demand::from_peaks(Timestamp::from_second(series.end).ok()?, peaks));
        }
        Some(Self {
            demand,
            start_up: stored.start_up_seconds.map(|seconds| SignedDuration::from_secs(seconds.into())),
        })
    }
}
