//! The shipped examples, against a real Prometheus.

use axum::http::StatusCode;

use super::source::{Source, prometheus_trigger};
use super::*;

/// Counters with their rates a second. For each product, 300 requests are offered, of which rate limiting rejects 80
/// and circuit breaking 80. The last series of each is another service's.
const COUNTERS: [(&str, i64); 12] = [
    (
        r#"istio_requests_total{reporter="source",destination_service_name="checkout",response_code="200",response_flags="-"}"#,
        140,
    ),
    (
        r#"istio_requests_total{reporter="source",destination_service_name="checkout",response_code="429",response_flags="RL"}"#,
        80,
    ),
    (
        r#"istio_requests_total{reporter="source",destination_service_name="checkout",response_code="503",response_flags="UO"}"#,
        80,
    ),
    (
        r#"istio_requests_total{reporter="source",destination_service_name="other",response_code="429",response_flags="RL"}"#,
        900,
    ),
    (r#"envoy_http_downstream_rq_total{envoy_http_conn_manager_prefix="search"}"#, 300),
    (r#"envoy_cluster_ratelimit_over_limit{envoy_cluster_name="search"}"#, 80),
    (r#"envoy_cluster_upstream_rq_pending_overflow{envoy_cluster_name="search"}"#, 80),
    (r#"envoy_cluster_upstream_rq_pending_overflow{envoy_cluster_name="other"}"#, 900),
    (r#"sentinel_go_handled_total{resource="pay",result="pass",block_type=""}"#, 140),
    (r#"sentinel_go_handled_total{resource="pay",result="block",block_type="BlockTypeFlowControl"}"#, 80),
    (r#"sentinel_go_handled_total{resource="pay",result="block",block_type="BlockTypeCircuitBreaking"}"#, 80),
    (r#"sentinel_go_handled_total{resource="other",result="block",block_type="BlockTypeFlowControl"}"#, 900),
];

/// Serves the counters and the queues. Samples carry their own time, so that a late scrape does not bend a rate.
fn export(source: &Source, waiting: i64) {
    source.answer("metrics", move |_| {
        let now = jiff::Timestamp::now().as_millisecond();
        let counters = COUNTERS.map(|(series, rate)| format!("{series} {} {now}\n", (now * rate) as f64 / 1000.0));
        let queues = [("mail", 450), ("videos", 2), ("bursts", waiting)];
        let queues = queues.map(|(queue, length)| format!("queue_messages_waiting{{queue=\"{queue}\"}} {length}\n"));
        Some((StatusCode::OK, counters.concat() + &queues.concat()))
    });
}

#[test]
fn every_example_scales_and_a_real_prometheus_takes_a_workload_from_zero_and_back() {
    let (ns, source) = (Namespace::new("hpa-examples"), Source::start());
    export(&source, 0);
    source.set("stats", json!({"orders": {"open": 230}}));
    let (_prometheus, address) = source.prometheus();
    ns.cluster.install_rbac(&[
        &format!("hpa.secretNamespaces={{{}}}", ns.name),
        &format!("hpa.jobNamespaces={{{}}}", ns.name),
    ]);
    ns.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop-stats"}, "stringData": {"token": "t"}}),
    );

    // Only the first pods are sampled, so the load does not grow with the replicas.
    for (name, cpu, memory) in [("web", "120m", "1Mi"), ("cache", "1m", "2Gi")] {
        ns.script(name).started_ago(seconds(3600));
        for pod in ns.deploy(name, 2, "100m", "") {
            ns.script(pod.name()).usage(cpu, memory);
        }
    }
    for name in ["mailer", "fulfilment", "checkout", "search", "payments", "intranet", "bursts"] {
        ns.apply(podless(name, usize::from(name != "bursts")));
    }
    for file in std::fs::read_dir(repository().join("manifests/examples/horizontal")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let text = text.replace("http://prometheus.monitoring:9090", &address).replace("[1m]", "[5s]");
        for object in yaml(&text.replace("http://shop.default:8080/stats", &source.url("stats"))) {
            let polls = object["kind"].text().starts_with("Scaled");
            ns.apply(if polls { merge(object, json!({"spec": {"pollingInterval": 1}})) } else { object });
        }
    }
    let bursts = prometheus_trigger(&address, r#"queue_messages_waiting{queue="bursts"}"#);
    ns.apply(scaled_object("bursts", &[bursts], json!({})));
    let _worker = direct_worker(&ns, &["--hpa-controller"]);

    export(&source, 70);
    let expected = [
        ("web", 4),
        ("cache", 4),
        ("mailer", 5),
        ("fulfilment", 5),
        ("checkout", 5),
        ("search", 5),
        ("payments", 5),
        ("bursts", 7),
    ];
    for (name, count) in expected {
        wait_replicas(&ns, name, count);
    }
    wait_eq("Jobs", 2, || ns.list("jobs").len().min(2));
    wait("the schedule to be followed", || {
        replicas(&ns, "intranet") == if ns.get("so", "intranet").is("Active") { 5 } else { 0 }
    });
    export(&source, 0);
    wait_replicas(&ns, "bursts", 0);
    assert!(ns.list("hpa").iter().all(|hpa| hpa.name() == "web"), "direct mode generates no HPA");
}
