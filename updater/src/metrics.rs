//! The updater's metrics: upstream's under upstream's names, and counts by reason.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_cluster::metrics::{self, Counters, EXECUTION_BUCKETS, Gauges, Histograms, Labels};
use podfit_sizing::plan::{Reason, Step};
use podfit_sizing::trial::Sign;
use podfit_sizing::updater::Failure;
use podfit_world::VpaKey;

/// What one VPA's last plan adds to the gauges.
#[derive(Default)]
pub struct Census {
    pub mode: Option<UpdateMode>,
    pub pods: usize,
    /// The pods for which an eviction, and a resize, is planned.
    pub evictable: usize,
    pub resizable: usize,
    /// The reason for each pod that is held.
    pub held: Vec<Reason>,
    /// The series that name this VPA, to remove with it.
    series: HashSet<Labels>,
}

pub struct Metrics {
    latency: Histograms,
    controlled: Gauges,
    eviction: Way,
    in_place: Way,
    infeasible: Counters,
    actions: Counters,
    holds: Counters,
    held: Gauges,
    rollbacks: Counters,
}

/// Upstream's series about one way of updating a pod.
struct Way {
    /// Whether they have the label `update_mode`.
    by_mode: bool,
    due_pods: Gauges,
    vpas_with_due_pods: Gauges,
    vpas_with_done_pods: Gauges,
    done: Counters,
    failed: Counters,
    /// The VPAs that have had a pod updated since the last pass.
    since_last_pass: RefCell<HashMap<Labels, HashSet<VpaKey>>>,
}

impl Metrics {
    pub fn new(registry: &metrics::Metrics) -> Self {
        Self {
            latency: registry.histograms(
                "vpa_updater_execution_latency_seconds",
                "Time that a pass takes",
                EXECUTION_BUCKETS,
            ),
            controlled: registry.gauges("vpa_updater_controlled_pods_total", "Pods that the updater may change"),
            eviction: Way::new(registry, true, ["evictable", "evicted", "eviction"]),
            in_place: Way::new(registry, false, ["in_place_updatable", "in_place_updated", "in_place_update"]),
            infeasible: registry
                .counters("vpa_updater_in_place_infeasible_skip_pods", "Pods that could not be resized"),
            actions: registry.counters("podfit_updater_actions", "Evictions and resizes, by cause and outcome"),
            rollbacks: registry
                .counters("podfit_updater_rollbacks", "Smaller sizes that hurt a pod, by the sign of harm"),
            holds: registry.counters("podfit_updater_holds", "Times that a pod's update was held back, by reason"),
            held: registry.gauges("podfit_updater_held_pods", "Pods whose update is held back, by reason"),
        }
    }

    pub fn pass_took(&self, time: Duration) {
        self.latency.get_or_create(&vec![("step", "total".into())]).observe(time.as_secs_f64());
    }

    /// Sets the gauges from every VPA's last plan.
    pub fn census<'a>(&self, all: impl Iterator<Item = &'a Census>) {
        [&self.controlled, &self.held].into_iter().for_each(Gauges::clear);
        [&self.eviction, &self.in_place].into_iter().for_each(Way::begin_census);
        for census in all.filter(|census| !matches!(census.mode, None | Some(UpdateMode::Off | UpdateMode::Initial))) {
            self.controlled.get_or_create(&self.eviction.labels(census)).inc_by(census.pods as i64);
            for (way, due) in [(&self.eviction, census.evictable), (&self.in_place, census.resizable)] {
                way.due_pods.get_or_create(&way.labels(census)).inc_by(due as i64);
                way.vpas_with_due_pods.get_or_create(&way.labels(census)).inc_by((due > 0).into());
            }
            for reason in &census.held {
                self.held.get_or_create(&vec![("reason", reason.to_string())]).inc();
            }
        }
    }

    pub fn held(&self, reason: Reason) {
        self.holds.get_or_create(&vec![("reason", reason.to_string())]).inc();
    }

    pub fn rolled_back(&self, census: &mut Census, vpa: &Vpa, sign: Sign) {
        count(&self.rollbacks, vec![("sign", sign.as_str().into())], census, vpa);
    }

    pub fn skipped(&self, census: &mut Census, vpa: &Vpa) {
        count(&self.infeasible, self.in_place.labels(census), census, vpa);
    }

    pub fn acted(&self, step: &Step, outcome: &str) {
        let (action, cause) = match step {
            Step::Evict { cause, .. } => ("evict", cause),
            Step::Resize { cause, .. } => ("resize", cause),
            _ => return,
        };
        self.actions
            .get_or_create(&vec![("action", action.into()), ("cause", cause.to_string()), ("outcome", outcome.into())])
            .inc();
    }

    pub fn concluded(&self, census: &mut Census, vpa: &Vpa, step: &Step, result: &Result<(), Failure>) {
        let (way, reason) = match step {
            Step::Evict { .. } => (&self.eviction, "EvictionError"),
            _ => (&self.in_place, "InPlaceUpdateError"),
        };
        self.acted(step, if result.is_ok() { "done" } else { "failed" });
        let mut labels = way.labels(census);
        if result.is_ok() {
            way.since_last_pass.borrow_mut().entry(labels.clone()).or_default().insert(vpa.into());
            count(&way.done, labels, census, vpa);
        } else {
            labels.push(("reason", reason.into()));
            count(&way.failed, labels, census, vpa);
        }
    }

    /// Removes the series of a VPA that has gone.
    pub fn forget(&self, census: &Census) {
        let families = [
            &self.eviction.done,
            &self.eviction.failed,
            &self.in_place.done,
            &self.in_place.failed,
            &self.infeasible,
            &self.rollbacks,
        ];
        for (family, labels) in
            families.iter().flat_map(|family| census.series.iter().map(move |labels| (family, labels)))
        {
            family.remove(labels);
        }
    }
}

fn count(counters: &Counters, mut labels: Labels, census: &mut Census, vpa: &Vpa) {
    labels.extend([("vpa_name", vpa.name().into()), ("vpa_namespace", vpa.ns().into())]);
    counters.get_or_create(&labels).inc();
    census.series.insert(labels);
}

impl Way {
    fn new(registry: &metrics::Metrics, by_mode: bool, [due, done, attempt]: [&str; 3]) -> Self {
        let gauges = |name: String, help| registry.gauges(&format!("vpa_updater_{name}_total"), help);
        Self {
            by_mode,
            due_pods: gauges(format!("{due}_pods"), "Pods for which such an update is planned"),
            vpas_with_due_pods: gauges(format!("vpas_with_{due}_pods"), "VPAs with such a pod"),
            vpas_with_done_pods: gauges(
                format!("vpas_with_{done}_pods"),
                "VPAs with a pod so updated in the last interval",
            ),
            done: registry.counters(&format!("vpa_updater_{done}_pods"), "Pods so updated"),
            failed: registry.counters(&format!("vpa_updater_failed_{attempt}_attempts"), "Such updates that failed"),
            since_last_pass: RefCell::default(),
        }
    }

    fn labels(&self, census: &Census) -> Labels {
        let mode = if self.by_mode { census.mode.map(|mode| ("update_mode", mode.to_string())) } else { None };
        [("vpa_size_log2", census.pods.max(1).ilog2().to_string())].into_iter().chain(mode).collect()
    }

    fn begin_census(&self) {
        [&self.due_pods, &self.vpas_with_due_pods, &self.vpas_with_done_pods].into_iter().for_each(Gauges::clear);
        for (labels, vpas) in self.since_last_pass.take() {
            self.vpas_with_done_pods.get_or_create(&labels).set(vpas.len() as i64);
        }
    }
}
