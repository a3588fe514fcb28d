//! An HPA controller at work on one steady autoscaler for each workload.

use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use testbed::*;

use crate::Figures;
use crate::load::{Load, REPLICAS};
use crate::meter::{peak_memory, watch};

/// Measures podfit-hpa, and then the built-in controller.
pub fn measure(load: &Load, minutes: u32) -> [Figures; 2] {
    create_autoscalers(load);
    let worker = load.cluster.start_component("hpa", &["--hpa-controller"]);
    let syncs = || worker.metric("podfit_hpa_sync_seconds_count", &[]);
    let mut ours = figures(load, &worker, minutes, syncs);
    // The mean period would hide a few autoscalers that starve. This counts from the start, with the first syncs.
    let within = |bound| worker.metric("podfit_hpa_sync_seconds_bucket", &[("le", bound)]);
    for (seconds, bound) in [(1, "1.0"), (5, "5.0")] {
        let name = format!("HPA: syncs done within {seconds} s of their time, %");
        ours.record(&name, 100.0 * within(bound) / syncs());
    }
    drop(worker);
    create_autoscalers(load);
    let mut command = Command::new(tool("kube-controller-manager"));
    command.args(["--controllers=horizontalpodautoscaling", "--leader-elect=false", "--secure-port=0"]);
    command.arg("--kubeconfig").arg(crate::peer(&load.cluster));
    // Each of its syncs begins by reading the target's scale.
    let syncs =
        || load.cluster.calls().iter().filter(|it| it.resource == "deployments/scale" && it.verb == "get").count();
    [ours, figures(load, &Process::start(command), minutes, || syncs() as f64)]
}

fn create_autoscalers(load: &Load) {
    for (ns, name) in load.each() {
        if ns.try_get("hpa", &name).is_some() {
            ns.delete("hpa", &name);
        }
        let target = json!({"type": "AverageValue", "averageValue": "250m"});
        ns.create(json!({
            "apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
                "minReplicas": REPLICAS, "maxReplicas": 2 * REPLICAS,
                "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            },
        }));
    }
}

fn figures(load: &Load, controller: &Process, minutes: u32, syncs: impl Fn() -> f64) -> Figures {
    sleep(seconds(30));
    let (start, before) = (Instant::now(), syncs());
    let window = watch(&load.cluster, &[controller], minutes);
    let period = start.elapsed().as_secs_f64() * load.workloads as f64 / (syncs() - before);
    let mut figures = Figures::default();
    figures.record("HPA: seconds between an autoscaler's syncs", period);
    figures.record("HPA: CPU-seconds a minute", window.cpu[0]);
    figures.record("HPA: API calls a minute", window.calls.len() as f64 / f64::from(minutes));
    figures.record("HPA: peak memory, MiB", peak_memory(controller));
    figures
}
