//! `get`: a row for each container.

use podfit_api::slim::Owner;
use podfit_api::{Amount, ByResource, Resource};
use podfit_sizing::{Settings, UpdateSettings};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::page::{self, Cell, Data, Page, notice};
use crate::row::{Figures, Row, State, Tone, readable_upper, roughly};
use crate::selection::Selection;
use crate::snapshot::{Snapshot, is_capped_by_nodes};

/// Lists each container's request, usage and target, and what is being done about it
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// wide adds the workload, the mode, limits and the reason for the state
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    /// Print the rows alone, without the header and the totals
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let mut snapshot = Snapshot::take_with_warnings(connection).await?;
    if snapshot.world.vpas().any(|vpa| is_capped_by_nodes(vpa)) {
        snapshot.add_neighbours(connection).await;
    }
    let (settings, update) = (Settings::default(), UpdateSettings::default());
    let vpas = args.selection.vpas(&snapshot.world, connection)?;
    let states: Vec<_> =
        vpas.iter().map(|vpa| State::of(&snapshot, vpa, &snapshot.plan(vpa, &settings, &update))).collect();
    let rows: Vec<_> = (vpas.iter().zip(&states))
        .flat_map(|(vpa, state)| Row::all(&snapshot, vpa).into_iter().map(move |row| (row, state)))
        .collect();
    let total =
        |of: fn(&Figures) -> Amount| ByResource::from_fn(|r| rows.iter().map(|(row, _)| of(&row.figures[r])).sum());
    let (freed, added) = (total(|figures| figures.freed), total(|figures| figures.added));

    if let Some(format @ (Format::Json | Format::Yaml)) = args.output {
        let spelt = |amounts: ByResource<Amount>| ByResource::from_fn(|resource| resource.spell(amounts[resource]));
        let items: Vec<_> = rows.iter().map(|(row, state)| item(row, state)).collect();
        let all = json!({ "items": items, "totals": { "freed": spelt(freed), "added": spelt(added) } });
        return page.data(if format == Format::Json { Data::Json } else { Data::Yaml }, &all);
    }
    if rows.is_empty() {
        let hint = match &args.selection.selector {
            Some(selector) => format!("-l goes by a VPA's own labels, and none has {selector}"),
            None => "`kubectl podfit suggest` prints some".into(),
        };
        notice(format_args!("No VPAs found {}. {hint}.", connection.scope()));
        return Ok(());
    }
    let layout = Layout { wide: args.output == Some(Format::Wide), namespaces: connection.namespace.is_none() };
    let columns: Vec<_> = rows.iter().map(|(row, state)| layout.columns(row, state)).collect();
    let header = columns[0].iter().map(|(title, _)| Cell(page::STRONG, title.to_uppercase())).collect();
    let cells = columns.iter().map(|row| row.iter().map(|(_, cell)| cell.clone()).collect());
    page.table("", &Some(header).filter(|_| !args.no_headers).into_iter().chain(cells).collect::<Vec<_>>());
    if !args.no_headers {
        page.line("");
        page.line(format_args!("Applying every target would free {}, and add {}.", in_words(freed), in_words(added)));
    }
    Ok(())
}

fn in_words(amounts: ByResource<Amount>) -> String {
    let parts = [(Resource::Cpu, "CPU"), (Resource::Memory, "memory")].into_iter();
    let parts = parts.filter(|(resource, _)| amounts[*resource] > Amount::ZERO);
    let parts: Vec<_> = parts.map(|(r, name)| format!("{} of {name}", roughly(r, amounts[r]))).collect();
    if parts.is_empty() { "nothing".into() } else { parts.join(" and ") }
}

struct Layout {
    wide: bool,
    namespaces: bool,
}

impl Layout {
    /// A row's cells, each with its column's title.
    fn columns(&self, row: &Row<'_>, state: &State) -> Vec<(&'static str, Cell)> {
        let or_dash = |text: Option<String>| Cell::from(text.filter(|text| !text.is_empty()).unwrap_or("-".into()));
        let mut columns = vec![
            (self.namespaces, "namespace", row.vpa.ns().into()),
            (true, "name", row.vpa.name().into()),
            (self.wide, "workload", Owner::from(&row.vpa.spec.target_ref).into()),
            (self.wide, "mode", row.vpa.mode().into()),
            (true, "container", or_dash(Some(row.container.into()))),
            (true, "pods", row.pods.into()),
        ];
        for resource in Resource::ALL {
            let figures = &row.figures[resource];
            let readable = |amount: Option<Amount>| amount.map(|amount| resource.readable(amount));
            let bounds = [readable(figures.lower), figures.upper.map(|upper| readable_upper(resource, upper))];
            let bounds = bounds.map(Option::unwrap_or_default).join("..");
            let change =
                figures.change().map(|percent| if percent == 0.0 { "0%".into() } else { format!("{percent:+}%") });
            columns.extend([
                (true, resource.name(), or_dash(readable(figures.request))),
                (self.wide, "limit", or_dash(readable(figures.limit))),
                (true, "used", or_dash(readable(figures.usage))),
                (true, "target", or_dash(readable(figures.target))),
                (true, "bounds", or_dash(Some(bounds).filter(|bounds| bounds != ".."))),
                (true, "change", or_dash(change)),
            ]);
        }
        let (tone, summary, detail) = of_container(row, state);
        let style = match tone {
            Tone::Settled => page::GOOD,
            Tone::Idle => page::PLAIN,
            Tone::Changing => page::NOTABLE,
            Tone::NeedsAttention => page::BAD,
        };
        columns.extend([(true, "state", Cell(style, summary.into())), (self.wide, "reason", detail.into())]);
        columns.into_iter().filter(|(shown, ..)| *shown).map(|(_, title, cell)| (title, cell)).collect()
    }
}

/// The VPA's state, unless this container is no part of it.
fn of_container<'a>(row: &Row<'_>, state: &'a State) -> (Tone, &'a str, &'a str) {
    if row.vpa.policy(row.container).is_off() {
        (Tone::Idle, "not sized", "its container policy has mode Off")
    } else {
        (state.tone, &state.summary, &state.detail)
    }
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
            "lowerBound": spelt(figures.lower),
            "upperBound": spelt(figures.upper),
            "changePercent": figures.change().map(|percent| percent as i64),
        })
    });
    let (_, summary, detail) = of_container(row, state);
    json!({
        "namespace": row.vpa.ns(),
        "name": row.vpa.name(),
        "targetRef": row.vpa.spec.target_ref,
        "mode": row.vpa.mode(),
        "container": row.container,
        "pods": row.pods,
        "cpu": figures.cpu,
        "memory": figures.memory,
        "state": summary,
        "reason": detail,
    })
}
