//! The pods and nodes of a world, with some taken away and some added. The world itself is never copied.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use podfit_api::ByResource;
use podfit_api::slim::{AffinityTerm, CsiNode, Node, NodeDetails, Pod, PodDetails};
use podfit_world::{DetailedPod, Requested, World, occupied, occupied_node};

/// A node that does not exist yet.
#[derive(Clone, Debug)]
pub struct TemplateNode {
    pub node: Node,
    pub details: NodeDetails,
    /// Its attach limits. Without them it attaches any number of volumes.
    pub csi: Option<CsiNode>,
}

#[derive(Clone)]
pub(crate) struct Overlay<'w> {
    pub world: &'w World,
    /// The world's pods that are gone, by address. The world cannot change while it is borrowed.
    gone: HashSet<usize>,
    /// By node.
    added_pods: BTreeMap<Box<str>, Vec<Arc<DetailedPod>>>,
    /// Each different anti-affinity term that an added pod has or had.
    added_terms: HashSet<AffinityTerm>,
    /// The sums of the nodes on which a pod has come or gone.
    requested: HashMap<Box<str>, Requested>,
    added_nodes: BTreeMap<Box<str>, Arc<TemplateNode>>,
    /// The world's nodes that are gone, or that a template node has replaced.
    hidden_nodes: HashSet<Box<str>>,
}

impl<'w> Overlay<'w> {
    pub fn new(world: &'w World) -> Self {
        Self {
            world,
            gone: HashSet::new(),
            added_pods: BTreeMap::new(),
            added_terms: HashSet::new(),
            requested: HashMap::new(),
            added_nodes: BTreeMap::new(),
            hidden_nodes: HashSet::new(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        let real = self.world.nodes().filter(|node| !self.hidden_nodes.contains(&node.meta.name));
        real.chain(self.added_nodes.values().map(|template| &template.node))
    }

    /// The node of this name if one is given, or else all nodes.
    pub fn nodes_or_only(&self, name: Option<&str>) -> impl Iterator<Item = &Node> + use<'_, 'w> {
        let all = name.is_none().then(|| self.nodes());
        name.and_then(|name| self.node(name)).into_iter().chain(all.into_iter().flatten())
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        match self.added_nodes.get(name) {
            Some(template) => Some(&template.node),
            None if self.hidden_nodes.contains(name) => None,
            None => self.world.node(name),
        }
    }

    pub fn node_of(&self, pod: &DetailedPod) -> Option<&Node> {
        self.node(pod.pod.node.as_deref()?)
    }

    pub fn node_details(&self, name: &str) -> Option<&NodeDetails> {
        self.added_nodes.get(name).map(|template| &template.details).or_else(|| self.world.scheduling().node(name))
    }

    pub fn csi_node(&self, name: &str) -> Option<&CsiNode> {
        match self.added_nodes.get(name) {
            Some(template) => template.csi.as_ref(),
            None => self.world.storage().csi_node(name),
        }
    }

    /// What the pods on a node request. A world without details has only the sums of CPU and memory.
    pub fn requested_on(&self, node: &str) -> Cow<'_, Requested> {
        match self.requested.get(node).or_else(|| self.world.scheduling().requested_on(node)) {
            Some(requested) => Cow::Borrowed(requested),
            None => Cow::Owned(Requested { sized: self.world.load(node).all, ..Requested::default() }),
        }
    }

    /// The world's copy of this pod, unless it is finished or gone.
    pub fn find(&self, pod: &Pod) -> Option<Arc<DetailedPod>> {
        let stored = self.world.space(&pod.meta.namespace).pod(&pod.meta.name)?;
        if stored.meta.uid != pod.meta.uid || stored.is_finished() || self.gone.contains(&address(stored)) {
            return None;
        }
        let detailed = self.world.scheduling().pod(&pod.meta.namespace, &pod.meta.name).cloned();
        Some(detailed.unwrap_or_else(|| {
            let reserved = ByResource::from_fn(|resource| occupied(stored, resource));
            Arc::new(DetailedPod { pod: stored.clone(), details: PodDetails { reserved, ..PodDetails::default() } })
        }))
    }

    /// Leaves out those of the world's pods that are gone.
    pub fn remaining<'a>(
        &'a self,
        pods: impl Iterator<Item = &'a Arc<DetailedPod>>,
    ) -> impl Iterator<Item = &'a Arc<DetailedPod>> {
        pods.filter(|pod| !self.gone.contains(&address(&pod.pod)))
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Arc<DetailedPod>> {
        self.remaining(self.world.scheduling().pods_on(node)).chain(self.added_pods.get(node).into_iter().flatten())
    }

    pub fn added_pods(&self) -> impl Iterator<Item = &Arc<DetailedPod>> {
        self.added_pods.values().flatten()
    }

    pub fn added_anti_affinity_terms(&self) -> impl Iterator<Item = &AffinityTerm> {
        self.added_terms.iter()
    }

    /// Adds a pod that has a node.
    pub fn add_pod(&mut self, pod: &Arc<DetailedPod>) {
        let Some(node) = &pod.pod.node else { return };
        self.count(node, &pod.details, 1);
        self.added_terms.extend(pod.details.rules.anti_affinity.iter().cloned());
        self.added_pods.entry(node.clone()).or_default().push(pod.clone());
    }

    /// Removes a pod that [`Self::find`] gave.
    pub fn remove_pod(&mut self, pod: &DetailedPod) {
        if self.gone.insert(address(&pod.pod))
            && let Some(node) = occupied_node(&pod.pod)
        {
            self.count(node, &pod.details, -1);
        }
    }

    pub fn add_node(&mut self, template: TemplateNode) {
        self.remove_node(&template.node.meta.name);
        self.added_nodes.insert(template.node.meta.name.clone(), Arc::new(template));
    }

    /// Removes a node with all its pods.
    pub fn remove_node(&mut self, name: &str) {
        self.gone.extend(self.world.scheduling().pods_on(name).map(|pod| address(&pod.pod)));
        self.added_pods.remove(name);
        self.requested.insert(name.into(), Requested::default());
        self.added_nodes.remove(name);
        self.hidden_nodes.insert(name.into());
    }

    fn count(&mut self, node: &str, pod: &PodDetails, sign: i64) {
        let mut requested = self.requested_on(node).into_owned();
        requested.count(pod, sign);
        self.requested.insert(node.into(), requested);
    }
}

fn address(pod: &Arc<Pod>) -> usize {
    Arc::as_ptr(pod).addr()
}

/// Whether the two are one and the same pod of the world.
pub(crate) fn is_same(pod: &DetailedPod, other: Option<&DetailedPod>) -> bool {
    other.is_some_and(|other| Arc::ptr_eq(&pod.pod, &other.pod))
}
