//! One test's part of a cluster.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::{Api, ApiError, Call, Cluster, Component, Object, Script, container, deployment, merge, vpa, wait};

/// The label and the taint that tie nodes to a namespace.
const OWNER: &str = "testbed/namespace";

/// A namespace, deleted on drop. It dereferences to an [`Api`] within it, and shows what it holds if the test fails.
pub struct Namespace {
    pub name: String,
    pub cluster: Cluster,
    api: Api,
    own_nodes: AtomicUsize,
}

impl Namespace {
    /// A namespace in [`Cluster::shared`], where no webhook runs.
    pub fn new(name: &str) -> Self {
        Cluster::shared().namespace(name)
    }

    /// A namespace in [`Cluster::shared_with_webhook`].
    pub fn with_webhook(name: &str) -> Self {
        Cluster::shared_with_webhook().0.namespace(name)
    }

    pub(crate) fn create(cluster: Cluster, stem: &str) -> Self {
        let mut name = stem.to_owned();
        for attempt in 2.. {
            match cluster.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}})) {
                Ok(_) => break,
                Err(ApiError { code: 409, .. }) => name = format!("{stem}-{attempt}"),
                Err(error) => panic!("cannot create the namespace {name}: {}", error.message),
            }
        }
        let api = cluster.within(&name);
        api.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}));
        Self { name, cluster, api, own_nodes: AtomicUsize::new(0) }
    }

    /// Starts a component for this namespace alone, and waits until it is ready. See [`Cluster::spawn_component`].
    #[track_caller]
    pub fn start(&self, component: &str, flags: &[&str]) -> Component {
        self.cluster.start_component(component, &[&[self.scope().as_str()], flags].concat())
    }

    /// The flag that confines a component to this namespace.
    pub fn scope(&self) -> String {
        format!("--vpa-object-namespace={}", self.name)
    }

    /// Scripts the pods, present and future, whose names start with `prefix`.
    pub fn script(&self, prefix: &str) -> Script {
        self.cluster.nodes().script(&self.name, prefix)
    }

    /// Adds a node that only this namespace uses, and returns its name. Later rollouts run on such nodes alone.
    pub fn add_node(&self, cpu: &str, memory: &str) -> String {
        let name = format!("{}-{}", self.name, self.own_nodes.fetch_add(1, Ordering::Relaxed));
        let taint = json!({"key": OWNER, "value": self.name, "effect": "NoSchedule"});
        let reserved = json!({"metadata": {"labels": {OWNER: self.name}}, "spec": {"taints": [taint]}});
        self.cluster.add_node(&name, cpu, memory, reserved);
        name
    }

    /// Rolls out a Deployment with one container, `app`, and returns its Ready pods. See [`container`].
    #[track_caller]
    pub fn deploy(&self, name: &str, replicas: usize, cpu: &str, memory: &str) -> Vec<Value> {
        self.roll_out(deployment(name, replicas, &[container("app", cpu, memory)]))
    }

    /// Applies a workload whose pods have the label `app: <name>`, and returns them once all are Ready.
    #[track_caller]
    pub fn roll_out(&self, workload: Value) -> Vec<Value> {
        let workload = self.apply(self.on_own_nodes(workload));
        self.wait_ready(workload.name(), workload["spec"]["replicas"].as_u64().unwrap_or(1) as usize)
    }

    /// Confines a workload to the nodes from [`Self::add_node`], if there are any.
    pub fn on_own_nodes(&self, workload: Value) -> Value {
        if self.own_nodes.load(Ordering::Relaxed) == 0 {
            return workload;
        }
        let placement =
            json!({"nodeSelector": {OWNER: self.name}, "tolerations": [{"key": OWNER, "value": self.name}]});
        merge(workload, json!({"spec": {"template": {"spec": placement}}}))
    }

    /// Applies a VPA for the Deployment of the same name.
    #[track_caller]
    pub fn vpa(&self, name: &str, mode: &str) -> Value {
        self.apply(vpa(name, mode))
    }

    /// Writes a recommendation for the container `app` into a VPA's status, with both bounds at the target.
    #[track_caller]
    pub fn recommend(&self, vpa: &str, cpu: &str, memory: &str) {
        self.recommend_each(vpa, &[("app", cpu, memory)]);
    }

    /// [`Self::recommend`] for several `(container, cpu, memory)`. An amount may be `lower..target..upper`.
    #[track_caller]
    pub fn recommend_each(&self, vpa: &str, containers: &[(&str, &str, &str)]) {
        let entry = |&(name, cpu, memory): &(&str, &str, &str)| {
            let mut entry = json!({"containerName": name});
            for (resource, amounts) in [("cpu", cpu), ("memory", memory)] {
                let amounts: Vec<_> = amounts.split("..").collect();
                for (field, index) in [("lowerBound", 0), ("target", 1), ("uncappedTarget", 1), ("upperBound", 2)] {
                    entry[field][resource] = amounts[index % amounts.len()].into();
                }
            }
            entry
        };
        let entries: Vec<_> = containers.iter().map(entry).collect();
        let status = json!({"status": {"recommendation": {"containerRecommendations": entries}}});
        self.patch("vpa", &format!("{vpa}/status"), status);
    }

    /// The pods with the label `app: <app>` that are not being deleted, by name.
    #[track_caller]
    pub fn pods(&self, app: &str) -> Vec<Value> {
        let mut pods = self.list("pods");
        pods.retain(|pod| pod["metadata"]["labels"]["app"] == app && pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// Waits until `app` has exactly `count` pods, all Ready, and returns them.
    #[track_caller]
    pub fn wait_ready(&self, app: &str, count: usize) -> Vec<Value> {
        self.wait_pods(app, count, "Ready", |pod| pod.is("Ready"))
    }

    /// Waits until `app` has exactly `count` pods, all of which pass `check`, and returns them.
    #[track_caller]
    pub fn wait_pods(&self, app: &str, count: usize, what: &str, check: impl Fn(&Value) -> bool) -> Vec<Value> {
        wait(&format!("{count} pods of {app} to be {what}"), || {
            Some(self.pods(app)).filter(|pods| pods.len() == count && pods.iter().all(&check))
        })
    }

    /// The messages of the events with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.list("events");
        events.iter().filter(|event| event["reason"] == reason).map(|event| event["message"].text().into()).collect()
    }

    /// Every request that podfit has made in this namespace, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.cluster.calls_mentioning(&format!(r#""namespace":"{}""#, self.name))
    }

    /// The names of the pods that podfit has evicted, in order.
    pub fn evictions(&self) -> Vec<String> {
        self.written("pods/eviction")
    }

    /// The pod's name for each resize that podfit has made, in order.
    pub fn resizes(&self) -> Vec<String> {
        self.written("pods/resize")
    }

    fn written(&self, resource: &str) -> Vec<String> {
        self.calls()
            .into_iter()
            .filter(|call| call.resource == resource && call.wrote())
            .map(|call| call.name)
            .collect()
    }

    /// Prints what helps to explain a failure. It must not panic, since it runs while the test unwinds.
    fn show(&self) {
        let list = |root: &str, plural: &str| {
            let path = format!("{root}/namespaces/{}/{plural}", self.name);
            self.call("GET", &path, &Value::Null).unwrap_or_default()["items"].items().to_vec()
        };
        eprintln!("---- namespace {} ----", self.name);
        for vpa in list("/apis/autoscaling.k8s.io/v1", "verticalpodautoscalers") {
            eprintln!("vpa {}: {} {}", vpa.name(), vpa["metadata"]["annotations"], vpa["status"]);
        }
        for pod in list("/api/v1", "pods").iter().take(20) {
            eprintln!("pod {}: {}, ready: {}", pod.name(), pod["status"]["phase"].text(), pod.is("Ready"));
            for container in pod["spec"]["containers"].items() {
                let name = container["name"].text();
                let state = &pod.container_status(name)["state"];
                eprintln!("  {name}: {} {state}, {} restarts", container["resources"], pod.restarts(name));
            }
        }
        let routine = ["Scheduled", "SuccessfulCreate", "ScalingReplicaSet", "Pulled", "Created", "Started"];
        for event in list("/api/v1", "events").iter().filter(|it| !routine.contains(&it["reason"].text())).take(30) {
            eprintln!("event {} on {}: {}", event["reason"], event["involvedObject"]["name"], event["message"]);
        }
        for call in self.calls().iter().filter(|call| call.code == 403).take(5) {
            eprintln!("forbidden: {} {} {}", call.account, call.verb, call.uri);
        }
    }
}

impl Deref for Namespace {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show();
        }
        // This only saves work for the tests that follow, and the API server may be down on purpose.
        let _ = self.call("DELETE", &format!("/api/v1/namespaces/{}", self.name), &Value::Null);
    }
}
