//! What is remembered about one VPA, and how readings and kills get into it. Nothing here does I/O.

mod checkpoint;

use std::collections::HashSet;

use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{ByResource, Resource};
use podfit_model::{History, Kill, MINUTE, PodKey, Sample, Seconds, UnixTime, adaptive};

pub use self::checkpoint::{Checkpointed, Urgency};
use crate::subject::Subject;

/// A reading dated further ahead counts as one of the present, or its node's pods would outweigh all the others.
const CLOCK_SKEW: Seconds = 10 * MINUTE;

/// A VPA's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(vpa: &Vpa) -> Self {
        Self::new(vpa.ns(), vpa.name())
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The histories of one VPA.
#[derive(Debug, Default)]
pub struct Record {
    /// Sorted by name.
    pub containers: Vec<Tracked>,
    /// Whether its checkpoints have been read since this replica began to serve it. Until then it is left alone.
    pub loaded: bool,
    pub past: Past,
    /// Whether the store lacks some of this.
    pub unsaved: bool,
}

/// One container name under a VPA.
#[derive(Debug)]
pub struct Tracked {
    pub name: Box<str>,
    pub history: History,
    /// What its checkpoint holds, if it has one.
    pub checkpointed: Option<Checkpointed>,
    /// How many kills this process has counted.
    kills: u32,
}

/// How things stand with the history that Prometheus has from before the first sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Past {
    /// It has been loaded, or is not wanted.
    #[default]
    Settled,
    Awaited,
    /// The last try failed with this message.
    Failing(String),
}

impl Record {
    pub fn get(&self, container: &str) -> Option<&History> {
        self.containers.iter().find(|tracked| *tracked.name == *container).map(|tracked| &tracked.history)
    }

    /// The container's entry, which is made if need be.
    pub fn entry(&mut self, container: &str) -> &mut Tracked {
        let index =
            self.containers.binary_search_by(|tracked| (*tracked.name).cmp(container)).unwrap_or_else(|index| {
                self.containers.reserve_exact(1);
                self.containers.insert(
                    index,
                    Tracked { name: container.into(), history: History::default(), checkpointed: None, kills: 0 },
                );
                index
            });
        &mut self.containers[index]
    }

    /// The time of the earliest sample.
    pub fn first_sample(&self) -> Option<UnixTime> {
        self.containers.iter().filter_map(|tracked| tracked.history.span()).map(|span| span.first).min()
    }

    /// Counts one round of readings, which `read` gives by pod and container, and tells `counted` of the new ones.
    pub fn sample(
        &mut self,
        subject: &Subject,
        now: UnixTime,
        read: impl Fn(&Pod, &str) -> Option<Sample>,
        mut counted: impl FnMut(&str, &[Sample]),
    ) {
        let names: Vec<Box<str>> = subject.containers(self).into_iter().map(Into::into).collect();
        let mut sampled = Vec::new();
        for name in names {
            let settings = subject.settings(&name, self);
            let running = subject.pods.iter().filter(|pod| pod.container(&name).is_some() && !pod.is_finished());
            let (mut totals, mut fresh) = (ByResource::<Option<i64>>::default(), Vec::new());
            // This machine's clock may have stepped back, so the latest sample vouches for the time too.
            let present = self.get(&name).and_then(History::span).map_or(now, |span| span.last.max(now));
            for (pod, reading) in running.filter_map(|pod| Some((pod, read(pod, &name)?))) {
                let sample =
                    if reading.at > present + CLOCK_SKEW { Sample { at: present, ..reading } } else { reading };
                if self.entry(&name).history.add_sample(PodKey::of(&pod.meta.name), sample, &settings) {
                    fresh.push(reading);
                }
                totals =
                    ByResource::from_fn(|r| totals[r].into_iter().chain(reading.usage[r]).reduce(i64::saturating_add));
            }
            if fresh.is_empty() {
                continue;
            }
            counted(&name, &fresh);
            for resource in Resource::ALL {
                let scaled_on = subject.scaler.and_then(|scaler| scaler.utilization_of(resource, &name));
                if let Some(total) = scaled_on.and(totals[resource]) {
                    self.entry(&name).history.add_total(resource, total, now, &settings);
                }
            }
            self.unsaved = true;
            sampled.push((name, settings));
        }
        // A container that is Off must not spend the workload's changes.
        let followed = self.containers.iter_mut().filter(|tracked| !subject.vpa.policy(&tracked.name).is_off());
        let with_settings = followed.filter_map(|Tracked { name, history, .. }| {
            Some((history, &sampled.iter().find(|(sampled, _)| sampled == name)?.1))
        });
        adaptive::follow(&mut with_settings.collect::<Vec<_>>(), now);
    }

    /// Counts a kill, unless it has been counted or no longer matters. Returns whether it was counted.
    pub fn add_kill(&mut self, subject: &Subject, pod: &str, container: &str, kill: Kill, now: UnixTime) -> bool {
        let settings = subject.settings(container, self);
        let counted = (now - kill.at).abs() < settings.memory_span()
            && self.entry(container).history.add_kill(PodKey::of(pod), kill, &settings);
        if counted {
            self.entry(container).kills += 1;
            self.unsaved = true;
        }
        counted
    }

    /// Catches up with the cluster: counts the kills that pods show and tells `killed` of the new ones, notes the number
    /// of nodes, and forgets pods that are gone and containers that have been gone for the memory span.
    pub fn review(&mut self, subject: &Subject, now: UnixTime, mut killed: impl FnMut(&Pod, &str, Kill)) {
        for pod in &subject.pods {
            for (container, kill) in subject.kills_in(pod) {
                if self.add_kill(subject, &pod.meta.name, container, kill, now) {
                    killed(pod, container, kill);
                }
            }
        }
        for Tracked { name, history, .. } in &mut self.containers {
            if Resource::ALL.iter().any(|resource| subject.tuning.by_nodes[*resource].get(name).is_some()) {
                history.count_nodes(subject.nodes);
            }
        }
        if subject.pods.is_empty() {
            return;
        }
        let pods: HashSet<_> = subject.pods.iter().map(|pod| PodKey::of(&pod.meta.name)).collect();
        let before = self.containers.len();
        self.containers.retain_mut(|Tracked { name, history, .. }| {
            history.retain_pods(|pod| pods.contains(&pod));
            let span = || subject.flags.settings_for(subject.vpa, &subject.tuning, name).memory_span();
            subject.pods.iter().any(|pod| pod.container(name).is_some())
                || history.updated().is_some_and(|updated| now - updated < span())
        });
        self.unsaved |= self.containers.len() != before;
    }
}
