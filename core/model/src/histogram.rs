//! A histogram in which a sample's weight halves with every half-life of its age.
//!
//! Old weights are not shrunk as time passes. A new sample is given `2^((t - reference) / half-life)` times its weight
//! instead, which leaves every ratio the same and makes adding one O(1). Before those factors can overflow, the
//! reference moves forward and all weights are scaled down once.
//!
//! Only the buckets from the lowest to the highest in use are stored: a few dozen for most containers.

use podfit_api::Resource;
use serde::{Deserialize, Serialize};

use crate::{Seconds, UnixTime, buckets};

/// A weight below this counts as none. It absorbs what floating-point subtraction leaves behind.
const NEGLIGIBLE: f64 = 1e-4;
/// How many half-lives a sample may lie past the reference before the reference moves.
const MAX_EXPONENT: i64 = 100;
/// 0001-01-01T00:00:00Z. References are whole half-lives from here, as in upstream's checkpoints.
const YEAR_ONE: UnixTime = -62_135_596_800;

/// Decaying weights by bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    /// `None` until the first sample.
    pub(crate) decay: Option<Decay>,
    /// The bucket of `weights[0]`.
    pub(crate) first: u8,
    pub(crate) weights: Vec<f64>,
    pub(crate) total: f64,
}

/// What stored weights are relative to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Decay {
    pub reference: UnixTime,
    pub half_life: Seconds,
}

impl Decay {
    /// The decay whose reference is the whole number of half-lives nearest to `time`.
    fn near(time: UnixTime, half_life: Seconds) -> Self {
        let periods = (time - YEAR_ONE + half_life / 2).div_euclid(half_life);
        Self { reference: YEAR_ONE + periods * half_life, half_life }
    }

    fn exponent(self, time: UnixTime) -> f64 {
        (time - self.reference) as f64 / self.half_life as f64
    }
}

impl Histogram {
    /// Adds `weight` to a bucket, as of the time `at`. The half-life may differ from one call to the next.
    pub fn add(&mut self, bucket: usize, weight: f64, at: UnixTime, half_life: Seconds) {
        let weight = weight * self.prepare(at, half_life).exponent(at).exp2();
        *self.slot(bucket) += weight;
        self.total += weight;
    }

    /// Takes back what [`add`](Self::add) added with the same arguments.
    pub fn subtract(&mut self, bucket: usize, weight: f64, at: UnixTime) {
        let Some(decay) = self.decay else { return };
        let weight = weight * decay.exponent(at).exp2();
        let less = |amount: f64| Some(amount - weight).filter(|rest| *rest >= NEGLIGIBLE).unwrap_or(0.0);
        let slot = self.slot(bucket);
        *slot = less(*slot);
        self.total = less(self.total);
        self.trim();
    }

    /// Adds all of `other`. Where half-lives differ, the two are compared as they stand at `now`.
    pub fn merge(&mut self, mut other: Self, now: UnixTime) {
        let Some(theirs) = other.decay else { return };
        let ours = self.decay.unwrap_or(theirs);
        let common = if theirs.reference > ours.reference { theirs } else { ours };
        self.rebase(common, now);
        other.rebase(common, now);
        for (bucket, weight) in other.buckets() {
            *self.slot(bucket) += weight;
        }
        self.total += other.total;
    }

    /// The end of the bucket at which the running weight reaches `fraction` of the total; `None` when empty.
    pub fn percentile(&self, resource: Resource, fraction: f64) -> Option<f64> {
        self.locate(fraction).map(|(bucket, _)| buckets::end(resource, bucket))
    }

    /// Like [`percentile`](Self::percentile), but as if each bucket's weight were spread evenly over its width.
    pub fn interpolate(&self, resource: Resource, fraction: f64) -> Option<f64> {
        let (bucket, share) = self.locate(fraction)?;
        let start = buckets::start(resource, bucket);
        Some(start + share * (buckets::end(resource, bucket) - start))
    }

    /// The buckets that hold weight, in order. Weights mean something only relative to each other.
    pub fn buckets(&self) -> impl Iterator<Item = (usize, f64)> + '_ {
        (usize::from(self.first)..).zip(self.weights.iter().copied()).filter(|(_, weight)| *weight > 0.0)
    }

    /// The bucket that holds a percentile, and how far through its weight the percentile lies.
    fn locate(&self, fraction: f64) -> Option<(usize, f64)> {
        let counts = |weight: &f64| *weight >= NEGLIGIBLE;
        let lowest = self.weights.iter().position(counts)?;
        let highest = self.weights.iter().rposition(counts)?;
        let wanted = fraction * self.total;
        let mut below = 0.0;
        let mut offset = lowest;
        while offset < highest && below + self.weights[offset] < wanted {
            below += self.weights[offset];
            offset += 1;
        }
        Some((usize::from(self.first) + offset, ((wanted - below) / self.weights[offset]).clamp(0.0, 1.0)))
    }

    /// Has a `gap` without samples count for one half-life or `least`, whichever is longer, and under a half-life more.
    /// Up to three half-lives count in full, since a 90th percentile still sees what came before those.
    pub(crate) fn bridge(&mut self, gap: Seconds, least: Seconds) {
        if let Some(Decay { reference, half_life }) = &mut self.decay
            && gap > least.max(3 * *half_life)
        {
            *reference += (gap - least.max(*half_life)) / *half_life * *half_life;
        }
    }

    /// Makes the decay fit for a sample at `at`.
    pub(crate) fn prepare(&mut self, at: UnixTime, half_life: Seconds) -> Decay {
        let half_life = half_life.clamp(1, crate::LONGEST);
        match self.decay {
            Some(decay) if decay.half_life == half_life && decay.exponent(at) <= MAX_EXPONENT as f64 => decay,
            _ => {
                let decay = Decay::near(at, half_life);
                self.rebase(decay, at);
                decay
            }
        }
    }

    /// Restates the weights against another decay, so that at `now` they compare with a new sample as they did before.
    fn rebase(&mut self, to: Decay, now: UnixTime) {
        let Some(from) = self.decay.replace(to) else { return };
        let exponent = if from.half_life == to.half_life {
            to.exponent(from.reference)
        } else {
            to.exponent(now) - from.exponent(now)
        };
        let factor = exponent.min(MAX_EXPONENT as f64).exp2();
        self.weights.iter_mut().for_each(|weight| *weight *= factor);
        self.total *= factor;
        self.trim();
    }

    /// The weight of a bucket, after widening the stored range to hold it.
    fn slot(&mut self, bucket: usize) -> &mut f64 {
        let bucket = bucket.min(buckets::COUNT - 1);
        let first = if self.weights.is_empty() { bucket } else { usize::from(self.first) };
        let before = first.saturating_sub(bucket);
        let after = (bucket + 1).saturating_sub(first + self.weights.len());
        if before + after > 0 {
            self.weights.reserve_exact(before + after);
            self.weights.resize(self.weights.len() + before + after, 0.0);
            self.weights.rotate_right(before);
            self.first = (first - before) as u8;
        }
        &mut self.weights[bucket - usize::from(self.first)]
    }

    /// Drops buckets at either end whose weight no longer counts.
    fn trim(&mut self) {
        let counts = |weight: &f64| *weight >= NEGLIGIBLE;
        self.weights.truncate(self.weights.iter().rposition(counts).map_or(0, |last| last + 1));
        let unused = self.weights.iter().position(counts).unwrap_or(0);
        self.weights.drain(..unused);
        self.first += unused as u8;
    }

    /// A histogram from stored weights, which the caller has checked.
    pub(crate) fn from_parts(decay: Option<Decay>, weights: impl Iterator<Item = (usize, f64)>, total: f64) -> Self {
        let mut histogram = Self { decay, total, ..Self::default() };
        for (bucket, weight) in weights {
            *histogram.slot(bucket) += weight;
        }
        histogram
    }

    pub(crate) fn decay(&self) -> Option<Decay> {
        self.decay
    }

    pub(crate) fn total(&self) -> f64 {
        self.total
    }

    /// Whether decoded bytes make a histogram that the other methods can work on.
    pub(crate) fn is_sound(&self) -> bool {
        let plausible =
            |decay: Decay| (1..=crate::LONGEST).contains(&decay.half_life) && crate::is_time(decay.reference);
        usize::from(self.first) + self.weights.len() <= buckets::COUNT
            && self.weights.iter().chain([&self.total]).all(|weight| weight.is_finite() && *weight >= 0.0)
            && self.decay.is_none_or(plausible)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DAY, HOUR};

    const START: UnixTime = 1_767_225_600;

    fn median_bucket(histogram: &Histogram) -> usize {
        histogram.locate(0.5).unwrap().0
    }

    #[test]
    fn a_sample_outweighs_an_equal_but_older_one() {
        let mut histogram = Histogram::default();
        histogram.add(10, 1.0, START, DAY);
        histogram.add(40, 1.0, START + HOUR, DAY);
        assert_eq!(median_bucket(&histogram), 40);
    }

    #[test]
    fn weights_stay_finite_and_the_range_narrow_over_years() {
        let mut histogram = Histogram::default();
        histogram.add(170, 1.0, START, HOUR);
        for day in 0..2000 {
            histogram.add(20, 1.0, START + day * DAY, HOUR);
        }
        assert!(histogram.is_sound());
        assert_eq!(histogram.weights.len(), 1);
    }

    #[test]
    fn a_new_half_life_neither_erases_nor_freezes_the_past() {
        for (before, after) in [(DAY, 6 * HOUR), (6 * HOUR, DAY)] {
            let mut histogram = Histogram::default();
            let change = START + 20 * DAY;
            (START..change).step_by(3600).for_each(|at| histogram.add(10, 1.0, at, before));
            histogram.add(40, 1.0, change, after);
            assert_eq!(median_bucket(&histogram), 10);
            (change..change + 2 * DAY).step_by(3600).for_each(|at| histogram.add(40, 1.0, at, after));
            assert_eq!(median_bucket(&histogram), 40);
        }
    }

    #[test]
    fn subtracting_the_only_sample_leaves_nothing() {
        let mut histogram = Histogram::default();
        histogram.add(30, 1.0, START + 123, DAY);
        histogram.subtract(30, 1.0, START + 123);
        assert_eq!(histogram.percentile(Resource::Memory, 0.9), None);
    }
}
