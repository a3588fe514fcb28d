//! The settings of node scaling, which are also its flags. Names and defaults are Cluster Autoscaler's.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::{Args, FromArgMatches, ValueEnum};
use podfit_api::duration::parse;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Expander {
    LeastWaste,
    MostPods,
    LeastNodes,
    Random,
    Priority,
}

#[derive(Args, Clone, Debug)]
#[group(id = "node-settings")]
pub struct Settings {
    /// How to choose among the groups that would help. Each keeps its best, and chance settles a tie
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "least-waste", help_heading = UP)]
    pub expander: Vec<Expander>,
    /// How old a Pending pod must be to get a node
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse, help_heading = UP)]
    pub new_pod_scale_up_delay: Duration,
    /// Pods of a lower priority get no node and keep none
    #[arg(long, value_name = "PRIORITY", default_value_t = -10, help_heading = UP)]
    pub expendable_pods_priority_cutoff: i32,
    /// The most nodes in one order; 0 for no limit
    #[arg(long, value_name = "COUNT", default_value_t = 1000, help_heading = UP)]
    pub max_nodes_per_scaleup: u32,
    /// Share new nodes among groups whose nodes are alike
    #[arg(long, help_heading = UP)]
    pub balance_similar_node_groups: bool,
    /// A label in which similar groups may differ; repeat it for more
    #[arg(long, value_name = "KEY", help_heading = UP)]
    pub balancing_ignore_label: Vec<String>,
    /// Groups are similar if they agree in these labels, whatever else differs; repeat it for more
    #[arg(long, value_name = "KEY", help_heading = UP)]
    pub balancing_label: Vec<String>,
    /// How far similar groups may differ in memory capacity
    #[arg(long, value_name = "FRACTION", default_value_t = 0.015, help_heading = UP)]
    pub memory_difference_ratio: f64,
    /// How far similar groups may differ in allocatable resources
    #[arg(long, value_name = "FRACTION", default_value_t = 0.05, help_heading = UP)]
    pub max_allocatable_difference_ratio: f64,
    /// How far similar groups may differ in the room beside their DaemonSets
    #[arg(long, value_name = "FRACTION", default_value_t = 0.05, help_heading = UP)]
    pub max_free_difference_ratio: f64,
    /// Grow a group that is below its minimum
    #[arg(long, help_heading = UP)]
    pub enforce_node_group_min_size: bool,
    /// The most nodes in the cluster; 0 for no limit
    #[arg(long, value_name = "COUNT", default_value_t = 0, help_heading = UP)]
    pub max_nodes_total: u32,
    /// The fewest and the most cores in the cluster
    #[arg(long, value_name = "MIN:MAX", default_value = "0:320000", value_parser = range, help_heading = UP)]
    pub cores_total: RangeInclusive<i64>,
    /// The least and the most memory in the cluster, in GiB
    #[arg(long, value_name = "MIN:MAX", default_value = "0:6400000", value_parser = range, help_heading = UP)]
    pub memory_total: RangeInclusive<i64>,

    /// How long an order may take to bring a Node
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse, help_heading = HEALTH)]
    pub max_node_provision_time: Duration,
    /// How long a new Node may take to be ready
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse, help_heading = HEALTH)]
    pub max_node_startup_time: Duration,
    /// A taint that a node has until it has started; repeat it for more
    #[arg(long, value_name = "KEY", alias = "ignore-taint", help_heading = HEALTH)]
    pub startup_taint: Vec<String>,
    /// The same, for every key that starts so
    #[arg(long, value_name = "PREFIX", help_heading = HEALTH)]
    pub startup_taint_prefix: Vec<String>,
    /// A taint that nodes have for a time, and that a new node would not have; repeat it for more
    #[arg(long, value_name = "KEY", help_heading = HEALTH)]
    pub status_taint: Vec<String>,
    /// Scaling goes on while no more nodes than this are unready
    #[arg(long, value_name = "COUNT", default_value_t = 3, help_heading = HEALTH)]
    pub ok_total_unready_count: u32,
    /// Scaling also goes on while no more than this share of the nodes is unready
    #[arg(long, value_name = "PERCENT", default_value_t = 45.0, help_heading = HEALTH)]
    pub max_total_unready_percentage: f64,
    /// How long a group gets no orders after one has failed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse, help_heading = HEALTH)]
    pub initial_node_group_backoff_duration: Duration,
    /// That time doubles with each failure, up to this
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse, help_heading = HEALTH)]
    pub max_node_group_backoff_duration: Duration,
    /// When a group's last failure is forgotten
    #[arg(long, value_name = "DURATION", default_value = "3h", value_parser = parse, help_heading = HEALTH)]
    pub node_group_backoff_reset_timeout: Duration,

    /// Remove nodes that are not needed
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub scale_down_enabled: bool,
    /// A node stays while more than this share of its CPU or memory is requested
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, help_heading = DOWN)]
    pub scale_down_utilization_threshold: f64,
    /// The same for a node with GPUs, which is judged by them alone
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, help_heading = DOWN)]
    pub scale_down_gpu_utilization_threshold: f64,
    /// Leave DaemonSets' pods out of a node's utilization
    #[arg(long, help_heading = DOWN)]
    pub ignore_daemonsets_utilization: bool,
    /// Leave static pods out of a node's utilization
    #[arg(long, help_heading = DOWN)]
    pub ignore_mirror_pods_utilization: bool,
    /// How long a node must be unneeded before it goes
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse, help_heading = DOWN)]
    pub scale_down_unneeded_time: Duration,
    /// The same for a node that is not ready
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = parse, help_heading = DOWN)]
    pub scale_down_unready_time: Duration,
    /// Remove unneeded nodes that are not ready
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub scale_down_unready_enabled: bool,
    /// How long no node goes after an order
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse, help_heading = DOWN)]
    pub scale_down_delay_after_add: Duration,
    /// How long no node goes after a removal
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = parse, help_heading = DOWN)]
    pub scale_down_delay_after_delete: Duration,
    /// How long no node goes after a drain was called off
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = parse, help_heading = DOWN)]
    pub scale_down_delay_after_failure: Duration,
    /// Those three delays hold only for the group concerned
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub scale_down_delay_type_local: bool,
    /// Keep a node that has a new pod of kube-system with no PodDisruptionBudget
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub skip_nodes_with_system_pods: bool,
    /// How long such a pod is new
    #[arg(long = "blocking-system-pod-distruption-timeout", value_name = "DURATION", default_value = "1h")]
    #[arg(value_parser = parse, help_heading = DOWN)]
    pub system_pod_timeout: Duration,
    /// Keep a node that has a pod with a hostPath, or with an emptyDir on disk
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub skip_nodes_with_local_storage: bool,
    /// Keep a node that has a pod whose controller is not built into Kubernetes
    #[arg(long, default_value_t = true, help_heading = DOWN)]
    pub skip_nodes_with_custom_controller_pods: bool,
    /// Keep a node that has a pod of a ReplicaSet with fewer replicas
    #[arg(long, value_name = "COUNT", default_value_t = 0, help_heading = DOWN)]
    pub min_replica_count: u32,
    /// The most nodes that get or lose the taint of an unneeded node in one pass; 0 for no such taint
    #[arg(long, value_name = "COUNT", default_value_t = 10, help_heading = DOWN)]
    pub max_bulk_soft_taint_count: usize,
    /// Add a smaller node in place of an underused one whose pods fit nowhere else
    #[arg(long, help_heading = DOWN)]
    pub replace_underused_nodes: bool,

    /// The most nodes that are removed at once
    #[arg(long, value_name = "COUNT", default_value_t = 10, help_heading = DRAIN)]
    pub max_scale_down_parallelism: usize,
    /// How many of them may have pods to move
    #[arg(long, value_name = "COUNT", default_value_t = 1, help_heading = DRAIN)]
    pub max_drain_parallelism: usize,
    /// The share of a workload's replicas that may be unavailable when a pod is evicted. Give it the updater's value
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, help_heading = DRAIN)]
    pub eviction_tolerance: f64,
    /// The longest grace period that an evicted pod gets
    #[arg(long, value_name = "SECONDS", default_value_t = 600, help_heading = DRAIN)]
    pub max_graceful_termination_sec: u32,
    /// How long an eviction may be refused before the drain is called off
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse, help_heading = DRAIN)]
    pub max_pod_eviction_time: Duration,
    /// The wait between tainting a node and draining it, in which the scheduler learns of the taint
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse, help_heading = DRAIN)]
    pub node_delete_delay_after_taint: Duration,
    /// How long a node's delay-deletion annotations may hold up its removal
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse, help_heading = DRAIN)]
    pub node_deletion_delay_timeout: Duration,
    /// Cordon a node as well as tainting it
    #[arg(long, default_value_t = true, help_heading = DRAIN)]
    pub cordon_node_before_terminating: bool,
    /// Evict DaemonSets' pods from a node that had other pods
    #[arg(long, default_value_t = true, help_heading = DRAIN)]
    pub daemonset_eviction_for_occupied_nodes: bool,
    /// Evict DaemonSets' pods from a node that had no others
    #[arg(long, help_heading = DRAIN)]
    pub daemonset_eviction_for_empty_nodes: bool,

    /// The webhook's settings, from which the size of a replacement follows.
    #[arg(skip)]
    pub sizing: podfit_sizing::Settings,
}

const UP: &str = "Scale-up";
const HEALTH: &str = "Health";
const DOWN: &str = "Scale-down";
const DRAIN: &str = "Drains";

impl Default for Settings {
    /// The flags' defaults.
    fn default() -> Self {
        let matches = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&matches).expect("every flag has a default")
    }
}

impl Settings {
    pub(crate) fn is_too_many_unready(&self, unready: u32, total: u32) -> bool {
        unready > self.ok_total_unready_count
            && f64::from(unready) > f64::from(total) * self.max_total_unready_percentage / 100.0
    }
}

fn range(text: &str) -> Result<RangeInclusive<i64>, &'static str> {
    let bounds = text.split_once(':').and_then(|(min, max)| Some(min.trim().parse().ok()?..=max.trim().parse().ok()?));
    bounds.filter(|bounds| !bounds.is_empty() && *bounds.start() >= 0).ok_or("write MIN:MAX, such as 0:320")
}
