//! How many pods of some sort are in each topology domain. A domain is the nodes that have one value of a label.
//!
//! The pods of one workload all ask the same questions. So a view counts once, and then adjusts the counts when a pod
//! comes or goes. That keeps the work for a whole workload linear.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use podfit_api::slim::{AffinityTerm, Node, Placement, Pod, SpreadConstraint};
use podfit_world::{DetailedPod, World};

use crate::answer::Cause;
use crate::overlay::Overlay;

/// Which pods to count, and on which nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Query {
    /// The pods that match all these terms.
    Matching { terms: Box<[AffinityTerm]>, topology_key: Box<str> },
    /// The pods that have this anti-affinity term.
    Having(AffinityTerm),
    /// The pods that a spread constraint counts. The other fields are those of the constraint's own pod.
    Spread { constraint: SpreadConstraint, namespace: Arc<str>, all_keys: Box<[Box<str>]>, placement: Placement },
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Counts {
    /// For a spread constraint, this also has the domains without any such pod.
    pub by_domain: HashMap<Box<str>, i64>,
    pub total: i64,
    /// Why some pods may be missing from the counts.
    pub doubt: Option<Cause>,
}

/// The counts that a view has made so far.
#[derive(Clone, Default)]
pub(crate) struct Domains(RefCell<HashMap<Query, Rc<Counts>>>);

impl Domains {
    pub fn counts(&self, overlay: &Overlay<'_>, query: &Query) -> Rc<Counts> {
        // Each pod of a DaemonSet has its own node, so there is nothing to share.
        if query.only_node().is_some() {
            return Rc::new(query.count(overlay));
        }
        self.0.borrow_mut().entry(query.clone()).or_insert_with(|| Rc::new(query.count(overlay))).clone()
    }

    /// Counts a pod in (`sign` is 1) or out (`sign` is -1).
    pub fn adjust(&mut self, overlay: &Overlay<'_>, pod: &DetailedPod, sign: i64) {
        for (query, counts) in self.0.get_mut() {
            Rc::make_mut(counts).add(overlay, query, pod, sign);
        }
    }
}

impl Counts {
    fn add(&mut self, overlay: &Overlay<'_>, query: &Query, pod: &DetailedPod, sign: i64) {
        match query.domain_of_pod(overlay, pod) {
            Ok(Some(domain)) => {
                *self.by_domain.entry(domain.into()).or_default() += sign;
                self.total += sign;
            }
            Ok(None) => {}
            Err(cause) => self.doubt = Some(cause),
        }
    }
}

impl Query {
    pub fn topology_key(&self) -> &str {
        match self {
            Self::Matching { topology_key, .. } => topology_key,
            Self::Having(term) => &term.topology_key,
            Self::Spread { constraint, .. } => &constraint.topology_key,
        }
    }

    /// The domain in which a pod counts, if it does.
    pub fn domain_of_pod<'a>(&self, overlay: &'a Overlay<'_>, pod: &DetailedPod) -> Result<Option<&'a str>, Cause> {
        if !self.includes(overlay.world, pod)? {
            return Ok(None);
        }
        Ok(overlay.node_of(pod).and_then(|node| self.domain_of_node(node)))
    }

    pub fn includes(&self, world: &World, pod: &DetailedPod) -> Result<bool, Cause> {
        match self {
            Self::Matching { terms, .. } => matches_all(world, terms, &pod.pod),
            Self::Having(term) => Ok(pod.details.rules.anti_affinity.contains(term)),
            Self::Spread { constraint, namespace, .. } => {
                let meta = &pod.pod.meta;
                let selected = constraint
                    .selector
                    .as_ref()
                    .is_some_and(|selector| !selector.is_empty() && selector.matches(&meta.labels));
                Ok(selected && meta.namespace == *namespace && !meta.deleting)
            }
        }
    }

    /// The node's domain, if its pods count.
    fn domain_of_node<'a>(&self, node: &'a Node) -> Option<&'a str> {
        if let Self::Spread { constraint, all_keys, placement, .. } = self {
            let has_keys = all_keys.iter().all(|key| node.meta.labels.get(key).is_some());
            if !has_keys
                || (constraint.honors_node_affinity && !placement.selects(node))
                || (constraint.honors_taints && placement.untolerated(node).next().is_some())
            {
                return None;
            }
        }
        node.meta.labels.get(self.topology_key())
    }

    fn only_node(&self) -> Option<&str> {
        match self {
            Self::Spread { constraint, placement, .. } if constraint.honors_node_affinity => placement.named_node(),
            _ => None,
        }
    }

    fn count(&self, overlay: &Overlay<'_>) -> Counts {
        let mut counts = Counts::default();
        if let Self::Spread { .. } = self {
            let domains = overlay.nodes_or_only(self.only_node()).filter_map(|node| self.domain_of_node(node));
            counts.by_domain = domains.map(|domain| (domain.into(), 0)).collect();
        }
        for pod in self.candidates(overlay) {
            counts.add(overlay, self, pod, 1);
        }
        counts
    }

    /// All the pods that may count, each once, from the narrowest index that there is.
    fn candidates<'a>(&'a self, overlay: &'a Overlay<'_>) -> Box<dyn Iterator<Item = &'a Arc<DetailedPod>> + 'a> {
        if let Some(node) = self.only_node() {
            return Box::new(overlay.pods_on(node));
        }
        let index = overlay.world.scheduling();
        let stored: Box<dyn Iterator<Item = _>> = match self {
            Self::Matching { terms, .. } => {
                let may_match =
                    |namespace: &&str| terms.iter().all(|term| covers(overlay.world, term, namespace) != Ok(false));
                Box::new(index.namespaces().filter(may_match).flat_map(|namespace| index.pods_in(namespace)))
            }
            Self::Having(term) => Box::new(index.pods_with_anti_affinity(term)),
            Self::Spread { namespace, .. } => Box::new(index.pods_in(namespace)),
        };
        Box::new(overlay.remaining(stored).chain(overlay.added_pods()))
    }
}

pub(crate) fn matches_all(world: &World, terms: &[AffinityTerm], pod: &Pod) -> Result<bool, Cause> {
    for term in terms {
        let selected = term.selector.as_ref().is_some_and(|selector| selector.matches(&pod.meta.labels));
        if !selected || !covers(world, term, &pod.meta.namespace)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Whether a term looks in this namespace.
fn covers(world: &World, term: &AffinityTerm, namespace: &str) -> Result<bool, Cause> {
    if term.namespaces.iter().any(|listed| **listed == *namespace) {
        return Ok(true);
    }
    let Some(selector) = &term.namespace_selector else { return Ok(false) };
    match world.space(namespace).namespace() {
        Some(namespace) => Ok(selector.matches(&namespace.meta.labels)),
        None if selector.is_empty() => Ok(true),
        None => Err(Cause::NotSeen("Namespace", namespace.into())),
    }
}
