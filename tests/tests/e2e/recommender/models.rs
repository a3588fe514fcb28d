//! The models beyond upstream's, with the updater acting on them.

use super::*;

const UPDATER: &[&str] = &["--use-admission-controller-status=false"];

#[test]
fn the_adaptive_model_moves_the_cpu_request_in_place_and_leaves_the_limit_to_the_histogram() {
    let ns = Namespace::new("adaptive");
    ns.script("web").usage("500m", "1Gi");
    let pod = ns.deploy("web", 1, "100m/200m", "1Gi").remove(0);
    ns.apply(merge(
        vpa("web", "InPlaceOrRecreate"),
        json!({"metadata": {"annotations": {"podfit.io/model": "adaptive"}}}),
    ));
    let _components = (ns.start("recommender", &[]), ns.start("updater", UPDATER));

    let cpu = || {
        let pod = ns.get("pod", pod.name());
        (pod.request("app", "cpu").unwrap(), pod.limit("app", "cpu").unwrap())
    };
    wait("a request just over the usage", || matches!(cpu(), (500..=550, 1174)));
    assert!(ns.get("vpa", "web").is("Adaptive"));
    ns.script("web").usage("2", "1Gi");
    wait("the request to follow", || matches!(cpu(), (2000..=2200, 4812)));
    assert_eq!((ns.evictions().len(), ns.get("pod", pod.name()).restarts("app")), (0, 0));

    ns.patch("vpa", "web", json!({"spec": {"updatePolicy": {"updateMode": "Initial"}}}));
    let vpa = vpa_when(&ns, "web", "to go back to the histogram", |vpa| {
        vpa.annotation("podfit.io/histogram-targets").is_none()
    });
    assert!(vpa.condition("Adaptive")["reason"] == "NotInPlace" && vpa.target("app", "cpu") == Some(2406), "{vpa}");
}

#[test]
fn beside_the_built_in_hpa_controller_the_request_is_held_until_replicas_run_out() {
    let controllers = format!("{},horizontalpodautoscaling", Options::CONTROLLERS);
    let controller_manager_flags =
        &["--horizontal-pod-autoscaler-sync-period=1s", "--horizontal-pod-autoscaler-cpu-initialization-period=0s"];
    let cluster = Cluster::start(Options { controllers: &controllers, controller_manager_flags, ..Options::default() });
    let ns = cluster.namespace("both");
    let script = ns.script("web");
    script.started_ago(seconds(600)).usage("600m", "100Mi");
    ns.deploy("web", 2, "1", "200Mi");
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 60}}});
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 4, "metrics": [metric]});
    let hpa = ns.apply(json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec}));
    let cpu_only = json!({"containerPolicies": [{"containerName": "*", "controlledResources": ["cpu"]}]});
    ns.apply(merge(vpa("web", "InPlaceOrRecreate"), json!({"spec": {"resourcePolicy": cpu_only}})));
    let (_recommender, updater) = (ns.start("recommender", &[]), ns.start("updater", UPDATER));

    let rule = |vpa: &Value| vpa.condition("ScaledHorizontally")["reason"].text().to_owned();
    let vpa = vpa_when(&ns, "web", "to hold the request", |vpa| rule(vpa) == "RequestHeld");
    updater.wait_passes(2);
    assert_eq!((vpa.target("app", "cpu"), ns.pods("web").len(), ns.resizes().len()), (Some(1000), 2, 0));

    // Four pods at 1500m are six cores, which at 60% of 1 CPU would take ten.
    script.usage("1500m", "100Mi");
    ns.wait_pods("web", 4, "large enough", |pod| pod.request("app", "cpu") >= Some(2500));
    let utilization =
        || ns.get("hpa", "web")["status"]["currentMetrics"][0]["resource"]["current"]["averageUtilization"].as_i64();
    wait("the HPA to be back under its target", || utilization().is_some_and(|percent| percent < 60));
    assert_eq!(rule(&ns.get("vpa", "web")), "PressingOnMaxReplicas");
    assert_eq!(ns.get("hpa", "web")["spec"], hpa["spec"]);
}
