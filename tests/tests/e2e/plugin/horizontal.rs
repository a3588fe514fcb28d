//! ScaledObjects, ScaledJobs and HPAs in the plugin.

use super::*;

fn scaled_object(name: &str, trigger: Value) -> Value {
    let spec =
        json!({"scaleTargetRef": {"name": name}, "pollingInterval": 1, "maxReplicaCount": 3, "triggers": [trigger]});
    json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn get_and_explain_show_each_trigger_and_the_rule_and_doctor_lists_what_cannot_be_served() {
    let ns = Namespace::new("sideways");
    let url = format!("http://{}", serve(axum::Router::new().fallback(async || r#"{"open": 230}"#)));
    let reading =
        |path| json!({"type": "metrics-api", "metadata": {"url": url, "valueLocation": path, "targetValue": "50"}});
    let vault = json!({"hashiCorpVault": {"address": "http://vault"}});
    ns.apply(json!({"apiVersion": "keda.sh/v1alpha1", "kind": "TriggerAuthentication", "metadata": {"name": "vault"}, "spec": vault}));
    for (name, trigger) in [
        ("orders", reading("open")),
        ("typo", reading("opne")),
        ("dog", json!({"type": "datadog", "metadata": {}})),
        ("locked", merge(reading("open"), json!({"authenticationRef": {"name": "vault"}}))),
    ] {
        ns.deploy(name, 1, "10m", "10Mi");
        ns.apply(scaled_object(name, trigger));
    }
    let out = |line: &str| plugin(&ns.cluster.kubeconfig(), &format!("{line} -n sideways")).out;
    let doctor = out("doctor");
    for cause in [
        "sideways/dog: trigger 0 (datadog)",
        "sideways/locked: trigger 0 (metrics-api): authentication vault: hashiCorpVault",
    ] {
        assert!(doctor.contains(&format!("podfit cannot serve ScaledObject {cause}")), "{doctor}");
    }
    assert!(!doctor.contains("sideways/orders"), "{doctor}");

    let _worker = ns.start("hpa", &["--scaled-object-mode=direct", "--horizontal-pod-autoscaler-sync-period=1s"]);
    let table =
        wait("the rule", || Some(out("get")).filter(|it| it.contains("TooManyReplicas") && it.contains("failing")));
    assert!(table.contains("so/orders") && table.contains("metrics-api: 230"), "{table}");
    assert!(out("explain so/typo").contains("opne"));
    let explained = out("explain deploy/orders");
    assert!(explained.contains("decided by") && explained.contains(" 5"), "{explained}");

    let history = scratch_dir("demand").join("demand.csv");
    std::fs::write(&history, "t_seconds,value\n0,100\n600,1000\n1200,100\n").unwrap();
    let replay = |flags| out(&format!("replay-replicas {} --from so/orders {flags}", history.display()));
    assert_eq!(replay("-o csv"), "t_seconds,replicas\n0,1\n600,2\n1200,3\n");
    let advice = replay("--warm-up=0s");
    assert!(ns.try_apply(&yaml(advice.split_once("---").unwrap().1)[0]).is_ok(), "{advice}");
}

#[test]
fn every_example_of_a_trigger_can_be_served_and_has_no_ignored_setting() {
    let ns = Namespace::new("trigger-examples");
    let examples = repository().join("manifests/examples/triggers");
    ns.cluster.kubectl(&["apply", "--namespace", &ns.name, "--filename", examples.to_str().unwrap()]);
    let doctor = plugin(&ns.cluster.kubeconfig(), "doctor -n trigger-examples").out;
    assert!(doctor.contains("11 horizontal autoscalers, which podfit can serve"), "{doctor}");
}
