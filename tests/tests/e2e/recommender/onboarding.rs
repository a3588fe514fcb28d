//! VPAs for every workload of a labelled namespace.

use super::*;

const WEB: &str = "auto-deployment-web";

fn label(api: &Api, kind: &str, name: &str, value: Option<&str>) {
    api.patch(kind, name, json!({"metadata": {"labels": {"podfit.io/auto-vpa": value}}}));
}

/// Each VPA as `name mode`.
fn vpas(ns: &Namespace) -> Vec<String> {
    ns.list("vpa")
        .iter()
        .map(|vpa| format!("{} {}", vpa.name(), vpa["spec"]["updatePolicy"]["updateMode"].text()))
        .collect()
}

#[test]
fn generated_vpas_follow_the_label_and_their_workloads_and_give_way_to_a_hand_written_one() {
    let ns = Namespace::new("onboard");
    for name in ["api", "own", "web"] {
        ns.deploy(name, 1, "100m", "200Mi");
    }
    run_cron_job(&ns, "nightly", "100Mi");
    let own = ns.vpa("own", "Initial");
    let recommender = ns.start("recommender", &["--recommender-interval=1h"]);
    let expect = |expected: &[&str]| wait_eq("the VPAs", expected, || vpas(&ns));

    label(&ns.cluster, "namespace", &ns.name, Some("Off"));
    expect(&["auto-cronjob-nightly Off", "auto-deployment-api Off", "auto-deployment-web Off", "own Initial"]);
    label(&ns.cluster, "namespace", &ns.name, Some("inplace"));
    label(&ns, "deployment", "api", Some("Recreate"));
    label(&ns, "cronjob", "nightly", Some("disabled"));
    expect(&["auto-deployment-api Recreate", "auto-deployment-web InPlace", "own Initial"]);

    let annotate =
        |kind, name, key: &str, value| ns.patch(kind, name, json!({"metadata": {"annotations": {key: value}}}));
    annotate("vpa", WEB, "podfit.io/restore", Some("true"));
    for value in [Some("true"), None] {
        annotate("deployment", "web", "podfit.io/keep-limits", value);
        vpa_when(&ns, WEB, "to follow its workload", |vpa| vpa.annotation("podfit.io/keep-limits") == value);
    }
    assert_eq!(ns.get("vpa", WEB).annotation("podfit.io/restore"), Some("true"));

    label(&ns.cluster, "namespace", &ns.name, Some("Recreat"));
    recommender.wait_log("is \"Recreat\"; use Off");
    assert_eq!(vpas(&ns).len(), 3);
    label(&ns.cluster, "namespace", &ns.name, Some("Off"));
    ns.vpa("web", "Off");
    ns.delete("deployment", "api");
    expect(&["own Initial", "web Off"]);
    assert_eq!(ns.get("vpa", "own")["spec"], own["spec"]);
}

#[test]
fn a_label_that_is_removed_and_put_back_loses_no_history() {
    let ns = Namespace::new("relabel");
    ns.script("web").usage("500m", "3Gi");
    ns.deploy("web", 1, "100m", "200Mi");
    let first = ns.start("recommender", &["--checkpoints-gc-interval=1s"]);
    label(&ns.cluster, "namespace", &ns.name, Some("Off"));
    wait("a checkpoint", || ns.try_get("vpacheckpoint", &format!("{WEB}-app")));
    let target = ns.get("vpa", WEB).target("app", "memory");
    assert!(target > Some(3 * GI));

    label(&ns.cluster, "namespace", &ns.name, None);
    wait("the VPA to go", || vpas(&ns).is_empty());
    ns.script("web").usage("500m", "100Mi");
    let collections = || first.metric("vpa_recommender_execution_latency_seconds_count", &[("step", "GarbageCollect")]);
    let before = collections();
    wait("orphans to be collected", || collections() > before + 1.0);
    drop(first);

    let _second = ns.start("recommender", &[]);
    label(&ns.cluster, "namespace", &ns.name, Some("Off"));
    wait_eq("the target", target, || ns.try_get("vpa", WEB)?.target("app", "memory"));
}
