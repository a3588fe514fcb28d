//! What the nodes of a group are like: as the provider declares them, and as they have turned out.

use std::collections::{BTreeMap, BTreeSet};

use podfit_api::need::spell_taint;
use podfit_api::slim::{Node, Taint};
use podfit_api::{Amount, ByResource, Quantity, Resource};
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::facts::{CANDIDATE_TAINT, DELETION_TAINT};
use crate::settings::Settings;

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub labels: BTreeMap<String, String>,
    /// Each as [`spell_taint`] writes it.
    pub taints: BTreeSet<String>,
    pub capacity: BTreeMap<String, Quantity>,
    /// Less what static pods take.
    pub allocatable: BTreeMap<String, Quantity>,
}

pub(crate) fn cpu_and_memory(list: &BTreeMap<String, Quantity>) -> ByResource<Amount> {
    ByResource::from_fn(|resource| list.get(resource.name()).map(Quantity::amount).unwrap_or_default())
}

/// Whether a node that has this taint has not finished starting.
pub(crate) fn is_start_up_taint(taint: &Taint, settings: &Settings) -> bool {
    const KEYS: [&str; 7] = [
        "node.kubernetes.io/not-ready",
        "node.kubernetes.io/unreachable",
        "node.kubernetes.io/disk-pressure",
        "node.kubernetes.io/network-unavailable",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cluster.x-k8s.io/uninitialized",
        "node.cilium.io/agent-not-ready",
    ];
    const PREFIXES: [&str; 2] =
        ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];
    let key = &*taint.key;
    let mut prefixes = PREFIXES.into_iter().chain(settings.startup_taint_prefix.iter().map(String::as_str));
    KEYS.contains(&key) || settings.startup_taint.iter().any(|own| own == key) || prefixes.any(|p| key.starts_with(p))
}

/// Whether the taint says what the node is, and not what state it is in.
pub(crate) fn is_lasting_taint(taint: &Taint, settings: &Settings) -> bool {
    const KEYS: [&str; 4] =
        [DELETION_TAINT, CANDIDATE_TAINT, "cloud.google.com/impending-node-termination", "NodeWithImpairedVolumes"];
    const PREFIXES: [&str; 4] = [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "node.cluster.x-k8s.io/outdated-revision",
        "status-taint.cluster-autoscaler.kubernetes.io/",
    ];
    let key = &*taint.key;
    let is_status = KEYS.contains(&key)
        || settings.status_taint.iter().any(|own| own == key)
        || PREFIXES.iter().any(|prefix| key.starts_with(prefix));
    !is_status && !is_start_up_taint(taint, settings)
}

impl Shape {
    /// What these nodes have in common. `known` are the taints that the group is already known to have: a single node
    /// cannot show whether a taint is its group's, or was put on it by hand.
    pub(crate) fn shared_by(nodes: &[&Node], known: &BTreeSet<String>, cluster: &Cluster, settings: &Settings) -> Self {
        let mut labels: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
        let mut taints: BTreeMap<String, usize> = BTreeMap::new();
        for node in nodes {
            for (key, value) in node.meta.labels.iter().filter(|(key, _)| *key != HOSTNAME) {
                *labels.entry(key).or_default().entry(value).or_default() += 1;
            }
            for taint in node.spec.taints.iter().filter(|taint| is_lasting_taint(taint, settings)) {
                *taints.entry(spell_taint(taint)).or_default() += 1;
            }
        }
        let labels = labels.into_iter().filter(|(_, values)| values.values().sum::<usize>() == nodes.len());
        let labels = labels.filter_map(|(key, values)| {
            // A provider puts the next node of a group that spans zones into the zone that has the fewest.
            let values = values.into_iter();
            let (value, _) = if key.ends_with("/zone") {
                values.min_by_key(|(_, count)| *count)
            } else {
                values.max_by_key(|(_, count)| *count)
            }?;
            Some((key.to_owned(), value.to_owned()))
        });
        let is_shared =
            |(taint, count): &(String, usize)| *count == nodes.len() && (*count > 1 || known.contains(taint));
        let mut shape = Self {
            labels: labels.collect(),
            taints: taints.into_iter().filter(is_shared).map(|(taint, _)| taint).collect(),
            ..Self::default()
        };
        shape.take_amounts(nodes, cluster);
        shape
    }

    /// Takes those of the node in the middle, so that one node with a broken device or a hand-made setting is ignored.
    fn take_amounts(&mut self, nodes: &[&Node], cluster: &Cluster) {
        let mut names: Vec<_> = nodes.iter().map(|node| &*node.meta.name).collect();
        names.sort_by_cached_key(|name| {
            cluster.node_facts(name).allocatable.values().map(Quantity::amount).collect::<Vec<_>>()
        });
        let Some(name) = names.get(names.len() / 2) else { return };
        let facts = cluster.node_facts(name);
        self.capacity = facts.capacity.clone();
        self.allocatable = facts.allocatable.clone();
        for resource in Resource::ALL {
            let static_pods = cluster.world.scheduling().pods_on(name).filter(|pod| pod.pod.traits.mirror);
            let taken: Amount = static_pods.map(|pod| pod.details.reserved[resource]).sum();
            let left = cpu_and_memory(&facts.allocatable)[resource] - taken;
            self.allocatable.insert(resource.name().into(), Quantity::new(resource, left));
        }
    }

    /// Whether a new node has the labels and devices of this shape, and no taint that keeps pods away beyond its own.
    pub(crate) fn is_reached_by(&self, node: &Node, cluster: &Cluster, settings: &Settings) -> bool {
        let allocatable = &cluster.node_facts(&node.meta.name).allocatable;
        let mut devices =
            self.allocatable.iter().filter(|(name, all)| name.contains('/') && all.amount() > Amount::ZERO);
        let mut barring = node.spec.taints.iter().filter(|taint| &*taint.effect != "PreferNoSchedule");
        self.labels.keys().all(|key| node.meta.labels.get(key).is_some())
            && devices.all(|(name, _)| allocatable.get(name).is_some_and(|has| has.amount() > Amount::ZERO))
            && barring.all(|taint| !is_lasting_taint(taint, settings) || self.taints.contains(&spell_taint(taint)))
    }
}
