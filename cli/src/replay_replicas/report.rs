//! The comparison, for people and for programs.

use podfit_replicas::simulation::Ratios;
use serde_json::{Value, json};

use super::comparison::{Comparison, Entry, window};
use crate::page::{Cell, Page};

pub fn write(comparison: &Comparison, is_live: bool, page: &mut Page) {
    let row = |(name, entry): (&str, &Entry)| {
        vec![
            ("settings", Cell::from(name)),
            ("target", format!("{:.0}%", entry.setup.target * 100.0).into()),
            ("window", format!("{}s", window(&entry.setup)).into()),
            ("mean pods", format!("{:.1}", entry.score().pods).into()),
            ("pod-hours", format!("{:.0}", entry.pod_hours()).into()),
            ("unserved", format!("{:.2}%", entry.score().unserved * 100.0).into()),
        ]
    };
    page.titled_table(comparison.entries().map(row).into(), true);
    page.line("");
    page.line("The forecast at the given target, divided by the best plain settings. Below 1, the forecast is better.");
    let figure = |ratio: Option<f64>| Cell::from(ratio.map_or("-".into(), |ratio| format!("{ratio:.2}")));
    let row = |(name, ratios): (&str, Ratios)| {
        vec![
            ("series", Cell::from(name)),
            ("unserved at equal pod-hours", figure(ratios.unserved)),
            ("pod-hours at equal unserved", figure(ratios.pod_hours)),
        ]
    };
    let shown = if comparison.by_series.len() > 1 { 3 } else { 1 };
    page.titled_table(summary(comparison).into_iter().take(shown).map(row).collect(), true);
    page.line("");
    page.line("These are the cheapest settings that leave no more demand unserved than the given ones.");
    page.line(if is_live { "Apply them with kubectl apply:" } else { "Put them into your autoscaler:" });
}

pub fn json(comparison: &Comparison, manifest: Value) -> Value {
    let entry = |(name, entry): (&str, &Entry)| {
        let figures = json!({
            "target_utilization": (entry.setup.target * 100.0).round(),
            "scale_down_window_seconds": window(&entry.setup),
            "mean_pods": entry.score().pods,
            "pod_hours": entry.pod_hours(),
            "unserved_share": entry.score().unserved,
        });
        (name.replace(' ', "_"), figures)
    };
    let ratios =
        |(name, it): (&str, Ratios)| (name.to_owned(), json!({ "unserved": it.unserved, "pod_hours": it.pod_hours }));
    json!({
        "settings": Value::from_iter(comparison.entries().map(entry)),
        "forecast_to_best_plain": Value::from_iter(summary(comparison).map(ratios)),
        "series": Value::from_iter(comparison.by_series.iter().map(|(name, it)| ratios((name, *it)))),
        "manifest": manifest,
    })
}

fn summary(comparison: &Comparison) -> [(&'static str, Ratios); 3] {
    let sorted = |figure: fn(&Ratios) -> Option<f64>| {
        let mut all: Vec<_> = comparison.by_series.iter().filter_map(|(_, ratios)| figure(ratios)).collect();
        all.sort_by(f64::total_cmp);
        all
    };
    let (unserved, pod_hours) = (sorted(|it| it.unserved), sorted(|it| it.pod_hours));
    let median = |all: &[f64]| Some((all.get(all.len() / 2)? + all.get((all.len() - 1) / 2)?) / 2.0);
    [
        ("pooled", comparison.pooled),
        ("median", Ratios { unserved: median(&unserved), pod_hours: median(&pod_hours) }),
        ("worst", Ratios { unserved: unserved.last().copied(), pod_hours: pod_hours.last().copied() }),
    ]
}
