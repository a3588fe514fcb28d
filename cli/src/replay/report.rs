//! The three forms of output.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use podfit_api::{ByResource, duration};
use podfit_model::Seconds;
use serde_json::json;

use super::Run;
use super::score::{Score, Tally, median_ratio};

/// The scores of some series under one model or two.
pub struct Report<'a> {
    runs: &'a [Run<'a>],
    models: &'a [&'a str],
    /// By model, then by series.
    tallies: Vec<Vec<Tally>>,
    warm_up: Duration,
}

impl<'a> Report<'a> {
    pub fn of(runs: &'a [Run<'a>], models: &'a [&'a str], warm_up: Duration) -> anyhow::Result<Self> {
        let tally = |run: &Run, model: usize| {
            Tally::of(run.series, &run.requests[model], warm_up.as_secs() as Seconds).with_context(|| {
                let (name, warm_up) = (&run.series.name, duration::readable(warm_up));
                format!("{name} ends within its first {warm_up}, which is not scored; use a longer history, or shorten --warm-up")
            })
        };
        let tallies = (0..models.len()).map(|model| runs.iter().map(|run| tally(run, model)).collect());
        Ok(Self { runs, models, tallies: tallies.collect::<anyhow::Result<_>>()?, warm_up })
    }

    /// What the second model reserves for each unit that the first does, in the median series.
    fn medians(&self) -> Option<ByResource<f64>> {
        let [first, second] = &self.tallies[..] else { return None };
        Some(ByResource::from_fn(|resource| median_ratio(second, first, resource)))
    }

    pub fn json(&self) -> String {
        let scores = |range: std::ops::Range<usize>| -> BTreeMap<_, _> {
            self.models
                .iter()
                .zip(&self.tallies)
                .map(|(model, tallies)| (*model, Score::of(&tallies[range.clone()])))
                .collect()
        };
        let each = self
            .runs
            .iter()
            .enumerate()
            .map(|(index, run)| json!({"name": run.series.name, "models": scores(index..index + 1)}));
        let report = json!({
            "models": scores(0..self.runs.len()),
            "median_reserved_ratio": self.medians(),
            "series": each.collect::<Vec<_>>(),
        });
        format!("{report:#}\n")
    }

    pub fn table(&self) -> String {
        let scores: Vec<_> = self.tallies.iter().map(|tallies| Score::of(tallies).rows()).collect();
        let line = |label: &str, cells: Vec<String>| {
            format!("{label:<40}{}\n", cells.iter().map(|cell| format!("{cell:>12}")).collect::<String>())
        };
        let title = format!("{} series, after a warm-up of {}", self.runs.len(), duration::readable(self.warm_up));
        let ratio = self.medians().map(|_| "ratio");
        let mut table = line(&title, self.models.iter().copied().chain(ratio).map(Into::into).collect());
        for (row, (label, _, decimals)) in scores[0].into_iter().enumerate() {
            let values: Vec<_> = scores.iter().map(|score| score[row].1).collect();
            let ratio = values.get(1).map(|second| second / values[0]);
            let ratio = ratio.map(|ratio| if ratio.is_finite() { format!("{ratio:.3}") } else { "-".into() });
            table += &line(label, values.iter().map(|value| format!("{value:.decimals$}")).chain(ratio).collect());
        }
        if let Some(ByResource { cpu, memory }) = self.medians().filter(|_| self.runs.len() > 1) {
            table += &format!(
                "\nIn the median series, the ratio is {cpu:.3} for CPU reserved and {memory:.3} for memory.\n"
            );
        }
        table
    }
}

/// The first model's request at each point.
pub fn csv(run: &Run) -> String {
    let rows = run.series.points.iter().zip(&run.requests[0]);
    let rows =
        rows.map(|(point, request)| format!("{},{},{}\n", point.at, request.cpu as f64 / 1000.0, request.memory));
    ["t_seconds,cpu_request_cores,memory_request_bytes\n".to_owned()].into_iter().chain(rows).collect()
}
