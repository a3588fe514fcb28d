//! A newcomer's path: scan, install, turn it on, and see the result.

use super::*;
use testbed::prometheus::{Run as PodRun, backfill, serve_openly};

#[track_caller]
fn out(cluster: &Cluster, line: &str) -> String {
    let run = plugin(&cluster.kubeconfig(), line);
    assert_eq!(run.code, 0, "{line}: {}", run.err);
    run.out
}

fn data(cluster: &Cluster, line: &str) -> Value {
    serde_json::from_str(&out(cluster, line)).unwrap()
}

#[test]
fn scan_needs_nothing_in_the_cluster_and_gives_the_recommenders_targets() {
    let bare = Cluster::start(Options { install: false, ..Options::default() }).namespace("scan");
    let installed = Namespace::new("scan");
    let run = |pod: &str, days, usage| PodRun {
        labels: format!("job=kubelet,namespace=scan,pod={pod},container=app"),
        days,
        usage,
    };
    let runs = [run("web-6d4cf56db6-x7k2p", (7, 2), (0.8, 700 * MI)), run("web-7f9b8c5d4-bq9zt", (2, 0), (0.5, GI))];
    let (_server, port) = serve_openly(&backfill(&runs, "pod=none"));
    for ns in [&bare, &installed] {
        ns.script("web").unsampled();
        ns.deploy("web", 2, "2/2", "4Gi/4Gi");
        ns.deploy("new", 1, "1", "1Gi");
    }
    let direct = format!("scan -n scan --prometheus http://127.0.0.1:{port}");
    let scanned = data(&bare.cluster, &format!("{direct} -o json"));
    let web = scanned["items"].find("name", "web");

    installed.vpa("web", "Off");
    let _recommender = installed.start("recommender", &[&format!("--prometheus-address=http://127.0.0.1:{port}")]);
    let vpa = wait("history", || Some(installed.get("vpa", "web")).filter(|vpa| vpa.is("RecommendationProvided")));
    for resource in ["cpu", "memory"] {
        assert_eq!(Some(quantity(resource, web[resource]["target"].text())), vpa.target("app", resource), "{scanned}");
    }
    // What `explain` says must be what the recommender holds, though its checkpoint may come a moment later.
    let explained = wait("the checkpoint", || {
        Some(out(&installed.cluster, "explain web -n scan")).filter(|it| it.contains(" samples over "))
    });
    assert!(explained.contains("over 6d") || explained.contains("over 7d"), "{explained}");

    let table = out(&bare.cluster, &direct);
    assert!(table.contains("no history") && table.contains("once a node"), "{table}");
    assert!(out(&bare.cluster, &format!("{direct} -o html --out -")).contains("Could be saved"));
    assert_eq!(yaml(&out(&bare.cluster, &format!("{direct} -o patches"))).len(), 1);
}

#[test]
fn get_the_report_and_the_metrics_show_the_saving_that_was_made() {
    let ns = Namespace::new("savings");
    ns.script("web").usage("500m", "1Gi");
    ns.deploy("web", 3, "2", "4Gi");
    ns.vpa("web", "InPlace");
    let recommender = ns.start("recommender", &["--confidence-interval-cpu=1s", "--confidence-interval-memory=1s"]);
    let _updater = ns.start("updater", &[]);
    ns.wait_pods("web", 3, "right-sized", |pod| pod.running_request("app", "cpu") == Some(587));
    let (cpu, memory) = (3 * (2000 - 587), 3 * (4 * GI - 1_238_659_775));

    let total = wait("the resizes to be counted", || {
        Some(data(&ns.cluster, "get -n savings -o json")["savings"]["total"].take())
            .filter(|it| it["cost"]["resizes"] == 3)
    });
    assert_eq!([total["saved"].amount("cpu"), total["saved"].amount("memory")], [Some(cpu), Some(memory)]);
    let metric = |resource| recommender.metric("podfit_savings_current", &[("resource", resource)]);
    wait_eq("the metrics", [cpu as f64 / 1000.0, memory as f64], || ["cpu", "memory"].map(metric));
    wait_eq("the cost", 3.0, || recommender.metric("podfit_savings_cost", &[("kind", "resize")]));
    let monthly = (cpu as f64 / 1000.0 * 0.1 + memory as f64 / GI as f64 * 0.01) * 730.0;
    for command in ["get", "report --out -"] {
        let text = out(&ns.cluster, &format!("{command} -n savings --cpu-price 0.1 --memory-price 0.01"));
        assert!(
            text.contains(&format!("${monthly:.0}")) && text.contains("4.2 cores") && text.contains("8.5Gi"),
            "{text}"
        );
    }
}

#[test]
fn thin_history_is_marked_and_lowers_no_limit_and_the_patch_applies_in_an_overlay() {
    let ns = Namespace::new("thin");
    ns.script("db").usage("1m", "236Ki");
    let base = deployment("db", 1, &[container("app", "250m/250m", "32Mi")]);
    ns.roll_out(base.clone());
    ns.vpa("db", "Off");
    let _recommender = ns.start("recommender", &[]);
    wait("a recommendation", || ns.get("vpa", "db").is("LowConfidence"));
    let report = out(&ns.cluster, "report -n thin --out -");
    assert!(report.contains("thin history"), "{report}");
    assert!(
        report.split_once("Most starved").is_none_or(|(_, starved)| !starved.contains("Deployment/db")),
        "{report}"
    );
    assert!(out(&ns.cluster, "get -n thin").contains("minimum"));

    let overlay = scratch_dir("overlay");
    let kustomization = json!({"namespace": "thin", "resources": ["base.yaml"], "patches": [{"path": "patch.yaml"}]});
    // The documented command takes its namespace from the kubeconfig.
    let mut kubeconfig = yaml(&std::fs::read_to_string(ns.cluster.kubeconfig()).unwrap()).remove(0);
    kubeconfig["contexts"][0]["context"]["namespace"] = json!("thin");
    std::fs::write(overlay.join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let patch = plugin(&overlay.join("kubeconfig"), "suggest --resources deploy/db").out;
    assert_eq!(patch, out(&ns.cluster, "suggest -n thin --resources --with-namespace=false"));
    for (name, text) in
        [("kustomization.yaml", kustomization.to_string()), ("base.yaml", base.to_string()), ("patch.yaml", patch)]
    {
        std::fs::write(overlay.join(name), text).unwrap();
    }
    let pod = &yaml(&ns.cluster.kubectl(&["kustomize", overlay.to_str().unwrap()]))[0]["spec"]["template"];
    assert_eq!((pod.request("app", "cpu"), pod.limit("app", "cpu")), (Some(25), Some(250)));
    ns.deploy("cache", 0, "100m", "100Mi");
    assert!(out(&ns.cluster, "suggest -n thin --mode InPlace").contains("updateMode: InPlace"));
}

#[test]
fn get_follows_the_updaters_own_flags_and_calls_no_crashing_pod_settled() {
    let ns = Namespace::with_webhook("foresee");
    ns.deploy("web", 2, "100m", "100Mi");
    ns.script("broken").usage("10m", "1Gi");
    ns.apply(deployment("broken", 1, &[container("app", "100m", "100Mi/100Mi")]));
    for (name, cpu) in [("web", "600m"), ("broken", "100m")] {
        ns.vpa(name, "Recreate");
        ns.recommend(name, cpu, "100Mi");
    }
    let _updater = ns.start("updater", &["--min-replicas=3"]);
    let row = |name: &str| out(&ns.cluster, &format!("get -n foresee --no-headers {name}"));
    wait("the updater's flags", || row("web").contains("held back: MinReplicas"));
    wait("the crash loop", || row("broken").contains("crash"));
    assert!(plugin(&ns.cluster.kubeconfig(), "doctor -n foresee").out.contains("OOMKilled"));
}

#[test]
fn a_missing_file_in_kubeconfig_is_skipped_and_as_is_honoured() {
    let ns = Namespace::new("impersonate");
    let files = format!("/nonexistent/config:{}", ns.cluster.kubeconfig().display());
    let get = |line| run_as(&binary("kubectl-podfit"), &[("KUBECONFIG", &files)], line);
    assert_eq!(get("get -n impersonate").code, 0);
    assert!(get("get -n impersonate --as nobody").err.contains("you may not list"));
}
