//! Seeded pods, with every field that the scheduler filters on.

use testbed::*;

use super::dice::Dice;

pub const DRIVER: &str = "disk.example.com";
pub const PRIORITIES: [&str; 3] = ["low", "normal", "high"];
pub const TAINTS: [&str; 2] = ["dedicated", "spot"];
pub const ZONES: [&str; 3] = ["a", "b", "c"];
const APPS: [&str; 3] = ["web", "db", "cache"];

/// The names that one scene's pods draw on, and how often they use each kind of rule.
///
/// Each scene stresses a few kinds of rule. If all its pods used all of them, hardly any pod would fit.
pub struct Palette {
    pub name: String,
    pub nodes: Vec<String>,
    pub namespaces: [String; 2],
    /// For hosts, zones and racks.
    pub topology_keys: [String; 3],
    /// They are in the first namespace.
    pub claims: Vec<String>,
    /// The scheduler of 1.33.4 overlooks a sidecar's host port. The port is taken all the same, so the model counts it.
    sidecars_have_ports: bool,
    percent: Percentages,
}

struct Percentages {
    large: u32,
    devices: u32,
    ports: u32,
    node_affinity: u32,
    affinity: u32,
    anti_affinity: u32,
    spread: u32,
}

impl Palette {
    pub fn new(dice: &mut Dice, seed: u64, minor_version: u32) -> Self {
        let name = format!("s{seed}");
        let mut percent = || dice.pick(&[5, 5, 15, 60]);
        let percent = Percentages {
            large: percent(),
            devices: percent(),
            ports: percent(),
            node_affinity: percent(),
            affinity: percent(),
            anti_affinity: percent(),
            spread: percent() + 15,
        };
        Self {
            nodes: (0..dice.pick(&[2, 3, 4, 6])).map(|index| format!("{name}-n{index}")).collect(),
            namespaces: ["a", "b"].map(|suffix| format!("{name}-{suffix}")),
            topology_keys: ["host", "zone", "rack"].map(|key| format!("{name}.example/{key}")),
            claims: (0..dice.pick(&[0, 0, 4, 7])).map(|index| format!("{name}-data{index}")).collect(),
            sidecars_have_ports: minor_version >= 34,
            percent,
            name,
        }
    }

    /// The pods that are only neighbours are smaller, and have fewer rules about other pods.
    pub fn pod(&self, dice: &mut Dice, name: &str, is_case: bool) -> Value {
        let namespace = &self.namespaces[usize::from(dice.chance(20))];
        let mut spec = self.containers(dice, is_case);
        spec["priorityClassName"] = dice.pick(&PRIORITIES).into();
        spec["tolerations"] = some(dice, 50, toleration);
        self.add_node_rules(dice, &mut spec);
        let required = "requiredDuringSchedulingIgnoredDuringExecution";
        let anti_affinity = if is_case { self.percent.anti_affinity } else { self.percent.anti_affinity / 2 };
        spec["affinity"]["podAffinity"][required] = some(dice, self.percent.affinity, |dice| self.pod_term(dice));
        spec["affinity"]["podAntiAffinity"][required] = some(dice, anti_affinity, |dice| self.pod_term(dice));
        spec["topologySpreadConstraints"] = self.spread(dice);
        if *namespace == self.namespaces[0] && !self.claims.is_empty() {
            spec["volumes"] = self.volumes(dice);
        }
        let mut labels = json!({ "app": dice.pick(&APPS) });
        if dice.chance(70) {
            labels["revision"] = dice.pick(&["1", "2"]).into();
        }
        let metadata = json!({ "name": name, "namespace": namespace, "labels": labels });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec })
    }

    fn containers(&self, dice: &mut Dice, is_case: bool) -> Value {
        let mut apps = vec![self.container(dice, "app", is_case, true)];
        if dice.chance(20) {
            apps.push(self.container(dice, "helper", is_case, false));
        }
        let mut inits = Vec::new();
        for name in ["first", "second"] {
            if dice.chance(20) {
                let policy = dice.pick(&[json!("Always"), Value::Null]);
                let container = self.container(dice, name, is_case, policy.is_null() || self.sidecars_have_ports);
                inits.push(merge(container, json!({ "restartPolicy": policy })));
            }
        }
        let mut spec = json!({ "containers": apps, "initContainers": inits });
        if dice.chance(8) {
            spec["runtimeClassName"] = "sandbox".into();
        }
        if is_case && apps.len() + inits.len() == 1 && dice.chance(8) {
            spec["resources"] = json!({ "requests": { "memory": dice.pick(&["4Gi", "7Gi"]) } });
            spec["containers"][0] = container("app", "100m", "64Mi");
        }
        spec
    }

    fn container(&self, dice: &mut Dice, name: &str, is_case: bool, may_have_port: bool) -> Value {
        let mut container = if is_case && dice.chance(self.percent.large) {
            container(name, dice.pick(&["1", "1500m", "2", "3"]), dice.pick(&["1Gi", "3Gi", "4Gi", "0.1Gi"]))
        } else {
            container(name, dice.pick(&["", "0", "250m", "500m"]), dice.pick(&["", "256Mi", "512Mi", "1Gi"]))
        };
        if dice.chance(self.percent.devices) {
            let (resource, amount) = dice.pick(&[
                ("example.com/gpu", "1"),
                ("example.com/gpu", "2"),
                ("example.com/gpu", "0"),
                ("ephemeral-storage", "2Gi"),
                ("hugepages-2Mi", "4Mi"),
            ]);
            container["resources"]["limits"][resource] = amount.into();
            container["resources"]["requests"]["memory"] = "64Mi".into();
        }
        if may_have_port && dice.chance(self.percent.ports) {
            container["ports"] = json!([{
                "containerPort": 80,
                "hostPort": dice.pick(&[0, 80, 80, 443]),
                "protocol": dice.pick(&["TCP", "TCP", "UDP"]),
                "hostIP": dice.pick(&["", "0.0.0.0", "10.0.0.1", "10.0.0.2"]),
            }]);
        }
        container
    }

    fn add_node_rules(&self, dice: &mut Dice, spec: &mut Value) {
        spec["nodeSelector"] = json!({ "scene": self.name });
        if dice.chance(self.percent.node_affinity / 3) {
            spec["nodeSelector"]["disk"] = "ssd".into();
        }
        let terms = some(dice, self.percent.node_affinity, |dice| self.node_term(dice));
        if !terms.items().is_empty() {
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
            spec["affinity"]["nodeAffinity"] = required;
        }
    }

    pub fn node_term(&self, dice: &mut Dice) -> Value {
        let expression = |dice: &mut Dice| {
            dice.pick(&[
                json!({ "key": "disk", "operator": "In", "values": ["ssd", "nvme"] }),
                json!({ "key": "disk", "operator": "NotIn", "values": ["hdd"] }),
                json!({ "key": "disk", "operator": "Exists" }),
                json!({ "key": self.topology_keys[2], "operator": "DoesNotExist" }),
                json!({ "key": "cores", "operator": "Gt", "values": ["4"] }),
                json!({ "key": "cores", "operator": "Lt", "values": ["16"] }),
            ])
        };
        let mut term = json!({ "matchExpressions": some(dice, 75, expression) });
        if dice.chance(30) {
            let operator = dice.pick(&["In", "In", "NotIn"]);
            term["matchFields"] =
                json!([{ "key": "metadata.name", "operator": operator, "values": [dice.pick(&self.nodes)] }]);
        }
        term
    }

    fn pod_term(&self, dice: &mut Dice) -> Value {
        let mut term = json!({ "labelSelector": pod_selector(dice), "topologyKey": dice.pick(&self.topology_keys) });
        if dice.chance(20) {
            term["namespaces"] = json!([dice.pick(&self.namespaces)]);
        }
        if dice.chance(20) {
            term["namespaceSelector"] = dice.pick(&[json!({}), json!({ "matchLabels": { "team": "1" } })]);
        }
        if !term["labelSelector"].is_null() && dice.chance(20) {
            term[dice.pick(&["matchLabelKeys", "mismatchLabelKeys"])] = json!(["revision"]);
        }
        term
    }

    fn spread(&self, dice: &mut Dice) -> Value {
        let mut constraints = Vec::new();
        for key in &self.topology_keys {
            if !dice.chance(self.percent.spread / 2) {
                continue;
            }
            let mut constraint = json!({
                "topologyKey": key,
                "maxSkew": dice.pick(&[1, 1, 2]),
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": pod_selector(dice),
                "nodeAffinityPolicy": dice.pick(&[None, Some("Honor"), Some("Ignore")]),
                "nodeTaintsPolicy": dice.pick(&[None, Some("Honor"), Some("Ignore")]),
            });
            if dice.chance(10) {
                constraint["whenUnsatisfiable"] = "ScheduleAnyway".into();
            } else if dice.chance(20) {
                constraint["minDomains"] = dice.pick(&[2, 3, 5]).into();
            }
            if !constraint["labelSelector"].is_null() && dice.chance(20) {
                constraint["matchLabelKeys"] = json!(["revision"]);
            }
            constraints.push(constraint);
        }
        constraints.into()
    }

    fn volumes(&self, dice: &mut Dice) -> Value {
        let mut volumes = Vec::new();
        for (name, percent) in [("data", 65), ("more", 20)] {
            if dice.chance(percent) {
                let claim = if dice.chance(2) { "missing".into() } else { dice.pick(&self.claims) };
                volumes.push(json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } }));
            }
        }
        if dice.chance(12) {
            let class = dice.pick(&["anywhere", "anywhere", "zonal", "immediate"]);
            let size = json!({ "requests": { "storage": "1Gi" } });
            let spec = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": class, "resources": size });
            volumes.push(json!({ "name": "scratch", "ephemeral": { "volumeClaimTemplate": { "spec": spec } } }));
        }
        volumes.into()
    }
}

/// A list that is empty, or at this chance has one or two items.
fn some(dice: &mut Dice, percent: u32, item: impl Fn(&mut Dice) -> Value) -> Value {
    let count = if dice.chance(percent) { dice.pick(&[1, 1, 2]) } else { 0 };
    (0..count).map(|_| item(dice)).collect()
}

fn toleration(dice: &mut Dice) -> Value {
    let key = dice.pick(&[TAINTS[0], TAINTS[1], "node.kubernetes.io/unschedulable"]);
    let effect = dice.pick(&["", "", "NoSchedule", "NoExecute"]);
    dice.pick(&[
        json!({ "key": key, "effect": effect, "operator": "Exists" }),
        json!({ "key": key, "effect": effect, "operator": "Equal", "value": "yes" }),
        json!({ "key": key, "effect": effect }),
        json!({ "effect": effect, "operator": "Exists" }),
    ])
}

fn pod_selector(dice: &mut Dice) -> Value {
    let app = dice.pick(&APPS);
    if dice.chance(60) {
        return json!({ "matchLabels": { "app": app } });
    }
    dice.pick(&[
        json!({ "matchExpressions": [{ "key": "app", "operator": "NotIn", "values": [app] }] }),
        json!({ "matchExpressions": [{ "key": "app", "operator": "In", "values": ["web", "db"] }] }),
        json!({ "matchExpressions": [{ "key": "app", "operator": "Exists" }] }),
        json!({}),
        Value::Null,
    ])
}
