//! The controllers that own pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::json::Count;
use super::meta::{self, Meta};
use super::pod::Pod;
use crate::{Labels, Resources, Selector};

/// Any of the [`super::WORKLOAD_KINDS`], or a custom kind as its `/scale` subresource shows it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Json")]
pub struct Workload {
    pub meta: Meta,
    /// The pods it wants. Jobs and CronJobs have no such figure.
    pub replicas: Option<u32>,
    /// The pods it has, by its own count.
    pub current_replicas: u32,
    /// The extra pods that a rollout may add.
    pub surge: u32,
    /// Whether it is a StatefulSet that creates a pod only while all those before it are Ready.
    pub ordered: bool,
    pub selector: Option<Selector>,
    /// The name and resources of each long-running container in its pod template.
    pub template: Box<[(Arc<str>, Resources)]>,
    /// The `nodeName` in its pod template. Such pods go to that node without the scheduler.
    pub node: Option<Box<str>>,
    /// Its `podfit.io/` annotations.
    pub annotations: Box<[(String, String)]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    metadata: meta::Json<Option<BTreeMap<String, String>>>,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<u32>,
    selector: Option<Value>,
    template: Option<Pod>,
    job_template: Option<Box<Json>>,
    #[serde(alias = "updateStrategy")]
    strategy: Strategy,
    pod_management_policy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<RollingUpdate>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RollingUpdate {
    max_surge: Option<Count>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    replicas: u32,
    desired_number_scheduled: Option<u32>,
    /// Only a Scale has it.
    selector: Option<Value>,
    /// OpenShift's Scale has the whole selector here, and only its plain labels in `selector`.
    target_selector: Option<Value>,
}

/// Reads a selector in any of its forms: text, `matchLabels` with `matchExpressions`, or a plain map of labels, which
/// ReplicationControllers and OpenShift's DeploymentConfigs use.
fn read_selector(json: Value) -> Option<Selector> {
    let selector = if let Some(text) = json.as_str() {
        text.parse().ok()?
    } else if let Ok(labels) = Labels::deserialize(&json) {
        Selector::from(&labels)
    } else {
        Selector::deserialize(&json).ok()?
    };
    (!selector.is_empty()).then_some(selector)
}

impl From<Json> for Workload {
    fn from(Json { mut metadata, spec, status }: Json) -> Self {
        let replicas = spec.replicas.or(status.desired_number_scheduled);
        let surge = spec.strategy.rolling_update.and_then(|update| update.max_surge);
        let template = spec.template.or(spec.job_template.and_then(|job| job.spec.template)).unwrap_or_default();
        let annotations = metadata.annotations.take().into_iter().flatten();
        Self {
            annotations: annotations.filter(|(key, _)| key.starts_with(crate::annotations::PREFIX)).collect(),
            meta: metadata.into(),
            replicas,
            current_replicas: status.replicas,
            surge: surge.map_or(0, |surge| surge.of(replicas.unwrap_or(0))),
            ordered: spec.pod_management_policy.as_deref() == Some("OrderedReady"),
            selector: [spec.selector, status.target_selector, status.selector]
                .into_iter()
                .flatten()
                .find_map(read_selector),
            template: template.long_running().map(|container| (container.name.clone(), container.spec)).collect(),
            node: template.node,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_kind_gives_its_replicas_surge_and_selector() {
        let surging = json!({ "rollingUpdate": { "maxSurge": "25%" } });
        let selector = json!({ "matchLabels": { "app": "web" } });
        for (json, replicas, surge) in [
            (json!({ "spec": { "replicas": 3, "selector": selector, "strategy": surging } }), 3, 1),
            (
                json!({ "spec": { "selector": selector, "updateStrategy": surging }, "status": { "desiredNumberScheduled": 9 } }),
                9,
                3,
            ),
            (json!({ "spec": { "replicas": 2, "selector": { "app": "web" } } }), 2, 0),
            (json!({ "spec": { "replicas": 5 }, "status": { "selector": "app=web" } }), 5, 0),
            (json!({ "spec": { "replicas": 4 }, "status": { "selector": { "app": "web" } } }), 4, 0),
            (json!({ "spec": { "replicas": 4 }, "status": { "selector": {}, "targetSelector": "app=web" } }), 4, 0),
        ] {
            let workload = Workload::deserialize(&json).unwrap();
            assert_eq!((workload.replicas, workload.surge), (Some(replicas), surge), "{json}");
            assert_eq!(workload.selector.unwrap().to_string(), "app=web");
        }
    }
}
