//! OOM kills. The interval is an hour, so only the watch event can be what is answered.

use super::*;

const NO_PASSES: &[&str] = &["--recommender-interval=1h"];

fn lower_bound(vpa: &Value) -> Option<i64> {
    vpa.recommendation("app")["lowerBound"].amount("memory")
}

#[test]
fn a_kill_raises_memory_at_once_and_by_more_with_a_larger_ratio() {
    let ns = Namespace::new("bump");
    for (name, policy) in [("usual", json!([])), ("eager", json!([{"containerName": "*", "oomBumpUpRatio": "2"}]))] {
        ns.script(name).usage("100m", "850Mi");
        ns.deploy(name, 1, "100m", "1Gi/1Gi");
        ns.apply(merge(vpa(name, "Off"), json!({"spec": {"resourcePolicy": {"containerPolicies": policy}}})));
    }
    let mut recommender = ns.start("recommender", NO_PASSES);
    for (name, floor) in [("usual", 1229 * MI), ("eager", 2 * GI)] {
        let before = vpa_when(&ns, name, "to have a recommendation", |vpa| vpa.is("RecommendationProvided"));
        assert!(before.target("app", "memory") < Some(1100 * MI));
        ns.script(name).oom_kill();
        let vpa = vpa_when(&ns, name, "to report the kill", |vpa| vpa.is("OutOfMemory"));
        assert!(lower_bound(&vpa) == Some(floor) && vpa.target("app", "memory") >= Some(floor), "{vpa}");
    }
    wait_eq("events", 2, || ns.events("OOMKilled").len());

    // The pods still show their kills, which must not count again.
    assert!(recommender.terminate().success());
    let successor = ns.start("recommender", &[]);
    successor.wait_passes(1);
    assert_eq!(successor.metric("podfit_recommender_oom_kills_total", &[]), 0.0);
    assert_eq!(lower_bound(&ns.get("vpa", "usual")), Some(1229 * MI));
}

#[test]
fn a_job_that_dies_unsampled_while_the_recommender_is_down_is_bumped_for_its_next_run() {
    let ns = Namespace::new("job-kill");
    ns.script("report").usage("100m", "700Mi");
    run_cron_job(&ns, "report", "300Mi/300Mi");
    ns.apply(vpa_for("report", "batch/v1", "CronJob"));
    wait("the pod to fail", || ns.list("pods").iter().any(|pod| pod["status"]["phase"] == "Failed"));

    let _recommender = ns.start("recommender", NO_PASSES);
    let vpa = vpa_when(&ns, "report", "to report the kill", |vpa| vpa.is("OutOfMemory"));
    assert_eq!((lower_bound(&vpa), vpa.target("app", "cpu")), (Some(400 * MI), None));
}

#[test]
fn an_eviction_for_node_memory_bumps_from_the_usage_even_if_the_recommender_was_down() {
    let ns = Namespace::new("pressure");
    steady_workload(&ns, "web");
    let evict = |pod: usize, usage: &str| {
        let blame =
            json!({"offending_containers": "app", "offending_containers_usage": usage, "starved_resource": "memory"});
        ns.create(json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("evicted-{pod}"), "annotations": blame},
            "involvedObject": {"kind": "Pod", "namespace": ns.name, "name": ns.pods("web")[pod].name()},
            "reason": "Evicted",
        }));
    };
    evict(0, "2000Mi");
    let _recommender = ns.start("recommender", NO_PASSES);
    wait_eq("the floor", Some(2400 * MI), || lower_bound(&ns.get("vpa", "web")));
    evict(1, "3000Mi");
    wait_eq("the floor", Some(3600 * MI), || lower_bound(&ns.get("vpa", "web")));
}
