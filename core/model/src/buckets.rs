//! The scale that all histograms share.
//!
//! There are 176 buckets, each 5% wider than the one before. The first is 10 millicores or 10 MB wide, so the
//! last starts beyond 1,000 cores or 1 TB. 500m falls in bucket 25, which ends at 511m; 1Gi in bucket 37, which ends
//! at 1,077,095,457 bytes.

use podfit_api::Resource;

/// How many buckets there are.
pub const COUNT: usize = 176;
const GROWTH: f64 = 1.05;

/// The bucket of `amount`, in millicores or bytes.
pub fn index(resource: Resource, amount: i64) -> usize {
    let (first_width, per_unit) = scale(resource);
    let value = amount as f64 / per_unit;
    if value < first_width {
        return 0;
    }
    let index = (value * (GROWTH - 1.0) / first_width + 1.0).ln() / GROWTH.ln();
    (index as usize).min(COUNT - 1)
}

/// Where a bucket starts, in millicores or bytes.
pub fn start(resource: Resource, index: usize) -> f64 {
    let (first_width, per_unit) = scale(resource);
    first_width * (growth_over(index) - 1.0) / (GROWTH - 1.0) * per_unit
}

/// Where a bucket ends. The last one is open, so its start stands for it.
pub fn end(resource: Resource, index: usize) -> f64 {
    start(resource, (index + 1).min(COUNT - 1))
}

/// The first bucket's width in cores or bytes, and how many of our units make one of those. CPU edges are worked out
/// in cores because upstream's are, and the rounding shows in the last digit.
fn scale(resource: Resource) -> (f64, f64) {
    match resource {
        Resource::Cpu => (0.01, 1000.0),
        Resource::Memory => (1e7, 1.0),
    }
}

/// `GROWTH` to a whole power. `powi` may round differently from one platform to the next; squaring does not.
fn growth_over(buckets: usize) -> f64 {
    let (mut product, mut square) = (1.0, GROWTH);
    for bit in 0..usize::BITS - buckets.leading_zeros() {
        if buckets >> bit & 1 == 1 {
            product *= square;
        }
        square *= square;
    }
    product
}
