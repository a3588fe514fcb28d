//! An HPA controller at work on one steady autoscaler for each workload.

use std::process::Command;
use std::thread::sleep;

use testbed::*;

use crate::Figures;
use crate::load::{Load, REPLICAS};
use crate::meter::{peak_memory, watch};

/// Measures podfit-hpa, and then the built-in controller.
pub fn measure(load: &Load, minutes: u32) -> [Figures; 2] {
    create_autoscalers(load);
    let ours = figures(load, &load.cluster.start_component("hpa", &["--hpa-controller"]), minutes);
    create_autoscalers(load);
    let mut command = Command::new(tool("kube-controller-manager"));
    command.args(["--controllers=horizontalpodautoscaling", "--leader-elect=false", "--secure-port=0"]);
    command.arg("--kubeconfig").arg(crate::peer(&load.cluster));
    [ours, figures(load, &Process::start(command), minutes)]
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

fn figures(load: &Load, controller: &Process, minutes: u32) -> Figures {
    sleep(seconds(30));
    let window = watch(&load.cluster, &[controller], minutes);
    // The usage is noisy, so nearly every evaluation changes the status.
    let evaluations = window.calls.iter().filter(|call| call.resource == "horizontalpodautoscalers/status").count();
    vec![
        (
            "HPA: seconds between status writes".into(),
            f64::from(60 * minutes) * load.workloads as f64 / evaluations as f64,
        ),
        ("HPA: CPU-seconds a minute".into(), window.cpu[0]),
        ("HPA: API calls a minute".into(), window.calls.len() as f64 / f64::from(minutes)),
        ("HPA: peak memory, MiB".into(), peak_memory(controller)),
    ]
}
