//! From a recommendation to resources that the cluster accepts.
//!
//! Each resource is sized by itself. Every sized container gets a [`Slot`]: a request, the limit that follows from it, and
//! the bounds on both. Rules about one container narrow its slot; rules about the whole pod scale all slots together.
//! Last, the result is checked against the API server's own rules, and a resource that would be refused is left as it came.

mod bounds;
mod nodes;
mod quota;
mod ranges;
mod slot;
mod totals;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::annotations::{Baselines, Tuning};
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, OomKill, Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_api::{Amount, Resource, Resources};
use podfit_world::{NamespaceIndex, World};
pub use ranges::policy_conflicts;

pub(crate) use self::nodes::Claims;
use self::quota::Quotas;
use self::ranges::Ranges;
use crate::Settings;

/// For this long after an OOM kill, no container of that name in the workload gets less memory than the killed one had,
/// whatever the recommendation says. The recommender's own floor then takes over.
const KILL_MEMORY: Duration = Duration::from_secs(24 * 3600);

/// Why a pod is being sized.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// It is being created.
    Admit,
    /// To foresee what its replacement would get, once any start-up boost has ended.
    Replace,
    /// It is to be resized where it runs.
    Resize(InPlace<'a>),
}

#[derive(Clone, Copy)]
pub struct InPlace<'a> {
    /// A container's memory use, if there is a fresh sample.
    pub usage: &'a dyn Fn(&Container) -> Option<Amount>,
    /// Whether this resource of a container may change.
    pub moves: &'a dyn Fn(&Container, Resource) -> bool,
    /// Whether to lower no memory limit at all.
    pub keep_memory_limits: bool,
}

/// A pod's new size.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Size {
    /// By place in [`Pod::containers`].
    pub resources: Vec<Resources>,
    /// The containers, by place, and the resources that were sized. The rest are as they came.
    pub sized: Vec<(usize, Resource)>,
    /// The containers whose CPU has a start-up boost.
    pub boosted: Vec<usize>,
    /// Every step that moved a figure away from the target.
    pub notes: Vec<Note>,
    /// Why the API server would refuse this size, if it would.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub container: usize,
    pub resource: Resource,
    pub cap: Cap,
    /// The rule and its figure, such as "a LimitRange allows a container at most 1Gi".
    pub rule: String,
}

/// What moved a figure. The names are the reasons of the `Capped` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cap {
    PolicyOutsideLimitRange,
    Quota,
    NodeSize,
    LimitRangeMax,
    LimitRangeMin,
    PodLimitRange,
    PodResources,
    Inadmissible,
    ContainerLimit,
    LimitAnnotation,
    QosClass,
    MinAllowed,
    MaxAllowed,
    RecentOomKill,
    LowConfidence,
    LiveUsage,
    NoFreshUsage,
}

impl Size {
    /// What a note comes to, in words: "app: memory is 1280Mi/1280Mi for a target of 2560Mi, because …".
    pub fn explain(&self, note: &Note, pod: &Pod, vpa: &Vpa) -> String {
        let Note { container, resource, rule, .. } = note;
        let name = &pod.containers[*container].name;
        let target = vpa.recommendation(name).and_then(|recommendation| recommendation.target.get(*resource));
        let target = target.map(|target| format!(" for a target of {}", resource.readable(target))).unwrap_or_default();
        format!("{name} gets {resource} {}{target}, because {rule}", self.resources[*container].readable(*resource))
    }
}

/// Sizes the pods of one VPA. Making one reads the workload and its namespace; sizing a pod is then cheap.
pub struct Sizer<'a> {
    pub(crate) world: &'a World,
    pub(crate) space: &'a NamespaceIndex,
    pub(crate) vpa: &'a Vpa,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Timestamp,
    pub(crate) target: Owner,
    pub(crate) tuning: Tuning,
    pub(crate) baselines: Baselines,
    /// All the target's pods.
    pub(crate) pods: Vec<&'a Arc<Pod>>,
    kills: Vec<(&'a str, &'a OomKill)>,
    ranges: Ranges,
    quotas: Quotas<'a>,
}

impl<'a> Sizer<'a> {
    pub fn new(world: &'a World, vpa: &'a Vpa, settings: &'a Settings, now: Timestamp) -> Self {
        let (space, target) = (world.space(vpa.ns()), Owner::from(&vpa.spec.target_ref));
        let pods = space.pods_of(&target);
        let containers = pods.iter().flat_map(|pod| pod.long_running());
        let kills = containers.filter_map(|container| Some((&*container.name, recent_kill(container, now)?))).collect();
        let baselines = vpa.metadata.annotations.as_ref().map(Baselines::read).unwrap_or_default();
        let (ranges, quotas) = (Ranges::of(space), Quotas::of(space, &target, &pods));
        Self { world, space, vpa, settings, now, target, tuning: vpa.tuning(), baselines, pods, kills, ranges, quotas }
    }

    /// The update mode, as far as the feature gates allow it.
    pub fn mode(&self) -> UpdateMode {
        match self.vpa.mode() {
            UpdateMode::InPlace if !self.settings.gates.in_place => UpdateMode::Initial,
            UpdateMode::InPlaceOrRecreate if !self.settings.gates.in_place_or_recreate => UpdateMode::Recreate,
            mode => mode,
        }
    }

    /// When `podfit.io/observe-for` ends, if that is still to come. It counts from the first recommendation.
    pub fn observing_until(&self) -> Option<Timestamp> {
        let period = self.tuning.observe_for.filter(|period| !period.is_zero())?;
        let provided = self.vpa.holds(condition::RECOMMENDATION_PROVIDED).and_then(|c| c.last_transition_time.as_ref());
        let since = provided.or(self.vpa.metadata.creation_timestamp.as_ref()).map_or(self.now, |time| time.0);
        Some(after(since, period)).filter(|until| *until > self.now)
    }

    /// Whether pods get the recommendation at all.
    pub fn applies(&self) -> bool {
        self.mode() != UpdateMode::Off && self.tuning.errors.is_empty() && self.observing_until().is_none()
    }

    /// Whether there is too little history to lower a memory limit. An observation period is the user's own word on that.
    pub(crate) fn doubts_history(&self) -> bool {
        self.vpa.holds(condition::LOW_CONFIDENCE).is_some() && self.tuning.observe_for.is_none()
    }

    /// The most memory with which a container of this name was lately killed, in any of the workload's pods.
    pub(crate) fn killed_with(&self, container: &str) -> Option<Resources> {
        let kills = self.kills.iter().filter(|(name, _)| *name == container);
        kills.map(|(_, kill)| kill.resources).reduce(|most, resources| most.max_each(&resources))
    }

    pub fn size(&self, pod: &Pod, purpose: Purpose<'_>) -> Size {
        let start = pod.containers.iter().map(|container| match purpose {
            Purpose::Replace => self.ranges.with_defaults(*container.original()),
            Purpose::Admit | Purpose::Resize(_) => self.ranges.with_defaults(container.spec),
        });
        let start: Vec<_> = start.collect();
        let mut size = Size { resources: start.clone(), ..Size::default() };
        for resource in Resource::ALL {
            let mut slots = self.slots(pod, resource, purpose, &mut size);
            self.fit_totals(pod, resource, purpose, &mut slots, &mut size);
            size.sized.extend(slots.iter().map(|slot| (slot.index, resource)));
        }
        if matches!(purpose, Purpose::Resize(_)) {
            self.keep_burstable(pod, &mut size);
        }
        self.guard(pod, purpose, &start, &mut size);
        size
    }

    /// Puts back whatever would make the API server refuse a pod that it accepts as it came.
    fn guard(&self, pod: &Pod, purpose: Purpose<'_>, start: &[Resources], size: &mut Size) {
        let refusal = |resources: &[Resources], resource| {
            let by_quota = || self.quotas.refusal(pod, purpose, resources, resource);
            self.ranges.refusal(pod, resources, resource).or_else(by_quota)
        };
        // One resource can change the pod's class and with it the quotas that cover the other, so a second round puts
        // back both.
        for both in [false, true] {
            for resource in Resource::ALL {
                let Some(cause) = refusal(&size.resources, resource) else { continue };
                let policy_wins =
                    size.notes.iter().any(|n| n.resource == resource && n.cap == Cap::PolicyOutsideLimitRange);
                if policy_wins || refusal(start, resource).is_some() {
                    size.refusal = Some(cause);
                    continue;
                }
                for undone in Resource::ALL.into_iter().filter(|other| both || *other == resource) {
                    size.undo(undone, start, &cause);
                }
            }
        }
    }
}

impl Size {
    fn undo(&mut self, resource: Resource, start: &[Resources], cause: &str) {
        self.resources.iter_mut().zip(start).for_each(|(resources, start)| resources.take(resource, start));
        self.notes.retain(|note| note.resource != resource || note.cap == Cap::Inadmissible);
        self.boosted.retain(|_| resource != Resource::Cpu);
        for (container, _) in self.sized.extract_if(.., |(_, sized)| *sized == resource) {
            self.notes.push(Note {
                container,
                resource,
                cap: Cap::Inadmissible,
                rule: format!("at that size {cause}"),
            });
        }
    }

    fn note(&mut self, container: usize, resource: Resource, cap: Cap, rule: String) {
        if !self.notes.iter().any(|note| (note.container, note.resource, note.cap) == (container, resource, cap)) {
            self.notes.push(Note { container, resource, cap, rule });
        }
    }
}

/// The container's last OOM kill, if it still bears on its size.
pub(crate) fn recent_kill(container: &Container, now: Timestamp) -> Option<&OomKill> {
    container.oom_kill.as_deref().filter(|kill| elapsed(kill.at, now) < KILL_MEMORY)
}

/// The lowest memory limit that is safe over this much live use: 15% above it.
pub(crate) fn headroom(usage: Amount) -> Amount {
    Resource::Memory.ceil(usage.scale_up(115, 100))
}
