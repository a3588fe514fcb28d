//! What a group says of its nodes before it has any: its annotations, over its infrastructure template's status.

use std::collections::BTreeMap;

use podfit_api::Quantity;
use podfit_api::need::{parse_taint, spell_taint};
use podfit_api::slim::Taint;
use podfit_node_groups::Shape;
use serde::Deserialize;
use serde_json::Value;

use super::object::Object;

const CAPACITY: &str = "capacity.cluster-autoscaler.kubernetes.io";

/// `None` if it does not declare its CPU and memory. The error is for an annotation that cannot be read.
pub fn declared(group: &Object, template_status: &Value) -> Result<Option<Shape>, String> {
    let annotation = |name| group.annotation(CAPACITY, name).filter(|text| !text.is_empty());
    let unreadable = |name: &str, form: &str| format!("its annotation {CAPACITY}/{name} must be {form}");
    let mut capacity = BTreeMap::<String, Quantity>::deserialize(&template_status["capacity"]).unwrap_or_default();
    let amounts = [("cpu", "cpu"), ("memory", "memory"), ("ephemeral-disk", "ephemeral-storage"), ("maxPods", "pods")];
    for (name, resource) in amounts.into_iter().chain(annotation("gpu-type").map(|gpu| ("gpu-count", gpu))) {
        if let Some(text) = annotation(name).or((name == "maxPods").then_some("110")) {
            let quantity = Quantity::deserialize(Value::from(text)).map_err(|_| unreadable(name, "a quantity"))?;
            capacity.insert(resource.into(), quantity);
        }
    }
    if !capacity.contains_key("cpu") || !capacity.contains_key("memory") {
        return Ok(None);
    }

    let list =
        |name| annotation(name).into_iter().flat_map(|text| text.split(',')).map(str::trim).filter(|it| !it.is_empty());
    let mut labels = own_labels(group, &template_status["nodeInfo"]);
    for label in list("labels") {
        let (key, value) = label.split_once('=').ok_or_else(|| unreadable("labels", "like key=value,key=value"))?;
        labels.insert(key.into(), value.into());
    }
    let mut taints: Vec<_> =
        group.spec.template.spec.taints.iter().filter_map(|it| Taint::deserialize(it).ok()).collect();
    for text in list("taints") {
        let taint = parse_taint(text).ok_or_else(|| unreadable("taints", "like key=value:NoSchedule,key:NoExecute"))?;
        taints.retain(|other| (&other.key, &other.effect) != (&taint.key, &taint.effect));
        taints.push(taint);
    }
    Ok(Some(Shape {
        labels,
        taints: taints.iter().map(spell_taint).collect(),
        allocatable: capacity.clone(),
        capacity,
    }))
}

fn own_labels(group: &Object, node_info: &Value) -> BTreeMap<String, String> {
    let template = &group.spec.template;
    let usual_architecture = std::env::var("CAPI_SCALE_ZERO_DEFAULT_ARCH").unwrap_or("amd64".into());
    let mut labels = BTreeMap::from([
        ("kubernetes.io/os".into(), node_info["operatingSystem"].as_str().unwrap_or("linux").into()),
        ("kubernetes.io/arch".into(), node_info["architecture"].as_str().map_or(usual_architecture, Into::into)),
    ]);
    let zone = template.spec.failure_domain.clone().filter(|zone| !zone.is_empty());
    labels.extend(zone.map(|zone| ("topology.kubernetes.io/zone".into(), zone)));
    labels.extend(template.metadata.labels.clone().into_iter().filter(|(key, _)| reaches_nodes(key)));
    labels
}

/// Whether Cluster API copies this label from a Machine to its Node.
fn reaches_nodes(key: &str) -> bool {
    let domain = key.split('/').next().unwrap_or_default();
    let is_within =
        |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    domain == "node-role.kubernetes.io"
        || is_within("node-restriction.kubernetes.io")
        || is_within("node.cluster.x-k8s.io")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn shape(annotations: &[(&str, &str)]) -> Result<Option<Shape>, String> {
        let annotations: BTreeMap<_, _> =
            annotations.iter().map(|(key, it)| (format!("{CAPACITY}/{key}"), it)).collect();
        let labels = json!({ "node-role.kubernetes.io/ci": "", "team": "shop" });
        let spec = json!({ "failureDomain": "c", "taints": [{ "key": "ci", "value": "a", "effect": "NoSchedule" }] });
        let template = json!({ "metadata": { "labels": labels }, "spec": spec });
        let group = json!({ "metadata": { "annotations": annotations }, "spec": { "template": template } });
        let status = json!({ "capacity": { "cpu": "4" }, "nodeInfo": { "architecture": "arm64" } });
        declared(&Object::deserialize(group).unwrap(), &status)
    }

    #[test]
    fn annotations_are_laid_over_the_template() {
        assert_eq!(shape(&[]), Ok(None));
        assert!(shape(&[("memory", "lots")]).unwrap_err().ends_with("/memory must be a quantity"));
        let annotations = [
            ("memory", "16Gi"),
            ("gpu-type", "a.example/gpu"),
            ("gpu-count", "2"),
            ("labels", "a=b, "),
            ("taints", "ci=b:NoSchedule"),
        ];
        let shape = json!(shape(&annotations).unwrap());
        assert_eq!(shape["capacity"], json!({ "cpu": "4", "memory": "16Gi", "pods": "110", "a.example/gpu": "2" }));
        assert_eq!(shape["taints"], json!(["ci=b:NoSchedule"]));
        let labels = json!({
            "a": "b", "kubernetes.io/arch": "arm64", "kubernetes.io/os": "linux", "node-role.kubernetes.io/ci": "",
            "topology.kubernetes.io/zone": "c",
        });
        assert_eq!(shape["labels"], labels);
    }
}
