//! The table that `get` and `scan` print, with a row for each container, and the same as JSON.

use podfit_api::slim::Owner;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};
use serde_json::{Value, json};

use crate::page::{Cell, Page};
use crate::results::Results;
use crate::row::{Figures, Row};
use crate::snapshot::Snapshot;
use crate::state::{State, Tone};
use crate::units::{in_words, readable_upper, spelt};

pub struct Overview<'a> {
    rows: Vec<(Row<'a>, State)>,
}

/// Which columns and lines the table has.
#[derive(Clone, Copy)]
pub struct Layout {
    pub wide: bool,
    pub namespaces: bool,
    /// Whether the titles, the totals and the notes are printed.
    pub headers: bool,
}

impl<'a> Overview<'a> {
    pub fn new(snapshot: &'a Snapshot, vpas: &[&'a Vpa], state_of: impl Fn(&Vpa) -> State) -> Self {
        let mut rows = Vec::new();
        for vpa in vpas {
            let state = state_of(vpa);
            for row in Row::all(snapshot, vpa) {
                if vpa.policy(row.container).is_off() {
                    rows.push((row, State::new(Tone::Idle, "not sized", "its container policy has mode Off")));
                } else {
                    rows.push((row, state.clone()));
                }
            }
        }
        Self { rows }
    }

    pub fn write(&self, page: &mut Page, layout: Layout) {
        page.titled_table(self.rows.iter().map(|(row, state)| columns(row, state, layout)).collect(), layout.headers);
        if !layout.headers {
            return;
        }
        let [freed, added] = [self.total(|figures| figures.freed), self.total(|figures| figures.added)]
            .map(|amounts| in_words(amounts).unwrap_or("nothing".into()));
        page.line("");
        page.line(format_args!("Applying every target would free {freed}, and add {added}."));
        let to_minimum = self.total(|figures| if figures.is_pod_minimum { figures.added } else { Amount::ZERO });
        if let Some(amounts) = in_words(to_minimum) {
            page.line(format_args!(
                "\"minimum\" marks a target that is the least the recommender gives a pod, however little it uses. That adds \
                 {amounts}; the recommender's --pod-recommendation-min-* flags change it."
            ));
        }
        if self.rows.iter().any(|(row, _)| row.has_thin_history) {
            page.line("\"thin history\" marks a target that rests on less than a day of usage, and may miss the workload's peaks.");
        }
    }

    pub fn json(&self, results: &Results<'_>) -> Value {
        let (freed, added) = (self.total(|figures| figures.freed), self.total(|figures| figures.added));
        let items: Value = self.rows.iter().map(|(row, state)| item(row, state)).collect();
        json!({ "items": items, "totals": { "freed": spelt(freed), "added": spelt(added) }, "savings": results.json() })
    }

    fn total(&self, of: impl Fn(&Figures) -> Amount) -> ByResource<Amount> {
        ByResource::from_fn(|resource| self.rows.iter().map(|(row, _)| of(&row.figures[resource])).sum())
    }
}

/// A row's cells, each with its column's title.
fn columns(row: &Row<'_>, state: &State, layout: Layout) -> Vec<(&'static str, Cell)> {
    let or_dash = |text: Option<String>| Cell::from(text.filter(|text| !text.is_empty()).unwrap_or("-".into()));
    let mut columns = vec![
        (layout.namespaces, "namespace", row.vpa.ns().into()),
        (true, "name", row.vpa.name().into()),
        (layout.wide, "workload", Owner::from(&row.vpa.spec.target_ref).into()),
        (layout.wide, "mode", row.vpa.mode().into()),
        (true, "container", or_dash(Some(row.container.into()))),
        (true, "pods", row.pods.into()),
    ];
    for resource in Resource::ALL {
        let figures = &row.figures[resource];
        let readable = |amount: Option<Amount>| amount.map(|amount| resource.readable(amount));
        let bounds = [readable(figures.lower), figures.upper.map(|upper| readable_upper(resource, upper))];
        let bounds = bounds.map(Option::unwrap_or_default).join("..");
        let change = if figures.rises_to_pod_minimum() {
            Some("minimum".into())
        } else {
            figures.change().map(|percent| if percent == 0.0 { "0%".into() } else { format!("{percent:+}%") })
        };
        columns.extend([
            (true, resource.name(), or_dash(readable(figures.request))),
            (layout.wide, "limit", or_dash(readable(figures.limit))),
            (true, "used", or_dash(readable(figures.usage))),
            (true, "target", or_dash(readable(figures.target))),
            (true, "bounds", or_dash(Some(bounds).filter(|bounds| bounds != ".."))),
            (true, "change", or_dash(change)),
        ]);
    }
    let caveat = if row.has_thin_history { ", thin history" } else { "" };
    let summary = Cell(state.tone.style(), format!("{}{caveat}", state.summary));
    columns.extend([(true, "state", summary), (layout.wide, "reason", Cell::from(&state.detail))]);
    columns.into_iter().filter(|(shown, ..)| *shown).map(|(_, title, cell)| (title, cell)).collect()
}

fn item(row: &Row<'_>, state: &State) -> Value {
    let figures = ByResource::from_fn(|resource| {
        let figures = &row.figures[resource];
        let spelt = |amount: Option<Amount>| amount.map(|amount| resource.spell(amount));
        json!({
            "request": spelt(figures.request),
            "limit": spelt(figures.limit),
            "usage": spelt(figures.usage),
            "target": spelt(figures.target),
            "targetIsPodMinimum": figures.is_pod_minimum,
            "lowerBound": spelt(figures.lower),
            "upperBound": spelt(figures.upper),
            "changePercent": figures.change().map(|percent| percent as i64),
        })
    });
    json!({
        "namespace": row.vpa.ns(),
        "name": row.vpa.name(),
        "targetRef": row.vpa.spec.target_ref,
        "mode": row.vpa.mode(),
        "container": row.container,
        "pods": row.pods,
        "cpu": figures.cpu,
        "memory": figures.memory,
        "thinHistory": row.has_thin_history,
        "state": state.summary,
        "reason": state.detail,
    })
}
