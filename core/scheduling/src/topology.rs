//! The filters about other pods: affinity, anti-affinity in both directions, and topology spread.

use std::collections::HashSet;
use std::rc::Rc;
use std::slice;

use podfit_api::slim::{AffinityTerm, Node, Pod, SpreadConstraint};
use podfit_world::{DetailedPod, World};

use crate::answer::{Cause, Rule, Verdict};
use crate::domains::{Counts, Domains, Query, matches_all};
use crate::overlay::Overlay;
use crate::request::Request;

/// What these filters need to know about one request, worked out once for all nodes.
pub(crate) struct Topology<'a> {
    world: &'a World,
    pod: &'a Pod,
    affinity: Vec<Counted<'a>>,
    /// Whether no pod matches its affinity but the pod itself, which may then start in any domain.
    is_first_of_group: bool,
    anti_affinity: Vec<Counted<'a>>,
    others_anti_affinity: Vec<Counted<'a>>,
    spread: Vec<Spread<'a>>,
    doubt: Option<Cause>,
}

/// The answer to a query, without the pod that the request replaces.
struct Counted<'a> {
    query: Query,
    counts: Rc<Counts>,
    /// The domain in which the replaced pod is counted.
    vacated: Option<&'a str>,
}

struct Spread<'a> {
    constraint: &'a SpreadConstraint,
    counted: Counted<'a>,
    /// The two lowest counts of any domains.
    lowest: [i64; 2],
}

impl<'a> Topology<'a> {
    pub fn new(
        overlay: &'a Overlay<'_>,
        domains: &Domains,
        request: &'a Request,
        leaving: Option<&DetailedPod>,
    ) -> Self {
        let world = overlay.world;
        let pod = request.pod();
        let rules = &request.details().rules;
        let count = |query: Query| Counted {
            counts: domains.counts(overlay, &query),
            vacated: leaving.and_then(|pod| query.domain_of_pod(overlay, pod).ok()?),
            query,
        };
        let matching = |terms: &[AffinityTerm], term: &AffinityTerm| {
            count(Query::Matching { terms: terms.into(), topology_key: term.topology_key.clone() })
        };
        let mut doubt = None;
        let mut matches_pod = |terms: &[AffinityTerm]| {
            matches_all(world, terms, pod).unwrap_or_else(|cause| {
                doubt = Some(cause);
                false
            })
        };

        let affinity: Vec<_> = rules.affinity.iter().map(|term| matching(&rules.affinity, term)).collect();
        let is_first_of_group = affinity.iter().all(|counted| counted.total() == 0) && matches_pod(&rules.affinity);
        let anti_affinity: Vec<_> =
            rules.anti_affinity.iter().map(|term| matching(slice::from_ref(term), term)).collect();
        let added_terms = overlay.added_anti_affinity_terms();
        let others_terms = world.scheduling().anti_affinity_terms().chain(added_terms);
        let mut against_pod: Vec<_> = others_terms
            .filter(|term| matches_pod(slice::from_ref(term)))
            .collect::<HashSet<_>>()
            .into_iter()
            .collect();
        against_pod.sort_by_key(|term| &term.topology_key);
        let others_anti_affinity = against_pod.into_iter().map(|term| count(Query::Having(term.clone()))).collect();
        let spread = rules.spread.iter().map(|constraint| {
            let query = Query::Spread {
                constraint: constraint.clone(),
                namespace: pod.meta.namespace.clone(),
                all_keys: rules.spread.iter().map(|constraint| constraint.topology_key.clone()).collect(),
                placement: pod.traits.placement.clone(),
            };
            Spread::new(constraint, count(query))
        });
        let spread = spread.collect();
        let doubt =
            doubt.or_else(|| affinity.iter().chain(&anti_affinity).find_map(|counted| counted.counts.doubt.clone()));
        Self { world, pod, affinity, is_first_of_group, anti_affinity, others_anti_affinity, spread, doubt }
    }

    /// `rivals` are pods that may get to the node first. They can keep the pod away, but cannot satisfy its affinity.
    pub fn check(&self, node: &Node, rivals: &[&DetailedPod]) -> Verdict {
        let mut doubt = self.doubt.clone();
        for counted in &self.affinity {
            let satisfied = |count| count > 0 || self.is_first_of_group || self.doubt.is_some();
            if !counted.near(node).is_some_and(satisfied) {
                return Err(Rule::PodAffinity(counted.query.topology_key().into()));
            }
        }
        let mut holds = |answer: Result<bool, Cause>| {
            answer.unwrap_or_else(|cause| {
                doubt = Some(cause);
                false
            })
        };
        for counted in &self.anti_affinity {
            let Some(count) = counted.near(node) else { continue };
            if count > 0 || rivals.iter().any(|rival| holds(counted.query.includes(self.world, rival))) {
                return Err(Rule::PodAntiAffinity(counted.query.topology_key().into()));
            }
        }
        if let Some(counted) =
            self.others_anti_affinity.iter().find(|counted| counted.near(node).is_some_and(|count| count > 0))
        {
            return Err(Rule::OthersAntiAffinity(counted.query.topology_key().into()));
        }
        for term in rivals.iter().flat_map(|rival| &rival.details.rules.anti_affinity) {
            let has_key = node.meta.labels.get(&term.topology_key).is_some();
            if has_key && holds(matches_all(self.world, slice::from_ref(term), self.pod)) {
                return Err(Rule::OthersAntiAffinity(term.topology_key.clone()));
            }
        }
        match self.spread.iter().find(|spread| !spread.allows(self.pod, node, rivals)) {
            Some(spread) => Err(Rule::Spread(spread.constraint.topology_key.clone())),
            None => Ok(doubt),
        }
    }
}

impl Counted<'_> {
    /// The count in the node's domain, if the node has the label.
    fn near(&self, node: &Node) -> Option<i64> {
        Some(self.in_domain(node.meta.labels.get(self.query.topology_key())?))
    }

    fn in_domain(&self, domain: &str) -> i64 {
        self.counts.by_domain.get(domain).copied().unwrap_or_default() - i64::from(self.vacated == Some(domain))
    }

    fn total(&self) -> i64 {
        self.counts.total - i64::from(self.vacated.is_some())
    }
}

impl<'a> Spread<'a> {
    fn new(constraint: &'a SpreadConstraint, counted: Counted<'a>) -> Self {
        let mut lowest = [i64::MAX; 2];
        for domain in counted.counts.by_domain.keys() {
            lowest[1] = lowest[1].min(counted.in_domain(domain));
            lowest.sort_unstable();
        }
        Self { constraint, counted, lowest }
    }

    fn allows(&self, pod: &Pod, node: &Node, rivals: &[&DetailedPod]) -> bool {
        let Some(before_rivals) = self.counted.near(node) else { return false };
        let selects = |other: &Pod| {
            let selected =
                self.constraint.selector.as_ref().is_some_and(|selector| selector.matches(&other.meta.labels));
            selected && other.meta.namespace == pod.meta.namespace
        };
        let here = before_rivals + rivals.iter().map(|rival| i64::from(selects(&rival.pod))).sum::<i64>();
        let least = if self.counted.counts.by_domain.len() < self.constraint.min_domains {
            0
        } else if before_rivals == self.lowest[0] {
            here.min(self.lowest[1])
        } else {
            self.lowest[0]
        };
        here + i64::from(selects(pod)) - least <= self.constraint.max_skew
    }
}
