//! The API server and the metrics API fail, or hand out nonsense.

use super::*;

#[test]
fn an_api_outage_of_a_minute_and_expired_watches_are_ridden_out() {
    let cluster = Cluster::start(Options { controllers: "deployment,replicaset", ..Options::default() });
    let webhook = cluster.start_webhook(&[]);
    let ns = cluster.namespace("outage");
    let mut components = [ns.start("recommender", &[]), ns.start("updater", &[]), webhook];
    leave_a_peak_behind(&ns, "InPlaceOrRecreate");
    let by_hand = json!({"spec": {"recommenders": [{"name": "by-hand"}]}});
    let [gone, late] = ["gone", "late"].map(|name| sibling(&ns.deploy(name, 1, "100m", "200Mi")[0]));
    ns.apply(merge(vpa("gone", "Initial"), by_hand.clone()));
    ns.recommend("gone", "600m", "200Mi");
    let admitted_cpu = |pod| ns.dry_run(pod).unwrap().request("app", "cpu");
    wait_eq("the admitted request", Some(600), || admitted_cpu(&gone));

    cluster.api_server().kill();
    let is_alive = |component: &Component| matches!(component.http("/health-check"), Some((200, _)));
    holds("all are alive and the webhook is ready", seconds(60), || {
        components.iter().all(is_alive) && components[2].is_ready()
    });

    // They sleep through some changes and a second restart, after which their watches cannot resume.
    components.iter_mut().for_each(|component| component.signal("STOP"));
    cluster.restart_api_server();
    ns.delete("mutatingwebhookconfigurations", "vpa-webhook-config");
    ns.delete("vpa", "gone");
    ns.apply(merge(vpa("late", "InPlaceOrRecreate"), by_hand));
    ns.recommend("late", "700m", "200Mi");
    cluster.restart_api_server();
    let woken = jiff::Timestamp::now();
    components.iter_mut().for_each(|component| component.signal("CONT"));

    wait_eq("the request under the new VPA", Some(700), || admitted_cpu(&late));
    assert_eq!(admitted_cpu(&gone), Some(100));
    let resized = ns.wait_pods("late", 1, "resized", |pod| pod.request("app", "cpu") == Some(700));
    assert_peak_is_remembered(&ns);
    assert_eq!((ns.evictions(), ns.resizes()), (vec![], vec![resized[0].name().to_owned()]));
    let mut relists = cluster.calls();
    relists.retain(|call| call.at > woken && call.verb == "list" && call.resource == "verticalpodautoscalers");
    for account in ["podfit-recommender", "podfit-updater", "podfit-webhook"] {
        assert!(relists.iter().any(|call| call.account == account), "the watch of {account} did not expire");
    }
}

#[test]
fn absent_slow_partial_or_nonsensical_metrics_move_no_target() {
    let cluster = Cluster::start(Options { controllers: "deployment,replicaset", ..Options::default() });
    let ns = cluster.namespace("bad-metrics");
    let recommender = ns.start("recommender", &["--recommender-interval=300ms"]);
    let updater = ns.start("updater", &["--use-admission-controller-status=false"]);
    leave_a_peak_behind(&ns, "InPlaceOrRecreate");
    let pods = ns.pods("web");
    let assert_steady = |fault: &dyn std::fmt::Debug| {
        recommender.wait_passes(2);
        let vpa = ns.get("vpa", "web");
        assert_eq!(
            [vpa.target("app", "cpu"), vpa.target("app", "memory")],
            [Some(587), Some(PEAK_TARGET)],
            "{fault:?}"
        );
    };

    let reading = |ahead: u64, cpu: &str, memory: &str| {
        let sample = json!({
            "metadata": {"name": pods[0].name(), "namespace": ns.name},
            "timestamp": format!("{:.0}", jiff::Timestamp::now() + seconds(ahead)),
            "window": "15s",
            "containers": [{"name": "app", "usage": {"cpu": cpu, "memory": memory}}],
        });
        MetricsFault::Body(json!({"metadata": {}, "items": [sample]}).to_string())
    };
    let faults: [&dyn Fn() -> MetricsFault; 8] = [
        &|| MetricsFault::Absent,
        &|| MetricsFault::Slow(seconds(2)),
        &|| MetricsFault::Body("<html>Bad gateway</html>".into()),
        &|| MetricsFault::Body(r#"{"items": [{"metadata": {"name": "web"#.into()),
        &|| reading(1, "lots", "NaN"),
        &|| reading(1, "-5", "-1Gi"),
        // What a counter that wrapped around gives.
        &|| reading(1, "18446744073709551615n", "18446744073709551615"),
        &|| reading(10 * 365 * 86_400, "1m", "1Mi"),
    ];
    for fault in faults {
        let fault = fault();
        cluster.break_metrics(Some(fault.clone()));
        assert_steady(&fault);
    }
    cluster.break_metrics(None);
    ns.script(pods[1].name()).unsampled();
    assert_steady(&"one pod is missing");
    ns.script("web").usage("1m", "1Mi").sampled_ago(seconds(3600));
    assert_steady(&"the node's clock has stepped back");
    updater.wait_passes(1);
    assert_pods_untouched(&ns);

    ns.script("web").unsampled().sampled_ago(seconds(0));
    ns.script(pods[0].name()).usage("500m", "2Gi");
    wait("the target to follow usage again", || memory_target(&ns) > Some(2 * GI));
}

#[test]
fn a_vpa_that_cannot_be_parsed_does_not_stop_the_others() {
    let ns = Namespace::new("unparsable");
    // The CRD's pattern sets no bound on an exponent.
    let policy = json!({"containerPolicies": [{"containerName": "*", "minAllowed": {"cpu": "1e99999999999"}}]});
    let bad = |name| merge(vpa(name, "InPlaceOrRecreate"), json!({"spec": {"resourcePolicy": policy}}));
    ns.script("").usage("500m", "300Mi");
    ns.apply(bad("listed"));
    let flags = ["--confidence-interval-cpu=1m"];
    let components =
        [ns.start("recommender", &flags), ns.start("updater", &["--use-admission-controller-status=false"])];
    ns.apply(bad("watched"));

    for name in ["listed", "watched", "web"] {
        ns.deploy(name, 1, "100m", "400Mi");
    }
    ns.vpa("web", "InPlaceOrRecreate");
    let resized = ns.wait_pods("web", 1, "resized", |pod| pod.request("app", "cpu") == Some(587));
    for component in &components {
        component.wait_passes(1);
        assert!(["listed", "watched", "1e99999999999"].iter().all(|word| component.log().contains(word)));
    }
    assert_eq!(ns.resizes(), [resized[0].name()]);
}
