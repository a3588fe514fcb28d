//! podfit's binaries, running against a testbed cluster under the ServiceAccounts that the chart ships.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use crate::{Cluster, Process, free_port, scratch_dir, seconds, wait};

/// The path of a binary of this workspace, built with the same profile as the caller.
pub fn binary(name: &str) -> PathBuf {
    let caller = std::env::current_exe().expect("the path of this program");
    let found = caller.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build` first, as `make test` does"))
}

/// The status and the body of a plain HTTP GET on a loopback port, or `None` if nothing answers.
pub fn http_get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(seconds(30))).ok()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// A running podfit binary. It dereferences to its [`Process`], for logs and signals.
pub struct Component {
    process: Process,
    flags: Vec<String>,
}

impl Cluster {
    /// Starts `recommender`, `updater`, `webhook`, `hpa` or `nodes` for all namespaces, and waits until it is ready.
    #[track_caller]
    pub fn start_component(&self, name: &str, flags: &[&str]) -> Component {
        let mut component = self.spawn_component(name, flags);
        component.wait_ready();
        component
    }

    /// Starts the webhook, and waits until it holds its Lease, which shows that the API server reaches it.
    #[track_caller]
    pub fn start_webhook(&self, flags: &[&str]) -> Component {
        let mut webhook = self.start_component("webhook", flags);
        let lease = || self.within("podfit").try_get("lease", "vpa-admission-controller").is_some();
        webhook.wait_until("the webhook's Lease", lease);
        webhook
    }

    /// Starts a component without waiting for it.
    ///
    /// `flags`, written as `--name=value`, replace the testbed's defaults: loopback ports, a new data directory and
    /// passes every second.
    pub fn spawn_component(&self, name: &str, flags: &[&str]) -> Component {
        self.spawn_component_under(&[], name, flags)
    }

    /// [`Self::spawn_component`] through a command such as `env` or `unshare`, which must end by executing it.
    pub fn spawn_component_under(&self, wrapper: &[&str], name: &str, flags: &[&str]) -> Component {
        let program = format!("podfit-{name}");
        let mut defaults = default_flags(name);
        defaults.push(format!("--kubeconfig={}", self.kubeconfig_for("podfit", &program).display()));
        defaults.retain(|default| !flags.iter().any(|flag| flag.split('=').next() == default.split('=').next()));
        let flags: Vec<_> = defaults.into_iter().chain(flags.iter().map(ToString::to_string)).collect();
        let mut words = wrapper.iter().map(PathBuf::from).chain([binary(&program)]);
        let mut command = Command::new(words.next().expect("at least the binary"));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("NAMESPACE", "podfit").args(words).args(&flags);
        Component { process: Process::start(command), flags }
    }
}

fn default_flags(component: &str) -> Vec<String> {
    let mut flags = vec![format!("--address=127.0.0.1:{}", free_port())];
    if component != "webhook" {
        flags.push("--leader-elect-resource-namespace=podfit".into());
    }
    match component {
        "recommender" => {
            flags.extend(["--recommender-interval=1s".into(), format!("--data-dir={}", scratch_dir("data").display())]);
        }
        "updater" => flags.push("--updater-interval=1s".into()),
        "nodes" => {
            flags.extend(["--scan-interval=1s", "--cloud-provider=clusterapi", "--namespace=podfit"].map(String::from))
        }
        "webhook" => {
            let port = free_port();
            flags.extend(["--bind-address=127.0.0.1".into(), format!("--port={port}"), "--register-by-url".into()]);
            flags.extend(["--webhook-address=https://127.0.0.1".into(), format!("--webhook-port={port}")]);
        }
        "hpa" => flags.extend(["--bind-address=127.0.0.1".into(), format!("--port={}", free_port())]),
        _ => {}
    }
    flags
}

impl Component {
    /// The value of a flag that it was started with, such as `data-dir` or `port`.
    #[track_caller]
    pub fn flag(&self, name: &str) -> &str {
        let prefix = format!("--{name}=");
        let Some(value) = self.flags.iter().find_map(|flag| flag.strip_prefix(&prefix)) else { panic!("no {prefix}") };
        value
    }

    /// A GET on its `--address`.
    pub fn http(&self, path: &str) -> Option<(u16, String)> {
        http_get(self.port(), path)
    }

    /// Whether `/readyz` answers 200.
    pub fn is_ready(&self) -> bool {
        matches!(self.http("/readyz"), Some((200, _)))
    }

    /// Waits until it is ready, and fails at once if it exits.
    #[track_caller]
    pub fn wait_ready(&mut self) {
        let port = self.port();
        self.wait_until("readiness", || matches!(http_get(port, "/readyz"), Some((200, _))));
    }

    /// Sends SIGKILL, starts it again with the same flags, and waits until it is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_ready();
    }

    /// The sum of a metric's series that have all the given labels: `metric("x_total", &[("reason", "Oom")])`.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let (_, page) = self.http("/metrics").unwrap_or_default();
        page.lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name))
            .filter(|line| labels.iter().all(|(key, value)| line.contains(&format!("{key}=\"{value}\""))))
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// Waits for `count` whole passes that start after this call: the way to show that it does nothing.
    #[track_caller]
    pub fn wait_passes(&self, count: u32) {
        let passes = || self.metric("podfit_passes_total", &[]);
        let before = passes();
        wait(&format!("{count} more passes"), || passes() > before + f64::from(count));
    }

    fn port(&self) -> u16 {
        self.flag("address").rsplit(':').next().and_then(|port| port.parse().ok()).expect("a port in --address")
    }
}

impl Deref for Component {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Component {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
