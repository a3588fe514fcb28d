//! `kubectl podfit`.

mod replay;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Shows what podfit does, and why
#[derive(Parser)]
#[command(name = "kubectl-podfit", bin_name = "kubectl podfit", version)]
struct Cli {
    /// The namespace
    #[arg(short, long, global = true, value_name = "NAME", default_value = "default")]
    namespace: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Replay(Box<replay::Args>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match &cli.command {
        Command::Replay(args) => replay::run(args, &cli.namespace, &mut std::io::stdout()).await,
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
