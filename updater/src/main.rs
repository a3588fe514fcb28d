//! `podfit-updater` brings running pods to their recommended size.
//!
//! Every decision is made by [`podfit_sizing::updater`]. This program watches the cluster for it, makes the calls that it
//! asks for, and reports what happens.

mod calls;
mod context;
mod flags;
mod inbox;
mod metrics;
mod report;
mod term;
mod throttling;

use std::time::Duration;

use podfit_cluster::{Runtime, Term};

use crate::context::Context;
use crate::flags::Flags;

fn main() -> std::process::ExitCode {
    podfit_cluster::run(flags::PROGRAM, serve)
}

async fn serve(flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    let context = Context::start(flags, runtime)?;
    let Context { runtime, leader, cache, flags, .. } = &context;
    runtime.shutdown.run_until_cancelled(cache.synced()).await;
    let end_term = || {
        context.inbox.close();
        context.metrics.census(std::iter::empty());
    };
    let term = Term { pass_interval: flags.updater_interval, drain: Duration::from_secs(10) };
    leader.run_terms(term, async || term::lead(&context).await, end_term).await?;
    context.events.flush().await;
    leader.resign().await;
    Ok(())
}
