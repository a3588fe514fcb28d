//! A history as a VerticalPodAutoscalerCheckpoint, which upstream's recommender reads and writes too.
//!
//! The status is upstream's `v3`: two histograms with weights rounded to four digits, and no open memory window. The
//! whole history travels beside it in an annotation. Upstream leaves annotations alone, so if the status has samples
//! that the annotation lacks, upstream has had the checkpoint since, and the status is believed.

use std::collections::BTreeMap;

use base64::prelude::*;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use podfit_api::checkpoint::{CheckpointStatus, HistogramCheckpoint};

use crate::encoding::DecodeError;
use crate::histogram::Decay;
use crate::{Histogram, History, Seconds, Settings, Span, UnixTime, buckets};

/// The version of the status.
pub const VERSION: &str = "v3";
/// The annotation with the whole history, in [`crate::encoding`] and base64.
pub const HISTORY: &str = "podfit.io/history";
/// The annotation with the settings in force, as JSON, so that an estimate can be retraced.
pub const SETTINGS: &str = "podfit.io/settings";

/// Far above any real total, and far enough below infinity that sums stay finite.
const MAX_TOTAL_WEIGHT: f64 = 1e100;
const HEAVIEST: f64 = 10_000.0;
/// About 3,000 pods' worth. Past it their open windows are left out, to stay well within the limit on annotations.
const MAX_HISTORY_BYTES: usize = 128 << 10;

/// Why a checkpoint cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it has version {0:?}, and only {VERSION} can be read")]
    Version(String),
    #[error("it has a bucket {0}, and buckets go from 0 to 175")]
    Bucket(i32),
    #[error("it has the total weight {0:e}, which no history can have")]
    Weight(f64),
    #[error("its annotation {HISTORY} has format {0}, which a newer release of podfit wrote")]
    Newer(u8),
}

/// The status for a history. Weights are stated for the half-lives in `flags`, which is what a reader will assume.
pub fn status(history: &History, now: UnixTime, flags: &Settings) -> CheckpointStatus {
    CheckpointStatus {
        version: VERSION.into(),
        last_update_time: time(now),
        first_sample_start: history.span.and_then(|span| time(span.first)),
        last_sample_start: history.span.and_then(|span| time(span.last)),
        total_samples_count: history.span.map_or(0, |span| span.samples.try_into().unwrap_or(i64::MAX)),
        cpu_histogram: export(history.cpu.clone(), now, flags.resources.cpu.half_life),
        memory_histogram: export(history.closed_memory(now), now, flags.resources.memory.half_life),
    }
}

/// The annotations that go with the status.
pub fn annotations(history: &History, settings: &Settings) -> BTreeMap<String, String> {
    let mut bytes = history.encode();
    if bytes.len() > MAX_HISTORY_BYTES {
        bytes = History { pods: Vec::new(), ..history.clone() }.encode();
    }
    let settings = serde_json::to_string(settings).unwrap_or_default();
    BTreeMap::from([(HISTORY.into(), BASE64_STANDARD.encode(bytes)), (SETTINGS.into(), settings)])
}

/// The history in a checkpoint of ours or of upstream's, if its status can be read in full.
pub fn restore(
    status: &CheckpointStatus,
    annotations: &BTreeMap<String, String>,
    flags: &Settings,
) -> Result<History, Error> {
    match salvage(status, annotations, flags) {
        (history, None | Some(Error::Newer(_))) => Ok(history),
        (_, Some(error)) => Err(error),
    }
}

/// As much of the history as can be read, and why that is not all of it. A damaged annotation counts as absent, since the
/// status has nearly all that it had.
pub fn salvage(
    status: &CheckpointStatus,
    annotations: &BTreeMap<String, String>,
    flags: &Settings,
) -> (History, Option<Error>) {
    let mut fault = (status.version != VERSION).then(|| Error::Version(status.version.clone()));
    let span = seconds(&status.first_sample_start).zip(seconds(&status.last_sample_start));
    let span = span.map(|(first, last)| Span { first, last, samples: status.total_samples_count.max(0) as u64 });
    let ours = annotations.get(HISTORY).and_then(|text| Some(History::decode(&BASE64_STANDARD.decode(text).ok()?)));
    if let Some(Err(DecodeError::Newer(version))) = ours {
        fault.get_or_insert(Error::Newer(version));
    }
    let ours = ours.and_then(Result::ok);
    if let Some(history) = ours.as_ref().filter(|history| history.span == span) {
        return (history.clone(), fault);
    }
    let mut history = History {
        cpu: import(&status.cpu_histogram, flags.resources.cpu.half_life, &mut fault),
        memory: import(&status.memory_histogram, flags.resources.memory.half_life, &mut fault),
        span,
        ..History::default()
    };
    if fault.is_some() && (history.cpu.total() == 0.0 || history.memory.total() == 0.0) {
        // Samples that are lost give no confidence.
        history.span = None;
    }
    match (ours, history.span) {
        // Upstream failed to load what we had left, and began again.
        (Some(ours), Some(span)) if ours.span.is_some_and(|ours| ours.last < span.first) => {
            history.merge(ours, span.last, flags)
        }
        (Some(ours), None) => history = ours,
        (ours, _) => history.floor = ours.and_then(|ours| ours.floor),
    }
    (history, fault)
}

/// The settings that the checkpoint's writer had, if podfit wrote it.
pub fn settings(annotations: &BTreeMap<String, String>) -> Option<Settings> {
    serde_json::from_str(annotations.get(SETTINGS)?).ok()
}

fn export(mut histogram: Histogram, now: UnixTime, half_life: Seconds) -> HistogramCheckpoint {
    if histogram.decay().is_some_and(|decay| decay.half_life != half_life) {
        histogram.prepare(now, half_life);
    }
    let ratio = HEAVIEST / histogram.buckets().map(|(_, weight)| weight).fold(0.0, f64::max);
    let weights = histogram.buckets().map(|(bucket, weight)| (bucket as i32, (weight * ratio + 0.5) as u32));
    HistogramCheckpoint {
        reference_timestamp: histogram.decay().and_then(|decay| time(decay.reference)),
        bucket_weights: weights.filter(|(_, weight)| *weight > 0).collect(),
        total_weight: histogram.total(),
    }
}

/// Leaves out what cannot be read, and puts the first such thing in `fault`.
fn import(saved: &HistogramCheckpoint, half_life: Seconds, fault: &mut Option<Error>) -> Histogram {
    let (known, unknown): (Vec<_>, Vec<_>) =
        saved.bucket_weights.iter().partition(|(bucket, _)| (0..buckets::COUNT as i32).contains(bucket));
    if let Some((bucket, _)) = unknown.first() {
        fault.get_or_insert(Error::Bucket(**bucket));
    }
    if !(0.0..MAX_TOTAL_WEIGHT).contains(&saved.total_weight) {
        fault.get_or_insert(Error::Weight(saved.total_weight));
        return Histogram::default();
    }
    let sum: f64 = known.iter().map(|(_, weight)| f64::from(**weight)).sum();
    if sum == 0.0 {
        return Histogram::default();
    }
    let ratio = saved.total_weight / sum;
    let weights = known.into_iter().map(|(bucket, weight)| (*bucket as usize, f64::from(*weight) * ratio));
    let reference = seconds(&saved.reference_timestamp).unwrap_or(0);
    let decay = Decay { reference, half_life: half_life.clamp(1, crate::LONGEST) };
    Histogram::from_parts(Some(decay), weights, saved.total_weight)
}

fn time(seconds: UnixTime) -> Option<Time> {
    Timestamp::from_second(seconds).ok().map(Time)
}

fn seconds(time: &Option<Time>) -> Option<UnixTime> {
    time.as_ref().map(|time| time.0.as_second())
}
