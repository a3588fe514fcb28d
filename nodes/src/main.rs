//! `podfit-nodes` adds nodes for the pods that need room, and removes those that are not needed.
//!
//! Every decision is made by [`podfit_node_groups::plan()`]. This program watches the cluster for it, asks the provider for
//! its groups, stores what must outlast a restart, and makes the calls.

mod actions;
mod autoscaler;
mod flags;
mod metrics;
mod mirror;
mod objects;
mod provider;
mod rival;
mod state;
mod status;

use std::time::Duration;

use podfit_cluster::{Leader, Runtime, Term};

use crate::autoscaler::Autoscaler;
use crate::flags::{Flags, ProviderName};
use crate::mirror::Mirror;
use crate::provider::{ClusterApi, ExternalGrpc, Provider};

fn main() -> std::process::ExitCode {
    podfit_cluster::run(flags::PROGRAM, async |flags: Flags, runtime| {
        let mirror = Mirror::start(&runtime);
        match flags.cloud_provider {
            ProviderName::Clusterapi => serve(ClusterApi::start(&flags, &runtime).await?, mirror, flags, runtime).await,
            ProviderName::Externalgrpc => {
                serve(ExternalGrpc::new(&flags, mirror.clone())?, mirror, flags, runtime).await
            }
        }
    })
}

async fn serve(provider: impl Provider, mirror: Mirror, flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    let leader = Leader::start(&runtime, &flags.election(), flags.dry_run)?;
    let term = Term { pass_interval: flags.scan_interval.max(Duration::from_secs(60)), drain: Duration::from_secs(10) };
    let mut autoscaler = Autoscaler::new(provider, mirror, &flags, &runtime, &leader);
    leader.run_terms(term, async || autoscaler.lead().await, || {}).await?;
    autoscaler.finish().await;
    leader.resign().await;
    Ok(())
}
