//! The plugin where something is missing, forbidden or out of reach, and where there is a great deal.

use std::io::{BufRead, BufReader};

use testbed::*;

use super::scene::Scene;
use super::{assert_snapshot, plugin, reader, run_as};

const COMMANDS: [&str; 5] = ["get", "explain web", "suggest", "report --out -", "doctor"];

/// Each command fails with this one line, and prints nothing else.
#[track_caller]
fn assert_all_fail(kubeconfig: &std::path::Path, commands: &[&str], flags: &str, start: &str) {
    for command in commands {
        let run = plugin(kubeconfig, &format!("{command} {flags}"));
        let is_one_line = run.err.lines().count() == 1 && run.err.starts_with(&format!("error: {start}"));
        assert!(run.code == 1 && run.out.is_empty() && is_one_line, "{command}: {run:?}");
    }
}

#[test]
fn from_no_crds_to_no_vpas_to_a_thousand_with_the_same_calls() {
    let cluster =
        Cluster::start(Options { controllers: "", simulated_node: false, install: false, ..Options::default() });
    let kubeconfig = reader(&cluster, "reader", None, &["*"]);
    let missing = "the cluster has no CRD verticalpodautoscalers.autoscaling.k8s.io; install podfit's chart";
    assert_all_fail(&kubeconfig, &COMMANDS[..4], "-A", missing);
    assert_snapshot("doctor-no-crds", &kubeconfig, "doctor");

    for plural in ["verticalpodautoscalers", "verticalpodautoscalercheckpoints"] {
        let file = repository().join(format!("manifests/crds/{plural}.autoscaling.k8s.io.yaml"));
        cluster.apply_yaml(&std::fs::read_to_string(file).unwrap());
        wait("the CRD", || cluster.call("GET", &cluster.path(plural, ""), &Value::Null).is_ok());
    }
    for command in ["get", "explain web", "suggest", "doctor"] {
        assert_snapshot(&format!("empty-{}", command.trim_end_matches(" web")), &kubeconfig, &format!("{command} -A"));
    }

    // The audit log lags the answers, so it is read up to a call that marks the moment.
    let calls_so_far = || {
        let mark = format!("/version?mark={}", rand::random::<u64>());
        Api::connect(&kubeconfig).call("GET", &mark, &Value::Null).unwrap();
        let calls =
            wait("the audit log", || Some(cluster.calls()).filter(|calls| calls.iter().any(|call| call.uri == mark)));
        calls.iter().filter(|call| !call.uri.contains("continue=")).count()
    };
    let calls_for = |vpas: usize| {
        let before = calls_so_far();
        assert_eq!(plugin(&kubeconfig, "get -A --no-headers").out.lines().count(), vpas);
        calls_so_far() - before
    };
    let create =
        |numbers: std::ops::Range<usize>| numbers.for_each(|n| drop(cluster.create(vpa(&format!("web-{n}"), "Off"))));
    create(0..1);
    let for_one = calls_for(1);
    create(1..1000);
    // One of them is the mark.
    assert_eq!([for_one, calls_for(1000)], [23, 23]);

    abandon(&cluster);
    assert_snapshot("doctor-abandoned", &kubeconfig, "doctor -n kube-public");
}

/// Leaves a VPA, a registration that does not select it, and Leases that only the updater still holds.
fn abandon(cluster: &Cluster) {
    let ns = cluster.within("kube-public");
    ns.apply(deployment("web", 0, &[container("app", "", "")]));
    ns.apply(vpa("web", "Auto"));
    for (name, holder) in [("vpa-recommender-lease", ""), ("vpa-updater", "pod-1")] {
        let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 600});
        ns.apply(
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}, "spec": spec}),
        );
    }
    ns.apply_yaml(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: vpa}, \
          webhooks: [{name: vpa.k8s.io, clientConfig: {service: {namespace: podfit, name: webhook}}, sideEffects: None, \
          admissionReviewVersions: [v1], namespaceSelector: {matchLabels: {sized: always}}}]}",
    );
}

#[test]
fn the_server_is_reached_through_https_proxy_unless_no_proxy_exempts_it() {
    let scene = Scene::shared();
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let get = |no_proxy| {
        let env = [("KUBECONFIG", scene.reader.to_str().unwrap()), ("HTTPS_PROXY", &url), ("NO_PROXY", no_proxy)];
        run_as(&binary("kubectl-podfit"), &env, "get -n shop --request-timeout 20s")
    };
    assert_eq!(get("127.0.0.1").code, 0);

    let asked = std::thread::spawn(move || BufReader::new(proxy.accept().unwrap().0).lines().next().unwrap().unwrap());
    let run = get("");
    assert!(run.err.starts_with("error: cannot reach the server"), "{run:?}");
    assert!(asked.join().unwrap().starts_with("CONNECT 127.0.0.1:"));
}

#[test]
fn a_forbidden_namespace_is_named_and_a_developers_rights_are_enough_for_their_own() {
    let cluster = &Scene::shared().shop.cluster;
    let kubeconfig = reader(cluster, "developer", Some("shop"), &["*"]);
    assert_all_fail(&kubeconfig, &COMMANDS, "-n blog", "you may not list verticalpodautoscalers in namespace blog");
    assert_all_fail(&kubeconfig, &COMMANDS, "-A", "you may not list verticalpodautoscalers across the cluster");
    assert_snapshot("get-developer", &kubeconfig, "get -n shop");
    assert_snapshot("doctor-developer", &kubeconfig, "doctor -n shop");
}

#[test]
fn an_unreachable_server_or_a_bad_kubeconfig_gives_one_line() {
    let port = free_port();
    let kubeconfig = Scene::shared().shop.cluster.kubeconfig_for_server(port);
    assert_all_fail(
        &kubeconfig,
        &COMMANDS,
        "-A",
        &format!("cannot reach the server at 127.0.0.1:{port}: Connection refused"),
    );
    assert_all_fail(&kubeconfig, &["get"], "-n ../shop", "\"../shop\" is not a namespace's name");
    assert_all_fail(&kubeconfig, &["get"], "--context other", "cannot use the kubeconfig");

    let _silent = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    assert_all_fail(&kubeconfig, &["get"], "--request-timeout 1s", "cannot reach the server");

    std::fs::write(&kubeconfig, "users:\n- user: {token: hunter2\n").unwrap();
    assert_all_fail(&kubeconfig, &["get"], "-A", "cannot use the kubeconfig");
    assert!(!plugin(&kubeconfig, "get").err.contains("hunter2"));
}
