//! `make bench`: what podfit costs on a loaded control plane, beside what it replaces.
//!
//! Settings come from the environment: `VPAS` (1000), `NAMESPACES` (100), `MINUTES` of steady measurement (3), `PARTS`
//! (`vertical,horizontal,growth`), and `PEER`, a folder with upstream's binaries.

mod growth;
mod horizontal;
mod load;
mod meter;
mod vertical;

use std::path::PathBuf;
use std::str::FromStr;

use load::{Load, REPLICAS};
use testbed::{Cluster, json};
use vertical::Contender;

/// Measurements by name, in the order to print them.
#[derive(Default)]
struct Figures(Vec<(String, f64)>);

impl Figures {
    /// Keeps a figure, and shows it at once, since a run is long.
    fn record(&mut self, name: &str, value: f64) {
        eprintln!("  {name}: {value:.2}");
        self.0.push((name.into(), value));
    }
}

fn main() {
    let (workloads, namespaces, minutes) = (setting("VPAS", 1000), setting("NAMESPACES", 100), setting("MINUTES", 3));
    let parts = setting("PARTS", "vertical,horizontal,growth".to_owned());
    eprintln!("Creating {workloads} workloads and {} pods in {namespaces} namespaces", workloads * REPLICAS);
    let load = Load::create(workloads, namespaces);

    let templates = parts.contains("growth").then(|| growth::Templates::capture(&load));

    let (mut ours, mut theirs) = (Figures::default(), Figures::default());
    if parts.contains("vertical") {
        if let Some(dir) = std::env::var_os("PEER") {
            eprintln!("Measuring upstream's VPA");
            theirs = vertical::measure(&load, &Contender::Upstream(dir.into()), minutes);
        }
        eprintln!("Measuring podfit's VPA");
        ours = vertical::measure(&load, &Contender::Podfit, minutes);
    }
    if parts.contains("horizontal") {
        eprintln!("Measuring podfit-hpa and kube-controller-manager");
        let [podfit, built_in] = horizontal::measure(&load, minutes);
        ours.0.extend(podfit.0);
        theirs.0.extend(built_in.0);
    }
    if let Some(settled) = templates {
        let oversized = settled.oversized();
        for (workloads, state, templates) in
            [(1_500, "settled", &settled), (15_000, "settled", &settled), (15_000, "oversized", &oversized)]
        {
            let label = format!("{} {state} pods", workloads * REPLICAS);
            eprintln!("Measuring podfit at {label}, on a synthetic API server");
            ours.0.extend(growth::measure(&load, &label, templates, workloads, minutes).0);
        }
    }

    println!("| | podfit | upstream | ratio |\n| --- | --- | --- | --- |");
    for (name, value) in ours.0 {
        match theirs.0.iter().find(|(other, _)| *other == name) {
            Some((_, peer)) => println!("| {name} | {value:.2} | {peer:.2} | 1/{:.1} |", peer / value),
            None => println!("| {name} | {value:.2} | | |"),
        }
    }
}

fn setting<T: FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a whole number"));
    std::env::var(name).map_or(default, parse)
}

/// A kubeconfig for what podfit is compared with: it may do anything, and its calls are audited.
fn peer(cluster: &Cluster) -> PathBuf {
    cluster.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "peer"}}));
    cluster.apply(json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "peer"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "peer", "namespace": "default"}],
    }));
    cluster.kubeconfig_for("default", "peer")
}
