//! `kubectl podfit`: what podfit does, and why.
//!
//! A command takes a [`snapshot::Snapshot`] of the cluster with a few list calls, and works out the rest with the controllers'
//! own functions. It writes nothing to the cluster, and never calls a component.

mod command;
mod complete;
mod connection;
mod distribution;
mod doctor;
mod explain;
mod finding;
mod get;
mod health;
mod histories;
mod horizontal;
mod input;
mod kubeconfig;
mod new_pod;
mod nodes;
mod overview;
mod page;
mod parallel;
mod patches;
mod plot;
mod prices;
mod reference;
mod replay;
mod replay_replicas;
mod report;
mod results;
mod row;
mod scan;
mod selection;
mod snapshot;
mod state;
mod suggest;
mod trials;
mod units;
mod updater;
mod workloads;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::command::Cli;
use crate::page::Page;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if let Some(words) = complete::words() {
        complete::print(&words).await;
        return ExitCode::SUCCESS;
    }
    let mut page = Page::default();
    let outcome = command::run(Cli::parse(), &mut page).await;
    let written = anstream::stdout().write_all(page.text().as_bytes());
    match outcome.and(written.map_err(Into::into)) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has closed the pipe. That is not an error.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            page::notice(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
