//! A cluster in miniature: one Deployment `web` with one container `app`, its VPA, and stand-ins for the API server, the
//! ReplicaSet controller and a kubelet. Objects enter the world as JSON, as they do from a watch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::after;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, Resource, Resources};
use podfit_world::{Kind, Object, PodMemory, World};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::plan::{Facts, Marks, Plan, Reason, Sample, SharedState, Step, VpaState};
use crate::{Settings, UpdateSettings, admit, plan};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// How many runs a simulation makes. `PODFIT_SEEDS` sets another number.
pub fn seeds(usual: u64) -> u64 {
    std::env::var("PODFIT_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

pub fn amount(text: &str) -> Amount {
    text.parse().unwrap()
}

/// Each resource is `request`, `request/limit` or empty.
pub fn resources(cpu: &str, memory: &str) -> Resources {
    let mut resources = Resources::default();
    for (resource, text) in [(Resource::Cpu, cpu), (Resource::Memory, memory)] {
        let mut figures = text.split('/').map(|figure| figure.parse().ok());
        resources.requests[resource] = figures.next().flatten();
        resources.limits[resource] = figures.next().flatten();
    }
    resources
}

pub fn merge(base: &mut Value, patch: Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            patch.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, patch) => *base = patch,
    }
}

/// For [`Scene::container_extras`].
pub fn restarts_on_resize() -> Value {
    let policies = ["cpu", "memory"].map(|name| json!({ "resourceName": name, "restartPolicy": "RestartContainer" }));
    json!({ "resizePolicy": policies })
}

/// For [`Scene::pod_extras`].
pub fn one_for_each_node() -> Value {
    let term = json!({ "topologyKey": "kubernetes.io/hostname", "labelSelector": { "matchLabels": { "app": "web" } } });
    json!({ "spec": { "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } } })
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replica {
    pub name: String,
    pub created: Timestamp,
    pub annotations: BTreeMap<String, String>,
    pub spec: Resources,
    pub running: Resources,
    /// The memory limit that is really in force.
    pub cgroup: Option<Amount>,
    pub ready: bool,
    /// Whether its container is down between restarts.
    pub down: bool,
    pub restarts: u32,
    pub started: Timestamp,
    /// The start and the end of the last run, if an OOM kill ended it.
    pub killed: Option<(Timestamp, Timestamp)>,
    /// The same, if it ended with exit code 1.
    pub crashed: Option<(Timestamp, Timestamp)>,
    pub image: String,
    /// `None` while it is Pending.
    pub node: Option<String>,
    /// `Succeeded` or `Failed`, once it has ended.
    pub ended: Option<&'static str>,
    pub cpu_usage: Option<Amount>,
    /// The reason of a `PodResizePending` condition, or `Error` for a resize that fails, and since when.
    pub pending: Option<(&'static str, Timestamp)>,
    pub usage: Option<Amount>,
}

/// A pod as the API server last served it.
struct Served {
    /// What `json` was made from.
    from: (Replica, Value, Value),
    json: Value,
    version: u64,
    ready: bool,
    ready_changed: Timestamp,
}

pub struct Scene {
    pub now: Timestamp,
    pub world: World,
    /// The same objects as the webhook keeps them.
    webhook_world: World,
    pub settings: Settings,
    pub update: UpdateSettings,
    pub fleet: SharedState,
    /// What the last plan left.
    pub state: VpaState,
    pub vpa: Value,
    pub replicas: usize,
    pub template: Resources,
    pub image: String,
    /// Whether new pods wait for a scheduler. Otherwise they are all on the node `node`.
    pub needs_scheduler: bool,
    /// Laid over every pod's JSON, and over its container's.
    pub pod_extras: Value,
    pub container_extras: Value,
    pub pods: Vec<Replica>,
    /// The `minAvailable` of a PDB.
    pub pdb: Option<usize>,
    /// The `requests.memory` of a quota.
    pub quota: Option<Amount>,
    pub webhook_sizes: bool,
    pub lease_is_fresh: bool,
    pub minor: u32,
    pub evictions: usize,
    pub resizes: usize,
    serial: usize,
    served: HashMap<String, Served>,
    last_version: u64,
    /// Each object's JSON, by kind and name.
    objects: BTreeMap<(String, String), Value>,
}

impl Scene {
    /// With all replicas Ready at the template's size, no recommendation, and no trials.
    pub fn new(mode: &str, replicas: usize, cpu: &str, memory: &str) -> Self {
        let spec =
            json!({ "targetRef": { "kind": "Deployment", "name": "web" }, "updatePolicy": { "updateMode": mode } });
        let mut scene = Self {
            now: "2027-01-04T12:00:00Z".parse().unwrap(),
            world: World::default(),
            webhook_world: World::keeping(PodMemory::Footprint),
            settings: Settings::default(),
            update: UpdateSettings { trial_period: Duration::ZERO, ..UpdateSettings::default() },
            fleet: SharedState::default(),
            state: VpaState::default(),
            image: "web:1".into(),
            needs_scheduler: false,
            vpa: json!({ "metadata": { "creationTimestamp": "2027-01-04T12:00:00Z", "annotations": {} }, "spec": spec }),
            replicas,
            template: resources(cpu, memory),
            pod_extras: json!({}),
            container_extras: json!({}),
            pods: Vec::new(),
            pdb: None,
            quota: None,
            webhook_sizes: true,
            lease_is_fresh: true,
            minor: 34,
            evictions: 0,
            resizes: 0,
            serial: 0,
            served: HashMap::new(),
            last_version: 0,
            objects: BTreeMap::new(),
        };
        scene.replenish(true);
        scene
    }

    pub fn put(&mut self, kind: &str, name: &str, json: Value) {
        let key = (kind.to_owned(), name.to_owned());
        if self.objects.get(&key) != Some(&json) {
            let object = parse(kind, name, json.clone());
            self.webhook_world.apply(object.clone());
            self.world.apply(object);
            self.objects.insert(key, json);
        }
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        for world in [&mut self.world, &mut self.webhook_world] {
            world.remove(Kind::named(kind).unwrap(), "ns", name);
        }
        self.objects.remove(&(kind.into(), name.into()));
    }

    /// A copy of the world that later changes do not reach.
    pub fn snapshot(&self) -> World {
        let mut world = World::default();
        for ((kind, name), json) in &self.objects {
            world.apply(parse(kind, name, json.clone()));
        }
        world
    }

    /// The pod's resource version, as last observed.
    pub fn version(&self, pod: &str) -> u64 {
        self.served[pod].version
    }

    /// A number that grows with each change to a pod.
    pub fn last_version(&self) -> u64 {
        self.last_version
    }

    pub fn add_node(&mut self, name: &str, cpu: &str, memory: &str) {
        self.put(
            "Node",
            name,
            json!({
                "metadata": { "labels": { "kubernetes.io/hostname": name } },
                "status": {
                    "allocatable": { "cpu": cpu, "memory": memory, "pods": "110" },
                    "conditions": [{ "type": "Ready", "status": "True" }],
                },
            }),
        );
    }

    /// Gives the pods another controller, and makes it the VPA's target.
    pub fn owned_by(&mut self, kind: &str) {
        let owners = json!([{ "kind": kind, "name": "web", "controller": true }]);
        self.pod_extras = json!({ "metadata": { "ownerReferences": owners } });
        self.vpa["spec"]["targetRef"]["kind"] = kind.into();
        if Kind::named(kind).is_some() {
            self.put(kind, "web", json!({}));
        }
    }

    pub fn policy(&mut self, mut policy: Value) {
        policy["containerName"] = "*".into();
        self.vpa["spec"]["resourcePolicy"] = json!({ "containerPolicies": [policy] });
    }

    pub fn annotate(&mut self, name: &str, value: &str) {
        self.vpa["metadata"]["annotations"][format!("podfit.io/{name}")] = value.into();
    }

    pub fn recommend(&mut self, cpu: &str, memory: &str) {
        self.recommend_each(&[("app", cpu, memory)]);
    }

    /// An amount is a target that is also both bounds, or `lower..target..upper`.
    pub fn recommend_each(&mut self, containers: &[(&str, &str, &str)]) {
        let entries = containers.iter().map(|(name, cpu, memory)| {
            let figure = |text: &str, index| text.split("..").cycle().nth(index).map(String::from);
            let list = |index| json!({ "cpu": figure(cpu, index), "memory": figure(memory, index) });
            json!({ "containerName": name, "lowerBound": list(0), "target": list(1), "upperBound": list(2) })
        });
        self.vpa["status"]["recommendation"] = json!({ "containerRecommendations": entries.collect::<Vec<_>>() });
    }

    pub fn low_confidence(&mut self, low: bool) {
        let mut conditions = self.vpa["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.retain(|condition| condition["type"] != "LowConfidence");
        conditions.insert(0, json!({ "type": "LowConfidence", "status": if low { "True" } else { "False" } }));
        self.vpa["status"]["conditions"] = conditions.into();
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = after(self.now, time);
    }

    /// Brings the world up to date.
    pub fn observe(&mut self) -> Arc<Vpa> {
        let known: Vec<String> = self.world.space("ns").pods().map(|pod| pod.meta.name.to_string()).collect();
        let is_gone = |name: &String| name.starts_with("web-") && self.pods.iter().all(|pod| pod.name != *name);
        for name in &known.into_iter().filter(is_gone).collect::<Vec<_>>() {
            self.remove("Pod", name);
            self.served.remove(name);
            self.last_version += 1;
        }
        self.pods.clone().iter().for_each(|pod| self.serve(pod));
        let strategy = json!({ "rollingUpdate": { "maxSurge": "25%" } });
        self.put("Deployment", "web", json!({ "spec": { "replicas": self.replicas, "strategy": strategy } }));
        let owners = json!([{ "kind": "Deployment", "name": "web", "controller": true }]);
        self.put("ReplicaSet", "web-1", json!({ "metadata": { "ownerReferences": owners } }));
        if let Some(desired) = self.pdb {
            let healthy = self.ready();
            let status = json!({ "currentHealthy": healthy, "desiredHealthy": desired, "disruptionsAllowed": healthy.saturating_sub(desired) });
            self.put("PodDisruptionBudget", "guard", json!({ "spec": { "selector": {} }, "status": status }));
        }
        if let Some(hard) = self.quota {
            let list = |amount| json!({ "requests.memory": Resource::Memory.spell(amount) });
            self.put(
                "ResourceQuota",
                "team",
                json!({ "status": { "hard": list(hard), "used": list(self.memory_requested()) } }),
            );
        }
        self.put("VerticalPodAutoscaler", "web", self.vpa.clone());
        self.world.space("ns").vpa("web").unwrap().clone()
    }

    fn serve(&mut self, pod: &Replica) {
        let earlier = self.served.get(&pod.name);
        let is_same = |(replica, of_pod, of_container): &(Replica, Value, Value)| {
            replica == pod && *of_pod == self.pod_extras && *of_container == self.container_extras
        };
        if earlier.is_some_and(|earlier| is_same(&earlier.from)) {
            return;
        }
        let from = (pod.clone(), self.pod_extras.clone(), self.container_extras.clone());
        let ready_changed = match earlier {
            Some(earlier) if earlier.ready == pod.ready => earlier.ready_changed,
            Some(_) => self.now,
            None => pod.started,
        };
        let mut json = self.json(pod, ready_changed);
        if earlier.is_none_or(|earlier| earlier.json != json) {
            self.last_version += 1;
            let served =
                Served { from, json: json.clone(), version: self.last_version, ready: pod.ready, ready_changed };
            self.served.insert(pod.name.clone(), served);
            json["metadata"]["resourceVersion"] = self.last_version.to_string().into();
            self.put("Pod", &pod.name, json);
        } else if let Some(served) = self.served.get_mut(&pod.name) {
            served.from = from;
        }
    }

    fn json(&self, pod: &Replica, ready_changed: Timestamp) -> Value {
        let exit = |reason: &'static str, code: i32| move |(from, to)| json!({ "reason": reason, "exitCode": code, "startedAt": from, "finishedAt": to });
        let last = pod.killed.map(exit("OOMKilled", 137)).or(pod.crashed.map(exit("Error", 1)));
        let state =
            if pod.down { json!({ "waiting": {} }) } else { json!({ "running": { "startedAt": pod.started } }) };
        let mut conditions = vec![
            json!({ "type": "Ready", "status": if pod.ready { "True" } else { "False" }, "lastTransitionTime": ready_changed }),
        ];
        conditions.extend(pod.pending.map(|(reason, since)| {
            let type_ = if reason == "Error" { "PodResizeInProgress" } else { "PodResizePending" };
            json!({ "type": type_, "status": "True", "reason": reason, "lastTransitionTime": since })
        }));
        let mut container = json!({ "name": "app", "image": pod.image, "resources": pod.spec });
        merge(&mut container, self.container_extras.clone());
        let mut json = json!({
            "metadata": {
                "uid": pod.name,
                "labels": { "app": "web" },
                "creationTimestamp": pod.created,
                "annotations": pod.annotations,
                "ownerReferences": [{ "kind": "ReplicaSet", "name": "web-1", "controller": true }],
            },
            "spec": { "nodeName": pod.node, "containers": [container] },
            "status": {
                "phase": pod.ended.unwrap_or("Running"),
                "startTime": pod.created,
                "conditions": conditions,
                "containerStatuses": [{
                    "name": "app", "ready": pod.ready, "restartCount": pod.restarts, "resources": pod.running,
                    "state": state, "lastState": { "terminated": last },
                }],
            },
        });
        if pod.node.is_none() {
            let condition = json!({
                "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0 nodes are available",
                "lastTransitionTime": pod.created,
            });
            json["status"] = json!({ "phase": "Pending", "conditions": [condition] });
        }
        merge(&mut json, self.pod_extras.clone());
        json
    }

    pub fn ready(&self) -> usize {
        self.pods.iter().filter(|pod| pod.ready).count()
    }

    pub fn memory_requested(&self) -> Amount {
        self.pods.iter().map(|pod| pod.spec.request(Resource::Memory).max(pod.running.request(Resource::Memory))).sum()
    }

    fn unsized_pod(&self) -> Replica {
        Replica {
            created: self.now,
            started: self.now,
            spec: self.template,
            image: self.image.clone(),
            ..Replica::default()
        }
    }

    /// A new pod as the webhook leaves it.
    pub fn admitted(&mut self) -> Replica {
        let mut pod = self.unsized_pod();
        let vpa = self.observe();
        let mut json = self.json(&pod, self.now);
        json["status"] = json!({});
        self.webhook_world.set_offer(self.world.offer().cloned());
        let admission = admit(&self.webhook_world, &vpa, &Pod::deserialize(json).unwrap(), &self.settings, self.now);
        pod.annotations.extend(admission.annotations);
        pod.spec = admission.resources.first().map_or(pod.spec, |(_, resources)| *resources);
        pod
    }

    /// Creates and deletes pods as a ReplicaSet would.
    pub fn replenish(&mut self, ready: bool) {
        self.pods.truncate(self.replicas);
        while self.pods.len() < self.replicas {
            let pod = if self.webhook_sizes { self.admitted() } else { self.unsized_pod() };
            if self.quota.is_some_and(|hard| self.memory_requested() + pod.spec.request(Resource::Memory) > hard) {
                return;
            }
            self.serial += 1;
            let name = format!("web-{:03}", self.serial);
            let node = (!self.needs_scheduler).then(|| "node".into());
            let ready = ready && node.is_some();
            self.pods.push(Replica { name, node, ready, running: pod.spec, cgroup: pod.spec.limits.memory, ..pod });
        }
    }

    /// Makes the resizes that are asked for. As in a real kubelet, one for a container that is down misses the cgroup.
    pub fn actuate(&mut self) {
        let restarts = self.container_extras["resizePolicy"].is_array();
        for pod in &mut self.pods {
            pod.pending = None;
            if std::mem::replace(&mut pod.running, pod.spec) != pod.spec && !pod.down {
                pod.cgroup = pod.spec.limits.memory;
                if restarts {
                    *pod = Replica {
                        ready: false,
                        restarts: pod.restarts + 1,
                        started: self.now,
                        killed: None,
                        crashed: None,
                        ..pod.clone()
                    };
                }
            }
        }
    }

    /// OOM-kills a pod's container, which then restarts or stays down.
    pub fn kill(&mut self, index: usize, stays_down: bool) {
        let pod = &mut self.pods[index];
        pod.restarts += u32::from(pod.down) + u32::from(!stays_down);
        pod.killed = Some((pod.started, self.now));
        pod.crashed = None;
        pod.started = self.now;
        pod.down = stays_down;
        pod.ready = !stays_down;
    }

    /// Ends a pod's container with exit code 1. It then restarts or stays down.
    pub fn crash(&mut self, index: usize, stays_down: bool) {
        self.kill(index, stays_down);
        self.pods[index].crashed = self.pods[index].killed.take();
    }

    pub fn plan(&mut self) -> Plan {
        let vpa = self.observe();
        let sample = |usage| Sample { at: self.now, memory_by_container: vec![("app".into(), usage)] };
        let usage: HashMap<_, _> =
            self.pods.iter().filter_map(|pod| Some((pod.name.clone(), sample(pod.usage?)))).collect();
        let webhook_fault = (!self.lease_is_fresh).then_some("the Lease is stale");
        let facts =
            Facts { now: self.now, fleet: &self.fleet, usage: &usage, webhook_fault, kubernetes_minor: self.minor };
        plan(&self.world, &vpa, self.state.clone(), &self.settings, &self.update, facts)
    }

    /// Writes annotations on the VPA, or removes them.
    pub fn store(&mut self, annotations: impl IntoIterator<Item = (&'static str, Option<String>)>) {
        let all = self.vpa["metadata"]["annotations"].as_object_mut().unwrap();
        for (key, value) in annotations {
            all.remove(key);
            all.extend(value.map(|value| (key.to_owned(), value.into())));
        }
    }

    /// Forgets all that the updater has not stored.
    pub fn restart_updater(&mut self) {
        self.fleet = SharedState::default();
        self.state = VpaState::read(&self.observe());
    }

    /// Stores a plan's state and counts its outcome.
    pub fn record(&mut self, plan: &Plan) {
        self.store(plan.ledger.annotations());
        self.state = plan.ledger.clone();
        let vpa = self.world.space("ns").vpa("web").unwrap();
        plan.outcome.iter().for_each(|outcome| self.fleet.record(vpa, outcome, self.now));
    }

    pub fn take_step(&mut self, pod: &Pod, step: &Step) {
        self.fleet.begin(pod, step, &self.update, self.now);
        self.apply(pod, step);
    }

    /// What the API server does for a step.
    pub fn apply(&mut self, pod: &Pod, step: &Step) {
        let index = self.pods.iter().position(|replica| *replica.name == *pod.meta.name).unwrap();
        let mut mark = |marks: &Marks| {
            for (key, value) in marks {
                self.pods[index].annotations.remove(key);
                self.pods[index].annotations.extend(value.clone().map(|value| (key.clone(), value)));
            }
        };
        match step {
            Step::Evict { .. } => {
                self.pods.remove(index);
                self.evictions += 1;
            }
            Step::Resize { resources, before, after, .. } => {
                [before, after].into_iter().for_each(mark);
                self.pods[index].spec = resources[0];
                self.resizes += 1;
            }
            Step::Mark(marks) => mark(marks),
            Step::Settled | Step::InProgress | Step::Hold(_) => {}
        }
    }

    /// One plan, carried out. Nothing else in the cluster moves.
    pub fn act(&mut self) -> Plan {
        let plan = self.plan();
        self.record(&plan);
        plan.steps.iter().for_each(|(pod, step)| self.take_step(pod, step));
        plan
    }

    /// Lets everything run for this many rounds of 10 seconds, and returns the last plan.
    pub fn run(&mut self, rounds: usize) -> Plan {
        for _ in 0..rounds {
            self.act();
            self.pass(Duration::from_secs(10));
            self.pods.iter_mut().for_each(|pod| pod.ready = !pod.down);
            self.actuate();
            self.replenish(true);
        }
        self.plan()
    }

    /// Each pod's figures for a resource, as people read them.
    pub fn sizes(&self, resource: Resource) -> Vec<String> {
        self.pods.iter().map(|pod| pod.spec.readable(resource)).collect()
    }
}

fn parse(kind: &str, name: &str, mut json: Value) -> Object {
    merge(&mut json, json!({ "metadata": { "namespace": "ns", "name": name } }));
    Object::parse_detailed(Kind::named(kind).unwrap(), &json.to_string()).unwrap()
}

pub fn reason(plan: &Plan) -> Option<Reason> {
    plan.hold().map(|(_, hold)| hold.reason)
}
