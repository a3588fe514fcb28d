//! A week of one metric's total demand, as the highest value in each five minutes.

use std::collections::VecDeque;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

const SLOT_SECONDS: i64 = 300;
/// Seven days, the hour before them that gives their level, an hour for a clock change, and some to spare.
pub(super) const SLOTS: usize = 2048;

/// The recent demand on one metric. A time at which nothing was recorded is unknown, which is not the same as 0.
#[derive(Clone, Debug, Default)]
pub struct Demand {
    /// The number of the slot after the newest one, counted from the Unix epoch.
    end: i64,
    /// Oldest first, with NaN for unknown.
    peaks: VecDeque<f32>,
}

impl Demand {
    /// The time that one stored value covers.
    pub const RESOLUTION: SignedDuration = SignedDuration::from_secs(SLOT_SECONDS);
    /// How far back it reaches when it is full.
    pub const LENGTH: SignedDuration = SignedDuration::from_secs(SLOT_SECONDS * SLOTS as i64);

    /// Records that demand was `total` at `at`. Readings may come in any order.
    pub fn record(&mut self, at: Timestamp, total: f64) {
        if !(0.0..=f32::MAX.into()).contains(&total) {
            return;
        }
        // Rounded down, so that exactly ten replicas' worth of work is never read back as slightly more.
        let nearest = total as f32;
        let total = if f64::from(nearest) > total { nearest.next_down() } else { nearest };
        self.record_slot(slot(at.as_second()), total);
    }

    /// Adds what `other` knows.
    pub fn merge(&mut self, other: &Self) {
        for (slot, peak) in (other.start()..).zip(&other.peaks) {
            self.record_slot(slot, *peak);
        }
    }

    /// From the start of the oldest slot to the end of the newest, in Unix seconds.
    pub fn span(&self) -> Option<Range<i64>> {
        (!self.peaks.is_empty()).then(|| self.start() * SLOT_SECONDS..self.end * SLOT_SECONDS)
    }

    /// The highest demand in the slots that overlap these Unix seconds, if any is known.
    pub(super) fn peak(&self, seconds: Range<i64>) -> Option<f64> {
        self.known(slot(seconds.start)..slot(seconds.end - 1) + 1).reduce(f64::max)
    }

    /// The mean over the whole slots in the `length` seconds before `second`, if any is known.
    pub(super) fn mean_before(&self, second: i64, length: i64) -> Option<f64> {
        let known = self.known(slot(second - length)..slot(second));
        let (count, sum) = known.fold((0.0, 0.0), |(count, sum), peak| (count + 1.0, sum + peak));
        (count > 0.0).then(|| sum / count)
    }

    /// Every slot's value, oldest first, with NaN for unknown.
    pub(super) fn peaks(&self) -> impl Iterator<Item = f32> {
        self.peaks.iter().copied()
    }

    /// The reverse of [`Self::span`] and [`Self::peaks`].
    pub(super) fn from_peaks(end: Timestamp, peaks: VecDeque<f32>) -> Self {
        Self { end: slot(end.as_second()), peaks }
    }

    fn start(&self) -> i64 {
        self.end - self.peaks.len() as i64
    }

    fn known(&self, slots: Range<i64>) -> impl Iterator<Item = f64> {
        let index = |slot: i64| (slot.clamp(self.start(), self.end) - self.start()) as usize;
        let peaks = self.peaks.range(index(slots.start)..index(slots.end.max(slots.start)));
        peaks.filter(|peak| !peak.is_nan()).map(|peak| f64::from(*peak))
    }

    fn record_slot(&mut self, slot: i64, total: f32) {
        if self.peaks.is_empty() || slot >= self.end + SLOTS as i64 {
            *self = Self { end: slot, peaks: VecDeque::with_capacity(SLOTS) };
        }
        if slot < self.end - SLOTS as i64 {
            return;
        }
        while self.end <= slot {
            if self.peaks.len() == SLOTS {
                self.peaks.pop_front();
            }
            self.peaks.push_back(f32::NAN);
            self.end += 1;
        }
        while self.start() > slot {
            self.peaks.push_front(f32::NAN);
        }
        let index = (slot - self.start()) as usize;
        // `max` ignores a NaN on either side.
        self.peaks[index] = self.peaks[index].max(total);
    }
}

fn slot(second: i64) -> i64 {
    second.div_euclid(SLOT_SECONDS)
}
