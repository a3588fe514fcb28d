//! What the triggers of all objects share.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use podfit_api::Selector;
use podfit_cluster::Cache;
use podfit_triggers::{Network, Pods};
use podfit_world::Kind;

use super::flags::TriggerFlags;
use crate::turnstile::{Turnstile, Turnstiles};

/// Gives triggers their credentials and their connections.
pub struct Keyring {
    pub(super) client: kube::Client,
    pub(super) own_namespace: String,
    pub(super) network: Arc<Network>,
    pub(super) pods: Arc<dyn Pods>,
    /// For looking credentials up in the API server.
    pub(super) lookups: Turnstile,
    /// For calls to triggers' servers.
    pub(super) reads: Turnstiles,
}

impl Keyring {
    /// A keyring for a worker that runs in `own_namespace`. `cache` must watch pods.
    pub fn start(client: kube::Client, own_namespace: String, flags: &TriggerFlags, cache: Cache) -> Result<Self> {
        let (network, pods) = (Arc::new(flags.network()), Arc::new(WatchedPods(cache)));
        Ok(Self { client, own_namespace, network, pods, lookups: Turnstile::default(), reads: Turnstiles::default() })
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
