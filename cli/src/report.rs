//! `report`: one HTML page about what has been saved, and what is reserved, used and recommended.

mod chart;
mod figures;
mod html;

use std::path::{Path, PathBuf};

use anyhow::Context;
pub use figures::Report;

use crate::connection::Connection;
use crate::page::{Page, notice};
use crate::prices;
use crate::selection::Selection;
use crate::snapshot::Snapshot;

pub const DEFAULT_FILE: &str = "report.html";

/// Writes one HTML page of what has been saved, and of what is reserved, used and recommended
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The file to write; - for standard output
    #[arg(long, value_name = "FILE", default_value = DEFAULT_FILE)]
    out: PathBuf,
    #[command(flatten)]
    prices: prices::Flags,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let snapshot = Snapshot::take_with_warnings(connection, Default::default()).await?;
    let vpas = args.selection.vpas(&snapshot.world, connection)?;
    let is_narrowed = !args.selection.names.is_empty() || args.selection.selector.is_some();
    write(&Report::new(&snapshot, &vpas, is_narrowed, connection.whole_scope(), args.prices.prices()), &args.out, page)
}

/// Writes the page to a file, or to standard output for `-`.
pub fn write(report: &Report<'_>, out: &Path, page: &mut Page) -> anyhow::Result<()> {
    let html = html::page(report);
    if out.as_os_str() == "-" {
        html.lines().for_each(|line| page.line(line));
    } else {
        std::fs::write(out, html).with_context(|| format!("cannot write {}", out.display()))?;
        notice(format_args!("Wrote {}.", out.display()));
    }
    Ok(())
}
