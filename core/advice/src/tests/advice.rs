//! Policies, flags and annotations, and when a status is worth writing.

use podfit_api::Resource::{Cpu, Memory};
use podfit_model::{DAY, HOUR};

use super::*;

fn two_containers() -> Value {
    json!({"containers": [container("app", ["1", "1Gi"]), container("proxy", ["100m", "64Mi"])]})
}

#[test]
fn min_and_max_allowed_bound_all_but_the_uncapped_target() {
    let policy = json!([{"containerName": "*", "minAllowed": {"cpu": "700m"}, "maxAllowed": {"memory": "1Gi"}}]);
    let flags = "--container-recommendation-max-allowed-cpu=2 --container-recommendation-max-allowed-memory=100Mi";
    let mut scene = Scene::with_policy(flags, policy);
    scene.run(MINUTE, 500, GI);
    let expected = json!({
        "containerName": "app",
        "lowerBound": {"cpu": "700m", "memory": "250Mi"},
        "target": {"cpu": "700m", "memory": "1Gi"},
        "upperBound": {"cpu": "2", "memory": "1Gi"},
        "uncappedTarget": {"cpu": "587m", "memory": "1238659775"},
    });
    assert_eq!(scene.entry("app"), expected);
}

#[test]
fn the_pod_minimum_is_shared_among_the_containers_that_are_not_off() {
    for (policy, app, proxy) in [
        (json!([]), json!({"cpu": "12m", "memory": "125Mi"}), json!({"cpu": "12m", "memory": "125Mi"})),
        (json!([{"containerName": "proxy", "mode": "Off"}]), json!({"cpu": "25m", "memory": "250Mi"}), Value::Null),
        (json!([{"containerName": "*", "controlledResources": ["cpu"]}]), json!({"cpu": "12m"}), json!({"cpu": "12m"})),
    ] {
        let mut scene = Scene::with_policy("", policy);
        scene.roll_out(1, two_containers());
        scene.run(MINUTE, 1, MI);
        assert_eq!((&scene.entry("app")["target"], &scene.entry("proxy")["target"]), (&app, &proxy));
    }
}

#[test]
fn flags_and_annotations_shape_the_target() {
    let whole_cores = json!({"vpa-post-processor.kubernetes.io/app_integerCPU": "true"});
    for (flags, annotations, cpu, memory) in [
        ("", whole_cores.clone(), "587m", "1238659775"),
        ("--cpu-integer-post-processor-enabled", whole_cores, "1", "1238659775"),
        ("--round-cpu-millicores=50 --round-memory-bytes=134217728", json!({}), "600m", "1280Mi"),
        ("--humanize-memory", json!({}), "587m", "1.16Gi"),
        ("", json!({"podfit.io/recommendation-margin-fraction": "0"}), "511m", "1077095457"),
    ] {
        let mut scene = Scene::new(flags, json!({"metadata": {"annotations": annotations}}));
        scene.run(MINUTE, 500, GI);
        assert_eq!(scene.entry("app")["target"], json!({"cpu": cpu, "memory": memory}), "{flags}");
    }
}

#[test]
fn a_percentile_or_half_life_for_one_vpa_changes_what_a_past_peak_counts_for() {
    for (annotations, target) in [
        (json!({}), 2406),
        (json!({"podfit.io/target-cpu-percentile": "0.5"}), 587),
        (json!({"podfit.io/cpu-histogram-decay-half-life": "10m"}), 587),
    ] {
        let mut scene = Scene::annotated(annotations);
        scene.run(20 * MINUTE, 2000, GI);
        scene.run(HOUR, 500, GI);
        assert_eq!(scene.target("app", Cpu), Some(target));
    }
}

#[test]
fn an_annotation_that_cannot_be_read_is_reported_and_the_flag_applies() {
    let mut scene = Scene::annotated(json!({"podfit.io/target-cpu-percentile": "95%"}));
    scene.run(MINUTE, 500, GI);
    scene.assert_condition("ConfigUnsupported", &["True", "target-cpu-percentile", "0.95"]);
    assert_eq!(scene.target("app", Cpu), Some(587));
}

#[test]
fn a_floor_by_nodes_ignores_one_node_more_or_less() {
    let mut scene = Scene::annotated(json!({"podfit.io/memory-by-nodes": "1Gi + 100Mi"}));
    for (nodes, counted) in [(10, 10), (11, 10), (9, 10), (12, 12), (3, 3)] {
        (0..20).for_each(|node| drop(scene.world.remove(Kind::Node, "", &node.to_string())));
        (0..nodes).for_each(|node| scene.apply(Kind::Node, json!({"metadata": {"name": node.to_string()}})));
        scene.run(MINUTE, 500, 100 * MI);
        assert_eq!(scene.target("app", Memory), Some(GI + counted * 100 * MI), "{nodes} nodes");
        assert_eq!(scene.entry("app")["lowerBound"]["memory"], scene.entry("app")["target"]["memory"]);
    }
}

#[test]
fn steady_usage_costs_a_few_writes_a_day_and_a_bound_that_passes_a_request_is_written_at_once() {
    let mut scene = Scene::new("", json!({}));
    scene.run(DAY, 500, GI);
    let (first_day, request) = (scene.writes, Cpu.amount(1000));
    let upper = |scene: &Scene| scene.vpa.recommendations()[0].upper_bound.get(Cpu).unwrap();
    for _ in 0..1440 {
        let advice = scene.pass(MINUTE, Some((500, GI)));
        assert_eq!(upper(&scene) < request, advice.recommendations[0].upper_bound.get(Cpu).unwrap() < request);
    }
    assert!(upper(&scene) < request && scene.writes - first_day <= 6, "{} writes", scene.writes - first_day);
}

#[test]
fn of_two_vpas_on_one_pod_the_younger_is_told() {
    let mut scene = Scene::new("", json!({}));
    for (created, expected) in [("2026-02-01T00:00:00Z", "absent"), ("2025-01-01T00:00:00Z", "The VPA other covers")] {
        let spec = json!({"targetRef": {"kind": "Deployment", "name": "web"}});
        scene.apply(Kind::Vpa, json!({"metadata": {"name": "other", "creationTimestamp": created}, "spec": spec}));
        scene.run(MINUTE, 500, GI);
        scene.assert_condition("Overlapping", &[expected]);
    }
}

#[test]
fn the_adaptive_model_follows_load_and_records_the_histograms_target_beside_it() {
    let mut scene = Scene::annotated(json!({"podfit.io/model": "adaptive"}));
    scene.run(HOUR, 2000, GI);
    scene.run(3 * HOUR, 200, GI);
    let advice = scene.pass(MINUTE, Some((200, GI)));
    assert!(scene.target("app", Cpu).unwrap() < 450);
    assert_eq!(scene.entry("app")["lowerBound"]["cpu"], scene.entry("app")["upperBound"]["cpu"]);
    assert_eq!(advice.baselines.get("app", Cpu), Some(Cpu.amount(2406)));
    assert_eq!(scene.target("app", Memory), Some(1202 * MI));
    assert!(
        scene.vpa.recommendations()[0].upper_bound.get(Memory) > Some(Memory.amount(4 * GI)),
        "it is not a day old"
    );
    scene.assert_condition("Adaptive", &["True"]);

    scene.pass(HOUR, None);
    scene.assert_condition("Adaptive", &["False NoRecentUsage"]);
    assert_eq!(scene.target("app", Cpu), Some(2406));
}

#[test]
fn the_histogram_applies_where_a_resize_is_not_free() {
    let (both, restart) =
        (json!({"cpu": "1", "memory": "1Gi"}), json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]));
    for (mode, app, reason) in [
        ("Recreate", json!({"name": "app"}), "NotInPlace"),
        ("InPlace", json!({"name": "app", "resources": {"requests": both, "limits": both}}), "Guaranteed"),
        ("InPlace", json!({"name": "app", "resources": {"requests": both}, "resizePolicy": restart}), "ResizeRestarts"),
    ] {
        let mut scene = Scene::new("--model=adaptive", json!({"spec": {"updatePolicy": {"updateMode": mode}}}));
        scene.roll_out(1, json!({"containers": [app]}));
        assert_eq!(scene.pass(MINUTE, Some((500, GI))).baselines.annotation(), None);
        assert_eq!(scene.target("app", Cpu), Some(587));
        scene.assert_condition("Adaptive", &["False", reason]);
    }
}

#[test]
fn the_histogram_applies_to_pods_that_cannot_be_resized() {
    for (field, value) in [("os", json!({"name": "windows"})), ("resources", json!({"limits": {"cpu": "4"}}))] {
        let mut scene = Scene::annotated(json!({"podfit.io/model": "adaptive"}));
        scene.roll_out(1, json!({"containers": [{"name": "app"}], field: value}));
        scene.pass(MINUTE, Some((500, GI)));
        assert_eq!(scene.target("app", Cpu), Some(587));
        scene.assert_condition("Adaptive", &["False", "CannotResize"]);
    }
}

#[test]
fn an_adaptive_resize_keeps_the_histograms_cpu_limit_and_restarts_nothing() {
    let mut scene = Scene::annotated(json!({"podfit.io/model": "adaptive"}));
    let app = json!({
        "name": "app",
        "resources": {"requests": {"cpu": "1", "memory": "1200Mi"}, "limits": {"cpu": "2"}},
        "resizePolicy": [{"resourceName": "memory", "restartPolicy": "RestartContainer"}],
    });
    scene.run_pods(1, |_| running(&app));
    scene.run(HOUR, 2000, GI);
    scene.run(3 * HOUR, 200, GI);

    let [(_, resources)] = &scene.plan()[..] else { panic!("one resize") };
    assert_eq!(Some(Cpu.whole(resources.request(Cpu))), scene.target("app", Cpu));
    assert_eq!(resources.limit(Cpu), Some(Cpu.amount(2 * 2406)));
    assert_eq!(resources.request(Memory), Memory.amount(1200 * MI));
}

#[test]
fn a_pod_that_the_adaptive_model_made_small_is_not_evicted_when_it_cannot_grow_back() {
    for (annotations, evicted) in
        [(json!({"podfit.io/original-resources": r#"{"app": {}}"#}), false), (json!({}), true)]
    {
        let mut scene = Scene::annotated(json!({"podfit.io/model": "adaptive"}));
        scene.apply(
            Kind::Node,
            json!({"metadata": {"name": "spare"}, "status": {
                "allocatable": {"cpu": "8", "memory": "8Gi", "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            }}),
        );
        scene.run(HOUR, 2000, GI);
        let mut pod = running(&container("app", ["200m", "1202Mi"]));
        pod["metadata"]["annotations"] = annotations;
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = scene.entry("app")["target"]["cpu"].clone();
        pod["status"]["conditions"] = json!([
            {"type": "Ready", "status": "True"},
            {"type": "PodResizePending", "status": "True", "reason": "Infeasible"},
        ]);
        scene.run_pods(2, |_| pod.clone());
        let steps = scene.steps();
        assert_eq!(steps.iter().any(|(_, step)| matches!(step, Step::Evict { .. })), evicted, "{:?}", steps[0].1);
    }
}
