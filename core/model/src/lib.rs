//! Usage in, recommendation out. Nothing here does I/O or reads a clock.
//!
//! A [`History`] takes the samples and OOM kills of one container name under one VPA. Three models read it:
//!
//! - [`History::estimate`], the default, gives upstream's figures to the byte, and then applies the OOM floor;
//! - [`adaptive`] follows load, for pods that can be resized without a restart;
//! - [`demand`] sizes a resource that a horizontal autoscaler scales on.
//!
//! A history is saved either whole ([`encoding`]) or as a checkpoint that upstream reads too ([`checkpoint`]).
//!
//! Amounts are whole millicores or bytes, and times are whole seconds, as the metrics API gives them.

pub mod adaptive;
pub mod buckets;
pub mod checkpoint;
pub mod demand;
pub mod encoding;
mod estimate;
mod histogram;
mod history;
mod oom;
mod settings;
#[cfg(test)]
mod tests;

pub use estimate::{Band, Estimate};
pub use histogram::Histogram;
pub use history::{History, PodKey, Sample, Span};
pub use oom::{Cause, Kill, OomFloor};
pub use settings::{Settings, Tuning};

/// Seconds since 1970.
pub type UnixTime = i64;
/// A length of time.
pub type Seconds = i64;

/// A minute.
pub const MINUTE: Seconds = 60;
/// An hour.
pub const HOUR: Seconds = 60 * MINUTE;
/// A day.
pub const DAY: Seconds = 24 * HOUR;
/// Longer half-lives and windows count as this, which keeps sums of times far from overflow.
const LONGEST: Seconds = 36_500 * DAY;

/// A mebibyte, in bytes.
pub const MEBIBYTE: i64 = 1 << 20;
/// The largest amount. As an upper bound it means "no bound".
pub const MAX_AMOUNT: i64 = 100_000_000_000_000;

/// `amount` times `factor`, rounded down and kept between 0 and [`MAX_AMOUNT`].
pub fn scale(amount: i64, factor: f64) -> i64 {
    ((amount as f64 * factor) as i64).clamp(0, MAX_AMOUNT)
}

/// The least multiple of `step` that is at least `amount`.
pub fn round_up(amount: i64, step: i64) -> i64 {
    amount.saturating_add((-amount).rem_euclid(step.max(1)))
}

/// Whether a decoded number can be a time: within about 10,000 years of 1970.
fn is_time(time: UnixTime) -> bool {
    time.unsigned_abs() < 100 * LONGEST.unsigned_abs()
}
