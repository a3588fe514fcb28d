//! Finds the nodes that are not needed, keeps their timers, and starts their drains.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use podfit_api::duration::after;
use podfit_api::slim::{Node, Pod};
use podfit_api::{Amount, Resource};
use podfit_disruption::{Budget, Disruption};

use crate::action::{Action, Plan, PodRef, RemovalCause};
use crate::blocking::{Tenants, is_daemon};
use crate::drain::move_out;
use crate::facts::{CANDIDATE_TAINT, has_taint};
use crate::limits::Totals;
use crate::memory::{Drain, Memory, Phase, Swap};
use crate::packing::{Packing, Wish};
use crate::pass::Pass;
use crate::report::NodeState;
use crate::room::{Room, holds};
use crate::scale_up::grow;
use crate::shape::cpu_and_memory;
use crate::survey::{Class, Member};

/// No more nodes with pods than this are unneeded at a time. Each costs a simulation in every pass, and they are drained
/// one after the other anyway.
const MOST_TO_DRAIN: usize = 30;

/// A node that no rule keeps, if its pods fit elsewhere.
struct Candidate<'a> {
    group: usize,
    member: Member<'a>,
    tenants: Tenants<'a>,
    utilization: f64,
}

impl Candidate<'_> {
    fn name(&self) -> &str {
        &self.member.node.meta.name
    }

    fn cause(&self) -> RemovalCause {
        if self.member.class == Class::Unready {
            RemovalCause::Unready
        } else if self.tenants.moving.is_empty() {
            RemovalCause::Empty
        } else {
            RemovalCause::Underutilized
        }
    }
}

pub(crate) fn shrink<'a>(mut room: Room<'a>, pass: &Pass<'a>, memory: &mut Memory, plan: &mut Plan) {
    let mut candidates = candidates(pass, memory, plan);
    // The nodes that are first to go are last to be filled.
    candidates.sort_by(|one, other| {
        let rank = |candidate: &Candidate<'_>| {
            let is_swapped = memory.swap.as_ref().is_some_and(|swap| swap.node == candidate.name());
            let since = memory.unneeded.get(candidate.name()).copied().unwrap_or(Timestamp::MAX);
            (!is_swapped, !candidate.tenants.moving.is_empty(), since)
        };
        rank(one)
            .cmp(&rank(other))
            .then(one.utilization.total_cmp(&other.utilization))
            .then(one.name().cmp(other.name()))
    });
    let turns: HashMap<_, _> =
        candidates.iter().enumerate().map(|(turn, candidate)| (candidate.name(), turn)).collect();
    room.slots.sort_by_key(|slot| Reverse(turns.get(&*slot.name).copied().unwrap_or(usize::MAX)));

    let timers = std::mem::take(&mut memory.unneeded);
    let mut shrinker = Shrinker::new(room, pass, memory);
    for candidate in &candidates {
        let since = timers.get(candidate.name()).copied().unwrap_or(pass.now);
        let (state, why) = match shrinker.take_out(candidate) {
            Ok(()) => {
                memory.unneeded.insert(candidate.name().into(), since);
                start_when_due(candidate, since, pass, memory, plan)
            }
            Err(Stays::Kept(why)) => (NodeState::Stays, why),
            Err(Stays::NoRoom(why)) => (NodeState::Stays, shrinker.replace(candidate, since, why, memory, plan)),
        };
        plan.report.set_node(candidate.group, candidate.name(), state, why);
    }
    mark_unneeded(pass, plan);
}

fn candidates<'a>(pass: &Pass<'a>, memory: &Memory, plan: &mut Plan) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (group, view) in pass.groups.iter().enumerate() {
        for member in &view.survey.members {
            let name = &*member.node.meta.name;
            if plan.report.groups[group].nodes.contains_key(name) {
                continue;
            }
            match candidate(group, *member, pass, memory) {
                Ok(candidate) => candidates.push(candidate),
                Err(why) if member.class == Class::BeingDeleted => {
                    plan.report.set_node(group, name, NodeState::Leaving, why)
                }
                Err(why) => plan.report.set_node(group, name, NodeState::Stays, why),
            }
        }
    }
    candidates
}

fn candidate<'a>(group: usize, member: Member<'a>, pass: &Pass<'a>, memory: &Memory) -> Result<Candidate<'a>, String> {
    let (name, settings) = (&*member.node.meta.name, pass.settings);
    match member.class {
        Class::BeingDeleted => return Err("the provider is deleting it".into()),
        _ if !settings.scale_down_enabled => return Err("--scale-down-enabled is false".into()),
        Class::NotStarted => return Err("it is starting".into()),
        Class::Suspended => return Err("it is suspended".into()),
        Class::Unready if !settings.scale_down_unready_enabled => {
            return Err("it is not ready, and --scale-down-unready-enabled is false".into());
        }
        Class::Ready | Class::Unready => {}
    }
    if pass.cluster.node_facts(name).scale_down_disabled {
        return Err("it is annotated scale-down-disabled=true".into());
    }
    if let Some(why) = &pass.groups[group].group.cannot_shrink {
        return Err(why.clone());
    }
    if let Some(back_off) = memory.given_back.get(name).filter(|back_off| back_off.holds(pass.now)) {
        return Err(format!(
            "its removal was called off, and is not tried again before {:.0}: {}",
            back_off.until, back_off.cause
        ));
    }
    // A node that has only its own daemons goes, however much they request.
    let is_empty =
        pass.world.scheduling().pods_on(name).all(|pod| is_daemon(&pod.pod, pass) || pass.is_expendable(pod));
    let utilization = if is_empty { 0.0 } else { check_utilization(member.node, group, pass)? };
    let tenants = Tenants::of(name, pass)?;
    check_pods(&tenants, pass)?;
    Ok(Candidate { group, member, tenants, utilization })
}

/// The largest requested share of the node's CPU and memory, or of its GPUs if it has any.
fn check_utilization(node: &Node, group: usize, pass: &Pass<'_>) -> Result<f64, String> {
    let (name, settings, options) = (&*node.meta.name, pass.settings, &pass.groups[group].group.options);
    let ignores_daemons = options.ignore_daemon_sets.unwrap_or(settings.ignore_daemonsets_utilization);
    let allocatable = pass.cluster.node_facts(name).allocatable.iter();
    let allocatable =
        allocatable.map(|(resource, all)| (resource.as_str(), all.amount())).filter(|(_, all)| *all > Amount::ZERO);
    let has_gpus = allocatable.clone().any(|(resource, _)| resource.ends_with("/gpu"));
    let judged =
        allocatable.filter(
            |(resource, _)| {
                if has_gpus { resource.ends_with("/gpu") } else { Resource::named(resource).is_some() }
            },
        );
    let shares = judged.map(|(resource, mut all)| {
        let (mut used, sized) = (Amount::ZERO, Resource::named(resource));
        for pod in pass.world.scheduling().pods_on(name).filter(|pod| !pass.is_expendable(pod)) {
            let request =
                sized.map_or_else(|| pod.details.rules.other_requests.get(resource), |of| pod.details.reserved[of]);
            let is_ignored = if pod.pod.traits.mirror {
                settings.ignore_mirror_pods_utilization
            } else {
                ignores_daemons && is_daemon(&pod.pod, pass)
            };
            if is_ignored {
                all = all - request;
            } else {
                used = used + request;
            }
        }
        (resource, used.milli() as f64 / all.milli().max(1) as f64)
    });
    let (resource, share) = shares.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or(("cpu", 0.0));
    let threshold = if has_gpus {
        options.gpu_utilization_threshold.unwrap_or(settings.scale_down_gpu_utilization_threshold)
    } else {
        options.utilization_threshold.unwrap_or(settings.scale_down_utilization_threshold)
    };
    if share > threshold {
        return Err(format!("more than {:.0}% of its {resource} is requested", threshold * 100.0));
    }
    Ok(share)
}

/// Each pod is checked by itself, since a drain evicts no more at a time than its budget allows.
fn check_pods(tenants: &Tenants<'_>, pass: &Pass<'_>) -> Result<(), String> {
    let mut budgets = HashMap::new();
    for pod in tenants.moving.iter().map(|pod| &*pod.pod) {
        if pod.is_resizing()
            && pod.resize.as_ref().is_none_or(|resize| resize.state == podfit_api::slim::ResizeState::InProgress)
        {
            return Err(format!("pod {} is being resized", PodRef::from(pod)));
        }
        let namespace = &pod.meta.namespace;
        let budget =
            budgets.entry(namespace).or_insert_with(|| Budget::new(pass.world.space(namespace), 1.0, &|_: &Pod| false));
        if let Err(cause) = budget.check_pdb(pod, Disruption::Eviction) {
            return Err(format!("pod {} cannot be evicted: {cause}", PodRef::from(pod)));
        }
    }
    Ok(())
}

enum Stays {
    Kept(String),
    NoRoom(String),
}

/// The cluster without the nodes that have been found unneeded so far, so that they can all go together.
struct Shrinker<'a, 'p> {
    room: Room<'a>,
    totals: Totals,
    /// How many more nodes each group may lose.
    spare: Vec<u32>,
    to_drain: usize,
    pass: &'p Pass<'a>,
}

impl<'a, 'p> Shrinker<'a, 'p> {
    fn new(room: Room<'a>, pass: &'p Pass<'a>, memory: &Memory) -> Self {
        let spare = pass.groups.iter().map(|view| {
            let drains = memory.drains.values().filter(|drain| drain.group == view.group.id);
            let leaving =
                drains.filter(|drain| !matches!(drain.phase, Phase::Removed | Phase::GivingBack)).count() as u32;
            view.group.target.min(view.group.live()).saturating_sub(view.group.min + leaving)
        });
        Self { room, totals: pass.totals, spare: spare.collect(), to_drain: 0, pass }
    }

    fn take_out(&mut self, candidate: &Candidate<'_>) -> Result<(), Stays> {
        let (node, pass) = (candidate.member.node, self.pass);
        let capacity = cpu_and_memory(&pass.cluster.node_facts(candidate.name()).capacity);
        if self.spare[candidate.group] == 0 {
            return Err(Stays::Kept(format!("its group must keep {} nodes", pass.groups[candidate.group].group.min)));
        }
        if let Some(flag) = self.totals.needs(capacity, pass.settings) {
            return Err(Stays::Kept(format!("the cluster would fall below the minimum of {flag}")));
        }
        if let Some(why) = self.room.slot(candidate.name()).and_then(|slot| slot.promised.clone()) {
            return Err(Stays::Kept(why));
        }
        if pass.world.scheduling().nominated_to(candidate.name()).next().is_some() {
            return Err(Stays::Kept("the scheduler is about to place a pod on it".into()));
        }
        if candidate.tenants.moving.is_empty() {
            self.room.drain(node, pass);
        } else if self.to_drain < MOST_TO_DRAIN.max(pass.settings.max_drain_parallelism) {
            self.room = move_out(node, &candidate.tenants, &self.room, pass).map_err(Stays::NoRoom)?;
            self.to_drain += 1;
        } else {
            return Err(Stays::Kept("other nodes are to be drained first".into()));
        }
        self.spare[candidate.group] -= 1;
        self.totals.add(capacity, -1);
        Ok(())
    }

    /// Orders one smaller node for the candidate's pods, if that is turned on and due. Returns why the node stays.
    fn replace(
        &self,
        candidate: &Candidate<'a>,
        since: Timestamp,
        why: String,
        memory: &mut Memory,
        plan: &mut Plan,
    ) -> String {
        let (name, pass) = (candidate.name(), self.pass);
        if memory.swap.as_ref().is_some_and(|swap| swap.node == name) {
            memory.unneeded.insert(name.into(), since);
            return "it waits for a smaller node to take its place".into();
        }
        let Some((group, saving)) = self.smaller_group(candidate) else { return why };
        let id = &pass.groups[group].group.id;
        if !pass.settings.replace_underused_nodes {
            return format!(
                "{why}. One node of group {id} would hold its pods and save {saving}; see --replace-underused-nodes"
            );
        }
        memory.unneeded.insert(name.into(), since);
        let is_quiet = !plan.actions.iter().any(|action| matches!(action, Action::Grow { .. }));
        if is_quiet && memory.swap.is_none() && !memory.is_draining() && due(candidate, since, pass, memory) <= pass.now
        {
            let options = &pass.groups[group].group.options;
            let patience = options.provision_time.unwrap_or(pass.settings.max_node_provision_time)
                + options.startup_time.unwrap_or(pass.settings.max_node_startup_time)
                + pass.settings.scale_down_delay_after_add;
            memory.swap = Some(Swap { node: name.into(), until: after(pass.now, patience) });
            plan.actions.push(grow(group, 1, Vec::new(), pass));
        }
        format!("a node of group {id} is to take its place, which saves {saving}")
    }

    /// The smallest group of which one node holds all the candidate's pods, and the saving. It must be at least a
    /// quarter smaller in CPU or memory and no larger in the other, so that a swap is never swapped back.
    fn smaller_group(&self, candidate: &Candidate<'a>) -> Option<(usize, String)> {
        let pass = self.pass;
        let own = cpu_and_memory(&pass.cluster.node_facts(candidate.name()).capacity);
        let groups = pass.groups.iter().enumerate().filter(|(_, view)| view.may_add.is_ok());
        let mut smaller: Vec<_> =
            groups.filter_map(|(group, view)| Some((view.template.as_ref()?.capacity(), group))).collect();
        smaller
            .retain(|(new, _)| holds(own, *new) && Resource::ALL.into_iter().any(|of| new[of] <= own[of].scale(3, 4)));
        smaller.sort_by_key(|(new, _)| (new.cpu, new.memory));
        if smaller.is_empty() {
            return None;
        }
        let wishes: Vec<_> = candidate.tenants.moving.iter().map(|pod| Wish::new(pod, pass)).collect();
        let mut room = self.room.clone();
        room.drain(candidate.member.node, pass);
        let (new, group) = smaller.into_iter().find(|(_, group)| {
            let packing = Packing::new(*group, 1, &wishes, &room, &BTreeMap::new(), pass);
            packing.is_some_and(|packing| packing.helped.len() == wishes.len())
        })?;
        let [cpu, memory] = Resource::ALL.map(|of| of.readable(own[of] - new[of]));
        Some((group, format!("{cpu} CPU and {memory}")))
    }
}

/// When the node's timer and the cool-down have both run out.
fn due(candidate: &Candidate<'_>, since: Timestamp, pass: &Pass<'_>, memory: &Memory) -> Timestamp {
    let (group, settings) = (pass.groups[candidate.group].group, pass.settings);
    let wait = match candidate.member.class {
        Class::Unready => group.options.unready_time.unwrap_or(settings.scale_down_unready_time),
        _ => group.options.unneeded_time.unwrap_or(settings.scale_down_unneeded_time),
    };
    after(since, wait).max(memory.cools_until(&group.id, settings).unwrap_or_default())
}

fn start_when_due(
    candidate: &Candidate<'_>,
    since: Timestamp,
    pass: &Pass<'_>,
    memory: &mut Memory,
    plan: &mut Plan,
) -> (NodeState, String) {
    let Pass { settings, now, .. } = *pass;
    let (group, cause) = (pass.groups[candidate.group].group, candidate.cause());
    let state =
        if candidate.tenants.moving.is_empty() { "it has no pods to move" } else { "its pods fit on other nodes" };
    let due = due(candidate, since, pass, memory);
    if now < due {
        return (NodeState::Unneeded, format!("{state}; it goes at {due:.0} if that lasts"));
    }
    let active = || memory.drains.values().filter(|drain| drain.phase != Phase::Removed);
    let moves_pods = |cause| cause != RemovalCause::Empty;
    let is_growing =
        plan.actions.iter().any(|action| matches!(action, Action::Grow { group: id, .. } if *id == group.id));
    if is_growing
        || active().count() >= settings.max_scale_down_parallelism
        || (moves_pods(cause)
            && active().filter(|drain| moves_pods(drain.cause)).count() >= settings.max_drain_parallelism)
    {
        return (NodeState::Unneeded, format!("{state}; it waits for its turn"));
    }
    let drain = Drain {
        group: group.id.clone(),
        instance: candidate.member.instance.id.clone(),
        cause,
        started: now,
        phase: Phase::Tainting,
        since: now,
        evicted: BTreeMap::new(),
        progressed: now,
    };
    memory.drains.insert(candidate.name().into(), drain);
    memory.swap.take_if(|swap| swap.node == candidate.name());
    plan.actions.push(Action::Taint { node: candidate.name().into(), cordon: settings.cordon_node_before_terminating });
    (NodeState::Leaving, format!("{state}; it is being tainted"))
}

fn mark_unneeded(pass: &Pass<'_>, plan: &mut Plan) {
    let nodes = pass.groups.iter().zip(&plan.report.groups).flat_map(|(view, report)| {
        view.survey
            .members
            .iter()
            .filter_map(|member| Some((member.node, report.nodes.get(&*member.node.meta.name)?.state)))
    });
    let changes = nodes.filter_map(|(node, state)| {
        let unneeded = state == NodeState::Unneeded;
        let is_wrong = state != NodeState::Leaving && unneeded != has_taint(node, CANDIDATE_TAINT);
        is_wrong.then(|| Action::MarkUnneeded { node: node.meta.name.to_string(), unneeded })
    });
    plan.actions.extend(changes.take(pass.settings.max_bulk_soft_taint_count));
}
