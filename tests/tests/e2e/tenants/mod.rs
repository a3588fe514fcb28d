//! One tenant's objects do not delay another's.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use testbed::*;

use crate::https;

const GROUP: &str = "tenants.example.com";
const HANGING_TARGETS: usize = 17;
const STALLED_BODIES: usize = 310;

#[test]
fn a_good_tenant_is_served_while_every_hostile_object_exists() {
    let cluster = Cluster::start(Options { controllers: "deployment,replicaset", ..Options::default() });
    let good = cluster.namespace("good");
    let bad = cluster.namespace("bad");
    let source = Source::start();
    serve_custom_kinds(&cluster);
    add_hostile_objects(&bad, &source);
    bad.apply(custom_vpa("working", "Working"));
    good.script("web").usage("100m", "850Mi");
    let pods = good.deploy("web", 2, "100m", "1Gi/1Gi");
    let only_memory = json!({"containerPolicies": [{"containerName": "*", "controlledResources": ["memory"]}]});
    good.apply(merge(vpa("web", "InPlaceOrRecreate"), json!({"spec": {"resourcePolicy": only_memory}})));
    add_scaled_object(&good, "worker", json!({"triggers": [source.trigger("queue")]}));

    // The watch of ScaledObjects fails for the two components that answer an OOM kill. Their passes are an hour apart.
    let start_without_scaled_objects = |name: &str| {
        let (proxy, through_proxy) = cluster.proxy_for(name);
        proxy
            .set_rule(|_, uri| if uri.contains("scaledobjects") { Treatment::Refuse(500) } else { Treatment::Forward });
        cluster.start_component(name, &[&through_proxy, &format!("--{name}-interval=1h")])
    };
    let webhook = cluster.start_webhook(&[]);
    let recommender = start_without_scaled_objects("recommender");
    let updater = start_without_scaled_objects("updater");
    let worker =
        cluster.start_component("hpa", &["--scaled-object-mode=direct", "--horizontal-pod-autoscaler-sync-period=1s"]);
    wait("a recommendation", || good.get("vpa", "web").is("RecommendationProvided"));
    wait("the large reply to be read", || source.large_replies.load(Ordering::SeqCst) > 0);

    let _stalled = stall_bodies(&cluster, &webhook);
    let victim = pods[0].name();
    good.script(victim).oom_kill();
    source.queue.store(40, Ordering::SeqCst);
    wait("a new pod to be sized", || good.dry_run(&sibling(&pods[1])).unwrap().annotation("vpaUpdates").is_some());
    wait("the killed pod to have more memory", || good.get("pods", victim).limit("app", "memory") > Some(1200 * MI));
    wait_eq("the good tenant's replicas", 4, || good.get("deployment", "worker")["spec"]["replicas"].clone());
    let polls = source.polls.load(Ordering::SeqCst);
    wait("five more polls", || source.polls.load(Ordering::SeqCst) >= polls + 5);

    // The hostile objects say what is wrong with them, and their own namespace's other targets are read.
    let says = |kind, name, words: &str| bad.get(kind, name)["status"]["conditions"].to_string().contains(words);
    wait("the formulas to be refused", || says("so", "formula-0", "formula") && says("so", "formula-1", "formula"));
    wait("a target to be reported as not answering", || {
        bad.list("vpa").iter().any(|vpa| vpa["status"]["conditions"].to_string().contains("did not answer within 10s"))
    });
    assert!(bad.calls().iter().any(|call| call.resource == "workings/scale" && call.code == 200));
    let dropped = |reason| webhook.metric("podfit_admission_refusals_total", &[("reason", reason)]);
    wait("stalled bodies to be dropped", || dropped("Busy") + dropped("TooSlow") > 0.0);
    for component in [&webhook, &recommender, &updater, &worker] {
        wait("each component to be ready", || component.is_ready());
        assert!(!component.log().contains("panicked"));
    }
    assert_eq!(good.evictions(), [""; 0]);
}

fn add_hostile_objects(ns: &Namespace, source: &Source) {
    for index in 0..HANGING_TARGETS {
        ns.apply(custom_vpa(&format!("hanging-{index}"), "Hanging"));
    }
    let never = json!({"timezone": "UTC", "start": "0 0 31 2,4,6,9,11 *", "end": "0 1 31 2,4,6,9,11 *", "desiredReplicas": "2"});
    let modifiers = json!({"formula": format!("{}a", "if -".repeat(40)), "target": "1"});
    let named = merge(source.trigger("large"), json!({"name": "a"}));
    for index in 0..2 {
        let formula = json!({"triggers": [named], "advanced": {"scalingModifiers": modifiers}});
        add_scaled_object(ns, &format!("formula-{index}"), formula);
        let crons = vec![json!({"type": "cron", "metadata": never}); 64];
        add_scaled_object(ns, &format!("cron-{index}"), json!({"triggers": crons}));
    }
    add_scaled_object(ns, "large-reply", json!({"triggers": [source.trigger("large")]}));
}

/// A ScaledObject that polls every second, and its Deployment, which starts no pods.
fn add_scaled_object(ns: &Namespace, name: &str, spec: Value) {
    ns.apply(merge(deployment(name, 1, &[container("app", "100m", "")]), json!({"spec": {"paused": true}})));
    let spec = merge(json!({"scaleTargetRef": {"name": name}, "pollingInterval": 1, "minReplicaCount": 1}), spec);
    ns.apply(
        json!({"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject", "metadata": {"name": name}, "spec": spec}),
    );
}

fn custom_vpa(name: &str, kind: &str) -> Value {
    merge(vpa(name, "Off"), json!({"spec": {"targetRef": {"apiVersion": format!("{GROUP}/v1"), "kind": kind}}}))
}

/// Serves the kind Working, and the kind Hanging, whose `/scale` never answers.
fn serve_custom_kinds(cluster: &Cluster) {
    let resource =
        |name, kind| json!({"name": name, "singularName": "", "namespaced": true, "kind": kind, "verbs": ["get"]});
    let resources = [resource("hangings", "Hanging"), resource("workings", "Working")];
    let discovery = json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{GROUP}/v1"), "resources": resources});
    let scale = async move |Path((namespace, plural, name)): Path<(String, String, String)>| {
        if plural == "hangings" {
            std::future::pending::<()>().await;
        }
        let metadata = json!({"namespace": namespace, "name": name, "uid": "1"});
        Json(
            json!({"metadata": metadata, "spec": {"replicas": 1}, "status": {"replicas": 1, "selector": "app=working"}}),
        )
    };
    let routes = Router::new()
        .route(&format!("/apis/{GROUP}/v1"), get(Json(discovery)))
        .route(&format!("/apis/{GROUP}/v1/namespaces/{{namespace}}/{{plural}}/{{name}}/scale"), get(scale));
    cluster.serve_api(GROUP, "v1", routes);
}

/// Begins requests to the webhook that send 128 KiB each and never end.
fn stall_bodies(cluster: &Cluster, webhook: &Component) -> Vec<https::Stream> {
    let trusted = https::trusted(cluster);
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000\r\n\r\n{}", " ".repeat(128 << 10));
    let stall = |_| {
        let mut stream = https::connect(webhook, &trusted).unwrap();
        // The webhook may drop the request before all of it has been sent.
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    (0..STALLED_BODIES).map(stall).collect()
}

/// What the `metrics-api` triggers read: `/queue`, and `/large`, which is a valid reply of 1 MB.
#[derive(Default)]
struct Source {
    port: u16,
    queue: AtomicUsize,
    polls: AtomicUsize,
    large_replies: AtomicUsize,
}

impl Source {
    fn start() -> Arc<Self> {
        let listener = runtime().block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let source = Arc::new(Self { port: listener.local_addr().unwrap().port(), ..Self::default() });
        let shared = source.clone();
        let answer = async move |Path(name): Path<String>| {
            if name == "large" {
                shared.large_replies.fetch_add(1, Ordering::SeqCst);
                return format!(r#"{{"padding": [{}0], "length": 1}}"#, "0,".repeat(500_000));
            }
            shared.polls.fetch_add(1, Ordering::SeqCst);
            json!({"length": shared.queue.load(Ordering::SeqCst)}).to_string()
        };
        runtime().spawn(axum::serve(listener, Router::new().route("/{name}", get(answer))).into_future());
        source
    }

    /// A trigger that asks for one replica for each 10.
    fn trigger(&self, path: &str) -> Value {
        let url = format!("http://127.0.0.1:{}/{path}", self.port);
        json!({"type": "metrics-api", "metadata": {"url": url, "valueLocation": "length", "targetValue": "10"}})
    }
}
