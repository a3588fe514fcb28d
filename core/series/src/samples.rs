//! Samples, and the ways in which several series become one.

use anyhow::{Result, ensure};

use crate::column::Column;
use crate::unit::Scale;

/// Over ten years of one a minute.
pub const MAX_SAMPLES: usize = 6_000_000;

/// Seconds since 1970 or since the file's own start, and a value in cores, bytes or counts.
pub type Sample = (i64, f64);

/// A series of a Prometheus reply.
pub struct Series {
    pub name: String,
    pub samples: Vec<Sample>,
}

/// The samples of each of `columns`.
pub fn choose(series: &[Series], columns: &[Column]) -> Result<Vec<Vec<Sample>>> {
    let names: Vec<_> = series.iter().map(|series| series.name.as_str()).collect();
    let mut found = Vec::new();
    for column in columns {
        let mut samples = Vec::new();
        for position in column.locate(&names, columns.len() == 1)? {
            let mut scale = Scale::new(names[position], column.unit)?;
            // Prometheus holds cores and bytes, and a reply has no header in which to say otherwise.
            scale.trust();
            for (time, value) in &series[position].samples {
                samples.push((*time, scale.bare(*value)?));
            }
        }
        found.push(highest(samples, column)?);
    }
    Ok(found)
}

/// Puts samples in order of time, and keeps the highest at each time.
pub fn highest(mut samples: Vec<Sample>, column: &Column) -> Result<Vec<Sample>> {
    ensure!(!samples.is_empty(), "it has no values for {}", column.name);
    samples.sort_unstable_by(|left, right| left.0.cmp(&right.0).then(right.1.total_cmp(&left.1)));
    samples.dedup_by_key(|sample| sample.0);
    Ok(samples)
}

/// Gives each sample of `first` the value that `second` had at that time, and leaves out those at which it had none.
///
/// Two exports seldom have the very same times. So a sample of `second` holds until its usual interval has passed.
pub fn pair(first: &[Sample], second: &[Sample]) -> Vec<(i64, [f64; 2])> {
    let mut gaps: Vec<_> = second.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    gaps.sort_unstable();
    let interval = gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(1);
    let paired = first.iter().filter_map(|&(time, value)| {
        let &(other_time, other) = second[..second.partition_point(|sample| sample.0 <= time)].last()?;
        (time - other_time < interval).then_some((time, [value, other]))
    });
    paired.collect()
}
