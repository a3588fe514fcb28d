//! The HTTP side of admission: bounded bodies in, reviews out, and the metrics of both.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use podfit_cluster::metrics::{Counters, EXECUTION_BUCKETS, Histograms, Metrics, REQUEST_BUCKETS};
use podfit_cluster::task;
use podfit_webhook::review::{Refusal, Request, Verdict};

use crate::admission::{Admission, RequestKind};
use crate::bodies::{Bodies, Fault};

struct Server {
    admission: Admission,
    bodies: Bodies,
    pods: Counters,
    refusals: Counters,
    admission_latency: Histograms,
    execution_latency: Histograms,
}

/// Answers a POST to any path.
pub fn routes(admission: Admission, metrics: &Metrics) -> Router {
    let name = |name| format!("vpa_admission_controller_{name}");
    let server = Server {
        admission,
        bodies: Bodies::default(),
        pods: metrics.counters(&name("admission_pods"), "Pods reviewed, by whether they were patched"),
        refusals: metrics.counters("podfit_admission_refusals", "Objects and requests refused, by reason"),
        admission_latency: metrics.histograms(&name("admission_latency_seconds"), "Time to answer", REQUEST_BUCKETS),
        execution_latency: metrics.histograms(&name("execution_latency_seconds"), "Time by step", EXECUTION_BUCKETS),
    };
    Router::new().fallback(post(handle)).with_state(Arc::new(server))
}

async fn handle(State(server): State<Arc<Server>>, body: Body) -> Response {
    let started = Instant::now();
    let body = server.bodies.read(body).await;
    match body.and_then(|body| server.answer(&body, started)) {
        Ok(review) => ([(header::CONTENT_TYPE, "application/json")], review).into_response(),
        Err(fault) => {
            let (status, reason, message) = fault.explain();
            tracing::debug!("refused a request: {message}");
            server.count_refusal(reason);
            server.observe(RequestKind::Other, "error", started);
            (status, message).into_response()
        }
    }
}

impl Server {
    fn answer(&self, body: &[u8], started: Instant) -> Result<Vec<u8>, Fault> {
        let malformed = |error: serde_json::Error| Fault::Malformed(error.to_string());
        let request = Request::parse(body).map_err(malformed)?;
        // Under --webhook-failure-policy-fail, a dropped connection would turn a bug into a refused pod.
        let reviewed = task::isolate_call(|| self.admission.review(&request));
        let (status, verdict) = match reviewed.unwrap_or_else(|panicked| Err(panicked.into())) {
            Ok(verdict) if verdict.refusal.is_some() => ("error", verdict),
            Ok(verdict) if verdict.patch.is_empty() => ("skipped", verdict),
            Ok(verdict) => ("applied", verdict),
            Err(error) => {
                let (kind, namespace) = (&request.resource.resource, &request.namespace);
                tracing::warn!("admitting one of the {kind:?} in {namespace:?} unchanged: {error:#}");
                ("error", Verdict::default())
            }
        };
        match verdict.refusal {
            Some(Refusal::Uncovered(_)) => self.count_refusal("NoVpa"),
            Some(Refusal::Invalid(_) | Refusal::BadQuantity(_)) => self.count_refusal("InvalidVpa"),
            None => {}
        }
        self.observe(RequestKind::of(&request), status, started);
        request.answer(&verdict).map_err(malformed)
    }

    fn count_refusal(&self, reason: &str) {
        self.refusals.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    fn observe(&self, kind: RequestKind, status: &str, started: Instant) {
        if kind == RequestKind::NewPod {
            self.pods.get_or_create(&vec![("applied", (status == "applied").to_string())]).inc();
        }
        let resource = match kind {
            RequestKind::NewPod => "Pod",
            RequestKind::Vpa => "VPA",
            RequestKind::Other => "unknown",
        };
        let (labels, seconds) = (vec![("status", status.into()), ("resource", resource.into())], started.elapsed());
        self.admission_latency.get_or_create(&labels).observe(seconds.as_secs_f64());
        self.execution_latency.get_or_create(&vec![("step", "total".into())]).observe(seconds.as_secs_f64());
    }
}
