//! What the chart renders, judged by the API server. `real_node` runs it.

use std::collections::BTreeSet;
use std::process::Command;

use testbed::*;

const VPA_CRD: &str = "verticalpodautoscalers.autoscaling.k8s.io";

fn helm(cluster: &Cluster, verb: &str, values: &[&str]) {
    let mut helm = cluster.command(tool("helm"));
    helm.args([verb, "podfit", "--namespace=podfit"]);
    if verb != "uninstall" {
        helm.arg(repository().join("manifests/chart")).args(values.iter().map(|value| format!("--set={value}")));
    }
    run(&mut helm);
}

fn refusal(values: &str) -> String {
    let mut helm = Command::new(tool("helm"));
    helm.args(["template", "--kube-version=1.34.0", "--kubeconfig=/dev/null", "--set", values]);
    let output = helm.arg(repository().join("manifests/chart")).output().unwrap();
    assert!(!output.status.success(), "{values} was accepted");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn every_pod_meets_the_restricted_standard_and_skips_the_webhook() {
    let ns = Namespace::new("restricted");
    ns.patch(
        "namespace",
        &ns.name,
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    );
    let variants: [(&[&str], usize); 4] = [
        (&[], 3),
        (&["hpa.enabled=true"], 4),
        (&["layout=sidecar", "webhook.certManager=true"], 2),
        (&["recommender.persistence.enabled=true", "updater.tolerations[0].operator=Exists"], 3),
    ];
    for (values, count) in variants {
        let mut deployments = render_chart(values);
        deployments.retain(|object| object["kind"] == "Deployment");
        assert_eq!(deployments.len(), count, "with {values:?}");
        for deployment in deployments {
            let fields = json!({
                "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, "spec": {"serviceAccountName": "default"},
            });
            let pod = ns.dry_run(&merge(deployment["spec"]["template"].clone(), fields)).unwrap();
            assert_eq!(pod["metadata"]["labels"]["podfit.io/skip-webhook"], "true");
        }
    }
}

#[test]
fn values_that_cannot_work_are_refused_by_name() {
    assert!(refusal("updater.replica=2").contains("'replica'"));
    assert!(refusal("layout=sidecars").contains("/layout"));
    assert!(refusal("layout=sidecar,webhook.enabled=false").contains("set webhook.enabled=true"));
    assert!(refusal("layout=sidecar,recommender.persistence.enabled=true").contains("set webhook.replicas=1"));
    assert!(refusal("hpa.enabled=true,hpa.extraArgs={--dry-run=true}").contains("set hpa.dryRun"));
}

#[test]
fn keda_s_kinds_and_the_metrics_api_come_only_with_a_worker_that_serves_them() {
    let installs = |values: &[&str]| {
        let objects = render_chart(values);
        ["scaledobjects.keda.sh", "v1beta1.external.metrics.k8s.io"]
            .map(|name| objects.iter().any(|it| it.name() == name))
    };
    assert_eq!(installs(&[]), [false, false]);
    assert_eq!(installs(&["hpa.enabled=true"]), [true, true]);
    assert_eq!(installs(&["hpa.enabled=true,hpa.scaledObjectMode=direct"]), [true, false]);
    assert_eq!(installs(&["hpa.enabled=true,hpa.dryRun=true"]), [true, false]);
    assert_eq!(installs(&["hpa.enabled=true,hpa.scaledObjectMode=off,hpa.controller=true"]), [false, false]);
}

#[test]
fn the_largest_node_reaches_both_components_that_size_pods() {
    let objects = render_chart(&["largestNode.cpu=31", "largestNode.memory=120Gi"]);
    let flags = [json!("--largest-node-cpu=31"), json!("--largest-node-memory=120Gi")];
    let has_flags =
        |object: &&Value| object["spec"]["template"]["spec"]["containers"][0]["args"].items().ends_with(&flags);
    assert_eq!(
        objects.iter().filter(has_flags).map(Value::name).collect::<Vec<_>>(),
        ["podfit-updater", "podfit-webhook"]
    );
}

#[test]
#[ignore = "needs promtool: `make test-node`"]
fn alerts_fire_when_they_should_and_the_dashboard_asks_valid_queries() {
    let objects =
        render_chart(&["monitoring.alerts=true", "monitoring.dashboard=true", "monitoring.serviceMonitor=true"]);
    let of_kind = |kind| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let groups = of_kind("PrometheusRule")["spec"]["groups"].items();
    let jobs =
        of_kind("ServiceMonitor")["spec"]["endpoints"].items().iter().map(|it| &it["relabelings"][0]["replacement"]);
    assert_eq!(groups.iter().map(|group| &group["name"]).collect::<Vec<_>>(), jobs.collect::<Vec<_>>());

    let dashboard: Value = serde_json::from_str(of_kind("ConfigMap")["data"]["podfit.json"].text()).unwrap();
    let queries = dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items()).enumerate();
    let rules: Vec<_> =
        queries.map(|(index, it)| json!({"record": format!("query_{index}"), "expr": it["expr"]})).collect();
    let file = scratch_dir("rules").join("rules.json");
    let groups = [groups, &[json!({"name": "dashboard", "rules": rules})]].concat();
    std::fs::write(&file, json!({"groups": groups}).to_string()).unwrap();
    let promtool = std::env::var("PROMTOOL").unwrap();
    run(Command::new(&promtool).args(["check", "rules"]).arg(file));
    run(Command::new(&promtool).args(["test", "rules"]).arg(repository().join("tests/alerts.yaml")));
}

#[test]
fn installing_leaves_existing_crds_alone_and_uninstalling_keeps_users_objects() {
    let cluster =
        Cluster::start(Options { controllers: "", simulated_node: false, install: false, ..Options::default() });
    let theirs = render_chart(&[]).into_iter().find(|object| object.name() == VPA_CRD).unwrap();
    cluster.create(merge(theirs, json!({"spec": {"names": {"shortNames": ["vpa", "theirs"]}}})));
    let _release_namespace = cluster.namespace("podfit");
    let ns = cluster.namespace("users");
    ns.vpa("web", "Off");
    let crds = || cluster.list("crd").iter().map(|crd| crd.name().to_owned()).collect::<Vec<_>>();

    helm(&cluster, "install", &[]);
    helm(&cluster, "upgrade", &["layout=sidecar"]);
    assert_eq!(cluster.get("crd", VPA_CRD)["spec"]["names"]["shortNames"], json!(["vpa", "theirs"]));
    assert_eq!(crds(), ["verticalpodautoscalercheckpoints.autoscaling.k8s.io", VPA_CRD]);

    let mut webhook = cluster.start_webhook(&[]);
    helm(&cluster, "uninstall", &[]);
    webhook.terminate();
    assert_eq!(cluster.list("mutatingwebhookconfigurations"), [Value::Null; 0]);
    assert_eq!(crds().len(), 2);
    assert_eq!(ns.list("vpa").len(), 1);

    // The way in for users without Helm.
    let manifests = repository().join("manifests");
    cluster.kubectl(&["apply", "--kustomize", manifests.to_str().unwrap()]);
    assert_eq!(cluster.within("podfit").list("deployments").len(), 3);
}

/// Each binary names what it watches in `podfit_stale_watches`, and a watch that RBAC forbids stays at 1 there.
#[test]
fn each_role_allows_the_watches_of_its_binary_and_no_others() {
    // Upstream's binaries watch these, and may run under podfit's ServiceAccounts.
    let for_upstream = [("recommender", "verticalpodautoscalercheckpoints"), ("updater", "leases")];
    let cluster = crate::webhook::own_cluster();
    let _fleet = Fleet::start(&cluster, &cluster);
    for name in ["recommender", "updater", "webhook", "hpa", "nodes"] {
        let flags: &[&str] = if name == "hpa" { &["--scaled-object-mode=direct", "--hpa-controller"] } else { &[] };
        let component = cluster.start_component(name, flags);
        let gauges = || {
            let (_, page) = component.http("/metrics").unwrap();
            let series = page.lines().filter_map(|line| line.strip_prefix("podfit_stale_watches{resource=\""));
            let pairs = series.filter_map(|series| series.split_once("\"} "));
            pairs.map(|(resource, stale)| (resource.to_owned(), stale != "0")).collect::<Vec<_>>()
        };
        wait_eq(&format!("the stale watches of {name}"), [""; 0], || {
            gauges().into_iter().filter(|(_, stale)| *stale).map(|(resource, _)| resource).collect::<Vec<_>>()
        });
        let watched: BTreeSet<_> = gauges().into_iter().map(|(resource, _)| resource).collect();

        let roles = ["clusterroles", "roles"].map(|kind| cluster.within("podfit").get(kind, &format!("podfit-{name}")));
        let rules = roles.iter().flat_map(|role| role["rules"].items());
        let rules = rules.filter(|rule| rule["verbs"].items().contains(&json!("watch")));
        let allowed = rules.flat_map(|rule| rule["resources"].items()).map(|resource| resource.text());
        let allowed: BTreeSet<_> = allowed.filter(|it| !for_upstream.contains(&(name, it))).map(String::from).collect();
        assert_eq!(watched, allowed, "what {name} watches, and what its role allows");
    }
}
