//! JSON patches. They name single entries, so that what the slim types leave out, such as a GPU request, stays.

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, RemoveOperation};
use podfit_api::slim::{Container, Pod, Role};
use podfit_api::{Resource, Resources};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Default, Serialize)]
pub struct Patch(Vec<PatchOperation>);

impl Patch {
    /// A patch that sets one field.
    pub fn setting(path: &[&str], value: Value) -> Self {
        let mut patch = Self::default();
        patch.set(path, value);
        patch
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives a container these resources.
    pub fn resize(&mut self, container: &Container, to: &Resources) {
        if *to == container.spec {
            return;
        }
        let list = if container.role == Role::App { "containers" } else { "initContainers" };
        let index = container.index.to_string();
        let block = ["spec", list, &index, "resources"];
        if !container.has.resources {
            self.set(&block, json!({}));
        }
        for (name, exists, old, new) in [
            ("requests", container.has.requests, container.spec.requests, to.requests),
            ("limits", container.has.limits, container.spec.limits, to.limits),
        ] {
            if !exists && old != new {
                self.set(&[&block[..], &[name]].concat(), json!({}));
            }
            for resource in Resource::ALL.into_iter().filter(|resource| old[*resource] != new[*resource]) {
                let path = [&block[..], &[name, resource.name()]].concat();
                match new[resource] {
                    Some(amount) => self.set(&path, resource.spell(amount).into()),
                    None => self.0.push(PatchOperation::Remove(RemoveOperation { path: pointer(&path) })),
                }
            }
        }
    }

    /// Adds annotations to a pod.
    pub fn annotate(&mut self, pod: &Pod, annotations: impl IntoIterator<Item = (impl AsRef<str>, String)>) {
        for (count, (key, value)) in annotations.into_iter().enumerate() {
            if count == 0 && !pod.has_annotations {
                self.set(&["metadata", "annotations"], json!({}));
            }
            self.set(&["metadata", "annotations", key.as_ref()], value.into());
        }
    }

    fn set(&mut self, path: &[&str], value: Value) {
        self.0.push(PatchOperation::Add(AddOperation { path: pointer(path), value }));
    }
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    /// Patches the last container of a pod to `to`, and adds an annotation.
    fn patched(mut json: Value, to: &Value) -> Value {
        let pod = Pod::deserialize(&json).unwrap();
        let mut patch = Patch::default();
        patch.resize(pod.containers.last().unwrap(), &Resources::deserialize(to).unwrap());
        patch.annotate(&pod, [("podfit.io/a~b", "1".to_owned())]);
        json_patch::patch(&mut json, &patch.0).unwrap();
        json
    }

    #[test]
    fn any_block_becomes_any_other_whichever_parents_it_lacks() {
        let blocks = [
            json!({ "requests": { "cpu": "100m" } }),
            json!({ "limits": { "memory": "1Gi" } }),
            json!({ "requests": { "cpu": "2", "memory": "1238659775" }, "limits": { "cpu": "4", "memory": "2Gi" } }),
        ];
        for from in blocks.iter().chain(&[json!(null), json!({}), json!({ "requests": {} })]) {
            for to in &blocks {
                let pod = json!({ "metadata": {}, "spec": { "containers": [{ "name": "app", "resources": from }] } });
                let pod = Pod::deserialize(patched(pod, to)).unwrap();
                assert_eq!(pod.containers[0].spec, Resources::deserialize(to).unwrap(), "{from} to {to}");
            }
        }
    }

    #[test]
    fn other_resources_annotations_and_containers_stay() {
        let pod = |annotations: Value, cpu: &str| {
            let resources = json!({ "requests": { "cpu": cpu, "example.com/gpu": "1" } });
            let sidecar = json!({ "name": "proxy", "restartPolicy": "Always", "resources": resources });
            let spec = json!({ "containers": [{ "name": "app" }], "initContainers": [{ "name": "init" }, sidecar] });
            json!({ "metadata": { "annotations": annotations }, "spec": spec })
        };
        assert_eq!(
            patched(pod(json!({ "team": "shop" }), "1"), &json!({ "requests": { "cpu": "2" } })),
            pod(json!({ "team": "shop", "podfit.io/a~b": "1" }), "2")
        );
    }
}
