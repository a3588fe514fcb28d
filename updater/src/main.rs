//! `podfit-updater` brings running pods to their recommended size.
//!
//! Every decision is [`podfit_sizing::plan`]'s. This binary feeds it: a watch event plans the one VPA that it concerns, and a
//! pass plans them all. Planning never waits. The calls that a plan asks for run beside it, and plan again when they end.

mod calls;
mod flags;
mod inbox;
mod metrics;
mod report;
mod updater;

use podfit_cluster::{Cache, Events, Kind, Leader, Runtime};

use crate::flags::Flags;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::updater::{Context, Updater};

fn main() -> std::process::ExitCode {
    podfit_cluster::run(flags::PROGRAM, serve)
}

async fn serve(mut flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    flags.sizing.gates = flags.features.gates();
    let inbox = Inbox::default();
    let kinds = Kind::all().filter(|kind| *kind != Kind::Namespace);
    let context = Context {
        leader: Leader::start(&runtime, &flags.election, flags.dry_run)?,
        cache: Cache::start(&runtime, &flags.scope, kinds, inbox.observer())?,
        events: Events::start(&runtime.client, "vpa-updater", flags.dry_run),
        metrics: Metrics::new(&runtime.metrics),
        inbox,
        flags,
        runtime,
    };
    let Context { runtime, leader, cache, flags, .. } = &context;
    let elected = async || {
        cache.synced().await;
        leader.elected().await;
    };
    while runtime.shutdown.run_until_cancelled(elected()).await.is_some() {
        runtime.health.expect_passes(Some(flags.updater_interval));
        Updater::new(&context).lead().await;
        runtime.health.expect_passes(None);
        context.inbox.close();
        if runtime.shutdown.is_cancelled() {
            break;
        }
    }
    context.events.flush().await;
    leader.resign().await;
    Ok(())
}
