//! The command line, with upstream's names and defaults.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, value_parser};
pub use podfit_advice::{ModelFlags, OutputFlags, seconds};
use podfit_api::duration::parse_positive;
use podfit_backfill::BackfillFlags;
use podfit_cluster::flags::{Common, Election, Features, Program, Scope};

pub const PROGRAM: Program =
    Program { address: ":8942", lease: Some("vpa-recommender-lease"), ignored: &["memory-saver", "min-checkpoints"] };

/// Watches what pods use, and writes each VerticalPodAutoscaler's recommendation
#[derive(Parser)]
#[command(name = "podfit-recommender", version, next_help_heading = "Recommender")]
pub struct Flags {
    /// Serve the VPAs that name this recommender; "default" also serves those that name none
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub recommender_name: String,
    /// The time between samples
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_positive)]
    pub recommender_interval: Duration,
    /// Statuses that may be written at once
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    pub update_worker_count: u16,
    /// Write nothing to the cluster; report recommendations in the log and the metrics
    #[arg(long)]
    pub dry_run: bool,
    /// Read usage from external.metrics.k8s.io in place of metrics.k8s.io
    #[arg(long)]
    pub use_external_metrics: bool,
    /// The external metric for CPU, in cores
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub external_metrics_cpu_metric: String,
    /// The external metric for memory, in bytes
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    pub external_metrics_memory_metric: String,

    #[command(flatten)]
    pub history: HistoryFlags,
    #[command(flatten)]
    pub model: ModelFlags,
    #[command(flatten)]
    pub output: OutputFlags,
    #[command(flatten)]
    pub archive: BackfillFlags,
    #[command(flatten)]
    pub scope: Scope,
    #[command(flatten)]
    pub features: Features,
    #[command(flatten)]
    pub election: Election,
    #[command(flatten)]
    pub common: Common,
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

#[derive(Args)]
#[command(next_help_heading = "History")]
pub struct HistoryFlags {
    /// Where every pass saves history; without it, only checkpoints keep history
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// "prometheus" also reads earlier usage from there. Checkpoints are read and written either way
    #[arg(long, value_name = "KIND", default_value = "checkpoint", value_parser = ["checkpoint", "prometheus", ""], hide_possible_values = true)]
    storage: String,
    /// Read earlier usage from this server; with --storage=prometheus alone, from `http://prometheus.monitoring.svc`
    #[arg(long, value_name = "URL")]
    prometheus_address: Option<String>,
    /// The time between searches for checkpoints that have no VPA
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_positive)]
    pub checkpoints_gc_interval: Duration,
    /// The longest that one round of checkpoint writes may take; the rest wait for the next
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_positive)]
    pub checkpoints_timeout: Duration,
}

impl HistoryFlags {
    /// The Prometheus server to read earlier usage from, if any.
    pub fn prometheus(&self) -> Option<&str> {
        let given = self.prometheus_address.as_deref().filter(|address| !address.is_empty());
        given.or((self.storage == "prometheus").then_some("http://prometheus.monitoring.svc"))
    }
}

#[cfg(test)]
mod tests {
    use podfit_model::Settings;

    use super::*;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let words = ["podfit-recommender"].into_iter().chain(line.split_whitespace());
        podfit_cluster::flags::try_parse(PROGRAM, words).map(|(flags, _)| flags)
    }

    #[test]
    fn the_defaults_are_the_models() {
        let flags = parse("").unwrap();
        assert_eq!((flags.model.settings(), flags.history.prometheus()), (Settings::default(), None));
    }

    #[test]
    fn a_command_line_written_for_upstream_is_read() {
        let flags = parse(
            "--v=4 --stderrthreshold=info --memory-saver=True --min-checkpoints=10 --humanize-memory=false \
             --feature-gates=PerVPAConfig=true --storage=prometheus --history-length=14d --prometheus-insecure \
             --oom-min-bump-up-bytes=1.048576e+08 --cpu-histogram-decay-half-life=6h0m0s --username= \
             --metric-for-pod-labels=kube_pod_labels{job=\"kube-state-metrics\"}[8d] --leader-elect=true \
             --container-recommendation-max-allowed-memory=4Gi --pod-recommendation-min-memory-mb 12.5",
        );
        let flags = flags.unwrap_or_else(|error| panic!("{error}"));
        let resources = flags.model.settings().resources;
        assert_eq!((resources.cpu.half_life, resources.memory.pod_minimum), (6 * 3600, 13_107_200));
        assert_eq!(flags.history.prometheus(), Some("http://prometheus.monitoring.svc"));
    }

    #[test]
    fn a_value_out_of_range_is_refused_with_the_range() {
        for (line, advice) in [("--target-cpu-percentile=95", "as 0.95"), ("--oom-bump-up-ratio=NaN", "1 or more")] {
            assert!(parse(line).is_err_and(|error| error.to_string().contains(advice)), "{line}");
        }
    }
}
