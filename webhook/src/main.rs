//! podfit-webhook: sizes pods as they are created, and validates VerticalPodAutoscalers.
//!
//! Four things run side by side: the watches that fill the cache; the server, which answers from that cache alone; the
//! keeper of the certificate and the registration; and the heartbeat that tells the updater that all of this works.

mod admission;
mod bodies;
mod flags;
mod heartbeat;
mod registration;
mod server;
mod tls;

use std::net::TcpListener;
use std::process::ExitCode;

use anyhow::Context;
use podfit_certs::Keeper;
use podfit_cluster::{Cache, Kind, Kinds, PodMemory, Runtime};

use crate::admission::Admission;
use crate::flags::Flags;
use crate::heartbeat::Heartbeat;
use crate::registration::Endpoint;

fn main() -> ExitCode {
    podfit_cluster::run(flags::PROGRAM, serve)
}

/// Without the required kinds, a patch could make a pod inadmissible. Horizontal autoscalers only refine a size, so the
/// webhook goes on with what it last knew of them.
fn watched_kinds() -> Kinds {
    let limits = [Kind::Namespace, Kind::LimitRange, Kind::Quota, Kind::Node];
    Kinds {
        required: Kind::pods_and_owners().chain([Kind::Vpa]).chain(limits).collect(),
        optional: vec![Kind::Hpa, Kind::ScaledObject],
        pod_memory: PodMemory::Footprint,
    }
}

async fn serve(flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    let namespace = runtime.namespace.as_deref().unwrap_or("kube-system");
    let endpoint = Endpoint::new(&flags.registration, namespace)?;
    let registration = flags.registration.register_webhook;
    let registration = registration.then(|| registration::new(&runtime, &flags.registration, &flags.scope, &endpoint));
    let keeper = Keeper::new(tls::source(&flags, &runtime, namespace, &endpoint), registration);
    let config = tls::config(&flags.tls, keeper.resolver())?;
    let address = std::net::SocketAddr::new(flags.bind_address, flags.port);
    let listener = TcpListener::bind(&*podfit_cluster::listen_addresses(address));
    let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --port"))?;

    let report = tls::reporter(&runtime);
    let cache = Cache::watch_with_offer(&runtime, &flags.scope, watched_kinds(), |_, _| {})?;
    let keeping = keeper.run(flags.lease.status_lease_update_interval, report);
    runtime.spawn_critical("the keeper of the certificate", async { match keeping.await {} });
    let heartbeat = Heartbeat::new(&runtime, &flags, namespace, cache.clone());
    runtime.spawn_critical("the heartbeat", heartbeat.run(runtime.shutdown.clone()));

    let admission = Admission { cache, settings: flags.sizing(), scope: flags.scope };
    let routes = server::routes(admission, &runtime.metrics);
    podfit_certs::serve(listener, config, routes, runtime.shutdown.cancelled_owned()).await.context("the server failed")
}
