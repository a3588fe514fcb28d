//! Cluster Autoscaler's main metrics, by their names.

use std::time::Duration;

use jiff::Timestamp;
use podfit_cluster::metrics::{self, Counters, EXECUTION_BUCKETS, Gauges, Histograms};
use podfit_node_groups::report::{GroupReport, NodeState};
use podfit_node_groups::{RemovalCause, Report};

type Figure<T> = (&'static str, &'static str, fn(&T) -> usize);

const OF_CLUSTER: [Figure<Report>; 4] = [
    ("node_groups_count", "Node groups", |report| report.groups.len()),
    ("max_nodes_count", "The sum of the groups' maximums", |report| sum(report, |group| group.max as usize)),
    ("unneeded_nodes_count", "Nodes that are not needed", |report| sum(report, |it| it.count(NodeState::Unneeded))),
    ("scale_down_in_cooldown", "Whether a group waits after a change", |report| {
        sum(report, |it| it.cooling_down.into()).min(1)
    }),
];
const OF_GROUP: [Figure<GroupReport>; 5] = [
    ("node_group_min_count", "A group's minimum", |group| group.min as usize),
    ("node_group_max_count", "A group's maximum", |group| group.max as usize),
    ("node_group_target_count", "A group's target", |group| group.target as usize),
    ("node_group_healthiness", "Whether a group is healthy", |group| group.healthy.into()),
    ("node_group_backoff_status", "Whether a group is in back-off", |group| group.back_off.is_some().into()),
];

fn sum(report: &Report, figure: fn(&GroupReport) -> usize) -> usize {
    report.groups.iter().map(figure).sum()
}

pub struct Metrics {
    of_cluster: [Gauges; OF_CLUSTER.len()],
    of_group: Option<[Gauges; OF_GROUP.len()]>,
    safe: Gauges,
    nodes: Gauges,
    unschedulable: Gauges,
    last_activity: Gauges,
    unregistered_removed: Gauges,
    grown: Counters,
    shrunk: Counters,
    failed_orders: Counters,
    evictions: Counters,
    errors: Counters,
    duration: Histograms,
}

impl Metrics {
    pub fn register(registry: &metrics::Metrics, by_group: bool) -> Self {
        let gauges = |name: &str, help| registry.gauges(&format!("cluster_autoscaler_{name}"), help);
        let counters = |name: &str, help| registry.counters(&format!("cluster_autoscaler_{name}"), help);
        Self {
            of_cluster: OF_CLUSTER.map(|(name, help, _)| gauges(name, help)),
            of_group: by_group.then(|| OF_GROUP.map(|(name, help, _)| gauges(name, help))),
            safe: gauges("cluster_safe_to_autoscale", "Whether the last pass could scale"),
            nodes: gauges("nodes_count", "Nodes, by state"),
            unschedulable: gauges("unschedulable_pods_count", "Pods for which the scheduler finds no node"),
            last_activity: gauges("last_activity", "When the last pass ended, in Unix seconds"),
            unregistered_removed: gauges("old_unregistered_nodes_removed_count", "Instances removed that had no Node"),
            grown: counters("scaled_up_nodes", "Nodes ordered"),
            shrunk: counters("scaled_down_nodes", "Nodes removed"),
            failed_orders: counters("failed_scale_ups", "Orders that failed"),
            evictions: counters("evicted_pods", "Evictions for drains"),
            errors: counters("errors", "Passes that could not scale"),
            duration: registry.histograms(
                "cluster_autoscaler_function_duration_seconds",
                "Time in a pass",
                EXECUTION_BUCKETS,
            ),
        }
    }

    pub fn show(&self, report: &Report) {
        for (gauges, (.., figure)) in self.of_cluster.iter().zip(OF_CLUSTER) {
            gauges.get_or_create(&Vec::new()).set(figure(report) as i64);
        }
        for (gauges, (.., figure)) in self.of_group.iter().flatten().zip(OF_GROUP) {
            gauges.clear();
            for group in &report.groups {
                let name = group.name.replace(|c: char| c.is_control() || "\"\\".contains(c), "_");
                gauges.get_or_create(&vec![("node_group", name)]).set(figure(group) as i64);
            }
        }
        let counts = report.counts();
        for (state, count) in [
            ("ready", counts.ready),
            ("unready", counts.unready),
            ("notStarted", counts.not_started),
            ("unregistered", counts.unregistered),
            ("longUnregistered", counts.long_unregistered),
        ] {
            self.nodes.get_or_create(&vec![("state", state.into())]).set(count.into());
        }
        self.unschedulable.get_or_create(&vec![("type", "unschedulable".into())]).set(report.unschedulable_pods.into());
        self.safe.get_or_create(&Vec::new()).set(report.halted.is_none().into());
    }

    pub fn halted(&self) {
        self.safe.get_or_create(&Vec::new()).set(0);
        self.errors.get_or_create(&vec![("type", "apiCallError".into())]).inc();
    }

    pub fn passed(&self, took: Duration) {
        self.duration.get_or_create(&vec![("function", "main".into())]).observe(took.as_secs_f64());
        self.last_activity.get_or_create(&vec![("activity", "main".into())]).set(Timestamp::now().as_second());
    }

    pub fn grew(&self, nodes: u32) {
        self.grown.get_or_create(&Vec::new()).inc_by(nodes.into());
    }

    pub fn removed(&self, cause: RemovalCause) {
        if matches!(cause, RemovalCause::Unregistered | RemovalCause::CreationFailed) {
            self.unregistered_removed.get_or_create(&Vec::new()).inc();
        } else {
            self.shrunk.get_or_create(&vec![("reason", cause.name().into())]).inc();
        }
    }

    pub fn evicted(&self, succeeded: bool) {
        self.evictions
            .get_or_create(&vec![("eviction_result", if succeeded { "succeeded" } else { "failed" }.into())])
            .inc();
    }

    /// Counts an event, if it is about a failed order.
    pub fn noticed(&self, event: &str) {
        let reason = match event {
            "ScaleUpTimedOut" => "timeout",
            "ScaleUpFailed" | "FailedToScaleUpGroup" => "cloudProviderError",
            _ => return,
        };
        self.failed_orders.get_or_create(&vec![("reason", reason.into())]).inc();
    }
}
