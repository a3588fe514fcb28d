//! Triggers whose source is a gRPC scaler, or the API server itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use axum::routing::post;
use testbed::protobuf::{double, field, fields, integer, text};

use super::source::Source;
use super::*;

/// A scaler with one metric, `open`, at 10 for each replica. It is unavailable while `value` is negative.
fn scaler(value: Arc<AtomicI64>, pushes: tokio::sync::watch::Receiver<bool>) -> String {
    let push = async move || {
        let messages = futures::stream::unfold(pushes, async |mut pushes| {
            pushes.changed().await.ok()?;
            let is_active = *pushes.borrow();
            Some((integer(1, is_active.into()), pushes))
        });
        grpc::reply(messages, 0)
    };
    let polls = grpc::unary(move |method, request| {
        let value = value.load(Ordering::SeqCst);
        Ok(match method {
            _ if value < 0 => return Err(grpc::UNAVAILABLE),
            "IsActive" => integer(1, (value > 0).into()),
            "GetMetricSpec" => field(1, [field(1, "open"), integer(2, 10)].concat()),
            _ => {
                assert_eq!((text(&fields(request, 1).concat(), 1), text(request, 2)), ("web".into(), "open".into()));
                field(1, [field(1, "open"), double(3, value as f64)].concat())
            }
        })
    });
    serve(polls.route("/externalscaler.ExternalScaler/StreamIsActive", post(push)))
}

#[test]
fn a_scaler_that_starts_late_removes_no_replica_and_its_metric_appears_by_itself() {
    let (ns, source, value) = (Namespace::new("late-scaler"), Source::start(), Arc::new(AtomicI64::new(-1)));
    let address = scaler(value.clone(), tokio::sync::watch::channel(false).1);
    source.set_series("load", &["10"]);
    ns.deploy("web", 3, "10m", "10Mi");
    let triggers = [json!({"type": "external", "metadata": {"scalerAddress": address}}), source.trigger("load")];
    ns.apply(scaled_object("web", &triggers, json!({"minReplicaCount": 1})));
    let worker = direct_worker(&ns, &[]);
    wait_condition(&ns, "so", "web", "Trigger0", "False");
    assert_eq!(ns.get("so", "web")["status"]["externalMetricNames"][0], "s0-external-pending");
    worker.wait_passes(3);
    assert_eq!(replicas(&ns, "web"), 3);
    source.set_series("load", &["50"]);
    wait_replicas(&ns, "web", 5);

    value.store(70, Ordering::SeqCst);
    wait_replicas(&ns, "web", 7);
    assert_eq!(ns.get("so", "web")["status"]["externalMetricNames"][0], "s0-open");
}

#[test]
fn a_push_wakes_a_workload_between_polls() {
    let (ns, value) = (Namespace::new("push"), Arc::new(AtomicI64::new(0)));
    let (push, pushes) = tokio::sync::watch::channel(false);
    let trigger = json!({"type": "external-push", "metadata": {"scalerAddress": scaler(value.clone(), pushes)}});
    ns.apply(podless("web", 0));
    ns.apply(scaled_object("web", &[trigger], json!({"pollingInterval": 3600, "cooldownPeriod": 3600})));
    let _worker = direct_worker(&ns, &[]);
    wait_condition(&ns, "so", "web", "Trigger0", "True Inactive");
    value.store(5, Ordering::SeqCst);
    push.send(true).unwrap();
    wait_replicas(&ns, "web", 1);
}

#[test]
fn pods_are_counted_and_a_bound_token_is_issued_only_for_an_account_that_the_chart_names() {
    let (ns, source, was_bound) = (Namespace::new("bound"), Source::start(), Arc::new(AtomicBool::new(false)));
    ns.deploy("backend", 4, "10m", "10Mi");
    ns.apply(podless("proxy", 0));
    let by_pods = json!({"type": "kubernetes-workload", "metadata": {"podSelector": "app=backend", "value": "2"}});
    ns.apply(scaled_object("proxy", &[by_pods], json!({})));

    let seen = was_bound.clone();
    source.answer("open", move |headers| {
        seen.store(headers["authorization"].as_bytes().starts_with(b"Bearer ey"), Ordering::SeqCst);
        Some((axum::http::StatusCode::OK, r#"{"open": 1}"#.into()))
    });
    let spec = json!({"boundServiceAccountToken": [{"parameter": "token", "serviceAccountName": "default"}]});
    ns.apply(json!({"apiVersion": "keda.sh/v1alpha1", "kind": "TriggerAuthentication", "metadata": {"name": "own"}, "spec": spec}));
    let metadata =
        json!({"url": source.url("open"), "valueLocation": "open", "targetValue": "1", "authMode": "bearer"});
    ns.apply(podless("web", 0));
    ns.apply(scaled_object(
        "web",
        &[json!({"type": "metrics-api", "metadata": metadata, "authenticationRef": {"name": "own"}})],
        json!({}),
    ));

    let _worker = direct_worker(&ns, &[]);
    wait_replicas(&ns, "proxy", 2);
    wait_condition(&ns, "so", "web", "Trigger0", "hpa.boundServiceAccounts grants it");
    ns.cluster.install_rbac(&[&format!("hpa.boundServiceAccounts={{{}/default}}", ns.name)]);
    wait_replicas(&ns, "web", 1);
    assert!(was_bound.load(Ordering::SeqCst));
}
