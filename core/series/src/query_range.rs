//! A saved reply of Prometheus' `/api/v1/query_range`.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::samples::Series;
use crate::text::quote;
use crate::time::MAX_SECONDS;

const MAX_BYTES: u64 = 64 << 20;
const MAX_LABEL_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Option<Data<'a>>,
    error: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: String,
    #[serde(borrow)]
    result: &'a RawValue,
}

#[derive(Deserialize)]
struct Stream<'a> {
    #[serde(borrow)]
    metric: &'a RawValue,
    values: Vec<(f64, &'a str)>,
}

pub fn read(source: impl Read) -> Result<Vec<Series>> {
    const NOT_A_REPLY: &str = "it looks like JSON, but is not a reply of Prometheus' query_range";
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over {} MiB of JSON; use a longer step", MAX_BYTES >> 20);
    let reply: Reply = serde_json::from_slice(&bytes).context(NOT_A_REPLY)?;
    if let Some(error) = reply.error {
        bail!("it holds an error from Prometheus, {}; run the query again", quote(&error));
    }
    let data = reply.data.context(NOT_A_REPLY)?;
    ensure!(data.result_type == "matrix", "its result is a {}; ask query_range, not query", quote(&data.result_type));
    let streams: Vec<Stream> = serde_json::from_str(data.result.get()).context(NOT_A_REPLY)?;
    ensure!(!streams.is_empty(), "its result has no series; check the query and its time range");
    streams.into_iter().map(series).collect()
}

fn series(stream: Stream) -> Result<Series> {
    let name = name(stream.metric)?;
    let mut samples = Vec::with_capacity(stream.values.len());
    for (time, value) in stream.values {
        ensure!((0.0..=MAX_SECONDS).contains(&time), "{} has the time {time}, which is not in seconds", quote(&name));
        let value: f64 = value.parse().with_context(|| format!("{} has the value {}", quote(&name), quote(value)))?;
        // NaN is a gap, such as that of a ratio with nothing to divide.
        if !value.is_nan() {
            samples.push((time as i64, value));
        }
    }
    Ok(Series { name, samples })
}

/// A series as Prometheus writes it: `name{label="value"}`.
fn name(metric: &RawValue) -> Result<String> {
    ensure!(metric.get().len() <= MAX_LABEL_BYTES, "a series has over {} KiB of labels", MAX_LABEL_BYTES >> 10);
    let mut labels: BTreeMap<String, String> = serde_json::from_str(metric.get()).context("a series has bad labels")?;
    let name = labels.remove("__name__").unwrap_or_default();
    let labels: Vec<_> = labels.iter().map(|(label, value)| format!("{label}=\"{value}\"")).collect();
    Ok(format!("{name}{{{}}}", labels.join(",")))
}
