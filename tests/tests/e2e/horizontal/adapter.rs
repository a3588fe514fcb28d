//! ScaledObjects through generated HPAs and `external.metrics.k8s.io`, in a cluster of their own.

use super::source::{Source, prometheus_trigger};
use super::*;

const API_SERVICE: &str = "v1beta1.external.metrics.k8s.io";

/// Applies the chart's APIService, with a Service that leads to the worker's port on loopback.
fn register(cluster: &Cluster, service: &str, port: u16) {
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    cluster
        .within("podfit")
        .apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": service}, "spec": spec}));
    let chart = render_chart(&["hpa.enabled=true"]).into_iter().find(|object| object["kind"] == "APIService").unwrap();
    cluster.apply(merge(chart, json!({"spec": {"service": {"name": service, "port": port}}})));
}

/// The status with which the adapter itself answers a caller that claims to be `user`.
fn call(port: u16, identity: Option<&Identity>, user: &str, path: &str) -> u16 {
    let mut config = kube::Config::new(format!("https://127.0.0.1:{port}").parse().unwrap());
    config.accept_invalid_certs = true;
    config.auth_info.client_certificate = identity.map(|identity| identity.certificate.display().to_string());
    config.auth_info.client_key = identity.map(|identity| identity.key.display().to_string());
    let request = http::Request::get(path).header("X-Remote-User", user).body(kube::client::Body::empty()).unwrap();
    runtime().block_on(async { kube::Client::try_from(config).unwrap().send(request).await.unwrap().status().as_u16() })
}

#[test]
fn either_controller_scales_from_zero_and_back_through_the_adapter() {
    let source = Source::start();
    let load = |value: i64| source.set("metrics", format!("load {value}\n"));
    load(0);
    let (_prometheus, address) = source.prometheus();
    let cluster = Cluster::start(Options { controllers: "", simulated_node: false, ..Options::default() });
    let (ns, port) = (cluster.namespace("shop"), free_port());
    let built_in = built_in_controller(&cluster, &BRISK);

    register(&cluster, "another-adapter", port);
    let mut worker =
        cluster.start_component("hpa", &[&BRISK[..], &["--hpa-controller", &format!("--port={port}")]].concat());
    worker.wait_log("does not point at the Service podfit/podfit-hpa");
    assert!(cluster.get("apiservice", API_SERVICE)["spec"]["caBundle"].is_null(), "another's APIService is left alone");
    register(&cluster, "podfit-hpa", port);
    worker.restart();
    wait("the adapter to be available", || cluster.get("apiservice", API_SERVICE).is("Available"));

    ns.apply(podless("web", 0));
    ns.apply(scaled_object("web", &[prometheus_trigger(&address, "load")], json!({})));
    wait("podfit to stand down", || {
        ns.events("OtherControllerActive").iter().any(|it| it.contains("kube-controller-manager"))
    });
    load(70);
    wait_replicas(&ns, "web", 7);
    wait_condition(&ns, "so", "web", "HPAActive", "True HPAActive");
    assert!(ns.calls().iter().any(|call| call.account == "horizontal-pod-autoscaler"
        && call.resource == "deployments/scale"
        && call.wrote()));

    refuses_strangers(&cluster, port);
    load(0);
    wait_replicas(&ns, "web", 0);

    drop(built_in);
    load(40);
    wait_replicas(&ns, "web", 4);
    keeps_its_hpa(&ns);
    answers_without_waiting_for_a_failing_source(&ns, &source);
}

fn values_path(object: &str) -> String {
    format!(
        "/apis/external.metrics.k8s.io/v1beta1/namespaces/shop/s0-prometheus?labelSelector=scaledobject.keda.sh/name={object}"
    )
}

fn answers_without_waiting_for_a_failing_source(ns: &Namespace, source: &Source) {
    source.set_series("cached", &["5"]);
    source.fail("flaky");
    for (name, cached) in [("cached", true), ("flaky", false)] {
        let trigger = merge(source.trigger(name), json!({"useCachedMetrics": cached}));
        ns.apply(podless(name, 1));
        ns.apply(scaled_object(name, &[trigger], json!({"pollingInterval": 3600})));
    }
    wait_condition(ns, "so", "cached", "Active", "True");
    wait_condition(ns, "so", "flaky", "Ready", "503");
    source.answer("cached", |_| None);
    source.answer("flaky", |_| None);
    assert_eq!(ns.call("GET", &values_path("cached"), &Value::Null).unwrap()["items"][0]["value"], "5");
    let refusal = ns.call("GET", &values_path("flaky"), &Value::Null).unwrap_err();
    assert!(refusal.message.contains("503"), "{refusal:?}");
}

fn refuses_strangers(cluster: &Cluster, port: u16) {
    let path = &values_path("web");
    assert_eq!(cluster.call("GET", path, &Value::Null).unwrap()["items"][0]["value"], "70");
    let controller = "system:serviceaccount:kube-system:horizontal-pod-autoscaler";
    let (proxy, lookalike) = (Some(cluster.front_proxy()), cluster.authority().issue("front-proxy-client", &[]));
    assert_eq!(call(port, proxy, controller, path), 200);
    assert_eq!(call(port, proxy, "nobody", path), 403);
    assert_eq!(call(port, Some(&lookalike), controller, path), 401);
    assert_eq!(call(port, None, controller, path), 401);
    assert_eq!(call(port, None, controller, "/apis"), 401);
}

fn keeps_its_hpa(ns: &Namespace) {
    let maximum = |name| ns.try_get("hpa", name).map(|hpa| hpa["spec"]["maxReplicas"].clone());
    ns.patch("hpa", "keda-hpa-web", json!({"spec": {"maxReplicas": 50}}));
    wait_eq("an edited HPA's maximum", Some(json!(100)), || maximum("keda-hpa-web"));

    ns.apply(merge(cpu_autoscaler("web"), json!({"metadata": {"name": "legacy"}})));
    ns.patch("so", "web", json!({"spec": {"advanced": {"horizontalPodAutoscalerConfig": {"name": "legacy"}}}}));
    wait_condition(ns, "so", "web", "Ready", "the HPA legacy is in the way");
    ns.patch(
        "so",
        "web",
        json!({"metadata": {"annotations": {"scaledobject.keda.sh/transfer-hpa-ownership": "true"}}}),
    );
    wait_eq("the maxima", [Some(json!(100)), None], || ["legacy", "keda-hpa-web"].map(maximum));

    ns.patch("so", "web", json!({"metadata": {"annotations": {"autoscaling.keda.sh/paused": "true"}}}));
    wait("a pause to delete the HPA", || ns.list("hpa").is_empty());
}
