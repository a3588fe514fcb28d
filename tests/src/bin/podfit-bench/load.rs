//! The cluster under measurement: Deployments of ten two-container pods, with noisy usage.

use jiff::{SignedDuration, Timestamp};
use testbed::*;

pub const REPLICAS: usize = 10;
/// Each container's memory request and limit, in MiB.
pub const MEMORY: u32 = 300;
const CONTAINERS: [&str; 2] = ["app", "proxy"];

/// A loaded cluster.
pub struct Load {
    pub cluster: Cluster,
    namespaces: Vec<Namespace>,
    pub workloads: usize,
}

impl Load {
    pub fn create(workloads: usize, namespaces: usize, container: fn(&str) -> Value) -> Self {
        let cluster = Cluster::start(Options { controllers: "deployment,replicaset", ..Options::default() });
        cluster.add_node("large", "100000", "1000Ti", json!({}));
        let namespaces: Vec<_> = (0..namespaces).map(|index| cluster.namespace(&format!("team-{index}"))).collect();
        for ns in &namespaces {
            ns.script("").usage("100m", "200Mi").noise(0.3, 0.1);
        }
        let load = Self { cluster, namespaces, workloads };
        for (ns, name) in load.each() {
            let spec = json!({"spec": {"template": {"spec": {"nodeName": "large"}}}});
            ns.create(merge(deployment(&name, REPLICAS, &CONTAINERS.map(container)), spec));
        }
        for (ns, name) in load.each() {
            let ready = || ns.get("deployment", &name)["status"]["readyReplicas"] == REPLICAS;
            wait_up_to(seconds(1800), "the pods", ready);
        }
        load
    }

    /// The namespace and the name of every workload.
    pub fn each(&self) -> impl Iterator<Item = (&Namespace, String)> {
        (0..self.workloads).map(|index| (&self.namespaces[index % self.namespaces.len()], format!("service-{index}")))
    }

    /// Gives every workload a new VPA without a status, and two days of history.
    pub fn reset_autoscalers(&self) {
        self.reset_autoscalers_without_history();
        for (ns, name) in self.each() {
            for container in CONTAINERS {
                ns.create(checkpoint(&name, container));
            }
        }
    }

    pub fn reset_autoscalers_without_history(&self) {
        for ns in &self.namespaces {
            ns.delete("vpa", "");
            ns.delete("vpacheckpoint", "");
        }
        for (ns, name) in self.each() {
            ns.create(vpa(&name, "InPlaceOrRecreate"));
        }
    }

    /// Gives the first namespace as many VPAs as there are workloads, and returns its workloads.
    pub fn crowd_one_namespace(&self) -> Vec<(&Namespace, String)> {
        let crowded = &self.namespaces[0];
        let (own, others): (Vec<_>, Vec<_>) = self.each().partition(|(ns, _)| ns.name == crowded.name);
        for (_, name) in others {
            crowded.create(vpa(&name, "InPlaceOrRecreate"));
        }
        own
    }

    /// Whether every VPA has a recommendation.
    pub fn is_recommended(&self) -> bool {
        let recommended = |vpa: &Value| vpa.target("app", "cpu").is_some();
        self.namespaces.iter().rev().all(|ns| ns.list("vpa").iter().all(recommended))
    }
}

/// Its requests lie within the bounds that the history gives, so that the updater has nothing to do.
pub fn small_container(name: &str) -> Value {
    container(name, "150m", &format!("{MEMORY}Mi/{MEMORY}Mi"))
}

/// The same with variables and probes.
pub fn realistic_container(name: &str) -> Value {
    let env = (0..8).map(|index| json!({"name": format!("SETTING_{index}"), "value": "https://service.example/path"}));
    let probe = json!({"httpGet": {"path": "/healthz", "port": 8080}});
    let details = json!({"env": env.collect::<Vec<_>>(), "livenessProbe": probe, "readinessProbe": probe});
    merge(small_container(name), details)
}

/// A cluster that starts no pods, for ScaledObjects whose replicas only need to be counted.
pub fn cluster_without_pods() -> Namespace {
    Cluster::start(Options { controllers: "", simulated_node: false, ..Options::default() }).namespace("shop")
}

/// Creates a Deployment at zero, and a ScaledObject for it.
pub fn create_scaled_object(ns: &Namespace, name: &str, trigger: Value, polling_interval: u32) {
    ns.create(deployment(name, 0, &[container("app", "10m", "")]));
    let spec = json!({"scaleTargetRef": {"name": name}, "pollingInterval": polling_interval, "triggers": [trigger]});
    ns.create(
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name}, "spec": spec}),
    );
}

/// Waits until every ScaledObject passes the check.
pub fn wait_scaled_objects(ns: &Namespace, what: &str, check: impl Fn(&Value) -> bool) {
    wait_up_to(seconds(900), what, || {
        std::thread::sleep(seconds(2));
        ns.list("so").iter().all(&check)
    });
}

/// What two days of the scripted usage leave in upstream's format.
fn checkpoint(vpa: &str, container: &str) -> Value {
    let ago = |hours| format!("{:.0}", Timestamp::now() - SignedDuration::from_hours(hours));
    let histogram = |total: u32, buckets: Value| json!({"referenceTimestamp": ago(0), "totalWeight": total, "bucketWeights": buckets});
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscalerCheckpoint",
        "metadata": {"name": format!("{vpa}-{container}")},
        "spec": {"vpaObjectName": vpa, "containerName": container},
        "status": {
            "version": "v3",
            "firstSampleStart": ago(48),
            "lastSampleStart": ago(0),
            "lastUpdateTime": ago(0),
            "totalSamplesCount": 2 * 1440 * REPLICAS,
            "cpuHistogram": histogram(1500, json!({"6": 7400, "7": 9100, "8": 9500, "9": 10000, "10": 2700})),
            "memoryHistogram": histogram(15, json!({"15": 10000})),
        },
    })
}
