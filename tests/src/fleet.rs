//! A stand-in for Cluster API: its objects in the namespace `fleet`, and one thread that plays its controllers.
//!
//! Set `PODFIT_CAPI_CRDS` to a folder with Cluster API's own CRDs to use those in place of the stand-in's.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Api, Cluster, Object, lock, merge, wait};

const GROUP: &str = "cluster.x-k8s.io";
const DEPLOYMENT: &str = "cluster.x-k8s.io/deployment-name";
const DELETE: &str = "cluster.x-k8s.io/delete-machine";

/// CPU and memory.
#[derive(Clone, Copy)]
pub struct NodeSize {
    pub capacity: [&'static str; 2],
    pub allocatable: [&'static str; 2],
}

impl NodeSize {
    pub const SMALL: Self = Self { capacity: ["4", "16Gi"], allocatable: ["3900m", "14Gi"] };
    pub const LARGE: Self = Self { capacity: ["16", "64Gi"], allocatable: ["15800m", "60Gi"] };
}

/// It dereferences to an [`Api`] for the namespace `fleet` of the management cluster.
pub struct Fleet {
    controllers: Arc<Controllers>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Controllers {
    management: Api,
    workload: Cluster,
    sizes: Mutex<HashMap<String, NodeSize>>,
    /// The groups whose Machines get no Node for now.
    withheld: Mutex<HashSet<String>>,
    undrained: Mutex<Vec<String>>,
}

impl Fleet {
    /// The simulated node that `workload` started with takes no more pods.
    pub fn start(management: &Cluster, workload: &Cluster) -> Self {
        install_crds(management);
        management.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "fleet"}}));
        let management = management.within("fleet");
        management.apply(object("Cluster", "shop", json!({"spec": {"paused": false}})));
        if workload.try_get("node", "node").is_some() {
            let taints = json!([{"key": "testbed/retired", "effect": "NoSchedule"}]);
            workload.patch("node", "node", json!({"spec": {"taints": taints}}));
        }
        let (sizes, withheld, undrained) = Default::default();
        let controllers = Arc::new(Controllers { management, workload: workload.clone(), sizes, withheld, undrained });
        let ((stop, stopped), shared) = (channel(), controllers.clone());
        let thread = std::thread::spawn(move || {
            let mut pause = Duration::ZERO;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                shared.reconcile();
                pause = (began.elapsed() * 3).clamp(Duration::from_millis(200), Duration::from_secs(5));
            }
        });
        Self { controllers, thread: Some((stop, thread)) }
    }

    /// Adds a MachineDeployment whose infrastructure template gives its capacity. Its nodes have the label `group`.
    pub fn add_group(&self, name: &str, size: NodeSize, replicas: usize, max: usize) {
        lock(&self.controllers.sizes).insert(name.into(), size);
        let [cpu, memory] = size.capacity;
        self.apply(json!({
            "apiVersion": format!("infrastructure.{GROUP}/v1beta2"), "kind": "TestMachineTemplate",
            "metadata": {"name": name}, "status": {"capacity": {"cpu": cpu, "memory": memory}},
        }));
        let bound = |which| format!("{GROUP}/cluster-api-autoscaler-node-group-{which}-size");
        let annotations = json!({
            bound("min"): "0", bound("max"): max.to_string(),
            "capacity.cluster-autoscaler.kubernetes.io/labels": format!("group={name}"),
        });
        let infrastructure =
            json!({"apiGroup": format!("infrastructure.{GROUP}"), "kind": "TestMachineTemplate", "name": name});
        let machine = json!({"clusterName": "shop", "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": infrastructure});
        let labels = json!({DEPLOYMENT: name, "cluster.x-k8s.io/cluster-name": "shop"});
        let spec = json!({
            "clusterName": "shop", "replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": machine},
        });
        let group = self.apply(object(
            "MachineDeployment",
            name,
            json!({"metadata": {"annotations": annotations}, "spec": spec}),
        ));
        self.add_machine_set(&group, 1);
    }

    /// A MachineSet of a MachineDeployment. Only that of revision 1 gets Machines; a second one stands for a rollout.
    pub fn add_machine_set(&self, group: &Value, revision: u32) {
        let metadata = json!({
            "labels": group["spec"]["selector"]["matchLabels"], "ownerReferences": [owner(group)],
            "annotations": {"machinedeployment.clusters.x-k8s.io/revision": revision.to_string()},
        });
        let name = format!("{}-{revision}", group.name());
        self.apply(object("MachineSet", &name, json!({"metadata": metadata, "spec": group["spec"]})));
    }

    pub fn target(&self, group: &str) -> i64 {
        self.get("machinedeployments", group)["spec"]["replicas"].as_i64().unwrap_or(0)
    }

    pub fn set_target(&self, group: &str, replicas: i64) {
        self.patch("machinedeployments", group, json!({"spec": {"replicas": replicas}}));
    }

    pub fn machines(&self, group: &str) -> Vec<Value> {
        self.list("machines").into_iter().filter(|machine| machine["metadata"]["labels"][DEPLOYMENT] == group).collect()
    }

    /// Waits until the group has this many nodes, and returns their names.
    #[track_caller]
    pub fn wait_nodes(&self, group: &str, count: usize) -> Vec<String> {
        wait(&format!("{count} nodes in {group}"), || {
            let nodes = self.controllers.workload.list("nodes");
            let own = nodes.iter().filter(|node| node["metadata"]["labels"]["group"] == group);
            Some(own.map(|node| node.name().to_owned()).collect::<Vec<_>>()).filter(|names| names.len() == count)
        })
    }

    /// While this is on, the group's new Machines get no Node.
    pub fn withhold(&self, group: &str, on: bool) {
        let mut withheld = lock(&self.controllers.withheld);
        withheld.remove(group);
        withheld.extend(on.then(|| group.to_owned()));
    }

    /// The pods that were still on a node when its Machine went.
    pub fn undrained(&self) -> Vec<String> {
        lock(&self.controllers.undrained).clone()
    }
}

impl Controllers {
    fn reconcile(&self) {
        let [groups, sets, machines] =
            ["machinedeployments", "machinesets", "machines"].map(|kind| self.management.list(kind));
        for group in &groups {
            let Some(set) = sets.iter().find(|set| set.name() == format!("{}-1", group.name())) else { continue };
            let replicas = group["spec"]["replicas"].as_u64().unwrap_or(0) as usize;
            if set["spec"]["replicas"] != replicas {
                self.management.patch("machinesets", set.name(), json!({"spec": {"replicas": replicas}}));
            }
            let mut own: Vec<_> =
                machines.iter().filter(|it| it["metadata"]["labels"][DEPLOYMENT] == group.name()).collect();
            for _ in own.len()..replicas {
                let labels = &group["spec"]["selector"]["matchLabels"];
                let metadata = json!({"labels": labels, "ownerReferences": [owner(set)]});
                let name = format!("{}-{:06x}", group.name(), rand::random::<u32>() >> 8);
                self.management.create(object(
                    "Machine",
                    &name,
                    json!({"metadata": metadata, "spec": group["spec"]["template"]["spec"]}),
                ));
            }
            // As a MachineSet ranks them: the annotated ones, then those without a Node, then by name.
            own.sort_by_key(|machine| (machine.annotation(DELETE).is_none(), !machine["status"]["nodeRef"].is_null()));
            let (surplus, kept) = own.split_at(own.len().saturating_sub(replicas));
            surplus.iter().for_each(|machine| self.delete(machine.name()));
            if !lock(&self.withheld).contains(group.name()) {
                kept.iter()
                    .filter(|it| it["status"]["nodeRef"].is_null())
                    .for_each(|it| self.boot(group.name(), it.name()));
            }
        }
    }

    fn boot(&self, group: &str, name: &str) {
        let NodeSize { capacity, allocatable: [cpu, memory] } = lock(&self.sizes)[group];
        let provider_id = json!({"spec": {"providerID": format!("test://{name}")}});
        self.management.patch("machines", name, provider_id.clone());
        let own = json!({
            "metadata": {"labels": {"group": group, "kubernetes.io/arch": "amd64"}},
            "status": {"capacity": {"cpu": capacity[0], "memory": capacity[1], "pods": "110"}, "allocatable": {"pods": "110"}},
        });
        self.workload.add_node(name, cpu, memory, merge(own, provider_id));
        self.management.patch("machines", &format!("{name}/status"), json!({"status": {"nodeRef": {"name": name}}}));
    }

    fn delete(&self, name: &str) {
        let pods = self.workload.call("GET", &format!("/api/v1/pods?fieldSelector=spec.nodeName={name}"), &Value::Null);
        for pod in pods.unwrap_or_default()["items"].items() {
            if pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet" {
                lock(&self.undrained).push(pod.name().into());
            }
            let path = self.workload.within(pod["metadata"]["namespace"].text()).path("pods", pod.name());
            let _ = self.workload.call("DELETE", &path, &json!({"gracePeriodSeconds": 0}));
        }
        let _ = self.workload.call("DELETE", &format!("/api/v1/nodes/{name}"), &Value::Null);
        self.management.delete("machines", name);
    }
}

impl std::ops::Deref for Fleet {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.controllers.management
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn object(kind: &str, name: &str, rest: Value) -> Value {
    merge(json!({"apiVersion": format!("{GROUP}/v1beta2"), "kind": kind, "metadata": {"name": name}}), rest)
}

fn owner(object: &Value) -> Value {
    let kind = if object["metadata"]["ownerReferences"].is_null() { "MachineDeployment" } else { "MachineSet" };
    json!({"apiVersion": format!("{GROUP}/v1beta2"), "kind": kind, "name": object.name(), "uid": object.uid(), "controller": true})
}

fn install_crds(cluster: &Cluster) {
    let real = std::env::var_os("PODFIT_CAPI_CRDS");
    for file in real.iter().flat_map(|folder| std::fs::read_dir(folder).expect("a folder of CRDs")).flatten() {
        cluster.apply_yaml(&std::fs::read_to_string(file.path()).expect("a readable CRD"));
    }
    let scale = json!({"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}});
    let infrastructure = format!("infrastructure.{GROUP}");
    for (group, kind, subresources) in [
        (GROUP, "Cluster", json!({})),
        (GROUP, "MachineDeployment", scale.clone()),
        (GROUP, "MachineSet", scale),
        (GROUP, "Machine", json!({"status": {}})),
        (&infrastructure, "TestMachineTemplate", json!({})),
    ] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1beta2", "served": true, "storage": true, "schema": schema, "subresources": subresources});
        if real.is_none() || group != GROUP {
            cluster.apply(json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": {"name": format!("{plural}.{group}")},
                "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]},
            }));
        }
        wait("the CRD to be served", || {
            cluster.call("GET", &format!("/apis/{group}/v1beta2/{plural}"), &Value::Null).is_ok()
        });
    }
}
