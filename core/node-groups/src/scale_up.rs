//! Finds the pods that need room, and orders nodes for those that fit on no node that is there or on its way.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use podfit_api::duration::elapsed;
use podfit_api::need::Need;
use podfit_api::slim::Pod;
use podfit_scheduling::{Claim, Fit};
use podfit_world::{DetailedPod, is_node_bound};

use crate::action::{Action, Notice, Plan, PodRef, Subject};
use crate::balance;
use crate::expander::{self, Priorities};
use crate::memory::{Memory, Phase, Trial};
use crate::packing::{Packing, Wish};
use crate::pass::Pass;
use crate::report::MOST_PODS;
use crate::room::Room;

/// The Pending pods, and then those whose VPA states that their replacements need room. Like pods come together.
pub(crate) fn wishes<'a>(pass: &Pass<'a>, memory: &Memory) -> Vec<Wish<'a>> {
    let pending =
        pass.world.scheduling().unbound_pods().map(|pod| &**pod).filter(|pod| wants_a_node(pod, pass, memory));
    let mut pods: Vec<_> = pending.collect();
    for vpa in pass.world.vpas() {
        let Some(need) = Need::of(vpa, pass.now) else { continue };
        let named =
            need.pods.keys().take(Need::MOST_PODS).filter_map(|name| pass.world.scheduling().pod(vpa.ns(), name));
        pods.extend(named.map(|pod| &**pod).filter(|DetailedPod { pod, .. }| {
            let is_own = pass.world.space(vpa.ns()).vpa_for(pod).is_some_and(|own| own.name() == vpa.name());
            is_own && need.names(pod) && pod.is_live() && pod.node.is_some()
        }));
    }
    pods.retain(|pod| !is_node_bound(&pod.pod) && !pass.is_expendable(pod));
    pods.sort_by_key(|&DetailedPod { pod, details }| {
        (pod.node.is_some(), Reverse(details.rules.priority), &pod.meta.namespace, &pod.meta.owner, &pod.meta.name)
    });
    pods.into_iter().map(|pod| Wish::new(pod, pass)).collect()
}

fn wants_a_node(DetailedPod { pod, details }: &DetailedPod, pass: &Pass<'_>, memory: &Memory) -> bool {
    let own_delay = pass.cluster.pod_facts(pod).scale_up_delay.unwrap_or_default();
    // A pod that is nominated to a node that has gone needs help like any other.
    let is_nominated = details.nominated_node.as_ref().is_some_and(|node| pass.world.node(node).is_some());
    pod.is_live()
        && pod.unschedulable.is_some()
        && !is_nominated
        && elapsed(pod.meta.created, pass.now) >= own_delay.max(pass.settings.new_pod_scale_up_delay)
        && !replaces_a_drained_pod(pod, memory)
}

/// If such a pod stays Pending, the drained node is given back, which is quicker than a new one.
fn replaces_a_drained_pod(pod: &Pod, memory: &Memory) -> bool {
    let Some(owner) = &pod.meta.owner else { return false };
    let drains = memory.drains.values().filter(|drain| matches!(drain.phase, Phase::Draining | Phase::GivingBack));
    drains.flat_map(|drain| drain.evicted.values()).any(|eviction| {
        *eviction.namespace == *pod.meta.namespace
            && eviction.owner.as_ref().is_some_and(|(kind, name)| **kind == *owner.kind && **name == *owner.name)
    })
}

/// Places what fits into the room, and returns the rest.
pub(crate) fn place<'a>(wishes: &[Wish<'a>], room: &mut Room<'_>, pass: &Pass<'_>, plan: &mut Plan) -> Vec<Wish<'a>> {
    let mut left = Vec::new();
    for run in wishes.chunk_by(Wish::is_like) {
        let mut from = 0;
        for (index, wish) in run.iter().enumerate() {
            let (pod, request) = (&wish.pod.pod, wish.request(pass));
            if let Some(home) = &pod.node
                && matches!(room.view.fits_on(&request, home), Fit::Yes(_))
            {
                room.view.claim(&Claim { request, node: Some(home.clone()) });
                continue;
            }
            let Some(slot) = room.first_fit(&request, from..room.slots.len()) else {
                left.extend(&run[index..]);
                break;
            };
            let whose = if wish.is_pending() { "the Pending pod" } else { "the replacement of pod" };
            room.take(slot, request, || format!("its room is kept for {whose} {}", PodRef::from(&**pod)));
            explain(plan, pod, || match room.slots[slot].coming_in {
                Some(group) => format!("a node of group {} is on its way for it", pass.groups[group].group.id),
                None if wish.is_pending() => format!(
                    "no node is added, because it fits on node {}; if it stays Pending, the scheduler has a rule that \
                     podfit cannot see",
                    room.slots[slot].name
                ),
                None => format!("node {} has room for its replacement", room.slots[slot].name),
            });
            if !wish.depends_on_others() {
                from = slot;
            }
        }
    }
    left
}

/// Orders nodes of one kind. The wishes that it does not help get their turn in the next pass.
pub(crate) fn order(
    wishes: &[Wish<'_>],
    room: &Room<'_>,
    priorities: &Priorities,
    pass: &Pass<'_>,
    memory: &mut Memory,
    plan: &mut Plan,
) {
    end_trials(wishes, pass, memory);
    if wishes.is_empty() {
        return;
    }
    let growable =
        pass.groups.iter().enumerate().filter_map(|(group, view)| Some((group, *view.may_add.as_ref().ok()?)));
    let packings: Vec<_> =
        growable.filter_map(|(group, most)| Packing::new(group, most, wishes, room, &memory.trials, pass)).collect();
    let mut options: Vec<_> = packings.iter().filter(|packing| packing.nodes > 0).collect();
    // Or two groups that get no machines would take turns, each coming out of its back-off as the other times out.
    let has_failed_them = |option: &Packing| {
        let failure = memory.groups.get(&pass.groups[option.group].group.id).and_then(|group| group.failure.as_ref());
        failure.is_some_and(|failure| option.helped.iter().any(|wish| wishes[*wish].pod.pod.meta.created <= failure.at))
    };
    if !options.iter().all(|option| has_failed_them(option)) {
        options.retain(|option| !has_failed_them(option));
    }
    let Some(winner) = expander::choose(options.clone(), wishes, priorities, pass) else {
        return explain_refusals(wishes, &packings, pass, plan);
    };
    let id = &pass.groups[winner.group].group.id;
    let helped = || winner.helped.iter().take(MOST_PODS).map(|wish| &*wishes[*wish].pod.pod);
    for pod in helped() {
        explain(plan, pod, || format!("a node of group {id} is being ordered for it"));
    }
    for wish in winner.on_trial.iter().map(|wish| &wishes[*wish]) {
        memory
            .trials
            .insert(wish.workload(), Trial { group: id.clone(), at: pass.now, scheduled: scheduled(wish, pass) });
    }
    for (group, nodes) in balance::share(winner, &options, pass) {
        plan.actions.push(grow(group, nodes, helped().map(PodRef::from).collect(), pass));
    }
}

pub(crate) fn grow(group: usize, nodes: u32, pods: Vec<PodRef>, pass: &Pass<'_>) -> Action {
    let group = pass.groups[group].group;
    Action::Grow { group: group.id.clone(), from: group.target, to: group.target + nodes, max: group.max, pods }
}

/// Raises the first group that is below its minimum.
pub(crate) fn enforce_minimum(pass: &Pass<'_>) -> Option<Action> {
    pass.groups.iter().enumerate().find_map(|(index, view)| {
        let missing = view.group.min.saturating_sub(view.group.target).min(*view.may_add.as_ref().ok()?);
        (missing > 0).then(|| grow(index, missing, Vec::new(), pass))
    })
}

/// A workload may get another node on trial once the last one has helped, or has failed to come.
fn end_trials(wishes: &[Wish<'_>], pass: &Pass<'_>, memory: &mut Memory) {
    if memory.trials.is_empty() {
        return;
    }
    let waiting: BTreeMap<_, _> = wishes.chunk_by(Wish::is_like).map(|run| (run[0].workload(), &run[0])).collect();
    memory.trials.retain(|workload, trial| {
        let failure = memory.groups.get(&trial.group).and_then(|group| group.failure.as_ref());
        failure.is_none_or(|failure| failure.at < trial.at)
            && waiting.get(workload).is_some_and(|wish| scheduled(wish, pass) <= trial.scheduled)
    });
}

fn scheduled(wish: &Wish<'_>, pass: &Pass<'_>) -> usize {
    let meta = &wish.pod.pod.meta;
    let siblings = meta.owner.iter().flat_map(|owner| pass.world.space(&meta.namespace).pods_of(owner));
    siblings.filter(|pod| pod.node.is_some()).count()
}

fn explain_refusals(wishes: &[Wish<'_>], packings: &[Packing], pass: &Pass<'_>, plan: &mut Plan) {
    const MOST_NAMED: usize = 3;
    for (index, wish) in wishes.iter().enumerate().take(MOST_PODS) {
        let mut groups_by_cause: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (group, view) in pass.groups.iter().enumerate() {
            let packing = packings.iter().find(|packing| packing.group == group);
            let refusal = packing.and_then(|packing| packing.refusals.range(..=index).next_back()).map(|(_, why)| why);
            if let Some(cause) = refusal.or(view.may_add.as_ref().err()) {
                groups_by_cause.entry(cause).or_default().insert(&view.group.id);
            }
        }
        let causes = groups_by_cause.iter().take(2 * MOST_NAMED).map(|(cause, groups)| {
            let named: Vec<_> = groups.iter().take(MOST_NAMED).copied().collect();
            let more = if groups.len() > MOST_NAMED {
                format!(" and {} more", groups.len() - MOST_NAMED)
            } else {
                String::new()
            };
            format!("{}{more}: {cause}", named.join(", "))
        });
        let causes = if pass.groups.is_empty() {
            "there are no node groups".into()
        } else {
            causes.collect::<Vec<_>>().join("; ")
        };
        let pod = &*wish.pod.pod;
        explain(plan, pod, || format!("no group can take it: {causes}"));
        let (subject, message) = (Subject::Pod(pod.into()), format!("pod didn't trigger scale-up: {causes}"));
        plan.notices.push(Notice { subject, is_warning: false, reason: "NotTriggerScaleUp", message });
    }
}

fn explain(plan: &mut Plan, pod: &Pod, why: impl FnOnce() -> String) {
    if plan.report.pods.len() < MOST_PODS {
        plan.report.pods.insert(PodRef::from(pod).to_string(), why());
    }
}
