//! The containers whose CPU use is at their limit, and since when.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Pod};
use podfit_api::{Amount, Resource};

use crate::trial::AtCpuLimit;

/// Use counts as staying at the limit when two samples this far apart show it, and none between them denies it.
const SUSTAINED: Duration = Duration::from_secs(5);
/// Samples that are further apart than this are not one stretch.
const LONGEST_GAP: Duration = Duration::from_secs(180);
/// A container that is throttled in this share of its scheduling periods is at its limit, whatever its average use is.
const THROTTLED: f64 = 0.5;

/// One sample of a container's CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuReading {
    pub at: Timestamp,
    pub used: Amount,
    /// The share of its scheduling periods in which it was throttled, if Prometheus says.
    pub throttled: Option<f64>,
}

/// By pod UID and container name.
#[derive(Clone, Debug, Default)]
pub(super) struct CpuUse(HashMap<(Box<str>, Arc<str>), Stretch>);

#[derive(Clone, Copy, Debug)]
struct Stretch {
    limit: Amount,
    first: Timestamp,
    last: Timestamp,
}

fn key(pod: &Pod, container: &Container) -> (Box<str>, Arc<str>) {
    (pod.meta.uid.clone(), container.name.clone())
}

impl CpuUse {
    pub fn observe(&mut self, pod: &Pod, container: &Container, reading: CpuReading) -> bool {
        let Some(limit) = container.current().limit(Resource::Cpu) else { return false };
        // A start may use all the CPU that it can get. It is judged by how long it takes.
        let has_started = pod.ready_since().is_some_and(|ready| ready <= reading.at);
        let is_at_limit =
            reading.used >= limit.scale(9, 10) || reading.throttled.is_some_and(|share| share >= THROTTLED);
        if !has_started || !is_at_limit {
            if !self.0.is_empty() {
                self.0.remove(&key(pod, container));
            }
            return false;
        }
        let new = Stretch { limit, first: reading.at, last: reading.at };
        let stretch = self.0.entry(key(pod, container)).or_insert(new);
        if stretch.limit != limit || elapsed(stretch.last, reading.at) > LONGEST_GAP {
            *stretch = new;
        }
        stretch.last = reading.at;
        true
    }

    pub fn at_limit(&self, pod: &Pod, container: &Container, now: Timestamp) -> AtCpuLimit {
        let is_current = |stretch: &&Stretch| {
            container.current().limit(Resource::Cpu) == Some(stretch.limit) && elapsed(stretch.last, now) <= LONGEST_GAP
        };
        match self.0.get(&key(pod, container)).filter(is_current) {
            None => AtCpuLimit::No,
            Some(stretch) if elapsed(stretch.first, stretch.last) < SUSTAINED => AtCpuLimit::Once,
            Some(_) => AtCpuLimit::Sustained,
        }
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.0.retain(|_, stretch| elapsed(stretch.last, now) <= LONGEST_GAP);
    }
}
