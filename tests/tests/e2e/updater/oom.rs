//! OOM kills, from the watch event to the cure.

use super::*;

/// Passes are an hour apart, so whatever happens is the answer to an event.
fn start_both(ns: &Namespace) -> (Component, Component) {
    (ns.start("recommender", &["--recommender-interval=1h"]), ns.start("updater", &["--updater-interval=1h"]))
}

#[test]
fn one_kill_among_many_old_pods_is_answered_without_a_pass() {
    let ns = Namespace::new("late-kill");
    ns.script("web").usage("100m", "850Mi").started_ago(seconds(8 * 86_400));
    let pods = ns.deploy("web", 20, "100m", "1Gi/1Gi");
    ns.apply(vpa_with("web", "InPlaceOrRecreate", json!({ "resourcePolicy": { "containerPolicies": [{ "containerName": "*", "controlledResources": ["memory"] }] } })));
    let _running = start_both(&ns);
    wait("a recommendation", || ns.get("vpa", "web").is("RecommendationProvided"));

    let (victim, killed) = (pods[7].name(), jiff::Timestamp::now());
    ns.script(victim).oom_kill();
    wait("the killed pod to have more", || {
        ns.get("pods", victim).limit("app", "memory") >= Some(1228 * MI + 800 * 1024)
    });
    let calls = ns.calls();
    let resize = calls.iter().find(|call| call.resource == "pods/resize" && call.name == victim && call.wrote());
    println!("from the kill to the resize: {:?}", resize.map(|call| call.at.duration_since(killed)));
    assert_eq!(ns.evictions().len(), 0);
}

#[test]
fn a_kill_that_the_recommender_has_not_seen_never_leads_to_less_memory() {
    let ns = Namespace::with_webhook("unseen-kill");
    for (app, mode) in [("evicts", "Recreate"), ("resizes", "InPlaceOrRecreate")] {
        ns.script(app).usage("100m", "200Mi");
        let pods = ns.deploy(app, 2, "100m", "512Mi/512Mi");
        ns.script(pods[0].name()).oom_kill();
        wait("the restart", || ns.get("pods", pods[0].name()).restarts("app") == 1);
        ns.vpa(app, mode);
        recommend(&ns, app, "100m", "363Mi");
    }
    let updater = start_updater(&ns);
    for app in ["evicts", "resizes"] {
        wait_condition(&ns, app, "UpdateHeld", "RecentOomKill");
        assert_eq!(ns.dry_run(&sibling(&ns.pods(app)[0])).unwrap().limit("app", "memory"), Some(512 * MI));
    }
    updater.wait_passes(2);
    assert_eq!((ns.evictions(), ns.resizes()), (vec![], vec![]));
}

#[test]
fn a_quick_kill_evicts_within_the_bounds_and_a_slow_one_does_not() {
    let ns = Namespace::with_webhook("quick-kill");
    for (app, ran) in [("quick", 10), ("slow", 600)] {
        ns.script(app).started_ago(seconds(ran));
        let pods = ns.deploy(app, 2, "100m", "200Mi/200Mi");
        ns.script(pods[0].name()).oom_kill();
        wait("the restart", || ns.get("pods", pods[0].name()).restarts("app") == 1);
        ns.apply(vpa_with(app, "Recreate", json!({ "updatePolicy": { "evictAfterOOMSeconds": 300 } })));
        recommend(&ns, app, "100m", "100Mi..300Mi..1Gi");
    }
    let updater = start_updater(&ns);
    wait("an eviction", || !ns.evictions().is_empty());
    updater.wait_passes(3);
    assert!(matches!(&ns.evictions()[..], [only] if only.starts_with("quick")), "{:?}", ns.evictions());
}

#[test]
fn a_lone_crash_looping_pod_ends_up_running_though_resizes_do_not_reach_its_cgroup() {
    let ns = Namespace::with_webhook("crash-loop");
    ns.deploy("web", 1, "100m", "100Mi/100Mi");
    ns.vpa("web", "InPlaceOrRecreate");
    let _running = start_both(&ns);
    ns.script("web").usage("100m", "350Mi");
    let cured =
        |pod: &Value| pod.is("Ready") && pod.restarts("app") == 0 && pod.limit("app", "memory") > Some(350 * MI);
    let pod = &ns.wait_pods("web", 1, "cured", cured)[0];
    assert!(
        pod.limit("app", "memory") < Some(600 * MI),
        "kills at the old limit do not compound: {}",
        pod.container("app")
    );
    assert!(ns.events("EvictedPod").iter().any(|event| event.contains("cgroup")));
}
