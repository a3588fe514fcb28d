//! The cluster as last observed.
//!
//! A [`World`] holds slim objects by namespace and by owner. Watches feed it in the controllers, a few lists in the
//! plugin, and JSON literals in tests. It answers the one question on which all components must agree: which VPA does
//! this pod belong to? It does no I/O.

mod compat;
mod matching;
mod namespace;
mod object;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

#[allow(deprecated)]
pub use compat::{Space, is_resident};
pub use namespace::NamespaceIndex;
pub use object::{Change, Kind, Object};
use podfit_api::slim::{Node, Owner, Pod, Workload};
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};

#[derive(Debug, Default)]
pub struct World {
    spaces: HashMap<Box<str>, NamespaceIndex>,
    nodes: BTreeMap<Box<str>, Node>,
    load_by_node: HashMap<Box<str>, Load>,
}

/// What the unfinished pods on a node request.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub all: ByResource<Amount>,
    /// The part of the pods that belong to the node: those of DaemonSets, and static ones.
    pub resident: ByResource<Amount>,
}

impl World {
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

    pub fn load(&self, node: &str) -> Load {
        self.load_by_node.get(node).copied().unwrap_or_default()
    }

    /// Adds an object, or replaces the one of its kind and name.
    pub fn apply(&mut self, object: Object) -> Change {
        if let Object::Node(node) = object {
            let name = node.meta.name.clone();
            self.nodes.insert(name.clone(), node);
            return Change::Other { kind: Kind::Node, namespace: "".into(), name };
        }
        let change = self.space_mut(object.key().0).apply(object);
        self.account(&change);
        change
    }

    /// Removes an object, if it is there. `namespace` is empty for a node, and a namespace's own name for itself.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<Change> {
        if kind == Kind::Node {
            return self.nodes.remove(name).map(|_| Change::Other { kind, namespace: "".into(), name: name.into() });
        }
        let space = self.spaces.get_mut(namespace)?;
        let change = space.remove(kind, namespace, name)?;
        if space.is_empty() {
            self.spaces.remove(namespace);
        }
        self.account(&change);
        Some(change)
    }

    /// The namespace and name of every object of a kind, as [`World::remove`] takes them.
    pub fn keys(&self, kind: Kind) -> Box<dyn Iterator<Item = (&str, &str)> + '_> {
        match kind {
            Kind::Node => Box::new(self.nodes.keys().map(|name| ("", &**name))),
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

    fn account(&mut self, change: &Change) {
        let Change::Pod { old, new } = change else { return };
        for (pod, sign) in [(old, -1), (new, 1)] {
            let Some(pod) = pod.as_ref().filter(|pod| !pod.is_finished()) else { continue };
            let Some(node) = &pod.node else { continue };
            let load = self.load_by_node.entry(node.clone()).or_default();
            for resource in Resource::ALL {
                let request = occupied(pod, resource).scale(sign, 1);
                load.all[resource] = load.all[resource] + request;
                if is_node_bound(pod) {
                    load.resident[resource] = load.resident[resource] + request;
                }
            }
            if *load == Load::default() {
                self.load_by_node.remove(node);
            }
        }
    }
}

/// What a pod takes up on its node now.
pub fn occupied(pod: &Pod, resource: Resource) -> Amount {
    pod.request_with(resource, |index| *pod.containers[index].current())
}

/// Whether a pod belongs to its node, and can run on no other.
pub fn is_node_bound(pod: &Pod) -> bool {
    pod.traits.mirror || pod.meta.owner.as_ref().is_some_and(|owner| &*owner.kind == "DaemonSet")
}
