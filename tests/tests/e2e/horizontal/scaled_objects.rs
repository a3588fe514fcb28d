//! ScaledObjects in direct mode.

use axum::http::StatusCode;

use super::source::Source;
use super::*;

fn annotate(ns: &Namespace, name: &str, key: &str, value: Option<&str>) {
    ns.patch("so", name, json!({"metadata": {"annotations": {format!("autoscaling.keda.sh/{key}"): value}}}));
}

#[test]
fn a_query_that_fails_or_is_ambiguous_holds_replicas_and_a_null_warns() {
    let (ns, source) = (Namespace::new("so-failing"), Source::start());
    source.fail("down");
    source.set_series("two", &["1", "2"]);
    source.set_series("strict", &["NaN"]);
    source.set_series("empty", &[]);
    for name in ["down", "two", "strict", "empty"] {
        let strict = json!({"metadata": {"ignoreNullValues": (name != "strict").to_string()}});
        ns.apply(podless(name, 30));
        ns.apply(scaled_object(name, &[merge(source.trigger(name), strict)], json!({})));
    }
    let _worker = direct_worker(&ns, &[]);

    for (name, cause) in
        [("down", "Prometheus answered 503"), ("two", "the query gave 2 series"), ("strict", "the query gave NaN")]
    {
        wait_condition(&ns, "so", name, "Ready", &format!("False TriggerError trigger 0 (prometheus): {cause}"));
        wait_condition(&ns, "so", name, "HPAActive", "False FailedGetExternalMetric");
    }
    wait_replicas(&ns, "empty", 0);
    wait("a warning", || ns.events("KEDAScalerNullValue").iter().any(|message| message.contains("reads as 0")));
    source.wait_requests("down", 6);
    assert_eq!(["down", "two", "strict"].map(|name| replicas(&ns, name)), [30; 3]);
}

#[test]
fn a_fallback_wakes_a_workload_and_never_undercuts_another_metric() {
    let (ns, source) = (Namespace::new("so-fallback"), Source::start());
    source.fail("load");
    ns.script("busy").usage("6m", "10Mi").started_ago(seconds(3600));
    ns.deploy("busy", 40, "10m", "");
    ns.apply(podless("asleep", 0));
    let fallback = json!({"fallback": {"failureThreshold": 3, "replicas": 6}});
    let cpu = json!({"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}});
    ns.apply(scaled_object("busy", &[cpu, source.trigger("load")], fallback.clone()));
    ns.apply(scaled_object("asleep", &[source.trigger("load")], fallback));
    let mut worker = direct_worker(&ns, &[]);

    wait_replicas(&ns, "asleep", 6);
    wait_condition(&ns, "so", "busy", "Fallback", "True FallbackExists");
    wait_condition(&ns, "so", "busy", "HPAActive", "True HPAActive");
    worker.restart();
    worker.wait_passes(2);
    assert_eq!((replicas(&ns, "busy"), rescales(&ns, "busy"), replicas(&ns, "asleep")), (40, 0, 6));

    source.set_series("load", &["20"]);
    wait_replicas(&ns, "asleep", 2);
    wait_condition(&ns, "so", "asleep", "Fallback", "False NoFallbackFound");
}

#[test]
fn sources_that_hang_delay_no_other_autoscaler() {
    let (ns, source) = (Namespace::new("so-hanging"), Source::start());
    for name in (0..12).map(|index| format!("stuck-{index}")) {
        ns.apply(podless(&name, 3));
        ns.apply(scaled_object(&name, &[source.trigger("stuck")], json!({})));
    }
    source.set_series("load", &["10"]);
    ns.apply(podless("web", 1));
    ns.apply(scaled_object("web", &[source.trigger("load")], json!({})));
    let worker = direct_worker(&ns, &[]);
    wait_eq("requests that hang", 12, || source.requests("stuck"));

    for (load, count) in [("40", 4), ("20", 2)] {
        source.set_series("load", &[load]);
        wait_replicas(&ns, "web", count);
    }
    let ended = worker.metric("podfit_hpa_warnings_total", &[("reason", "KEDAScalerFailed")]);
    assert_eq!((ended, replicas(&ns, "stuck-0")), (0.0, 3), "all that happened while they hung");

    annotate(&ns, "stuck-1", "paused-replicas", Some("5"));
    wait_replicas(&ns, "stuck-1", 5);
    let ended = worker.metric("podfit_hpa_warnings_total", &[("reason", "KEDAScalerFailed")]);
    assert_eq!(ended, 0.0, "a pause does not wait for the read");
}

#[test]
fn a_pause_holds_the_target_and_a_deletion_restores_it() {
    let (ns, source) = (Namespace::new("so-pause"), Source::start());
    source.set_series("load", &["40"]);
    ns.apply(podless("web", 2));
    ns.apply(scaled_object(
        "web",
        &[source.trigger("load")],
        json!({"advanced": {"restoreToOriginalReplicaCount": true}}),
    ));
    let _worker = direct_worker(&ns, &[]);
    wait_replicas(&ns, "web", 4);

    annotate(&ns, "web", "paused-replicas", Some("7"));
    wait_replicas(&ns, "web", 7);
    wait_condition(&ns, "so", "web", "Paused", "True ScaledObjectPaused");
    annotate(&ns, "web", "paused-replicas", None);
    wait_replicas(&ns, "web", 4);

    ns.delete("so", "web");
    wait("the finalizer to go", || ns.try_get("so", "web").is_none());
    assert_eq!(replicas(&ns, "web"), 2);
}

#[test]
fn a_restart_starts_the_cooldown_again() {
    let (ns, source) = (Namespace::new("so-restart"), Source::start());
    source.set_series("load", &["0"]);
    ns.apply(podless("web", 1));
    ns.apply(scaled_object("web", &[source.trigger("load")], json!({"cooldownPeriod": 3600})));
    ns.patch("so", "web/status", json!({"status": {"lastActiveTime": "2020-01-01T00:00:00Z"}}));
    let _worker = direct_worker(&ns, &[]);
    wait_condition(&ns, "so", "web", "Active", "False ScalerCooldown");
    assert_eq!(replicas(&ns, "web"), 1);
}

#[test]
fn an_object_that_cannot_work_says_why_and_scales_nothing() {
    let (ns, source) = (Namespace::new("so-refused"), Source::start());
    source.set_series("load", &["40"]);
    ns.apply_yaml(
        "{apiVersion: keda.sh/v1alpha1, kind: TriggerAuthentication, metadata: {name: vault},
          spec: {hashiCorpVault: {address: 'https://vault.example'}}}",
    );
    ns.apply(cpu_autoscaler("taken"));
    let load = source.trigger("load");
    let cases = [
        (
            "datadog",
            json!({"type": "datadog", "metadata": {}}),
            "(datadog): this type is not supported; supported: cpu, memory, apache-kafka",
        ),
        (
            "vault",
            merge(load.clone(), json!({"authenticationRef": {"name": "vault"}})),
            "hashiCorpVault is not supported; supported:",
        ),
        ("taken", load.clone(), "the HPA taken is in the way"),
    ];
    for (name, trigger, _) in cases.clone() {
        ns.apply(podless(name, 2));
        ns.apply(scaled_object(name, &[trigger], json!({})));
    }
    annotate(&ns, "taken", "paused-replicas", Some("0"));
    ns.apply(scaled_object("younger", std::slice::from_ref(&load), json!({"scaleTargetRef": {"name": "datadog"}})));
    ns.apply(scaled_object("missing", &[load], json!({})));
    let _worker = direct_worker(&ns, &[]);

    wait_condition(&ns, "so", "younger", "Ready", "the older ScaledObject datadog scales the same target");
    wait_condition(&ns, "so", "missing", "Ready", "Deployment/missing does not exist");
    for (name, _, message) in cases {
        wait_condition(&ns, "so", name, "Ready", message);
        assert_eq!(rescales(&ns, name), 0);
    }
}

#[test]
fn credentials_come_only_from_the_authentication_s_own_namespace() {
    let (ns, other, source) = (Namespace::new("so-auth"), Namespace::new("so-auth-other"), Source::start());
    source.answer("stats", |headers| {
        match headers.get("authorization").is_some_and(|value| value == "Bearer s3cret") {
            true => Some((StatusCode::OK, json!({"open": 30}).to_string())),
            false => Some((StatusCode::UNAUTHORIZED, String::new())),
        }
    });
    let secret = |token| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop"}, "stringData": {"token": token}});
    other.apply(secret("s3cret"));
    ns.cluster.within("podfit").apply(secret("s3cret"));
    let reference = |name: &str| json!({"secretTargetRef": [{"parameter": "token", "name": name, "key": "token"}]});
    for (name, kind, spec) in [
        ("own", "TriggerAuthentication", reference("shop")),
        ("path", "TriggerAuthentication", reference(&format!("../../{}/secrets/shop", other.name))),
        ("env", "TriggerAuthentication", json!({"env": [{"parameter": "token", "name": "SHOP_token"}]})),
        ("shared", "ClusterTriggerAuthentication", reference("shop")),
    ] {
        ns.apply(json!({"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec}));
        let mut workload = podless(name, 1);
        workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
            json!([{"prefix": "SHOP_", "secretRef": {"name": "shop"}}]);
        ns.apply(workload);
        let metadata =
            json!({"url": source.url("stats"), "valueLocation": "open", "targetValue": "10", "authMode": "bearer"});
        let trigger =
            json!({"type": "metrics-api", "metadata": metadata, "authenticationRef": {"name": name, "kind": kind}});
        ns.apply(scaled_object(name, &[trigger], json!({})));
    }
    let worker = direct_worker(&ns, &["--v=5"]);
    wait_condition(&ns, "so", "own", "Ready", "add the namespace to the chart's hpa.secretNamespaces");

    ns.cluster.install_rbac(&[&format!("hpa.secretNamespaces={{{},{},podfit}}", ns.name, other.name)]);
    wait_replicas(&ns, "shared", 3);
    wait_condition(&ns, "so", "own", "Ready", "/shop was not found");
    wait_condition(&ns, "so", "path", "Ready", "is not an object's name");
    ns.apply(secret("stale"));
    wait_condition(&ns, "so", "own", "Ready", "401");
    ns.apply(secret("s3cret\n"));
    wait_replicas(&ns, "own", 3);
    wait_replicas(&ns, "env", 3);
    assert!(other.calls().is_empty() && !worker.log().contains("s3cret"));
}
