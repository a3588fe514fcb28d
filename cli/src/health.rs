//! What is wrong with a VPA's pods, as far as their status shows.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Container, Exit, Pod};
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, Resource};
use podfit_sizing::trial::{Symptom, symptom};

use crate::page::count;

/// A new pod that is not Ready counts as starting for this long.
const START: Duration = Duration::from_secs(120);
/// The kubelet takes a container that has run for this long to be out of its crash loop.
const RECOVERED: Duration = Duration::from_secs(600);
/// The exit codes after SIGKILL and SIGTERM, with which the kubelet ends a container that fails a probe.
const KILLED: [i32; 2] = [137, 143];

/// One pod that is not healthy.
#[derive(Debug)]
pub struct Trouble {
    pub kind: Kind,
    /// What is wrong, starting with the pod's name.
    pub message: String,
    /// What to do about it, if its size is a likely cause.
    pub hint: Option<String>,
    /// Whether the pod has other resources than its template.
    pub was_resized: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    CrashLoop,
    Unschedulable,
    NotReady,
    Starting,
}

impl Kind {
    const WORST_FIRST: [Self; 4] = [Self::CrashLoop, Self::Unschedulable, Self::NotReady, Self::Starting];

    pub fn name(self) -> &'static str {
        match self {
            Self::CrashLoop => "crash loop",
            Self::Unschedulable => "unschedulable",
            Self::NotReady => "not ready",
            Self::Starting => "starting",
        }
    }
}

impl Trouble {
    /// One for each pod that is not healthy, the worst first.
    pub fn all(vpa: &Vpa, pods: &[&Pod], now: Timestamp) -> Vec<Self> {
        let mut troubles: Vec<_> = pods.iter().filter_map(|pod| Self::of(vpa, pod, now)).collect();
        troubles.sort_by_key(|trouble| Kind::WORST_FIRST.iter().position(|kind| *kind == trouble.kind));
        troubles
    }

    fn of(vpa: &Vpa, pod: &Pod, now: Timestamp) -> Option<Self> {
        let name = &pod.meta.name;
        let was_resized = pod.long_running().any(|container| container.current() != container.original());
        let trouble = |kind, message, hint| Some(Self { kind, message, hint, was_resized });
        if let Some((container, exit)) = crash_loop(pod, now) {
            let message = format!(
                "pod {name}: container {} has restarted {}, and last ended with {} (exit code {}) after {}",
                container.name,
                count(container.restart_count as usize, "time"),
                exit.reason,
                exit.code,
                readable(elapsed(exit.started, exit.at)),
            );
            let failed_a_probe = KILLED.contains(&exit.code) && &*exit.reason != "OOMKilled";
            let hint = if failed_a_probe { starved_start(vpa, container) } else { lowered_memory(container) };
            return trouble(Kind::CrashLoop, message, hint);
        }
        if let Some(unschedulable) = &pod.unschedulable {
            return trouble(
                Kind::Unschedulable,
                format!("pod {name} fits on no node: {}", unschedulable.message),
                None,
            );
        }
        if pod.ready_since().is_some() {
            return None;
        }
        if elapsed(pod.meta.created, now) < START {
            return trouble(Kind::Starting, format!("pod {name} is new, and not Ready yet"), None);
        }
        let since = pod.readiness.map_or(pod.meta.created, |(_, since)| since);
        // The Ready condition is older than the container's run, so that run has never been Ready.
        let is_starting = |it: &&Container| !it.ready && it.running_since.is_some_and(|started| since <= started);
        let hint = pod.long_running().filter(is_starting).find_map(|container| starved_start(vpa, container));
        trouble(Kind::NotReady, format!("pod {name} has not been Ready for {}", readable(elapsed(since, now))), hint)
    }
}

/// A container that is in a crash loop, and its last exit.
///
/// The updater's [`symptom`] covers a running pod that is down now. A person also wants to know of an init container that
/// fails, and of a container that is Ready for a while between crashes.
fn crash_loop(pod: &Pod, now: Timestamp) -> Option<(&Container, &Exit)> {
    let down = match symptom(pod) {
        Some(Symptom::CrashLoop { container, .. }) => Some(container),
        _ => None,
    };
    pod.containers.iter().find_map(|container| {
        let exit = container.last_exit.as_deref()?;
        let has_recovered = container.running_since.is_some_and(|since| elapsed(since, now) >= RECOVERED);
        let is_repeated = container.restart_count > 1 && elapsed(exit.started, exit.at) < RECOVERED;
        let is_looping = down.as_deref() == Some(&*container.name) || (exit.code != 0 && is_repeated);
        (is_looping && !has_recovered).then_some((container, exit))
    })
}

/// Programs such as a JVM need far more CPU to start than to run, and a recommendation covers only the running.
fn starved_start(vpa: &Vpa, container: &Container) -> Option<String> {
    let (now, template) = lowered_limit(container, Resource::Cpu)?;
    let remedy = boost_remedy(vpa, &container.name, container.original().request(Resource::Cpu).max(template - now));
    let [now, template] = [now, template].map(|limit| Resource::Cpu.readable(limit));
    Some(format!(
        "{remedy}: {} may be too slow to start with a CPU limit of {now}, where its template has {template}",
        container.name
    ))
}

/// What to change in the VPA, so that a container gets this much more CPU while it starts.
pub fn boost_remedy(vpa: &Vpa, container: &str, extra: Amount) -> String {
    if vpa.boost(container).is_some() {
        return "raise the VPA's startupBoost".into();
    }
    let quantity = Resource::Cpu.spell(extra);
    format!("add `startupBoost: {{cpu: {{type: Quantity, quantity: {quantity}}}}}` to the VPA's spec")
}

fn lowered_memory(container: &Container) -> Option<String> {
    let (now, template) = lowered_limit(container, Resource::Memory)?;
    let [now, template] = [now, template].map(|limit| Resource::Memory.readable(limit));
    Some(format!(
        "annotate the VPA with podfit.io/keep-limits=true: {} has a memory limit of {now}, where its template has {template}",
        container.name
    ))
}

/// The limit now and the template's, if it has been lowered.
fn lowered_limit(container: &Container, resource: Resource) -> Option<(Amount, Amount)> {
    let (now, template) = (container.current().limit(resource)?, container.original().limit(resource)?);
    (now < template).then_some((now, template))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: i64 = 100_000;

    fn ago(seconds: i64) -> Timestamp {
        Timestamp::from_second(NOW - seconds).unwrap()
    }

    /// A pod whose limits podfit has cut, and whose container has this status.
    fn trouble(age: i64, mut status: Value) -> Option<Trouble> {
        let size = |cpu, memory| json!({ "requests": { "cpu": cpu }, "limits": { "cpu": cpu, "memory": memory } });
        let original = json!({ "app": size("300m", "1Gi") }).to_string();
        let ready = if status["ready"] == true { "True" } else { "False" };
        status["name"] = json!("app");
        let pod = serde_json::from_value(json!({
            "metadata": { "name": "web", "creationTimestamp": ago(age), "annotations": { "podfit.io/original-resources": original } },
            "spec": { "containers": [{ "name": "app", "resources": size("25m", "284Mi") }] },
            "status": {
                "phase": "Running",
                "conditions": [{ "type": "Ready", "status": ready, "lastTransitionTime": ago(age) }],
                "containerStatuses": [status],
            },
        }));
        let vpa = json!({ "metadata": {}, "spec": { "targetRef": { "kind": "Pod", "name": "web" } } });
        Trouble::of(&serde_json::from_value(vpa).unwrap(), &pod.unwrap(), ago(0))
    }

    fn after_exit(code: i32, restarts: u32, ready: bool, state: Value) -> Option<Trouble> {
        let exit = json!({ "exitCode": code, "reason": "Error", "startedAt": ago(5030), "finishedAt": ago(5000) });
        trouble(
            9000,
            json!({ "ready": ready, "restartCount": restarts, "state": state, "lastState": { "terminated": exit } }),
        )
    }

    fn running(seconds: i64) -> Value {
        json!({ "running": { "startedAt": ago(seconds) } })
    }

    #[test]
    fn a_crash_loop_shows_between_crashes_too_and_ends_after_a_long_run() {
        let kind = |restarts, ready, state| after_exit(1, restarts, ready, state).map(|trouble| trouble.kind);
        assert_eq!(kind(3, false, json!({ "waiting": { "reason": "CrashLoopBackOff" } })), Some(Kind::CrashLoop));
        assert_eq!(kind(3, true, running(20)), Some(Kind::CrashLoop));
        assert_eq!([kind(1, true, running(20)), kind(3, true, running(4000))], [None, None]);
    }

    #[test]
    fn the_hint_follows_the_way_in_which_the_container_ended() {
        let hint = |code| after_exit(code, 3, false, running(20)).unwrap().hint.unwrap();
        assert!(hint(137).starts_with("add `startupBoost: {cpu: {type: Quantity, quantity: 300m}}`"), "{}", hint(137));
        assert!(hint(1).contains("keep-limits=true") && hint(1).contains("284Mi"));
    }

    #[test]
    fn a_pod_that_stays_unready_is_first_starting_and_then_starved() {
        let at = |age| trouble(age, json!({ "ready": false, "state": running(age - 1) })).unwrap();
        assert_eq!([at(30).kind, at(300).kind], [Kind::Starting, Kind::NotReady]);
        assert!(at(300).hint.unwrap().contains("startupBoost"));
    }
}
