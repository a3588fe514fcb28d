//! The HTTP side of admission: bounded bodies in, reviews out, and the metrics of both.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures::TryStreamExt;
use podfit_cluster::metrics::{Counters, EXECUTION_BUCKETS, Histograms, Metrics, REQUEST_BUCKETS};
use tokio::sync::Semaphore;

use crate::admission::{Admission, RequestKind};
use crate::review::{Refusal, Request, Verdict};

/// The API server takes objects of up to 3 MiB, and the review of an update holds two.
const LARGEST_BODY: usize = 8 << 20;
/// A body's first bytes are always read, so that no number of large ones can shut out an ordinary pod.
const ORDINARY_BODY: usize = 128 << 10;
/// The bytes past those that all requests together may hold.
const LARGE_BODIES: usize = 4 * LARGEST_BODY;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

struct Server {
    admission: Admission,
    room: Semaphore,
    pods: Counters,
    refusals: Counters,
    admission_latency: Histograms,
    execution_latency: Histograms,
}

/// Why a request gets no review in return.
#[derive(Debug)]
enum Fault {
    TooLarge,
    TooSlow,
    Busy,
    Malformed(String),
}

/// Answers a POST to any path.
pub fn routes(admission: Admission, metrics: &Metrics) -> Router {
    let name = |name| format!("vpa_admission_controller_{name}");
    let server = Server {
        admission,
        room: Semaphore::new(LARGE_BODIES),
        pods: metrics.counters(&name("admission_pods"), "Pods reviewed, by whether they were patched"),
        refusals: metrics.counters("podfit_admission_refusals", "Objects and requests refused, by reason"),
        admission_latency: metrics.histograms(&name("admission_latency_seconds"), "Time to answer", REQUEST_BUCKETS),
        execution_latency: metrics.histograms(&name("execution_latency_seconds"), "Time by step", EXECUTION_BUCKETS),
    };
    Router::new().fallback(post(handle)).with_state(Arc::new(server))
}

async fn handle(State(server): State<Arc<Server>>, body: Body) -> Response {
    let started = Instant::now();
    let body = tokio::time::timeout(BODY_TIMEOUT, read(body, &server.room)).await.unwrap_or(Err(Fault::TooSlow));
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

/// Takes memory as bytes arrive, never on the word of a `Content-Length`.
async fn read(body: Body, room: &Semaphore) -> Result<Vec<u8>, Fault> {
    if body.size_hint().lower() > LARGEST_BODY as u64 {
        return Err(Fault::TooLarge);
    }
    let (mut chunks, mut bytes, mut held) = (body.into_data_stream(), Vec::new(), Vec::new());
    while let Some(chunk) = chunks.try_next().await.map_err(|error| Fault::Malformed(error.to_string()))? {
        let length = bytes.len() + chunk.len();
        if length > LARGEST_BODY {
            return Err(Fault::TooLarge);
        } else if length > ORDINARY_BODY {
            held.push(room.try_acquire_many(chunk.len() as u32).map_err(|_| Fault::Busy)?);
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

impl Server {
    fn answer(&self, body: &[u8], started: Instant) -> Result<Vec<u8>, Fault> {
        let malformed = |error: serde_json::Error| Fault::Malformed(error.to_string());
        let request = Request::parse(body).map_err(malformed)?;
        // Under --webhook-failure-policy-fail, a dropped connection would turn a bug into a refused pod.
        let reviewed = catch_unwind(AssertUnwindSafe(|| self.admission.review(&request)));
        let (status, verdict) = match reviewed.unwrap_or_else(|_| Err(anyhow::anyhow!("podfit has a bug"))) {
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
            Some(Refusal::Invalid(_)) => self.count_refusal("InvalidVpa"),
            None => {}
        }
        self.observe(RequestKind::of(&request), status, started);
        request.answer(&verdict).map_err(malformed)
    }

    fn count_refusal(&self, reason: &str) {
        self.refusals.get_or_create(&vec![("reason", reason.into())]).inc();
    }

    fn observe(&self, subject: RequestKind, status: &str, started: Instant) {
        if subject == RequestKind::NewPod {
            self.pods.get_or_create(&vec![("applied", (status == "applied").to_string())]).inc();
        }
        let resource = match subject {
            RequestKind::NewPod => "Pod",
            RequestKind::Vpa => "VPA",
            RequestKind::Other => "unknown",
        };
        let (labels, seconds) = (vec![("status", status.into()), ("resource", resource.into())], started.elapsed());
        self.admission_latency.get_or_create(&labels).observe(seconds.as_secs_f64());
        self.execution_latency.get_or_create(&vec![("step", "total".into())]).observe(seconds.as_secs_f64());
    }
}

impl Fault {
    /// The status, the metric's label and the message.
    fn explain(self) -> (StatusCode, &'static str, String) {
        match self {
            Self::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, "TooLarge", format!("the body is over {} MiB", LARGEST_BODY >> 20))
            }
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "TooSlow", format!("the body took over {BODY_TIMEOUT:?}")),
            Self::Busy => (StatusCode::TOO_MANY_REQUESTS, "Busy", "too many large bodies are being read".into()),
            Self::Malformed(cause) => {
                (StatusCode::BAD_REQUEST, "Malformed", format!("the body is not an AdmissionReview: {cause}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{FutureExt, StreamExt, stream};

    use super::*;

    /// A body of unstated length that sends this many mebibytes, and then nothing, without ending.
    fn stalled(mebibytes: usize) -> Body {
        let chunks = stream::repeat(Ok::<_, Infallible>(vec![b' '; 1 << 20])).take(mebibytes);
        Body::from_stream(chunks.chain(stream::pending()))
    }

    #[test]
    fn a_body_is_refused_as_soon_as_it_passes_the_limit() {
        let room = Semaphore::new(LARGE_BODIES);
        assert!(matches!(read(stalled(9), &room).now_or_never(), Some(Err(Fault::TooLarge))));
        assert!(matches!(read(vec![0; LARGEST_BODY].into(), &room).now_or_never(), Some(Ok(_))));
    }

    #[test]
    fn stalled_large_bodies_hold_bounded_memory_and_never_shut_out_an_ordinary_one() {
        let room = Semaphore::new(LARGE_BODIES);
        let mut stalling: Vec<_> = (0..4).map(|_| Box::pin(read(stalled(8), &room))).collect();
        assert!(stalling.iter_mut().all(|reading| reading.now_or_never().is_none()));
        assert!(matches!(read(stalled(1), &room).now_or_never(), Some(Err(Fault::Busy))));
        assert!(matches!(read(vec![0; ORDINARY_BODY].into(), &room).now_or_never(), Some(Ok(_))));
        drop(stalling);
        assert_eq!(room.available_permits(), LARGE_BODIES);
    }
}
