//! A VPA as the cluster shows it.

use jiff::Timestamp;
use podfit_api::annotations::Tuning;
use podfit_api::slim::{Container, HorizontalAutoscaler, Owner, Pod, Workload};
use podfit_api::vpa::Vpa;
use podfit_api::{Resource, Resources};
use podfit_model::{Cause, Kill, PodKey, Settings};
use podfit_world::World;

use crate::flags::ModelFlags;
use crate::record::Record;

/// A VPA with what the cluster says about its target, at one moment.
pub struct VpaView<'a> {
    pub vpa: &'a Vpa,
    pub tuning: Tuning,
    /// The target's pods in every phase.
    pub pods: Vec<&'a Pod>,
    /// The target, unless it is a bare pod or cannot be read.
    pub workload: Option<&'a Workload>,
    /// Why the target cannot be read.
    pub fault: Option<String>,
    /// An older VPA that wins some of those pods.
    pub rival: Option<&'a str>,
    /// The horizontal autoscaler that scales the target by utilisation.
    pub scaler: Option<&'a HorizontalAutoscaler>,
    pub nodes: u32,
    pub flags: &'a ModelFlags,
    /// Why the horizontal autoscalers are not known for certain.
    pub stale: Option<String>,
}

impl<'a> VpaView<'a> {
    pub fn new(world: &'a World, vpa: &'a Vpa, flags: &'a ModelFlags) -> Self {
        let (space, target) = (world.space(vpa.ns()), Owner::from(&vpa.spec.target_ref));
        let pods: Vec<_> = space.pods_of(&target).into_iter().map(|pod| &**pod).collect();
        let winners = pods.iter().copied().filter_map(space.winner_finder()).map(|winner| winner.name());
        Self {
            vpa,
            tuning: vpa.tuning(),
            workload: space.workload(&target),
            fault: space.target_fault(vpa),
            rival: winners.filter(|winner| *winner != vpa.name()).min(),
            scaler: space.scalers_of(&target).find(|scaler| !scaler.utilization.is_empty()),
            nodes: world.nodes().len().try_into().unwrap_or(u32::MAX),
            pods,
            flags,
            stale: None,
        }
    }

    /// The OOM kills that a pod's status shows, by container.
    pub fn kills_in<'p>(&self, pod: &'p Pod) -> impl Iterator<Item = (&'p str, Kill)> {
        pod.long_running().filter_map(|container| {
            let killed = container.oom_kill.as_deref()?;
            Some((&*container.name, kill_of(container, &killed.resources, killed.at, self.vpa)))
        })
    }

    /// The same for containers that SIGKILL ended for no stated cause, after they had used nearly all of their memory limit.
    pub(crate) fn likely_kills_in<'p>(&self, pod: &'p Pod, record: &Record) -> Vec<(&'p str, Kill)> {
        let likely = pod.long_running().filter(|it| it.oom_kill.is_none()).filter_map(|container| {
            let exit = container.last_exit.as_deref().filter(|exit| exit.is_unexplained_kill())?;
            let limit = Resource::Memory.whole(container.current().limit(Resource::Memory)?.scale(9, 10));
            let was_full = record.get(&container.name)?.sampled_peak(PodKey::of(&pod.meta.name))? >= limit;
            let was_at_this_size = pod.last_resize.as_ref().is_none_or(|resize| resize.at < exit.started);
            (was_full && was_at_this_size && pod.is_live())
                .then(|| (&*container.name, kill_of(container, container.current(), exit.at, self.vpa)))
        });
        likely.collect()
    }

    /// The settings for one container. Its share of the pod minimum depends on how many others are sized.
    pub fn settings(&self, container: &str, record: &Record) -> Settings {
        let sized = self.containers(record).into_iter().filter(|name| !self.vpa.policy(name).is_off()).count();
        Settings { containers: sized, ..self.flags.settings_for(self.vpa, &self.tuning, container) }
    }

    /// The names of the workload's containers, in order. While it has no pods, those that were last published stay.
    pub fn containers<'s>(&'s self, record: &'s Record) -> Vec<&'s str> {
        let mut names: Vec<&str> = Vec::new();
        let mut add = |name| {
            if let Err(index) = names.binary_search(&name) {
                names.insert(index, name);
            }
        };
        self.pods.iter().flat_map(|pod| pod.long_running()).for_each(|container| add(&*container.name));
        if self.pods.is_empty() {
            let template = self.workload.iter().flat_map(|workload| &workload.template);
            template.for_each(|(name, _)| add(&**name));
            self.vpa.recommendations().iter().for_each(|entry| add(&entry.container_name));
        }
        if names.is_empty() {
            names.extend(record.containers.iter().map(|tracked| &*tracked.name));
        }
        names
    }

    /// Every pod's container of this name.
    pub fn instances<'s>(&'s self, name: &'s str) -> impl Iterator<Item = &'s Container> {
        self.pods.iter().filter(|pod| pod.is_live()).filter_map(move |pod| pod.container(name))
    }
}

fn kill_of(container: &Container, size: &Resources, at: Timestamp, vpa: &Vpa) -> Kill {
    let bytes = |amount| Resource::Memory.whole(amount);
    let pair = |resources: &Resources| {
        Some((bytes(resources.request(Resource::Memory)), bytes(resources.limit(Resource::Memory)?)))
    };
    let cause = match pair(size) {
        None => Cause::Node { usage: 0 },
        Some((_, limit)) if vpa.policy(&container.name).requests_only() => Cause::FixedLimit { limit },
        Some(then) => Cause::Limit { limit: then.1, ratio: pair(container.original()).unwrap_or(then) },
    };
    Kill { at: at.as_second(), request: bytes(size.request(Resource::Memory)), cause }
}
