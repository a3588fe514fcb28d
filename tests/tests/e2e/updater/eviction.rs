//! The modes that evict, and those that leave running pods alone.

use super::*;

#[test]
fn recreate_and_auto_evict_to_grow_and_to_shrink() {
    let ns = Namespace::with_webhook("recreate");
    for (app, mode, cpu) in [("grows", "Recreate", "100m"), ("shrinks", "Auto", "900m")] {
        ns.deploy(app, 3, cpu, "100Mi");
        ns.vpa(app, mode);
        recommend(&ns, app, "300m", "100Mi");
    }
    let updater = start_updater(&ns);
    wait_cpu(&ns, "grows", 3, 300);
    wait_cpu(&ns, "shrinks", 3, 300);
    updater.wait_passes(2);
    assert_eq!((ns.evictions().len(), ns.resizes().len()), (6, 0));
    assert_eq!(updater.metric("vpa_updater_evicted_pods_total", &[("vpa_name", "grows"), ("vpa_size_log2", "1")]), 3.0);
    wait_eq("an event on each pod", 6, || ns.events("EvictedByVPA").len());
    assert!(ns.events("EvictedPod").iter().any(|event| event.contains("app cpu 100m to 300m")));
    assert!(ns.get("vpa", "grows").condition("UpdateHeld").is_null());
}

#[test]
fn off_changes_nothing_and_initial_only_new_pods() {
    let ns = Namespace::with_webhook("passive");
    for (app, mode) in [("off", "Off"), ("initial", "Initial")] {
        ns.deploy(app, 2, "100m", "100Mi");
        ns.vpa(app, mode);
    }
    ns.recommend("off", "300m", "100Mi");
    recommend(&ns, "initial", "300m", "100Mi");
    let updater = start_updater(&ns);
    for (app, expected) in [("off", [100, 100]), ("initial", [100, 300])] {
        ns.delete("pods", ns.pods(app)[0].name());
        let mut requests: Vec<_> = ns.wait_ready(app, 2).iter().filter_map(|pod| pod.request("app", "cpu")).collect();
        requests.sort();
        assert_eq!(requests, expected, "{app}");
    }
    updater.wait_passes(2);
    assert_eq!((ns.evictions(), ns.resizes()), (vec![], vec![]));
}

#[test]
fn every_kind_of_controller_has_its_pods_evicted_but_a_job() {
    let ns = Namespace::with_webhook("kinds");
    ns.add_node("4", "8Gi");
    ns.add_node("4", "8Gi");
    let kinds = [
        ("rs", "ReplicaSet"),
        ("sts", "StatefulSet"),
        ("ds", "DaemonSet"),
        ("rc", "ReplicationController"),
        ("job", "Job"),
    ];
    for (app, kind) in kinds {
        let mut workload = ns.on_own_nodes(deployment(app, 2, &[container("app", "100m", "100Mi")]));
        workload["kind"] = kind.into();
        let spec = workload["spec"].as_object_mut().unwrap();
        match kind {
            "DaemonSet" => drop(spec.remove("replicas")),
            "ReplicationController" => drop(spec.remove("selector")),
            "Job" => spec.retain(|key, _| key == "template"),
            _ => {}
        }
        match kind {
            "ReplicationController" => workload["apiVersion"] = "v1".into(),
            "Job" => {
                let spec = json!({ "parallelism": 2, "template": { "spec": { "restartPolicy": "OnFailure" } } });
                workload = merge(workload, json!({ "apiVersion": "batch/v1", "spec": spec }));
            }
            _ => {}
        }
        let target = json!({ "apiVersion": workload["apiVersion"], "kind": kind });
        ns.apply(workload);
        ns.wait_ready(app, 2);
        ns.apply(vpa_with(app, "Recreate", json!({ "targetRef": target })));
        recommend(&ns, app, "300m", "100Mi");
    }
    let _updater = start_updater(&ns);
    kinds[..4].iter().for_each(|(app, _)| drop(wait_cpu(&ns, app, 2, 300)));
    wait_condition(&ns, "job", "UpdateHeld", "NeverEvicted");
    assert_eq!(ns.evictions().len(), 8);
}

#[test]
fn a_lone_pod_is_evicted_only_with_min_replicas_of_one() {
    let ns = Namespace::with_webhook("lone");
    ns.deploy("web", 1, "100m", "100Mi");
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "300m", "100Mi");
    let _updater = start_updater(&ns);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "MinReplicas").contains("needs 2 replicas and there are 1"));
    assert_eq!(ns.evictions().len(), 0);
    ns.patch("vpa", "web", json!({ "spec": { "updatePolicy": { "minReplicas": 1 } } }));
    wait_cpu(&ns, "web", 1, 300);
}

#[test]
fn a_pdb_blocks_eviction_until_it_is_relaxed() {
    let ns = Namespace::with_webhook("pdb");
    ns.deploy("web", 2, "100m", "100Mi");
    ns.apply(pdb("web", json!({ "maxUnavailable": 0 })));
    ns.vpa("web", "Recreate");
    recommend(&ns, "web", "300m", "100Mi");
    let updater = start_updater(&ns);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "PodDisruptionBudget").contains("PodDisruptionBudget web"));
    assert_eq!(updater.metric("podfit_updater_holds_total", &[("reason", "PodDisruptionBudget")]), 2.0);
    assert!(ns.calls().iter().all(|call| call.resource != "pods/eviction"));
    ns.apply(pdb("web", json!({ "maxUnavailable": 1 })));
    wait_cpu(&ns, "web", 2, 300);
}

#[test]
fn eviction_requirements_let_a_pod_grow_but_not_shrink() {
    let ns = Namespace::with_webhook("requirements");
    let requirements = json!([{ "resources": ["cpu"], "changeRequirement": "TargetHigherThanRequests" }]);
    for (app, cpu) in [("grows", "100m"), ("shrinks", "900m")] {
        ns.deploy(app, 2, cpu, "100Mi");
        ns.apply(vpa_with(app, "Recreate", json!({ "updatePolicy": { "evictionRequirements": requirements } })));
        recommend(&ns, app, "300m", "100Mi");
    }
    let _updater = start_updater(&ns);
    wait_cpu(&ns, "grows", 2, 300);
    wait_condition(&ns, "shrinks", "UpdateHeld", "EvictionRequirements");
    assert!(ns.evictions().iter().all(|pod| pod.starts_with("grows")));
}

#[test]
fn a_limit_range_max_holds_after_an_eviction_and_causes_no_second_one() {
    evict_within_range("Container", json!({ "max": { "cpu": "800m" } }), "2", 400);
}

#[test]
fn a_pod_limit_range_min_holds_after_an_eviction_and_causes_no_second_one() {
    evict_within_range("Pod", json!({ "min": { "cpu": "50m" } }), "10m", 50);
}

fn evict_within_range(kind: &str, bound: Value, target: &str, expected: i64) {
    let ns = Namespace::with_webhook("ranges");
    ns.deploy("web", 2, "100m/200m", "100Mi");
    let limits = [merge(bound, json!({ "type": kind }))];
    ns.apply(
        json!({ "apiVersion": "v1", "kind": "LimitRange", "metadata": { "name": "r" }, "spec": { "limits": limits } }),
    );
    ns.vpa("web", "Recreate");
    ns.recommend("web", target, "100Mi");
    let pod = sibling(&ns.pods("web")[0]);
    wait_eq("a new pod's CPU", Some(expected), || ns.dry_run(&pod).ok().and_then(|pod| pod.request("app", "cpu")));
    let updater = start_updater(&ns);
    assert_eq!(wait_cpu(&ns, "web", 2, expected)[0].limit("app", "cpu"), Some(2 * expected));
    wait("the Capped condition", || ns.get("vpa", "web").condition("Capped")["reason"].text().contains("LimitRange"));
    updater.wait_passes(1);
    assert_eq!(ns.evictions().len(), 2);
}

#[test]
fn an_old_pod_within_its_bounds_is_updated_once_it_is_a_tenth_off() {
    let ns = Namespace::with_webhook("drift");
    for (app, hours, target) in
        [("old", 13, "50m..120m..1"), ("young", 11, "50m..120m..1"), ("near", 13, "50m..105m..1")]
    {
        ns.script(app).started_ago(seconds(hours * 3600));
        ns.deploy(app, 2, "100m", "100Mi");
        ns.vpa(app, "Recreate");
        recommend(&ns, app, target, "100Mi");
    }
    let updater = start_updater(&ns);
    wait_cpu(&ns, "old", 2, 120);
    updater.wait_passes(1);
    assert_eq!(ns.evictions().len(), 2);
}

#[test]
fn nothing_is_evicted_without_a_fresh_lease() {
    let ns = Namespace::new("no-lease");
    ns.deploy("web", 2, "100m", "100Mi");
    ns.vpa("web", "Recreate");
    ns.recommend("web", "300m", "100Mi");
    let _updater = start_updater(&ns);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "WebhookUnavailable").contains("podfit/vpa-admission-controller"));
    assert_eq!(ns.evictions().len(), 0);
}

#[test]
fn a_sidecar_that_was_injected_after_the_webhook_causes_no_eviction() {
    let ns = Namespace::new("injected");
    let containers = [container("app", "100m", "100Mi"), container("proxy", "10m", "10Mi")];
    let observed = json!({ "metadata": { "annotations": { "vpaObservedContainers": "app" } } });
    ns.roll_out(merge(deployment("web", 2, &containers), json!({ "spec": { "template": observed } })));
    ns.vpa("web", "Recreate");
    ns.recommend_each("web", &[("app", "100m", "100Mi"), ("proxy", "500m", "500Mi")]);
    let updater = ns.start("updater", &["--use-admission-controller-status=false"]);
    updater.wait_passes(2);
    assert_eq!((updater.metric("vpa_updater_controlled_pods_total", &[]), ns.evictions().len()), (2.0, 0));
}

#[test]
fn a_dry_run_writes_nothing_and_says_what_it_would_do() {
    let ns = Namespace::new("dry");
    for (app, mode) in [("evicts", "Recreate"), ("resizes", "InPlaceOrRecreate")] {
        ns.deploy(app, 2, "100m", "100Mi");
        ns.vpa(app, mode);
        ns.recommend(app, "300m", "100Mi");
    }
    let mut updater = ns.start("updater", &["--dry-run", "--leader-elect", "--use-admission-controller-status=false"]);
    updater.wait_log("would evict: app cpu 100m to 300m");
    updater.wait_log("would resize in place: app cpu 100m to 300m");
    updater.wait_passes(2);
    assert_eq!(updater.metric("podfit_updater_actions_total", &[("outcome", "dry_run")]), 3.0);
    assert!(updater.terminate().success());
    assert!(!ns.calls().iter().any(Call::wrote));
}
