//! The command line.

use std::time::Duration;

use clap::Parser;
use podfit_api::duration::parse_positive;
use podfit_cluster::flags::{Common, Election, Features, Program, Scope};
use podfit_sizing::{Settings, UpdateSettings};

pub const PROGRAM: Program = Program { address: ":8943", lease: Some("vpa-updater"), ignored: &[] };

/// Brings running pods to the size that their VerticalPodAutoscaler recommends, in place or by eviction
#[derive(Parser, Debug)]
#[command(name = "podfit-updater", version)]
pub struct Flags {
    /// The time between passes over all VPAs. Changes to a VPA or its pods are acted on at once
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_positive, help_heading = "Updates")]
    pub updater_interval: Duration,
    /// Write nothing to the cluster; log and count what would be done
    #[arg(long, help_heading = "Updates")]
    pub dry_run: bool,
    #[command(flatten)]
    pub update: UpdateSettings,
    #[command(flatten)]
    pub sizing: Settings,
    #[command(flatten)]
    pub webhook: WebhookLease,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub features: Features,
    #[command(flatten)]
    pub election: Election,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "The webhook's Lease")]
pub struct WebhookLease {
    /// Evict only while the webhook's Lease is fresh
    #[arg(long, default_value_t = true)]
    pub use_admission_controller_status: bool,
    /// The Lease's name
    #[arg(
        long = "admission-controller-status-lease-name",
        value_name = "NAME",
        default_value = "vpa-admission-controller"
    )]
    pub name: String,
    /// The Lease's namespace [default: $NAMESPACE, else kube-system]
    #[arg(long = "admission-controller-status-lease-namespace", value_name = "NAME")]
    pub namespace: Option<String>,
    /// How long after its last renewal the Lease is fresh
    #[arg(long = "admission-controller-status-lease-timeout", value_name = "DURATION")]
    #[arg(default_value = "1m", value_parser = parse_positive)]
    pub timeout: Duration,
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}
