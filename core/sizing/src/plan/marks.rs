//! The annotations that the updater leaves on a pod around a resize.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, KillSize, LastResize, Pod, RefusedResize, ResizedContainer};
use podfit_api::{Resource, Resources, annotations};
use serde_json::json;

use super::planner::Planner;
use super::step::{Cause, Marks};
use crate::trial::is_below;

/// Refusals that are closer together than this count as being in a row.
const REFUSALS_APART: Duration = Duration::from_secs(3600);

type Mark = (String, Option<String>);

pub(super) fn specs(pod: &Pod) -> Vec<Resources> {
    pod.containers.iter().map(|container| container.spec).collect()
}

/// The annotation that keeps a resize from being tried again, after the API server or the kubelet turned it down.
pub fn refusal_mark(pod: &Pod, asked: &[Resources], cause: &str, now: Timestamp) -> Mark {
    let last = pod.refused.as_ref().filter(|last| elapsed(last.at, now) < REFUSALS_APART);
    let refused = RefusedResize {
        at: now,
        asked: pod.requests_with(|index| asked[index]),
        cause: cause.chars().take(300).collect(),
        earlier: last.map_or(0, |last| last.earlier.saturating_add(1)),
    };
    (annotations::REFUSED_RESIZE.into(), Some(json!(refused).to_string()))
}

/// The annotation that keeps each OOM kill in the pod's status at the size that the container had.
pub(super) fn kill_sizes_mark(pod: &Pod) -> Option<Mark> {
    let kills = pod.long_running().filter_map(|container| Some((&container.name, container.oom_kill.as_ref()?)));
    let sizes: BTreeMap<_, _> =
        kills.map(|(name, kill)| (name, KillSize { at: kill.at, resources: kill.resources })).collect();
    (!sizes.is_empty()).then(|| (annotations::KILL_SIZES.into(), Some(json!(sizes).to_string())))
}

pub(super) fn last_resize_mark(resize: &LastResize) -> Mark {
    (annotations::LAST_RESIZE.into(), Some(json!(resize).to_string()))
}

/// The annotations that end these containers' start-up boosts.
pub(super) fn boost_unmarks<'a>(containers: impl Iterator<Item = &'a Container>) -> Marks {
    containers.map(|container| ([annotations::BOOST_PREFIX, &container.name].concat(), None)).collect()
}

/// How the pod stands now, just before it is resized to these resources.
pub(super) fn last_resize(pod: &Pod, resources: &[Resources], cause: Cause, now: Timestamp) -> LastResize {
    let earlier = pod.last_resize.as_deref();
    let containers = pod.containers.iter().zip(resources).map(|(container, new)| {
        let then = earlier.and_then(|resize| resize.containers.get(&*container.name));
        let same_run = then.filter(|then| then.run == container.restart_count);
        let stopped = container.running_since.is_none();
        let state = ResizedContainer {
            run: container.restart_count,
            started_with: same_run.map_or(*container.current(), |then| then.started_with),
            restarted: !stopped && (container.restarts_for(new) || same_run.is_some_and(|then| then.restarted)),
            stopped,
        };
        (container, state)
    });
    let containers = containers.filter(|(container, _)| pod.long_running().any(|other| other.name == container.name));
    LastResize {
        at: now,
        containers: containers.map(|(container, state)| (container.name.to_string(), state)).collect(),
        was_ready: pod.ready_since().is_some(),
        rollback: cause == Cause::RolledBack,
        memory_refused_at: earlier.and_then(|resize| resize.memory_refused_at),
    }
}

impl Planner<'_> {
    /// The annotation that keeps the ratio of limit to request from drifting, unless the pod has it.
    pub(super) fn originals_mark(&self, pod: &Pod) -> Option<Mark> {
        let is_missing = pod.long_running().any(|container| container.recorded_original.is_none());
        is_missing.then(|| (annotations::ORIGINAL_RESOURCES.into(), Some(self.sizer.originals(pod))))
    }

    /// What must be on a pod before it is resized. Each annotation costs a call, so a resize gets only those that it needs.
    pub(super) fn marks_before(&self, pod: &Pod, resources: &[Resources], cause: Cause) -> Marks {
        let mut marks = Marks::from_iter(self.originals_mark(pod));
        let shrinks = pod.containers.iter().zip(resources).any(|(container, new)| {
            let mut old = *container.current();
            if self.sizer.baselines.get(&container.name, Resource::Cpu).is_some() {
                old.requests.cpu = None;
            }
            is_below(new, &old)
        });
        if shrinks || cause == Cause::RolledBack || pod.restarts_for(|index| resources[index]) {
            marks.push(last_resize_mark(&last_resize(pod, resources, cause, self.facts.now)));
        }
        let changes_memory = |(old, new): (&Container, &Resources)| old.current().differs(Resource::Memory, new);
        if pod.containers.iter().zip(resources).any(changes_memory) {
            marks.extend(kill_sizes_mark(pod));
        }
        if let Some(mark) = self.unverified(pod, resources) {
            marks.push((annotations::UNVERIFIED_RESIZE.into(), Some(json!(mark).to_string())));
        }
        marks
    }
}
