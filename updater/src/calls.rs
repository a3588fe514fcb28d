//! The updater's API calls, and what their failures mean.

use std::collections::HashMap;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::{Request, Status};
use kube::{Api, Client};
use podfit_api::duration::readable;
use podfit_api::slim::{Pod, Role};
use podfit_api::{Resources, Selector};
use podfit_cluster::{cause, usage};
use podfit_sizing::plan::{Marks, Sample};
use serde_json::{Map, Value, json};

use crate::flags::WebhookLease;

/// Why a change to a pod was not made.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// The pod has changed or gone since it was planned for.
    Outdated,
    /// The API server will not have this change, however often it is asked.
    Refused(String),
    /// It did not happen this time.
    Passing(String),
    /// It may have happened.
    Unknown(String),
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = &error else { return Self::Unknown(cause(&error)) };
        let Status { code, message, .. } = &**status;
        // RBAC and a quota that is not counted yet also say 403, and neither is about the size.
        let about_the_size = !message.contains(" cannot ") || message.contains("denied the request");
        match code {
            404 | 409 => Self::Outdated,
            400 | 422 => Self::Refused(cause(&error)),
            403 if about_the_size && !message.contains("status unknown for quota") => Self::Refused(cause(&error)),
            500.. => Self::Unknown(cause(&error)),
            _ => Self::Passing(cause(&error)),
        }
    }
}

fn pods(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.meta.namespace))
}

/// Resizes all containers together. Each call names the version of the pod that the plan saw, or that the call before it
/// left, so a pod that has changed meanwhile, or been replaced under the same name, is left alone.
pub async fn resize(client: &Client, pod: &Pod, resources: &[Resources], before: &Marks) -> Result<(), Failure> {
    let mut version = pod.meta.resource_version.clone();
    if !before.is_empty() {
        let marked = patch_annotations(client, pod, before, json!({ "resourceVersion": version })).await;
        version = marked.map_err(Failure::before_the_change)?;
    }
    let mut patch = json!({ "metadata": { "resourceVersion": version }, "spec": {} });
    for (list, apps) in [("containers", true), ("initContainers", false)] {
        let changed = pod
            .containers
            .iter()
            .zip(resources)
            .filter(|(old, new)| old.spec != **new && (old.role == Role::App) == apps);
        let entries: Vec<_> = changed.map(|(old, new)| json!({ "name": old.name, "resources": new })).collect();
        if !entries.is_empty() {
            patch["spec"][list] = entries.into();
        }
    }
    let request =
        pods(pod).patch_subresource("resize", &pod.meta.name, &PatchParams::default(), &Patch::Strategic(patch));
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(())
}

/// Sets and removes annotations, unless the pod has been replaced.
pub async fn mark(client: &Client, pod: &Pod, marks: &Marks) -> Result<(), Failure> {
    match marks.is_empty() {
        true => Ok(()),
        false => patch_annotations(client, pod, marks, json!({ "uid": pod.meta.uid })).await.map(drop),
    }
}

/// Returns the pod's new resource version.
async fn patch_annotations(
    client: &Client,
    pod: &Pod,
    marks: &Marks,
    mut metadata: Value,
) -> Result<Box<str>, Failure> {
    metadata["annotations"] =
        marks.iter().map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>().into();
    let request =
        pods(pod).patch(&pod.meta.name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata })));
    Ok(client.request::<Pod>(request.map_err(kube::Error::BuildRequest)?).await?.meta.resource_version)
}

pub async fn evict(client: &Client, pod: &Pod) -> Result<(), Failure> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": { "namespace": pod.meta.namespace, "name": pod.meta.name },
        "deleteOptions": { "preconditions": { "uid": pod.meta.uid } },
    });
    let request =
        pods(pod).create_subresource("eviction", &pod.meta.name, &PostParams::default(), eviction.to_string().into());
    client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
    Ok(())
}

impl Failure {
    /// The failure of a call that comes before the change itself, which therefore was neither made nor refused.
    pub fn before_the_change(self) -> Self {
        match self {
            Self::Refused(cause) | Self::Unknown(cause) => Self::Passing(cause),
            other => other,
        }
    }
}

/// The memory that a workload's pods use, by pod name.
pub async fn memory_usage(
    client: &Client,
    namespace: &str,
    selector: Option<&Selector>,
) -> kube::Result<HashMap<String, Sample>> {
    let pods = usage::list(client, Some(namespace), selector.map(ToString::to_string).as_deref()).await?;
    let samples = pods.into_iter().map(|pod| {
        let memory = pod.containers.into_iter().filter_map(|container| Some((container.name, container.usage.memory?)));
        (pod.metadata.name, Sample { at: pod.timestamp, memory_by_container: memory.collect() })
    });
    Ok(samples.collect())
}

/// Why the webhook's Lease does not vouch for it, if it does not.
pub async fn webhook_fault(client: &Client, namespace: &str, flags: &WebhookLease) -> Option<String> {
    let fault = match Api::<Lease>::namespaced(client.clone(), namespace).get_opt(&flags.name).await {
        Err(error) => format!("cannot be read: {}", cause(&error)),
        Ok(None) => "does not exist; check that the webhook runs and that the API server reaches it".into(),
        Ok(Some(lease)) => {
            if podfit_cluster::lease_age(&lease, Timestamp::now()) <= flags.timeout {
                return None;
            }
            format!("has not been renewed for over {}; run kubectl podfit doctor", readable(flags.timeout))
        }
    };
    Some(format!("the webhook's Lease {namespace}/{} {fault}", flags.name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_size_itself_leads_to_an_eviction() {
        for (code, message, refused) in [
            (422, "Pod QOS Class may not change as a result of resizing", true),
            (403, "pods \"a\" is forbidden: exceeded quota: q", true),
            (403, "admission webhook \"x\" denied the request: pods cannot be resized", true),
            (403, "User \"u\" cannot patch resource \"pods/resize\"", false),
            (403, "status unknown for quota: q", false),
            (409, "the object has been modified", false),
            (429, "too many requests", false),
            (500, "etcd is away", false),
            (504, "timeout", false),
        ] {
            let failure = Failure::from(kube::Error::Api(Status::failure(message, "").with_code(code).boxed()));
            assert_eq!(matches!(failure, Failure::Refused(_)), refused, "{message}");
        }
    }
}
