//! One VPA's three components, measured with their default flags.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use jiff::Timestamp;
use testbed::*;

use crate::Figures;
use crate::load::Load;
use crate::meter::{cpu_seconds, p99, peak_memory, watch};

const COMPONENTS: [&str; 3] = ["recommender", "updater", "webhook"];
const REVIEWS: usize = 20_000;
const KILLS: usize = 100;

/// Whose binaries to run.
pub enum Contender {
    Podfit,
    /// A folder with upstream's `recommender`, `updater` and `admission-controller`.
    Upstream(PathBuf),
}

impl Contender {
    /// Starts the recommender, the updater, and the webhook on this port.
    pub fn start(&self, cluster: &Cluster, port: u16) -> [Process; 3] {
        COMPONENTS.map(|component| Process::start(command(cluster, self, component, port)))
    }
}

pub fn measure(load: &Load, contender: &Contender, minutes: u32) -> Figures {
    load.reset_autoscalers();
    let mut figures = Figures::default();
    let (start, port) = (Instant::now(), free_port());
    let processes = contender.start(&load.cluster, port);
    wait_up_to(seconds(900), "recommendations", || load.is_recommended());
    figures.record("Seconds until every VPA has a recommendation", start.elapsed().as_secs_f64());

    sleep(seconds(60));
    let window = watch(&load.cluster, &processes.each_ref(), minutes);
    itemise(&mut figures, "CPU-seconds a minute", &window.cpu);
    let writes = window.calls.iter().filter(|call| call.wrote()).count();
    figures.record("API writes a minute", writes as f64 / f64::from(minutes));

    let [recommender, updater, webhook] = processes;
    let review = |figures: &mut Figures, spread: &str, workloads: Vec<_>| {
        let cpu_before = cpu_seconds(&webhook);
        let latencies = review_pods(load, workloads, port);
        let cpu = (cpu_seconds(&webhook) - cpu_before) * 1e6 / REVIEWS as f64;
        figures.record(&format!("Webhook CPU a request, {spread}, µs"), cpu);
        figures.record(&format!("Webhook p99, {spread}, µs"), p99(latencies));
    };
    review(&mut figures, "VPAs spread out", load.each().take(50).collect());
    if matches!(contender, Contender::Podfit) {
        let delays = kill_pods(load);
        figures.record("OOM report to resize, mean, seconds", delays.iter().sum::<f64>() / delays.len() as f64);
        figures.record("OOM report to resize, p99, seconds", p99(delays));
    }

    let memory = || [&recommender, &updater, &webhook].map(peak_memory);
    figures.record("Peak memory before a relist, MiB", memory().iter().sum());
    // Watchers list again once a restarted API server no longer has their resource version.
    let restarted = Timestamp::now();
    load.cluster.restart_api_server();
    sleep(seconds(75));
    let relists = |call: &Call| call.verb == "list" || call.uri.contains("sendInitialEvents=true");
    let relisted =
        load.cluster.calls().iter().any(|call| call.at > restarted && call.resource == "pods" && relists(call));
    assert!(relisted, "the restart of the API server caused no relist");
    itemise(&mut figures, "Peak memory, MiB", &memory());

    // These two would compete for the CPU while they work through the new VPAs.
    drop((recommender, updater));
    let crowded = load.crowd_one_namespace();
    sleep(seconds(5));
    review(&mut figures, "VPAs in one namespace", crowded);
    figures
}

/// Records the sum, and each component's part.
pub fn itemise(figures: &mut Figures, name: &str, values: &[f64]) {
    figures.record(name, values.iter().sum());
    for (component, value) in COMPONENTS.iter().zip(values) {
        figures.record(&format!("{name}: {component}"), *value);
    }
}

fn command(cluster: &Cluster, contender: &Contender, component: &str, port: u16) -> Command {
    let own_name = format!("podfit-{component}");
    let (program, kubeconfig) = match contender {
        Contender::Podfit => (binary(&own_name), cluster.kubeconfig_for("podfit", &own_name)),
        Contender::Upstream(dir) => {
            (dir.join(component.replace("webhook", "admission-controller")), crate::peer(cluster))
        }
    };
    let mut command = Command::new(program);
    command.env_clear().env("NAMESPACE", "podfit").arg(format!("--address=127.0.0.1:{}", free_port()));
    command.arg("--kubeconfig").arg(kubeconfig);
    if component == "recommender" && matches!(contender, Contender::Podfit) {
        command.arg("--data-dir").arg(scratch_dir("data"));
    }
    if component == "webhook" {
        let identity = cluster.authority().issue("webhook", &["127.0.0.1"]);
        command.args(["--register-by-url", "--webhook-address=https://127.0.0.1"]);
        command.args([format!("--port={port}"), format!("--webhook-port={port}")]);
        command.arg("--client-ca-file").arg(&cluster.authority().certificate);
        command.arg("--tls-cert-file").arg(identity.certificate).arg("--tls-private-key").arg(identity.key);
    }
    command
}

/// Sends reviews straight to the webhook, one at a time over kept-alive TLS, and returns their latencies in µs.
fn review_pods(load: &Load, workloads: Vec<(&Namespace, String)>, port: u16) -> Vec<f64> {
    let review = |(ns, name): (&Namespace, String)| {
        let mut pod = ns.pods(&name).remove(0);
        (pod["status"], pod["metadata"]["managedFields"]) = (json!({}), Value::Null);
        let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let request = json!({
            "uid": pod.uid(), "operation": "CREATE", "namespace": ns.name, "userInfo": {}, "object": pod,
            "kind": kind, "requestKind": kind, "resource": resource, "requestResource": resource, "dryRun": false,
        });
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
    };
    let reviews: Vec<_> = workloads.into_iter().map(review).collect();
    let webhook = Api::connect(&load.cluster.kubeconfig_for_server(port));
    let send = |review| {
        let start = Instant::now();
        let answer = webhook.call("POST", "/", review).expect("an answer from the webhook");
        assert!(answer["response"]["patch"].is_string(), "the pod was not sized: {answer}");
        start.elapsed().as_secs_f64() * 1e6
    };
    reviews.iter().cycle().take(REVIEWS).map(send).collect()
}

/// OOM-kills a pod of one workload after another, and returns the seconds from each kill's report to that pod's resize.
fn kill_pods(load: &Load) -> Vec<f64> {
    let victims: Vec<_> = load.each().take(KILLS).map(|(ns, name)| (ns, ns.pods(&name).remove(0))).collect();
    let kill = |(ns, pod): &(&Namespace, Value)| {
        sleep(seconds(1) * 7 / 10);
        let mut unreported = Timestamp::now();
        ns.script(pod.name()).container("app").oom_kill();
        // The simulated node is slow at this size. The clock starts at the last look that did not show the kill.
        wait("the kill's report", || {
            let looked = Timestamp::now();
            let reported = ns.get("pod", pod.name())["status"].to_string().contains("OOMKilled");
            unreported = if reported { unreported } else { looked };
            reported
        });
        unreported
    };
    let killed: Vec<_> = victims.iter().map(kill).collect();
    wait("every killed pod to be resized", || {
        let calls = load.cluster.calls();
        let delay = |((_, pod), killed): (&(&Namespace, Value), &Timestamp)| {
            let mut resizes = calls.iter().filter(|call| call.resource == "pods/resize" && call.at > *killed);
            Some(resizes.find(|call| call.name == pod.name())?.at.duration_since(*killed).as_secs_f64())
        };
        victims.iter().zip(&killed).map(delay).collect::<Option<Vec<_>>>()
    })
}
