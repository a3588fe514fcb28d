//! The updater's API calls.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use podfit_api::Resources;
use podfit_api::slim::{Meta, Pod, Role};
use podfit_api::vpa::{Condition, Vpa, merge_conditions};
use podfit_cluster::{annotate_vpa_all, cause, kubernetes_minor, patch_status, status_code, usage, webhook_lease};
use podfit_sizing::plan::{Marks, OWN_CONDITIONS, Step};
use podfit_sizing::updater::{Call, Event, Failure, PodUsage};
use podfit_world::VpaKey;
use serde_json::{Map, Value, json};

use crate::context::Context;

/// Makes a call, and returns its result. `call` must not be [news](Call::is_news).
pub async fn make(context: &Context, call: Call) -> Event {
    let Context { runtime, flags, .. } = context;
    match call {
        Call::ReadWebhookLease => {
            let lease = &flags.webhook;
            let given = lease.namespace.as_deref().filter(|name| !name.is_empty());
            let namespace = given.or(runtime.namespace.as_deref()).unwrap_or("kube-system");
            Event::WebhookLease(webhook_lease::read_fault(&runtime.urgent, namespace, &lease.name, lease.timeout).await)
        }
        Call::ReadUsage { namespace, throttling } => {
            let pods = read_usage(context, &namespace, throttling).await;
            Event::Usage(namespace, pods)
        }
        Call::Store { vpa, annotations, urgent } => {
            let key = VpaKey::from(&*vpa);
            let stored = annotate_vpa_all(client(context, urgent), &vpa, &annotations).await;
            let stored = stored.map(drop).map_err(|error| cause(&error));
            Event::Stored(key.clone(), stored.inspect_err(|cause| tracing::warn!("{key}: cannot annotate it: {cause}")))
        }
        Call::WriteConditions { vpa, conditions } => write_conditions(&runtime.client, vpa, conditions).await,
        Call::Change { vpa, pod, step } => {
            let result = change(context, &pod, &step).await;
            Event::Changed { vpa, pod, step, result }
        }
        _ => {
            let minor = kubernetes_minor(&runtime.urgent).await;
            Event::Version(
                minor
                    .inspect_err(|error| tracing::warn!("cannot read the API server's /version: {}", cause(error)))
                    .ok(),
            )
        }
    }
}

fn client(context: &Context, urgent: bool) -> &Client {
    if urgent { &context.runtime.urgent } else { &context.runtime.client }
}

async fn read_usage(context: &Context, namespace: &str, with_throttling: bool) -> Vec<PodUsage> {
    let throttling = async {
        let read = context.throttling.as_ref()?.read(namespace).await;
        read.inspect_err(|error| tracing::warn!("cannot read CPU throttling in {namespace}: {error:#}")).ok()
    };
    let throttling = futures::future::OptionFuture::from(with_throttling.then_some(throttling));
    let (pods, throttling) = tokio::join!(usage::list(&context.runtime.client, Some(namespace), None), throttling);
    let pods = pods.inspect_err(|error| tracing::warn!("cannot read the pods' usage in {namespace}: {}", cause(error)));
    let throttling = throttling.flatten().unwrap_or_default();
    let pods = pods.unwrap_or_default().into_iter().map(|pod| {
        let containers = pod.containers.into_iter().map(|container| {
            let throttled = throttling.get(&(pod.metadata.name.clone(), container.name.clone())).copied();
            (container.name, container.usage, throttled)
        });
        PodUsage { containers: containers.collect(), name: pod.metadata.name, at: pod.timestamp }
    });
    pods.collect()
}

async fn write_conditions(client: &Client, vpa: Arc<Vpa>, wanted: Vec<Condition>) -> Event {
    let written = patch_status(client, &vpa, |_, status| {
        status.conditions = merge_conditions(&status.conditions, OWN_CONDITIONS, &wanted, Timestamp::now());
    });
    let key = VpaKey::from(&*vpa);
    let written =
        written.await.inspect_err(|error| tracing::warn!("{key}: cannot write its conditions: {}", cause(error)));
    Event::ConditionsWritten { succeeded: written.is_ok(), vpa: key }
}

/// Returns the pod's resource version with the change, if there is one.
async fn change(context: &Context, pod: &Pod, step: &Step) -> Result<Option<Box<str>>, Failure> {
    if !context.leader.is_leading() {
        return Err(Failure::Outdated);
    }
    let client = client(context, step.disrupts() || step.is_urgent());
    match step {
        Step::Evict { .. } => evict(client, pod).await.map(|()| None).map_err(failure),
        Step::Resize { resources, before, after, .. } => {
            let version = resize(client, pod, resources, before).await?;
            if !after.is_empty()
                && let Err(error) = annotate(&context.runtime.client, pod, after, json!({ "uid": pod.meta.uid })).await
            {
                let Meta { namespace, name, .. } = &pod.meta;
                tracing::debug!("pod {namespace}/{name} is resized but not marked so: {}", cause(&error));
            }
            Ok(Some(version))
        }
        Step::Mark(marks) => {
            annotate(client, pod, marks, json!({ "uid": pod.meta.uid })).await.map(Some).map_err(failure_before_change)
        }
        Step::Settled | Step::InProgress | Step::Hold(_) => Ok(None),
    }
}

fn failure(error: kube::Error) -> Failure {
    // An eviction's precondition fails when another pod has taken the name.
    let is_gone = status_code(&error) == Some(404) || cause(&error).contains("UID in the precondition");
    match podfit_cluster::Failure::from(&error) {
        podfit_cluster::Failure::Outdated if is_gone => Failure::Gone,
        other => convert(other),
    }
}

/// The failure of a call that comes before the change itself, which therefore was neither made nor refused.
fn failure_before_change(error: kube::Error) -> Failure {
    convert(podfit_cluster::Failure::from(error).before_the_change())
}

fn convert(failure: podfit_cluster::Failure) -> Failure {
    use podfit_cluster::Failure::*;
    match failure {
        Outdated => Failure::Outdated,
        Refused(cause) => Failure::Refused(cause),
        Denied(cause) => Failure::Denied(cause),
        Transient(cause) => Failure::Transient(cause),
        Unknown(cause) => Failure::Unknown(cause),
    }
}

fn pods(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.meta.namespace))
}

/// Resizes all containers together. Each call names the version of the pod that the plan saw, or that the call before it
/// left, so a pod that has changed meanwhile, or been replaced under the same name, is left alone.
async fn resize(client: &Client, pod: &Pod, resources: &[Resources], before: &Marks) -> Result<Box<str>, Failure> {
    let mut version = pod.meta.resource_version.clone();
    if !before.is_empty() {
        let marked = annotate(client, pod, before, json!({ "resourceVersion": version })).await;
        version = marked.map_err(failure_before_change)?;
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
    let request = request.map_err(|error| failure(kube::Error::BuildRequest(error)))?;
    Ok(client.request::<Pod>(request).await.map_err(failure)?.meta.resource_version)
}

/// Sets and removes annotations, if `metadata` still holds. Returns the pod's new resource version.
async fn annotate(client: &Client, pod: &Pod, marks: &Marks, mut metadata: Value) -> kube::Result<Box<str>> {
    metadata["annotations"] =
        marks.iter().map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>().into();
    let request =
        pods(pod).patch(&pod.meta.name, &PatchParams::default(), &Patch::Merge(json!({ "metadata": metadata })));
    Ok(client.request::<Pod>(request.map_err(kube::Error::BuildRequest)?).await?.meta.resource_version)
}

async fn evict(client: &Client, pod: &Pod) -> kube::Result<()> {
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
