//! `kubectl podfit scan` on a cluster without podfit, against a real Prometheus with a week of history.

use std::time::Instant;

use testbed::prometheus::{Run, backfill, serve_openly};
use testbed::*;

use crate::Figures;

pub fn measure(workloads: usize, namespaces: usize, figures: &mut Figures) {
    eprintln!("Measuring a scan of {workloads} workloads");
    let cluster =
        Cluster::start(Options { install: false, controllers: "deployment,replicaset", ..Options::default() });
    cluster.add_node("large", "100000", "1000Ti", json!({}));
    let namespaces: Vec<_> = (0..namespaces).map(|index| cluster.namespace(&format!("team-{index}"))).collect();
    let mut runs = Vec::new();
    for (index, ns) in (0..workloads).zip(namespaces.iter().cycle()) {
        let spec = json!({"spec": {"template": {"spec": {"nodeName": "large"}}}});
        ns.create(merge(deployment(&format!("service-{index}"), 1, &[container("app", "1", "1Gi")]), spec));
        let labels = format!("job=kubelet,namespace={},pod=service-{index}-7f9b8c5d4-bq9zt,container=app", ns.name);
        runs.push(Run { labels, days: (7, 0), usage: (0.2, 300 * MI) });
    }
    let (_prometheus, port) = serve_openly(&backfill(&runs, "pod=none"));
    let is_ready = |deployment: &Value| deployment["status"]["readyReplicas"] == 1;
    wait_up_to(seconds(900), "the pods", || {
        namespaces.iter().rev().all(|ns| ns.list("deployments").iter().all(is_ready))
    });

    let (start, url) = (Instant::now(), format!("--prometheus=http://127.0.0.1:{port}"));
    let output = run(cluster.command(binary("kubectl-podfit")).args(["scan", "-A", "-o", "json", &url]));
    figures.record("Scan: seconds", start.elapsed().as_secs_f64());
    let scan: Value = serde_json::from_str(&output).expect("JSON");
    let sized = scan["items"].items().iter().filter(|item| item["cpu"]["target"].is_string());
    figures.record("Scan: workloads with a target", sized.count() as f64);
}
