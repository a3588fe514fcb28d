//! The whole loop: usage to the recommender, to the updater and the webhook, and back to the pods.

use super::*;

#[test]
fn requests_follow_load_up_and_down_by_eviction_and_in_place() {
    let ns = Namespace::with_webhook("follow");
    let names = ["recreated", "resized"];
    for (name, mode) in names.into_iter().zip(["Recreate", "InPlaceOrRecreate"]) {
        ns.script(name).usage("500m", "1Gi");
        ns.deploy(name, 2, "100m", "200Mi");
        ns.vpa(name, mode);
    }
    // Days pass in seconds.
    let short = ["confidence-interval-cpu", "confidence-interval-memory", "memory-aggregation-interval"];
    let flags = short.into_iter().chain(["cpu-histogram-decay-half-life", "memory-histogram-decay-half-life"]);
    let flags: Vec<_> = flags.map(|flag| format!("--{flag}=1s")).collect();
    let _recommender = ns.start("recommender", &Vec::from_iter(flags.iter().map(String::as_str)));
    let _updater = ns.start("updater", &["--eviction-rate-limit=0"]);

    let requests = |pod: &Value| (pod.request("app", "cpu").unwrap(), pod.request("app", "memory").unwrap());
    for name in names {
        ns.wait_pods(name, 2, "at the target", |pod| requests(pod) == STEADY);
        ns.script(name).usage("100m", "300Mi");
    }
    for name in names {
        ns.wait_pods(name, 2, "small again", |pod| matches!(requests(pod), (100..200, memory) if memory < 500 * MI));
    }
    assert!(ns.evictions().iter().all(|pod| pod.starts_with("recreated")), "{:?}", ns.evictions());
    assert!(ns.resizes().iter().all(|pod| pod.starts_with("resized")), "{:?}", ns.resizes());
}

#[test]
fn a_container_that_dies_before_it_is_sampled_runs_within_six_bumps() {
    let ns = Namespace::with_webhook("bumps");
    ns.vpa("web", "InPlaceOrRecreate");
    let recommender = ns.start("recommender", &["--recommender-interval=1h"]);
    let _updater = ns.start("updater", &["--updater-interval=1h"]);
    ns.script("web").usage("100m", "700Mi");
    ns.apply(deployment("web", 1, &[container("app", "100m", "100Mi/100Mi")]));

    let pod = ns
        .wait_pods("web", 1, "running", |pod| pod.is("Ready") && pod.limit("app", "memory") >= Some(700 * MI))
        .remove(0);
    assert!(pod.limit("app", "memory") < Some(1100 * MI), "no kill counts twice: {pod}");
    assert!(ns.resizes().len() <= 6 && ns.evictions().len() <= 6, "{:?} {:?}", ns.resizes(), ns.evictions());
    assert!(recommender.metric("podfit_recommender_oom_kills_total", &[("reason", "limit")]) >= 2.0);
}
