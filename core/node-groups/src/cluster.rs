//! The cluster as a node autoscaler sees it: a [`World`] with scheduling details, and a few facts more.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use podfit_api::slim::Pod;
use podfit_world::{Change, Kind, Object, World};

use crate::facts::{DaemonPod, NodeFacts, PodFacts};

const DAEMON_SET: Kind = Kind::Workload("DaemonSet");

#[derive(Debug, Default)]
pub struct Cluster {
    pub world: World,
    nodes: HashMap<Box<str>, NodeFacts>,
    /// By UID. Most pods have no entry.
    pods: HashMap<Box<str>, PodFacts>,
    /// By namespace and name.
    daemon_sets: BTreeMap<(String, String), DaemonPod>,
}

impl Cluster {
    /// Adds an object from its JSON, or replaces the one of its kind and name.
    pub fn apply(&mut self, kind: Kind, json: &str) -> serde_json::Result<Change> {
        let object = Object::parse_detailed(kind, json)?;
        let (namespace, name) = object.key();
        let mut pod_facts = PodFacts::default();
        match kind {
            Kind::Pod => pod_facts = PodFacts::parse(json)?,
            Kind::Node => drop(self.nodes.insert(name.into(), NodeFacts::parse(json)?)),
            DAEMON_SET => {
                self.daemon_sets.insert((namespace.into(), name.into()), DaemonPod::parse(namespace, name, json)?);
            }
            _ => {}
        }
        let change = self.world.apply(object);
        self.forget_old_pod(&change);
        if let Change::Pod { new: Some(pod), .. } = &change
            && pod_facts != PodFacts::default()
        {
            self.pods.insert(pod.meta.uid.clone(), pod_facts);
        }
        Ok(change)
    }

    /// Takes its arguments as [`World::remove`] does.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        match kind {
            Kind::Node => drop(self.nodes.remove(name)),
            DAEMON_SET => drop(self.daemon_sets.remove(&(namespace.into(), name.into()))),
            _ => {}
        }
        if let Some(change) = self.world.remove(kind, namespace, name) {
            self.forget_old_pod(&change);
        }
    }

    pub fn node_facts(&self, name: &str) -> &NodeFacts {
        static NONE: LazyLock<NodeFacts> = LazyLock::new(NodeFacts::default);
        self.nodes.get(name).unwrap_or(&NONE)
    }

    pub(crate) fn pod_facts(&self, pod: &Pod) -> &PodFacts {
        static NONE: LazyLock<PodFacts> = LazyLock::new(PodFacts::default);
        self.pods.get(&pod.meta.uid).unwrap_or(&NONE)
    }

    pub(crate) fn daemon_pods(&self) -> impl Iterator<Item = &DaemonPod> {
        self.daemon_sets.values()
    }

    fn forget_old_pod(&mut self, change: &Change) {
        if let Change::Pod { old: Some(old), .. } = change {
            self.pods.remove(&old.meta.uid);
        }
    }
}
