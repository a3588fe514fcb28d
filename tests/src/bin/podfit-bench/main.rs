//! `make bench`: what podfit costs on a loaded control plane, beside what it replaces.
//!
//! Settings come from the environment. docs/performance.md lists them.

mod forecast;
mod fresh;
mod growth;
mod horizontal;
mod load;
mod meter;
mod nodes;
mod scan;
mod triggers;
mod vertical;

use std::path::PathBuf;
use std::str::FromStr;

use load::{Load, REPLICAS};
use testbed::{Cluster, json};
use vertical::Contender;

const PARTS: &str = "vertical,horizontal,growth,fresh,nodes,triggers,forecast,scan";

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
    let (parts, minutes) = (setting("PARTS", PARTS.to_owned()), setting("MINUTES", 3));
    let parts: Vec<_> = parts.split(',').collect();
    assert!(parts.iter().all(|part| PARTS.split(',').any(|known| known == *part)), "the parts are {PARTS}");
    let (mut ours, mut theirs) = (Figures::default(), Figures::default());
    if parts.iter().any(|part| ["vertical", "horizontal", "growth"].contains(part)) {
        measure_under_load(&parts, minutes, &mut ours, &mut theirs);
    }
    if parts.contains(&"fresh") {
        eprintln!("Creating the workloads of a fresh install");
        let load = Load::create(setting("VPAS", 1000), 1, load::small_container);
        compare(&mut ours, &mut theirs, |contender| fresh::measure(&load, contender));
    }
    if parts.contains(&"nodes") {
        nodes::measure(setting("NODES", 200), minutes, &mut ours, &mut theirs);
    }
    let objects = setting("VPAS", 1000);
    if parts.contains(&"triggers") {
        triggers::measure(objects, minutes, &mut ours);
    }
    if parts.contains(&"forecast") {
        forecast::measure(objects, &mut ours);
    }
    if parts.contains(&"scan") {
        scan::measure(objects, setting("NAMESPACES", 100), &mut ours);
    }

    println!("| | podfit | upstream | ratio |\n| --- | --- | --- | --- |");
    for (name, value) in ours.0 {
        match theirs.0.iter().find(|(other, _)| *other == name) {
            Some((_, peer)) => println!("| {name} | {value:.2} | {peer:.2} | 1/{:.1} |", peer / value),
            None => println!("| {name} | {value:.2} | | |"),
        }
    }
}

/// The parts that share one loaded cluster.
fn measure_under_load(parts: &[&str], minutes: u32, ours: &mut Figures, theirs: &mut Figures) {
    let (workloads, namespaces) = (setting("VPAS", 1000), setting("NAMESPACES", 100));
    eprintln!("Creating {workloads} workloads and {} pods in {namespaces} namespaces", workloads * REPLICAS);
    let load = Load::create(workloads, namespaces, load::realistic_container);
    let templates = parts.contains(&"growth").then(|| growth::Templates::capture(&load));
    if parts.contains(&"vertical") {
        compare(ours, theirs, |contender| vertical::measure(&load, contender, minutes));
    }
    if parts.contains(&"horizontal") {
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
}

/// Measures upstream's VPA, if it is there, and then podfit's.
fn compare(ours: &mut Figures, theirs: &mut Figures, measure: impl Fn(&Contender) -> Figures) {
    if let Some(recommender) = peer_program("recommender") {
        eprintln!("Measuring upstream's VPA");
        theirs.0.extend(measure(&Contender::Upstream(recommender.with_file_name(""))).0);
    }
    eprintln!("Measuring podfit's VPA");
    ours.0.extend(measure(&Contender::Podfit).0);
}

/// One of upstream's programs, if the folder `PEER` has it.
fn peer_program(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os("PEER")?).join(name);
    if !path.is_file() {
        eprintln!("There is no {}, so podfit is measured alone", path.display());
        return None;
    }
    Some(path)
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
