//! The view of one VPA from which its pods are sized.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::annotations::{Baselines, Tuning};
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, OomKill, Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_world::{NamespaceIndex, World};

use super::purpose::{Purpose, Turn};
use super::quota::Quotas;
use super::ranges::Ranges;
use super::result::{Cap, Size};
use super::slot::Slot;
use crate::settings::Settings;
use crate::trial::{KnownSizes, Record};

/// For this long after an OOM kill, no container of that name in the workload gets less memory than the killed one had,
/// whatever the recommendation says. The recommender's own floor then takes over.
const KILL_MEMORY: Duration = Duration::from_secs(24 * 3600);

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
    pub(crate) known: KnownSizes,
    /// All the target's pods.
    pub(crate) pods: Vec<&'a Arc<Pod>>,
    /// By container name: the most memory with which any of them was lately killed.
    killed_with: HashMap<&'a str, Resources>,
    pub(super) ranges: Ranges,
    pub(super) quotas: Quotas<'a>,
    /// The words of the floor that nearly every limit has. They are put together once for all pods.
    pub(super) trial_rule: OnceCell<String>,
}

impl<'a> Sizer<'a> {
    pub fn new(world: &'a World, vpa: &'a Vpa, settings: &'a Settings, now: Timestamp) -> Self {
        Self::knowing(KnownSizes::read(vpa), world, vpa, settings, now)
    }

    /// For the updater, which knows more than it has stored on the VPA yet.
    pub(crate) fn knowing(
        known: KnownSizes,
        world: &'a World,
        vpa: &'a Vpa,
        settings: &'a Settings,
        now: Timestamp,
    ) -> Self {
        let space = world.space(vpa.ns());
        let target = Owner::from(&vpa.spec.target_ref);
        let pods = space.pods_of(&target);
        let mut killed_with = HashMap::<_, Resources>::new();
        for container in pods.iter().flat_map(|pod| pod.long_running()) {
            if let Some(kill) = recent_kill(container, now) {
                let most = killed_with.entry(&*container.name).or_default();
                *most = most.max_each(&kill.resources);
            }
        }
        Self {
            world,
            space,
            vpa,
            settings,
            now,
            tuning: vpa.tuning(),
            baselines: vpa.metadata.annotations.as_ref().map(Baselines::read).unwrap_or_default(),
            known,
            killed_with,
            ranges: Ranges::of(space),
            quotas: Quotas::of(space, &target, &pods),
            trial_rule: OnceCell::new(),
            target,
            pods,
        }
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

    /// Whether pods are to have their template's resources again.
    pub fn restores(&self) -> bool {
        self.tuning.restore || self.settings.restore
    }

    /// Whether pods get the recommendation at all.
    pub fn applies(&self) -> bool {
        self.mode() != UpdateMode::Off
            && !self.restores()
            && self.tuning.errors.is_empty()
            && self.observing_until().is_none()
    }

    /// The most memory with which a container of this name was lately killed, in any of the workload's pods.
    pub(crate) fn killed_with(&self, container: &str) -> Option<Resources> {
        self.killed_with.get(container).copied()
    }

    /// What a container had before any VPA sized it. For a pod that upstream sized, only its controller still knows.
    pub(crate) fn template(&self, pod: &Pod, container: &Container) -> Resources {
        if pod.sized_elsewhere
            && let Some(controller) = pod.meta.owner.as_ref().and_then(|owner| self.space.workload(owner))
            && let Some((_, declared)) = controller.template.iter().find(|(name, _)| *name == container.name)
        {
            // The API server fills in a missing request from the limit, in pods but not in templates.
            let requests = ByResource::from_fn(|resource| declared.requests[resource].or(declared.limits[resource]));
            return self.ranges.with_defaults(Resources { requests, ..*declared });
        }
        *container.original()
    }

    /// The value of the annotation that records what a pod's containers first asked for.
    pub(crate) fn originals(&self, pod: &Pod) -> String {
        let by_name: BTreeMap<_, _> = pod.long_running().map(|it| (&it.name, self.template(pod, it))).collect();
        serde_json::to_string(&by_name).unwrap_or_default()
    }

    /// What is known about the sizes of this revision of the container.
    pub(crate) fn record(&self, pod: &Pod, container: &Container) -> Cow<'_, Record> {
        self.known.record(container, self.template(pod, container), self.now)
    }

    /// What the recommendation alone would give a container.
    pub(crate) fn wanted(&self, container: &Container, template: Resources) -> Resources {
        let mut wanted = [Resources::default()];
        for resource in Resource::ALL {
            if let Some(target) = self.target_of(&container.name, resource) {
                let baseline = self.baselines.get(&container.name, resource).unwrap_or_default();
                Slot::new(0, resource, template).at(resource.ceil(target.max(baseline))).write(&mut wanted);
            }
        }
        wanted[0]
    }

    /// The limit that has the template's ratio to the container's present request.
    pub(crate) fn limit_in_ratio(&self, pod: &Pod, container: &Container, resource: Resource) -> Amount {
        let template = self.ranges.with_defaults(self.template(pod, container));
        Slot::new(0, resource, template).limit_for(container.current().request(resource))
    }

    /// The highest limit that the namespace's LimitRanges allow a container.
    pub(crate) fn highest_limit(&self, resource: Resource) -> Option<Amount> {
        self.ranges.container[resource].max.into_iter().chain(self.ranges.pod[resource].max).min()
    }

    /// Why the API server would refuse the pod with these resources, if it would.
    pub(crate) fn refusal(
        &self,
        pod: &Pod,
        purpose: Purpose<'_>,
        resources: &[Resources],
        resource: Resource,
    ) -> Option<String> {
        self.ranges.refusal(pod, resources, resource).or_else(|| self.quotas.refusal(pod, purpose, resources, resource))
    }

    /// The quota that has no room for this replacement, once other replacements have taken `claimed`.
    pub(crate) fn contested_quota(&self, pod: &Pod, resources: &[Resources], claimed: &Resources) -> Option<&'a str> {
        self.quotas.contested(pod, resources, claimed)
    }

    pub fn size(&self, pod: &Pod, purpose: Purpose<'_>) -> Size {
        self.size_in_turn(pod, purpose, Turn::Follows)
    }

    pub(crate) fn size_in_turn(&self, pod: &Pod, purpose: Purpose<'_>, turn: Turn) -> Size {
        let start = pod.containers.iter().map(|container| match purpose {
            Purpose::Replace => self.ranges.with_defaults(*container.original()),
            Purpose::Admit | Purpose::Resize(_) => self.ranges.with_defaults(container.spec),
        });
        let start: Vec<_> = start.collect();
        let mut size = Size { resources: start.clone(), ..Size::default() };
        for resource in Resource::ALL {
            let mut slots = self.slots(pod, resource, purpose, turn, &mut size);
            self.fit_totals(pod, resource, purpose, &mut slots, &mut size);
            size.sized.extend(slots.iter().map(|slot| (slot.index, resource)));
        }
        if matches!(purpose, Purpose::Resize(_)) {
            self.keep_burstable(pod, &mut size);
        }
        self.keep_admissible(pod, purpose, &start, &mut size);
        if !matches!(purpose, Purpose::Admit) {
            self.note_injected(pod, &mut size);
        }
        size
    }

    fn note_injected(&self, pod: &Pod, size: &mut Size) {
        for (index, container) in pod.containers.iter().enumerate().filter(|(_, container)| container.injected) {
            for resource in Resource::ALL.into_iter().filter(|r| self.target_of(&container.name, *r).is_some()) {
                size.note(index, resource, Cap::NotSized, "it was added to the pod after the webhook ran".into());
            }
        }
    }

    /// Puts back whatever would make the API server refuse a pod that it accepts as it came.
    fn keep_admissible(&self, pod: &Pod, purpose: Purpose<'_>, start: &[Resources], size: &mut Size) {
        // One resource can change the pod's class and with it the quotas that cover the other, so a second round puts
        // back both.
        for both in [false, true] {
            for resource in Resource::ALL {
                let Some(cause) = self.refusal(pod, purpose, &size.resources, resource) else { continue };
                let policy_wins =
                    size.notes.iter().any(|n| n.resource == resource && n.cap == Cap::PolicyOutsideLimitRange);
                if policy_wins || self.refusal(pod, purpose, start, resource).is_some() {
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

/// The container's last OOM kill, if it still bears on its size.
pub(crate) fn recent_kill(container: &Container, now: Timestamp) -> Option<&OomKill> {
    container.oom_kill.as_deref().filter(|kill| elapsed(kill.at, now) < KILL_MEMORY)
}
