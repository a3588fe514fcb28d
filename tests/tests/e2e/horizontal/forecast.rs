//! Replicas ahead of load.

use super::source::{Source, prometheus_trigger};
use super::*;
use testbed::prometheus::{DAY, series, serve_openly, store};

#[test]
fn a_workload_wakes_before_its_daily_burst_and_still_does_after_the_worker_is_killed() {
    let ns = Namespace::new("forecast");
    // On each of the last four days, the demand was 60 for an hour that begins ten minutes from now.
    let now = jiff::Timestamp::now().as_second();
    let demand = |at: i64| if (at - now - 600).rem_euclid(DAY) < 3600 { 60.0 } else { 0.0 };
    let history = series("load", "job=shop", (now - 4 * DAY - 3600..now).step_by(60).map(|at| (at, demand(at))));
    let (prometheus, port) = serve_openly(&store(history));
    let trigger = prometheus_trigger(&format!("http://127.0.0.1:{port}"), "sum(load)");
    let annotations = json!({"podfit.io/forecast": "true", "podfit.io/forecast-lead-time": "15m"});
    for name in ["web", "plain"] {
        ns.deploy(name, 0, "10m", "10Mi");
        let object = scaled_object(name, std::slice::from_ref(&trigger), json!({"maxReplicaCount": 5}));
        ns.apply(merge(object, json!({"metadata": {"annotations": (name == "web").then_some(&annotations)}})));
    }
    let mut worker = direct_worker(&ns, &[]);
    wait_replicas(&ns, "web", 5);
    wait_condition(&ns, "so", "web", "Forecast", "True DailyPattern");
    assert_eq!((replicas(&ns, "plain"), worker.metric("podfit_hpa_forecast_replicas", &[])), (0, 6.0));

    // From now on the history can only come from the annotation.
    wait("the history to be saved", || ns.get("so", "web").annotation("podfit.io/forecast-history").is_some());
    worker.kill();
    drop(prometheus);
    let source = Source::start();
    source.set_series("load", &["0"]);
    ns.patch("so", "web", json!({"spec": {"triggers": [prometheus_trigger(&source.url("load"), "sum(load)")]}}));
    ns.patch("deployment", "web", json!({"spec": {"replicas": 0}}));
    worker.restart();
    wait_replicas(&ns, "web", 5);
}

#[test]
fn an_hpa_gets_the_forecast_as_one_more_proposal() {
    let ns = Namespace::new("forecast-hpa");
    ns.script("web").usage("60m", "10Mi").started_ago(seconds(600));
    ns.deploy("web", 2, "100m", "10Mi");
    ns.apply(merge(cpu_autoscaler("web"), json!({"metadata": {"annotations": {"podfit.io/forecast": "true"}}})));
    let _worker = ns.start("hpa", &[&BRISK[..], &["--hpa-controller", "--scaled-object-mode=off"]].concat());
    wait_condition(&ns, "hpa", "web", "Forecast", "a daily pattern needs 2");
    wait("the history to be saved", || ns.get("hpa", "web").annotation("podfit.io/forecast-history").is_some());
    assert_eq!(replicas(&ns, "web"), 2);
}
