//! The command line. The controller's settings keep kube-controller-manager's names.

use std::net::IpAddr;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use jiff::SignedDuration;
use podfit_api::duration::{parse, parse_positive};
use podfit_cluster::flags::{Common, Election, Program, Scope};
use podfit_replicas::Settings;

use crate::triggers::TriggerFlags;

/// What sets this binary's common flags apart.
pub const PROGRAM: Program = Program {
    address: ":8945",
    lease: Some("podfit-hpa"),
    ignored: &["concurrent-horizontal-pod-autoscaler-syncs", "feature-gates"],
};

/// Scales replicas on metrics and triggers, to and from zero
#[derive(Parser, Debug)]
#[command(name = "podfit-hpa", version)]
pub struct Flags {
    /// Act on HorizontalPodAutoscalers, where kube-controller-manager does not
    #[arg(long)]
    pub(crate) hpa_controller: bool,
    /// How ScaledObjects are scaled
    #[arg(long, value_name = "MODE", default_value = "hpa")]
    pub(crate) scaled_object_mode: Mode,
    /// Log what would be done, and write nothing
    #[arg(long)]
    pub(crate) dry_run: bool,

    /// The time between an autoscaler's syncs
    #[arg(long = "horizontal-pod-autoscaler-sync-period", value_name = "DURATION", default_value = "15s")]
    #[arg(value_parser = parse_positive, help_heading = "Replica engine")]
    pub(crate) period: Duration,
    /// How far the ratio of a metric to its target may be from 1 before replicas change
    #[arg(long = "horizontal-pod-autoscaler-tolerance", value_name = "RATIO", default_value = "0.1")]
    #[arg(value_parser = tolerance, help_heading = "Replica engine")]
    tolerance: f64,
    /// The scale-down window of an autoscaler whose behavior sets none
    #[arg(long = "horizontal-pod-autoscaler-downscale-stabilization", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = parse, help_heading = "Replica engine")]
    downscale_stabilization: Duration,
    /// How long after its start a pod's CPU use may still be start-up work
    #[arg(long = "horizontal-pod-autoscaler-cpu-initialization-period", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = parse, help_heading = "Replica engine")]
    cpu_initialization_period: Duration,
    /// If an unready pod last changed its readiness within this time of its start, it has never been ready
    #[arg(long = "horizontal-pod-autoscaler-initial-readiness-delay", value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse, help_heading = "Replica engine")]
    initial_readiness_delay: Duration,

    /// The IP address on which external metrics are served
    #[arg(long, value_name = "IP", default_value = "::", help_heading = "External metrics")]
    pub(crate) bind_address: IpAddr,
    /// The port on which they are served
    #[arg(long, default_value_t = 6443, help_heading = "External metrics")]
    pub(crate) port: u16,
    /// The Service, in $NAMESPACE, through which the API server calls
    #[arg(long, value_name = "NAME", default_value = "podfit-hpa", help_heading = "External metrics")]
    pub(crate) adapter_service: String,
    /// The Secret, in $NAMESPACE, that keeps the certificate authority
    #[arg(long, value_name = "NAME", default_value = "podfit-hpa-certs", help_heading = "External metrics")]
    pub(crate) tls_secret: String,

    #[command(flatten)]
    pub(crate) triggers: TriggerFlags,
    #[command(flatten)]
    pub(crate) scope: Scope,
    #[command(flatten)]
    pub(crate) election: Election,
    #[command(flatten)]
    common: Common,
}

/// How ScaledObjects are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Mode {
    /// Generate an HPA for each, and serve external.metrics.k8s.io
    Hpa,
    /// Write /scale, with no HPA and no APIService
    Direct,
    /// Leave ScaledObjects and ScaledJobs alone
    Off,
}

impl Flags {
    pub(crate) fn settings(&self) -> Settings {
        let signed = |duration: Duration| duration.try_into().unwrap_or(SignedDuration::MAX);
        Settings {
            tolerance: self.tolerance,
            downscale_stabilization: signed(self.downscale_stabilization),
            cpu_initialization_period: signed(self.cpu_initialization_period),
            initial_readiness_delay: signed(self.initial_readiness_delay),
        }
    }
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..1.0).contains(ratio)).ok_or("write a ratio from 0 to below 1, such as 0.1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_the_engine_s() {
        let (flags, _) = podfit_cluster::flags::try_parse::<Flags>(PROGRAM, ["podfit-hpa"]).unwrap();
        assert_eq!((flags.settings(), flags.period), (Settings::default(), Duration::from_secs(15)));
    }
}
