//! A node autoscaler on Cluster API: a full group that stays as it is, and an empty one that bursts of pods fill.

use std::process::Command;
use std::thread::sleep;

use jiff::Timestamp;
use testbed::*;

use crate::Figures;
use crate::load::realistic_container;
use crate::meter::{cpu_seconds, peak_memory, watch};

const PODS_A_NODE: usize = 30;
const LONG: std::time::Duration = std::time::Duration::from_secs(1800);

pub fn measure(nodes: usize, minutes: u32, ours: &mut Figures, theirs: &mut Figures) {
    eprintln!("Creating {nodes} nodes and {} pods", nodes * PODS_A_NODE);
    let cluster =
        Cluster::start(Options { controllers: "deployment,replicaset,garbagecollector", ..Options::default() });
    let (fleet, ns) = (Fleet::start(&cluster, &cluster), cluster.namespace("shop"));
    fleet.add_group("full", NodeSize::SMALL, nodes, nodes);
    fleet.add_group("spare", NodeSize::SMALL, 0, 100);
    wait_up_to(LONG, "the nodes", || cluster.list("nodes").len() > nodes);
    for node in fleet.wait_nodes("full", nodes) {
        let container = merge(realistic_container("app"), json!({"resources": {"requests": {"cpu": "120m"}}}));
        let spec = json!({"spec": {"template": {"spec": {"nodeName": node}}}});
        ns.create(merge(deployment(&node, PODS_A_NODE, &[container]), spec));
    }
    wait_up_to(LONG, "the pods", || {
        sleep(seconds(2));
        ns.list("deployments").iter().all(|it| it["status"]["readyReplicas"] == PODS_A_NODE)
    });

    let contenders = [(Some(binary("podfit-nodes")), ours), (crate::peer_program("cluster-autoscaler"), theirs)];
    for (program, figures) in contenders {
        let Some(program) = program else { continue };
        eprintln!("Measuring {}", program.display());
        let mut command = Command::new(program);
        command.env_clear().args(["--cloud-provider=clusterapi", "--namespace=podfit", "--leader-elect=false"]);
        command.arg(format!("--address=127.0.0.1:{}", free_port())).arg("--kubeconfig").arg(crate::peer(&cluster));
        let autoscaler = Process::start(command);
        sleep(seconds(45));
        figures.record("Nodes: CPU-seconds a minute, at rest", watch(&cluster, &[&autoscaler], minutes).cpu[0]);

        let apart =
            json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}});
        for (name, pods, affinity) in [("packed", 60, json!({})), ("apart", 30, apart)] {
            let (start, cpu) = (Timestamp::now(), cpu_seconds(&autoscaler));
            let spec = json!({"spec": {"template": {"spec": {"affinity": affinity}}}});
            ns.create(merge(deployment(name, pods, &[container("app", "1200m", "1Gi")]), spec));
            wait_up_to(LONG, "the burst", || ns.get("deployment", name)["status"]["readyReplicas"] == pods);
            // The clock starts before the pods are created, so this errs on the long side.
            let is_order = |call: &Call| call.at > start && call.resource.starts_with("machinedeployments");
            let order = cluster.calls().into_iter().find(|call| is_order(call) && call.wrote()).expect("an order");
            let label = format!("Nodes: {pods} pods {name}");
            figures
                .record(&format!("{label}, seconds to the first order"), order.at.duration_since(start).as_secs_f64());
            figures.record(
                &format!("{label}, seconds until all run"),
                Timestamp::now().duration_since(start).as_secs_f64(),
            );
            sleep(seconds(15));
            figures.record(&format!("{label}, nodes added"), fleet.target("spare") as f64);
            figures.record(&format!("{label}, CPU-seconds"), cpu_seconds(&autoscaler) - cpu);
            ns.delete("deployment", name);
            wait("the burst to end", || ns.pods(name).is_empty());
            fleet.set_target("spare", 0);
            fleet.wait_nodes("spare", 0);
            sleep(seconds(15));
        }
        figures.record("Nodes: peak memory, MiB", peak_memory(&autoscaler));
    }
}
