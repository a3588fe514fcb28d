//! Each trigger against its real server, or an emulator of it. `make test-triggers` installs the servers and runs this.
#![allow(clippy::unwrap_used)]

mod clouds;
mod databases;
mod kafka;
mod rabbitmq;
mod redis;
mod streams;

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use podfit_net::dial::Dialler;
use podfit_triggers::{Inputs, Network, Owner, Pods, Trigger};
use testbed::*;

/// It has every character that a URL or a connection string gives a meaning to.
const PASSWORD: &str = r"k@y/7:#?% 'x\";
const ESCAPED_PASSWORD: &str = "k%40y%2F7%3A%23%3F%25%20%27x%5C";

/// A server's certificate for `localhost`, and its authority.
struct Certificates {
    server: Identity,
    authority: PathBuf,
    pem: String,
}

static TLS: LazyLock<Certificates> = LazyLock::new(|| {
    let authority = Authority::new("servers");
    let server = authority.issue("localhost", &["localhost", "127.0.0.1"]);
    run(Command::new("chmod").arg("600").arg(&server.key));
    Certificates {
        server,
        pem: std::fs::read_to_string(&authority.certificate).unwrap(),
        authority: authority.certificate,
    }
});

struct NoPods;

impl Pods for NoPods {
    fn count(&self, _: &str, _: &str, _: bool) -> anyhow::Result<usize> {
        anyhow::bail!("these tests have no pods")
    }
}

/// A trigger, as the worker would hold it.
struct Probe(Trigger);

impl Probe {
    #[track_caller]
    fn new(kind: &str, metadata: Value, parameters: &[(&str, &str)]) -> Self {
        static NETWORK: LazyLock<Arc<Network>> = LazyLock::new(|| {
            let guard =
                |address: std::net::IpAddr| if address.is_loopback() { Ok(()) } else { Err("not loopback".into()) };
            Arc::new(Network::new(Dialler::new(guard, Default::default()), Default::default()))
        });
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            polling_interval: seconds(30),
            pods: Arc::new(NoPods),
        };
        // A Secret's value often ends in a newline.
        let parameters = parameters.iter().map(|(key, value)| ((*key).into(), format!("{value}\n"))).collect();
        let (metadata, inputs) =
            (serde_json::from_value(metadata).unwrap(), Inputs { parameters, ..Inputs::default() });
        Self(Trigger::new(NETWORK.clone(), owner, kind, &metadata, &inputs).unwrap())
    }

    fn read(&self) -> Result<f64, String> {
        let reading = runtime().block_on(self.0.read("", jiff::Timestamp::now())).map_err(|error| format!("{error:#}"));
        assert!(reading.as_ref().err().is_none_or(|message| !message.contains("k@y") && !message.contains("k%40y")));
        reading.map(|reading| reading.value)
    }

    #[track_caller]
    fn wait(&self, value: f64) {
        wait_eq("the trigger's value", Ok(value), || self.read());
    }

    #[track_caller]
    fn fails_with(&self, words: &str) {
        let outcome = self.read();
        assert!(outcome.as_ref().is_err_and(|message| message.contains(words)), "{outcome:?}");
    }
}

/// A Deployment at zero, with a ScaledObject and a worker of its own.
struct Workload {
    worker: Component,
    ns: Namespace,
}

impl Workload {
    fn new(kind: &str, metadata: Value, parameters: &[(&str, &str)]) -> Self {
        let ns = Namespace::new(kind);
        ns.cluster.install_rbac(&[&format!("hpa.secretNamespaces={{{}}}", ns.name)]);
        let keys: Vec<_> =
            parameters.iter().map(|(key, _)| json!({"parameter": key, "name": "login", "key": key})).collect();
        let keda = |kind, spec| json!({"apiVersion": "keda.sh/v1alpha1", "kind": kind, "metadata": {"name": "web"}, "spec": spec});
        ns.apply(keda("TriggerAuthentication", json!({"secretTargetRef": keys})));
        ns.deploy("web", 0, "10m", "10Mi");
        let flags = [
            "--scaled-object-mode=direct",
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=0",
            "--trigger-credentials-refresh=3s",
        ];
        let workload = Self { worker: ns.start("hpa", &flags), ns };
        workload.set_secret(parameters);
        let triggers = [json!({"type": kind, "metadata": metadata, "authenticationRef": {"name": "web"}})];
        let spec =
            json!({"scaleTargetRef": {"name": "web"}, "pollingInterval": 1, "cooldownPeriod": 1, "triggers": triggers});
        workload.ns.apply(keda("ScaledObject", spec));
        workload.wait_trigger("True");
        workload
    }

    fn set_secret(&self, parameters: &[(&str, &str)]) {
        let data = Value::from_iter(parameters.iter().map(|(key, value)| (*key, format!("{value}\n"))));
        self.ns.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data}));
    }

    #[track_caller]
    fn wait_trigger(&self, status: &str) {
        wait_eq("the trigger's condition", status, || {
            let condition = self.ns.get("so", "web").condition("Trigger0").clone();
            if condition["status"] == status { status.into() } else { condition.to_string() }
        });
    }

    /// `fill` gives it work for three replicas. They stay while the server is down, and go when `empty` has run.
    fn goes_up_and_down<S>(&self, server: &mut S, [fill, stop, start, empty]: [&dyn Fn(&mut S); 4]) {
        let replicas = || self.ns.get("deployment", "web")["spec"]["replicas"].clone();
        assert_eq!(replicas(), 0);
        fill(server);
        wait_eq("the replicas", 3, replicas);
        stop(server);
        self.wait_trigger("False");
        assert_eq!(replicas(), 3);
        let shown =
            format!("{} {:?} {}", self.ns.get("so", "web")["status"], self.ns.list("events"), self.worker.log());
        assert!(!shown.contains("k@y") && !shown.contains("k%40y"), "{shown}");
        start(server);
        self.wait_trigger("True");
        empty(server);
        wait_eq("the replicas", 0, replicas);
    }
}
