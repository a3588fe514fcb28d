//! History across restarts, failovers and migration.

use super::*;

pub const KIND: &str = "vpacheckpoint";

pub fn checkpoint(name: &str, vpa: &str, container: &str, status: Value) -> Value {
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscalerCheckpoint",
        "metadata": {"name": name},
        "spec": {"vpaObjectName": vpa, "containerName": container},
        "status": status,
    })
}

/// Leaves a peak of 3Gi in the open memory window, with usage back at 600Mi, and returns the target.
fn pass_a_peak(ns: &Namespace, recommender: &Component) -> i64 {
    ns.script("web").usage("500m", "3Gi");
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "Off");
    let vpa = vpa_when(ns, "web", "to cover the peak", |vpa| vpa.target("app", "memory") > Some(3 * GI));
    ns.script("web").usage("500m", "600Mi");
    recommender.wait_passes(1);
    vpa.target("app", "memory").unwrap()
}

#[test]
fn a_memory_peak_survives_sigkill_in_the_store_alone() {
    let ns = Namespace::new("peak");
    let mut recommender = ns.start("recommender", &[]);
    let target = pass_a_peak(&ns, &recommender);
    wait("a checkpoint", || ns.try_get(KIND, "web-app"));
    recommender.kill();
    ns.delete(KIND, "web-app");
    ns.patch("vpa", "web/status", json!({"status": {"recommendation": null}}));

    recommender.restart();
    wait_targets(&ns, "web", (587, target));
}

#[test]
fn a_restart_on_an_empty_volume_counts_on_and_never_widens_the_bounds() {
    let ns = Namespace::new("restart");
    let mut first = ns.start("recommender", &[]);
    let target = pass_a_peak(&ns, &first);
    first.wait_passes(2);
    assert!(first.terminate().success());
    let upper = || ns.get("vpa", "web").recommendation("app")["upperBound"].amount("cpu").unwrap();
    let (upper_before, before) = (upper(), ns.get(KIND, "web-app")["status"].clone());
    assert!(before["version"] == "v3" && before["totalSamplesCount"].as_i64() >= Some(3), "{before}");

    let mut second = ns.start("recommender", &[]);
    second.wait_passes(1);
    assert!(second.terminate().success());
    let after = ns.get(KIND, "web-app")["status"].clone();
    assert_eq!(after["firstSampleStart"], before["firstSampleStart"]);
    assert!(after["totalSamplesCount"].as_i64() > before["totalSamplesCount"].as_i64());
    assert!(upper() <= upper_before);
    assert_eq!(targets(&ns.get("vpa", "web")), Some((587, target)));
}

#[test]
fn upstreams_checkpoint_is_imported_whatever_its_name() {
    let ns = Namespace::new("import");
    let _recommender = ns.start("recommender", &[]);
    let fixture = std::fs::read_to_string(repository().join("core/model/fixtures/upstream.json")).unwrap();
    let fixture: Value = serde_json::from_str(&fixture).unwrap();
    let case = fixture["cases"].find("name", "lcg-noise");
    ns.apply(checkpoint("renamed", "web", "app", case["checkpoints"]["app"].clone()));
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "Off");

    let vpa = vpa_when(&ns, "web", "to have a recommendation", |vpa| vpa.is("RecommendationProvided"));
    for figure in ["lowerBound", "target", "upperBound"] {
        let (found, expected) = (&vpa.recommendation("app")[figure], &case["expected_after_restore"]["app"][figure]);
        assert_eq!(found.amount("cpu"), expected["cpu_millicores"].as_i64());
        assert_eq!(found.amount("memory"), expected["memory_bytes"].as_i64());
    }
}

#[test]
fn only_orphans_are_deleted_and_names_that_collide_are_kept_apart() {
    let ns = Namespace::new("orphans");
    ns.apply(merge(vpa("theirs", "Off"), json!({"spec": {"recommenders": [{"name": "other"}]}})));
    // Its name is the one that the container `app` of `web-eu` would get.
    ns.apply(checkpoint("web-eu-app", "theirs", "app", json!({"version": "v3", "totalSamplesCount": 7})));
    ns.apply(checkpoint("gone-app", "gone", "app", json!({"version": "v3"})));
    steady_workload(&ns, "web-eu");
    let _recommender = ns.start("recommender", &["--checkpoints-gc-interval=1s"]);

    let owners = || Vec::from_iter(ns.list(KIND).iter().map(|saved| saved["spec"]["vpaObjectName"].text().to_owned()));
    wait_eq("the checkpoints' VPAs", ["theirs", "web-eu"], owners);
    assert_eq!(ns.get(KIND, "web-eu-app")["status"]["totalSamplesCount"], 7);
    ns.delete("vpa", "web-eu");
    wait_eq("the checkpoints' VPAs", ["theirs"], owners);
}

#[test]
fn a_standby_with_an_empty_volume_takes_over_with_no_lower_target() {
    let ns = Namespace::new("failover");
    let flags = [
        "--leader-elect",
        "--leader-elect-resource-namespace=podfit",
        "--leader-elect-lease-duration=5s",
        "--leader-elect-renew-deadline=4s",
        "--leader-elect-retry-period=500ms",
    ];
    let mut leader = ns.start("recommender", &flags);
    let target = pass_a_peak(&ns, &leader);
    wait("a checkpoint", || ns.try_get(KIND, "web-app"));
    let standby = ns.start("recommender", &flags);
    leader.wait_passes(1);
    assert_eq!(standby.metric("podfit_passes_total", &[]), 0.0);

    leader.kill();
    ns.script("web").usage("2", "600Mi");
    vpa_when(&ns, "web", "to follow CPU again", |vpa| {
        assert_eq!(vpa.target("app", "memory"), Some(target));
        vpa.target("app", "cpu") > Some(2000)
    });
}

#[test]
fn while_checkpoints_cannot_be_listed_nothing_is_written_or_deleted_and_readiness_says_why() {
    let cluster = Cluster::start(Options::default());
    let ns = cluster.namespace("forbidden");
    let mut role = cluster.get("clusterrole", "podfit-recommender");
    for rule in role["rules"].as_array_mut().unwrap() {
        if rule["resources"][0] == "verticalpodautoscalercheckpoints" {
            rule["verbs"] = json!(["get", "create", "patch", "delete"]);
        }
    }
    let rules = cluster.get("clusterrole", "podfit-recommender")["rules"].clone();
    cluster.patch("clusterrole", "podfit-recommender", json!({"rules": role["rules"]}));
    ns.apply(checkpoint("gone-app", "gone", "app", json!({"version": "v3"})));
    steady_workload(&ns, "web");

    let recommender = cluster.spawn_component("recommender", &["--checkpoints-gc-interval=1s"]);
    recommender.wait_log("no orphan is deleted");
    let (code, reason) = recommender.http("/readyz").unwrap();
    assert!(code == 503 && reason.contains("cannot list verticalpodautoscalercheckpoints"), "{reason}");
    assert!(!ns.calls().iter().any(Call::wrote));

    ns.delete("vpa", "web");
    wait("readiness with nothing to load", || recommender.is_ready());
    ns.vpa("web", "Off");
    wait("the next failed list", || !recommender.is_ready());

    cluster.patch("clusterrole", "podfit-recommender", json!({"rules": rules}));
    wait_targets(&ns, "web", STEADY);
    wait("readiness", || recommender.is_ready());
}
