//! `make demo`: podfit's binaries on a local control plane, taking the examples through each update mode.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use testbed::*;

/// Has the recommender trust a minute of history as it would a day's.
const IMPATIENT: [&str; 2] = ["--confidence-interval-cpu=1m", "--confidence-interval-memory=1m"];

fn main() {
    let once = std::env::args().any(|argument| argument == "--once");
    println!("The control plane and podfit are real. The node is simulated: nothing runs in its pods, and their usage");
    println!("is scripted. To save you the wait, podfit samples every second and trusts a minute as it would a day.");

    heading("Setting up");
    let cluster = progress("starting etcd and Kubernetes", || Cluster::start(Options::default()));
    let _components = progress("starting podfit's webhook, recommender and updater", || {
        let webhook = cluster.start_webhook(&[]);
        [webhook, cluster.start_component("recommender", &IMPATIENT), cluster.start_component("updater", &[])]
    });
    let ns = cluster.namespace("demo");
    progress("applying manifests/examples", || {
        kubectl(&ns, &["apply", "--filename", &repository().join("manifests/examples").display().to_string()]);
        for (app, replicas) in [("docs", 1), ("blog", 1), ("cache", 1), ("shop", 2), ("gateway", 2)] {
            ns.wait_ready(app, replicas);
        }
    });

    recommend(&ns);
    size_at_creation(&ns);
    resize_in_place(&ns);
    evict(&ns);
    fall_back(&ns);
    answer_an_oom_kill(&ns);
    let _worker = scale_from_zero(&ns);
    let _nodes = outgrow_a_node(&ns);

    heading("Asking podfit why");
    show(&ns, &["podfit", "get"]);
    show(&ns, &["podfit", "explain", "cache"]);

    if !once {
        heading("Your turn, in another terminal");
        println!("  export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("  export PATH={}", search_path("$PATH"));
        println!("  kubectl -n demo describe vpa gateway");
        println!("  kubectl podfit explain shop -n demo");
        println!("\nCtrl-C stops everything and removes the cluster.");
        loop {
            std::thread::park();
        }
    }
}

fn recommend(ns: &Namespace) {
    heading("Off: a recommendation, and no change");
    println!("  docs asks for {} and uses 200m and 300Mi.", size(&ns.pods("docs")[0]));
    ns.script("docs").usage("200m", "300Mi");
    await_recommendation(ns, "docs");
    show(ns, &["get", "vpa", "docs"]);
}

fn size_at_creation(ns: &Namespace) {
    heading("Initial: new pods are sized as they are created");
    ns.script("blog").usage("300m", "400Mi");
    await_recommendation(ns, "blog");
    let old = ns.pods("blog").remove(0);
    show(ns, &["scale", "deployment", "blog", "--replicas=2"]);
    let new = ns.wait_ready("blog", 2).into_iter().find(|pod| pod.uid() != old.uid()).expect("a second pod");
    assert!(has_grown(&new), "the webhook did not size {}", new.name());
    println!("  {} keeps {}.\n  {} was created with {}.", old.name(), size(&old), new.name(), size(&new));
}

fn resize_in_place(ns: &Namespace) {
    heading("InPlace: a running pod is resized");
    let before = ns.pods("cache").remove(0);
    ns.script("cache").usage("500m", "450Mi");
    let after = progress("waiting for the resize", || ns.wait_pods("cache", 1, "resized", has_grown).remove(0));
    assert_eq!((after.uid(), after.restarts("redis")), (before.uid(), 0), "the pod was disrupted");
    println!("  {} went from {} to {}, with no restart.", after.name(), size(&before), size(&after));
}

fn evict(ns: &Namespace) {
    heading("Recreate: pods are evicted, one at a time");
    ns.script("shop").usage("400m", "350Mi");
    report_replacement(ns, "shop");
}

fn fall_back(ns: &Namespace) {
    heading("InPlaceOrRecreate: the node refuses the resize as Infeasible, so podfit evicts");
    ns.script("gateway").resizes(Resizes::Infeasible).usage("800m", "300Mi");
    report_replacement(ns, "gateway");
    assert!(ns.resizes().iter().any(|pod| pod.starts_with("gateway")), "no resize was tried first");
}

fn answer_an_oom_kill(ns: &Namespace) {
    heading("An OOM kill is answered at once");
    let before = ns.pods("cache").remove(0);
    ns.script("cache").oom_kill();
    let limit = |pod: &Value| pod.limit("redis", "memory").unwrap_or(0) / MI;
    let raised = |pod: &Value| limit(pod) > limit(&before);
    let after = progress("killing cache and waiting for more memory", || ns.wait_pods("cache", 1, "raised", raised));
    println!("  Its limit went from {}Mi to {}Mi.", limit(&before), limit(&after[0]));
}

fn scale_from_zero(ns: &Namespace) -> Component {
    static ORDERS: AtomicU32 = AtomicU32::new(0);
    heading("ScaledObject: replicas follow open orders, from zero and back");
    let stats = async || json!({"open": ORDERS.load(Ordering::Relaxed)}).to_string();
    let url = format!("http://{}", serve(axum::Router::new().fallback(stats)));

    let worker = ns.start("hpa", &["--scaled-object-mode=direct", "--horizontal-pod-autoscaler-sync-period=1s"]);
    ns.deploy("packer", 0, "100m", "100Mi");
    let trigger =
        json!({"type": "metrics-api", "metadata": {"url": url, "valueLocation": "open", "targetValue": "50"}});
    let spec =
        json!({"scaleTargetRef": {"name": "packer"}, "pollingInterval": 1, "cooldownPeriod": 2, "triggers": [trigger]});
    ns.apply(
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": "packer"}, "spec": spec}),
    );
    for (orders, replicas) in [(230, 5), (0, 0)] {
        ORDERS.store(orders, Ordering::Relaxed);
        let pods = progress("waiting for the replicas", || ns.wait_ready("packer", replicas));
        println!("  With {orders} orders open, at 50 for each, packer has {} pods.", pods.len());
    }
    worker
}

fn outgrow_a_node(ns: &Namespace) -> (Component, Fleet) {
    heading("Nodes: a pod outgrows its node, a node comes, and after right-sizing it goes");
    let fleet = Fleet::start(&ns.cluster, &ns.cluster);
    fleet.add_group("small", NodeSize::SMALL, 1, 5);
    fleet.add_group("large", NodeSize::LARGE, 0, 5);
    let small = fleet.wait_nodes("small", 1).remove(0);
    let hasty =
        ["--scale-down-unneeded-time=2s", "--scale-down-delay-after-add=2s", "--node-delete-delay-after-taint=1s"];
    let nodes = ns.cluster.start_component("nodes", &hasty);

    let in_a_group = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "group", "operator": "Exists"}]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": in_a_group}});
    let placement = json!({"spec": {"template": {"spec": {"affinity": affinity}}}});
    ns.script("ledger").usage("200m", "1Gi");
    ns.roll_out(merge(deployment("keeper", 1, &[container("app", "2100m", "1Gi")]), placement.clone()));
    ns.roll_out(merge(deployment("ledger", 2, &[container("app", "250m", "5Gi")]), placement));
    // The demo writes these two recommendations itself, since memory targets take days to fall.
    ns.apply(merge(vpa("ledger", "Recreate"), json!({"spec": {"recommenders": [{"name": "demo"}]}})));
    nodes.wait_passes(1);

    let on = |pod: &Value| pod["spec"]["nodeName"].text().to_owned();
    ns.recommend("ledger", "250m", "20Gi");
    let has_moved = |pod: &Value| pod.is("Ready") && running(pod, "memory") == 20 * GI;
    let pods = progress("ledger needs 20Gi, and its node has 14Gi", || ns.wait_pods("ledger", 2, "moved", has_moved));
    println!("  {} was ordered first. Then both pods moved there from {small}.", on(&pods[0]));
    show(ns, &["podfit", "nodes"]);
    ns.recommend("ledger", "250m", "2Gi");
    progress("ledger needs only 2Gi", || fleet.wait_nodes("large", 0));
    assert_eq!(fleet.undrained(), [""; 0], "a node went with pods on it");
    println!("  Its pods are back on {}, and the large node has gone.", on(&ns.wait_ready("ledger", 2)[0]));
    (nodes, fleet)
}

fn await_recommendation(ns: &Namespace, name: &str) {
    let provided = || ns.get("vpa", name).is("RecommendationProvided");
    progress("waiting for a recommendation", || wait("a recommendation", provided));
}

fn report_replacement(ns: &Namespace, app: &str) {
    let before = ns.pods(app);
    let replaced = |pod: &Value| has_grown(pod) && before.iter().all(|old| old.uid() != pod.uid());
    let after = progress("waiting for the replacements", || ns.wait_pods(app, before.len(), "replaced", replaced));
    for (old, new) in before.iter().zip(&after) {
        assert!(ns.evictions().iter().any(|name| name == old.name()), "{} was not evicted", old.name());
        println!("  {} was evicted; {} has {}.", old.name(), new.name(), size(new));
    }
}

/// What a pod's first container runs with.
fn running(pod: &Value, resource: &str) -> i64 {
    pod.running_request(pod["spec"]["containers"][0]["name"].text(), resource).unwrap_or(0)
}

/// Whether a pod runs with more than the 100m that its example asks for.
fn has_grown(pod: &Value) -> bool {
    running(pod, "cpu") > 100
}

fn size(pod: &Value) -> String {
    format!("{}m and {}Mi", running(pod, "cpu"), running(pod, "memory") / MI)
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Does some slow work under a spinner, and then says how long it took.
fn progress<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let style = ProgressStyle::with_template("  {spinner} {msg} ({elapsed})").expect("a valid template");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(what.to_owned());
    spinner.enable_steady_tick(Duration::from_millis(120));
    let start = Instant::now();
    let result = work();
    spinner.finish_and_clear();
    println!("  {what}: {:.1} s", start.elapsed().as_secs_f64());
    result
}

/// A search path that finds kubectl and its podfit plugin before `rest`.
fn search_path(rest: &str) -> String {
    let [kubectl, plugin] = [tool("kubectl"), binary("kubectl-podfit")].map(|program| program.with_file_name(""));
    format!("{}:{}:{rest}", kubectl.display(), plugin.display())
}

fn kubectl(ns: &Namespace, arguments: &[&str]) -> String {
    let mut command = ns.cluster.command(tool("kubectl"));
    run(command.env("PATH", search_path("/bin")).args(arguments).args(["--namespace", &ns.name]))
}

fn show(ns: &Namespace, arguments: &[&str]) {
    println!("  $ kubectl {}", arguments.join(" "));
    kubectl(ns, arguments).lines().for_each(|line| println!("  {line}"));
}
