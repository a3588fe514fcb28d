//! `get`: each container's figures and state, and what the VPAs have saved.

use crate::connection::Connection;
use crate::overview::{Layout, Overview};
use crate::page::{Data, Page, notice};
use crate::prices;
use crate::results::Results;
use crate::selection::Selection;
use crate::snapshot::Snapshot;
use crate::state::State;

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
    let mut snapshot = Snapshot::take_with_warnings(connection, &[]).await?;
    if args.selection.vpas(&snapshot.world, connection)?.iter().any(|vpa| snapshot.needs_scheduling_data(vpa)) {
        snapshot.add_scheduling_data(connection).await;
    }
    let vpas = args.selection.vpas(&snapshot.world, connection)?;
    let overview = Overview::new(&snapshot, &vpas, |vpa| State::of(&snapshot, vpa, &snapshot.plan(vpa)));
    let results = Results::of(&snapshot, &vpas, args.prices.prices());

    if let Some(format @ (Format::Json | Format::Yaml)) = args.output {
        return page.data(if format == Format::Json { Data::Json } else { Data::Yaml }, &overview.json(&results));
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
    Ok(())
}
