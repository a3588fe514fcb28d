//! The part of `metrics.k8s.io` that autoscalers read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};

use crate::{Object, merge};

const VERSION: &str = "metrics.k8s.io/v1beta1";

/// A way for the metrics API to misbehave.
#[derive(Debug, Clone)]
pub enum MetricsFault {
    /// It answers 503, as when metrics-server is down.
    Absent,
    /// It answers after this delay.
    Slow(Duration),
    /// It answers 200 with this body.
    Body(String),
}

/// Where samples come from.
pub(crate) trait Source: Send + Sync + 'static {
    /// The PodMetrics of one namespace, or of all, for the pods whose labels are wanted.
    fn samples(&self, namespace: Option<&str>, wanted: &dyn Fn(&Value) -> bool) -> Vec<Value>;

    fn fault(&self) -> Option<MetricsFault> {
        None
    }
}

pub(crate) fn router(source: impl Source) -> Router {
    let pods =
        json!({"name": "pods", "singularName": "", "namespaced": true, "kind": "PodMetrics", "verbs": ["get", "list"]});
    let discovery =
        json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": VERSION, "resources": [pods]});
    Router::new()
        .route(&format!("/apis/{VERSION}"), get(Json(discovery)))
        .route(&format!("/apis/{VERSION}/pods"), get(answer))
        .route(&format!("/apis/{VERSION}/namespaces/{{namespace}}/pods"), get(answer))
        .route(&format!("/apis/{VERSION}/namespaces/{{namespace}}/pods/{{name}}"), get(answer))
        .with_state(Arc::new(source))
}

async fn answer(
    State(source): State<Arc<dyn Source>>,
    Path(path): Path<HashMap<String, String>>,
    Query(query): Query<HashMap<String, String>>,
) -> Response {
    match source.fault() {
        Some(MetricsFault::Absent) => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Some(MetricsFault::Body(body)) => return ([("content-type", "application/json")], body).into_response(),
        Some(MetricsFault::Slow(delay)) => tokio::time::sleep(delay).await,
        None => {}
    }
    let selector = query.get("labelSelector").map_or("", String::as_str);
    let samples = source.samples(path.get("namespace").map(String::as_str), &|labels| selects(selector, labels));
    let Some(name) = path.get("name") else {
        let list = json!({"apiVersion": VERSION, "kind": "PodMetricsList", "metadata": {}, "items": samples});
        return Json(list).into_response();
    };
    match samples.into_iter().find(|sample| sample.name() == name) {
        Some(sample) => Json(merge(sample, json!({"apiVersion": VERSION, "kind": "PodMetrics"}))).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// Whether a label selector, in its text form, selects these labels.
fn selects(selector: &str, labels: &Value) -> bool {
    let mut in_set = false;
    let terms = selector.split(|character| {
        in_set = (in_set || character == '(') && character != ')';
        character == ',' && !in_set
    });
    terms.map(str::trim).filter(|term| !term.is_empty()).all(|term| {
        for (operator, wanted) in [("!=", false), ("==", true), ("=", true), (" notin ", false), (" in ", true)] {
            if let Some((key, values)) = term.split_once(operator) {
                let mut values = values.trim_matches(['(', ')', ' ']).split(',');
                return values.any(|value| labels[key.trim()] == value.trim()) == wanted;
            }
        }
        term.strip_prefix('!').map_or(!labels[term].is_null(), |key| labels[key].is_null())
    })
}
