//! Watches against an API server that fails on cue.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use kube::Client;
use kube::client::Body;

use super::*;
use crate::health::Health;
use crate::metrics::Metrics;

/// Watches a server that gives these answers, in order, and then none. Returns after so many interruptions.
async fn watch(optional: bool, answers: &'static [(u16, &str)], interruptions: usize) -> Health {
    let answers = Arc::new(Mutex::new(answers.iter()));
    let server = tower::service_fn(move |_: Request<Body>| {
        let answer = answers.lock().unwrap().next();
        async move {
            let Some((status, body)) = answer else { return std::future::pending().await };
            let body = Body::from(format!("{body}\n").into_bytes());
            Ok::<_, Infallible>(Response::builder().status(*status).body(body).unwrap())
        }
    });
    let (client, metrics) = (Client::new(server, "default"), Metrics::default());
    let runtime = Runtime {
        urgent: client.clone(),
        client,
        health: Health::new(&metrics),
        metrics,
        shutdown: Default::default(),
        namespace: None,
        identity: String::new(),
    };
    let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let source = Source { optional, ..Source::new(("Pod", "v1", "pods"), None) };
    let timing = Timing { absent_retry: Duration::ZERO, ..Timing::of(&source) };
    let handle = move |event: Event<'_>| {
        if matches!(event, Event::Interrupted) {
            let _ = sender.send(());
        }
    };
    let watch = source.start_with(&runtime, Need::Required, timing, Box::new(handle));
    for _ in 0..interruptions {
        tokio::time::timeout(Duration::from_secs(20), reports.recv()).await.expect("another interruption");
    }
    assert!(!watch.is_current());
    runtime.health
}

#[tokio::test]
async fn an_unanswered_relist_keeps_counting_as_an_interruption_and_leaves_readiness_alone() {
    let answers = &[
        (200, r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#),
        (200, r#"{"type": "ERROR", "object": {"status": "Failure", "reason": "Expired", "code": 410}}"#),
    ];
    assert_eq!(watch(false, answers, 1).await.readiness(), Ok(()));
}

#[tokio::test]
async fn an_outage_does_not_end_readiness_where_an_optional_kind_is_not_installed() {
    let answers = &[(404, "404 page not found"), (503, "unavailable")];
    assert_eq!(watch(true, answers, 1).await.readiness(), Ok(()));
}
