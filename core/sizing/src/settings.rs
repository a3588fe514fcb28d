//! The settings of sizing and of updating, which are also their flags.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use podfit_api::vpa::Gates;
use podfit_api::{Amount, ByResource, duration};
use podfit_disruption::Rate;

/// What bears on a pod's size. The webhook and the updater must have the same.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sizing")]
pub struct Settings {
    /// Allocatable CPU, less DaemonSets, of the largest node that a node autoscaler can add
    #[arg(long, value_name = "QUANTITY")]
    pub largest_node_cpu: Option<Amount>,
    /// The same for memory. With either flag, a pod may be evicted while no present node has room for its replacement
    #[arg(long, value_name = "QUANTITY")]
    pub largest_node_memory: Option<Amount>,
    /// Set no limit below the template's, except for a VPA that has podfit.io/keep-limits: "false"
    #[arg(long)]
    pub keep_limits: bool,
    /// Act as if every VPA had podfit.io/restore: leave new pods alone, and give running pods their template's resources
    #[arg(long)]
    pub restore: bool,
    /// The most CPU that a start-up boost may give. Only the webhook has this flag.
    #[arg(skip)]
    pub max_cpu_boost: Option<Amount>,
    #[arg(skip)]
    pub gates: Gates,
}

impl Settings {
    pub(crate) fn largest_node(&self) -> ByResource<Option<Amount>> {
        ByResource { cpu: self.largest_node_cpu, memory: self.largest_node_memory }
    }
}

/// When a running pod is changed, and how many at a time.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Updates")]
pub struct UpdateSettings {
    /// The fewest replicas at which a pod may be disrupted
    #[arg(long, value_name = "COUNT", default_value_t = 2)]
    pub min_replicas: u32,
    /// The share of a workload's replicas that may be unavailable when a pod is disrupted
    #[arg(long, value_name = "FRACTION", default_value_t = 0.5, value_parser = fraction)]
    pub eviction_tolerance: f64,
    /// Disruptions a second, over all workloads; 0 or less for no limit
    #[arg(long, value_name = "RATE", default_value_t = 0.5)]
    pub eviction_rate_limit: f64,
    /// Disruptions that may go at once, above that rate
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    pub eviction_rate_burst: u32,
    /// How far from its target a pod within its bounds must be, to be updated when it is old
    #[arg(long, value_name = "FRACTION", default_value_t = 0.1, value_parser = fraction)]
    pub pod_update_threshold: f64,
    /// How old that is
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = duration::parse)]
    pub in_recommendation_bounds_eviction_lifetime_threshold: Duration,
    /// An OOM kill this soon after a container's start makes more memory due even within the bounds
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    pub evict_after_oom_threshold: Duration,
    /// Waive --min-replicas for resizes that restart a container. Other resizes never need a spare replica
    #[arg(long)]
    pub in_place_skip_disruption_budget: bool,
    /// How long one pod must stay healthy with a lower limit before the others get it. With 0, limits fall at once
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    pub trial_period: Duration,
}

impl UpdateSettings {
    pub(crate) fn rate(&self) -> Rate {
        Rate { per_second: self.eviction_rate_limit, burst: self.eviction_rate_burst }
    }
}

impl Default for UpdateSettings {
    /// The flags' defaults.
    fn default() -> Self {
        let matches = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&matches).expect("every flag has a default")
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1.0).contains(number)).ok_or("write a number from 0 to 1")
}
