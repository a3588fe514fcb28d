//! Noticing that Cluster Autoscaler is active. Two autoscalers would undo each other's work, and could each remove a node
//! for the same spare room.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use podfit_api::duration::elapsed;
use podfit_cluster::Runtime;

use crate::flags::{Flags, LEASE};
use crate::objects::Watched;
use crate::status;

/// It writes its status in each loop, and a loop in a large cluster can take minutes.
const STATUS_LASTS: Duration = Duration::from_secs(5 * 60);
const LEASE_LASTS: Duration = Duration::from_secs(30);

pub struct Rival {
    /// Its Lease and its status, in each namespace in which it may run.
    signs: Vec<(String, Watched, Watched)>,
    identity: String,
}

impl Rival {
    pub fn watch(flags: &Flags, runtime: &Runtime) -> Self {
        let namespaces: BTreeSet<_> = flags.cluster_autoscaler_namespaces.iter().chain([&flags.namespace]).collect();
        let signs = namespaces.into_iter().filter(|namespace| !namespace.is_empty()).map(|namespace| {
            let status = Watched::start::<ConfigMap>(runtime, namespace, &flags.status_config_map_name);
            (namespace.clone(), Watched::start::<Lease>(runtime, namespace, LEASE), status)
        });
        Self { signs: signs.collect(), identity: runtime.identity.clone() }
    }

    /// Fails while it is active, or while that cannot be told.
    pub fn check(&self, now: Timestamp) -> anyhow::Result<()> {
        for (namespace, lease, status) in &self.signs {
            lease.watch.check().and(status.watch.check())?;
            let lease = &lease.get()["spec"];
            let renewed = lease["renewTime"].as_str().and_then(|time| time.parse().ok());
            let is_held = lease["holderIdentity"].as_str().is_some_and(|it| !it.is_empty() && it != self.identity)
                && renewed.is_some_and(|at| elapsed(at, now) < LEASE_LASTS);
            let has_written =
                status::written_by_upstream(&status.get()).is_some_and(|at| elapsed(at, now) < STATUS_LASTS);
            anyhow::ensure!(
                !is_held && !has_written,
                "Cluster Autoscaler is active in namespace {namespace}; stop it, or run podfit-nodes with --dry-run"
            );
        }
        Ok(())
    }
}
