//! The pods whose latest change the world does not show yet, or whose latest call failed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Pod;

use crate::plan::step::Step;

/// How long a call whose result is not known is taken to have worked.
pub(crate) const UNKNOWN_RESULT: Duration = Duration::from_secs(30);
/// How long a change that the API server has accepted is remembered, if it stops a container and if it does not.
const DISRUPTION_MEMORY: Duration = Duration::from_secs(6 * 3600);
const CHANGE_MEMORY: Duration = Duration::from_secs(3600);
/// The longest wait before a call that keeps failing is made again, and the same for an urgent one.
const LONGEST_RETRY: Duration = Duration::from_secs(5 * 60);
const LONGEST_URGENT_RETRY: Duration = Duration::from_secs(30);

/// All by pod UID.
#[derive(Clone, Debug, Default)]
pub(super) struct InFlight {
    awaited: HashMap<Box<str>, Awaited>,
    retries: HashMap<Box<str>, Retry>,
    resizes: HashMap<Box<str>, Resize>,
}

#[derive(Clone, Debug)]
struct Awaited {
    since: Timestamp,
    until: Timestamp,
    disrupts: bool,
    expected: Expected,
}

/// What the world will show once it has caught up.
#[derive(Clone, Debug)]
enum Expected {
    Leaving,
    Spec(u64),
    /// Another resource version than this one.
    AnyChange(Box<str>),
    /// This resource version, or a later one.
    Version(u64),
    /// The call failed, so nothing will show. Only an OOM kill after this one ends the wait early.
    Nothing {
        last_kill: Option<Timestamp>,
    },
}

/// Calls that have failed in a row.
#[derive(Clone, Copy, Debug)]
struct Retry {
    first: Timestamp,
    last: Timestamp,
    wait: Duration,
}

/// A resize that the API server accepted.
#[derive(Clone, Debug)]
struct Resize {
    at: Timestamp,
    until: Timestamp,
    version: u64,
    spec_before: u64,
}

impl InFlight {
    pub fn begin(&mut self, pod: &Pod, step: &Step, now: Timestamp) {
        let expected = match step {
            Step::Evict { .. } => Expected::Leaving,
            Step::Resize { resources, .. } => {
                self.resizes.remove(&pod.meta.uid);
                Expected::Spec(hash(resources.iter()))
            }
            Step::Mark(_) => Expected::AnyChange(pod.meta.resource_version.clone()),
            Step::Settled | Step::InProgress | Step::Hold(_) => return,
        };
        let awaited = Awaited { since: now, until: after(now, UNKNOWN_RESULT), disrupts: step.disrupts(), expected };
        self.awaited.insert(pod.meta.uid.clone(), awaited);
    }

    /// The change will certainly show, so it is waited for however silent the watch is.
    pub fn succeeded(&mut self, pod: &Pod) {
        self.retries.remove(&pod.meta.uid);
        if let Some(awaited) = self.awaited.get_mut(&pod.meta.uid)
            && matches!(awaited.expected, Expected::Leaving)
        {
            awaited.until = after(awaited.since, DISRUPTION_MEMORY);
        }
    }

    pub fn written(&mut self, pod: &Pod, step: &Step, version: &str, now: Timestamp) {
        let (Some(awaited), Ok(version)) = (self.awaited.get_mut(&pod.meta.uid), version.parse()) else { return };
        awaited.expected = Expected::Version(version);
        awaited.until = after(now, if step.disrupts() { DISRUPTION_MEMORY } else { CHANGE_MEMORY });
        if matches!(step, Step::Resize { .. }) {
            let resize = Resize { at: now, until: awaited.until, version, spec_before: spec_hash(pod) };
            self.resizes.insert(pod.meta.uid.clone(), resize);
        }
    }

    pub fn failed(&mut self, pod: &Pod, step: &Step, least: Duration, now: Timestamp) -> Duration {
        let earlier = self.retries.get(&pod.meta.uid).copied();
        let doubled = earlier.map_or(Duration::ZERO, |retry| retry.wait * 2);
        let wait = least.max(doubled).min(if step.is_urgent() { LONGEST_URGENT_RETRY } else { LONGEST_RETRY });
        self.retries
            .insert(pod.meta.uid.clone(), Retry { first: earlier.map_or(now, |retry| retry.first), last: now, wait });
        let expected = Expected::Nothing { last_kill: last_kill(pod) };
        self.awaited
            .insert(pod.meta.uid.clone(), Awaited { since: now, until: after(now, wait), disrupts: false, expected });
        wait
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.awaited.retain(|_, awaited| (awaited.since..awaited.until).contains(&now));
        self.retries.retain(|_, retry| elapsed(retry.last, now) < 2 * LONGEST_RETRY);
        self.resizes.retain(|_, resize| (resize.at..resize.until).contains(&now));
    }

    pub fn is_awaiting(&self, pod: &Pod, now: Timestamp) -> bool {
        self.awaiting(pod, now).is_some()
    }

    pub fn is_disrupted(&self, pod: &Pod, now: Timestamp) -> bool {
        self.awaiting(pod, now).is_some_and(|awaited| awaited.disrupts)
    }

    pub fn failing_since(&self, pod: &Pod) -> Option<Timestamp> {
        self.retries.get(&pod.meta.uid).map(|retry| retry.first)
    }

    pub fn reverted_resize(&self, pod: &Pod) -> Option<Timestamp> {
        let resize = self.resizes.get(&pod.meta.uid)?;
        (has_reached(pod, resize.version) && spec_hash(pod) == resize.spec_before).then_some(resize.at)
    }

    fn awaiting(&self, pod: &Pod, now: Timestamp) -> Option<&Awaited> {
        self.awaited.get(&pod.meta.uid).filter(|awaited| now < awaited.until).filter(|awaited| {
            match &awaited.expected {
                Expected::Leaving => pod.is_live(),
                Expected::Spec(spec) => spec_hash(pod) != *spec,
                Expected::AnyChange(version) => pod.meta.resource_version == *version,
                Expected::Version(version) => !has_reached(pod, *version),
                Expected::Nothing { last_kill: known } => last_kill(pod) == *known,
            }
        })
    }
}

/// The resource versions of one object are numbers that only grow.
fn has_reached(pod: &Pod, version: u64) -> bool {
    pod.meta.resource_version.parse::<u64>().is_ok_and(|own| own >= version)
}

fn spec_hash(pod: &Pod) -> u64 {
    hash(pod.containers.iter().map(|container| &container.spec))
}

fn hash<'a>(resources: impl Iterator<Item = &'a Resources>) -> u64 {
    let mut hasher = DefaultHasher::new();
    resources.for_each(|resources| (resources.requests, resources.limits).hash(&mut hasher));
    hasher.finish()
}

fn last_kill(pod: &Pod) -> Option<Timestamp> {
    pod.long_running().filter_map(|container| Some(container.oom_kill.as_ref()?.at)).max()
}
