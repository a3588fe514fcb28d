//! Resizes that the API server fails.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use base64::prelude::*;

use super::*;

/// Has the namespace's first resizes answered with these status codes, by a validating webhook.
fn fail_resizes(ns: &Namespace, codes: &'static [u16]) {
    let calls = Arc::new(AtomicUsize::new(0));
    let review = move |Json(review): Json<Value>| async move {
        let request = &review["request"];
        let code = match request["dryRun"] == true {
            true => Some(&400),
            false => codes.get(calls.fetch_add(1, Ordering::Relaxed)),
        };
        let status = code.map(|code| json!({ "code": code, "message": "not now" }));
        let response = json!({ "uid": request["uid"], "allowed": code.is_none(), "status": status });
        Json(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
    };
    let port = ns.cluster.serve_tls(Ipv4Addr::LOCALHOST, axum::Router::new().fallback(review));
    let bundle = BASE64_STANDARD.encode(std::fs::read(&ns.cluster.authority().certificate).unwrap());
    ns.cluster.apply(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": ns.name },
        "webhooks": [{
            "name": "resizes.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": { "url": format!("https://127.0.0.1:{port}/"), "caBundle": bundle },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": ns.name } },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/resize"] }],
        }],
    }));
    wait("the API server to call the webhook", || {
        let pod = ns.pods("web").remove(0);
        let path = format!("{}/resize?dryRun=All", ns.path("pods", pod.name()));
        ns.call("PUT", &path, &pod).is_err_and(|error| error.message.contains("not now"))
    });
}

#[test]
fn a_resize_that_meets_a_conflict_throttling_or_a_server_error_is_retried_and_not_evicted() {
    const CODES: [u16; 4] = [409, 429, 500, 504];
    let ns = Namespace::with_webhook("retries");
    let before = ns.deploy("web", 2, "100m", "100Mi");
    ns.vpa("web", "InPlaceOrRecreate");
    recommend(&ns, "web", "300m", "100Mi");
    fail_resizes(&ns, &CODES);
    let updater = start_updater(&ns);
    let after = wait_cpu(&ns, "web", 2, 300);
    updater.wait_passes(2);
    assert_eq!((uids(&after), ns.evictions()), (uids(&before), vec![]));
    assert!(after.iter().all(|pod| pod.annotation("podfit.io/refused-resize").is_none()));
    let met: Vec<_> = ns.calls().iter().filter(|call| call.resource == "pods/resize").map(|call| call.code).collect();
    assert!(CODES.iter().all(|code| met.contains(code)), "{met:?}");
    wait("a warning", || ns.events("ResizeFailed").iter().any(|event| event.contains("not now")));
}
