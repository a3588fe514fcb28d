//! From the last release to this code with `helm upgrade --reuse-values`, and back with `helm rollback`.
//!
//! Helm really installs each chart. The simulated node runs no programs, so the test starts each version's binaries
//! itself, with the arguments in that version's Deployments and under its ServiceAccounts.

use std::path::{Path, PathBuf};

use testbed::*;

use super::files::{IMAGE, package_chart};

const VALUES: [&str; 4] = [
    "image.repository=registry.example/podfit",
    "hpa.enabled=true,hpa.scaledObjectMode=direct",
    "recommender.extraArgs={--confidence-interval-cpu=10s,--confidence-interval-memory=10s}",
    "updater.extraArgs={--eviction-rate-limit=-1}",
];
const UPDATER_STATE: &str = "podfit.io/updater-state";

#[test]
#[ignore = "needs the last release's binaries: `make test-upgrade`"]
fn an_upgrade_and_a_rollback_keep_history_a_back_off_and_a_scaled_object() {
    upgrade_and_roll_back(History::InCheckpoints);
}

#[test]
#[ignore = "needs the last release's binaries: `make test-upgrade`"]
fn so_do_they_with_history_on_a_volume_claim() {
    upgrade_and_roll_back(History::OnClaim);
}

#[derive(Clone, Copy, PartialEq)]
enum History {
    InCheckpoints,
    OnClaim,
}

fn upgrade_and_roll_back(history: History) {
    let released = PathBuf::from(std::env::var("PODFIT_RELEASED").expect("the last release, built"));
    let (old_binaries, new_binaries) = (released.join("target/debug"), binary("podfit-updater").with_file_name(""));
    let cluster = Cluster::start(Options { install: false, ..Options::default() });
    let claim = scratch_dir("claim");
    let volume = || if history == History::OnClaim { claim.clone() } else { scratch_dir("empty") };

    let persistence = format!("--set=recommender.persistence.enabled={}", history == History::OnClaim);
    let values = format!("--set={}", VALUES.join(","));
    helm(&cluster, &["install", "podfit", path(&released.join("manifests/chart")), &values, &persistence]);
    let old = Running::start(&cluster, &old_binaries, &volume());
    let ns = cluster.namespace("shop");
    fill(&ns);
    old.stop();
    prolong_back_off(&ns);
    let mut before = Observed::read(&ns);

    if history == History::OnClaim {
        // The store alone must carry the history.
        ns.list("vpacheckpoint").iter().for_each(|checkpoint| ns.delete("vpacheckpoint", checkpoint.name()));
    }
    helm(&cluster, &["upgrade", "podfit", path(&package_chart()), "--reuse-values"]);
    let image = &cluster.within("podfit").get("deployment", "podfit-updater")["spec"]["template"].container("updater")
        ["image"]
        .clone();
    assert_eq!(image.text(), format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION")));
    before = assert_carries_on(&ns, &new_binaries, &volume(), &before);

    helm(&cluster, &["rollback", "podfit"]);
    assert_carries_on(&ns, &old_binaries, &volume(), &before);

    // It was the back-off that held the evictions, and not some other rule.
    helm(&cluster, &["upgrade", "podfit", path(&package_chart()), "--reuse-values"]);
    let _new = Running::start(&cluster, &new_binaries, &volume());
    ns.patch("vpa", "held", json!({ "metadata": { "annotations": { UPDATER_STATE: null } } }));
    wait("a pod to be replaced", || ns.pods("held").iter().any(|pod| pod.request("app", "cpu") == Some(600)));
}

fn helm(cluster: &Cluster, arguments: &[&str]) {
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": "podfit" } }));
    run(cluster.command(tool("helm")).arg("--namespace=podfit").args(arguments));
}

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// One version's four components.
struct Running(Vec<Component>);

impl Running {
    fn start(cluster: &Cluster, binaries: &Path, volume: &Path) -> Self {
        // Runs the binary of the same name from the folder `$0`.
        let from_folder = ["bash", "-c", r#"exec "$0/${1##*/}" "${@:2}""#, path(binaries)];
        let data_dir = format!("--data-dir={}", volume.display());
        let start = |name| {
            let deployment = cluster.within("podfit").get("deployment", &format!("podfit-{name}"));
            let mut flags: Vec<_> =
                deployment["spec"]["template"].container(name)["args"].items().iter().map(Value::text).collect();
            // The testbed chooses loopback ports in place of these.
            flags.retain(|flag| !["--address=", "--port=", "--data-dir="].iter().any(|own| flag.starts_with(own)));
            if name == "recommender" {
                flags.push(&data_dir);
            }
            let mut component = cluster.spawn_component_under(&from_folder, name, &flags);
            component.wait_ready();
            component
        };
        Self(["webhook", "recommender", "updater", "hpa"].map(start).into())
    }

    fn wait_passes(&self) {
        self.0[1..=2].iter().for_each(|component| component.wait_passes(5));
    }

    fn stop(mut self) {
        self.0.iter_mut().rev().for_each(|component| assert!(component.terminate().success()));
    }
}

/// Has the running version build up a history, settle two pods, back off from evictions, and scale a Deployment.
fn fill(ns: &Namespace) {
    ns.script("peak").usage("500m", "3Gi");
    ns.deploy("peak", 1, "100m", "200Mi");
    ns.vpa("peak", "Off");
    ns.script("settled").usage("500m", "1Gi");
    ns.deploy("settled", 2, "100m/200m", "200Mi/2Gi");
    ns.vpa("settled", "InPlaceOrRecreate");
    ns.deploy("scaled", 1, "10m", "10Mi");
    scale_to(ns, 2);

    // From here on, only history can keep this target up.
    wait("the peak to be covered", || ns.get("vpa", "peak").target("app", "memory") > Some(3 * GI));
    ns.script("peak").usage("500m", "600Mi");
    ns.wait_pods("settled", 2, "at their target", |pod| {
        pod.running_request("app", "cpu") == Some(587) && pod.request("app", "memory") > Some(GI)
    });

    // One replacement comes back unsized. Then the label that caused it goes, so only the back-off holds evictions.
    let skips_webhook = |value: Value| json!({ "metadata": { "labels": { "podfit.io/skip-webhook": value } } });
    let template = |value: Value| json!({ "kind": "ReplicaSet", "spec": { "template": skips_webhook(value) } });
    ns.roll_out(merge(deployment("held", 3, &[container("app", "100m", "100Mi")]), template("true".into())));
    let spec = json!({ "targetRef": { "kind": "ReplicaSet" }, "recommenders": [{ "name": "test" }] });
    ns.apply(merge(vpa("held", "Recreate"), json!({ "spec": spec })));
    ns.recommend("held", "600m", "100Mi");
    wait("a back-off", || !back_off(ns).is_null());
    ns.patch("replicaset", "held", template(Value::Null));
    for pod in ns.wait_ready("held", 3) {
        ns.patch("pod", pod.name(), skips_webhook(Value::Null));
    }
}

/// Gives the ScaledObject a schedule that is always active, and waits until its Deployment follows.
fn scale_to(ns: &Namespace, replicas: usize) {
    let schedule = |start, end| {
        let metadata =
            json!({ "timezone": "UTC", "start": start, "end": end, "desiredReplicas": replicas.to_string() });
        json!({ "type": "cron", "metadata": metadata })
    };
    let triggers = [schedule("0 0 * * *", "0 18 * * *"), schedule("0 12 * * *", "0 6 * * *")];
    ns.apply(json!({
        "apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": { "name": "scaled" },
        "spec": { "scaleTargetRef": { "name": "scaled" }, "pollingInterval": 1, "triggers": triggers },
    }));
    ns.wait_ready("scaled", replicas);
}

fn back_off(ns: &Namespace) -> Value {
    let vpa = ns.get("vpa", "held");
    serde_json::from_str::<Value>(vpa.annotation(UPDATER_STATE).unwrap_or("{}")).unwrap()["backOff"].take()
}

/// A first back-off lasts five minutes, and this test may take longer.
fn prolong_back_off(ns: &Namespace) {
    let until = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    let state = json!({ "backOff": merge(back_off(ns), json!({ "until": format!("{until:.0}") })) });
    ns.patch("vpa", "held", json!({ "metadata": { "annotations": { UPDATER_STATE: state.to_string() } } }));
}

/// What must outlast a change of version.
#[derive(Debug)]
struct Observed {
    targets: [Value; 2],
    first_sample: Value,
    samples: i64,
    back_off: Value,
    evictions_and_resizes: [Vec<String>; 2],
    scaled_pods: Vec<String>,
}

impl Observed {
    fn read(ns: &Namespace) -> Self {
        let checkpoint = ns.get("vpacheckpoint", "peak-app");
        Self {
            targets: ["peak", "settled"].map(|vpa| ns.get("vpa", vpa).recommendation("app")["target"].clone()),
            first_sample: checkpoint["status"]["firstSampleStart"].clone(),
            samples: checkpoint["status"]["totalSamplesCount"].as_i64().unwrap(),
            back_off: back_off(ns),
            evictions_and_resizes: [ns.evictions(), ns.resizes()],
            scaled_pods: ns.pods("scaled").iter().map(|pod| pod.uid().to_owned()).collect(),
        }
    }
}

/// Runs a version for some passes and stops it. Each component must be at work, and change nothing that was settled.
fn assert_carries_on(ns: &Namespace, binaries: &Path, volume: &Path, before: &Observed) -> Observed {
    ns.patch("vpa", "peak/status", json!({ "status": { "recommendation": null } }));
    ns.patch("vpa", "held/status", json!({ "status": { "conditions": null } }));
    let running = Running::start(&ns.cluster, binaries, volume);
    wait("a new recommendation", || ns.get("vpa", "peak").target("app", "memory"));
    wait_eq("the reason for holding", "ReplacementNotSized", || {
        ns.get("vpa", "held").condition("UpdateHeld")["reason"].clone()
    });
    let new_pod = sibling(&ns.pods("held")[0]);
    wait("a new pod to be sized", || ns.dry_run(&new_pod).is_ok_and(|pod| pod.request("app", "cpu") == Some(600)));
    scale_to(ns, before.scaled_pods.len() + 1);
    running.wait_passes();
    running.stop();

    let after = Observed::read(ns);
    assert_eq!(after.targets, before.targets);
    assert_eq!(after.first_sample, before.first_sample);
    assert!(after.samples > before.samples, "{} samples became {}", before.samples, after.samples);
    assert_eq!(after.back_off, before.back_off);
    assert_eq!(after.evictions_and_resizes, before.evictions_and_resizes);
    assert!(before.scaled_pods.iter().all(|pod| after.scaled_pods.contains(pod)), "a scaled pod was lost");
    after
}
