//! A seeded cluster of a few nodes, with pods and volumes.
//!
//! Many scenes share one API server. Each has its own namespaces and topology keys, and its pods select its nodes.

use testbed::*;

use super::dice::Dice;
use super::pods::{DRIVER, PRIORITIES, Palette, TAINTS, ZONES};

const ZONE_LABELS: [&str; 2] = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];

pub struct Scene {
    pub nodes: Vec<String>,
    /// The pods to place, as the API server stored them.
    pub cases: Vec<Value>,
}

pub fn create_shared_objects(cluster: &Cluster) {
    for (value, name) in PRIORITIES.iter().enumerate() {
        // A pod that may not preempt keeps its nomination when the scheduler fails to place it.
        let class = json!({ "value": value, "preemptionPolicy": "Never" });
        cluster.create(object("scheduling.k8s.io/v1", "PriorityClass", name, class));
    }
    let overhead = json!({ "podFixed": { "cpu": "250m", "memory": "256Mi", "ephemeral-storage": "1Gi" } });
    cluster.create(object(
        "node.k8s.io/v1",
        "RuntimeClass",
        "sandbox",
        json!({ "handler": "x", "overhead": overhead }),
    ));

    let in_one_zone = json!([{ "matchLabelExpressions": [{ "key": ZONE_LABELS[0], "values": [ZONES[0]] }] }]);
    for (name, provisioner, mode, topologies) in [
        ("anywhere", DRIVER, "WaitForFirstConsumer", json!([])),
        ("zonal", DRIVER, "WaitForFirstConsumer", in_one_zone),
        ("immediate", DRIVER, "Immediate", json!([])),
        ("measured", "lvm.example.com", "WaitForFirstConsumer", json!([])),
        ("manual", "kubernetes.io/no-provisioner", "WaitForFirstConsumer", json!([])),
        ("used-up", "kubernetes.io/no-provisioner", "WaitForFirstConsumer", json!([])),
    ] {
        let class = json!({ "provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies });
        cluster.create(object("storage.k8s.io/v1", "StorageClass", name, class));
    }
    for (name, reports_capacity) in [(DRIVER, false), ("lvm.example.com", true)] {
        let driver = json!({ "spec": { "storageCapacity": reports_capacity } });
        cluster.create(object("storage.k8s.io/v1", "CSIDriver", name, driver));
    }
    cluster.create(volume("free", json!({ "spec": { "storageClassName": "manual" } })));
    cluster.patch("pv", "free/status", json!({ "status": { "phase": "Available" } }));
}

impl Scene {
    pub fn create(cluster: &Cluster, seed: u64, cases: u64) -> Self {
        let dice = &mut Dice::new(seed);
        let palette = Palette::new(dice, seed, cluster.minor_version());
        for (index, namespace) in palette.namespaces.iter().enumerate() {
            let labels = json!({ "metadata": { "labels": { "team": index.to_string() } } });
            cluster.create(object("v1", "Namespace", namespace, labels));
        }
        for node in &palette.nodes {
            create_node(cluster, dice, &palette, node);
        }
        for claim in &palette.claims {
            create_claim(cluster, dice, &palette, claim);
        }
        for index in 0..dice.pick(&[3, 6, 9, 12]) {
            create_neighbour(cluster, dice, &palette, &format!("s{seed}-other{index}"));
        }
        let mut case = |index| create_pod(cluster, palette.pod(dice, &format!("s{seed}-case{index}"), true));
        Self { cases: (0..cases).map(&mut case).collect(), nodes: palette.nodes }
    }
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merge(json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }), rest)
}

fn create_node(cluster: &Cluster, dice: &mut Dice, palette: &Palette, name: &str) {
    let [host_key, zone_key, rack_key] = &palette.topology_keys;
    let mut labels = json!({ "scene": palette.name, host_key: name });
    let zone = dice.pick(&ZONES);
    for (key, value, percent) in [
        (&**zone_key, zone, 90),
        (ZONE_LABELS[0], zone, 80),
        (ZONE_LABELS[1], zone, 15),
        (rack_key, dice.pick(&["r1", "r2", ""]), 70),
        ("disk", dice.pick(&["ssd", "hdd"]), 70),
        ("cores", dice.pick(&["4", "8", "16", "many"]), 80),
    ] {
        if dice.chance(percent) {
            labels[key] = value.into();
        }
    }
    let mut taints = Vec::new();
    for key in TAINTS {
        if dice.chance(10) {
            let effect = dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
            taints.push(json!({ "key": key, "value": dice.pick(&["", "yes"]), "effect": effect }));
        }
    }
    let size = json!({
        "cpu": dice.pick(&["2", "3500m", "8", "16"]),
        "memory": dice.pick(&["4Gi", "8Gi", "32Gi"]),
        "pods": dice.pick(&["2", "4", "110", "110", "110"]),
        "ephemeral-storage": dice.pick(&["4Gi", "100Gi"]),
        "hugepages-2Mi": dice.pick(&["0", "8Mi"]),
        "example.com/gpu": dice.pick(&["0", "1", "2", "4"]),
    });
    let node = json!({
        "metadata": { "labels": labels },
        "spec": { "taints": taints, "unschedulable": dice.chance(6) },
        "status": { "capacity": size, "allocatable": size },
    });
    cluster.create(object("v1", "Node", name, node));

    if !palette.claims.is_empty() && dice.chance(70) {
        let driver = json!({ "name": DRIVER, "nodeID": name, "allocatable": { "count": dice.pick(&[1, 2, 3]) } });
        cluster.create(object("storage.k8s.io/v1", "CSINode", name, json!({ "spec": { "drivers": [driver] } })));
        // A volume that is still attached though no pod uses it.
        if dice.chance(25) {
            cluster.create(volume(name, json!({})));
            let spec = json!({ "attacher": DRIVER, "nodeName": name, "source": { "persistentVolumeName": name } });
            cluster.create(object("storage.k8s.io/v1", "VolumeAttachment", name, json!({ "spec": spec })));
        }
    }
}

fn volume(name: &str, rest: Value) -> Value {
    let spec = json!({
        "capacity": { "storage": "1Gi" },
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "anywhere",
        "csi": { "driver": DRIVER, "volumeHandle": name },
    });
    merge(object("v1", "PersistentVolume", name, json!({ "spec": spec })), rest)
}

fn claim(name: &str, class: &str) -> Value {
    let size = json!({ "requests": { "storage": "1Gi" } });
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": size });
    object("v1", "PersistentVolumeClaim", name, json!({ "spec": spec }))
}

fn create_claim(cluster: &Cluster, dice: &mut Dice, palette: &Palette, name: &str) {
    let api = cluster.within(&palette.namespaces[0]);
    let mut claim = claim(
        name,
        dice.pick(&["anywhere", "anywhere", "zonal", "zonal", "immediate", "measured", "manual", "used-up"]),
    );
    if dice.chance(20) {
        claim["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
    }
    if dice.chance(30) {
        if dice.chance(25) {
            claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] = dice.pick(&palette.nodes).into();
        }
        api.create(claim);
        return;
    }

    let mut volume = volume(name, json!({}));
    if dice.chance(35) {
        let in_zone = json!({ "key": palette.topology_keys[1], "operator": "In", "values": [dice.pick(&ZONES)] });
        let term = if dice.chance(50) { json!({ "matchExpressions": [in_zone] }) } else { palette.node_term(dice) };
        volume["spec"]["nodeAffinity"] = json!({ "required": { "nodeSelectorTerms": [term] } });
    }
    if dice.chance(25) {
        volume["metadata"]["labels"][dice.pick(&ZONE_LABELS)] = dice.pick(&["a", "a__b", "b__c"]).into();
    }
    if dice.chance(15) {
        volume["spec"]["csi"] = Value::Null;
        volume["spec"]["nfs"] = json!({ "server": "nfs.example", "path": "/" });
    }
    cluster.create(volume);
    claim["spec"]["volumeName"] = name.into();
    if dice.chance(95) {
        claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
    }
    api.create(claim);
    if dice.chance(3) {
        api.delete("pvc", name);
    } else if dice.chance(3) {
        api.patch("pvc", &format!("{name}/status"), json!({ "status": { "phase": "Lost" } }));
    }
}

/// Creates a pod, and the claim of its ephemeral volume as Kubernetes' controller would.
fn create_pod(cluster: &Cluster, pod: Value) -> Value {
    let pod = cluster.create(pod);
    let ephemeral = &pod["spec"]["volumes"].find("name", "scratch")["ephemeral"];
    if let Some(class) = ephemeral["volumeClaimTemplate"]["spec"]["storageClassName"].as_str() {
        let owner =
            json!({ "apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid(), "controller": true });
        let metadata = json!({ "namespace": pod["metadata"]["namespace"], "ownerReferences": [owner] });
        cluster.create(merge(claim(&format!("{}-scratch", pod.name()), class), json!({ "metadata": metadata })));
    }
    pod
}

/// A pod that is there before the cases: running, being resized, terminating, finished, or nominated to a node.
fn create_neighbour(cluster: &Cluster, dice: &mut Dice, palette: &Palette, name: &str) {
    let mut pod = palette.pod(dice, name, false);
    let api = cluster.within(pod["metadata"]["namespace"].text());
    let set_status = |status: Value| api.patch("pod", &format!("{name}/status"), json!({ "status": status }));
    let node = dice.pick(&palette.nodes);
    if dice.chance(12) {
        create_pod(cluster, pod);
        set_status(json!({ "nominatedNodeName": node }));
        return;
    }
    pod["spec"]["nodeName"] = node.into();
    let stored = create_pod(cluster, pod);
    if dice.chance(10) {
        api.delete("pod", name);
    } else if dice.chance(8) {
        set_status(json!({ "phase": dice.pick(&["Succeeded", "Failed"]) }));
    } else if dice.chance(25) {
        // A kubelet also reports the resources that cannot be resized.
        let requests = &stored.container("app")["resources"]["requests"];
        let mut size = || {
            let resized = json!({ "cpu": dice.pick(&["100m", "1", "2"]), "memory": dice.pick(&["128Mi", "3Gi"]) });
            merge(requests.clone(), resized)
        };
        let app = json!({ "name": "app", "resources": { "requests": size() }, "allocatedResources": size() });
        let reason = dice.pick(&["Deferred", "Infeasible"]);
        let condition = json!({ "type": "PodResizePending", "status": "True", "reason": reason });
        set_status(json!({ "phase": "Running", "containerStatuses": [app], "conditions": [condition] }));
    }
}
