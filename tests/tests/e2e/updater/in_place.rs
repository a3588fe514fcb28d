//! Resizing in place, each fallback, and the end of a start-up boost.

use super::*;

#[test]
fn all_containers_are_resized_together_up_and_down_with_no_restart() {
    let ns = Namespace::new("resize");
    let sidecar = merge(container("proxy", "500m/1", "300Mi"), json!({ "restartPolicy": "Always" }));
    let workload = deployment("web", 1, &[container("app", "200m/400m", "100Mi/200Mi")]);
    let before =
        ns.roll_out(merge(workload, json!({ "spec": { "template": { "spec": { "initContainers": [sidecar] } } } })));
    ns.vpa("web", "InPlaceOrRecreate");
    ns.recommend_each("web", &[("app", "800m", "300Mi"), ("proxy", "50m", "100Mi")]);
    let updater = start_updater(&ns);
    let pod = &wait_cpu(&ns, "web", 1, 800)[0];
    assert_eq!((pod.uid(), pod.restarts("app")), (before[0].uid(), 0));
    assert_eq!((pod.limit("app", "cpu"), pod.limit("app", "memory")), (Some(1600), Some(600 * MI)));
    assert_eq!((pod.request("proxy", "cpu"), pod.limit("proxy", "cpu")), (Some(50), Some(100)));
    wait("upstream's annotation", || ns.pods("web")[0].annotation("vpaInPlaceUpdated") == Some("true"));
    wait_eq("upstream's event", 1, || ns.events("InPlaceResizedByVPA").len());
    updater.wait_passes(2);
    assert_eq!((ns.resizes().len(), updater.metric("vpa_updater_in_place_updated_pods_total", &[])), (1, 1.0));
}

#[test]
fn a_resize_that_is_infeasible_or_stalls_falls_back_to_eviction() {
    let ns = Namespace::with_webhook("fallback");
    let cases = [
        ("infeasible", Resizes::Infeasible, 0, Some("Infeasible")),
        ("deferred-long", Resizes::Deferred, 301, Some("Deferred for over 5m")),
        ("stuck-long", Resizes::Stuck, 3601, Some("in progress for over 1h")),
        ("deferred-now", Resizes::Deferred, 0, None),
        ("stuck-now", Resizes::Stuck, 3000, None),
    ];
    for (app, answer, stalled, _) in cases {
        ns.script(app).resizes(answer).resize_stalled_for(seconds(stalled));
        ns.deploy(app, 2, "100m", "100Mi");
        ns.vpa(app, "InPlaceOrRecreate");
        recommend(&ns, app, "300m", "100Mi");
    }
    let updater = start_updater(&ns);
    for (app, .., why) in cases {
        let Some(why) = why else { continue };
        wait_cpu(&ns, app, 2, 300);
        wait(why, || ns.events("EvictedPod").iter().any(|event| event.contains(app) && event.contains(why)));
    }
    wait_condition(&ns, "deferred-now", "UpdateHeld", "ResizeDeferred");
    updater.wait_passes(2);
    assert!(ns.evictions().iter().all(|pod| !pod.contains("-now")), "{:?}", ns.evictions());
}

#[test]
fn a_change_of_qos_class_goes_by_eviction_without_trying_a_resize() {
    let ns = Namespace::with_webhook("qos");
    ns.deploy("web", 2, "", "");
    ns.vpa("web", "InPlaceOrRecreate");
    recommend(&ns, "web", "300m", "100Mi");
    let _updater = start_updater(&ns);
    wait_cpu(&ns, "web", 2, 300);
    assert!(ns.calls().iter().all(|call| call.resource != "pods/resize"));
    wait("the reason", || ns.events("EvictedPod").iter().any(|event| event.contains("QoS class")));
}

#[test]
fn a_memory_limit_is_lowered_in_place_or_on_1_33_by_eviction() {
    let ns = Namespace::with_webhook("lower");
    ns.script("web").usage("50m", "200Mi");
    ns.deploy("web", 2, "100m", "1Gi/2Gi");
    ns.vpa("web", "InPlaceOrRecreate");
    recommend(&ns, "web", "100m", "300Mi");
    let _updater = start_updater(&ns);
    ns.wait_pods("web", 2, "smaller", |pod| pod.is("Ready") && pod.limit("app", "memory") == Some(600 * MI));
    assert_eq!(ns.evictions().len(), if ns.minor_version() == 33 { 2 } else { 0 });
}

#[test]
fn when_many_workloads_shrink_at_once_the_first_resize_does_not_wait_for_all_their_usage() {
    let ns = Namespace::new("crowd");
    let names: Vec<_> = (0..24).map(|index| format!("web{index:02}")).collect();
    for name in &names {
        ns.deploy(name, 1, "10m", "100Mi/200Mi");
        ns.vpa(name, "InPlace");
        ns.recommend(name, "10m", "50Mi");
    }
    let _updater = ns.start("updater", &["--kube-api-qps=30", "--kube-api-burst=1"]);
    for name in &names {
        ns.wait_pods(name, 1, "asking for less", |pod| pod.request("app", "memory") == Some(50 * MI));
    }
    let calls = ns.calls();
    let before = calls.iter().take_while(|call| call.resource != "pods/resize");
    let reads = before.filter(|call| call.uri.contains("/metrics.k8s.io/")).count();
    assert!(reads < names.len(), "{reads} reads of usage came before the first resize");
}

#[test]
fn a_memory_limit_waits_for_a_usage_sample_while_its_request_goes_ahead() {
    let ns = Namespace::new("unsampled");
    ns.deploy("web", 1, "100m", "1Gi/2Gi");
    ns.vpa("web", "InPlace");
    ns.recommend("web", "100m", "300Mi");
    let _updater = start_updater(&ns);
    let pods = ns.wait_pods("web", 1, "asking for less", |pod| pod.request("app", "memory") == Some(300 * MI));
    assert_eq!(pods[0].limit("app", "memory"), Some(2 * GI));
    if ns.minor_version() > 33 {
        ns.script("web").usage("50m", "200Mi");
        ns.wait_pods("web", 1, "limited in proportion", |pod| pod.limit("app", "memory") == Some(600 * MI));
    }
}

#[test]
fn a_lone_pod_whose_resize_is_infeasible_stays_and_has_its_spec_put_back() {
    let ns = Namespace::with_webhook("put-back");
    ns.script("web").resizes(Resizes::Infeasible);
    let before = ns.deploy("web", 1, "200m", "100Mi");
    ns.vpa("web", "InPlaceOrRecreate");
    recommend(&ns, "web", "800m", "100Mi");
    let updater = start_updater(&ns);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "MinReplicas").contains("Infeasible"));
    updater.wait_passes(2);
    let pods = ns.pods("web");
    assert_eq!((uids(&pods), pods[0].request("app", "cpu"), ns.resizes().len()), (uids(&before), Some(200), 2));
}

#[test]
fn in_place_never_evicts_and_follows_a_lower_recommendation() {
    let ns = Namespace::with_webhook("in-place");
    ns.add_node("2", "8Gi");
    let before = ns.deploy("web", 2, "100m", "100Mi");
    ns.vpa("web", "InPlace");
    ns.recommend("web", "3", "100Mi");
    let _updater = ns.start("updater", &["--largest-node-cpu=16"]);
    assert!(wait_condition(&ns, "web", "UpdateHeld", "CannotResize").contains("InPlace never evicts"));
    wait("upstream's event", || !ns.events("InPlaceResizeSkipped").is_empty());
    ns.recommend("web", "500m", "100Mi");
    assert_eq!(uids(&wait_cpu(&ns, "web", 2, 500)), uids(&before));
}

#[test]
fn a_bare_pod_is_resized_and_never_evicted() {
    let ns = Namespace::with_webhook("bare");
    let metadata = json!({ "name": "solo", "labels": { "app": "solo" } });
    ns.create(json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": { "containers": [container("app", "100m", "100Mi")] } }));
    let target = json!({ "apiVersion": "v1", "kind": "Pod" });
    ns.apply(vpa_with("solo", "Recreate", json!({ "targetRef": target, "updatePolicy": { "minReplicas": 1 } })));
    ns.recommend("solo", "300m", "100Mi");
    let _updater = start_updater(&ns);
    wait_condition(&ns, "solo", "UpdateHeld", "NeverEvicted");
    ns.patch("vpa", "solo", json!({ "spec": { "updatePolicy": { "updateMode": "InPlaceOrRecreate" } } }));
    wait_cpu(&ns, "solo", 1, 300);
    assert_eq!(ns.evictions().len(), 0);
}

#[test]
fn a_boost_ends_after_ready_for_each_container_in_its_own_time() {
    let ns = Namespace::with_webhook("unboost");
    let boost = |seconds: i32| json!({ "cpu": { "type": "Factor", "factor": 3, "durationSeconds": seconds } });
    let policies = json!({ "containerPolicies": [{ "containerName": "slow", "startupBoost": boost(3600) }] });
    ns.apply(vpa_with("web", "Off", json!({ "startupBoost": boost(0), "resourcePolicy": policies })));
    let containers = [container("app", "100m/200m", "100Mi"), container("slow", "50m", "100Mi")];
    let plain = ns.roll_out(deployment("web", 1, &containers));
    wait("the webhook to boost", || {
        ns.dry_run(&sibling(&plain[0])).is_ok_and(|pod| pod.request("app", "cpu") >= Some(300))
    });
    ns.script("web").ready(false);
    ns.delete("pods", plain[0].name());
    ns.wait_pods("web", 1, "boosted", |pod| {
        pod.uid() != plain[0].uid() && pod.running_request("app", "cpu") == Some(300)
    });

    let updater = start_updater(&ns);
    updater.wait_passes(2);
    assert_eq!(ns.resizes().len(), 0);
    ns.script("web").ready(true);
    let pod = &ns.wait_pods("web", 1, "unboosted", |pod| pod.annotation("vpaCpuStartupBoost/app").is_none())[0];
    assert_eq!((pod.request("app", "cpu"), pod.limit("app", "cpu")), (Some(100), Some(200)));
    assert!(pod.request("slow", "cpu") == Some(150) && pod.annotation("vpaCpuStartupBoost/slow").is_some());
}
