//! The adapter's answers: discovery documents, and the values of metrics.

use std::sync::{Arc, Mutex};

use anyhow::Context;
use axum::extract::{Extension, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use axum_server::tls::TlsInfo;
use http::{HeaderMap, StatusCode, Uri};
use jiff::Timestamp;
use podfit_api::keda::SCALED_OBJECT_LABEL;
use podfit_replicas::forecast;
use rustls::pki_types::UnixTime;
use serde::Deserialize;
use serde_json::{Value, json};

use super::front_proxy::FrontProxy;
use super::group::{GROUP, VERSION};
use super::permissions::{Action, Permissions};
use crate::locks::lock;
use crate::objects::Objects;
use crate::scaled_object::Entry;
use crate::worker::Worker;
use crate::{autoscaler, quantity};

/// What the routes share.
pub struct Adapter {
    pub worker: Arc<Worker>,
    pub objects: Arc<Objects<Entry>>,
    /// Absent while the cluster has published no front proxy. Every call is then refused.
    pub front_proxy: Mutex<Option<Arc<FrontProxy>>>,
    pub permissions: Permissions,
}

/// A refusal, in the form of a Kubernetes `Status`.
struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(code, message) = self;
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {},
            "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, Json(status)).into_response()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selection {
    #[serde(default)]
    label_selector: String,
}

pub fn routes(adapter: Arc<Adapter>) -> Router {
    let values_path = format!("/apis/{GROUP}/{VERSION}/namespaces/{{namespace}}/{{metric}}");
    Router::new().route(&values_path, get(values)).fallback(get(discovery)).with_state(adapter)
}

async fn discovery(
    State(adapter): State<Arc<Adapter>>,
    Extension(tls): Extension<Arc<TlsInfo>>,
    headers: HeaderMap,
    url: Uri,
) -> Result<Json<Value>, Refusal> {
    adapter.admit(&tls, &headers, Action::Discover(url.path().into())).await?;
    let group_version = format!("{GROUP}/{VERSION}");
    let version = json!({"groupVersion": group_version, "version": VERSION});
    let group = json!({"kind": "APIGroup", "apiVersion": "v1", "name": GROUP, "versions": [version], "preferredVersion": version});
    // Clients treat an API without resources as broken, so there is one, which stands for every metric.
    let resource = json!({
        "name": "externalmetrics", "singularName": "", "namespaced": true, "kind": "ExternalMetricValueList", "verbs": ["get"],
    });
    Ok(Json(match url.path().split_terminator('/').collect::<Vec<_>>()[..] {
        ["", "apis"] => json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group]}),
        ["", "apis", GROUP] => group,
        ["", "apis", GROUP, VERSION] => {
            json!({"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": [resource]})
        }
        _ => return Err(Refusal(StatusCode::NOT_FOUND, "there is nothing at this path".into())),
    }))
}

async fn values(
    State(adapter): State<Arc<Adapter>>,
    Extension(tls): Extension<Arc<TlsInfo>>,
    headers: HeaderMap,
    Path((namespace, metric)): Path<(String, String)>,
    Query(selection): Query<Selection>,
) -> Result<Json<Value>, Refusal> {
    adapter.admit(&tls, &headers, Action::List { namespace: namespace.clone(), metric: metric.clone() }).await?;
    let name = selected_object(&selection.label_selector);
    let name =
        name.ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, format!("pass labelSelector={SCALED_OBJECT_LABEL}=NAME")))?;
    let entry = adapter.objects.get(&namespace, name);
    let entry = entry.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, format!("there is no ScaledObject {name}")))?;
    let value = adapter.read(&namespace, &entry, &metric).await;
    let value = value.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}")))?;
    let item = json!({"metricName": metric, "metricLabels": null, "timestamp": Timestamp::now(), "value": quantity::format(value)});
    Ok(Json(
        json!({"kind": "ExternalMetricValueList", "apiVersion": format!("{GROUP}/{VERSION}"), "metadata": {}, "items": [item]}),
    ))
}

impl Adapter {
    async fn admit(&self, tls: &TlsInfo, headers: &HeaderMap, action: Action) -> Result<(), Refusal> {
        let unknown = |cause| Refusal(StatusCode::UNAUTHORIZED, format!("call through the API server: {cause}"));
        let proxy = lock(&self.front_proxy).clone().ok_or_else(|| unknown("it has published no front proxy".into()))?;
        let chain: Vec<_> = tls.peer_certificates.iter().map(|der| der.as_slice().into()).collect();
        let user = proxy.authenticate(&chain, headers, UnixTime::now()).map_err(|error| unknown(error.to_string()))?;
        match self.permissions.allow(&user, action).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Refusal(StatusCode::FORBIDDEN, format!("RBAC does not let {} read this", user.name))),
            Err(error) => {
                let message = format!("cannot check permissions: {}", podfit_cluster::cause(&error));
                Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, message))
            }
        }
    }

    async fn read(&self, namespace: &str, entry: &Entry, metric: &str) -> anyhow::Result<i64> {
        if metric == forecast::METRIC_NAME {
            return Ok(quantity::thousandths(entry.forecast().into()));
        }
        let instance = entry.instance().context("the ScaledObject is invalid")?;
        let mut plan = instance.plan();
        // A standby never polls, so this is when it learns the metrics that only a trigger's server can name.
        if plan.signal(metric).is_none() {
            plan = entry.learn_plan().await?;
        }
        // Only a fallback depends on the target.
        let (mut current, mut serving) = (0, 0);
        if plan.fallback.is_some() {
            let (targets, target) = (&self.worker.targets, &plan.autoscaler.scale_target_ref);
            let size = targets.size(namespace, target).await?;
            current = size.replicas;
            let pods = size.selector.map(|selector| targets.pods(namespace, target, &selector)).unwrap_or_default();
            // The fallback is divided by the count that the controller will multiply it by.
            serving = if self.worker.flags.hpa_controller {
                autoscaler::serving(&pods, &self.worker.settings)
            } else {
                autoscaler::ready(&pods)
            };
        }
        instance.clone().answer(metric, current, serving).await
    }
}

/// The ScaledObject that a label selector names.
fn selected_object(selector: &str) -> Option<&str> {
    let requirement =
        selector.split(',').find_map(|requirement| requirement.trim().strip_prefix(SCALED_OBJECT_LABEL))?;
    let listed = || requirement.strip_prefix(" in (")?.strip_suffix(')');
    requirement.strip_prefix('=').map(|name| name.trim_start_matches('=')).or_else(listed)
}
