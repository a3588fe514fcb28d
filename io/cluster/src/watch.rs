//! Lists and watches that hand over each object's JSON as it comes, so that no page or relist is held twice and one
//! unreadable object never fails the rest.

mod event;
mod raw;
mod source;
mod watcher;

use tokio::sync::watch;

pub use self::event::{Event, Listed, Stale};
pub use self::raw::Raw;
pub use self::source::Source;
use self::watcher::{Timing, Watcher};
use crate::runtime::Runtime;

/// Whether a binary can work without a watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The binary is not ready until the first list is complete, nor while RBAC forbids the watch.
    Required,
    /// The watch has no effect on readiness.
    Optional,
}

/// Tells whether a running watch is current.
#[derive(Clone)]
pub struct Watch(watch::Receiver<Result<(), Stale>>);

impl Watch {
    pub fn check(&self) -> Result<(), Stale> {
        self.0.borrow().clone()
    }

    pub fn is_current(&self) -> bool {
        self.0.borrow().is_ok()
    }

    /// Waits until the first list is complete.
    pub async fn listed(&self) {
        self.wait_until(|stale| stale.listed).await;
    }

    /// Waits until the first list is complete or has failed.
    pub async fn tried(&self) {
        self.wait_until(|stale| stale.listed || stale.cause.is_some()).await;
    }

    async fn wait_until(&self, is_enough: impl Fn(&Stale) -> bool) {
        // The sender lives as long as the process.
        let _ = self.0.clone().wait_for(|freshness| freshness.as_ref().err().is_none_or(&is_enough)).await;
    }
}

impl Source {
    /// Watches for as long as the process lives. If `handle` panics on an object, only that object is left out.
    pub fn start(self, runtime: &Runtime, need: Need, handle: impl FnMut(Event<'_>) + Send + 'static) -> Watch {
        let timing = Timing::of(&self);
        self.start_with(runtime, need, timing, Box::new(handle))
    }

    /// The same as [`Self::start`], for a required kind whose freshness no decision depends on.
    pub fn watch(self, runtime: &Runtime, handle: impl FnMut(Event<'_>) + Send + 'static) {
        self.start(runtime, Need::Required, handle);
    }

    fn start_with(self, runtime: &Runtime, need: Need, timing: Timing, handle: watcher::Handler) -> Watch {
        let plural = self.resource.plural.clone();
        let gate = (need == Need::Required).then(|| runtime.health.gate(format!("listing {plural}")));
        let (watcher, freshness) = Watcher::new(self, runtime, gate, timing, handle);
        runtime.spawn_critical(format!("the watch of {plural}"), watcher.run());
        Watch(freshness)
    }
}

#[cfg(test)]
mod tests;
