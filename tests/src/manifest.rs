//! Making objects: from YAML, from the chart, and from a few words for the kinds that most tests need.

use std::process::Command;

use serde_json::{Value, json};

use crate::{repository, run, tool};

/// The documents of a YAML text. A bare `Off` is a string.
#[track_caller]
pub fn yaml(text: &str) -> Vec<Value> {
    let mut options = serde_saphyr::Options::default();
    options.strict_booleans = true;
    match serde_saphyr::from_multiple_with_options::<Value>(text, options) {
        Ok(documents) => documents.into_iter().filter(|document| !document.is_null()).collect(),
        Err(error) => panic!("bad YAML: {error}"),
    }
}

/// The chart's objects for a release in the namespace `podfit`, with `values` such as `layout=sidecar`.
pub fn render_chart(values: &[&str]) -> Vec<Value> {
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "podfit", "--namespace=podfit", "--kube-version=1.34.0", "--kubeconfig=/dev/null"]);
    helm.arg(repository().join("manifests/chart")).args(values.iter().map(|value| format!("--set={value}")));
    yaml(&run(&mut helm))
}

/// `base` with `patch` laid over it, object by object. Anything else in `patch` replaces what was there.
pub fn merge(base: Value, patch: Value) -> Value {
    match (base, patch) {
        (Value::Object(mut base), Value::Object(patch)) => {
            for (key, value) in patch {
                let old = base.remove(&key).unwrap_or_default();
                base.insert(key, merge(old, value));
            }
            base.into()
        }
        (_, patch) => patch,
    }
}

/// A container. Each resource is `request`, `request/limit` or empty: `container("app", "100m", "200Mi/1Gi")`.
pub fn container(name: &str, cpu: &str, memory: &str) -> Value {
    let mut container = json!({"name": name, "image": "registry.example/app:1"});
    for (resource, amounts) in [("cpu", cpu), ("memory", memory)] {
        for (list, amount) in ["requests", "limits"].into_iter().zip(amounts.split('/')) {
            if !amount.is_empty() {
                container["resources"][list][resource] = amount.into();
            }
        }
    }
    container
}

/// A Deployment whose pods have the label `app: <name>`.
pub fn deployment(name: &str, replicas: usize, containers: &[Value]) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": containers}},
        },
    })
}

/// A new pod like one that exists, with the same owner. A dry run of it shows what admission does to a replacement.
pub fn sibling(pod: &Value) -> Value {
    let old = &pod["metadata"];
    let metadata = json!({"name": "sibling", "labels": old["labels"], "ownerReferences": old["ownerReferences"]});
    let spec = merge(pod["spec"].clone(), json!({"nodeName": null}));
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}

/// A VPA for the Deployment of the same name.
pub fn vpa(name: &str, mode: &str) -> Value {
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": {"name": name},
        "spec": {
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "updatePolicy": {"updateMode": mode},
        },
    })
}
