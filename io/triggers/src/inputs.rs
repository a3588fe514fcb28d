//! What a trigger needs from the cluster. The caller looks it up, so that this crate needs no Kubernetes client.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

/// The ScaledObject or ScaledJob that a trigger belongs to.
#[derive(Clone)]
pub struct Owner {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The time between its polls.
    pub polling_interval: Duration,
    /// The cluster's pods.
    pub pods: Arc<dyn Pods>,
}

/// Counts pods, for `kubernetes-workload`.
pub trait Pods: Send + Sync {
    /// The pods in `namespace` that match `selector` and have not ended, or with `by_node` their distinct nodes.
    fn count(&self, namespace: &str, selector: &str, by_node: bool) -> Result<usize>;
}

/// The values that a trigger's spec only points to. It has no `Debug`, so it cannot reach a log.
#[derive(Clone, Default, PartialEq)]
pub struct Inputs {
    /// The parameters of its authentication.
    pub parameters: BTreeMap<String, String>,
    /// The variables that its `…FromEnv` keys name, by variable.
    pub environment: BTreeMap<String, String>,
    /// The `podIdentity` of its authentication.
    pub identity: Option<PodIdentity>,
}

/// A cloud identity that comes from the worker's own pod.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum PodIdentity {
    /// `aws` and `aws-eks`.
    Aws {
        /// A role to assume in place of the worker's.
        role: Option<String>,
        /// What that role's trust policy asks for.
        external_id: Option<String>,
    },
    /// `azure-workload`. Each field overrides the worker's own setting.
    Azure {
        /// `identityId`.
        client: Option<String>,
        /// `identityTenantId`.
        tenant: Option<String>,
        /// `identityAuthorityHost`.
        authority: Option<String>,
    },
    /// `gcp`.
    Google,
}
