//! Programs that fail when they are too small, with no OOM kill.

use testbed::*;

use super::workload;

/// Two replicas that run a shell script, with a VPA whose status the test writes.
fn deploy(ns: &Namespace, [cpu, memory]: [&str; 2], script: &str, container: Value) -> Vec<Value> {
    let mut deployment = workload("app", 2, cpu, memory, "sh -c");
    let app = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    *app = merge(app.take(), merge(container, json!({"args": [script]})));
    let pods = ns.roll_out(deployment);
    ns.apply(merge(vpa("app", "InPlaceOrRecreate"), json!({"spec": {"recommenders": [{"name": "the-test"}]}})));
    pods
}

fn wait_healthy(ns: &Namespace, what: &str, check: impl Fn(&Value) -> bool) -> Vec<Value> {
    wait_up_to(seconds(240), what, || {
        Some(ns.pods("app")).filter(|pods| pods.len() == 2 && pods.iter().all(|pod| pod.is("Ready") && check(pod)))
    })
}

pub fn a_start_that_starves_is_rolled_back(cluster: &Cluster) {
    let ns = cluster.namespace("starved");
    // It needs one second of CPU to start, and has ten. That is enough at 150m, and too little at 75m.
    let script = "while read -r stat </proc/self/stat; set -- $stat; [ $((${14} + ${15})) -lt 100 ]; do :; done; \
        exec /busybox httpd -f -p 8080";
    let probe = json!({"startupProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 10}});
    let template = sibling(&deploy(&ns, ["300m/300m", "32Mi/64Mi"], script, probe)[0]);
    ns.recommend("app", "25m", "32Mi");
    wait_healthy(&ns, "a lower limit", |pod| pod.limit("app", "cpu") < Some(300));

    // An idle program shows nothing until it starts again.
    let mut starts = 0;
    while !ns.get("vpa", "app").is("RolledBack") {
        starts += 1;
        assert!(starts <= 2, "no start was starved");
        let new_limit = || ns.dry_run(&template).unwrap().limit("app", "cpu");
        wait_eq("a new pod's limit, one step below the last start", Some(300 >> starts), new_limit);
        let replaced = ns.pods("app").remove(0);
        ns.delete("pod", replaced.name());
        wait_healthy(&ns, "the replacement to start", |pod| pod.name() != replaced.name());
    }
    let pods = wait_healthy(&ns, "a limit that works", |pod| pod.limit("app", "cpu") >= Some(150));
    println!("start {starts} was starved, and the limit went back to {:?}m", pods[0].limit("app", "cpu"));
}

pub fn an_exit_below_a_limit_costs_one_pod_and_is_rolled_back(cluster: &Cluster) {
    let ns = cluster.namespace("exits");
    let script = "while read -r limit </sys/fs/cgroup/memory/memory.limit_in_bytes; [ $limit -gt 200000000 ]; do \
        /busybox sleep 1; done; exit 1";
    let before = deploy(&ns, ["100m", "256Mi/256Mi"], script, json!({}));
    ns.recommend("app", "100m", "32Mi");
    wait_up_to(seconds(120), "the rollback", || ns.get("vpa", "app").is("RolledBack"));
    let after = wait_healthy(&ns, "the old limit", |pod| pod.limit("app", "memory") == Some(256 * MI));
    let is_untouched = |pod: &Value| pod.restarts("app") == 0 && before.iter().any(|old| old.uid() == pod.uid());
    assert_eq!(after.iter().filter(|pod| is_untouched(pod)).count(), 1);
    let is_kept = || ns.pods("app").iter().all(|pod| pod.limit("app", "memory") == Some(256 * MI));
    holds("the failed limit is not tried again", seconds(15), is_kept);
}

pub fn a_raised_template_is_believed(cluster: &Cluster) {
    let ns = cluster.namespace("raised");
    deploy(&ns, ["20m/40m", "64Mi/64Mi"], "exec /busybox sleep 3600", json!({}));
    ns.recommend("app", "20m", "32Mi");
    wait_healthy(&ns, "the target", |pod| pod.request("app", "memory") == Some(32 * MI));

    ns.apply(workload("app", 2, "20m/40m", "192Mi/192Mi", "dd if=/dev/zero of=/dev/null bs=120M"));
    let pods = wait_healthy(&ns, "the new release", |pod| pod.limit("app", "memory") == Some(192 * MI));
    let runs = || pods.iter().all(|pod| ns.get("pod", pod.name()).restarts("app") == 0);
    holds("the new release runs", seconds(15), runs);
}
