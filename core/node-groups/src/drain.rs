//! Moves each drain one step: taint, evict within the budget, wait for the replacements, and remove the node.
//!
//! A drain is an experiment. If a pod blocks it, or a replacement finds no room, the node is given back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Node, Owner, Pod};
use podfit_disruption::{Budget, Disruption};
use podfit_scheduling::Fit;

use crate::action::{Action, Plan, PodRef, Removal, RemovalCause, Subject};
use crate::blocking::Tenants;
use crate::facts::{DELETION_TAINT, has_taint};
use crate::group::InstanceState;
use crate::memory::{Drain, Eviction, Memory, Phase};
use crate::orders::PROVIDER_LAG;
use crate::pass::Pass;
use crate::report::NodeState;
use crate::room::Room;
use crate::survey::Member;

const RETRY_EVICTION_AFTER: Duration = Duration::from_secs(10);
/// How long a replacement may be unschedulable once the pod that it replaces has gone.
const PENDING_PATIENCE: Duration = Duration::from_secs(30);
/// How long a replacement may take to be Ready. It is the default progress deadline of a Deployment.
const READY_PATIENCE: Duration = Duration::from_secs(10 * 60);
/// How long the provider is asked to remove a node.
const REMOVAL_PATIENCE: Duration = Duration::from_secs(5 * 60);
/// After that, how long a request that got no answer may still take effect.
const LATE_WRITE: Duration = Duration::from_secs(90);

/// What a drain does in this pass.
enum Step {
    Wait(String),
    Remove,
    GiveBack(String),
}

pub(crate) fn advance(room: &mut Room<'_>, pass: &Pass<'_>, memory: &mut Memory, plan: &mut Plan) {
    let members = pass.groups.iter().enumerate().flat_map(|(group, view)| {
        view.survey.members.iter().map(move |member| (&*member.node.meta.name, (group, *member)))
    });
    let members: BTreeMap<_, _> = members.collect();
    undo_leftovers(&members, pass, memory, plan);

    let mut drains = std::mem::take(&mut memory.drains);
    let disrupted = drains.values().flat_map(|drain| drain.evicted.keys().cloned()).collect();
    let mut driver = Driver { room, pass, plan, disrupted };
    let mut removals: BTreeMap<String, Vec<Removal>> = BTreeMap::new();
    drains.retain(|name, drain| {
        let Some(node) = pass.world.node(name) else { return false };
        let member = members.get(name.as_str()).copied();
        if drain.phase == Phase::GivingBack && !has_taint(node, DELETION_TAINT) {
            return false;
        }
        let why = match driver.step(node, member, drain) {
            Step::Wait(why) => why,
            Step::Remove => {
                let removal =
                    Removal { instance: drain.instance.clone(), node: Some(name.clone()), cause: drain.cause };
                removals.entry(drain.group.clone()).or_default().push(removal);
                "it is drained, and is being removed".into()
            }
            Step::GiveBack(why) => {
                if drain.phase != Phase::GivingBack {
                    drain.enter(Phase::GivingBack, pass.now);
                    memory.hold_back(name, why.clone(), pass.now);
                    memory.group(&drain.group).gave_back = Some(pass.now);
                    let message = format!("the removal is called off: {why}");
                    driver.plan.warn(Subject::Node(name.clone()), "ScaleDownFailed", message);
                }
                let marked = member.filter(|(_, member)| member.instance.marked);
                let instance = marked.map(|_| (drain.group.clone(), drain.instance.clone()));
                driver.plan.actions.push(Action::GiveBack { instance, node: Some(name.clone()) });
                why
            }
        };
        if let Some((group, _)) = member {
            driver.plan.report.set_node(group, name, NodeState::Leaving, why);
        }
        true
    });
    memory.drains = drains;
    plan.actions.extend(removals.into_iter().map(|(group, removals)| Action::Remove { group, removals }));
}

/// Takes off the taints and marks that belong to no drain, such as those of an autoscaler that ran before.
fn undo_leftovers(members: &BTreeMap<&str, (usize, Member<'_>)>, pass: &Pass<'_>, memory: &Memory, plan: &mut Plan) {
    for (name, (index, Member { node, instance, .. })) in members {
        let group = pass.groups[*index].group;
        if memory.drains.contains_key(*name) || !(instance.marked || has_taint(node, DELETION_TAINT)) {
            continue;
        }
        plan.report.set_node(*index, name, NodeState::Leaving, "it is marked for removal".into());
        if instance.state != InstanceState::Deleting && !group.is_shrinking() {
            let instance = Some((group.id.clone(), instance.id.clone()));
            plan.actions.push(Action::GiveBack { instance, node: Some((*name).into()) });
        }
    }
}

struct Driver<'a, 'w, 'p> {
    room: &'a mut Room<'w>,
    pass: &'a Pass<'p>,
    plan: &'a mut Plan,
    /// The UIDs of the pods that any drain has asked to evict.
    disrupted: BTreeSet<String>,
}

impl Driver<'_, '_, '_> {
    fn step(&mut self, node: &Node, member: Option<(usize, Member<'_>)>, drain: &mut Drain) -> Step {
        let now = self.pass.now;
        if member.is_some_and(|(_, member)| member.instance.state == InstanceState::Deleting) {
            drain.phase = Phase::Removed;
        }
        let group = member.map(|(group, _)| self.pass.groups[group].group);
        let obstacle = match group {
            None => Some("its group cannot be read, or no longer has it".to_owned()),
            Some(group) if group.target <= group.min => Some("its group is at its minimum".into()),
            Some(group) => group.cannot_shrink.clone().or_else(|| self.plan.report.halted.clone()),
        };
        let is_tainted = has_taint(node, DELETION_TAINT);
        // Until the provider shows what became of a request, the node must stay empty.
        let is_in_doubt = group.is_none_or(|group| group.is_shrinking());
        match (drain.phase, obstacle) {
            (Phase::GivingBack, _) => Step::GiveBack("its removal has been called off".into()),
            (Phase::Removed, _) => {
                let is_running = member.is_some_and(|(_, member)| member.instance.state != InstanceState::Deleting);
                if is_running && !is_in_doubt && elapsed(drain.since, now) > REMOVAL_PATIENCE {
                    return Step::GiveBack("the provider agreed to remove it, but has not".into());
                }
                Step::Wait("the provider is deleting it".into())
            }
            (Phase::Removing, _) if is_in_doubt => Step::Wait("the provider has been asked to remove it".into()),
            (Phase::Removing, obstacle) => self.ask_again(node, obstacle, drain),
            (_, Some(obstacle)) => Step::GiveBack(obstacle),
            (Phase::Tainting, None) if is_tainted => {
                drain.enter(Phase::Draining, now);
                self.drain(node, is_in_doubt, drain)
            }
            (Phase::Tainting, None) if elapsed(drain.since, now) > PROVIDER_LAG => {
                Step::GiveBack("it could not be tainted".into())
            }
            (Phase::Tainting, None) => {
                let cordon = self.pass.settings.cordon_node_before_terminating;
                self.plan.actions.push(Action::Taint { node: node.meta.name.to_string(), cordon });
                // This keeps the room that its pods will need.
                let _ = Tenants::of(&node.meta.name, self.pass).and_then(|tenants| self.keep_room(node, &tenants));
                Step::Wait("it is being tainted".into())
            }
            (Phase::Draining, None) if is_tainted => self.drain(node, is_in_doubt, drain),
            (Phase::Draining, None) => Step::GiveBack("someone has taken its taint off".into()),
        }
    }

    fn ask_again(&mut self, node: &Node, obstacle: Option<String>, drain: &mut Drain) -> Step {
        let now = self.pass.now;
        let gained = match Tenants::of(&node.meta.name, self.pass) {
            Ok(tenants) => tenants.moving.first().map(|pod| format!("it has gained pod {}", PodRef::from(&*pod.pod))),
            Err(why) => Some(why),
        };
        let too_late = (elapsed(drain.since, now) > REMOVAL_PATIENCE).then(|| "the provider has not removed it".into());
        let since_asked = elapsed(drain.progressed, now);
        match obstacle.or(gained).or(too_late) {
            Some(why) if since_asked > LATE_WRITE => Step::GiveBack(why),
            None if since_asked > PROVIDER_LAG => {
                drain.progressed = now;
                Step::Remove
            }
            _ => Step::Wait("the provider has been asked to remove it".into()),
        }
    }

    fn drain(&mut self, node: &Node, group_is_shrinking: bool, drain: &mut Drain) -> Step {
        let Pass { settings, now, .. } = *self.pass;
        let tenants = match Tenants::of(&node.meta.name, self.pass) {
            Ok(tenants) => tenants,
            Err(why) => return Step::GiveBack(why),
        };
        if let Some(pod) = tenants.moving.first().filter(|_| drain.cause == RemovalCause::Empty) {
            return Step::GiveBack(format!("it has gained pod {}", PodRef::from(&*pod.pod)));
        }
        if let Err(why) = self.keep_room(node, &tenants) {
            return Step::GiveBack(why);
        }
        if elapsed(drain.since, now) < settings.node_delete_delay_after_taint {
            return Step::Wait("it is tainted, and the drain is about to start".into());
        }
        if !tenants.terminating.is_empty() {
            // Each has a deadline of its own. Until then it may hold a port or a volume that its replacement needs.
            drain.progressed = now;
        }
        let replacements = Replacements::of(drain, self.pass);
        let waited = elapsed(drain.progressed, now);
        if let Some((pod, since)) = &replacements.unschedulable {
            if elapsed(drain.progressed.max(*since), now) > PENDING_PATIENCE {
                return Step::GiveBack(format!("the replacement {pod} stays Pending"));
            }
            return Step::Wait(format!("it waits for the scheduler to place the replacement {pod}"));
        }
        let refusal = self.evict(node, &tenants, drain);
        let (why, patience) = if let Some(why) = replacements.awaited {
            (why, READY_PATIENCE)
        } else if let Some(why) = refusal {
            (why, settings.max_pod_eviction_time)
        } else if let Some(pod) = tenants.terminating.first() {
            (format!("pod {} is terminating", PodRef::from(*pod)), Duration::MAX)
        } else if group_is_shrinking {
            ("its group is removing another node".into(), READY_PATIENCE)
        } else if self.pass.cluster.node_facts(&node.meta.name).delays_deletion
            && waited < settings.node_deletion_delay_timeout
        {
            ("it has a delay-deletion annotation".into(), Duration::MAX)
        } else {
            self.evict_daemons(node, &tenants, drain);
            drain.enter(Phase::Removing, now);
            return Step::Remove;
        };
        if elapsed(drain.progressed, now) > patience {
            return Step::GiveBack(format!("{why}, after {}", readable(patience)));
        }
        Step::Wait(format!("it is being drained: {why}"))
    }

    /// Checks that the pods that are left still fit elsewhere, and keeps their room.
    fn keep_room(&mut self, node: &Node, tenants: &Tenants<'_>) -> Result<(), String> {
        if !tenants.moving.is_empty() {
            *self.room = move_out(node, tenants, self.room, self.pass)?;
        }
        Ok(())
    }

    /// Evicts what the budgets allow. Returns why a pod is still there, if one is.
    fn evict(&mut self, node: &Node, tenants: &Tenants<'_>, drain: &mut Drain) -> Option<String> {
        let Pass { world, settings, now, .. } = *self.pass;
        let earlier = self.disrupted.clone();
        let is_disrupted = |pod: &Pod| earlier.contains(&*pod.meta.uid);
        let mut budgets = HashMap::new();
        let mut refusal = None;
        let pods = tenants.moving.iter().map(|pod| (&*pod.pod, true));
        for (pod, is_replaced) in tenants.expendable.iter().map(|pod| (*pod, false)).chain(pods) {
            let (meta, name) = (&pod.meta, PodRef::from(pod));
            let budget = budgets.entry(&meta.namespace).or_insert_with(|| {
                Budget::new(world.space(&meta.namespace), settings.eviction_tolerance, &is_disrupted)
            });
            let tolerance = if is_replaced { budget.check_tolerance(pod) } else { Ok(()) };
            if let Err(cause) = tolerance.and_then(|()| budget.check_pdb(pod, Disruption::Eviction)) {
                refusal = Some(format!("pod {name} cannot be evicted: {cause}"));
                continue;
            }
            budget.spend(pod);
            refusal.get_or_insert_with(|| format!("the eviction of pod {name} has not been accepted"));
            let asked = drain.evicted.get(&name.uid).map(|eviction| eviction.asked);
            if asked.is_some_and(|asked| elapsed(asked, now) < RETRY_EVICTION_AFTER) {
                continue;
            }
            if asked.is_none() {
                drain.progressed = now;
            }
            let owner = meta.owner.as_ref().filter(|_| is_replaced && !pod.runs_to_completion());
            let eviction = Eviction {
                namespace: name.namespace.clone(),
                owner: owner.map(|owner| (owner.kind.to_string(), owner.name.to_string())),
                was_ready: pod.ready_since().is_some(),
                asked: now,
            };
            drain.evicted.insert(name.uid.clone(), eviction);
            self.disrupted.insert(name.uid.clone());
            self.plan.actions.push(Action::Evict { pod: name, node: node.meta.name.to_string() });
        }
        refusal
    }

    /// They go last, since the other pods may need them to the end.
    fn evict_daemons(&mut self, node: &Node, tenants: &Tenants<'_>, drain: &Drain) {
        let settings = self.pass.settings;
        let by_default = match drain.cause {
            RemovalCause::Empty => settings.daemonset_eviction_for_empty_nodes,
            _ => settings.daemonset_eviction_for_occupied_nodes,
        };
        for pod in &tenants.daemons {
            if pod.is_live() && self.pass.cluster.pod_facts(pod).evict_as_daemon.unwrap_or(by_default) {
                self.plan.actions.push(Action::Evict { pod: (*pod).into(), node: node.meta.name.to_string() });
            }
        }
    }
}

/// The room after the node's pods have been replaced on nodes that are there now, or the first pod that does not fit.
pub(crate) fn move_out<'w>(
    node: &Node,
    tenants: &Tenants<'_>,
    room: &Room<'w>,
    pass: &Pass<'_>,
) -> Result<Room<'w>, String> {
    let mut room = room.clone();
    room.drain(node, pass);
    let mut requests: Vec<_> = tenants.moving.iter().map(|pod| (&*pod.pod, pass.sizes.replacement(&pod.pod))).collect();
    requests.sort_by_key(|(_, request)| std::cmp::Reverse((request.needs().memory, request.needs().cpu)));
    for (pod, request) in requests {
        let name = PodRef::from(pod);
        // It could come straight back, again and again.
        if let Fit::Yes(_) = room.view.fits_on(&request, &node.meta.name) {
            return Err(format!("pod {name} tolerates the taint that would keep its replacement off the node"));
        }
        let Some(slot) = room.first_fit(&request, room.present()) else {
            let needs = request.needs();
            let (cpu, memory) =
                (podfit_api::Resource::Cpu.readable(needs.cpu), podfit_api::Resource::Memory.readable(needs.memory));
            let why = match room.view.place(&request) {
                Fit::Yes(_) => "only nodes that are not ready yet, or are leaving, have room".into(),
                fit => fit.to_string(),
            };
            return Err(format!(
                "the replacement of pod {name}, at {cpu} CPU and {memory}, would not fit elsewhere: {why}"
            ));
        };
        room.take(slot, request, || format!("its room is kept for the pods of node {}", node.meta.name));
    }
    Ok(room)
}

/// How the pods that replace the evicted ones stand.
#[derive(Default)]
struct Replacements {
    unschedulable: Option<(PodRef, Timestamp)>,
    /// What the drain waits for.
    awaited: Option<String>,
}

impl Replacements {
    fn of(drain: &Drain, pass: &Pass<'_>) -> Self {
        let mut workloads: BTreeMap<_, bool> = BTreeMap::new();
        for eviction in drain.evicted.values() {
            if let Some((kind, name)) = &eviction.owner {
                *workloads.entry((&eviction.namespace, Owner::new(kind, name))).or_default() |= eviction.was_ready;
            }
        }
        let mut replacements = Self::default();
        for ((namespace, owner), was_ready) in workloads {
            let index = pass.world.space(namespace);
            let pods: Vec<_> = index.pods_of(&owner).into_iter().filter(|pod| pod.is_live()).collect();
            if index.workload(&owner).and_then(|workload| workload.replicas) > Some(pods.len() as u32) {
                replacements.awaited = Some(format!("{owner} in {namespace} has not created a replacement"));
            }
            // Creation times are whole seconds.
            for pod in pods.into_iter().filter(|pod| pod.meta.created.as_second() >= drain.started.as_second()) {
                let name = PodRef::from(&**pod);
                if let Some(unschedulable) = pod.unschedulable.as_ref().filter(|_| pod.node.is_none()) {
                    replacements.unschedulable = Some((name, unschedulable.since));
                } else if pod.node.is_none() || (was_ready && pod.ready_since().is_none()) {
                    replacements.awaited = Some(format!("the replacement {name} is not Ready"));
                }
            }
        }
        replacements
    }
}
