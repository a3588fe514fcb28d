//! The command line. Names and defaults are Cluster Autoscaler's.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use podfit_api::duration::parse_positive;
use podfit_cluster::flags::{Common, Election, Program};
use podfit_node_groups::Settings;

use crate::provider::Discovery;

pub const LEASE: &str = "cluster-autoscaler";
pub const PROGRAM: Program = Program { address: ":8085", lease: Some(LEASE), ignored: IGNORED };

const IGNORED: &[&str] = &[
    "async-node-groups",
    "aws-use-static-instance-list",
    "bypassed-scheduler-names",
    "check-capacity-batch-processing",
    "cluster-name",
    "cluster-snapshot-parallelism",
    "debugging-snapshot-enabled",
    "drain-priority-config",
    "dynamic-node-delete-delay-after-taint-enabled",
    "enable-csi-node-aware-scheduling",
    "enable-dynamic-resource-allocation",
    "enable-proactive-scaleup",
    "enable-provisioning-requests",
    "estimator",
    "feature-gates",
    "force-delete-failed-nodes",
    "force-delete-unregistered-nodes",
    "force-ds",
    "frequent-loops-enabled",
    "gce-concurrent-refreshes",
    "gpu-total",
    "grpc-expander-cert",
    "grpc-expander-url",
    "kube-api-content-type",
    "kubernetes",
    "logging-format",
    "max-binpacking-time",
    "max-empty-bulk-delete",
    "max-bulk-soft-taint-time",
    "max-failing-time",
    "max-inactivity",
    "max-nodegroup-binpacking-duration",
    "max-startup-time",
    "node-deletion-batcher-interval",
    "node-deletion-candidate-ttl",
    "node-info-cache-expire-time",
    "nodes",
    "parallel-drain",
    "parallel-scale-up",
    "pod-injection-limit",
    "predicate-parallelism",
    "record-duplicated-events",
    "regional",
    "scale-down-candidates-pool-min-count",
    "scale-down-candidates-pool-ratio",
    "scale-down-non-empty-candidates-count",
    "scale-down-simulation-timeout",
    "scale-up-from-zero",
    "scheduler-config-file",
    "unremovable-node-recheck-timeout",
    "user-agent",
];

/// Adds nodes for the pods that need room, and removes the nodes that are not needed
#[derive(Parser, Debug)]
#[command(name = "podfit-nodes", version)]
#[command(mut_arg("leader_elect", |arg| arg.default_value("true")))]
#[command(mut_arg("kube_api_qps", |arg| arg.alias("kube-client-qps")))]
#[command(mut_arg("kube_api_burst", |arg| arg.alias("kube-client-burst")))]
pub struct Flags {
    /// What creates and deletes the machines
    #[arg(long, value_name = "NAME", help_heading = PROVIDER)]
    pub cloud_provider: ProviderName,
    /// For clusterapi, the kubeconfig of the management cluster. For externalgrpc, a YAML file with its address
    #[arg(long, value_name = "FILE", help_heading = PROVIDER)]
    pub cloud_config: Option<PathBuf>,
    /// Without --cloud-config, take the cluster that podfit runs in for the management cluster
    #[arg(long, help_heading = PROVIDER)]
    pub clusterapi_cloud_config_authoritative: bool,
    /// Which groups to manage, as clusterapi:namespace=N,clusterName=C,LABEL=VALUE; repeat it for more
    #[arg(long, value_name = "FILTER", help_heading = PROVIDER)]
    pub node_group_auto_discovery: Vec<Discovery>,
    /// The time between passes. A pod that turns unschedulable starts one at once
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_positive, help_heading = LOOP)]
    pub scan_interval: Duration,
    /// Write nothing to the cluster or the provider; log what would be done
    #[arg(long, help_heading = LOOP)]
    pub dry_run: bool,
    /// Where the status ConfigMap, the priority expander's ConfigMap and the Lease are
    #[arg(long, value_name = "NAME", default_value = "kube-system", help_heading = LOOP)]
    pub namespace: String,
    /// Do nothing while Cluster Autoscaler is active in --namespace or in one of these
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "kube-system", help_heading = LOOP)]
    pub cluster_autoscaler_namespaces: Vec<String>,
    /// Write Cluster Autoscaler's status ConfigMap
    #[arg(long, default_value_t = true, help_heading = LOOP)]
    pub write_status_configmap: bool,
    /// Its name
    #[arg(long, value_name = "NAME", default_value = "cluster-autoscaler-status", help_heading = LOOP)]
    pub status_config_map_name: String,
    /// Add metrics for each node group
    #[arg(long, help_heading = LOOP)]
    pub emit_per_nodegroup_metrics: bool,
    #[command(flatten)]
    nodes: Settings,
    #[command(flatten)]
    sizing: podfit_sizing::Settings,
    #[command(flatten)]
    election: Election,
    #[command(flatten)]
    common: Common,
}

const PROVIDER: &str = "Provider";
const LOOP: &str = "Passes";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ProviderName {
    Clusterapi,
    Externalgrpc,
}

impl Flags {
    pub fn settings(&self) -> Settings {
        Settings { sizing: self.sizing.clone(), ..self.nodes.clone() }
    }

    /// As upstream, the Lease is in `--namespace` unless its own flag names another.
    pub fn election(&self) -> Election {
        let mut election = self.election.clone();
        if election.leader_elect_resource_namespace == "kube-system" {
            election.leader_elect_resource_namespace.clone_from(&self.namespace);
        }
        election
    }
}

impl AsRef<Common> for Flags {
    fn as_ref(&self) -> &Common {
        &self.common
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_of_cluster_autoscaler_is_read() {
        let line = "podfit-nodes --cloud-provider=clusterapi --v=4 --stderrthreshold=info --logtostderr --nodes=1:9:a \
            --nodes=0:3:b --skip-nodes-with-local-storage=false --expander=priority,least-waste --kube-client-qps 20 \
            --balance-similar-node-groups --namespace=scaling --node-group-auto-discovery=clusterapi:clusterName=shop";
        let (flags, ignored) = podfit_cluster::flags::try_parse::<Flags>(PROGRAM, line.split_whitespace()).unwrap();
        assert_eq!(ignored, ["logtostderr", "stderrthreshold", "nodes"]);
        let (settings, election) = (flags.settings(), flags.election());
        assert!(
            settings.balance_similar_node_groups && !settings.skip_nodes_with_local_storage && election.leader_elect
        );
        assert_eq!((&*election.leader_elect_resource_namespace, flags.common.kube_api_qps), ("scaling", 20.0));
    }
}
