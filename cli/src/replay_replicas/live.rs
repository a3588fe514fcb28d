//! The settings of an HPA or a ScaledObject in the cluster, and the same object with other settings.

use anyhow::{Context, bail, ensure};
use podfit_api::Amount;
use podfit_replicas::Rules;
use podfit_replicas::forecast::ENABLED_ANNOTATION;
use podfit_replicas::simulation::Setup;
use serde_json::{Value, json};

use super::comparison::window;
use crate::connection::Connection;
use crate::horizontal::{Autoscaler, Autoscalers};
use crate::reference::Reference;

/// The metadata keys under which triggers take their target for one replica.
const TARGET_KEYS: [&str; 7] =
    ["threshold", "targetValue", "value", "lagThreshold", "listLength", "queueLength", "targetQueryValue"];

pub struct Live {
    /// Without what the API server has added.
    object: Value,
    /// A JSON pointer to the target of its first metric.
    target: String,
    pub rules: Rules,
    pub utilization: Option<f64>,
    pub value_per_replica: Option<f64>,
    pub query: Option<String>,
    pub forecasts: bool,
}

impl Live {
    pub async fn read(name: &Reference, connection: &Connection) -> anyhow::Result<Self> {
        let all = Autoscalers::list(connection).await;
        let found = all.named(name).next();
        let found = found.with_context(|| format!("there is no HPA or ScaledObject {name} {}", connection.scope()))?;
        let (object, rules) = match found {
            Autoscaler::Hpa(hpa) => (json!(hpa), Rules::of(hpa.spec.as_ref().context("it has no spec")?)?),
            Autoscaler::ScaledObject(object, _) => (json!(object), Rules::of(&object.spec.autoscaler())?),
            Autoscaler::ScaledJob(_) => bail!("{name} is a ScaledJob, which has no replicas"),
        };
        let (target, is_utilization) =
            locate_target(&object).with_context(|| format!("the first metric of {name} has no target for each pod"))?;
        let figure = match object.pointer(&target) {
            Some(Value::String(text)) => text.trim().parse::<Amount>()?.milli() as f64 / 1000.0,
            figure => figure.and_then(Value::as_f64).unwrap_or_default(),
        };
        ensure!(figure > 0.0, "the target of {name} must be above 0");
        let metadata = json!({ "name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"] });
        Ok(Self {
            rules,
            target,
            utilization: is_utilization.then_some(figure),
            value_per_replica: (!is_utilization).then_some(figure),
            query: object["spec"]["triggers"][0]["metadata"]["query"].as_str().map(Into::into),
            forecasts: object["metadata"]["annotations"][ENABLED_ANNOTATION] == "true",
            object: json!({
                "apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, "spec": object["spec"],
            }),
        })
    }
}

/// A pointer to the first metric's target, and whether that is a percentage.
fn locate_target(object: &Value) -> Option<(String, bool)> {
    if let Some(trigger) = object["spec"]["triggers"].get(0).filter(|trigger| trigger["metricType"] != "Value") {
        let key = TARGET_KEYS.into_iter().find(|key| trigger["metadata"][key].is_string())?;
        return Some((format!("/spec/triggers/0/metadata/{key}"), trigger["metricType"] == "Utilization"));
    }
    let (source, metric) = object["spec"]["metrics"][0].as_object()?.iter().find(|(_, it)| it["target"].is_object())?;
    let key = ["averageUtilization", "averageValue"].into_iter().find(|key| !metric["target"][key].is_null())?;
    Some((format!("/spec/metrics/0/{source}/target/{key}"), key == "averageUtilization"))
}

/// The live object with these settings. Without one, the part of an HPA on CPU that has them.
pub fn manifest(live: Option<&Live>, setup: &Setup, pod_capacity: f64) -> Value {
    let percent = (setup.target * 100.0).round() as i64;
    let on_cpu = json!({ "name": "cpu", "target": { "type": "Utilization", "averageUtilization": percent } });
    let mut object = json!({ "spec": { "metrics": [{ "type": "Resource", "resource": on_cpu }] } });
    if let Some(live) = live {
        object = live.object.clone();
        if let Some(target) = object.pointer_mut(&live.target) {
            *target = match (live.utilization, target.is_string()) {
                (Some(_), false) => percent.into(),
                (Some(_), true) => percent.to_string().into(),
                (None, _) => ((setup.target * pod_capacity * 1000.0).round() / 1000.0).to_string().into(),
            };
        }
    }
    object["metadata"]["annotations"][ENABLED_ANNOTATION] = setup.forecast.to_string().into();
    let is_scaled_object = object["kind"] == "ScaledObject";
    let spec = &mut object["spec"];
    let behavior = if is_scaled_object {
        // A minimum of 0 is simulated as 1, and stays as it is.
        if setup.rules.min > 1 || spec["minReplicaCount"].as_i64() > Some(1) {
            spec["minReplicaCount"] = setup.rules.min.into();
        }
        spec["maxReplicaCount"] = setup.rules.max.into();
        &mut spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    } else {
        (spec["minReplicas"], spec["maxReplicas"]) = (setup.rules.min.into(), setup.rules.max.into());
        &mut spec["behavior"]
    };
    behavior["scaleDown"]["stabilizationWindowSeconds"] = window(setup).into();
    without_nulls(object)
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| (key, without_nulls(it))).collect()
        }
        other => other,
    }
}
