//! The ScaledObject front end.
//!
//! Polling moves a workload from and to zero (`activity`), and so does a trigger's server (`push`). Between one replica
//! and the maximum the replica engine moves it, on the object's `signal`s and its `forecast`: through a `generated` HPA,
//! or in direct mode within the object's own `task`.

mod activity;
mod entry;
mod forecast;
mod generated;
mod plan;
mod push;
mod signal;
mod status;
mod task;

use std::sync::Arc;

use podfit_api::keda::ScaledObject;
use podfit_cluster::watch::{Need, Raw, Source};

use crate::objects::Objects;
use crate::worker::Worker;
pub use entry::Entry;

/// Watches ScaledObjects.
pub fn watch(worker: &Worker) -> Arc<Objects<Entry>> {
    let (scope, keyring) = (worker.flags.scope.clone(), worker.keyring.clone());
    let source = Source { optional: true, ..Source::of::<ScaledObject>(scope.only()) };
    let read = move |raw: &Raw, kept: Option<&Entry>| Ok(Entry::new(raw.parse()?, kept, &keyring));
    Objects::watch(&worker.runtime, source, Need::Required, scope, read)
}

/// Acts on every ScaledObject, until it is dropped.
pub async fn run(worker: &Arc<Worker>, objects: &Arc<Objects<Entry>>) {
    let (shared, all) = (worker.clone(), objects.clone());
    objects.supervise(&worker.progress, move |handle| task::follow(shared.clone(), all.clone(), handle)).await;
}

#[cfg(test)]
mod tests;
