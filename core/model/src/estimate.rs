//! From a history to a target and its bounds, one visible step at a time.
//!
//! Steady use of 500m for a day gives, as lower/target/upper: percentiles of 511m each; 587m each with the margin;
//! and 585m/587m/1174m once the bounds are widened for the short history.

use podfit_api::Resource;
use serde::{Deserialize, Serialize};

use crate::{History, MAX_AMOUNT, Settings, UnixTime, scale};

/// A target with the bounds outside which a pod should be changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Band<T = i64> {
    /// Less than this is too little.
    pub lower: T,
    /// The figure to aim at.
    pub target: T,
    /// More than this is waste.
    pub upper: T,
}

impl<T> Band<T> {
    /// Applies `change` to all three figures.
    pub fn map<U>(self, mut change: impl FnMut(T) -> U) -> Band<U> {
        Band { lower: change(self.lower), target: change(self.target), upper: change(self.upper) }
    }
}

impl Band {
    /// Raises all three figures to `floor`.
    pub fn at_least(self, floor: i64) -> Self {
        self.map(|amount| amount.max(floor))
    }
}

/// The estimate for one resource, in millicores or bytes. Each band is the one before it after one more step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The length of the history in confidence intervals (days), or less if samples are sparse.
    pub confidence: f64,
    /// The percentiles of usage.
    pub percentiles: Band,
    /// With the safety margin.
    pub with_margin: Band,
    /// With the bounds widened as far as confidence is lacking.
    pub with_confidence: Band,
    /// Raised to this container's share of the pod minimum.
    pub with_minimum: Band,
    /// Raised to the OOM floor, if one holds. This is the result.
    pub band: Band,
}

impl History {
    /// The estimate for a resource, or `None` if nothing is known of its usage.
    pub fn estimate(&self, resource: Resource, now: UnixTime, settings: &Settings) -> Option<Estimate> {
        let tuning = &settings.resources[resource];
        let floor = self.oom_floor(now, settings).filter(|_| resource == Resource::Memory).map(|floor| floor.request);

        let Band { lower, target, upper } = tuning.percentiles;
        let fractions = Band { lower: lower.min(target), target, upper: upper.max(target) };
        let found = fractions.map(|fraction| self.histogram(resource).percentile(resource, fraction));
        if found.target.is_none() && floor.is_none() {
            return None;
        }
        let percentiles = found.map(|amount| amount.unwrap_or(0.0) as i64);
        let with_margin = percentiles.map(|amount| (amount + scale(amount, settings.margin)).min(MAX_AMOUNT));

        let confidence = self.confidence(resource, settings);
        let with_confidence = widen(with_margin, confidence);
        let with_minimum = with_confidence.at_least(settings.minimum(resource));
        let band = with_minimum.at_least(floor.unwrap_or(0));
        Some(Estimate { confidence, percentiles, with_margin, with_confidence, with_minimum, band })
    }

    /// How many confidence intervals the history covers, where a full one has a sample for each minute.
    pub fn confidence(&self, resource: Resource, settings: &Settings) -> f64 {
        let interval = settings.resources[resource].confidence_interval.max(1) as f64;
        self.span.map_or(0.0, |span| {
            ((span.last - span.first) as f64 / interval).min(span.samples as f64 / (interval / 60.0))
        })
    }
}

impl Settings {
    /// One container's share of the pod minimum.
    pub fn minimum(&self, resource: Resource) -> i64 {
        scale(self.resources[resource].pod_minimum, 1.0 / self.containers.max(1) as f64)
    }
}

/// A short history should rarely move a running pod. The upper bound is 25 times as high after an hour, twice after a
/// day and 1.14 times after a week. The lower bound closes in within the hour, since too little hurts more.
fn widen(band: Band, confidence: f64) -> Band {
    if confidence <= 0.0 {
        return Band { lower: 0, target: band.target, upper: MAX_AMOUNT };
    }
    let doubt = 1.0 + 0.001 / confidence;
    Band {
        lower: scale(band.lower, 1.0 / (doubt * doubt)),
        target: band.target,
        upper: scale(band.upper, 1.0 + 1.0 / confidence),
    }
}
