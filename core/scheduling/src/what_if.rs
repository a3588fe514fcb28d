//! A view of the cluster in which pods and nodes come and go, and the questions that it answers.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use podfit_api::slim::{Node, Pod};
use podfit_api::{Amount, Resource};
use podfit_world::{DetailedPod, World};

use crate::answer::{Cause, Fit, NodeRoom, Rule, Unfit, Verdict};
use crate::check::{Check, exceeds, node_rules};
use crate::domains::Domains;
use crate::overlay::{Overlay, TemplateNode, is_same};
use crate::request::Request;

/// Room that is spoken for: the request takes the node, and the pod that it was made from leaves. A claim borrows
/// nothing, so it can be kept while the world changes.
#[derive(Clone, Debug)]
pub struct Claim {
    pub request: Request,
    /// `None` for a node that is yet to be added.
    pub node: Option<Box<str>>,
}

/// A what-if view of a world. Making one costs nothing, and a clone copies only the changes.
///
/// It counts the pods that have a node, terminating ones included, and the nominated ones as the scheduler does.
#[derive(Clone)]
pub struct WhatIf<'w> {
    overlay: Overlay<'w>,
    domains: Domains,
    /// The Pending pods that compete for room, by the node that they are tied to, in the order of the scheduler's
    /// queue. Most are tied to no node, which is the empty name.
    waiting: HashMap<Box<str>, Vec<Request>>,
}

impl<'w> WhatIf<'w> {
    pub fn new(world: &'w World) -> Self {
        Self { overlay: Overlay::new(world), domains: Domains::default(), waiting: HashMap::new() }
    }

    /// Also counts the Pending pods that have no node. A node then fits only if it still does after those that can
    /// use it have taken their room. They may well get there first, above all into the room that an eviction frees.
    pub fn with_waiting_pods(mut self) -> Self {
        let unbound = self.overlay.world.scheduling().unbound_pods();
        let mut pods: Vec<_> = unbound.filter(|pod| pod.pod.is_live() && !pod.details.rules.gated).collect();
        pods.sort_by_key(|&pod| {
            let meta = &pod.pod.meta;
            (Reverse(pod.details.rules.priority), meta.created, &meta.namespace, &meta.name)
        });
        self.waiting.clear();
        for request in pods.into_iter().map(Request::of_unbound) {
            self.waiting.entry(request.tied_to().unwrap_or_default().into()).or_default().push(request);
        }
        self
    }

    /// Takes a pod of the world away, unless it is gone already. Another pod of the same name stays.
    pub fn remove(&mut self, pod: &Pod) {
        if let Some(pod) = self.overlay.find(pod) {
            self.domains.adjust(&self.overlay, &pod, -1);
            self.overlay.remove_pod(&pod);
        }
    }

    /// Applies a claim, whether or not its request still fits.
    pub fn claim(&mut self, claim: &Claim) {
        let request = &claim.request;
        self.remove(request.pod());
        if claim.node.is_some() {
            let pod = Arc::new(Pod { node: claim.node.clone(), ..request.pod().clone() });
            let placed = Arc::new(DetailedPod { pod, details: request.details().clone() });
            self.overlay.add_pod(&placed);
            self.domains.adjust(&self.overlay, &placed, 1);
        }
    }

    /// Adds an empty node. Its DaemonSets' pods are for the caller to place.
    pub fn add_node(&mut self, template: TemplateNode) {
        self.overlay.add_node(template);
        self.domains = Domains::default();
    }

    /// Takes a node away, with all its pods.
    pub fn remove_node(&mut self, name: &str) {
        self.overlay.remove_node(name);
        self.domains = Domains::default();
    }

    /// Whether any node fits. Of several, it names the emptiest, which the scheduler also prefers by default.
    pub fn place(&self, request: &Request) -> Fit {
        if self.overlay.nodes().next().is_none() {
            return Fit::Unknown(Cause::NoNodes);
        }
        self.choose(request, request.tied_to())
    }

    /// Whether this node fits.
    pub fn fits_on(&self, request: &Request, node: &str) -> Fit {
        self.choose(request, Some(node))
    }

    /// As [`Self::place`], but unknown becomes yes if the node of the replaced pod passes every filter that the model
    /// can judge. That node has met the other rules once, so it is taken to meet them again.
    pub fn place_replacement(&self, request: &Request) -> Fit {
        let fit = self.place(request);
        if let Fit::Unknown(_) = fit
            && let Some(home) = request.home.as_deref().and_then(|name| self.overlay.node(name))
            && self.after_waiting_pods(&self.check(request), home).is_ok()
        {
            return Fit::Yes(home.meta.name.clone());
        }
        fit
    }

    /// The nodes on which [`Self::place_replacement`] would place the request if it were small enough, each with the
    /// CPU and memory that are free for it now.
    pub fn free_room(&self, request: &Request) -> Vec<NodeRoom<'_>> {
        let check = self.check(request);
        let room_on = |node| {
            let rivals = self.all_rivals(&check, node);
            let doubt = check.all_but_size(node, &rivals).ok()?;
            let is_home = request.home.as_ref() == Some(&node.meta.name);
            (doubt.is_none() || is_home).then(|| NodeRoom { node, room: check.free(node, &rivals) })
        };
        self.overlay.nodes_or_only(request.tied_to()).filter_map(room_on).collect()
    }

    fn check<'a>(&'a self, request: &'a Request) -> Check<'a> {
        Check::new(&self.overlay, &self.domains, request, self.overlay.find(request.pod()))
    }

    fn choose(&self, request: &Request, only: Option<&str>) -> Fit {
        if only.is_some_and(|name| self.overlay.node(name).is_none()) {
            return Fit::No(Rule::NodeMissing.into());
        }
        let check = self.check(request);
        let mut unfit = Unfit::default();
        let mut passed = Vec::new();
        let mut unknown = None;
        for node in self.overlay.nodes_or_only(only) {
            match check.all(node, &self.nominated(&check, node)) {
                Ok(doubt) => passed.push((doubt.is_some(), Reverse(free_share(&check, node)), node)),
                // The scheduler skips these two filters if no bound pod makes them necessary.
                Err(Rule::OthersAntiAffinity(_) | Rule::ClaimInUse(_)) if check.all(node, &[]).is_ok() => {
                    unknown = Some(Cause::NominatedPod);
                }
                Err(rule) => *unfit.rules.entry(rule).or_default() += 1,
            }
        }
        passed.sort_by_key(|(has_doubt, free_share, _)| (*has_doubt, *free_share));
        for (_, _, node) in passed {
            match self.after_waiting_pods(&check, node) {
                Ok(None) => return Fit::Yes(node.meta.name.clone()),
                Ok(Some(cause)) => unknown = unknown.or(Some(cause)),
                Err(rule) => *unfit.rules.entry(rule).or_default() += 1,
            }
        }
        // Another scheduler may place a pod that the default one refuses.
        let other_scheduler = request.details().rules.other_scheduler.clone().map(Cause::OtherScheduler);
        unknown.or(other_scheduler).map_or(Fit::No(unfit), Fit::Unknown)
    }

    fn after_waiting_pods(&self, check: &Check<'_>, node: &Node) -> Verdict {
        let rivals = self.all_rivals(check, node);
        check.all(node, &rivals).map_err(|rule| {
            let nominated = self.nominated(check, node);
            match rivals.get(nominated.len()) {
                Some(first) if check.all(node, &nominated).is_ok() => {
                    Rule::WaitingPod(format!("{}/{}", first.pod.meta.namespace, first.pod.meta.name).into())
                }
                _ => rule,
            }
        })
    }

    /// The pods for which the scheduler keeps room on the node against this request.
    fn nominated(&self, check: &Check<'_>, node: &Node) -> Vec<&DetailedPod> {
        let priority = check.request.details().rules.priority;
        let pods = self.overlay.remaining(self.overlay.world.scheduling().nominated_to(&node.meta.name));
        let others = pods.map(|pod| &**pod).filter(|pod| !is_same(pod, check.leaving.as_deref()));
        others.filter(|pod| pod.details.rules.priority >= priority).collect()
    }

    /// The nominated pods, and then the waiting pods that fit on the node one after the other.
    fn all_rivals(&self, check: &Check<'_>, node: &Node) -> Vec<&DetailedPod> {
        let rules = &check.request.details().rules;
        let mut rivals = self.nominated(check, node);
        let mut free = check.free(node, &rivals);
        for waiting in [&*node.meta.name, ""].into_iter().filter_map(|tied_to| self.waiting.get(tied_to)).flatten() {
            let pod = &*waiting.subject;
            let would_be_preempted = pod.details.rules.priority < rules.priority && !rules.never_preempts;
            // The cheap tests come first, since most waiting pods fail them.
            if would_be_preempted
                || Resource::ALL.into_iter().any(|resource| exceeds(waiting.needs()[resource], free[resource]))
                || node_rules(waiting, node).is_err()
                || is_same(pod, check.leaving.as_deref())
                || rivals.iter().any(|rival| is_same(pod, Some(rival)))
                || self.overlay.find(&pod.pod).is_none()
            {
                continue;
            }
            if Check::new(&self.overlay, &self.domains, waiting, check.leaving.clone()).all(node, &rivals).is_ok() {
                rivals.push(pod);
                free = check.free(node, &rivals);
            }
        }
        rivals
    }
}

/// The shares of the node's CPU and memory that would stay free, added up in thousandths.
fn free_share(check: &Check<'_>, node: &Node) -> Amount {
    let free = check.free(node, &[]);
    let share = |resource: Resource| {
        let allocatable = node.status.allocatable[resource].unwrap_or_default();
        (free[resource] - check.request.needs()[resource]).max(Amount::ZERO).scale(1000, allocatable.milli().max(1))
    };
    Resource::ALL.into_iter().map(share).sum()
}
