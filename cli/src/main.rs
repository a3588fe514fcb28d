//! `kubectl podfit`: what podfit does, and why.
//!
//! A command takes a [`snapshot::Snapshot`] of the cluster with a few lists, and works out the rest with the controllers'
//! own functions. It writes nothing to the cluster, and never calls a component.

mod checkpoints;
mod complete;
mod connection;
mod distribution;
mod doctor;
mod explain;
mod get;
mod page;
mod replay;
mod report;
mod row;
mod selection;
mod snapshot;
mod suggest;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::connection::Connection;
use crate::page::Page;

/// Shows what podfit does, and why
#[derive(Parser)]
#[command(name = "kubectl-podfit", bin_name = "kubectl podfit", version, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: connection::Flags,
}

#[derive(Subcommand)]
enum Command {
    Get(get::Args),
    Explain(explain::Args),
    Doctor(doctor::Args),
    Suggest(suggest::Args),
    Report(report::Args),
    Replay(Box<replay::Args>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Some(words) = complete::words() {
        complete::print(&words).await;
        return ExitCode::SUCCESS;
    }
    let mut page = Page::default();
    let outcome = run(Cli::parse(), &mut page).await;
    let written = anstream::stdout().write_all(page.text().as_bytes());
    match outcome.and(written.map_err(Into::into)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            page::notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(Cli { command, connection }: Cli, page: &mut Page) -> anyhow::Result<()> {
    let connect = || Connection::open(&connection);
    match command {
        Command::Get(args) => get::run(&args, &connect().await?, page).await,
        Command::Explain(args) => explain::run(&args, &connect().await?, page).await,
        Command::Doctor(args) => doctor::run(&args, &connect().await?, page).await,
        Command::Suggest(args) => suggest::run(&args, &connect().await?, page).await,
        Command::Report(args) => report::run(&args, &connect().await?, page).await,
        Command::Replay(args) => {
            replay::run(&args, connection.namespace.as_deref().unwrap_or("default"), &mut std::io::stdout()).await
        }
    }
}
