//! Time series from a file: podfit's own CSV, an export from Grafana or a spreadsheet, or a saved `query_range` reply.
//!
//! The caller opens the file. It is read as a stream, with a limit on its size, its lines and its rows. Whatever could
//! be misread is refused, with its line and the flag that settles it.

mod column;
mod query_range;
mod samples;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod time;
mod unit;

use std::io::Read;

use anyhow::Result;

pub use column::Column;
pub use samples::{Sample, pair};
pub use time::{DateOrder, TimeOptions};
pub use unit::Unit;

/// Reads a plain or gzipped file, and returns the samples of each of `columns`. There is at least one for each, and
/// their times rise strictly.
pub fn read<const N: usize>(source: impl Read, columns: &[Column; N], time: &TimeOptions) -> Result<[Vec<Sample>; N]> {
    let text = text::open(source)?;
    let found = if text.head.trim_ascii_start().starts_with(b"{") {
        samples::choose(&query_range::read(text.into_reader())?, columns)?
    } else {
        table::read(text, columns, time)?
    };
    let mut found = found.into_iter();
    Ok(std::array::from_fn(|_| found.next().unwrap_or_default()))
}
