//! `get`: each container's figures and state, and what the VPAs have saved.

use crate::connection::Connection;
use crate::horizontal::Autoscalers;
use crate::overview::{Layout, Overview};
use crate::page::{Data, Page, notice};
use crate::prices;
use crate::results::Results;
use crate::selection::Selection;
use crate::snapshot::{Options, Snapshot};
use crate::state::State;

/// Lists each container's request, usage and target, and what is being done about it; then the horizontal autoscalers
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
    /// List what each workload and namespace saves instead, and what that cost in disruptions
    #[arg(long)]
    savings: bool,
    #[command(flatten)]
    prices: prices::Flags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let autoscalers = Autoscalers::list(connection).await;
    let horizontal = autoscalers.selected(&args.selection.names, args.selection.selector.as_ref());
    let options = Options { vpas_are_optional: !horizontal.is_empty(), ..Options::default() };
    let mut snapshot = Snapshot::take_with_warnings(connection, options).await?;
    let vpas = args.selection.vpas_beside(&autoscalers, &snapshot.world, connection)?;
    if vpas.iter().any(|vpa| snapshot.needs_scheduling_data(vpa)) {
        snapshot.add_scheduling_data(connection).await;
    }
    let vpas = args.selection.vpas_beside(&autoscalers, &snapshot.world, connection)?;
    let overview = Overview::new(&snapshot, &vpas, |vpa| State::of(&snapshot, vpa, &snapshot.plan(vpa)));
    let results = Results::of(&snapshot, &vpas, args.prices.prices());

    if let Some(format @ (Format::Json | Format::Yaml)) = args.output {
        let mut data = serde_json::to_value(overview.json(&results))?;
        if !horizontal.is_empty() {
            data["autoscalers"] = serde_json::to_value(&horizontal)?;
        }
        return page.data(if format == Format::Json { Data::Json } else { Data::Yaml }, &data);
    }
    let rows: Vec<_> = horizontal.iter().map(|summary| summary.row(connection.namespace.is_none())).collect();
    // A program that reads the rows without headers expects only those of VPAs, unless it has named something else.
    if vpas.is_empty() && !rows.is_empty() && (!args.no_headers || !args.selection.names.is_empty()) {
        page.titled_table(rows, !args.no_headers);
        return Ok(());
    }
    if vpas.is_empty() {
        let hint = match &args.selection.selector {
            Some(selector) => format!("-l selects by the labels of the VPAs themselves, and none has {selector}"),
            None => "`kubectl podfit suggest` prints some".into(),
        };
        notice(format_args!("No VPAs found {}. {hint}.", connection.scope()));
        return Ok(());
    }
    let headers = !args.no_headers;
    if args.savings {
        results.write_table(page, headers);
    } else {
        let wide = args.output == Some(Format::Wide);
        overview.write(page, Layout { wide, namespaces: connection.namespace.is_none(), headers });
    }
    if headers && (args.savings || results.has_changes() || results.prices.is_some()) {
        page.line("");
        results.write_summary(page);
    }
    if headers && !args.savings && !rows.is_empty() {
        page.line("");
        page.titled_table(rows, true);
    }
    Ok(())
}
