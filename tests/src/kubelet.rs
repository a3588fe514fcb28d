//! A cluster with a real kubelet and containerd, for use inside `tests/node/sandbox.sh`.
//!
//! metrics-server is not packaged, so `metrics.k8s.io` is served here from the kubelet's `/metrics/resource`, which is
//! what metrics-server reads too.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::node::metrics;
use crate::{Cluster, Object, Options, Process, http_get, lock, run, scratch_dir, tool};

/// The node's address on the pods' bridge.
const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
const READ_ONLY_PORT: u16 = 10255;
/// A rate over less than this is mostly the noise of CPU throttling.
const SHORTEST_WINDOW_MS: i64 = 1500;

/// The running node. Its images are `localhost/podfit:test` and `localhost/busybox:test`.
pub struct RealNode {
    pub cluster: Cluster,
    _processes: [Process; 2],
}

impl RealNode {
    /// Starts the control plane and the node, with nothing of podfit installed.
    pub fn start() -> Self {
        // Anywhere else, a kubelet would take over the host.
        assert!(std::env::var_os("PODFIT_SANDBOX").is_some(), "run this through `make test-node`");
        let files = PathBuf::from(std::env::var_os("NODE_FILES").expect("NODE_FILES"));
        let cluster = Cluster::start(Options {
            controllers: &format!(
                "{},endpoint,endpointslice,endpointslicemirroring,root-ca-cert-publisher",
                Options::CONTROLLERS
            ),
            // With no kube-proxy, the API server must call webhooks at their pods' addresses.
            api_server_flags: &["--bind-address=0.0.0.0", "--enable-aggregator-routing"],
            port: Some(443),
            simulated_node: false,
            install: false,
            ..Options::default()
        });
        cluster.start_controller("kube-scheduler", &[]);
        let containerd = start_containerd(&files);
        let mut kubelet = start_kubelet(&cluster);
        kubelet.wait_until("a Ready node", || cluster.try_get("node", "real").is_some_and(|node| node.is("Ready")));
        let port = cluster.serve_tls(NODE_ADDRESS, metrics::router(KubeletUsage::default()));
        cluster.route_api_to(NODE_ADDRESS, port, "metrics.k8s.io", "v1beta1");
        Self { cluster, _processes: [kubelet, containerd] }
    }

    /// A number from the cgroup of a Burstable pod's container, such as `memory.limit_in_bytes`.
    pub fn cgroup(&self, pod: &Value, container: &str, file: &str) -> Option<i64> {
        let id = pod.container_status(container)["containerID"].text().strip_prefix("containerd://")?;
        let controller = file.split('.').next()?;
        let path = format!("/sys/fs/cgroup/{controller}/kubepods/burstable/pod{}/{id}/{file}", pod.uid());
        fs::read_to_string(path).ok()?.trim().parse().ok()
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = Command::new("sh").args(["-c", "tail -n 30 /var/log/pods/podfit_*/*/*.log"]).status();
        }
    }
}

fn start_containerd(files: &Path) -> Process {
    let (dir, usr) = (scratch_dir("containerd"), files.join("debian/usr"));
    let network = json!({
        "cniVersion": "0.4.0", "name": "pods", "type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
    });
    fs::write(dir.join("pods.conf"), network.to_string()).expect("a network configuration");
    let config = format!(
        r#"version = 2
        disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/busybox:test"
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        disable_apparmor = true
        cni = {{ bin_dir = {:?}, conf_dir = {dir:?} }}"#,
        usr.join("lib/cni"),
    );
    fs::write(dir.join("config.toml"), config).expect("containerd's configuration");
    let mut command = Command::new(usr.join("bin/containerd"));
    command.arg("--config").arg(dir.join("config.toml")).env("PATH", format!("{0}/bin:{0}/sbin", usr.display()));
    let containerd = Process::start(command);
    containerd.wait_log("containerd successfully booted");
    for image in fs::read_dir(files.join("images")).expect("the images").flatten() {
        run(Command::new(usr.join("bin/ctr")).args(["--namespace=k8s.io", "images", "import"]).arg(image.path()));
    }
    containerd
}

fn start_kubelet(cluster: &Cluster) -> Process {
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "readOnlyPort": READ_ONLY_PORT,
        "cgroupDriver": "cgroupfs",
        "protectKernelDefaults": true,
        "makeIPTablesUtilChains": false,
        "failSwapOn": false,
        "oomScoreAdj": 0,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    });
    let file = scratch_dir("kubelet").join("config.json");
    fs::write(&file, config.to_string()).expect("the kubelet's configuration");
    let mut command = Command::new(tool("kubelet"));
    command.arg("--config").arg(file).arg("--kubeconfig").arg(cluster.kubeconfig());
    command.args(["--hostname-override=real", &format!("--node-ip={NODE_ADDRESS}"), "--housekeeping-interval=2s"]);
    Process::start(command)
}

/// A container's namespace, pod and name.
type Key = [String; 3];

/// One reading of a container's counters.
#[derive(Clone, Copy, Default)]
struct Reading {
    millisecond: i64,
    cpu_seconds: f64,
    memory: f64,
}

/// Each container's last two distinct readings, from which its CPU rate follows.
#[derive(Default)]
struct KubeletUsage(Mutex<BTreeMap<Key, [Reading; 2]>>);

impl metrics::Source for KubeletUsage {
    fn samples(&self, namespace: Option<&str>, wanted: &dyn Fn(&Value) -> bool) -> Vec<Value> {
        let get = |path| http_get(READ_ONLY_PORT, path).unwrap_or_default().1;
        let mut history = lock(&self.0);
        let advance = |(key, new): (Key, Reading)| {
            let readings = match history.get(&key) {
                Some(&[_, last]) if new.cpu_seconds < last.cpu_seconds => [new, new],
                Some(&[_, last]) if new.millisecond >= last.millisecond + SHORTEST_WINDOW_MS => [last, new],
                known => known.copied().unwrap_or([new, new]),
            };
            (key, readings)
        };
        *history = readings(&get("/metrics/resource")).into_iter().map(advance).collect();

        let pods: Value = serde_json::from_str(&get("/pods")).unwrap_or_default();
        let pods = pods["items"].items().iter().map(|pod| &pod["metadata"]);
        let pods = pods.filter(|pod| namespace.is_none_or(|namespace| pod["namespace"] == namespace));
        pods.filter(|pod| wanted(&pod["labels"])).filter_map(|pod| sample(pod, &history)).collect()
    }
}

fn sample(pod: &Value, history: &BTreeMap<Key, [Reading; 2]>) -> Option<Value> {
    let mut sample = None;
    let mut containers = Vec::new();
    for ([namespace, name, container], [old, new]) in history {
        let window = new.millisecond - old.millisecond;
        if pod["namespace"] == *namespace && pod["name"] == *name && window > 0 {
            let nanocores = (new.cpu_seconds - old.cpu_seconds) * 1e12 / window as f64;
            let usage = json!({"cpu": format!("{nanocores:.0}n"), "memory": format!("{:.0}", new.memory)});
            containers.push(json!({"name": container, "usage": usage}));
            sample = Some(json!({
                "metadata": {"name": name, "namespace": namespace, "labels": pod["labels"]},
                "timestamp": format!("{:.0}", Timestamp::from_millisecond(new.millisecond).ok()?),
                "window": format!("{window}ms"),
                "containers": containers,
            }));
        }
    }
    sample
}

/// Reads lines such as `container_memory_working_set_bytes{container="a",namespace="b",pod="c"} 4096 1700000000000`.
fn readings(page: &str) -> BTreeMap<Key, Reading> {
    let mut readings = BTreeMap::<Key, Reading>::new();
    for line in page.lines() {
        let parts: Vec<_> = line.split(['{', '"', ' ']).collect();
        let [metric, _, container, _, namespace, _, pod, _, value, millisecond] = parts[..] else { continue };
        let (Ok(value), Ok(millisecond)) = (value.parse(), millisecond.parse()) else { continue };
        let reading = readings.entry([namespace, pod, container].map(str::to_owned)).or_default();
        match metric {
            "container_cpu_usage_seconds_total" => (reading.cpu_seconds, reading.millisecond) = (value, millisecond),
            "container_memory_working_set_bytes" => reading.memory = value,
            _ => {}
        }
    }
    readings
}
