//! The horizontal autoscaler: one replica engine with two front ends.
//!
//! [`engine`] decides. `autoscaler` feeds it one sync's readings and applies the result, either for a
//! HorizontalPodAutoscaler (`controller`) or for a ScaledObject (`scaled_object`). `triggers` are the sources that
//! ScaledObjects and ScaledJobs (`scaled_job`) read, and `adapter` serves them to other controllers.
//!
//! Every object has a task of its own (`objects`), so a source that hangs delays nothing but the object that reads it.

mod adapter;
mod autoscaler;
mod controller;
mod flags;
mod hpa;
mod instruments;
mod keda;
mod objects;
mod quantity;
mod request;
mod scaled_job;
mod scaled_object;
mod target;
mod triggers;
mod turnstile;
mod worker;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::future::OptionFuture;
use podfit_cluster::Runtime;

use flags::Mode;
pub use flags::{Flags, PROGRAM};
pub use podfit_replicas as engine;
use worker::Worker;

/// Runs the worker until it is told to stop.
pub async fn run(flags: Flags, runtime: Runtime) -> anyhow::Result<()> {
    let worker = Arc::new(Worker::start(flags, runtime)?);
    let (flags, runtime) = (&worker.flags, &worker.runtime);
    let keda =
        (flags.scaled_object_mode != Mode::Off).then(|| (scaled_object::watch(&worker), scaled_job::watch(&worker)));
    if let Some((objects, _)) = keda.as_ref().filter(|_| worker.generates_hpas()) {
        adapter::start(&worker, objects.clone())?;
    }

    let lead = async || {
        tokio::join!(
            OptionFuture::from(flags.hpa_controller.then(|| controller::run(&worker))),
            OptionFuture::from(keda.as_ref().map(|(objects, _)| scaled_object::run(&worker, objects))),
            OptionFuture::from(keda.as_ref().map(|(_, jobs)| scaled_job::run(&worker, jobs))),
            worker.count_passes(),
        )
    };
    let serve = async {
        worker.synced().await;
        loop {
            worker.leader.elected().await;
            // Losing the Lease drops every task with its history, so the next term starts as a restart does.
            tokio::select! { _ = lead() => {}, () = worker.leader.deposed() => {} }
            runtime.health.expect_passes(None);
        }
    };
    tokio::select! { () = serve => {}, () = runtime.shutdown.cancelled() => {} }
    worker.leader.resign().await;
    worker.events.flush().await;
    Ok(())
}

/// Locks a mutex even if a task panicked while holding it: one object's fault must not stop the others.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
