//! Tests of the core as a whole: objects and readings in, a status out, on a clock that the test moves.

mod advice;
mod history;
mod horizontal;

use std::collections::HashMap;
use std::sync::Arc;

use clap::Parser;
use jiff::Timestamp;
use podfit_api::annotations::BASELINES;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_api::{ByResource, Resource, Resources};
use podfit_model::{MINUTE, Sample, Seconds, UnixTime};
use podfit_sizing::plan::{Facts, SharedState, Step, VpaState};
use podfit_world::{Kind, Object, World};
use serde_json::{Value, json};

use crate::advice::{Advice, advise};
use crate::flags::{ModelFlags, OutputFlags};
use crate::record::Record;
use crate::view::VpaView;

const MI: i64 = 1 << 20;
const GI: i64 = 1 << 30;

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    output: OutputFlags,
}

/// The Deployment `web`, its VPA, and a recommender's record of it.
struct Scene {
    world: World,
    vpa: Vpa,
    record: Record,
    flags: Flags,
    now: UnixTime,
    pods: usize,
    /// How often the status has been written.
    writes: usize,
}

fn container(name: &str, requests: [&str; 2]) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": requests[0], "memory": requests[1]}}})
}

/// A pod of one container that has run for days.
fn running(container: &Value) -> Value {
    let status = json!({"name": container["name"], "resources": container["resources"], "state": {"running": {}}});
    json!({
        "spec": {"nodeName": "node", "containers": [container]},
        "status": {"startTime": "2026-01-01T00:00:00Z", "containerStatuses": [status]},
    })
}

impl Scene {
    /// One pod whose container `app` requests 1 CPU and 1Gi. `vpa` is merged into the VPA.
    fn new(flags: &str, vpa: Value) -> Self {
        let mut object = json!({
            "metadata": {"namespace": "shop", "name": "web", "creationTimestamp": "2026-01-01T00:00:00Z"},
            "spec": {
                "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
                "updatePolicy": {"updateMode": "InPlaceOrRecreate"},
            },
        });
        json_patch::merge(&mut object, &vpa);
        let (vpa, flags) = (
            serde_json::from_value(object.clone()).unwrap(),
            Flags::parse_from(["test"].into_iter().chain(flags.split_whitespace())),
        );
        let mut scene = Self {
            world: World::default(),
            vpa,
            record: Record::default(),
            flags,
            now: 1_767_619_020,
            pods: 0,
            writes: 0,
        };
        scene.apply(Kind::Vpa, object);
        scene.roll_out(1, json!({"containers": [container("app", ["1", "1Gi"])]}));
        scene
    }

    fn with_policy(flags: &str, policy: Value) -> Self {
        Self::new(flags, json!({"spec": {"resourcePolicy": {"containerPolicies": policy}}}))
    }

    fn annotated(annotations: Value) -> Self {
        Self::new("", json!({"metadata": {"annotations": annotations}}))
    }

    fn apply(&mut self, kind: Kind, mut object: Value) {
        object["metadata"]["namespace"] = "shop".into();
        self.world.apply(Object::parse_detailed(kind, &object.to_string()).unwrap());
    }

    /// Sets the template, and runs so many pods of it.
    fn roll_out(&mut self, replicas: usize, spec: Value) {
        self.apply(
            Kind::Workload("Deployment"),
            json!({"metadata": {"name": "web"}, "spec": {"template": {"spec": spec}}}),
        );
        self.run_pods(replicas, |_| json!({"spec": spec}));
    }

    /// Runs so many pods, each with the spec and status that `pod` gives for its number.
    fn run_pods(&mut self, count: usize, pod: impl Fn(usize) -> Value) {
        for index in count..std::mem::replace(&mut self.pods, count) {
            self.world.remove(Kind::Pod, "shop", &format!("web-{index}"));
        }
        for index in 0..count {
            let owner = json!({"kind": "Deployment", "name": "web", "controller": true});
            let mut pod = pod(index);
            json_patch::merge(
                &mut pod,
                &json!({"metadata": {"name": format!("web-{index}"), "ownerReferences": [owner]}}),
            );
            pod["status"]["phase"] = "Running".into();
            self.apply(Kind::Pod, pod);
        }
    }

    /// One pass, `step` after the last, in which every container uses this much.
    fn pass(&mut self, step: Seconds, usage: Option<(i64, i64)>) -> Advice {
        self.now += step;
        let (view, now) = (VpaView::new(&self.world, &self.vpa, &self.flags.model), self.now);
        let (usage, count) =
            (usage.map(|(cpu, memory)| ByResource { cpu: Some(cpu), memory: Some(memory) }), step / MINUTE);
        let read = |_: &Pod, _: &str| usage.map(|usage| Sample { at: now, usage, count: count as u32 });
        self.record.sample(&view, now, read, |_, _| {});
        self.record.review(&view, now, |_, _, _| {});
        let advice = advise(&view, &self.record, &self.flags.output, None, now);
        if let Some(status) = advice.status(&view, Timestamp::from_second(now).unwrap()) {
            self.vpa.status = Some(status);
            self.writes += 1;
        }
        self.vpa
            .metadata
            .annotations
            .get_or_insert_default()
            .extend(advice.baselines.annotation().map(|text| (BASELINES.into(), text)));
        advice
    }

    /// A pass each minute for this long.
    fn run(&mut self, length: Seconds, cpu: i64, memory: i64) {
        for _ in 0..length / MINUTE {
            self.pass(MINUTE, Some((cpu, memory)));
        }
    }

    /// What the updater would do to each pod.
    fn steps(&self) -> Vec<(Arc<Pod>, Step)> {
        let (now, usage) = (Timestamp::from_second(self.now).unwrap(), &HashMap::new());
        let facts = Facts { now, fleet: &SharedState::default(), usage, webhook_fault: None, kubernetes_minor: 34 };
        podfit_sizing::plan(
            &self.world,
            &self.vpa,
            VpaState::default(),
            &Default::default(),
            &Default::default(),
            facts,
        )
        .steps
    }

    /// The pods that it would resize, each with its container's new resources. It must have nothing else to say.
    fn plan(&self) -> Vec<(Arc<Pod>, Resources)> {
        let resize = |(pod, step)| match step {
            Step::Resize { resources, .. } => Some((pod, resources[0])),
            Step::Settled => None,
            other => panic!("{other:?}"),
        };
        self.steps().into_iter().filter_map(resize).collect()
    }

    fn target(&self, container: &str, resource: Resource) -> Option<i64> {
        self.vpa.recommendation(container)?.target.get(resource).map(|amount| resource.whole(amount))
    }

    fn entry(&self, container: &str) -> Value {
        json!(self.vpa.recommendation(container))
    }

    /// A condition as `Status Reason: message`.
    fn condition(&self, type_: &str) -> String {
        let found = self.vpa.conditions().iter().find(|condition| condition.type_ == type_);
        found.map_or("absent".into(), |found| format!("{} {}: {}", found.status, found.reason, found.message))
    }

    #[track_caller]
    fn assert_condition(&self, type_: &str, parts: &[&str]) {
        let condition = self.condition(type_);
        assert!(parts.iter().all(|part| condition.contains(part)), "{type_} is {condition}");
    }
}
