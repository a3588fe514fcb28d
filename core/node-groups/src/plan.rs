//! One pass, from the provider's groups to the actions that are due.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use podfit_api::need::OfferedGroup;
use podfit_api::slim::Node;
use podfit_api::{Amount, ByResource, Quantity, Resource};

use crate::action::{Action, Plan, Subject};
use crate::cluster::Cluster;
use crate::expander::Priorities;
use crate::group::Group;
use crate::limits::Totals;
use crate::memory::{GroupMemory, Memory};
use crate::orders::Orders;
use crate::pass::{GroupView, Pass};
use crate::report::{GroupReport, NodeCounts};
use crate::room::Room;
use crate::settings::Settings;
use crate::shape::cpu_and_memory;
use crate::sizes::Sizes;
use crate::survey::{Class, Survey};
use crate::template::Template;
use crate::{drain, scale_down, scale_up};

/// Decides what to do now. The caller stores `memory` before it carries out the actions, and then tells it what became
/// of them.
pub fn plan(
    cluster: &Cluster,
    groups: &[Group],
    priorities: &Priorities,
    settings: &Settings,
    memory: &mut Memory,
    now: Timestamp,
) -> Plan {
    let mut plan = Plan::default();
    forget_what_has_gone(cluster, groups, memory, now);
    let (mut views, strangers) = observe(cluster, groups, settings, memory, now);
    let totals = totals(&views, cluster);
    for view in &mut views {
        let own = memory.group(&view.group.id);
        view.orders.back_off(view.group, own, settings, now, &mut plan);
        view.may_add = may_add(view, own, totals, settings, now);
        let cooling_down = memory.cools_until(&view.group.id, settings).is_some_and(|until| now < until);
        plan.report.groups.push(report(view, memory.group(&view.group.id), cooling_down, settings, now));
        plan.offer.extend(offer(view));
    }
    let mut present: Vec<_> =
        views.iter().flat_map(|view| view.survey.in_class(Class::Ready)).map(|member| member.node).collect();
    for node in strangers {
        let class = Class::of(node, None, settings.max_node_startup_time, cluster, settings, now);
        class.count_in(&mut plan.report.ungrouped);
        if class == Class::Ready {
            present.push(node);
        }
    }
    present.retain(|node| !memory.drains.contains_key(&*node.meta.name));
    plan.report.halted = check_health(&plan.report.groups, settings);

    let sizing = with_largest_node(settings, &plan.offer);
    let sizes = Sizes::new(&cluster.world, &sizing, now);
    let pass = Pass { cluster, world: &cluster.world, settings, now, groups: &views, sizes, totals };
    let mut room = Room::on(present.into_iter(), &pass);
    if let Some(why) = plan.report.halted.clone() {
        plan.warn(Subject::Autoscaler, "ClusterUnhealthy", why);
        memory.unneeded.clear();
        drain::advance(&mut room, &pass, memory, &mut plan);
        return plan;
    }

    add_upcoming(&mut room, &pass);
    let wishes = scale_up::wishes(&pass, memory);
    plan.report.unschedulable_pods = wishes.iter().filter(|wish| wish.is_pending()).count() as u32;
    let without_room = scale_up::place(&wishes, &mut room, &pass, &mut plan);
    drain::advance(&mut room, &pass, memory, &mut plan);
    scale_up::order(&without_room, &room, priorities, &pass, memory, &mut plan);
    if settings.enforce_node_group_min_size && !plan.actions.iter().any(|action| matches!(action, Action::Grow { .. }))
    {
        plan.actions.extend(scale_up::enforce_minimum(&pass));
    }
    for view in &views {
        // One write to a group in a pass, since each counts on the target that was read.
        if !plan.actions.iter().any(|action| action.resizes(&view.group.id)) {
            plan.actions.extend(view.orders.give_up(view.group, memory.group(&view.group.id), now));
        }
    }
    scale_down::shrink(room, &pass, memory, &mut plan);
    plan
}

fn forget_what_has_gone(cluster: &Cluster, groups: &[Group], memory: &mut Memory, now: Timestamp) {
    // A provider that has just started may have no groups yet.
    if !groups.is_empty() {
        memory.groups.retain(|id, _| groups.iter().any(|group| group.id == *id));
    }
    memory.given_back.retain(|node, back_off| cluster.world.node(node).is_some() && !back_off.is_forgotten(now));
    if let Some(swap) = memory.swap.take_if(|swap| swap.until < now) {
        memory.hold_back(&swap.node, "no smaller node took its place in time".into(), now);
    }
}

/// Returns the groups, and the nodes that belong to none.
fn observe<'a>(
    cluster: &'a Cluster,
    groups: &'a [Group],
    settings: &Settings,
    memory: &mut Memory,
    now: Timestamp,
) -> (Vec<GroupView<'a>>, Vec<&'a Node>) {
    let ids = cluster.world.nodes().map(|node| (cluster.node_facts(&node.meta.name).provider_id.as_str(), node));
    let by_provider_id: HashMap<_, _> = ids.filter(|(id, _)| !id.is_empty()).collect();
    let surveys = groups.iter().map(|group| match group.fault {
        Some(_) => Survey::default(),
        None => Survey::take(group, &by_provider_id, memory.group(&group.id), cluster, settings, now),
    });
    let surveys: Vec<_> = surveys.collect();
    let grouped: HashSet<_> =
        surveys.iter().flat_map(|survey| &survey.members).map(|member| &member.node.meta.name).collect();
    let strangers: Vec<_> = cluster.world.nodes().filter(|node| !grouped.contains(&node.meta.name)).collect();

    let sizes = Sizes::new(&cluster.world, &settings.sizing, now);
    let views = groups.iter().zip(surveys).map(|(group, survey)| {
        let own = memory.group(&group.id);
        let orders = match group.fault {
            Some(_) => Orders::default(),
            None => Orders::follow(group, &survey, &strangers, own, cluster, settings, now),
        };
        let shape = own.learned.clone().or_else(|| own.declared.clone());
        let template = shape.map(|shape| Template::new(shape, own.learned.is_some(), cluster, &sizes, settings));
        GroupView { group, survey, orders, template, may_add: Ok(0) }
    });
    (views.collect(), strangers)
}

fn totals(views: &[GroupView<'_>], cluster: &Cluster) -> Totals {
    let mut totals = Totals::default();
    let capacity = |node: &Node| cpu_and_memory(&cluster.node_facts(&node.meta.name).capacity);
    for node in cluster.world.nodes() {
        totals.add(capacity(node), 1);
    }
    for view in views {
        totals.add(view.template.as_ref().map(Template::capacity).unwrap_or_default(), view.orders.awaited.into());
        for member in view.survey.in_class(Class::BeingDeleted) {
            totals.add(capacity(member.node), -1);
        }
    }
    totals
}

fn counts(view: &GroupView<'_>) -> NodeCounts {
    let unregistered = view.survey.unregistered.len() as u32 - view.orders.overdue;
    let mut counts = NodeCounts { unregistered, long_unregistered: view.orders.overdue, ..NodeCounts::default() };
    for member in &view.survey.members {
        member.class.count_in(&mut counts);
    }
    counts
}

fn may_add(
    view: &GroupView<'_>,
    memory: &GroupMemory,
    totals: Totals,
    settings: &Settings,
    now: Timestamp,
) -> Result<u32, String> {
    let (group, counts) = (view.group, counts(view));
    if let Some(why) = group.fault.as_ref().or(group.cannot_grow.as_ref()) {
        return Err(why.clone());
    }
    if group.target >= group.max {
        return Err(format!("it is at its maximum of {} nodes", group.max));
    }
    if let Some(failure) = memory.back_off(now) {
        return Err(format!("it is in back-off until {:.0}, because {}", failure.until, failure.cause));
    }
    if settings.is_too_many_unready(counts.unready, counts.registered()) {
        return Err(format!("{} of its {} nodes are not ready", counts.unready, counts.registered()));
    }
    if group.is_shrinking() {
        return Err("it is removing a node".into());
    }
    let template = view.template.as_ref().ok_or("it has had no ready node, and does not declare its capacity")?;
    let per_order = if settings.max_nodes_per_scaleup == 0 { u32::MAX } else { settings.max_nodes_per_scaleup };
    match totals.room_for(template.capacity(), settings) {
        (0, flag) => Err(format!("the cluster is at the limit of {flag}")),
        (room, _) => Ok(room.min(group.max - group.target).min(per_order)),
    }
}

fn report(
    view: &GroupView<'_>,
    memory: &GroupMemory,
    cooling_down: bool,
    settings: &Settings,
    now: Timestamp,
) -> GroupReport {
    let (group, counts) = (view.group, counts(view));
    GroupReport {
        name: group.id.clone(),
        min: group.min,
        max: group.max,
        target: group.target,
        counts,
        upcoming: view.upcoming(),
        healthy: group.fault.is_none() && !settings.is_too_many_unready(counts.unready, counts.registered()),
        back_off: memory.back_off(now).map(|failure| failure.cause.clone()),
        cooling_down,
        problems: view.orders.mismatch.iter().chain(view.may_add.as_ref().err()).cloned().collect(),
        ..GroupReport::default()
    }
}

fn offer(view: &GroupView<'_>) -> Option<OfferedGroup> {
    let template = view.template.as_ref()?;
    Some(OfferedGroup {
        name: view.group.id.clone(),
        labels: template.shape.labels.clone(),
        taints: template.node().spec.taints.iter().map(podfit_api::need::spell_taint).collect(),
        room: ByResource::from_fn(|resource| Quantity::new(resource, template.room[resource])),
        unavailable: view.may_add.clone().err(),
    })
}

/// Many unready nodes are more likely a fault of the network or the control plane than of the nodes.
fn check_health(groups: &[GroupReport], settings: &Settings) -> Option<String> {
    let unready = groups.iter().map(|group| group.counts.unready).sum();
    let total = groups.iter().map(|group| group.counts.registered()).sum();
    settings
        .is_too_many_unready(unready, total)
        .then(|| format!("{unready} of the groups' {total} nodes are not ready"))
}

/// The webhook does not cut a recommendation to the present nodes if a group offers larger ones.
fn with_largest_node(settings: &Settings, offer: &[OfferedGroup]) -> podfit_sizing::Settings {
    let largest = |resource: Resource| -> Option<Amount> { offer.iter().map(|group| group.room()[resource]).max() };
    let mut sizing = settings.sizing.clone();
    sizing.largest_node_cpu = largest(Resource::Cpu);
    sizing.largest_node_memory = largest(Resource::Memory);
    sizing
}

/// A node that has not started stands for its template, as does each order that has no Node yet.
fn add_upcoming(room: &mut Room<'_>, pass: &Pass<'_>) {
    for (group, view) in pass.groups.iter().enumerate() {
        let Some(template) = &view.template else { continue };
        let starting = view.survey.in_class(Class::NotStarted).map(|member| member.node.meta.name.to_string());
        for name in starting.chain((0..view.orders.awaited).map(|number| format!("upcoming-node-{group}-{number}"))) {
            room.open(&name, template, group);
        }
    }
}
