//! The command line, and which function runs each command.

use clap::{Parser, Subcommand};

use crate::connection::Connection;
use crate::page::Page;
use crate::{doctor, explain, get, kubeconfig, nodes, replay, replay_replicas, report, scan, suggest};

/// Shows what podfit does, and why
#[derive(Parser)]
#[command(name = "kubectl-podfit", bin_name = "kubectl podfit", version, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: kubeconfig::Flags,
}

#[derive(Subcommand)]
enum Command {
    Scan(Box<scan::Args>),
    Get(get::Args),
    Explain(explain::Args),
    Doctor(doctor::Args),
    Suggest(suggest::Args),
    Report(report::Args),
    Nodes(nodes::Args),
    Replay(Box<replay::Args>),
    ReplayReplicas(Box<replay_replicas::Args>),
}

pub async fn run(Cli { command, connection }: Cli, page: &mut Page) -> anyhow::Result<()> {
    let connect = || Connection::open(&connection);
    match command {
        Command::Scan(args) => scan::run(&args, &connect().await?, page).await,
        Command::Get(args) => get::run(&args, &connect().await?, page).await,
        Command::Explain(args) => explain::run(&args, &connect().await?, page).await,
        Command::Doctor(args) => doctor::run(&args, &connect().await?, page).await,
        Command::Suggest(args) => suggest::run(&args, &connect().await?, page).await,
        Command::Report(args) => report::run(&args, &connect().await?, page).await,
        Command::Nodes(args) => nodes::run(&args, &connect().await?, page).await,
        Command::ReplayReplicas(args) => replay_replicas::run(&args, &connection, page).await,
        Command::Replay(args) => {
            replay::run(&args, connection.namespace.as_deref().unwrap_or("default"), &mut std::io::stdout()).await
        }
    }
}
