//! Seeded pods and surroundings, with every field that bears on resources.

use podfit_api::Resource;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use testbed::*;

/// The cluster-wide objects that generated pods name.
pub fn classes() -> [Value; 2] {
    [
        json!({ "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": { "name": "high" }, "value": 10 }),
        json!({
            "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": { "name": "sandbox" }, "handler": "sandbox",
            "overhead": { "podFixed": { "cpu": "150m", "memory": "120Mi" } },
        }),
    ]
}

pub struct Dice(StdRng);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.0.random_ratio(percent, 100)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    /// A number of millicores or mebibytes, spread evenly over the orders of magnitude.
    fn size(&mut self, least: f64, most: f64) -> f64 {
        let size = least * (most / least).powf(self.0.random());
        if self.chance(40) { (size / 50.0).ceil() * 50.0 } else { size.ceil() }
    }

    /// A resource list, with each resource at this chance.
    fn list(&mut self, percent: u32, least: f64, most: f64) -> Value {
        let mut list = json!({});
        for resource in Resource::ALL {
            if self.chance(percent) {
                list[resource.name()] = spell(resource, self.size(least, most), false);
            }
        }
        list
    }

    fn container(&mut self, name: String, guaranteed: bool) -> Value {
        let mut container = json!({ "name": name, "image": "x" });
        for resource in Resource::ALL {
            let (request, odd) = (self.size(50.0, 600.0), self.chance(15));
            let limit = (request * self.pick(&[1.0, 1.1, 1.5, 2.0, 3.3, 8.0])).floor();
            let (request, limit) = match self.0.random_range(0..20) {
                _ if guaranteed => (Some(request), Some(request)),
                0..3 => (None, None),
                3..7 => (Some(request), None),
                7..9 => (None, Some(limit)),
                9 => (Some(0.0), self.pick(&[None, Some(0.0), Some(limit)])),
                _ => (Some(request), Some(limit)),
            };
            for (list, size) in [("requests", request), ("limits", limit)] {
                size.iter()
                    .for_each(|size| container["resources"][list][resource.name()] = spell(resource, *size, odd));
            }
        }
        if self.chance(15) {
            let (name, amount) =
                self.pick(&[("example.com/gpu", "1"), ("hugepages-2Mi", "4Mi"), ("ephemeral-storage", "1Gi")]);
            container["resources"]["limits"][name] = amount.into();
        }
        container
    }

    pub fn pod(&mut self) -> Value {
        let (guaranteed, best_effort) = (self.chance(15), self.chance(8));
        let mut spec = json!({ "containers": [], "initContainers": [] });
        for (list, count) in [("containers", self.pick(&[1, 1, 2, 3])), ("initContainers", self.pick(&[0, 0, 1, 2]))] {
            for index in 0..count {
                let mut container = self.container(format!("{}-{index}", &list[..4]), guaranteed);
                if best_effort {
                    container["resources"] = json!({});
                }
                let sidecar = list == "initContainers" && self.chance(60);
                if sidecar {
                    container["restartPolicy"] = "Always".into();
                }
                if (sidecar || list == "containers") && self.chance(15) {
                    container["resizePolicy"] =
                        json!([{ "resourceName": self.pick(&["cpu", "memory"]), "restartPolicy": "RestartContainer" }]);
                }
                spec[list].as_array_mut().unwrap().push(container);
            }
        }
        let own = json!({ "requests": self.list(60, 700.0, 2000.0), "limits": self.list(60, 2000.0, 5000.0) });
        let spread = json!([{ "topologyKey": "zone", "namespaces": ["other"], "labelSelector": {} }]);
        for (percent, field, value) in [
            (12, "resources", own),
            (10, "runtimeClassName", json!("sandbox")),
            (25, "priorityClassName", json!("high")),
            (15, "activeDeadlineSeconds", json!(600)),
            (3, "os", json!({ "name": "windows" })),
            (
                10,
                "affinity",
                json!({ "podAntiAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": spread } }),
            ),
        ] {
            if self.chance(percent) {
                spec[field] = value;
            }
        }
        json!({ "apiVersion": "v1", "kind": "Pod", "spec": spec })
    }

    /// Only the first of two may have defaults, since the API server applies them in no set order.
    pub fn limit_range(&mut self, first: bool) -> Value {
        let ratios = |dice: &mut Self| match dice.chance(30) {
            true => json!({ dice.pick(&["cpu", "memory"]): dice.pick(&["1.1", "1.5", "2", "3.3", "4", "10"]) }),
            false => json!({}),
        };
        let mut limits = Vec::new();
        if first && self.chance(55) {
            limits.push(json!({
                "type": "Container",
                "min": self.list(40, 10.0, 100.0),
                "max": self.list(50, 700.0, 4000.0),
                "default": self.list(40, 300.0, 700.0),
                "defaultRequest": self.list(40, 100.0, 300.0),
                "maxLimitRequestRatio": ratios(self),
            }));
        }
        if self.chance(22) {
            let (min, max) = (self.list(40, 50.0, 300.0), self.list(50, 1000.0, 6000.0));
            limits.push(json!({ "type": "Pod", "min": min, "max": max, "maxLimitRequestRatio": ratios(self) }));
        }
        json!({ "limits": limits })
    }

    /// A quota's spec and what is used of it.
    pub fn quota(&mut self) -> Option<(Value, Value)> {
        let (mut spec, mut used) =
            (json!({ "hard": { "pods": self.pick(&["3", "50", "50"]) } }), json!({ "pods": self.pick(&["0", "3"]) }));
        for resource in Resource::ALL {
            for prefix in [self.pick(&["", "requests."]), "limits."] {
                if self.chance(40) {
                    let key = format!("{prefix}{resource}");
                    spec["hard"][&key] = spell(resource, self.size(2000.0, 20_000.0), false);
                    used[&key] = spell(resource, self.pick(&[0.0, 500.0, 1500.0]), false);
                }
            }
        }
        match self.0.random_range(0..10) {
            0..3 => {
                spec["scopes"] = json!([self.pick(&[
                    "Terminating",
                    "NotTerminating",
                    "NotBestEffort",
                    "NotBestEffort",
                    "CrossNamespacePodAffinity"
                ])])
            }
            3 => {
                let rule = json!({ "scopeName": "PriorityClass", "operator": self.pick(&["In", "NotIn"]), "values": ["high"] });
                spec["scopeSelector"] = json!({ "matchExpressions": [rule] });
            }
            _ => {}
        }
        self.chance(30).then_some((spec, used))
    }

    pub fn nodes(&mut self) -> Vec<Value> {
        let count = self.pick(&[0, 1, 2, 3]);
        let node = |index| json!({ "metadata": { "name": format!("n{index}") }, "status": { "allocatable": self.list(100, 1000.0, 16_000.0) } });
        (0..count).map(node).collect()
    }

    /// A VPA for this very pod, with a recommendation.
    pub fn vpa(&mut self, namespace: &str, pod: &Value) -> Value {
        let names: Vec<_> = ["containers", "initContainers"]
            .iter()
            .flat_map(|list| pod["spec"][list].items())
            .map(|c| c["name"].text())
            .collect();
        let (mut recommendations, mut policies) = (Vec::new(), Vec::new());
        for name in names.iter().chain(&["*"]) {
            if self.chance(85) {
                let mut target = self.list(92, 2.0, 20_000.0);
                if self.chance(50) {
                    target["memory"] = self.0.random_range(10 * MI..4 * GI).to_string().into();
                }
                recommendations.push(
                    json!({ "containerName": name, "target": target, "lowerBound": target, "upperBound": target }),
                );
            }
            if self.chance(35) {
                policies.push(json!({
                    "containerName": name,
                    "mode": self.pick(&["Auto", "Auto", "Auto", "Auto", "Off"]),
                    "minAllowed": self.list(30, 10.0, 900.0),
                    "maxAllowed": self.list(30, 900.0, 4000.0),
                    "controlledResources": self.pick(&[json!(null), json!(null), json!(["cpu"]), json!(["memory"])]),
                    "controlledValues": self.pick(&["RequestsOnly", "RequestsAndLimits"]),
                }));
            }
        }
        let mut annotations = json!({});
        for (name, value) in
            [("keep-limits", json!("true")), ("max-cpu-limit", json!("900m")), ("max-memory-limit", json!("700Mi"))]
        {
            if self.chance(10) {
                annotations[format!("podfit.io/{name}")] = value;
            }
        }
        let boost =
            self.pick(&[json!({ "type": "Factor", "factor": 4 }), json!({ "type": "Quantity", "quantity": "1500m" })]);
        json!({
            "metadata": { "namespace": namespace, "name": "vpa", "annotations": annotations },
            "spec": {
                "targetRef": { "kind": "Pod", "name": pod.name() },
                "updatePolicy": { "updateMode": "InPlaceOrRecreate" },
                "resourcePolicy": { "containerPolicies": policies },
                "startupBoost": self.chance(15).then(|| json!({ "cpu": boost })),
            },
            "status": {
                "recommendation": { "containerRecommendations": recommendations },
                "conditions": [{ "type": "LowConfidence", "status": self.pick(&["True", "False", "False", "False"]) }],
            },
        })
    }
}

/// Millicores or mebibytes. An odd spelling of memory leaves a fraction of a byte.
fn spell(resource: Resource, size: f64, odd: bool) -> Value {
    match (resource, odd) {
        (Resource::Cpu, false) => format!("{size}m").into(),
        (Resource::Cpu, true) => format!("{}", size / 1000.0).into(),
        (Resource::Memory, false) => format!("{size}Mi").into(),
        (Resource::Memory, true) => format!("{}Gi", size / 1000.0).into(),
    }
}
