//! What the real scheduler cannot judge: claims, waiting pods, doubts and node sizes. The filters themselves are held
//! against it in `tests/tests/e2e/scheduler`.

use std::sync::Arc;

use podfit_api::slim::Pod;
use podfit_api::{ByResource, Resources};
use podfit_world::{Kind, Object, World};
use serde_json::{Value, json};

use crate::{Cause, Claim, Fit, NodeRoom, Request, Rule, TemplateNode, WhatIf, arriving_nodes, usable_nodes};

const GI: i64 = 1000 << 30;

struct Scene {
    world: World,
    parse: fn(Kind, &str) -> serde_json::Result<Object>,
}

fn merge(base: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) => {
            for (key, value) in fields {
                merge(&mut base[key], value);
            }
        }
        other => *base = other,
    }
}

impl Scene {
    /// Nodes with so many GiB of memory.
    fn new(nodes: &[(&str, i64)]) -> Self {
        let mut scene = Self { world: World::default(), parse: Object::parse_detailed };
        for (name, memory) in nodes {
            scene.node(name, *memory, json!({}));
        }
        scene
    }

    fn add(&mut self, kind: &str, name: &str, mut json: Value) {
        let kind = Kind::named(kind).unwrap();
        let namespace = if kind.is_namespaced() { "ns" } else { "" };
        merge(&mut json, json!({ "metadata": { "name": name, "namespace": namespace } }));
        self.world.apply((self.parse)(kind, &json.to_string()).unwrap());
    }

    fn node(&mut self, name: &str, memory: i64, extra: Value) {
        let mut node = json!({
            "metadata": { "labels": { "host": name } },
            "status": {
                "allocatable": { "cpu": "8", "memory": format!("{memory}Gi"), "pods": "110" },
                "conditions": [{ "type": "Ready", "status": "True" }],
            },
        });
        merge(&mut node, extra);
        self.add("Node", name, node);
    }

    /// Its label `app` is its name up to the dash. With an empty node name it is Pending.
    fn pod(&mut self, name: &str, node: &str, memory: i64, extra: Value) {
        let container = json!({ "name": "app", "resources": { "requests": { "memory": format!("{memory}Gi") } } });
        let mut pod = json!({
            "metadata": { "uid": name, "labels": { "app": name.split('-').next() } },
            "spec": { "nodeName": node, "containers": [container] },
        });
        merge(&mut pod, extra);
        self.add("Pod", name, pod);
    }

    fn get(&self, pod: &str) -> &Pod {
        self.world.space("ns").pod(pod).unwrap()
    }

    fn replacing(&self, pod: &str, memory: i64) -> Request {
        let requests = ByResource { cpu: None, memory: format!("{memory}Gi").parse().ok() };
        Request::replacing(&self.world, self.get(pod), &[Resources { requests, ..Resources::default() }])
    }

    fn view(&self) -> WhatIf<'_> {
        WhatIf::new(&self.world).with_waiting_pods()
    }

    fn fit(&self, pod: &str, memory: i64) -> Fit {
        self.view().place_replacement(&self.replacing(pod, memory))
    }

    fn usable(&self, request: &Request) -> Vec<(&str, i64)> {
        let rooms = usable_nodes(&self.world, request);
        rooms.map(|usable| (&*self.world.node(&usable.node.meta.name).unwrap().meta.name, memory(&usable))).collect()
    }
}

fn memory(room: &NodeRoom<'_>) -> i64 {
    room.room.memory.milli() / GI
}

fn yes(node: &str) -> Fit {
    Fit::Yes(node.into())
}

#[track_caller]
fn rules(fit: Fit) -> Vec<Rule> {
    let Fit::No(unfit) = fit else { panic!("{fit}") };
    unfit.rules.into_keys().collect()
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!({ "metadata": { "ownerReferences": [{ "kind": kind, "name": name, "controller": true }] } })
}

fn apart_from(app: &str) -> Value {
    let term = json!({ "labelSelector": { "matchLabels": { "app": app } }, "topologyKey": "host" });
    json!({ "spec": { "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [term] } } } })
}

#[test]
fn a_refusal_names_each_rule_with_its_number_of_nodes() {
    let mut scene = Scene::new(&[("a", 8), ("b", 8), ("large", 64)]);
    scene.pod("web-0", "a", 4, apart_from("db"));
    scene.pod("db-0", "large", 1, json!({}));
    assert_eq!(scene.fit("web-0", 8), yes("a"));
    let words = "no node fits: too little free memory (2 nodes); the pod's anti-affinity, by host (1 node)";
    assert_eq!(scene.fit("web-0", 10).to_string(), words);
    let view = scene.view();
    assert_eq!(view.free_room(&scene.replacing("web-0", 10)).iter().map(memory).collect::<Vec<_>>(), [8, 8]);
}

#[test]
fn a_claim_holds_its_room_while_the_world_moves_on() {
    let mut scene = Scene::new(&[("a", 8), ("spare", 10)]);
    scene.pod("web-0", "a", 4, json!({}));
    scene.pod("db-0", "a", 4, json!({}));
    let claim = Claim { request: scene.replacing("web-0", 10), node: Some("spare".into()) };
    let fits_after_claim = |scene: &Scene, memory| {
        let mut view = scene.view();
        view.claim(&claim);
        view.place(&scene.replacing("db-0", memory))
    };
    assert_eq!(scene.fit("db-0", 10), yes("spare"));
    assert!(matches!(fits_after_claim(&scene, 10), Fit::No(_)));
    assert_eq!(fits_after_claim(&scene, 8), yes("a"));

    scene.world.remove(Kind::Pod, "ns", "web-0");
    assert_eq!(fits_after_claim(&scene, 8), yes("a"));
    // A StatefulSet's next pod has the same name, and the claim does not take it away.
    scene.pod("web-0", "a", 4, json!({ "metadata": { "uid": "next" } }));
    assert!(matches!(fits_after_claim(&scene, 8), Fit::No(_)));
}

#[test]
fn a_waiting_pod_may_take_the_room_that_an_eviction_frees() {
    let mut scene = Scene::new(&[("a", 8)]);
    scene.pod("web-0", "a", 5, json!({}));
    scene.pod("batch-0", "", 6, json!({}));
    assert_eq!(rules(scene.fit("web-0", 6)), [Rule::WaitingPod("ns/batch-0".into())]);
    assert_eq!(scene.fit("web-0", 2), yes("a"));
    assert_eq!(WhatIf::new(&scene.world).place(&scene.replacing("web-0", 6)), yes("a"));
    assert_eq!(scene.view().free_room(&scene.replacing("web-0", 6)).iter().map(memory).collect::<Vec<_>>(), [2]);

    scene.pod("db-0", "a", 0, json!({}));
    for no_rival in [
        json!({ "spec": { "priority": -1 } }),
        json!({ "spec": { "schedulingGates": [{ "name": "queue" }] } }),
        json!({ "spec": { "nodeSelector": { "host": "b" } } }),
        json!({ "metadata": { "deletionTimestamp": "2027-01-01T00:00:00Z" } }),
        apart_from("db"),
    ] {
        scene.pod("batch-0", "", 6, no_rival.clone());
        assert_eq!(scene.fit("web-0", 6), yes("a"), "{no_rival}");
    }
}

#[test]
fn a_waiting_replica_may_take_the_only_place_that_anti_affinity_leaves() {
    let mut scene = Scene::new(&[("a", 8)]);
    scene.pod("web-0", "a", 1, apart_from("web"));
    assert_eq!(scene.fit("web-0", 2), yes("a"));
    scene.pod("web-1", "", 1, apart_from("web"));
    assert_eq!(rules(scene.fit("web-0", 2)), [Rule::WaitingPod("ns/web-1".into())]);
}

#[test]
fn a_repeated_anti_affinity_term_does_not_keep_a_replacement_from_its_own_node() {
    let mut scene = Scene::new(&[("a", 8)]);
    let mut pod = apart_from("web");
    let terms = &mut pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    *terms = json!([terms[0], terms[0]]);
    scene.pod("web-0", "a", 1, pod);
    assert_eq!(scene.fit("web-0", 2), yes("a"));
}

#[test]
fn a_pending_pod_is_no_rival_of_its_own_replacement() {
    let mut scene = Scene::new(&[("a", 8)]);
    scene.pod("web-0", "", 6, json!({ "status": { "nominatedNodeName": "a" } }));
    assert_eq!(scene.fit("web-0", 8), yes("a"));
}

#[test]
fn unknown_becomes_yes_only_where_the_pod_is_now() {
    let ephemeral = json!({ "volumeClaimTemplate": { "spec": { "storageClassName": "early" } } });
    let selects_team =
        json!({ "labelSelector": {}, "namespaceSelector": { "matchLabels": { "a": "b" } }, "topologyKey": "host" });
    for (spec, cause) in [
        (json!({ "schedulerName": "volcano" }), Cause::OtherScheduler("volcano".into())),
        (json!({ "resourceClaims": [{ "name": "gpu" }] }), Cause::DeviceClaims),
        (json!({ "workloadRef": { "name": "gang" } }), Cause::PodGroup),
        (json!({ "tolerations": [{ "key": "sla", "operator": "Gt", "value": "9" }] }), Cause::NumericToleration),
        (json!({ "volumes": [{ "name": "v", "rbd": {} }] }), Cause::InTreeDisk),
        (json!({ "volumes": [{ "name": "v", "ephemeral": ephemeral }] }), Cause::ImmediateVolume),
        (
            json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }] }),
            Cause::NotSeen("PersistentVolumeClaim", "data".into()),
        ),
        (
            json!({ "affinity": { "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": [selects_team] } } }),
            Cause::NotSeen("Namespace", "ns".into()),
        ),
    ] {
        let mut scene = Scene::new(&[("a", 8), ("large", 64)]);
        scene.add("StorageClass", "early", json!({ "provisioner": "disk.example" }));
        scene.pod("web-0", "a", 4, json!({ "spec": spec }));
        assert_eq!(scene.view().place(&scene.replacing("web-0", 8)), Fit::Unknown(cause.clone()));
        assert_eq!(scene.fit("web-0", 8), yes("a"), "{cause}");
        assert_eq!(scene.fit("web-0", 10), Fit::Unknown(cause));
    }
}

#[test]
fn a_replacement_keeps_its_claims_but_not_its_ephemeral_volumes() {
    let mut scene = Scene::new(&[("a", 8), ("large", 64)]);
    let default = json!({ "annotations": { "storageclass.kubernetes.io/is-default-class": "true" } });
    let class =
        json!({ "metadata": default, "provisioner": "disk.example", "volumeBindingMode": "WaitForFirstConsumer" });
    scene.add("StorageClass", "local", class);
    let on_a = json!([{ "matchExpressions": [{ "key": "host", "operator": "In", "values": ["a"] }] }]);
    scene.add(
        "PersistentVolume",
        "disk",
        json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": on_a } } } }),
    );
    let bound = json!({ "annotations": { "pv.kubernetes.io/bind-completed": "yes" } });
    scene.add("PersistentVolumeClaim", "db-0-v", json!({ "metadata": bound, "spec": { "volumeName": "disk" } }));

    scene.pod(
        "db-0",
        "a",
        4,
        json!({ "spec": { "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "db-0-v" } }] } }),
    );
    assert!(rules(scene.fit("db-0", 10)).contains(&Rule::VolumeLocation("db-0-v".into())));
    assert_eq!(scene.usable(&scene.replacing("db-0", 10)), [("a", 8)]);
    assert_eq!(scene.usable(&scene.replacing("db-0", 10).without_details()), [("a", 8), ("large", 64)]);

    scene.pod("db-0", "a", 4, json!({ "spec": { "volumes": [{ "name": "v", "ephemeral": {} }] } }));
    assert_eq!(scene.fit("db-0", 10), yes("large"));
}

#[test]
fn a_nominated_pod_that_shares_a_volume_does_not_hide_the_attach_limit() {
    let mut scene = Scene::new(&[("a", 8)]);
    let bound = json!({ "annotations": { "pv.kubernetes.io/bind-completed": "yes" } });
    for name in ["db", "shared"] {
        let csi = json!({ "driver": "disk.example", "volumeHandle": name });
        scene.add("PersistentVolume", name, json!({ "spec": { "csi": csi } }));
        scene.add("PersistentVolumeClaim", name, json!({ "metadata": bound, "spec": { "volumeName": name } }));
    }
    let mounts = |claim| json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": claim } }] });
    scene.pod("db-0", "a", 1, json!({ "spec": mounts("db") }));
    scene.pod("web-0", "", 1, json!({ "spec": mounts("shared"), "status": { "nominatedNodeName": "a" } }));
    scene.pod("web-1", "", 1, json!({ "spec": mounts("shared") }));
    let mut fit_with_limit = |count: u32| {
        let driver = json!({ "name": "disk.example", "allocatable": { "count": count } });
        scene.add("CSINode", "a", json!({ "spec": { "drivers": [driver] } }));
        WhatIf::new(&scene.world).place(&Request::pending(&scene.world, scene.get("web-1")))
    };
    assert_eq!(rules(fit_with_limit(1)), [Rule::AttachLimit("disk.example".into())]);
    assert_eq!(fit_with_limit(2), yes("a"));
}

#[test]
fn a_daemon_sets_pod_and_one_with_a_node_name_stay_on_their_node() {
    let mut scene = Scene::new(&[("a", 8), ("large", 64)]);
    scene.add("ReplicaSet", "tied", json!({ "spec": { "template": { "spec": { "nodeName": "a" } } } }));
    scene.pod("agent-0", "a", 1, owned_by("DaemonSet", "agent"));
    scene.pod("tied-0", "a", 1, owned_by("ReplicaSet", "tied"));
    for pod in ["agent-0", "tied-0"] {
        assert_eq!(scene.fit(pod, 7), yes("a"));
        assert!(matches!(scene.fit(pod, 8), Fit::No(_)));
    }
}

#[test]
fn node_sizes_are_known_without_details() {
    for parse in [Object::parse, Object::parse_detailed] {
        let mut scene = Scene { parse, ..Scene::new(&[]) };
        scene.node("a", 8, json!({}));
        scene.node("tainted", 64, json!({ "spec": { "taints": [{ "key": "gpu", "effect": "NoSchedule" }] } }));
        scene.pod("agent-0", "a", 1, owned_by("DaemonSet", "agent"));
        scene.pod("agent-surge", "a", 1, owned_by("DaemonSet", "agent"));
        scene.pod("logs-0", "a", 2, owned_by("DaemonSet", "logs"));
        scene.pod("web-0", "a", 3, json!({}));
        assert_eq!(scene.usable(&scene.replacing("web-0", 20)), [("a", 4)]);
        assert_eq!(scene.usable(&scene.replacing("agent-0", 20)), [("a", 6)]);
        assert_eq!(scene.usable(&Request::new(scene.get("agent-0"), None, &[])), [("a", 6)]);
        assert_eq!(scene.fit("web-0", 4), yes("a"));
        assert!(matches!(scene.fit("web-0", 5), Fit::No(_)));
    }
}

#[test]
fn nodes_come_and_go_with_their_pods() {
    let mut scene = Scene::new(&[("a", 8)]);
    scene.pod("web-0", "a", 1, apart_from("web"));
    scene.pod("web-1", "", 1, apart_from("web"));
    let request = Request::pending(&scene.world, scene.get("web-1"));
    let mut view = WhatIf::new(&scene.world);
    assert_eq!(rules(view.place(&request)), [Rule::PodAntiAffinity("host".into())]);

    let mut node = scene.world.node("a").unwrap().clone();
    node.meta.name = "new".into();
    let template = TemplateNode { node, details: scene.world.scheduling().node("a").unwrap().clone(), csi: None };
    view.add_node(template.clone());
    // The template still has the label of `a`, so the two are one domain until `a` is gone.
    assert!(matches!(view.place(&request), Fit::No(_)));
    view.remove_node("a");
    assert_eq!(view.place(&request), yes("new"));
    assert_eq!(rules(view.fits_on(&request, "a")), [Rule::NodeMissing]);
    view.remove_node("new");
    assert_eq!(view.place(&request), Fit::Unknown(Cause::NoNodes));
}

#[test]
fn a_node_is_on_its_way_while_it_is_new_and_starting() {
    let mut scene = Scene::new(&[]);
    let created = |time: &str| json!({ "creationTimestamp": format!("2027-01-01T{time}:00Z") });
    let not_ready = json!({ "conditions": [{ "type": "Ready", "status": "False" }] });
    let tainted = |key| json!({ "taints": [{ "key": key, "effect": "NoSchedule" }] });
    let starting = tainted("node.kubernetes.io/not-ready");
    scene.node("booting", 16, json!({ "metadata": created("11:58"), "spec": starting, "status": not_ready }));
    scene.node(
        "no-network",
        16,
        json!({ "metadata": created("11:58"), "spec": tainted("node.cilium.io/agent-not-ready") }),
    );
    scene.node("broken", 16, json!({ "metadata": created("11:00"), "status": not_ready }));
    scene.node("small", 8, json!({ "metadata": created("11:58"), "status": not_ready }));
    scene.node("reserved", 16, json!({ "metadata": created("11:58"), "spec": tainted("gpu"), "status": not_ready }));
    scene.node("ready", 16, json!({ "metadata": created("11:58") }));
    scene.pod("web-0", "", 10, json!({}));
    let request = Request::pending(&scene.world, scene.get("web-0"));
    let arriving = arriving_nodes(&scene.world, &request, "2027-01-01T12:00:00Z".parse().unwrap());
    assert_eq!(arriving.map(|node| &*node.meta.name).collect::<Vec<_>>(), ["booting", "no-network"]);
}

#[test]
fn siblings_share_their_rules_and_removed_pods_leave_nothing_behind() {
    let mut scene = Scene::new(&[("a", 8)]);
    let mut replica = apart_from("web");
    merge(&mut replica, owned_by("ReplicaSet", "web"));
    for (name, node) in [("web-1", "a"), ("web-0", ""), ("web-0", "a"), ("web-2", "")] {
        scene.pod(name, node, 1, replica.clone());
    }
    let rules = |name| scene.world.scheduling().pod("ns", name).unwrap().details.rules.clone();
    assert!(Arc::ptr_eq(&rules("web-0"), &rules("web-1")) && Arc::ptr_eq(&rules("web-1"), &rules("web-2")));
    assert_eq!(scene.world.scheduling().requested_on("a").unwrap().pods, 2);

    scene.pod("web-0", "a", 1, json!({ "status": { "phase": "Failed" } }));
    scene.world.remove(Kind::Pod, "ns", "web-1");
    scene.world.remove(Kind::Pod, "ns", "web-2");
    let index = scene.world.scheduling();
    assert_eq!(index.requested_on("a"), None);
    assert_eq!(index.namespaces().count() + index.unbound_pods().count() + index.anti_affinity_terms().count(), 0);
}
