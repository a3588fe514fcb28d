//! A binary's life: read the flags, connect, serve health and metrics, run, and drain on a signal.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use kube::Client;
#[cfg(unix)]
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{self, Common, Program};
use crate::health::Health;
use crate::metrics::Metrics;
use crate::task;

/// What every part of a running binary may use.
#[derive(Clone)]
pub struct Runtime {
    /// Keeps to `--kube-api-qps`. A call has [`crate::client::Limits::DEFAULT`] unless it names others.
    pub client: Client,
    /// The same with no rate limit, for the few calls that must not queue: Leases, and the answer to an OOM kill.
    pub urgent: Client,
    pub health: Health,
    pub metrics: Metrics,
    /// Cancelled by SIGTERM or SIGINT. The binary then finishes what it is doing and returns.
    pub shutdown: CancellationToken,
    /// The namespace that podfit is installed in, from `$NAMESPACE`.
    pub namespace: Option<String>,
    /// This process, as the holder of a Lease.
    pub identity: String,
}

/// The whole of a binary's `main`. `work` runs on the main thread, so it need not be `Send`.
pub fn run<F: clap::Parser + AsRef<Common>>(
    program: Program,
    work: impl AsyncFnOnce(F, Runtime) -> anyhow::Result<()>,
) -> ExitCode {
    let (flags, ignored) = flags::parse::<F>(program);
    start_logging(flags.as_ref().v);
    tracing::info!("{} {} is starting", F::command().get_name(), env!("CARGO_PKG_VERSION"));
    for name in ignored {
        tracing::warn!("--{name} means nothing to podfit and is ignored");
    }

    // The work is light and mostly waiting. Further threads would cost memory: the allocator keeps a heap for each, and
    // a relist on one thread cannot use the room that it frees in another's.
    let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let outcome = threads.context("cannot start threads").and_then(|threads| {
        let outcome = threads.block_on(async {
            let runtime = Runtime::start(flags.as_ref()).await?;
            work(flags, runtime).await
        });
        threads.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Libraries stay at warnings whatever the level: their debugging output has request headers in it.
fn start_logging(verbosity: i32) {
    let ours = if verbosity >= 5 { Level::DEBUG } else { Level::INFO };
    let filter = Targets::new().with_default(Level::WARN).with_target("podfit", ours).with_target("kube_", None);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(filter).init();
}

impl Runtime {
    /// Starts a task that the whole process needs. If it panics, or ends before the shutdown, the process exits. `name`
    /// completes a sentence in the log: "exiting, because the heartbeat panicked".
    pub fn spawn_critical(&self, name: impl Into<String>, task: impl Future<Output = ()> + Send + 'static) {
        let shutdown = self.shutdown.clone();
        task::spawn_critical(name.into(), task, move || shutdown.is_cancelled());
    }

    async fn start(flags: &Common) -> anyhow::Result<Self> {
        let (client, urgent) = crate::client::connect(flags).await?;
        let metrics = Metrics::default();
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "podfit".into());
        let runtime = Self {
            client,
            urgent,
            health: Health::new(&metrics),
            metrics,
            shutdown: on_signal()?,
            namespace: std::env::var("NAMESPACE").ok().filter(|name| !name.is_empty()),
            identity: format!("{host}_{:08x}", rand::random::<u32>()),
        };
        runtime.serve(flags.address).await?;
        Ok(runtime)
    }

    async fn serve(&self, address: SocketAddr) -> anyhow::Result<()> {
        let verdict = |result: Result<(), String>, failure| match result {
            Ok(()) => (StatusCode::OK, "OK".into()),
            Err(reason) => (failure, reason),
        };
        let live = move |State(runtime): State<Self>| async move {
            verdict(runtime.health.liveness(), StatusCode::INTERNAL_SERVER_ERROR)
        };
        let ready = move |State(runtime): State<Self>| async move {
            let draining = runtime.shutdown.is_cancelled().then(|| Err("shutting down".into()));
            verdict(draining.unwrap_or_else(|| runtime.health.readiness()), StatusCode::SERVICE_UNAVAILABLE)
        };
        let routes = Router::new()
            .route("/health-check", get(live))
            .route("/healthz", get(live))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics_page))
            .with_state(self.clone());
        let listener = tokio::net::TcpListener::bind(&*listen_addresses(address)).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; choose another --address"))?;
        self.spawn_critical("the server of health checks", async {
            if let Err(error) = axum::serve(listener, routes).await {
                tracing::error!("cannot serve health checks: {error}");
            }
        });
        Ok(())
    }
}

/// What to try, in order, to listen on `address`. `::` takes both IP families, or IPv4 alone on a kernel without IPv6.
pub fn listen_addresses(address: SocketAddr) -> Vec<SocketAddr> {
    let ipv4 = (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
    [address].into_iter().chain(ipv4).collect()
}

async fn metrics_page(State(runtime): State<Runtime>) -> Result<impl IntoResponse, StatusCode> {
    let page = runtime.metrics.encode().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page))
}

/// One signal asks for a drain, and a second ends the process.
fn on_signal() -> anyhow::Result<CancellationToken> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // The plugin builds this crate for Windows.
    #[cfg(windows)]
    let (mut terminate, mut interrupt) = (tokio::signal::windows::ctrl_close()?, tokio::signal::windows::ctrl_c()?);
    let shutdown = CancellationToken::new();
    let token = shutdown.clone();
    let listen = async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if token.is_cancelled() {
                std::process::exit(1);
            }
            tracing::info!("shutting down");
            token.cancel();
        }
    };
    task::spawn_critical("the listener for signals".into(), listen, || false);
    Ok(shutdown)
}
