//! What a plan needs to know beyond the world.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Amount;
use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Pod};

use super::shared::SharedState;

/// A usage sample older than this says nothing about now.
const FRESH: Duration = Duration::from_secs(180);

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Timestamp,
    /// What the plans of all VPAs share.
    pub fleet: &'a SharedState,
    /// The latest samples, by pod name.
    pub usage: &'a HashMap<String, Sample>,
    /// Why new pods might not be sized, if that is so.
    pub webhook_fault: Option<&'a str>,
    /// The minor version of Kubernetes 1.x.
    pub kubernetes_minor: u32,
}

/// A pod's memory use.
#[derive(Clone, Debug)]
pub struct Sample {
    pub at: Timestamp,
    pub memory_by_container: Vec<(String, Amount)>,
}

impl Facts<'_> {
    /// A container's memory use, if it was sampled lately and in its present run.
    pub(super) fn memory_use(&self, pod: &Pod, container: &Container) -> Option<Amount> {
        let sample = self.usage.get(&*pod.meta.name)?;
        let age = elapsed(sample.at, self.now).max(elapsed(self.now, sample.at));
        let memory = sample.memory_by_container.iter().find(|(name, _)| **name == *container.name)?.1;
        (age <= FRESH && container.running_since? <= sample.at && memory > Amount::ZERO).then_some(memory)
    }
}
