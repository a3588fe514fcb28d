//! The CustomResourceDefinitions, generated from the types.

use kube::CustomResourceExt;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::checkpoint::Checkpoint;
use crate::keda::{ClusterTriggerAuthentication, ScaledJob, ScaledObject, TriggerAuthentication};
use crate::vpa::Vpa;

/// The API server asks for this on every CRD in a `k8s.io` group.
const APPROVAL: &str = "https://github.com/kubernetes/kubernetes/pull/63797";

/// Every CRD that podfit ships.
pub fn all() -> Vec<Value> {
    let mut checkpoint = autoscaling(json!(Checkpoint::crd()));
    // A checkpoint's status is written with the object, and all its fields are optional.
    if let Some(version) = checkpoint["spec"]["versions"][0].as_object_mut() {
        version.remove("subresources");
        version["schema"]["openAPIV3Schema"].as_object_mut().map(|schema| schema.remove("required"));
    }
    let mut keda =
        [ScaledObject::crd(), ScaledJob::crd(), TriggerAuthentication::crd(), ClusterTriggerAuthentication::crd()]
            .map(|crd| json!(crd));
    keda.iter_mut().for_each(tidy);
    [with_old_version(autoscaling(json!(Vpa::crd()))), with_old_version(checkpoint)].into_iter().chain(keda).collect()
}

fn autoscaling(mut crd: Value) -> Value {
    crd["metadata"]["annotations"] = json!({ "api-approved.kubernetes.io": APPROVAL });
    tidy(&mut crd);
    crd
}

/// Lists `v1beta2`, unserved. A CRD must name every version that a cluster ever stored, so without it ours could not be
/// applied over an older upstream's.
fn with_old_version(mut crd: Value) -> Value {
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    if let Some(versions) = crd["spec"]["versions"].as_array_mut() {
        versions.push(json!({ "name": "v1beta2", "served": false, "storage": false, "schema": schema }));
    }
    crd
}

/// Drops the defaults and nulls that the derives infer from Rust's types. The API server would write the first into
/// users' objects, and keep the second where it otherwise prunes them.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|key, value| key != "default" && key != "nullable" && *value != json!([]));
            map.values_mut().for_each(tidy);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(tidy);
        }
        _ => {}
    }
}

/// The schema of an object with any keys.
pub(crate) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}
