//! The horizontal autoscaler: one replica engine with two front ends.
//!
//! [`engine`] decides. `autoscaler` feeds it one sync's readings and applies the result, either for a
//! HorizontalPodAutoscaler (`controller`) or for a ScaledObject (`scaled_object`). `triggers` are the sources that
//! ScaledObjects and ScaledJobs (`scaled_job`) read, and `adapter` serves them to other controllers. `forecaster` adds
//! a proposal from an autoscaler's own history.
//!
//! Every object has a task of its own (`objects`), so a source that hangs delays nothing but the object that reads it.
//! Where tasks share something, namespaces take turns (`fair_queue`).

mod actor;
mod adapter;
mod autoscaler;
mod controller;
mod fair_queue;
mod flags;
mod forecaster;
mod hpa;
mod instruments;
mod keda;
mod locks;
mod objects;
mod progress;
mod quantity;
mod readers;
mod request;
mod scaled_job;
mod scaled_object;
mod schedule;
mod soft_limit;
mod status_writer;
mod target;
mod triggers;
mod worker;

use std::sync::Arc;

use futures::future::OptionFuture;
use podfit_cluster::{Runtime, Term};

use flags::Mode;
pub use flags::{Flags, PROGRAM};
pub use podfit_replicas as engine;
pub use target::watched_kinds;
use worker::Worker;

/// Runs the worker until it is told to stop.
pub async fn run(flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    let worker = Arc::new(Worker::start(flags, runtime)?);
    let flags = &worker.flags;
    let keda =
        (flags.scaled_object_mode != Mode::Off).then(|| (scaled_object::watch(&worker), scaled_job::watch(&worker)));
    if let Some((objects, _)) = &keda
        && worker.generates_hpas()
    {
        adapter::start(&worker, objects.clone())?;
    }

    // Losing the Lease drops every task with its history, so the next term starts as a restart does.
    let lead = async || {
        tokio::join!(
            OptionFuture::from(flags.hpa_controller.then(|| controller::run(&worker))),
            OptionFuture::from(keda.as_ref().map(|(objects, _)| scaled_object::run(&worker, objects))),
            OptionFuture::from(keda.as_ref().map(|(_, jobs)| scaled_job::run(&worker, jobs))),
            worker.count_passes(),
        );
    };
    worker.runtime.shutdown.run_until_cancelled(worker.synced()).await;
    let term = Term { pass_interval: flags.period, drain: std::time::Duration::ZERO };
    let outcome = worker.leader.run_terms(term, lead, || {}).await;
    worker.leader.resign().await;
    worker.events.flush().await;
    outcome
}
