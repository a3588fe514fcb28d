//! The cluster as last observed.
//!
//! A [`World`] holds slim objects by namespace and by owner. Watches feed it in the controllers, a few lists in the
//! plugin, and JSON literals in tests. It answers the one question on which all components must agree: which VPA does
//! this pod belong to? It does no I/O.

mod compat;
mod footprint;
mod index;
mod key;
mod load;
mod matching;
mod namespace;
mod object;
mod scheduling;
mod storage;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

#[allow(deprecated)]
pub use compat::{Space, is_resident};
pub use footprint::PodMemory;
pub use key::VpaKey;
use load::Loads;
pub use load::{Load, is_node_bound, occupied, occupied_node};
pub use matching::only_recommends;
pub use namespace::NamespaceIndex;
pub use object::{Change, Kind, Object, StorageKind, StorageObject};
use podfit_api::need::Offer;
use podfit_api::slim::{Node, NodeDetails, Owner, Pod, PodDetails, Workload};
use podfit_api::vpa::Vpa;
pub use scheduling::{DetailedPod, Requested, SchedulingIndex};
pub use storage::StorageIndex;

#[derive(Debug, Default)]
pub struct World {
    spaces: HashMap<Box<str>, NamespaceIndex>,
    nodes: BTreeMap<Box<str>, Node>,
    loads: Loads,
    scheduling: SchedulingIndex,
    storage: StorageIndex,
    offer: Option<Offer>,
    pod_memory: PodMemory,
}

impl World {
    /// An empty world. The default keeps pods whole.
    pub fn keeping(pod_memory: PodMemory) -> Self {
        Self { pod_memory, ..Self::default() }
    }

    /// One namespace's objects; an empty set if it has none.
    pub fn space(&self, namespace: &str) -> &NamespaceIndex {
        static EMPTY: LazyLock<NamespaceIndex> = LazyLock::new(NamespaceIndex::default);
        self.spaces.get(namespace).unwrap_or(&EMPTY)
    }

    pub fn spaces(&self) -> impl Iterator<Item = (&str, &NamespaceIndex)> {
        self.spaces.iter().map(|(name, space)| (&**name, space))
    }

    pub fn vpas(&self) -> impl Iterator<Item = &Arc<Vpa>> {
        self.spaces.values().flat_map(NamespaceIndex::vpas)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name)
    }

    pub fn vpa(&self, key: &VpaKey) -> Option<&Arc<Vpa>> {
        self.space(&key.namespace).vpa(&key.name)
    }

    pub fn load(&self, node: &str) -> Load {
        self.loads.of(node)
    }

    /// The unfinished pods on a node that can run on no other: those of DaemonSets, and static ones.
    pub fn node_bound_pods(&self, node: &str) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.loads.node_bound_pods(node)
    }

    pub fn scheduling(&self) -> &SchedulingIndex {
        &self.scheduling
    }

    pub fn storage(&self) -> &StorageIndex {
        &self.storage
    }

    /// The nodes that the node autoscaler can add, if it has said. The offer may have expired.
    pub fn offer(&self) -> Option<&Offer> {
        self.offer.as_ref()
    }

    pub fn set_offer(&mut self, offer: Option<Offer>) {
        self.offer = offer;
    }

    /// Adds an object, or replaces the one of its kind and name.
    pub fn apply(&mut self, object: Object) -> Change {
        match object {
            Object::Pod(pod) => self.apply_pod(pod, None),
            Object::DetailedPod(pod, details) => self.apply_pod(pod, Some(details)),
            Object::Node(node) => self.apply_node(node, None),
            Object::DetailedNode(node, details) => self.apply_node(node, Some(details)),
            Object::Storage(meta, object) => {
                let kind = Kind::Storage(object.kind());
                self.storage.apply(&meta, object);
                Change::Other { kind, namespace: (*meta.namespace).into(), name: meta.name }
            }
            object => self.space_mut(object.key().0).apply(object),
        }
    }

    /// Removes an object, if it is there. `namespace` is empty for a kind that has none, and a namespace's own name for
    /// itself.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<Change> {
        let removed = match kind {
            Kind::Node => {
                self.scheduling.set_node(name, None);
                self.nodes.remove(name).is_some()
            }
            Kind::Storage(kind) => self.storage.remove(kind, namespace, name),
            _ => return self.remove_from_namespace(kind, namespace, name),
        };
        removed.then(|| Change::Other { kind, namespace: namespace.into(), name: name.into() })
    }

    /// The namespace and name of every object of a kind, as [`World::remove`] takes them.
    pub fn keys(&self, kind: Kind) -> Box<dyn Iterator<Item = (&str, &str)> + '_> {
        match kind {
            Kind::Node => Box::new(self.nodes.keys().map(|name| ("", &**name))),
            Kind::Storage(kind) => self.storage.keys(kind),
            _ => Box::new(self.spaces().flat_map(move |(ns, space)| space.names(kind).map(move |name| (ns, name)))),
        }
    }

    /// Records what a custom target's `/scale` says, or why it cannot be read. Returns whether that is news.
    pub fn set_scale(&mut self, namespace: &str, target: &Owner, scale: Result<Workload, String>) -> bool {
        self.spaces.get_mut(namespace).is_some_and(|space| space.set_scale(target, scale))
    }

    fn space_mut(&mut self, namespace: &str) -> &mut NamespaceIndex {
        self.spaces.entry(namespace.into()).or_default()
    }

    fn apply_node(&mut self, node: Node, details: Option<NodeDetails>) -> Change {
        let name = node.meta.name.clone();
        self.scheduling.set_node(&name, details);
        self.nodes.insert(name.clone(), node);
        Change::Other { kind: Kind::Node, namespace: "".into(), name }
    }

    fn apply_pod(&mut self, pod: Pod, details: Option<PodDetails>) -> Change {
        let name = pod.meta.name.clone();
        let pod = match self.pod_memory {
            PodMemory::Whole => pod,
            PodMemory::Footprint => footprint::of(pod),
        };
        let space = self.space_mut(&pod.meta.namespace);
        let sibling = space.sibling_of(&pod).cloned();
        let change = space.apply_pod(name, pod);
        if let Change::Pod { old, new: Some(new) } = &change {
            if let Some(old) = old {
                self.loads.remove(old);
            }
            self.loads.add(new);
            match details {
                Some(details) => {
                    self.scheduling.add_pod(new.clone(), details, sibling.as_ref().map(|pod| &*pod.meta.name))
                }
                None => self.scheduling.remove_pod(new),
            }
        }
        change
    }

    fn remove_from_namespace(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<Change> {
        let space = self.spaces.get_mut(namespace)?;
        let change = space.remove(kind, namespace, name)?;
        if space.is_empty() {
            self.spaces.remove(namespace);
        }
        if let Change::Pod { old: Some(old), .. } = &change {
            self.loads.remove(old);
            self.scheduling.remove_pod(old);
        }
        Some(change)
    }
}
