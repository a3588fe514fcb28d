//! Simulated nodes. One task plays the kubelet for all of them: it watches the pods that the real scheduler binds,
//! writes their status and finishes their deletion. Nothing runs in a pod; its usage comes from a [`Script`].
//!
//! Pods bound to any other node are left alone, so a test can write their status itself.

mod container;
pub(crate) mod metrics;
mod pod;
mod script;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use metrics::MetricsFault;
use pod::{Pod, Room, Size};
use script::Rule;
pub use script::{Resizes, Script};

use crate::api::call;
use crate::{Object, lock, quantity, runtime};

const TICK: Duration = Duration::from_millis(50);
const CONCURRENT_WRITES: usize = 16;

/// A pod's namespace and name.
type Key = (String, String);

#[derive(Default)]
struct State {
    allocatable: HashMap<String, Size>,
    pods: BTreeMap<Key, Pod>,
    /// By namespace.
    rules: HashMap<String, Vec<Rule>>,
    metrics_fault: Option<MetricsFault>,
}

/// The simulated nodes of one cluster.
pub(crate) struct Nodes {
    client: kube::Client,
    state: Arc<Mutex<State>>,
    tasks: Mutex<JoinSet<()>>,
}

impl Nodes {
    pub fn new(client: kube::Client) -> Self {
        Self { client, state: Arc::default(), tasks: Mutex::default() }
    }

    /// Takes charge of a node, and returns the Node object to create.
    pub fn add(&self, name: &str, cpu: &str, memory: &str) -> Value {
        let mut tasks = lock(&self.tasks);
        if tasks.is_empty() {
            tasks.spawn_on(watch(self.client.clone(), self.state.clone()), runtime().handle());
            tasks.spawn_on(report(self.client.clone(), self.state.clone()), runtime().handle());
        }
        lock(&self.state).allocatable.insert(name.into(), [quantity("cpu", cpu), quantity("memory", memory)]);
        let size = json!({"cpu": cpu, "memory": memory, "pods": "100000"});
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]},
        })
    }

    pub fn script(&self, namespace: &str, prefix: &str) -> Script {
        Script { state: self.state.clone(), namespace: namespace.into(), prefix: prefix.into(), container: None }
    }

    pub fn metrics_api(&self) -> axum::Router {
        metrics::router(self.state.clone())
    }

    pub fn break_metrics(&self, fault: Option<MetricsFault>) {
        lock(&self.state).metrics_fault = fault;
    }
}

impl State {
    fn pods_mut(&mut self, namespace: &str, prefix: &str) -> impl Iterator<Item = &mut Pod> {
        let from = self.pods.range_mut((namespace.to_owned(), prefix.to_owned())..);
        from.take_while(move |(key, _)| key.0 == namespace && key.1.starts_with(prefix)).map(|(_, pod)| pod)
    }

    fn observe(&mut self, key: Key, object: Value) {
        match self.pods.get_mut(&key) {
            Some(pod) if pod.object.uid() == object.uid() => (pod.object, pod.due) = (object, true),
            _ if self.allocatable.contains_key(object["spec"]["nodeName"].text()) => {
                self.pods.insert(key, Pod::start(object, Timestamp::now()));
            }
            _ => {}
        }
    }

    fn room(&self, pod: &Pod) -> Room {
        let allocatable = self.allocatable[pod.node()];
        let others = self.pods.values().filter(|it| it.node() == pod.node() && it.object.uid() != pod.object.uid());
        let free = others.map(Pod::allocated).fold(allocatable, |free, used| [free[0] - used[0], free[1] - used[1]]);
        Room { allocatable, free }
    }

    /// Steps the pods that are due, and returns the requests that follow: method, subresource and body.
    fn step(&mut self) -> Vec<(Key, &'static str, &'static str, Value)> {
        let due = self.pods.iter().filter(|(_, pod)| pod.due);
        let due: Vec<_> = due.map(|(key, pod)| (key.clone(), pod.wants_resize().then(|| self.room(pod)))).collect();
        let mut requests = Vec::new();
        for (key, room) in due {
            let Some(pod) = self.pods.get_mut(&key) else { continue };
            if pod.object["metadata"]["deletionTimestamp"].is_null() {
                let patch = pod.step(self.rules.get(&key.0).map_or(&[], Vec::as_slice), room, Timestamp::now());
                if patch != pod.reported {
                    pod.reported = patch.clone();
                    requests.push((key, "STRATEGIC", "/status", patch));
                }
            } else {
                pod.due = false;
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.object.uid()}});
                requests.push((key, "DELETE", "", options));
            }
        }
        requests
    }
}

impl metrics::Source for Arc<Mutex<State>> {
    fn samples(&self, namespace: Option<&str>, wanted: &dyn Fn(&Value) -> bool) -> Vec<Value> {
        let (state, now) = (lock(self), Timestamp::now());
        let pods = state.pods.range((namespace.unwrap_or_default().to_owned(), String::new())..);
        let pods = pods.take_while(|(key, _)| namespace.is_none_or(|namespace| key.0 == namespace));
        let pods = pods.filter(|(_, pod)| wanted(&pod.object["metadata"]["labels"]));
        pods.filter_map(|(key, pod)| pod.sample(state.rules.get(&key.0)?, now)).collect()
    }

    fn fault(&self) -> Option<MetricsFault> {
        lock(self).metrics_fault.clone()
    }
}

async fn watch(client: kube::Client, state: Arc<Mutex<State>>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
    let pods = kube::Api::<DynamicObject>::all_with(client, &resource);
    let mut events = watcher::watcher(pods, watcher::Config::default().fields("spec.nodeName!=")).boxed();
    let key = |pod: &DynamicObject| {
        (pod.metadata.namespace.clone().unwrap_or_default(), pod.metadata.name.clone().unwrap_or_default())
    };
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(mut pod) | Event::InitApply(mut pod)) => {
                pod.metadata.managed_fields = None;
                lock(&state).observe(key(&pod), json!(pod));
            }
            Ok(Event::Delete(pod)) => drop(lock(&state).pods.remove(&key(&pod))),
            Ok(Event::Init | Event::InitDone) => {}
            Err(_) => tokio::time::sleep(10 * TICK).await,
        }
    }
}

async fn report(client: kube::Client, state: Arc<Mutex<State>>) {
    let (client, state) = (&client, &state);
    loop {
        let requests = lock(state).step();
        let send = |(key, method, subresource, body): (Key, &'static str, &'static str, Value)| async move {
            let path = format!("/api/v1/namespaces/{}/pods/{}{subresource}", key.0, key.1);
            let Err(error) = call(client, method, &path, &body).await else { return };
            if error.code == 404 {
                return;
            }
            if error.code == 422 {
                eprintln!("the simulated node's write to {path} was refused: {}", error.message);
            } else if let Some(pod) = lock(state).pods.get_mut(&key) {
                (pod.reported, pod.due) = (Value::Null, true);
            }
        };
        futures::stream::iter(requests).for_each_concurrent(CONCURRENT_WRITES, send).await;
        tokio::time::sleep(TICK).await;
    }
}

/// A time as Kubernetes writes it, in whole seconds.
fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}
