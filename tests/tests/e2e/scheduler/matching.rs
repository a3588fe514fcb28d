//! A VPA changes the pods of its target and no others, and a workload that starts under upstream's VPA starts here.

use testbed::*;

use super::steps::*;

/// Installs a custom kind, and creates an object of it whose three pods are Ready.
fn run_custom_workload(ns: &Namespace, kind: &str, has_scale: bool, controller: Option<bool>) -> Value {
    let group = format!("{}.example", ns.name);
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let mut version = json!({ "name": "v1", "served": true, "storage": true, "schema": schema });
    if has_scale {
        version["subresources"]["scale"] = json!({
            "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas", "labelSelectorPath": ".status.selector",
        });
    }
    ns.apply(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural }, "versions": [version] },
    }));
    let status = json!({ "replicas": 3, "selector": "app=web" });
    let identity = json!({ "apiVersion": format!("{group}/v1"), "kind": kind, "status": status });
    let workload = merge(deployment_with("web", 3, "100Mi", json!({})), identity);
    let owner = wait("the kind to be served", || ns.try_apply(&workload).ok());
    for index in 0..3 {
        ns.create(pod_of(&owner, &format!("web-{index}"), controller));
    }
    ns.wait_ready("web", 3);
    owner
}

fn apply_vpa(ns: &Namespace, mode: &str, api_version: &Value, kind: &str) {
    ns.apply(merge(vpa("web", mode), json!({ "spec": { "targetRef": { "apiVersion": api_version, "kind": kind } } })));
}

/// Gives the VPA `web` a recommendation, as one that had a target earlier would still have.
#[track_caller]
fn assert_no_pod_changes(ns: &Namespace, owner: &Value) {
    ns.recommend("web", "900m", "900Mi");
    let updater = start_updater(ns, &[]);
    updater.wait_passes(3);
    assert_eq!((ns.evictions(), ns.resizes()), (vec![], vec![]));
    let admitted = ns.dry_run(&pod_of(owner, "web-new", Some(true))).unwrap();
    assert_eq!(admitted.request("app", "cpu"), Some(100));
}

#[test]
fn a_vpa_on_a_kind_without_scale_changes_no_pod() {
    let ns = Namespace::with_webhook("no-scale");
    let owner = run_custom_workload(&ns, "Flock", false, Some(true));
    apply_vpa(&ns, "Recreate", &owner["apiVersion"], "Flock");
    assert_no_pod_changes(&ns, &owner);
}

#[test]
fn a_vpa_on_a_daemon_set_leaves_the_pods_of_another_groups_daemon_set_alone() {
    let ns = Namespace::with_webhook("namesake");
    let owner = run_custom_workload(&ns, "DaemonSet", true, Some(true));
    apply_vpa(&ns, "Recreate", &json!("apps/v1"), "DaemonSet");
    assert_no_pod_changes(&ns, &owner);

    apply_vpa(&ns, "InPlace", &owner["apiVersion"], "DaemonSet");
    let _updater = start_updater(&ns, &[]);
    ns.wait_pods("web", 3, "resized", |pod| pod.running_request("app", "cpu") == Some(900));
}

#[test]
fn pods_without_a_controller_get_a_recommendation_and_are_not_evicted() {
    let ns = Namespace::with_webhook("no-controller");
    ns.script("web").usage("500m", "1Gi");
    let owner = run_custom_workload(&ns, "Flock", true, None);
    apply_vpa(&ns, "Recreate", &owner["apiVersion"], "Flock");
    let recommender = ns.start("recommender", &[]);
    wait_eq("the CPU target", Some(587), || ns.get("vpa", "web").target("app", "cpu"));
    drop(recommender);

    ns.recommend("web", "587m", "1Gi");
    let updater = start_updater(&ns, &[]);
    wait("a condition", || !explanation(&ns, "web").is_empty());
    updater.wait_passes(2);
    assert_eq!(ns.evictions(), [""; 0]);
}

#[test]
fn a_template_that_a_pod_limit_range_refuses_is_made_to_fit() {
    let ns = Namespace::with_webhook("pod-range");
    let limits = json!([{ "type": "Pod", "max": { "cpu": "400m", "memory": "1Gi" } }]);
    ns.apply(json!({ "apiVersion": "v1", "kind": "LimitRange", "metadata": { "name": "pods" }, "spec": { "limits": limits } }));
    let containers = [container("first", "100m/100m", "100Mi/100Mi"), container("second", "400m/400m", "600Mi/600Mi")];
    ns.vpa("web", "Recreate");
    ns.recommend_each("web", &[("first", "400m", "600Mi")]);
    for pod in ns.roll_out(deployment("web", 2, &containers)) {
        for container in ["first", "second"] {
            assert_eq!((pod.request(container, "cpu"), pod.request(container, "memory")), (Some(200), Some(512 * MI)));
        }
    }
}
