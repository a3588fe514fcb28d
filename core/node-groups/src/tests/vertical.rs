//! The vertical axis in a [`Site`]: the real webhook logic, the real updater loop, and a kubelet that resizes.

use podfit_api::slim::Pod;
use podfit_api::vpa::merge_conditions;
use podfit_api::{Amount, ByResource, Resource};
use podfit_sizing::admit;
use podfit_sizing::plan::{OWN_CONDITIONS, Step};
use podfit_sizing::updater::{Call, Config, Event, Updater};
use podfit_world::VpaKey;
use serde_json::{Value, json};

use super::site::{Site, TICK, merged};

const VPA: &str = "VerticalPodAutoscaler";

/// The updater, which starts with the first VPA.
#[derive(Default)]
pub struct Vertical(pub Option<Updater>);

impl Site {
    pub fn recommend(&mut self, app: &str, mode: &str, cpu: &str, memory: &str) {
        let kind = if app == "agent" { "DaemonSet" } else { "Deployment" };
        let size = json!({ "cpu": cpu, "memory": memory });
        let entry = json!({ "containerName": "app", "target": size, "lowerBound": size, "upperBound": size });
        let spec = json!({ "targetRef": { "kind": kind, "name": app }, "updatePolicy": { "updateMode": mode } });
        self.put(
            VPA,
            app,
            json!({ "spec": spec, "status": { "recommendation": { "containerRecommendations": [entry] } } }),
        );
    }

    /// The reason and the message of `UpdateHeld`.
    pub fn held(&self, app: &str) -> String {
        let conditions = self.cluster.world.space("ns").vpa(app).unwrap().conditions();
        let held = conditions.iter().find(|condition| condition.type_ == "UpdateHeld");
        held.map(|held| format!("{}: {}", held.reason, held.message)).unwrap_or_default()
    }

    pub fn admit(&self, json: Value) -> Value {
        let (world, pod) = (&self.cluster.world, serde_json::from_value(json.clone()).unwrap());
        let Some(vpa) = world.space("ns").vpa_for(&pod) else { return json };
        let admission = admit(world, vpa, &pod, &self.settings.sizing, self.now);
        let mut json = merged(json, json!({ "metadata": { "annotations": Value::from_iter(admission.annotations) } }));
        for (index, resources) in admission.resources {
            json["spec"]["containers"][index]["resources"] = json!(resources);
        }
        json
    }

    /// What the kubelet does for a pod whose spec has changed.
    pub fn resize(&mut self, pod: &Pod) {
        let (world, node) = (&self.cluster.world, pod.node.as_deref().unwrap());
        let others =
            || world.space("ns").pods().filter(|it| it.node.as_deref() == Some(node) && it.meta.name != pod.meta.name);
        let taken = ByResource::from_fn(|r| others().map(|it| it.containers[0].current().request(r)).sum::<Amount>());
        let free = |r: Resource| world.node(node).unwrap().status.allocatable[r].unwrap() - taken[r];
        let mut status = self.get("Pod", &pod.meta.name)["status"].clone();
        if Resource::ALL.into_iter().all(|r| pod.containers[0].spec.request(r) <= free(r)) {
            status["containerStatuses"][0]["resources"] = json!(pod.containers[0].spec);
            status["conditions"] = json!([status["conditions"][0]]);
        } else if pod.resize.is_none() {
            let deferred = json!({ "type": "PodResizePending", "status": "True", "reason": "Deferred", "lastTransitionTime": self.now });
            status["conditions"] = json!([status["conditions"][0], deferred]);
        }
        self.put("Pod", &pod.meta.name, json!({ "status": status }));
    }

    pub fn update_pods(&mut self) {
        if self.all(VPA).next().is_none() {
            return;
        }
        let config = Config {
            sizing: self.settings.sizing.clone(),
            update: Default::default(),
            interval: TICK,
            dry_run: false,
            needs_webhook_lease: false,
            flags: String::new(),
        };
        let mut updater = self.vertical.0.take().unwrap_or_else(|| Updater::new(config, &self.cluster.world, self.now));
        let mut events = vec![Event::Pass];
        while !events.is_empty() {
            let calls = updater.on(events, &self.cluster.world, self.now);
            events = calls.into_iter().filter_map(|call| self.answer(call)).collect();
        }
        self.vertical.0 = Some(updater);
    }

    fn answer(&mut self, call: Call) -> Option<Event> {
        Some(match call {
            Call::ReadVersion => Event::Version(Some(34)),
            Call::ReadUsage { namespace, .. } => Event::Usage(namespace, Vec::new()),
            Call::Store { vpa, annotations, .. } => {
                self.put(VPA, vpa.name(), json!({ "metadata": { "annotations": Value::from_iter(annotations) } }));
                Event::Stored(VpaKey::from(&*vpa), Ok(()))
            }
            Call::WriteConditions { vpa, conditions } => {
                let conditions = merge_conditions(vpa.conditions(), OWN_CONDITIONS, &conditions, self.now);
                self.put(VPA, vpa.name(), json!({ "status": { "conditions": conditions } }));
                Event::ConditionsWritten { vpa: VpaKey::from(&*vpa), succeeded: true }
            }
            Call::Change { vpa, pod, step } => {
                self.change(&pod.meta.name, &step);
                let version = self.get("Pod", &pod.meta.name)["metadata"]["resourceVersion"].as_str().map(Into::into);
                Event::Changed { vpa, pod, step, result: Ok(version) }
            }
            _ => return None,
        })
    }

    fn change(&mut self, pod: &str, step: &Step) {
        let marked = |marks: Vec<_>| json!({ "metadata": { "annotations": Value::from_iter(marks) } });
        match step {
            Step::Evict { .. } => self.evict(pod),
            Step::Resize { resources, before, after, .. } => {
                let spec = json!({ "spec": { "containers": [{ "name": "app", "resources": resources[0] }] } });
                self.put("Pod", pod, merged(spec, marked([&before[..], after].concat())));
            }
            Step::Mark(marks) => self.put("Pod", pod, marked(marks.clone())),
            _ => {}
        }
    }
}
