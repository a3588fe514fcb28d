//! The way to the API server is slow, throttled or silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use testbed::*;

const NO_WEBHOOK: &str = "--use-admission-controller-status=false";

fn stale(component: &Component, resource: &str) -> bool {
    component.metric("podfit_stale_watches", &[("resource", resource)]) > 0.0
}

#[test]
fn a_watch_that_goes_silent_behind_a_proxy_counts_as_stale_until_it_is_open_again() {
    let ns = Namespace::new("silent");
    ns.deploy("web", 1, "100m", "200Mi");
    let (proxy, through_proxy) = ns.cluster.proxy_for("updater");
    let updater = ns.start("updater", &[NO_WEBHOOK, &through_proxy]);
    wait("current watches", || !stale(&updater, "pods") && !stale(&updater, "verticalpodautoscalers"));

    proxy.set_rule(|_, uri| if uri.contains("watch=true") { Treatment::Refuse(502) } else { Treatment::Forward });
    proxy.silence_open_watches();
    ns.vpa("web", "InPlaceOrRecreate");
    ns.recommend("web", "600m", "200Mi");
    // The log gives the time that passed, so busy cores cannot fail this test.
    updater.wait_log("the watch of verticalpodautoscalers was silent for 40s");
    assert!(stale(&updater, "verticalpodautoscalers") && updater.is_ready());
    assert_eq!(ns.resizes(), [""; 0]);

    proxy.set_rule(|_, _| Treatment::Forward);
    ns.wait_pods("web", 1, "resized", |pod| pod.request("app", "cpu") == Some(600));
    let lists = ns.calls().into_iter().filter(|call| call.verb == "list" && call.resource == "verticalpodautoscalers");
    assert_eq!(lists.count(), 1, "the watch resumes with no new list");
}

#[test]
fn a_page_that_gets_a_429_is_asked_for_again_and_the_list_goes_on() {
    let ns = Namespace::new("throttled");
    for index in 0..250 {
        ns.vpa(&format!("vpa-{index}"), "Off");
    }
    let (proxy, through_proxy) = ns.cluster.proxy_for("updater");
    let mut pages = 0;
    proxy.set_rule(move |_, uri| {
        if !uri.contains("verticalpodautoscalers?") || !uri.contains("limit=") {
            return Treatment::Forward;
        }
        pages += 1;
        if pages % 2 == 0 { Treatment::Refuse(429) } else { Treatment::Forward }
    });
    let _updater = ns.start("updater", &[NO_WEBHOOK, "--dry-run", &through_proxy]);
    let later_pages = || {
        let lists =
            ns.calls().into_iter().filter(|call| call.verb == "list" && call.resource == "verticalpodautoscalers");
        lists.map(|call| call.uri.contains("continue=")).collect::<Vec<_>>()
    };
    wait_eq("the pages that went on from another", [false, true, true], later_pages);
}

#[test]
fn a_leader_is_elected_and_stays_when_every_call_takes_three_seconds() {
    let ns = Namespace::new("slow-calls");
    let (proxy, through_proxy) = ns.cluster.proxy_for("updater");
    proxy.set_rule(|_, _| Treatment::Delay(seconds(3)));
    let rule =
        json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]});
    let rbac =
        |kind| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": kind, "metadata": {"name": "leases"}});
    ns.apply(merge(rbac("Role"), json!({"rules": [rule]})));
    let account = json!({"kind": "ServiceAccount", "namespace": "podfit", "name": "podfit-updater"});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "leases"});
    ns.apply(merge(rbac("RoleBinding"), json!({"subjects": [account], "roleRef": role})));

    let lease_namespace = format!("--leader-elect-resource-namespace={}", ns.name);
    let updater = ns.start("updater", &[NO_WEBHOOK, "--leader-elect", &lease_namespace, &through_proxy]);
    wait_eq("podfit_leader", 1.0, || updater.metric("podfit_leader", &[]));
    updater.wait_passes(1);
    wait("three renewals", || ns.calls().iter().filter(|call| call.resource == "leases" && call.wrote()).count() > 3);
    assert_eq!(ns.get("lease", "vpa-updater")["spec"]["leaseTransitions"], 0);
}

#[test]
fn an_event_whose_write_fails_is_written_later_and_one_that_is_refused_is_counted() {
    let ns = Namespace::new("lost-events");
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "InPlaceOrRecreate");
    let (proxy, through_proxy) = ns.cluster.proxy_for("updater");
    let failures = Arc::new(AtomicUsize::new(0));
    let refuse_events = |code| {
        let failures = failures.clone();
        proxy.set_rule(move |method, uri| {
            if method != "POST" || !uri.contains("/events") {
                return Treatment::Forward;
            }
            failures.fetch_add(1, Ordering::SeqCst);
            Treatment::Refuse(code)
        });
    };
    let written = || ns.list("events").iter().filter(|event| event["source"]["component"] == "vpa-updater").count();
    refuse_events(503);
    let updater = ns.start("updater", &[NO_WEBHOOK, &through_proxy]);
    ns.recommend("web", "600m", "200Mi");
    wait("a write to fail", || failures.load(Ordering::SeqCst) > 0);
    ns.wait_pods("web", 1, "resized", |pod| pod.request("app", "cpu") == Some(600));
    proxy.set_rule(|_, _| Treatment::Forward);
    wait("the event", || written() > 0);

    refuse_events(403);
    ns.deploy("other", 1, "100m", "200Mi");
    ns.vpa("other", "InPlaceOrRecreate");
    ns.recommend("other", "600m", "200Mi");
    wait("a dropped event", || updater.metric("podfit_events_dropped_total", &[("cause", "refused")]) > 0.0);
}
