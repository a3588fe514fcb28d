//! HorizontalPodAutoscalers on real workloads.

use super::*;

fn controller(ns: &Namespace, flags: &[&str]) -> Component {
    ns.start("hpa", &[&BRISK[..], &["--hpa-controller", "--scaled-object-mode=off"], flags].concat())
}

fn deploy_using(ns: &Namespace, name: &str, count: usize, cpu: &str) {
    ns.script(name).usage(cpu, "10Mi").started_ago(seconds(3600));
    ns.deploy(name, count, "100m", "");
}

#[test]
fn only_the_target_s_own_pods_count_and_a_steady_namespace_costs_one_call_a_period() {
    let ns = Namespace::new("hpa-own-pods");
    ns.script("web").usage("90m", "10Mi").started_ago(seconds(3600));
    ns.script("idle").usage("30m", "10Mi").started_ago(seconds(3600));
    let alike = deployment("web", 4, &[container("app", "100m", "")]);
    ns.apply(alike.clone());
    ns.apply(merge(alike, json!({"metadata": {"name": "idle"}})));
    ns.wait_ready("web", 8);
    ns.apply(merge(cpu_autoscaler("web"), json!({"spec": {"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}})));
    ns.apply(merge(cpu_autoscaler("idle"), json!({"spec": {"minReplicas": 4}})));

    let worker = controller(&ns, &[]);
    wait_replicas(&ns, "web", 6);
    wait_condition(&ns, "hpa", "web", "ScalingLimited", "TooManyReplicas");
    wait_condition(&ns, "hpa", "idle", "ScalingLimited", "TooFewReplicas");
    wait_eq("events", ["New size: 6; reason: cpu is at 90% of requests"], || ns.events("SuccessfulRescale"));

    wait("three periods with nothing but shared reads of usage", || {
        let before = ns.calls().len();
        worker.wait_passes(2);
        ns.calls()[before..]
            .iter()
            .all(|call| call.uri.contains("metrics.k8s.io") && !call.uri.contains("labelSelector"))
    });

    ns.apply(merge(cpu_autoscaler("web"), json!({"metadata": {"name": "second"}})));
    wait_condition(&ns, "hpa", "web", "ScalingActive", "AmbiguousSelector other HPAs scale the same target: second");
}

#[test]
fn a_cache_that_has_not_seen_a_rescale_causes_no_second_one() {
    let ns = Namespace::new("hpa-behind");
    deploy_using(&ns, "web", 2, "300m");
    let one_pod = json!({"scaleUp": {"policies": [{"type": "Pods", "value": 1, "periodSeconds": 600}]}});
    let (proxy, through_proxy) = ns.cluster.proxy_for("hpa");
    let worker = controller(&ns, &[&through_proxy]);
    let silencer = proxy.clone();
    proxy.set_rule(move |method, uri| {
        if method == "PUT" && uri.contains("/scale") {
            silencer.silence_open_watches();
        }
        Treatment::Forward
    });
    ns.apply(merge(cpu_autoscaler("web"), json!({"spec": {"behavior": one_pod}})));
    wait_replicas(&ns, "web", 3);
    worker.wait_passes(4);
    assert_eq!((replicas(&ns, "web"), rescales(&ns, "web")), (3, 1));
}

#[test]
fn a_dry_run_shows_its_decision_and_writes_nothing() {
    let ns = Namespace::new("hpa-dry-run");
    deploy_using(&ns, "web", 2, "90m");
    ns.apply(cpu_autoscaler("web"));
    let source = source::Source::start();
    source.set_series("load", &["30"]);
    ns.apply(podless("worker", 0));
    ns.apply(scaled_object("worker", &[source.trigger("load")], json!({})));

    let worker = controller(&ns, &["--dry-run", "--scaled-object-mode=hpa"]);
    worker.wait_log("would scale Deployment web from 2 to 3");
    worker.wait_log("would scale Deployment worker from 0 to 1");
    worker.wait_passes(1);
    assert_eq!(worker.metric("podfit_hpa_desired_replicas", &[("name", "web")]), 3.0);
    assert!(!ns.calls().iter().any(Call::wrote));
}

#[test]
fn a_standby_takes_over_and_holds_replicas_for_a_new_window() {
    let ns = Namespace::new("hpa-standby");
    deploy_using(&ns, "web", 2, "60m");
    ns.apply(cpu_autoscaler("web"));
    let flags = ["--leader-elect", "--leader-elect-retry-period=500ms"];
    let mut leader = controller(&ns, &flags);
    wait_condition(&ns, "hpa", "web", "AbleToScale", "ReadyForNewScale");
    let standby = controller(&ns, &[&flags[..], &["--horizontal-pod-autoscaler-downscale-stabilization=1h"]].concat());
    assert_eq!(standby.metric("podfit_hpa_sync_seconds_count", &[]), 0.0);

    assert!(leader.terminate().success());
    ns.script("web").usage("1m", "10Mi");
    wait_condition(&ns, "hpa", "web", "AbleToScale", "ScaleDownStabilized");
    assert_eq!(replicas(&ns, "web"), 2);
}

#[test]
fn a_custom_kind_is_scaled_through_its_scale_subresource() {
    let ns = Namespace::new("hpa-custom");
    let scale = json!({"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", "labelSelectorPath": ".spec.pods"});
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    ns.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "herds.farm.example"},
        "spec": {
            "group": "farm.example", "scope": "Namespaced", "names": {"kind": "Herd", "plural": "herds"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"scale": scale}}],
        },
    }));
    deploy_using(&ns, "goats", 2, "120m");
    let herd = json!({"apiVersion": "farm.example/v1", "kind": "Herd"});
    ns.apply(merge(cpu_autoscaler("herd"), json!({"spec": {"scaleTargetRef": herd}})));
    let _worker = controller(&ns, &[]);
    wait_condition(&ns, "hpa", "herd", "AbleToScale", "False FailedGetScale");

    ns.apply(merge(herd, json!({"metadata": {"name": "herd"}, "spec": {"size": 2}})));
    wait_condition(&ns, "hpa", "herd", "ScalingActive", "False InvalidSelector");
    ns.patch("herds", "herd", json!({"spec": {"pods": "app=goats"}}));
    wait_eq("its size", 4, || ns.get("herds", "herd")["spec"]["size"].clone());
}
