//! The simulated node answers as a real kubelet does. The other tests rest on this.

use testbed::*;

fn resize(ns: &Namespace, pod: &Value, cpu: &str, memory: &str) {
    let patch = json!({"spec": {"containers": [container("app", cpu, memory)]}});
    ns.call("STRATEGIC", &ns.path("pods", &format!("{}/resize", pod.name())), &patch).unwrap();
}

#[test]
fn scripted_usage_is_served_by_the_metrics_api() {
    let ns = Namespace::new("usage");
    ns.script("").usage("500m", "1Gi");
    let pods = ns.deploy("web", 1, "100m", "200Mi");
    ns.deploy("other", 1, "100m", "200Mi");

    let path = format!("{}?labelSelector=app%20in%20(web,db),!absent", ns.path("PodMetrics", ""));
    let list = ns.call("GET", &path, &Value::Null).unwrap();
    let [sample] = list["items"].items() else { panic!("not one sample: {list}") };
    let usage = &sample["containers"][0]["usage"];
    assert_eq!((sample.name(), usage.amount("cpu"), usage.amount("memory")), (pods[0].name(), Some(500), Some(GI)));
}

#[test]
fn a_resize_is_answered_by_the_room_on_the_node() {
    let ns = Namespace::new("room");
    ns.add_node("2", "4Gi");
    let pod = ns.deploy("web", 2, "500m", "200Mi").remove(0);
    let current = || ns.get("pod", pod.name());

    for (cpu, reason) in [("64", "Infeasible"), ("1800m", "Deferred")] {
        resize(&ns, &pod, cpu, "200Mi");
        wait_eq("the refusal", reason, || current().condition("PodResizePending")["reason"].clone());
        assert_eq!(current().running_request("app", "cpu"), Some(500));
    }
    resize(&ns, &pod, "1", "200Mi");
    wait_eq("the running request", Some(1000), || current().running_request("app", "cpu"));
    assert!(!current().is("PodResizePending"));
    assert_eq!(current().restarts("app"), 0);
}

#[test]
fn a_resize_does_not_cure_a_crash_loop_but_a_new_pod_does() {
    let ns = Namespace::new("crash-loop");
    let pod = ns.deploy("web", 1, "100m", "100Mi/100Mi").remove(0);
    let current = || ns.get("pod", pod.name());
    ns.script("web").usage("10m", "150Mi");
    wait("an OOM kill", || current().container_status("app")["lastState"]["terminated"]["reason"] == "OOMKilled");

    resize(&ns, &pod, "100m", "200Mi/200Mi");
    wait_eq("the reported size", Some(200 * MI), || current().running_request("app", "memory"));
    let restarts = current().restarts("app");
    wait("another kill", || current().restarts("app") > restarts + 1);

    ns.apply(deployment("web", 1, &[container("app", "100m", "200Mi/200Mi")]));
    ns.wait_pods("web", 1, "replaced", |new| new.uid() != pod.uid() && new.is("Ready"));
}

#[test]
fn calls_under_a_shipped_account_are_authorised_and_audited() {
    let ns = Namespace::new("audit");
    let pod = ns.deploy("web", 1, "100m", "100Mi").remove(0);
    let evict = |account| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
        let path = ns.path("pods", &format!("{}/eviction", pod.name()));
        Api::connect(&ns.cluster.kubeconfig_for("podfit", account)).call("POST", &path, &eviction)
    };
    assert_eq!(evict("podfit-recommender").unwrap_err().code, 403);
    evict("podfit-updater").unwrap();
    wait_eq("the evictions", [pod.name()], || ns.evictions());
}
