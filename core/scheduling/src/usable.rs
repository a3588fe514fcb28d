//! The nodes that a pod could ever use, whichever other pods are on them now.

use jiff::{SignedDuration, Timestamp};
use podfit_api::slim::{Node, Taint};
use podfit_api::{Amount, ByResource, Resource};
use podfit_world::{World, is_node_bound, occupied};

use crate::answer::NodeRoom;
use crate::check::{exceeds, node_rules};
use crate::request::Request;
use crate::volumes::Location;

/// A node that is not ready this long after it was created is taken to be broken.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(15);

/// The nodes that the request could use if only their DaemonSets' and static pods were on them, each with the CPU and
/// memory that it would then have. The request's own CPU and memory do not matter here, nor do rules about other pods.
///
/// It judges by what is known. Without scheduling details that is the node selector, node affinity, taints and
/// cordons. With them it is also the other resources, the volumes, and the labels that the topology rules need. A node
/// that reports no allocatable amount has [`Amount::MAX`].
pub fn usable_nodes<'a>(world: &'a World, request: &'a Request) -> impl Iterator<Item = NodeRoom<'a>> {
    let locations: Vec<_> = Location::of_all(world.storage(), &request.subject).collect();
    let usable = candidates(world, request).filter(move |node| {
        let has_other_resources = world.scheduling().node(&node.meta.name).is_none_or(|details| {
            let mut needs = request.details().rules.other_requests.iter();
            needs.all(|(name, amount)| amount <= details.other_allocatable.get(name))
        });
        has_other_resources && suits(world, request, &locations, node)
    });
    usable.map(|node| NodeRoom { node, room: beside_daemon_sets(world, request, node) })
}

/// The nodes that are on their way and could hold the request: they are new, and not Ready or still tainted as
/// starting. Devices are not checked, since a node lists them only once it runs.
pub fn arriving_nodes<'a>(world: &'a World, request: &'a Request, now: Timestamp) -> impl Iterator<Item = &'a Node> {
    let locations: Vec<_> = Location::of_all(world.storage(), &request.subject).collect();
    let new = candidates(world, request).filter(move |node| now.duration_since(node.meta.created) < LONGEST_START);
    new.filter(move |node| {
        let is_unready = world.scheduling().node(&node.meta.name).is_some_and(|details| !details.ready);
        let mut started = (*node).clone();
        started.spec.taints.retain(|taint| !is_start_up_taint(taint));
        let room = beside_daemon_sets(world, request, node);
        (is_unready || started.spec.taints.len() < node.spec.taints.len())
            && suits(world, request, &locations, &started)
            && !Resource::ALL.into_iter().any(|resource| exceeds(request.needs()[resource], room[resource]))
    })
}

fn candidates<'a>(world: &'a World, request: &Request) -> impl Iterator<Item = &'a Node> + use<'a> {
    let all = request.tied_to().is_none().then(|| world.nodes());
    request.tied_to().and_then(|name| world.node(name)).into_iter().chain(all.into_iter().flatten())
}

fn suits(world: &World, request: &Request, locations: &[Location<'_>], node: &Node) -> bool {
    let rules = &request.details().rules;
    let affinity_keys = rules.affinity.iter().map(|term| &term.topology_key);
    let mut keys = affinity_keys.chain(rules.spread.iter().map(|constraint| &constraint.topology_key));
    // A claim that is not usable now says nothing about which node suits.
    let reaches = |location: &Location<'_>| {
        matches!(location, Location::Nowhere { .. }) || location.check(world.storage(), node).is_ok()
    };
    node_rules(request, node).is_ok()
        && keys.all(|key| node.meta.labels.get(key).is_some())
        && locations.iter().all(reaches)
}

/// A DaemonSet's pod takes the place of that DaemonSet's pods on the node.
fn beside_daemon_sets(world: &World, request: &Request, node: &Node) -> ByResource<Amount> {
    let pod = request.pod();
    let mut taken = world.load(&node.meta.name).resident;
    if is_node_bound(pod) {
        for other in world.node_bound_pods(&node.meta.name) {
            let is_own =
                if pod.traits.mirror { other.meta.name == pod.meta.name } else { other.meta.owner == pod.meta.owner };
            if is_own && other.meta.namespace == pod.meta.namespace {
                taken = ByResource::from_fn(|resource| taken[resource] - occupied(other, resource));
            }
        }
    }
    ByResource::from_fn(|resource| node.status.allocatable[resource].map_or(Amount::MAX, |all| all - taken[resource]))
}

/// Whether Kubernetes, a node autoscaler or a node agent removes this taint when the node has started.
fn is_start_up_taint(taint: &Taint) -> bool {
    const KEYS: [&str; 3] =
        ["node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable", "karpenter.sh/unregistered"];
    KEYS.contains(&&*taint.key)
        || taint.key.ends_with("/agent-not-ready")
        || taint.key.ends_with("/uninitialized")
        || taint.key.starts_with("startup-taint.cluster-autoscaler.kubernetes.io/")
}
