//! What a kubelet does for one pod: runs its containers, answers resizes and reports a status.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::container::Container;
use super::script::{Behaviour, Resizes, Rule, behaviour};
use super::time;
use crate::Object;

/// Millicores and bytes.
pub(super) type Size = [i64; 2];

/// A node's room for one pod.
pub(super) struct Room {
    pub allocatable: Size,
    /// What the other pods leave.
    pub free: Size,
}

/// A resize condition's reason, and since when the condition has stood.
type Stall = Option<(&'static str, Timestamp)>;

pub(super) struct Pod {
    /// The pod as last watched.
    pub object: Value,
    /// Whether something has changed, or is about to, so that it needs a step.
    pub due: bool,
    /// The last status that the API server took.
    pub reported: Value,
    containers: Vec<Container>,
    started: Timestamp,
    /// Whether it is Ready, and since when if that ever changed.
    ready: Option<(bool, Option<Timestamp>)>,
    pending: Stall,
    in_progress: Stall,
}

impl Pod {
    pub fn start(object: Value, now: Timestamp) -> Self {
        let spec = &object["spec"];
        let sidecars = spec["initContainers"].items().iter().filter(|init| init["restartPolicy"] == "Always");
        let regular = spec["containers"].items().iter().map(|spec| Container::start(spec, false, now));
        let containers = regular.chain(sidecars.map(|spec| Container::start(spec, true, now))).collect();
        let reported = Value::Null;
        Self { object, due: true, reported, containers, started: now, ready: None, pending: None, in_progress: None }
    }

    pub fn node(&self) -> &str {
        self.object["spec"]["nodeName"].text()
    }

    /// The requests that the node has set aside for it.
    pub fn allocated(&self) -> Size {
        if self.phase() == "Running" { total(self.containers.iter().map(|it| &it.allocated)) } else { [0, 0] }
    }

    /// Whether the spec asks for resources that have not been admitted.
    pub fn wants_resize(&self) -> bool {
        self.containers.iter().any(|container| *self.wanted(container) != container.allocated)
    }

    /// Marks one container, or all, for an OOM kill.
    pub fn doom(&mut self, name: Option<&str>) {
        for container in self.containers.iter_mut().filter(|it| name.is_none_or(|name| it.name == name)) {
            container.doomed = true;
        }
        self.due = true;
    }

    /// Moves on and returns a patch with the new status. `room` is given if it [wants a resize](Self::wants_resize).
    pub fn step(&mut self, rules: &[Rule], room: Option<Room>, now: Timestamp) -> Value {
        let own = behaviour(rules, self.object.name(), None);
        let behaviours = self.behaviours(rules);
        let policy = self.object["spec"]["restartPolicy"].text();
        for (container, behaviour) in self.containers.iter_mut().zip(&behaviours) {
            container.step(behaviour, policy, now);
        }
        if self.phase() == "Running" {
            let refusal = room.and_then(|room| self.admit(own.resizes, &room));
            self.pending = stall(self.pending, refusal, now);
            let obstacle = self.actuate(own.resizes, &behaviours, now);
            self.in_progress = stall(self.in_progress, obstacle, now);
        }

        let each = || self.containers.iter().zip(&behaviours);
        let ready = each().all(|(container, behaviour)| container.is_ready(behaviour));
        let unsettled = each().any(|(container, behaviour)| container.doomed || !container.is_stable(behaviour));
        self.due = self.phase() == "Running" && (unsettled || self.pending.is_some());
        self.ready = Some(match self.ready {
            Some((before, _)) if before != ready => (ready, Some(now)),
            unchanged => unchanged.unwrap_or((ready, None)),
        });
        json!({"metadata": {"uid": self.object.uid()}, "status": self.status(&own, &behaviours, now)})
    }

    /// Its entry in `metrics.k8s.io`, if any container has a sample.
    pub fn sample(&self, rules: &[Rule], now: Timestamp) -> Option<Value> {
        let usage = |(container, behaviour): (&Container, Behaviour)| {
            let (cpu, memory) = behaviour.usage.filter(|_| container.is_stable(&behaviour))?;
            let scatter = |amount: i64, by: f64| amount + (amount as f64 * by * rand::random_range(-1.0..1.0)) as i64;
            let (cpu, memory) = (scatter(cpu, behaviour.noise.0), scatter(memory, behaviour.noise.1));
            let usage = json!({"cpu": format!("{}n", cpu * 1_000_000), "memory": memory.to_string()});
            Some(json!({"name": container.name, "usage": usage}))
        };
        let containers: Vec<_> = self.containers.iter().zip(self.behaviours(rules)).filter_map(usage).collect();
        let metadata = &self.object["metadata"];
        (!containers.is_empty()).then(|| {
            json!({
                "metadata": {"name": metadata["name"], "namespace": metadata["namespace"], "labels": metadata["labels"]},
                "timestamp": time(now - behaviour(rules, self.object.name(), None).sample_age),
                "window": "1s",
                "containers": containers,
            })
        })
    }

    fn behaviours(&self, rules: &[Rule]) -> Vec<Behaviour> {
        self.containers.iter().map(|container| behaviour(rules, self.object.name(), Some(&container.name))).collect()
    }

    fn wanted(&self, container: &Container) -> &Value {
        &self.object.container(&container.name)["resources"]
    }

    fn phase(&self) -> &'static str {
        let policy = self.object["spec"]["restartPolicy"].text();
        let codes: Option<Vec<_>> =
            self.containers.iter().filter(|it| !it.init).map(|it| it.exit_code(policy)).collect();
        match codes {
            None => "Running",
            Some(codes) if codes.iter().all(|code| *code == 0) => "Succeeded",
            Some(_) => "Failed",
        }
    }

    /// Admits the spec's resources for all containers, or for none and says why.
    fn admit(&mut self, answer: Resizes, room: &Room) -> Option<&'static str> {
        let wanted = total(self.containers.iter().map(|container| self.wanted(container)));
        let exceeds = |size: Size| wanted[0] > size[0] || wanted[1] > size[1];
        if answer == Resizes::Infeasible || exceeds(room.allocatable) {
            return Some("Infeasible");
        }
        if answer == Resizes::Deferred || exceeds(room.free) {
            return Some("Deferred");
        }
        for container in &mut self.containers {
            container.allocated = self.object.container(&container.name)["resources"].clone();
        }
        None
    }

    /// Applies admitted resources, or returns the reason (which may be empty) why they are still in progress.
    fn actuate(&mut self, answer: Resizes, behaviours: &[Behaviour], now: Timestamp) -> Option<&'static str> {
        let mut obstacle = None;
        for (container, behaviour) in self.containers.iter_mut().zip(behaviours) {
            if container.allocated == container.applied {
                continue;
            }
            let restarts = restarts_on_resize(self.object.container(&container.name), container);
            let limit = container.allocated["limits"].amount("memory");
            let below_usage = matches!((behaviour.usage, limit), (Some((_, used)), Some(limit)) if used > limit);
            // Of the two ways that a resize and a coming kill can fall out, this takes the worse: the kill is first.
            if answer == Resizes::Stuck || container.is_dying(behaviour) {
                obstacle = Some("");
            } else if answer == Resizes::Failing || (below_usage && !restarts && container.is_stable(behaviour)) {
                obstacle = Some("Error");
            } else {
                if restarts && container.is_stable(behaviour) {
                    container.end("Completed", 0, behaviour, now);
                }
                if !container.starves(behaviour) {
                    container.cgroup_limit = limit;
                }
                container.applied = container.allocated.clone();
            }
        }
        obstacle
    }

    fn status(&self, own: &Behaviour, behaviours: &[Behaviour], now: Timestamp) -> Value {
        let generation = &self.object["metadata"]["generation"];
        let started = self.started - own.age;
        let condition = |kind: &str, holds: bool, since: Timestamp| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": time(since), "observedGeneration": generation})
        };
        let resize_condition = |kind: &str, stall: Stall| match stall {
            None => json!({"type": kind, "$patch": "delete"}),
            Some((reason, since)) => {
                crate::merge(condition(kind, true, since - own.resize_age), json!({"reason": reason}))
            }
        };
        let (ready, changed) = self.ready.unwrap_or_default();
        let policy = self.object["spec"]["restartPolicy"].text();
        let status_of = |spec: &Value| {
            let mut each = self.containers.iter().zip(behaviours);
            each.find(|(container, _)| spec["name"] == container.name)
                .map_or_else(|| finished_init(spec, started), |(it, behaviour)| it.status(behaviour, policy, now))
        };
        let statuses = |list: &str| self.object["spec"][list].items().iter().map(status_of).collect::<Vec<_>>();
        json!({
            "phase": self.phase(),
            "observedGeneration": generation,
            "startTime": time(started),
            "conditions": [
                condition("Initialized", true, started),
                condition("ContainersReady", ready, changed.unwrap_or(started)),
                condition("Ready", ready, changed.unwrap_or(started)),
                resize_condition("PodResizePending", self.pending),
                resize_condition("PodResizeInProgress", self.in_progress),
            ],
            "initContainerStatuses": statuses("initContainers"),
            "containerStatuses": statuses("containers"),
        })
    }
}

fn total<'a>(resources: impl Iterator<Item = &'a Value> + Clone) -> Size {
    ["cpu", "memory"].map(|resource| resources.clone().filter_map(|it| it["requests"].amount(resource)).sum())
}

fn stall(before: Stall, reason: Option<&'static str>, now: Timestamp) -> Stall {
    Some((reason?, before.map_or(now, |(_, since)| since)))
}

fn restarts_on_resize(spec: &Value, container: &Container) -> bool {
    spec["resizePolicy"].items().iter().filter(|policy| policy["restartPolicy"] == "RestartContainer").any(|policy| {
        let resource = policy["resourceName"].text();
        ["requests", "limits"]
            .iter()
            .any(|list| container.allocated[list][resource] != container.applied[list][resource])
    })
}

fn finished_init(spec: &Value, at: Timestamp) -> Value {
    let end = json!({"reason": "Completed", "exitCode": 0, "startedAt": time(at), "finishedAt": time(at)});
    json!({
        "name": spec["name"], "image": spec["image"], "imageID": "", "ready": true, "restartCount": 0,
        "state": {"terminated": end},
    })
}
