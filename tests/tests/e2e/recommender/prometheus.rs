//! Earlier usage from a real Prometheus.

use std::process::Command;

use axum::extract::RawQuery;
use axum::http::HeaderMap;

use super::*;
use testbed::prometheus::{DAY, Run, backfill, series, serve, serve_openly, store};

#[test]
fn a_new_vpa_gets_eight_days_of_history_with_pods_that_are_long_gone() {
    let ns = Namespace::new("backfill");
    let stock = |pod: &str, days, usage| Run {
        labels: format!("job=kubelet,namespace={},pod={pod},container=app", ns.name),
        days,
        usage,
    };
    let relabelled = format!("job=kubernetes-cadvisor,namespace={},pod_name=odd-one,name=app", ns.name);
    let runs = [
        stock("web-6d4cf56db6-x7k2p", (8, 3), (0.5, 100 * MI)),
        stock("web-7f9b8c5d4-bq9zt", (3, 0), (0.5, GI)),
        stock("web-canary-7f9b8c5d4-bq9zt", (8, 0), (8.0, 8 * GI)),
        stock("late-5c6b7d8f9-mn2rs", (8, 0), (0.5, GI)),
        Run { labels: relabelled, days: (8, 0), usage: (0.5, GI) },
    ];
    let directory = backfill(&runs, &format!("namespace={},pod=odd-one,label_app=odd", ns.name));
    let port = free_port();
    let address = format!("--prometheus-address=http://127.0.0.1:{port}");
    let flags = [
        &address,
        "--username=ann",
        "--password=s3cret",
        "--metric-for-pod-labels=kube_pod_labels[8d]",
        "--pod-label-prefix=label_",
        "--pod-name-label=pod",
        "--pod-namespace-label=namespace",
    ];

    // While Prometheus is down, what an earlier recommender published stays.
    ns.script("web").usage("10m", "50Mi");
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "Off");
    ns.recommend("web", "2", "3Gi");
    let mut recommender = ns.start("recommender", &flags);
    vpa_when(&ns, "web", "to wait for its history", |vpa| vpa.is("HistoryPending"));
    recommender.wait_passes(1);
    assert_eq!(targets(&ns.get("vpa", "web")), Some((2000, 3 * GI)));

    // The hash is bcrypt's of the password above.
    let _prometheus = serve(
        &directory,
        port,
        "basic_auth_users: {ann: '$2b$04$D0J.PO4MsxGYzqNXMgmwze3kLoZVG2Hd7ELkj8ED9kQbZy9TglMsi'}",
    );
    let vpa = wait_targets(&ns, "web", STEADY);
    assert!(!vpa.is("HistoryPending") && !vpa.is("LowConfidence"), "{vpa}");
    assert!(vpa.recommendation("app")["upperBound"].amount("cpu") < Some(700), "{vpa}");

    // These come long after the start, and have no pod now. The second is found only by its labels.
    for name in ["late", "odd"] {
        ns.deploy(name, 0, "100m", "200Mi");
        ns.vpa(name, "Off");
        wait_targets(&ns, name, STEADY);
    }

    let mut replay = Command::new(binary("kubectl-podfit"));
    replay.env_clear().env("PROMETHEUS_USERNAME", "ann").env("PROMETHEUS_PASSWORD", "s3cret");
    replay.args(["replay", "deploy/web", "--namespace", &ns.name, "--output=csv", "--history-resolution=1h"]);
    let requests = run(replay.arg(format!("--prometheus=http://127.0.0.1:{port}")));
    assert!(requests.lines().count() > 180 && requests.ends_with(",0.587,1238659775\n"), "{requests}");

    let samples = || ns.get("vpacheckpoint", "late-app")["status"]["totalSamplesCount"].as_i64().unwrap();
    assert!(recommender.terminate().success());
    let counted = samples();
    recommender.restart();
    recommender.wait_passes(1);
    assert!(recommender.terminate().success());
    assert_eq!(samples(), counted, "a restart counts nothing twice");
    assert!(!recommender.log().contains("s3cret"));
}

/// Behind a frontend that wants a tenant's header, floors a range to its step, and gives its first answer only in part.
#[test]
fn a_short_job_and_a_daily_peak_are_read_in_full_through_a_query_frontend() {
    let ns = Namespace::new("frontend");
    let now = jiff::Timestamp::now().as_second();
    let labels = |pod: &str| format!("job=kubelet,namespace={},pod={pod},container=app", ns.name);
    let start = (now - 3 * DAY) / 3600 * 3600;
    let times = (start..now).step_by(60);
    // The peak is in the hour at which the queries are cut into days.
    let memory = |at: i64| if (now - at).rem_euclid(DAY) / 600 == 1 { 2048 * MI } else { 500 * MI } as f64;
    let mut request = series(
        "container_memory_working_set_bytes",
        &labels("web-7f9b8c5d4-bq9zt"),
        times.clone().map(|at| (at, memory(at))),
    );
    request.extend(series(
        "container_cpu_usage_seconds_total",
        &labels("web-7f9b8c5d4-bq9zt"),
        times.map(|at| (at, (at - start) as f64 / 2.0)),
    ));
    for run in (start + 600..now - 600).step_by(3600) {
        let (labels, times) = (labels(&format!("hourly-{}-x7k2p", run / 60)), (run..=run + 300).step_by(30));
        request.extend(series(
            "container_cpu_usage_seconds_total",
            &labels,
            times.clone().map(|at| (at, (at - run) as f64)),
        ));
        request.extend(series("container_memory_working_set_bytes", &labels, times.map(|at| (at, 1e8))));
    }
    let (_server, port) = serve_openly(&store(request));

    let has_warned = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    let frontend = async move |headers: HeaderMap, RawQuery(query): RawQuery| {
        assert_eq!(headers["x-scope-orgid"], "shop");
        if !has_warned.swap(true, std::sync::atomic::Ordering::SeqCst) {
            return json!({"status": "success", "warnings": ["a store did not answer"], "data": {"resultType": "matrix", "result": []}}).to_string();
        }
        let query = query.unwrap();
        let pairs: Vec<_> = query.split('&').filter_map(|pair| pair.split_once('=')).collect();
        let step: i64 = pairs.iter().find(|(key, _)| *key == "step").unwrap().1.trim_end_matches('s').parse().unwrap();
        let floor = |(key, value): &(&str, &str)| match *key {
            "start" | "end" => format!("{key}={}", value.parse::<i64>().unwrap() / step * step),
            _ => format!("{key}={value}"),
        };
        let path = format!("/api/v1/query_range?{}", pairs.iter().map(floor).collect::<Vec<_>>().join("&"));
        tokio::task::spawn_blocking(move || http_get(port, &path).unwrap().1).await.unwrap()
    };
    let address = format!("--prometheus-address=http://{}", testbed::serve(axum::Router::new().fallback(frontend)));

    ns.deploy("web", 0, "100m", "200Mi");
    ns.vpa("web", "Off");
    run_cron_job(&ns, "hourly", "100Mi");
    ns.apply(vpa_for("hourly", "batch/v1", "CronJob"));
    let _recommender = ns.start("recommender", &[&address, "--prometheus-header=X-Scope-OrgID: shop"]);
    let [web, hourly] =
        ["web", "hourly"].map(|name| vpa_when(&ns, name, "to have history", |vpa| targets(vpa).is_some()));
    assert_eq!(web.target("app", "memory").unwrap() / MI, 2421, "{web}");
    assert!(hourly.target("app", "cpu") >= Some(1000), "{hourly}");
}
