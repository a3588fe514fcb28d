//! Usage from the external metrics API, and targets of a custom kind.

use std::collections::HashMap;

use axum::extract::{Path, Query};
use axum::routing::get;
use axum::{Json, Router};

use super::*;

#[test]
fn external_metrics_can_be_the_source_of_usage() {
    const API: &str = "external.metrics.k8s.io/v1beta1";
    let values = async |Path(path): Path<HashMap<String, String>>, Query(query): Query<HashMap<String, String>>| {
        if query["labelSelector"].ends_with("pod=web-broken") {
            return Err(axum::http::StatusCode::INTERNAL_SERVER_ERROR);
        }
        let value = if path["metric"] == "cores" { "500m" } else { "1Gi" };
        let item = json!({"metricLabels": {"container": "app"}, "timestamp": jiff::Timestamp::now(), "value": value});
        let is_for_a_pod = query["labelSelector"].contains("app") && query["labelSelector"].contains(",pod=web-");
        let items = Vec::from_iter(is_for_a_pod.then_some(item));
        Ok(Json(json!({"apiVersion": API, "kind": "ExternalMetricValueList", "items": items})))
    };
    let discovery = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API, "resources": []});
    let routes = Router::new()
        .route(&format!("/apis/{API}"), get(Json(discovery)))
        .route(&format!("/apis/{API}/namespaces/{{namespace}}/{{metric}}"), get(values));
    let cluster = Cluster::start(Options::default());
    cluster.serve_api("external.metrics.k8s.io", "v1beta1", routes);

    let ns = cluster.namespace("external");
    let pods = ns.deploy("web", 2, "100m", "200Mi");
    // Its own labels keep the ReplicaSet from counting it, and the adapter fails for it.
    let mut broken = merge(sibling(&pods[0]), json!({"metadata": {"name": "web-broken", "labels": null}}));
    broken["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "controller": true,
        "uid": ns.get("deployment", "web").uid(),
    }]);
    ns.create(broken);
    wait("the third pod", || ns.get("pods", "web-broken").is("Ready"));
    ns.vpa("web", "Off");
    let flags =
        ["--use-external-metrics", "--external-metrics-cpu-metric=cores", "--external-metrics-memory-metric=bytes"];
    let _recommender = ns.start("recommender", &flags);
    wait_targets(&ns, "web", STEADY);
}

#[test]
fn a_blue_green_promotion_keeps_the_recommendation() {
    let ns = Namespace::new("blue-green");
    ns.apply_yaml(
        "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: promotions.history.example}
spec:
  group: history.example
  scope: Namespaced
  names: {kind: Promotion, plural: promotions}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      subresources:
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .spec.selector}
",
    );
    wait("the CRD", || ns.get("crd", "promotions.history.example").is("Established"));
    let promote = |colour: &str| {
        let spec = json!({"replicas": 1, "selector": format!("app=web-{colour}")});
        let promotion =
            json!({"apiVersion": "history.example/v1", "kind": "Promotion", "metadata": {"name": "web"}, "spec": spec});
        let promotion = wait("the kind to be served", || ns.try_apply(&promotion).ok());
        let owner = json!({"apiVersion": "history.example/v1", "kind": "Promotion", "name": "web", "uid": promotion.uid(), "controller": true});
        let revision = deployment(&format!("web-{colour}"), 1, &[container("app", "100m", "200Mi")]);
        ns.roll_out(merge(revision, json!({"kind": "ReplicaSet", "metadata": {"ownerReferences": [owner]}})));
    };
    ns.script("web-blue").usage("500m", "1Gi");
    promote("blue");
    ns.apply(vpa_for("web", "history.example/v1", "Promotion"));
    let mut recommender = ns.start("recommender", &[]);
    wait_targets(&ns, "web", STEADY);

    ns.script("web-green").usage("2", "100Mi");
    promote("green");
    ns.delete("replicaset", "web-blue");
    recommender.restart();
    let vpa = vpa_when(&ns, "web", "to follow the green pod", |vpa| vpa.target("app", "cpu") > Some(2000));
    assert_eq!(vpa.target("app", "memory"), Some(STEADY.1));
}
