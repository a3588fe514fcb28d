//! How readings and OOM kills get into a record.

use std::collections::HashSet;

use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resource};
use podfit_model::{History, Kill, MINUTE, PodKey, Sample, Seconds, UnixTime, adaptive, scale};

use crate::record::{Record, Tracked};
use crate::view::VpaView;

/// A reading dated further ahead counts as one of the present, or its node's pods would outweigh all the others.
const CLOCK_SKEW: Seconds = 10 * MINUTE;

impl Record {
    /// Counts one round of readings, which `read` gives by pod and container, and tells `counted` of the new ones.
    pub fn sample(
        &mut self,
        view: &VpaView,
        now: UnixTime,
        read: impl Fn(&Pod, &str) -> Option<Sample>,
        mut counted: impl FnMut(&str, &[Sample]),
    ) {
        let names: Vec<Box<str>> = view.containers(self).into_iter().map(Into::into).collect();
        let mut sampled = Vec::new();
        for name in names {
            let settings = view.settings(&name, self);
            let running = view.pods.iter().filter(|pod| pod.container(&name).is_some() && !pod.is_finished());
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
                let scaled_on = view.scaler.and_then(|scaler| scaler.utilization_of(resource, &name));
                if let Some(total) = scaled_on.and(totals[resource]) {
                    self.entry(&name).history.add_total(resource, total, now, &settings);
                }
            }
            self.unsaved = true;
            sampled.push((name, settings));
        }
        // A container that is Off must not spend the workload's changes.
        let followed = self.containers.iter_mut().filter(|tracked| !view.vpa.policy(&tracked.name).is_off());
        let with_settings = followed.filter_map(|Tracked { name, history, .. }| {
            Some((history, &sampled.iter().find(|(sampled, _)| sampled == name)?.1))
        });
        adaptive::follow(&mut with_settings.collect::<Vec<_>>(), now);
    }

    /// Counts a kill, unless it has been counted or no longer matters. Returns whether it was counted.
    pub fn add_kill(&mut self, view: &VpaView, pod: &str, container: &str, kill: Kill, now: UnixTime) -> bool {
        let settings = view.settings(container, self);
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
    pub fn review(&mut self, view: &VpaView, now: UnixTime, mut killed: impl FnMut(&Pod, &str, Kill)) {
        for pod in &view.pods {
            for (container, kill) in view.kills_in(pod).chain(view.likely_kills_in(pod, self)) {
                if self.add_kill(view, &pod.meta.name, container, kill, now) {
                    killed(pod, container, kill);
                }
            }
        }
        for Tracked { name, history, .. } in &mut self.containers {
            if Resource::ALL.iter().any(|resource| view.tuning.by_nodes[*resource].get(name).is_some()) {
                history.count_nodes(view.nodes);
            }
        }
        if view.pods.is_empty() {
            return;
        }
        let pods: HashSet<_> = view.pods.iter().map(|pod| PodKey::of(&pod.meta.name)).collect();
        let before = self.containers.len();
        self.containers.retain_mut(|Tracked { name, history, .. }| {
            history.retain_pods(|pod| pods.contains(&pod));
            let span = || view.flags.settings_for(view.vpa, &view.tuning, name).memory_span();
            view.pods.iter().any(|pod| pod.container(name).is_some())
                || history.updated().is_some_and(|updated| now - updated < span())
        });
        self.unsaved |= self.containers.len() != before;
    }

    /// Upstream's checkpoints lack the open memory windows, with today's peaks and OOM bumps, but its last target shows how
    /// high they were. This gives one pod after another that peak, until the target is reached again.
    pub fn recover_open_peaks(&mut self, view: &VpaView, container: &str) {
        const MEMORY: Resource = Resource::Memory;
        let settings = view.settings(container, self);
        let published = view.vpa.recommendation(container).and_then(|entry| entry.uncapped_target.get(MEMORY));
        let history = &mut self.entry(container).history;
        let Some((published, at)) = published.map(|amount| MEMORY.whole(amount)).zip(history.updated()) else { return };
        // A target is the end of a bucket plus the margin, so a little less than that end is inside the bucket.
        let peak = scale(published, 0.999 / (1.0 + settings.margin));
        let pods = || view.pods.iter().filter(|pod| pod.is_live() && pod.container(container).is_some());
        let raise = |history: &mut History, pod: &str, bytes| {
            let sample = Sample { at, usage: ByResource { cpu: None, memory: Some(bytes) }, count: 1 };
            history.add_sample(PodKey::of(pod), sample, &settings);
        };
        // Every window is opened first, or those that open with the next samples would outweigh the peaks.
        pods().for_each(|pod| raise(history, &pod.meta.name, 0));
        for pod in pods() {
            if history.estimate(MEMORY, at, &settings).is_some_and(|estimate| estimate.band.target < published) {
                raise(history, &pod.meta.name, peak);
            }
        }
    }
}
