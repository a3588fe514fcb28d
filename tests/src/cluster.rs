//! A real control plane on loopback, with podfit's CRDs and the chart's RBAC installed.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::node::Nodes;
use crate::{Api, Authority, Call, Component, Identity, MetricsFault, Namespace, Object, Process};
use crate::{audit, free_port, lock, pki, render_chart, repository, run, scratch_dir, tool, wait};

/// What a private cluster runs.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// kube-controller-manager's `--controllers`. With none, it is not started.
    pub controllers: &'a str,
    pub controller_manager_flags: &'a [&'a str],
    /// These come last, so they override the testbed's own.
    pub api_server_flags: &'a [&'a str],
    /// The API server's port, if not any free one.
    pub port: Option<u16>,
    /// Whether to run the scheduler and the simulated node `node`, and to serve its usage as `metrics.k8s.io`.
    pub simulated_node: bool,
    /// Whether to install the CRDs and the chart's RBAC.
    pub install: bool,
}

impl Options<'_> {
    /// The controllers that run by default. The built-in HPA controller is not among them.
    pub const CONTROLLERS: &'static str = "deployment,replicaset,statefulset,daemonset,job,cronjob,\
        replicationcontroller,disruption,resourcequota,garbagecollector,namespace,serviceaccount";
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self {
            controllers: Self::CONTROLLERS,
            controller_manager_flags: &[],
            api_server_flags: &[],
            port: None,
            simulated_node: true,
            install: true,
        }
    }
}

/// A handle on a cluster, which stops when the last handle is dropped. It dereferences to an administrator's [`Api`].
#[derive(Clone)]
pub struct Cluster(Arc<Inner>);

struct Inner {
    api: Api,
    dir: PathBuf,
    url: String,
    authority: Authority,
    front_proxy: Identity,
    nodes: Nodes,
    api_server: Mutex<Process>,
    others: Mutex<Vec<Process>>,
}

impl Cluster {
    /// The cluster that tests share. No podfit webhook runs in it.
    pub fn shared() -> Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(Options::default()));
        SHARED.clone()
    }

    /// A second shared cluster, in which one podfit-webhook with default flags serves every namespace.
    pub fn shared_with_webhook() -> (Self, &'static Component) {
        static SHARED: LazyLock<(Cluster, Component)> = LazyLock::new(|| {
            let cluster = Cluster::start(Options::default());
            let webhook = cluster.start_webhook(&[]);
            (cluster, webhook)
        });
        (SHARED.0.clone(), &SHARED.1)
    }

    /// Starts a cluster of the caller's own.
    pub fn start(options: Options) -> Self {
        let dir = scratch_dir("cluster");
        let authority = Authority::new("testbed");
        let front_proxy_authority = Authority::new("front-proxy");
        let front_proxy = front_proxy_authority.issue("front-proxy-client", &[]);
        let (etcd, etcd_url) = start_etcd(&dir);

        let port = options.port.unwrap_or_else(free_port);
        let url = format!("https://127.0.0.1:{port}");
        let token = format!("{:032x}", rand::random::<u128>());
        fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n")).expect("a token file");
        write_kubeconfig(&dir.join("kubeconfig"), &url, &authority, &token);
        let mut command = api_server_command(&dir, &authority, &front_proxy_authority, &front_proxy);
        command.args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}")]);
        command.args(options.api_server_flags);

        let api = Api::connect(&dir.join("kubeconfig"));
        let (nodes, api_server) = (Nodes::new(api.client()), Mutex::new(Process::start(command)));
        let others = Mutex::new(vec![etcd]);
        let cluster = Self(Arc::new(Inner { api, dir, url, authority, front_proxy, nodes, api_server, others }));
        cluster.wait_for_api_server();
        if options.install {
            cluster.install_crds();
            cluster.install_rbac(&[]);
        }
        if options.simulated_node {
            cluster.start_controller("kube-scheduler", &[]);
            cluster.add_node("node", "1000", "4000Gi", json!({}));
            cluster.serve_api("metrics.k8s.io", "v1beta1", cluster.0.nodes.metrics_api());
        }
        if !options.controllers.is_empty() {
            let controllers = format!("--controllers={}", options.controllers);
            let root_ca = format!("--root-ca-file={}", cluster.authority().certificate.display());
            let flags = [&[controllers.as_str(), root_ca.as_str()], options.controller_manager_flags].concat();
            cluster.start_controller("kube-controller-manager", &flags);
        }
        cluster
    }

    /// A new namespace, whose name is `name` with a number if that is taken.
    pub fn namespace(&self, name: &str) -> Namespace {
        Namespace::create(self.clone(), name)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.dir.join("kubeconfig")
    }

    /// A kubeconfig with a token of a ServiceAccount.
    pub fn kubeconfig_for(&self, namespace: &str, account: &str) -> PathBuf {
        let path = self.within(namespace).path("serviceaccounts", &format!("{account}/token"));
        let request = json!({"spec": {"expirationSeconds": 30 * 86_400}});
        let answer = self.call("POST", &path, &request).unwrap_or_else(|error| panic!("no token: {}", error.message));
        let file = scratch_dir(account).join("kubeconfig");
        write_kubeconfig(&file, &self.0.url, &self.0.authority, answer["status"]["token"].text());
        file
    }

    /// A kubeconfig with which an [`Api`] calls a loopback server whose certificate is from [`Self::authority`].
    pub fn kubeconfig_for_server(&self, port: u16) -> PathBuf {
        let file = scratch_dir("server").join("kubeconfig");
        write_kubeconfig(&file, &format!("https://127.0.0.1:{port}"), &self.0.authority, "none");
        file
    }

    /// A command for a program that finds this cluster through `KUBECONFIG`, such as kubectl or helm.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.0.dir.join("kubectl"));
        command
    }

    /// Runs kubectl, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        run(self.command(tool("kubectl")).args(arguments))
    }

    /// The authority that signed the API server's certificate.
    pub fn authority(&self) -> &Authority {
        &self.0.authority
    }

    /// The client certificate that the API server presents to aggregated APIs.
    pub fn front_proxy(&self) -> &Identity {
        &self.0.front_proxy
    }

    /// Every request that a ServiceAccount has made, oldest first.
    pub fn calls(&self) -> Vec<Call> {
        self.calls_mentioning("")
    }

    pub(crate) fn calls_mentioning(&self, text: &str) -> Vec<Call> {
        audit::read(&self.0.dir.join("audit.log"), text)
    }

    /// The API server's process, to kill or to pause.
    pub fn api_server(&self) -> MutexGuard<'_, Process> {
        lock(&self.0.api_server)
    }

    /// Kills the API server if it runs, starts it again and waits until it is ready.
    pub fn restart_api_server(&self) {
        self.api_server().respawn();
        self.wait_for_api_server();
    }

    /// Adds a simulated node. `extra` is merged into the Node, for labels and taints.
    pub fn add_node(&self, name: &str, cpu: &str, memory: &str, extra: Value) {
        self.create(crate::merge(self.0.nodes.add(name, cpu, memory), extra));
    }

    /// Makes `metrics.k8s.io` misbehave for the whole cluster, or work again with `None`.
    pub fn break_metrics(&self, fault: Option<MetricsFault>) {
        self.0.nodes.break_metrics(fault);
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.0.nodes
    }

    /// Applies the chart's ServiceAccounts, Secrets, roles and bindings, with every component on and any further `values`.
    pub fn install_rbac(&self, values: &[&str]) {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "podfit"}}));
        for object in
            render_chart(&[&["hpa.enabled=true", "nodes.enabled=true", "crds.install=false"], values].concat())
        {
            let is_credential = ["ServiceAccount", "Secret"].contains(&object["kind"].text());
            if is_credential || object["apiVersion"] == "rbac.authorization.k8s.io/v1" {
                self.within("podfit").apply(object);
            }
        }
    }

    fn install_crds(&self) {
        for file in fs::read_dir(repository().join("manifests/crds")).expect("manifests/crds").flatten() {
            self.apply_yaml(&fs::read_to_string(file.path()).expect("a readable CRD"));
        }
        wait("the CRDs to be established", || self.list("crd").iter().all(|crd| crd.is("Established")));
    }

    /// Starts kube-scheduler or a kube-controller-manager, which then runs as long as the cluster.
    pub fn start_controller(&self, program: &str, flags: &[&str]) {
        let mut command = control_plane_command(program);
        command.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"]);
        command.arg("--kubeconfig").arg(self.kubeconfig()).args(flags);
        lock(&self.0.others).push(Process::start(command));
    }

    fn wait_for_api_server(&self) {
        self.api_server().wait_until("the API server", || self.call("GET", "/readyz", &Value::Null).is_ok());
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.0.api
    }
}

fn control_plane_command(program: &str) -> Command {
    let mut command = Command::new(tool(program));
    // Trades memory for CPU, which is what the tests are short of.
    command.env("GOGC", "400").env("GOMEMLIMIT", "3GiB");
    command
}

fn start_etcd(dir: &Path) -> (Process, String) {
    let [clients, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = control_plane_command("etcd");
    command.arg("--data-dir").arg(dir.join("etcd")).arg("--unsafe-no-fsync");
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command.args(["--initial-cluster", &format!("default={peers}")]);
    (Process::start(command), clients)
}

fn api_server_command(dir: &Path, authority: &Authority, proxy_authority: &Authority, proxy: &Identity) -> Command {
    let serving = authority.issue("kube-apiserver", &["127.0.0.1", "localhost", "10.96.0.1"]);
    let (signing_key, verifying_key) = pki::signing_keys();
    fs::write(dir.join("audit.json"), audit::policy().to_string()).expect("an audit policy");
    let mut command = control_plane_command("kube-apiserver");
    command.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        // Nothing would lift the taint that this plugin puts on new nodes.
        "--disable-admission-plugins=TaintNodesByCondition",
        "--enable-priority-and-fairness=false",
        "--requestheader-allowed-names=front-proxy-client",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        "--audit-log-maxsize=10000",
    ]);
    for (flag, file) in [
        ("--tls-cert-file", &serving.certificate),
        ("--tls-private-key-file", &serving.key),
        ("--client-ca-file", &authority.certificate),
        ("--token-auth-file", &dir.join("tokens.csv")),
        ("--service-account-signing-key-file", &signing_key),
        ("--service-account-key-file", &verifying_key),
        ("--requestheader-client-ca-file", &proxy_authority.certificate),
        ("--proxy-client-cert-file", &proxy.certificate),
        ("--proxy-client-key-file", &proxy.key),
        ("--audit-policy-file", &dir.join("audit.json")),
        ("--audit-log-path", &dir.join("audit.log")),
    ] {
        command.arg(flag).arg(file);
    }
    command
}

fn write_kubeconfig(path: &Path, url: &str, authority: &Authority, token: &str) {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testbed",
        "clusters": [{"name": "testbed", "cluster": {"server": url, "certificate-authority": authority.certificate}}],
        "users": [{"name": "testbed", "user": {"token": token}}],
        "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": "testbed"}}],
    });
    fs::write(path, config.to_string()).expect("a kubeconfig");
}
