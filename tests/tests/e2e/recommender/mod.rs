//! The recommender against a real API server.

mod checkpoints;
mod kills;
mod loops;
mod models;
mod onboarding;
mod ownership;
mod prometheus;
mod sources;

use serde_json::{Value, json};
use testbed::*;

/// What steady use of 500m and 1Gi gives.
const STEADY: (i64, i64) = (587, 1_238_659_775);

/// Waits until a VPA passes `check`, and returns it.
#[track_caller]
fn vpa_when(ns: &Namespace, name: &str, what: &str, check: impl Fn(&Value) -> bool) -> Value {
    wait(&format!("the VPA {name} {what}"), || Some(ns.get("vpa", name)).filter(&check))
}

fn targets(vpa: &Value) -> Option<(i64, i64)> {
    vpa.target("app", "cpu").zip(vpa.target("app", "memory"))
}

#[track_caller]
fn wait_targets(ns: &Namespace, name: &str, expected: (i64, i64)) -> Value {
    vpa_when(ns, name, &format!("to have the targets {expected:?}"), |vpa| targets(vpa) == Some(expected))
}

/// Two pods at 500m and 1Gi, with a VPA.
fn steady_workload(ns: &Namespace, name: &str) {
    ns.script(name).usage("500m", "1Gi");
    ns.deploy(name, 2, "100m", "200Mi");
    ns.vpa(name, "Off");
}

fn vpa_for(name: &str, api_version: &str, kind: &str) -> Value {
    merge(vpa(name, "Off"), json!({"spec": {"targetRef": {"apiVersion": api_version, "kind": kind}}}))
}

/// A CronJob that never fires, and one of its Jobs.
fn run_cron_job(ns: &Namespace, name: &str, memory: &str) -> String {
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [container("app", "100m", memory)]}});
    let job = json!({"backoffLimit": 0, "template": pod});
    let spec = json!({"schedule": "0 0 1 * *", "suspend": true, "jobTemplate": {"spec": job}});
    let cron_job =
        ns.apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": name}, "spec": spec}));
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": cron_job.uid(), "controller": true});
    let metadata = json!({"name": format!("{name}-29000000"), "ownerReferences": [owner]});
    ns.apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job})).name().into()
}

#[test]
fn steady_usage_gives_upstreams_figures_within_the_policy() {
    let ns = Namespace::new("steady");
    let recommender = ns.start("recommender", &["--stderrthreshold=info", "--memory-saver=True", "--v=4"]);
    ns.script("web").usage("500m", "1Gi");
    ns.roll_out(deployment("web", 2, &[container("app", "100m", "200Mi"), container("proxy", "10m", "32Mi")]));
    ns.vpa("web", "Off");

    let vpa = wait_targets(&ns, "web", STEADY);
    assert_eq!(vpa.recommendation("app")["target"], json!({"cpu": "587m", "memory": "1238659775"}));
    assert!(vpa.is("RecommendationProvided") && vpa.is("LowConfidence"));
    assert!(ns.cluster.kubectl(&["get", "vpa", "--namespace", &ns.name]).contains("587m"));
    let of_app = [("vpa_name", "web"), ("container", "app"), ("resource", "cpu")];
    assert_eq!(recommender.metric("podfit_recommendation_target", &of_app), 0.587);
    assert_eq!(recommender.metric("podfit_container_request", &of_app), 0.1);
    assert_eq!(recommender.metric("vpa_recommender_vpa_objects_count", &[("has_recommendation", "true")]), 1.0);
    assert!(recommender.metric("vpa_recommender_metric_server_responses", &[("is_error", "false")]) > 0.0);
    assert!(recommender.log().contains("--memory-saver means nothing"));

    let policies = json!([
        {"containerName": "proxy", "mode": "Off"},
        {"containerName": "*", "minAllowed": {"cpu": "1"}, "maxAllowed": {"memory": "1Gi"}},
    ]);
    let edited = ns.patch("vpa", "web", json!({"spec": {"resourcePolicy": {"containerPolicies": policies}}}));
    let vpa = wait_targets(&ns, "web", (1000, GI));
    assert_eq!(vpa.recommendation("app")["uncappedTarget"]["cpu"], "587m");
    assert!(vpa.recommendation("proxy").is_null());
    assert_eq!(vpa["status"]["observedGeneration"], edited["metadata"]["generation"]);
}

#[test]
fn a_cron_job_gets_a_recommendation_and_keeps_it_between_runs() {
    let ns = Namespace::new("cron");
    let recommender = ns.start("recommender", &[]);
    let job = run_cron_job(&ns, "report", "200Mi");
    ns.apply(vpa_for("report", "batch/v1", "CronJob"));
    let vpa = vpa_when(&ns, "report", "to say why it has nothing", |vpa| {
        vpa.condition("RecommendationProvided")["reason"] == "NoSamples"
    });
    assert_eq!(targets(&vpa), None);

    ns.script("report").usage("500m", "1Gi");
    wait_targets(&ns, "report", STEADY);
    ns.cluster.kubectl(&["delete", "job", &job, "--namespace", &ns.name]);
    vpa_when(&ns, "report", "to have no pods", |vpa| vpa.is("NoPodsMatched"));
    recommender.wait_passes(1);
    assert_eq!(targets(&ns.get("vpa", "report")), Some(STEADY));
}

#[test]
fn a_recommender_serves_only_the_vpas_that_name_it() {
    let ns = Namespace::new("named");
    for name in ["default", "frugal", "unknown"] {
        ns.script(name).usage("500m", "1Gi");
        ns.deploy(name, 1, "100m", "200Mi");
        ns.apply(merge(vpa(name, "Off"), json!({"spec": {"recommenders": [{"name": name}]}})));
    }
    let default = ns.start("recommender", &[]);
    let _frugal = ns.start("recommender", &["--recommender-name=frugal", "--recommendation-margin-fraction=0"]);
    wait_targets(&ns, "default", STEADY);
    wait_targets(&ns, "frugal", (511, 1_077_095_457));
    default.wait_passes(1);
    assert!(ns.get("vpa", "unknown")["status"].is_null());
}

#[test]
fn a_dry_run_reports_its_recommendations_and_writes_nothing() {
    let ns = Namespace::new("trial");
    steady_workload(&ns, "web");
    let mut recommender = ns.start("recommender", &["--dry-run", "--leader-elect"]);
    recommender.wait_log("would recommend cpu 587m and memory 1238659775 for app");
    assert_eq!(recommender.metric("podfit_recommendation_target", &[("resource", "cpu")]), 0.587);
    ns.script("web").oom_kill();
    recommender.wait_log("was killed");
    assert!(recommender.terminate().success());
    assert!(ns.get("vpa", "web")["status"].is_null());
    assert!(!ns.calls().iter().any(Call::wrote), "{:?}", ns.calls());
}
