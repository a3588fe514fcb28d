//! Calls to the API server whose paths hold names that users wrote, and errors that users will read.

use anyhow::{Result, anyhow, ensure};
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use podfit_cluster::{cause, is_object_name, status_code};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

/// The name under which the worker's writes appear in `managedFields`, and its events' source.
pub const MANAGER: &str = "podfit-hpa";

/// `name`, if it can stand in a path and mean one object there.
pub fn checked(name: &str) -> Result<&str> {
    ensure!(is_object_name(name), "{name:?} is not an object's name");
    Ok(name)
}

/// A failed call in one line, with the cure if the worker lacks a right.
pub fn explain(error: kube::Error) -> anyhow::Error {
    let cause = cause(&error);
    let list = ["secrets", "configmaps"].iter().any(|plural| cause.starts_with(plural)).then_some("secretNamespaces");
    match list.or(cause.starts_with("jobs.batch").then_some("jobNamespaces")) {
        Some(list) if status_code(&error) == Some(403) && cause.contains("cannot") => {
            anyhow!("{cause}; add the namespace to the chart's hpa.{list}")
        }
        _ => anyhow!(cause),
    }
}

/// Replaces the status of `object`, unless it has gone or been replaced. A failure is logged; the next pass retries.
pub async fn write_status<K>(client: kube::Client, object: &kube::api::ObjectMeta, status: &impl Serialize)
where
    K: kube::Resource<DynamicType = ()>,
{
    let (namespace, name) = (object.namespace.as_deref(), object.name.as_deref().unwrap_or_default());
    let write = async {
        let patch = serde_json::from_value(json!([
            {"op": "test", "path": "/metadata/uid", "value": object.uid},
            {"op": "add", "path": "/status", "value": status},
        ]));
        let patch = Patch::<()>::Json(patch.map_err(kube::Error::SerdeError)?);
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let request = Request::new(K::url_path(&(), namespace)).patch_subresource("status", name, &params, &patch);
        client.request::<IgnoredAny>(request.map_err(kube::Error::BuildRequest)?).await
    };
    if let Some(error) = write.await.err().filter(|error| status_code(error) != Some(404)) {
        let namespace = namespace.unwrap_or_default();
        tracing::warn!("cannot write the status of {} {namespace}/{name}: {}", K::kind(&()), cause(&error));
    }
}
