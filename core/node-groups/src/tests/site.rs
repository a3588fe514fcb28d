//! A cluster in miniature: a provider, Deployments, a scheduler and kubelets, around the real planner. Objects enter as JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::need::Offer;
use podfit_scheduling::{Fit, Request, WhatIf};
use podfit_world::Kind;
use serde_json::{Value, json};

use super::pool::Pool;
use super::vertical::Vertical;
use crate::{Action, Cluster, DELETION_TAINT, Memory, Priorities, Report, Settings, plan};

pub const TICK: Duration = Duration::from_secs(10);
pub const MINUTE: Duration = Duration::from_secs(60);
/// The time that a pod takes to become Ready.
const START: Duration = Duration::from_secs(40);

pub struct Site {
    pub now: Timestamp,
    pub cluster: Cluster,
    pub settings: Settings,
    pub priorities: Priorities,
    pub memory: Memory,
    pub pools: Vec<Pool>,
    pub vertical: Vertical,
    /// The JSON of every object, by kind and name. All are in one namespace.
    objects: BTreeMap<(&'static str, String), Value>,
    pub report: Report,
    /// Every action that was carried out.
    pub actions: Vec<Action>,
    /// The names of the pods that were evicted, by either controller.
    pub evicted: Vec<String>,
    /// Whether the scheduler places nothing, for a cause that podfit does not know.
    pub scheduler_refuses: bool,
    serial: u64,
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

pub fn spec(cpu: &str, memory: &str) -> Value {
    json!({ "containers": [{ "name": "app", "resources": { "requests": { "cpu": cpu, "memory": memory } } }] })
}

impl Site {
    /// With the groups `small` and `large` at zero, and a DaemonSet that takes 400m and 1Gi.
    pub fn new() -> Self {
        let mut site = Self {
            now: "2027-01-04T12:00:00Z".parse().unwrap(),
            cluster: Cluster::default(),
            settings: Settings::default(),
            priorities: Priorities::default(),
            memory: Memory::default(),
            pools: vec![Pool::small("small"), Pool::large()],
            vertical: Vertical::default(),
            objects: BTreeMap::new(),
            report: Report::default(),
            actions: Vec::new(),
            evicted: Vec::new(),
            scheduler_refuses: false,
            serial: 0,
        };
        site.put("DaemonSet", "agent", json!({ "spec": { "template": { "spec": spec("400m", "1Gi") } } }));
        site
    }

    /// Creates an object, or merges this into it.
    pub fn put(&mut self, kind: &'static str, name: &str, patch: Value) {
        let old = self.objects.get(&(kind, name.into())).cloned();
        let identity = json!({ "name": name, "uid": name, "creationTimestamp": self.now });
        let namespace = Kind::named(kind).unwrap().is_namespaced().then_some("ns");
        let blank = || merged(json!({ "metadata": identity }), json!({ "metadata": { "namespace": namespace } }));
        let mut new = merged(old.clone().unwrap_or_else(blank), patch);
        if old.as_ref() != Some(&new) {
            self.serial += 1;
            new["metadata"]["resourceVersion"] = self.serial.to_string().into();
            self.cluster.apply(Kind::named(kind).unwrap(), &new.to_string()).unwrap();
            self.objects.insert((kind, name.into()), new);
        }
    }

    pub fn delete(&mut self, kind: &'static str, name: &str) {
        self.objects.remove(&(kind, name.into()));
        self.cluster.remove(Kind::named(kind).unwrap(), if kind == "Node" { "" } else { "ns" }, name);
    }

    pub fn get(&self, kind: &'static str, name: &str) -> &Value {
        self.objects.get(&(kind, name.into())).unwrap_or(&Value::Null)
    }

    pub fn all(&self, kind: &'static str) -> impl Iterator<Item = (&str, &Value)> {
        self.objects.iter().filter(move |(key, _)| key.0 == kind).map(|(key, object)| (&*key.1, object))
    }

    /// The pods of a workload.
    pub fn pods<'a>(&'a self, app: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.all("Pod").filter(move |(_, pod)| pod["metadata"]["labels"]["app"] == app)
    }

    pub fn ready(&self, app: &str) -> usize {
        self.pods(app).filter(|(_, pod)| pod["status"]["conditions"][0]["status"] == "True").count()
    }

    /// Each group's target.
    pub fn targets(&self) -> Vec<u32> {
        self.pools.iter().map(|pool| pool.group.target).collect()
    }

    pub fn why(&self, node: &str) -> &str {
        self.report.node(node).map_or("", |node| &node.why)
    }

    /// Gives a group nodes that have been there for an hour.
    pub fn with_nodes(mut self, pool: usize, count: u32) -> Self {
        self.pools[pool].group.target += count;
        for (name, node) in self.pools[pool].supply(self.now, true) {
            self.put("Node", &name, node);
        }
        self.now = after(self.now, MINUTE * 60);
        self
    }

    pub fn deploy(&mut self, app: &str, replicas: usize, spec: Value) {
        self.put("Deployment", app, json!({ "spec": { "replicas": replicas, "template": { "spec": spec } } }));
    }

    /// The same, with a Ready pod on each of these nodes.
    pub fn deploy_on(&mut self, app: &str, nodes: &[&str], spec: Value) {
        self.deploy(app, nodes.len(), spec);
        for node in nodes {
            let pod = self.create_pod("Deployment", app, Some(node));
            self.start(&pod, true);
        }
    }

    fn create_pod(&mut self, kind: &'static str, app: &str, node: Option<&str>) -> String {
        let name = format!("{app}-{:04}", self.serial);
        let owner = json!({ "apiVersion": "apps/v1", "kind": kind, "name": app, "controller": true });
        let metadata = json!({ "namespace": "ns", "labels": { "app": app }, "ownerReferences": [owner] });
        let pod = merged(self.get(kind, app)["spec"]["template"].clone(), json!({ "metadata": metadata }));
        let pod = merged(self.admit(pod), json!({ "spec": { "nodeName": node }, "status": { "phase": "Pending" } }));
        self.put("Pod", &name, pod);
        name
    }

    fn start(&mut self, name: &str, is_ready: bool) {
        let (pod, now) = (self.get("Pod", name), self.now);
        let started = pod["status"].get("startTime").cloned().unwrap_or(json!(now));
        let container = json!({
            "name": "app", "ready": is_ready, "state": { "running": { "startedAt": started } },
            "resources": pod["spec"]["containers"][0]["resources"],
        });
        let ready =
            json!({ "type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now });
        let status = json!({ "phase": "Running", "startTime": started, "conditions": [ready], "containerStatuses": [container] });
        self.put("Pod", name, json!({ "status": status }));
    }

    fn names(&self, kind: &'static str) -> Vec<String> {
        self.all(kind).map(|(name, _)| name.into()).collect()
    }

    /// Lets everything but the two autoscalers run for one tick.
    pub fn live(&mut self) {
        self.now = after(self.now, TICK);
        let now = self.now;
        for (name, node) in self.pools.iter_mut().flat_map(|pool| pool.supply(now, false)).collect::<Vec<_>>() {
            self.put("Node", &name, node);
        }
        for node in self.names("Node") {
            if self.pods("agent").all(|(_, pod)| pod["spec"]["nodeName"] != node) {
                self.create_pod("DaemonSet", "agent", Some(&node));
            }
        }
        for app in self.names("Deployment") {
            let replicas = self.get("Deployment", &app)["spec"]["replicas"].as_u64().unwrap() as usize;
            let surplus: Vec<String> = self.pods(&app).skip(replicas).map(|(name, _)| name.into()).collect();
            surplus.iter().for_each(|pod| self.delete("Pod", pod));
            for _ in self.pods(&app).count()..replicas {
                self.create_pod("Deployment", &app, None);
            }
        }
        for name in self.names("Pod") {
            let pod = self.cluster.world.space("ns").pod(&name).unwrap().clone();
            if pod.node.is_none() {
                self.schedule(&pod);
            } else if pod.ready_since().is_none() {
                let is_ready = pod.started.is_some_and(|started| elapsed(started, now) >= START);
                if is_ready || pod.started.is_none() {
                    self.start(&name, is_ready);
                }
            } else if pod.is_resizing() {
                self.resize(&pod);
            }
        }
    }

    fn schedule(&mut self, pod: &podfit_api::slim::Pod) {
        let world = &self.cluster.world;
        let patch = match WhatIf::new(world).place(&Request::pending(world, pod)) {
            Fit::Yes(node) if !self.scheduler_refuses => {
                json!({ "spec": { "nodeName": node }, "status": { "conditions": [] } })
            }
            _ if pod.unschedulable.is_some() => return,
            _ => json!({ "status": { "conditions": [
                { "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": self.now },
            ] } }),
        };
        self.put("Pod", &pod.meta.name, patch);
    }

    pub fn evict(&mut self, pod: &str) {
        self.delete("Pod", pod);
        if !pod.starts_with("agent") {
            self.evicted.push(pod.into());
        }
    }

    /// One pass of the node autoscaler, which stores its memory as JSON. The actions are not carried out.
    pub fn plan(&mut self) -> Vec<Action> {
        let groups: Vec<_> = self.pools.iter().map(Pool::group).collect();
        let plan = plan(&self.cluster, &groups, &self.priorities, &self.settings, &mut self.memory, self.now);
        self.memory = serde_json::from_str(&json!(self.memory).to_string()).unwrap();
        self.cluster.world.set_offer(Some(Offer { until: after(self.now, Offer::LIFETIME), groups: plan.offer }));
        self.report = plan.report;
        plan.actions
    }

    pub fn carry_out(&mut self, action: &Action) {
        let pool = |id: &str| self.pools.iter().position(|pool| pool.group.id == id).unwrap();
        match action {
            Action::Grow { group, to, .. } | Action::CancelOrders { group, to, .. } => {
                let pool = pool(group);
                self.pools[pool].group.target = *to;
            }
            Action::Remove { group, removals } => {
                let pool = pool(group);
                removals.iter().for_each(|removal| self.remove_machine(pool, &removal.instance));
            }
            Action::Taint { node, .. } => self.taint(node, DELETION_TAINT, Some("NoSchedule")),
            Action::GiveBack { node, .. } => node.iter().for_each(|node| self.taint(node, DELETION_TAINT, None)),
            Action::MarkUnneeded { .. } => return,
            Action::Evict { pod, .. } => self.evict(&pod.name),
        }
        self.actions.push(action.clone());
    }

    fn remove_machine(&mut self, pool: usize, name: &str) {
        self.pools[pool].machines.retain(|machine| machine.name != name);
        self.pools[pool].group.target -= 1;
        let pods = self.all("Pod").filter(|(_, pod)| pod["spec"]["nodeName"] == name).map(|(pod, _)| pod.to_owned());
        for pod in pods.collect::<Vec<_>>() {
            assert!(pod.starts_with("agent"), "node {name} goes with the pod {pod} on it");
            self.delete("Pod", &pod);
        }
        self.delete("Node", name);
    }

    pub fn taint(&mut self, node: &str, key: &str, effect: Option<&str>) {
        let old = self.get("Node", node)["spec"]["taints"].as_array().into_iter().flatten();
        let others = old.filter(|taint| taint["key"] != key).cloned();
        let taints: Vec<_> = others.chain(effect.map(|effect| json!({ "key": key, "effect": effect }))).collect();
        self.put("Node", node, json!({ "spec": { "taints": taints } }));
    }

    pub fn tick(&mut self) {
        self.live();
        for action in self.plan() {
            self.carry_out(&action);
            self.memory.done(&action, self.now);
        }
        self.update_pods();
    }

    pub fn run(&mut self, time: Duration) {
        self.run_checking(time, |_| true);
    }

    /// Runs for this long, and checks after each tick that `holds` does.
    #[track_caller]
    pub fn run_checking(&mut self, time: Duration, holds: impl Fn(&Self) -> bool) {
        for _ in 0..time.as_secs() / TICK.as_secs() {
            self.tick();
            assert!(holds(self), "it stopped being true {}", self.describe());
        }
    }

    #[track_caller]
    pub fn until(&mut self, most: Duration, holds: impl Fn(&Self) -> bool) {
        let start = self.now;
        while !holds(self) {
            assert!(elapsed(start, self.now) < most, "it never held {}", self.describe());
            self.tick();
        }
    }

    /// How many nodes have been ordered from a group.
    pub fn ordered(&self, id: &str) -> u32 {
        let count = |action: &Action| match action {
            Action::Grow { group, from, to, .. } if group == id => to - from,
            _ => 0,
        };
        self.actions.iter().map(count).sum()
    }

    pub fn describe(&self) -> String {
        let actions: Vec<_> = self.actions.iter().rev().take(12).rev().map(ToString::to_string).collect();
        let pods = self.all("Pod").filter(|(name, _)| !name.starts_with("agent"));
        let pods: Vec<_> = pods.map(|(name, pod)| format!("{name} on {}", pod["spec"]["nodeName"])).collect();
        let vpas: Vec<_> =
            self.all("VerticalPodAutoscaler").map(|(_, vpa)| vpa["status"]["conditions"].to_string()).collect();
        let nodes: Vec<_> = self.report.groups.iter().map(|group| (&group.problems, &group.nodes)).collect();
        format!(
            "at {}: {:?} {actions:?}\n{pods:?}\n{vpas:?}\n{nodes:?} {:?}",
            self.now,
            self.targets(),
            self.report.pods
        )
    }
}
