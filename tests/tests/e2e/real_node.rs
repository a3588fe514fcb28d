//! The chart and the image on a real kubelet, from install to uninstall. `make test-node` runs this.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use testbed::*;

mod harm;

/// Samples often, trusts half a minute of history, and has floors below what busybox uses.
const RECOMMENDER_FLAGS: &str = "recommender.extraArgs={--recommender-interval=2s,--confidence-interval-cpu=30s,\
    --confidence-interval-memory=30s,--pod-recommendation-min-memory-mb=16}";
const UPDATER_FLAGS: &str = "updater.extraArgs={--trial-period=10s,--updater-interval=5s}";

#[test]
#[ignore = "needs root and a real kubelet: `make test-node`"]
fn podfit_works_from_install_to_uninstall() {
    let node = RealNode::start();
    let cluster = &node.cluster;
    let restricted = json!({"name": "podfit", "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    cluster.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": restricted}));
    deploy_chart(cluster, &[]);
    wait("the webhook's Lease", || cluster.within("podfit").try_get("lease", "vpa-admission-controller"));

    let measured = thread::scope(|scope| {
        scope.spawn(|| a_resize_reaches_the_cgroup_without_a_restart(&node));
        scope.spawn(|| an_infeasible_resize_falls_back_to_eviction(cluster));
        scope.spawn(|| a_crash_loop_ends_without_help(cluster));
        scope.spawn(|| harm::a_start_that_starves_is_rolled_back(cluster));
        scope.spawn(|| harm::an_exit_below_a_limit_costs_one_pod_and_is_rolled_back(cluster));
        scope.spawn(|| harm::a_raised_template_is_believed(cluster));
        the_recommendation_follows_real_usage(cluster)
    });
    let pod = sibling(&measured.pods("busy")[0]);
    measured.patch("deployment", "busy", json!({"spec": {"replicas": 0}}));
    wait("the last pod to end", || measured.list("pods").is_empty());
    an_upgrade_keeps_history_and_sizes_every_new_pod(&measured, &pod, "recommender.podAnnotations.revision=two");
    an_upgrade_keeps_history_and_sizes_every_new_pod(&measured, &pod, "layout=sidecar");
    assert_eq!(cluster.within("podfit").try_get("deployment", "podfit-recommender"), None);
    uninstalling_leaves_only_what_users_made(&measured);
}

/// Installs or upgrades the release, and waits until only its new pods are left.
fn deploy_chart(cluster: &Cluster, values: &[&str]) {
    let mut helm = cluster.command(tool("helm"));
    helm.args(["upgrade", "--install", "podfit", "--namespace=podfit"]).arg(repository().join("manifests/chart"));
    let common = ["image.repository=localhost/podfit", "image.tag=test", RECOMMENDER_FLAGS, UPDATER_FLAGS];
    run(helm.args(common.iter().chain(values).map(|value| format!("--set={value}"))));

    let api = cluster.within("podfit");
    wait_up_to(seconds(300), "podfit's pods", || {
        let (deployments, pods) = (api.list("deployments"), api.list("pods"));
        let replicas: u64 = deployments.iter().filter_map(|it| it["spec"]["replicas"].as_u64()).sum();
        let rolled_out = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["updatedReplicas"] == it["spec"]["replicas"]
        };
        deployments.iter().all(rolled_out) && pods.len() as u64 == replicas && pods.iter().all(|pod| pod.is("Ready"))
    });
    for pod in api.list("pods") {
        let restarted = pod["status"]["containerStatuses"].items().iter().any(|it| it["restartCount"] != 0);
        assert!(!restarted, "{} has restarted", pod.name());
    }
}

/// A Deployment whose container runs a busybox command. `dd` burns CPU and holds a buffer of its block size.
fn workload(name: &str, replicas: usize, cpu: &str, memory: &str, command: &str) -> Value {
    let command: Vec<_> = ["/busybox"].into_iter().chain(command.split(' ')).collect();
    let app = merge(container("app", cpu, memory), json!({"image": "localhost/busybox:test", "command": command}));
    let pod = json!({"terminationGracePeriodSeconds": 1, "tolerations": [{"key": name}]});
    merge(deployment(name, replicas, &[app]), json!({"spec": {"template": {"spec": pod}}}))
}

fn vpa_with_floor(name: &str, floor: Value) -> Value {
    let policy = json!({"containerPolicies": [{"containerName": "app", "minAllowed": floor}]});
    merge(vpa(name, "InPlaceOrRecreate"), json!({"spec": {"resourcePolicy": policy}}))
}

fn the_recommendation_follows_real_usage(cluster: &Cluster) -> Namespace {
    let ns = cluster.namespace("usage");
    ns.roll_out(workload("busy", 1, "200m/200m", "32Mi/256Mi", "dd if=/dev/zero of=/dev/null bs=64M"));
    ns.vpa("busy", "Initial");
    // Held to 200m by its limit, and 64Mi by its buffer; then come the bucket's end and the 15% margin.
    let (cpu, memory) = wait("a recommendation near the usage", || {
        let vpa = ns.get("vpa", "busy");
        let cpu = vpa.target("app", "cpu").filter(|cpu| (200..300).contains(cpu))?;
        Some((cpu, vpa.target("app", "memory").filter(|memory| (73 * MI..100 * MI).contains(memory))?))
    });
    println!("usage of 200m and 64Mi gave a target of {cpu}m and {}Mi", memory / MI);
    ns
}

fn a_resize_reaches_the_cgroup_without_a_restart(node: &RealNode) {
    let ns = node.cluster.namespace("resize");
    let pod = ns.roll_out(workload("idle", 1, "20m/40m", "32Mi/64Mi", "sleep 3600")).remove(0);
    let limits = || ["cpu.cfs_quota_us", "memory.limit_in_bytes"].map(|file| node.cgroup(&pod, "app", file));
    assert_eq!(limits(), [Some(4_000), Some(64 * MI)]);

    ns.apply(vpa_with_floor("idle", json!({"cpu": "100m", "memory": "96Mi"})));
    wait_eq("the cgroup's limits", [Some(20_000), Some(192 * MI)], limits);
    wait_eq("the reported request", Some(100), || ns.get("pod", pod.name()).running_request("app", "cpu"));
    assert_eq!(ns.get("pod", pod.name()).restarts("app"), 0);
    assert_eq!(ns.evictions(), [""; 0]);
}

fn an_infeasible_resize_falls_back_to_eviction(cluster: &Cluster) {
    let ns = cluster.namespace("infeasible");
    let pods = ns.roll_out(workload("large", 2, "10m", "32Mi", "sleep 3600"));
    // podfit asks for no more than some node can give, so a simulated one offers what the real one cannot.
    let reserved = json!({"spec": {"taints": [{"key": "large", "effect": "NoSchedule"}]}});
    cluster.add_node("simulated", "2000", "64Gi", reserved);
    ns.apply(vpa_with_floor("large", json!({"cpu": "500"})));

    ns.wait_pods("large", 2, "moved", |pod| pod.running_request("app", "cpu") == Some(500_000));
    assert_eq!(ns.evictions().len(), 2);
    assert!(pods.iter().any(|pod| ns.resizes().iter().any(|name| name == pod.name())), "no resize was tried first");
}

fn a_crash_loop_ends_without_help(cluster: &Cluster) {
    let ns = cluster.namespace("crash-loop");
    ns.vpa("hungry", "InPlaceOrRecreate");
    let start = Instant::now();
    ns.apply(workload("hungry", 1, "100m/200m", "64Mi/64Mi", "dd if=/dev/zero of=/dev/null bs=120M"));
    wait_up_to(seconds(300), "a container that lives with its whole buffer", || {
        let memory = |sample: &Value| sample["containers"][0]["usage"].amount("memory");
        ns.list("PodMetrics").iter().any(|sample| memory(sample) > Some(120 * MI))
    });
    let pod = ns.wait_ready("hungry", 1).remove(0);
    println!(
        "a crash loop at 64Mi, needing 120Mi, was measured running after {:.0?}, at {}Mi: {} resizes, {} evictions",
        start.elapsed(),
        pod.limit("app", "memory").unwrap() / MI,
        ns.resizes().len(),
        ns.evictions().len(),
    );
    let restarts = || ns.get("pod", pod.name()).restarts("app");
    holds("the container runs", seconds(5), || restarts() == pod.restarts("app"));
}

/// `change` replaces the recommender's pod, and so its volume. The webhook's pods are replaced too.
fn an_upgrade_keeps_history_and_sizes_every_new_pod(ns: &Namespace, pod: &Value, change: &str) {
    let memory = ns.get("vpa", "busy").target("app", "memory").unwrap();
    let upgraded = AtomicBool::new(false);
    let admitted = thread::scope(|scope| {
        let creator = scope.spawn(|| {
            let mut requests = Vec::new();
            wait_up_to(seconds(330), "the upgrade", || {
                requests.push(ns.dry_run(pod).map(|pod| pod.request("app", "memory")));
                upgraded.load(Ordering::Relaxed)
            });
            requests
        });
        deploy_chart(&ns.cluster, &[change, "webhook.podAnnotations.revision=two"]);
        upgraded.store(true, Ordering::Relaxed);
        creator.join().unwrap()
    });
    assert!(admitted.iter().all(|request| *request == Ok(Some(memory))), "not all were sized: {admitted:?}");
    println!("all {} pods created during the upgrade to {change} were sized", admitted.len());

    // With no pod to sample, only history can bring the recommendation back.
    ns.patch("vpa", "busy/status", json!({"status": {"recommendation": null}}));
    wait_eq("the memory target", Some(memory), || ns.get("vpa", "busy").target("app", "memory"));
}

fn uninstalling_leaves_only_what_users_made(ns: &Namespace) {
    run(ns.cluster.command(tool("helm")).args(["uninstall", "podfit", "--namespace=podfit"]));
    let release = ns.within("podfit");
    wait("podfit's pods to end", || release.list("pods").is_empty());
    for kind in ["mutatingwebhookconfigurations", "services", "secrets", "roles"] {
        assert_eq!(release.list(kind), [Value::Null; 0], "{kind} are left");
    }
    assert!(!ns.list("clusterroles").iter().any(|role| role.name().starts_with("podfit")));
    assert!(ns.get("vpa", "busy").target("app", "memory").is_some());
}
