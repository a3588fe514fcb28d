//! podfit under faults. Each must lose no history and cause no wrong action.

mod cluster;
mod network;
mod processes;
mod store;

use testbed::*;

/// The target for a memory peak of 1Gi.
const PEAK_TARGET: i64 = 1_238_659_775;

/// Runs `web`, whose memory peaks at 1Gi and then falls, so that only history explains its target.
fn leave_a_peak_behind(ns: &Namespace, mode: &str) {
    ns.script("web").usage("500m", "1Gi");
    ns.deploy("web", 2, "587m", &PEAK_TARGET.to_string());
    ns.vpa("web", mode);
    wait_eq("the memory target", Some(PEAK_TARGET), || memory_target(ns));
    ns.script("web").usage("500m", "300Mi");
}

fn memory_target(ns: &Namespace) -> Option<i64> {
    ns.get("vpa", "web").target("app", "memory")
}

/// Erases the published recommendation, and checks that the recommender's next one still has the peak.
#[track_caller]
fn assert_peak_is_remembered(ns: &Namespace) {
    ns.patch("vpa", "web/status", json!({"status": {"recommendation": null}}));
    assert_eq!(wait("a new recommendation", || memory_target(ns)), PEAK_TARGET);
}

#[track_caller]
fn assert_pods_untouched(ns: &Namespace) {
    assert_eq!((ns.evictions(), ns.resizes()), (vec![], vec![]));
}
