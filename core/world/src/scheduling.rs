//! Pods and nodes as the scheduler sees them. This index stays empty unless they are read with their details.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use podfit_api::slim::{AffinityTerm, NodeDetails, Pod, PodDetails, ResourceList};
use podfit_api::{Amount, ByResource, Resource};

use crate::index::Groups;

/// A pod with its scheduling details.
#[derive(Clone, Debug)]
pub struct DetailedPod {
    pub pod: Arc<Pod>,
    pub details: PodDetails,
}

impl Borrow<Pod> for DetailedPod {
    fn borrow(&self) -> &Pod {
        &self.pod
    }
}

/// What some pods request together, as the scheduler counts it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Requested {
    pub pods: i64,
    pub sized: ByResource<Amount>,
    pub other: ResourceList,
}

impl Requested {
    /// Counts a pod in (`sign` is 1) or out (`sign` is -1).
    pub fn count(&mut self, pod: &PodDetails, sign: i64) {
        self.pods += sign;
        for resource in Resource::ALL {
            self.sized[resource] = self.sized[resource] + pod.reserved[resource].scale(sign, 1);
        }
        for (name, amount) in pod.rules.other_requests.iter() {
            self.other.add(name, amount.scale(sign, 1));
        }
    }
}

/// The unfinished pods, and the nodes.
#[derive(Debug, Default)]
pub struct SchedulingIndex {
    nodes: HashMap<Box<str>, NodeDetails>,
    /// By namespace, then by name.
    pods: HashMap<Arc<str>, HashMap<Box<str>, Arc<DetailedPod>>>,
    bound: Groups<Box<str>, DetailedPod>,
    requested: HashMap<Box<str>, Requested>,
    /// The pods that have no node, by the node that they are nominated to. Most have none, which is the empty name.
    unbound: Groups<Box<str>, DetailedPod>,
    by_anti_affinity: Groups<AffinityTerm, DetailedPod>,
}

impl SchedulingIndex {
    /// Whether this program reads nodes with their details, and has seen one.
    pub fn is_kept(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn node(&self, name: &str) -> Option<&NodeDetails> {
        self.nodes.get(name)
    }

    pub fn pod(&self, namespace: &str, name: &str) -> Option<&Arc<DetailedPod>> {
        self.pods.get(namespace)?.get(name)
    }

    /// The namespaces that have pods.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        self.pods.keys().map(|name| &**name)
    }

    pub fn pods_in(&self, namespace: &str) -> impl Iterator<Item = &Arc<DetailedPod>> + use<'_> {
        self.pods.get(namespace).into_iter().flat_map(HashMap::values)
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<DetailedPod>> + use<'_> {
        self.bound.get(node)
    }

    pub fn requested_on(&self, node: &str) -> Option<&Requested> {
        self.requested.get(node)
    }

    /// The pods that have no node yet, and for which the scheduler keeps room on this one.
    pub fn nominated_to(&self, node: &str) -> impl Iterator<Item = &Arc<DetailedPod>> + use<'_> {
        self.unbound.get(node)
    }

    /// The pods that have no node yet.
    pub fn unbound_pods(&self) -> impl Iterator<Item = &Arc<DetailedPod>> {
        self.unbound.keys().flat_map(|node| self.unbound.get(node))
    }

    /// Each different anti-affinity term among the pods that have a node.
    pub fn anti_affinity_terms(&self) -> impl Iterator<Item = &AffinityTerm> {
        self.by_anti_affinity.keys()
    }

    /// The pods that have a node and this anti-affinity term.
    pub fn pods_with_anti_affinity(&self, term: &AffinityTerm) -> impl Iterator<Item = &Arc<DetailedPod>> + use<'_> {
        self.by_anti_affinity.get(term)
    }

    pub(crate) fn set_node(&mut self, name: &str, details: Option<NodeDetails>) {
        match details {
            Some(details) => self.nodes.insert(name.into(), details),
            None => self.nodes.remove(name),
        };
    }

    /// `sibling` is the name of a pod of the same owner, whose rules it shares if they are equal.
    pub(crate) fn add_pod(&mut self, pod: Arc<Pod>, mut details: PodDetails, sibling: Option<&str>) {
        if let Some(sibling) = sibling.and_then(|name| self.pod(&pod.meta.namespace, name))
            && sibling.details.rules == details.rules
        {
            details.rules = sibling.details.rules.clone();
        }
        self.remove_pod(&pod);
        if pod.is_finished() {
            return;
        }
        let entry = Arc::new(DetailedPod { pod, details });
        let DetailedPod { pod, details } = &*entry;
        self.pods.entry(pod.meta.namespace.clone()).or_default().insert(pod.meta.name.clone(), entry.clone());
        let Some(node) = &pod.node else {
            return self.unbound.add(details.nominated_node.clone().unwrap_or_default(), entry.clone());
        };
        self.bound.add(node.clone(), entry.clone());
        self.requested.entry(node.clone()).or_default().count(details, 1);
        for term in &details.rules.anti_affinity {
            self.by_anti_affinity.add(term.clone(), entry.clone());
        }
    }

    /// Removes the pod of this namespace and name.
    pub(crate) fn remove_pod(&mut self, pod: &Pod) {
        let Some(namespace) = self.pods.get_mut(&pod.meta.namespace) else { return };
        let Some(entry) = namespace.remove(&pod.meta.name) else { return };
        if namespace.is_empty() {
            self.pods.remove(&pod.meta.namespace);
        }
        let DetailedPod { pod, details } = &*entry;
        let Some(node) = &pod.node else {
            return self.unbound.remove(details.nominated_node.as_deref().unwrap_or_default(), &entry);
        };
        self.bound.remove(node, &entry);
        if let Some(requested) = self.requested.get_mut(node) {
            requested.count(details, -1);
            if requested.pods == 0 {
                self.requested.remove(node);
            }
        }
        for term in &details.rules.anti_affinity {
            self.by_anti_affinity.remove(term, &entry);
        }
    }
}
