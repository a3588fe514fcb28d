//! Sizes that nodes, quotas, LimitRanges and pod validation allow.

use podfit_api::Resource::{self, Cpu, Memory};
use podfit_api::slim::Pod;
use serde_json::{Value, json};

use super::scene::*;
use crate::plan::{Reason, Step};
use crate::size::Cap;
use crate::{admit, policy_conflicts};

fn limit_range(scene: &mut Scene, item: Value) {
    scene.put("LimitRange", "range", json!({ "spec": { "limits": [item] } }));
}

/// What the containers `a`, `b`, … with these figures for one resource get at admission.
fn admit_pod(scene: &mut Scene, resource: Resource, figures: &[&str], spec: Value) -> Vec<String> {
    let block = |text| if resource == Cpu { resources(text, "") } else { resources("", text) };
    let containers: Vec<_> =
        figures.iter().zip('a'..).map(|(text, name)| json!({ "name": name, "resources": block(text) })).collect();
    let mut json = json!({ "spec": { "containers": containers } });
    merge(&mut json["spec"], spec);
    let (mut pod, vpa): (Pod, _) = (serde_json::from_value(json).unwrap(), scene.observe());
    for (index, resources) in admit(&scene.world, &vpa, &pod, &scene.settings, scene.now).resources {
        pod.containers[index].spec = resources;
    }
    pod.containers.iter().map(|container| container.spec.readable(resource)).collect()
}

#[test]
fn limits_keep_their_proportion_and_upstreams_annotations_are_written() {
    let mut scene = Scene::new("Initial", 0, "100m/300m", "100Mi");
    scene.policy(json!({ "maxAllowed": { "cpu": "250m" } }));
    scene.recommend("400m", "1238659775");
    let pod = scene.admitted();
    assert_eq!(pod.spec, resources("250m/750m", "1238659775"));
    let summary =
        "Pod resources updated by web: container 0: cpu capped to maxAllowed, cpu request, memory request, cpu limit";
    assert_eq!(
        (pod.annotations["vpaUpdates"].as_str(), pod.annotations["vpaObservedContainers"].as_str()),
        (summary, "app")
    );
}

#[test]
fn containers_share_the_largest_node_less_its_daemon_sets() {
    let mut scene = Scene::new("Recreate", 0, "", "");
    scene.recommend_each(&[("a", "1", "6Gi"), ("b", "1", "3Gi")]);
    let sized = |scene: &mut Scene, template: &[&str]| admit_pod(scene, Memory, template, json!({}));
    assert_eq!(sized(&mut scene, &["1Gi", "1Gi"]), ["6Gi", "3Gi"], "with no node there is no ceiling");

    scene.add_node("small", "8", "4Gi");
    scene.add_node("large", "8", "8Gi");
    scene.put(
        "Node",
        "barred",
        json!({ "spec": { "unschedulable": true }, "status": { "allocatable": { "memory": "1Ti" } } }),
    );
    let owners = json!([{ "kind": "DaemonSet", "name": "agent", "controller": true }]);
    let spec = json!({ "nodeName": "large", "containers": [{ "resources": resources("", "1Gi") }] });
    scene.put("Pod", "agent", json!({ "metadata": { "ownerReferences": owners }, "spec": spec }));
    assert_eq!(sized(&mut scene, &["1Gi", "1Gi"]), ["4778Mi", "2389Mi"]);
    assert_eq!(sized(&mut scene, &["5Gi", "3Gi"]), ["5Gi", "3Gi"], "it never cuts below the template");
    scene.settings.largest_node_memory = Some(amount("64Gi"));
    assert_eq!(sized(&mut scene, &["1Gi", "1Gi"]), ["6Gi", "3Gi"]);
}

#[test]
fn a_quota_is_shared_over_replicas_and_surge_and_shrinks_nothing() {
    let mut scene = Scene::new("Recreate", 3, "1", "1Gi");
    scene.quota = Some(amount("5Gi"));
    scene.recommend("1", "2560Mi");
    assert_eq!(scene.run(8).capped.unwrap().0, Cap::Quota);
    assert_eq!((scene.sizes(Memory), scene.evictions), (vec!["1280Mi".to_owned(); 3], 3));

    scene.quota = Some(amount("3900Mi"));
    scene.pass(HOUR * 24);
    scene.run(3);
    assert_eq!((scene.evictions, scene.admitted().spec.readable(Memory)), (3, "1Gi".into()));
}

fn quota_with(scene: &mut Scene, hard: &str, used: &str) {
    let status = json!({ "hard": { "requests.memory": hard }, "used": { "requests.memory": used } });
    scene.put("ResourceQuota", "team", json!({ "status": status }));
}

#[test]
fn a_new_pod_gets_what_is_free_or_its_share_if_it_must_wait_for_room_anyway() {
    let mut scene = Scene::new("Recreate", 3, "1", "1Gi");
    scene.recommend("1", "2560Mi");
    for (used, size) in [("3Gi", "1280Mi"), ("4000Mi", "1120Mi"), ("4Gi", "1Gi"), ("4864Mi", "1280Mi")] {
        quota_with(&mut scene, "5Gi", used);
        assert_eq!(scene.admitted().spec.readable(Memory), size, "with {used} used");
    }
}

#[test]
fn a_quota_whose_status_lacks_a_pod_has_no_more_room_for_that() {
    let mut scene = Scene::new("Recreate", 3, "1", "1Gi");
    scene.recommend("1", "2560Mi");
    scene.pods.iter_mut().for_each(|pod| pod.spec = resources("1", "1300Mi"));
    quota_with(&mut scene, "5Gi", "2600Mi");
    assert_eq!(scene.admitted().spec.readable(Memory), "1220Mi");
}

#[test]
fn a_pod_is_not_evicted_if_its_replacement_would_start_small_beside_it() {
    let mut scene = Scene::new("Recreate", 3, "1", "1Gi");
    scene.recommend("1", "2560Mi");
    quota_with(&mut scene, "5Gi", "4Gi");
    assert_eq!((scene.act().capped.unwrap().0, scene.evictions), (Cap::Quota, 0));
    // Now the replacement cannot start until the old pod has made room.
    quota_with(&mut scene, "5Gi", "4864Mi");
    scene.act();
    assert_eq!(scene.evictions, 1);
}

#[test]
fn a_quota_on_limits_counts_too() {
    let mut scene = Scene::new("Recreate", 3, "1", "1Gi/2Gi");
    scene.put(
        "ResourceQuota",
        "team",
        json!({ "status": { "hard": { "limits.memory": "10Gi" }, "used": { "limits.memory": "6Gi" } } }),
    );
    scene.recommend("1", "4Gi");
    assert_eq!(scene.admitted().spec.readable(Memory), "1280Mi/2560Mi");
}

#[test]
fn a_fixed_limit_holds_the_request_up_to_the_allowed_ratio() {
    let mut scene = Scene::new("Recreate", 0, "1", "1Gi/2Gi");
    limit_range(&mut scene, json!({ "type": "Container", "maxLimitRequestRatio": { "memory": "4" } }));
    scene.policy(json!({ "controlledValues": "RequestsOnly" }));
    scene.recommend("1", "256Mi");
    assert_eq!(scene.admitted().spec.readable(Memory), "512Mi/2Gi");
}

#[test]
fn the_ratio_gives_way_to_min_allowed_and_the_range_only_to_a_policy_outside_it() {
    for kind in ["Container", "Pod"] {
        let mut scene = Scene::new("Recreate", 2, "1", "256Mi/512Mi");
        limit_range(&mut scene, json!({ "type": kind, "max": { "memory": "1Gi" } }));
        scene.recommend("1", "900Mi");
        assert_eq!(scene.admitted().spec.readable(Memory), "512Mi/1Gi");
        scene.policy(json!({ "minAllowed": { "memory": "768Mi" } }));
        assert_eq!(scene.admitted().spec.readable(Memory), "768Mi/1Gi");

        scene.policy(json!({ "minAllowed": { "memory": "2Gi" } }));
        assert_eq!(scene.admitted().spec.request(Memory), amount("2Gi"));
        let plan = scene.run(2);
        assert_eq!((reason(&plan), scene.evictions), (Some(Reason::ReplacementRefused), 0));
        assert_eq!(plan.capped.unwrap().0, Cap::PolicyOutsideLimitRange);
        let vpa = scene.observe();
        assert_eq!(policy_conflicts(scene.world.space("ns"), &vpa).len(), 1);
    }
}

#[test]
fn a_resize_keeps_the_qos_class_and_a_change_of_class_goes_by_eviction() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "500m/1", "512Mi/1Gi");
    scene.policy(json!({ "controlledValues": "RequestsOnly" }));
    scene.recommend("2", "2Gi");
    scene.run(2);
    scene.pass(HOUR * 24);
    scene.run(2);
    assert_eq!((scene.pods[0].spec, scene.resizes, scene.evictions), (resources("999m/1", "1Gi/1Gi"), 2, 0));

    let mut scene = Scene::new("InPlaceOrRecreate", 2, "1/1", "1Gi/1Gi");
    scene.policy(json!({ "controlledValues": "RequestsOnly" }));
    scene.recommend("200m", "1Gi");
    assert!(matches!(scene.plan().steps[0].1, Step::Evict { fallback: true, .. }));
}

#[test]
fn annotations_cap_or_keep_a_limit_and_the_ratio_does_not_drift() {
    let mut scene = Scene::new("InPlace", 1, "1", "100Mi/2Gi");
    scene.pods[0].usage = Some(amount("10Mi"));
    scene.recommend("1", "1000Mi");
    assert_eq!(scene.admitted().spec.readable(Memory), "1000Mi/20Gi");
    scene.annotate("max-memory-limit", "4Gi");
    for (target, keep, size) in
        [("1000Mi", "false", "1000Mi/4Gi"), ("50Mi", "false", "50Mi/1Gi"), ("25Mi", "true", "25Mi/2Gi")]
    {
        scene.annotate("keep-limits", keep);
        scene.recommend("1", target);
        scene.run(2);
        assert_eq!(scene.sizes(Memory), [size]);
    }
}

#[test]
fn sized_containers_share_what_the_others_leave_of_a_pods_allowance() {
    let mut scene = Scene::new("Recreate", 0, "", "");
    scene.recommend_each(&[("a", "2", "1Mi"), ("b", "1", "1Mi")]);
    let own = json!({ "resources": { "requests": { "cpu": "1" } } });
    assert_eq!(admit_pod(&mut scene, Cpu, &["100m", "100m", "400m"], own), ["400m", "200m", "400m"]);
    limit_range(&mut scene, json!({ "type": "Pod", "max": { "cpu": "2" } }));
    let figures = ["100m/200m", "100m/200m", "400m/800m"];
    assert_eq!(admit_pod(&mut scene, Cpu, &figures, json!({})), ["400m/800m", "200m/400m", "400m/800m"]);
    limit_range(&mut scene, json!({ "type": "Pod", "min": { "cpu": "6400m" } }));
    assert_eq!(admit_pod(&mut scene, Cpu, &["4", "4", "400m"], json!({})), ["4", "2", "400m"]);
}

#[test]
fn a_native_sidecar_is_sized_and_an_init_container_is_not() {
    let mut scene = Scene::new("Recreate", 0, "", "");
    scene.recommend_each(&[("proxy", "300m", "1Mi"), ("setup", "300m", "1Mi")]);
    let inits = json!({ "initContainers": [{ "name": "proxy", "restartPolicy": "Always" }, { "name": "setup" }] });
    assert_eq!(admit_pod(&mut scene, Cpu, &["100m"], inits), ["100m", "300m", "none"]);
}

#[test]
fn a_boost_passes_max_allowed_but_no_limit_range_and_can_always_end() {
    let mut scene = Scene::new("Recreate", 0, "100m/200m", "100Mi/100Mi");
    scene.vpa["spec"]["startupBoost"] = json!({ "cpu": { "type": "Quantity", "quantity": "1" } });
    scene.recommend("400m", "100Mi");
    let boosted = |scene: &mut Scene| scene.admitted().spec.readable(Cpu);
    scene.policy(json!({ "maxAllowed": { "cpu": "150m" } }));
    assert_eq!(boosted(&mut scene), "1150m/2300m");
    scene.settings.max_cpu_boost = Some(amount("800m"));
    assert_eq!(boosted(&mut scene), "800m/1600m");
    limit_range(&mut scene, json!({ "type": "Container", "max": { "cpu": "1" } }));
    assert_eq!(boosted(&mut scene), "800m/1");
    scene.policy(json!({ "maxAllowed": { "cpu": "150m" }, "controlledValues": "RequestsOnly" }));
    assert_eq!(boosted(&mut scene), "199m/200m");
    scene.container_extras =
        json!({ "resizePolicy": [{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }] });
    assert_eq!(boosted(&mut scene), "150m/200m");
}

#[test]
fn sizing_a_sized_pod_changes_nothing_though_its_class_has_changed() {
    let mut scene = Scene::new("Recreate", 0, "", "");
    scene.vpa["spec"]["resourcePolicy"] =
        json!({ "containerPolicies": [{ "containerName": "a", "controlledValues": "RequestsOnly" }] });
    scene.recommend_each(&[("a", "100m", "1Gi"), ("b", "1", "50Mi")]);
    scene.low_confidence(true);
    let (vpa, guaranteed) = (scene.observe(), resources("1/1", "1Gi/1Gi"));
    let containers = ["a", "b"].map(|name| json!({ "name": name, "resources": guaranteed }));
    let mut pod: Pod = serde_json::from_value(json!({ "spec": { "containers": containers } })).unwrap();
    let first = admit(&scene.world, &vpa, &pod, &scene.settings, scene.now);
    for &(index, resources) in &first.resources {
        (pod.containers[index].spec, pod.containers[index].recorded_original) = (resources, Some(guaranteed.into()));
    }
    assert_eq!(admit(&scene.world, &vpa, &pod, &scene.settings, scene.now).resources, first.resources);
}
