//! What the triggers of all objects share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use podfit_api::Selector;
use podfit_cluster::{Cache, Kind};
use podfit_triggers::{Network, Pods};

use super::flags::TriggerFlags;
use crate::soft_limit::{SoftLimit, SoftLimits};

/// Gives triggers their credentials and their connections.
pub struct Keyring {
    pub(super) client: kube::Client,
    pub(super) own_namespace: String,
    pub(super) network: Arc<Network>,
    pub(super) pods: Arc<dyn Pods>,
    /// For looking credentials up in the API server.
    pub(super) lookups: SoftLimit,
    /// For calls to triggers' servers.
    pub(super) reads: SoftLimits,
    /// The longest that credentials are used before they are looked up again.
    pub(super) refresh: Duration,
}

impl Keyring {
    /// A keyring for a worker that runs in `own_namespace`. `cache` must watch pods.
    pub fn new(client: kube::Client, own_namespace: String, flags: &TriggerFlags, cache: Cache) -> Self {
        Self {
            client,
            own_namespace,
            network: Arc::new(flags.network()),
            pods: Arc::new(WatchedPods(cache)),
            lookups: SoftLimit::default(),
            reads: SoftLimits::default(),
            refresh: flags.trigger_credentials_refresh,
        }
    }
}

struct WatchedPods(Cache);

impl Pods for WatchedPods {
    fn count(&self, namespace: &str, selector: &str, by_node: bool) -> Result<usize> {
        let selector: Selector = selector.parse().map_err(|error| anyhow!("metadata.podSelector: {error}"))?;
        self.0.check([Kind::Pod]).map_err(|stale| anyhow!("{stale}"))?;
        let world = self.0.read();
        let pods = world.space(namespace).pods().filter(|pod| !pod.is_finished() && selector.matches(&pod.meta.labels));
        if by_node {
            Ok(pods.filter_map(|pod| pod.node.as_deref()).collect::<BTreeSet<_>>().len())
        } else {
            Ok(pods.count())
        }
    }
}
