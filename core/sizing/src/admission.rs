//! What the webhook does to a new pod.

use jiff::Timestamp;
use podfit_api::slim::{Pod, Role};
use podfit_api::vpa::Vpa;
use podfit_api::{Resource, Resources, annotations};
use podfit_world::{World, only_recommends};
use serde_json::json;

use crate::settings::Settings;
use crate::size::{Cap, Purpose, Size, Sizer};

/// The changes to one new pod. Admitting the result again gives the same.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admission {
    /// Each sized container, by place in [`Pod::containers`], with the resources to set. No request or limit is ever
    /// removed, and a figure that is already right may be left as it is spelt.
    pub resources: Vec<(usize, Resources)>,
    pub annotations: Vec<(String, String)>,
}

/// Sizes a new pod that belongs to `vpa`.
pub fn admit(world: &World, vpa: &Vpa, pod: &Pod, settings: &Settings, now: Timestamp) -> Admission {
    if only_recommends(vpa) {
        return Admission::default();
    }
    let sizer = Sizer::new(world, vpa, settings, now);
    if sizer.restores() {
        return Admission::default();
    }
    let size = sizer.size(pod, Purpose::Admit);
    let is_sized = |index: &usize| size.sized.iter().any(|(sized, _)| sized == index);
    let resources: Vec<_> =
        (0..pod.containers.len()).filter(is_sized).map(|index| (index, size.resources[index])).collect();

    let names: Vec<_> = pod.long_running().map(|container| &*container.name).collect();
    let mut annotations = vec![(annotations::OBSERVED_CONTAINERS.to_owned(), names.join(", "))];
    if !resources.is_empty() {
        annotations.push((annotations::VPA_UPDATES.into(), summary(vpa, pod, &size)));
        annotations.push((annotations::ORIGINAL_RESOURCES.into(), sizer.originals(pod)));
    }
    for container in size.boosted.iter().map(|index| &pod.containers[*index]) {
        annotations
            .push(([annotations::BOOST_PREFIX, &container.name].concat(), json!(container.original()).to_string()));
    }
    Admission { resources, annotations }
}

/// In upstream's words, which users' tools search for.
fn summary(vpa: &Vpa, pod: &Pod, size: &Size) -> String {
    let containers = pod.containers.iter().enumerate().filter(|(_, container)| container.role != Role::Init);
    let parts = containers.map(|(index, container)| {
        let caps = size.notes.iter().filter(|note| note.container == index).filter_map(|note| {
            let bound = match note.cap {
                Cap::MinAllowed => "minAllowed",
                Cap::MaxAllowed => "maxAllowed",
                Cap::ContainerLimit => "container limit",
                Cap::LimitRangeMax => "fit Max in container LimitRange",
                Cap::LimitRangeMin => "fit Min in container LimitRange",
                Cap::PodLimitRange => "fit pod LimitRange",
                Cap::PodResources => "fit pod resources",
                Cap::Quota => "fit ResourceQuota",
                Cap::NodeSize => "fit the largest node",
                _ => return None,
            };
            Some(format!("{} capped to {bound}", note.resource))
        });
        let sized = Resource::ALL.into_iter().filter(|resource| size.sized.contains(&(index, *resource)));
        let requests = sized.clone().map(|resource| format!("{resource} request"));
        let has_limit =
            |r: &Resource| size.resources[index].limits[*r].is_some() && !vpa.policy(&container.name).requests_only();
        let words: Vec<_> = caps.chain(requests).chain(sized.filter(has_limit).map(|r| format!("{r} limit"))).collect();
        let kind = if container.role == Role::App { "container" } else { "init container" };
        format!("{kind} {}: {}", container.index, words.join(", "))
    });
    format!("Pod resources updated by {}: {}", vpa.name(), parts.collect::<Vec<_>>().join("; "))
}
