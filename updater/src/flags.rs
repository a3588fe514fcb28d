//! The command line.

use std::time::Duration;

use clap::{Args, Command, Parser};
use podfit_api::duration::parse_positive;
use podfit_cluster::flags::{Common, Election, Features, Program, Scope};
use podfit_cluster::webhook_lease;
use podfit_sizing::updater::Config;
use podfit_sizing::{Settings, UpdateSettings};

use crate::throttling::PrometheusFlags;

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
    pub prometheus: PrometheusFlags,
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
        default_value = webhook_lease::DEFAULT_NAME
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

impl Flags {
    /// `arguments` is the command line from which the flags were read.
    pub fn config(&self, arguments: impl Iterator<Item = String>) -> Config {
        Config {
            sizing: Settings { gates: self.features.gates(), ..self.sizing.clone() },
            update: self.update.clone(),
            interval: self.updater_interval,
            dry_run: self.dry_run,
            needs_webhook_lease: self.webhook.use_admission_controller_status,
            flags: bearing_on_plans(arguments),
        }
    }
}

/// The part of a command line that changes what is planned. Every tenant can read it, so it has nothing else.
fn bearing_on_plans(arguments: impl Iterator<Item = String>) -> String {
    let groups =
        [UpdateSettings::augment_args, Settings::augment_args, WebhookLease::augment_args, Features::augment_args];
    let command = groups.iter().fold(Command::new(""), |command, add| add(command));
    let mut is_kept = false;
    let kept = arguments.filter(|argument| {
        if let Some(flag) = argument.strip_prefix('-').filter(|flag| !flag.starts_with(|c: char| c.is_ascii_digit())) {
            let name = flag.trim_start_matches('-').split('=').next();
            is_kept = command.get_arguments().any(|known| known.get_long() == name);
        }
        is_kept
    });
    kept.collect::<Vec<_>>().join(" ")
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flags_that_bear_on_plans_are_published() {
        let line = "podfit-updater --prometheus-address http://u:secret@p --min-replicas 1 --v=4 --eviction-rate-limit -1 --restore";
        let published = super::bearing_on_plans(line.split(' ').map(String::from));
        assert_eq!(published, "--min-replicas 1 --eviction-rate-limit -1 --restore");
    }
}
