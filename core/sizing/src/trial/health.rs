//! What a pod's status says about its health.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Exit, Phase, Pod, ResizedContainer, Role};

/// What is visibly wrong with a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Symptom {
    Unschedulable,
    /// The container has stopped, or has restarted and is not Ready again.
    CrashLoop {
        container: String,
        reason: String,
        code: i32,
        restarts: u32,
    },
    NotReady {
        since: Timestamp,
    },
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unschedulable => f.write_str("no node has room for it"),
            Self::CrashLoop { container, reason, code, restarts } => {
                write!(f, "{container} has restarted {restarts} times, and last ended with {reason} (exit code {code})")
            }
            Self::NotReady { since } => write!(f, "it has not been Ready since {since:.0}"),
        }
    }
}

/// What is wrong with a pod that should be serving, if anything is.
pub fn symptom(pod: &Pod) -> Option<Symptom> {
    if pod.unschedulable.is_some() {
        return Some(Symptom::Unschedulable);
    }
    let since = unready_since(pod)?;
    let mut unready = pod.long_running().filter(|container| !container.ready);
    let crashed = unready.find_map(|container| {
        let exit = unasked_exit(pod, container)?;
        (container.running_since.is_none() || exit.at >= since).then(|| Symptom::CrashLoop {
            container: container.name.to_string(),
            reason: exit.reason.to_string(),
            code: exit.code,
            restarts: container.restart_count,
        })
    });
    crashed.or(Some(Symptom::NotReady { since }))
}

/// Since when a running pod has not been Ready because of its containers. A lost node or a readiness gate does not count.
pub(crate) fn unready_since(pod: &Pod) -> Option<Timestamp> {
    let (ready, since) = pod.readiness?;
    let because_of_containers = !pod.readiness_unknown && pod.long_running().any(|container| !container.ready);
    (pod.is_live() && pod.phase == Phase::Running && !ready && because_of_containers).then_some(since)
}

/// How the container stood at podfit's last resize of it.
pub(super) fn at_last_resize<'a>(pod: &'a Pod, container: &Container) -> Option<&'a ResizedContainer> {
    pod.last_resize.as_ref()?.containers.get(&*container.name)
}

/// The container's last exit, unless podfit asked for it, it came before podfit's last resize, or it was a Job's success.
pub(super) fn unasked_exit<'a>(pod: &Pod, container: &'a Container) -> Option<&'a Exit> {
    let exit = container.last_exit.as_deref()?;
    let first_run =
        at_last_resize(pod, container).map_or(0, |then| then.run + u32::from(then.restarted || then.stopped));
    let is_normal_end = pod.runs_to_completion() && (exit.code == 0 || container.role == Role::Sidecar);
    (exit.run >= first_run && !is_normal_end).then_some(exit)
}

/// Whether this run of the container began after podfit's last resize, and so at its present size.
pub(super) fn began_at_this_size(pod: &Pod, container: &Container, run: u32) -> bool {
    at_last_resize(pod, container).is_none_or(|then| run > then.run)
}

/// The container's exit, if the run that failed began at its present size.
pub(crate) fn failed_again<'a>(pod: &Pod, container: &'a Container) -> Option<&'a Exit> {
    unasked_exit(pod, container).filter(|exit| began_at_this_size(pod, container, exit.run))
}

/// The size with which the container's present run started, or its present size if that is larger.
pub(super) fn started_with(pod: &Pod, container: &Container) -> Resources {
    match at_last_resize(pod, container) {
        Some(then) if then.run == container.restart_count => container.current().max_each(&then.started_with),
        _ => *container.current(),
    }
}

/// Since when a pod has been Ready with no restart.
pub(super) fn healthy_since(pod: &Pod) -> Option<Timestamp> {
    let last_start = pod.long_running().filter_map(|container| container.running_since).max();
    if !pod.is_live() || pod.is_resizing() {
        return None;
    }
    Some(pod.ready_since()?.max(last_start?))
}

/// Whether a pod that is not Ready was Ready in its containers' present runs.
pub(super) fn has_lost_ready(pod: &Pod) -> bool {
    let Some(since) = unready_since(pod) else { return false };
    let is_same_run = |container: &Container| {
        at_last_resize(pod, container).is_some_and(|then| then.run == container.restart_count && !then.restarted)
    };
    let was_ready_at_resize = pod.last_resize.as_ref().is_some_and(|resize| resize.was_ready);
    pod.long_running().all(|container| {
        container.running_since.is_some_and(|start| start < since || (was_ready_at_resize && is_same_run(container)))
    })
}

/// Whether a pod has not been Ready at any time since before podfit's last resize.
pub(super) fn was_down_at_last_resize(pod: &Pod) -> bool {
    let Some(resize) = &pod.last_resize else { return false };
    !resize.was_ready && unready_since(pod).is_some_and(|since| since <= resize.at)
}

/// Since when a pod that is not Ready has had the chance to become Ready at its present size. The time for pulling images,
/// and the kubelet's wait before the first start at that size, do not count.
pub(super) fn trying_since(pod: &Pod) -> Option<Timestamp> {
    let mut since = unready_since(pod)?.max(pod.last_resize.as_ref().map(|resize| resize.at).unwrap_or_default());
    for container in pod.long_running().filter(|container| failed_again(pod, container).is_none()) {
        since = since.max(container.running_since?);
    }
    Some(since)
}

/// How long a pod took to become Ready, if its status still shows that.
pub(super) fn start_time(pod: &Pod) -> Option<Duration> {
    let first_start = pod.long_running().filter_map(|container| container.running_since).min()?;
    let never_restarted = pod.long_running().all(|container| container.restart_count == 0);
    never_restarted.then_some(elapsed(first_start, pod.ready_since()?))
}
