//! The rules that keep a container from being made too small.
//!
//! Each rule gives a [`Floor`]. New pods, resizes and the check before an eviction all use the same floors.

use std::borrow::Cow;
use std::time::Duration;

use podfit_api::duration::{elapsed, readable};
use podfit_api::slim::{Container, Heap, Pod, Qos};
use podfit_api::vpa::condition;
use podfit_api::{Amount, Resource, Resources};

use super::purpose::{Purpose, Turn};
use super::result::{Cap, Size};
use super::sizer::Sizer;
use super::slot::Slot;
use crate::trial::Record;

/// How long a memory limit stays as it is after the kubelet failed to lower it.
const PAGE_CACHE_WAIT: Duration = Duration::from_secs(6 * 3600);

/// The least that one resource of a container may have, by one rule.
pub(crate) struct Floor<'a> {
    pub cap: Cap,
    pub request: Option<Amount>,
    pub limit: Option<Amount>,
    pub rule: Cow<'a, str>,
}

/// The container for which floors are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    /// One that is about to be created.
    New,
    /// One that runs, with its memory use if there is a fresh sample.
    Running { usage: Option<Amount>, turn: Turn },
}

impl<'a> Floor<'a> {
    fn on_limit(cap: Cap, limit: Amount, rule: impl Into<Cow<'a, str>>) -> Self {
        Self { cap, request: None, limit: Some(limit), rule: rule.into() }
    }

    fn on_both(cap: Cap, size: &Resources, resource: Resource, rule: impl Into<Cow<'a, str>>) -> Self {
        Self { cap, request: size.requests[resource], limit: size.limit(resource), rule: rule.into() }
    }

    /// Whether a size is below this floor.
    pub fn is_above(&self, size: &Resources, resource: Resource) -> bool {
        let is_less = |own: Option<Amount>, floor| own.zip(floor).is_some_and(|(own, floor)| own < floor);
        is_less(size.limit(resource), self.limit) || is_less(size.requests[resource], self.request)
    }
}

impl Sizer<'_> {
    /// All floors of one resource of a container. Of two that are equally high, the earlier one is named as the reason.
    pub(crate) fn floors(
        &self,
        pod: &Pod,
        container: &Container,
        resource: Resource,
        subject: Subject,
    ) -> Vec<Floor<'_>> {
        let record = self.record(pod, container);
        let had = match subject {
            Subject::New => self.ranges.with_defaults(record.template),
            Subject::Running { .. } => *container.current(),
        };
        let mut floors = self.lasting_floors(&record, container, resource);
        if pod.runs_to_completion() && matches!(subject, Subject::Running { .. }) {
            floors.push(Floor::on_both(Cap::RunningJob, &had, resource, "a running Job's pod is never shrunk"));
        }
        if resource == Resource::Memory
            && let Some(killed) = self.killed_with(&container.name)
        {
            let rule = format!("it was OOM-killed with {} in the last day", killed.readable(resource));
            floors.push(Floor::on_both(Cap::RecentOomKill, &killed, resource, rule));
        }
        let Some(limit) = had.limit(resource) else { return floors };
        // With an observation period, the user has said how much history is enough.
        if self.vpa.holds(condition::LOW_CONFIDENCE).is_some() && self.tuning.observe_for.is_none() {
            let rule = format!(
                "no {resource} limit is lowered on under a day of history, unless podfit.io/observe-for is set"
            );
            floors.push(Floor::on_limit(Cap::LowConfidence, limit, rule));
        }
        let memory_use = match subject {
            Subject::Running { usage, .. } if resource == Resource::Memory => Some(usage),
            _ => None,
        };
        floors.extend(memory_use.and_then(|_| self.page_cache_floor(pod, limit)));
        floors.extend(self.trial_floor(pod, &record, resource, limit, subject));
        floors.extend(memory_use.map(|usage| memory_use_floor(limit, usage)));
        floors
    }

    /// The floors that do not depend on what a pod has now. A running pod that is below one of them is due for a change.
    pub(crate) fn lasting_floors(&self, record: &Record, container: &Container, resource: Resource) -> Vec<Floor<'_>> {
        let mut floors = Vec::new();
        for failure in record.failures.iter().filter(|failure| failure.resource == resource) {
            let rule = format!("{}; it keeps {} until its image or template changes", failure.cause(), failure.floor());
            floors.push(Floor::on_both(Cap::RolledBack, &failure.back_to, resource, rule));
        }
        if let Some(raised) = record.raised.filter(|raised| self.now < raised.until && self.known.is_managed(self.now))
        {
            let rule = "its template was raised, and is a floor until the new pods have a day of history";
            floors.push(Floor::on_both(Cap::RaisedTemplate, &raised.size, resource, rule));
        }
        let Some(template) = self.ranges.with_defaults(record.template).limit(resource) else { return floors };
        if resource == Resource::Memory
            && let Some(heap) = container.heap.as_deref()
        {
            floors.extend(self.heap_floor(
                *heap,
                template.max(record.works.limit(resource).unwrap_or_default()),
                template,
            ));
        }
        let keeps_limits =
            if self.tuning.sets_keep_limits { self.tuning.keep_limits } else { self.settings.keep_limits };
        if keeps_limits {
            floors.push(Floor::on_limit(Cap::KeepLimits, template, "keep-limits is set"));
        } else if self.vpa.policy(&container.name).requests_only() {
            floors.push(Floor::on_limit(Cap::KeepLimits, template, "controlledValues is RequestsOnly"));
        }
        floors
    }

    /// `highest` is the limit that the container is known to work with, or its template's if that is more.
    fn heap_floor(&self, heap: Heap, highest: Amount, template: Amount) -> Option<Floor<'_>> {
        let allow = "set podfit.io/shrink-heap to lower the limit anyway";
        let (limit, rule) = match heap {
            Heap::Fixed(setting, size) => {
                let rule =
                    format!("{setting} declares a heap of {}, which needs room", Resource::Memory.readable(size));
                (setting.limit_for(size).min(highest), rule)
            }
            Heap::FollowsLimit(_) | Heap::Unknown(_) if self.tuning.shrink_heap => return None,
            Heap::FollowsLimit(setting) => (highest, format!("its heap follows the limit, through {setting}; {allow}")),
            Heap::Unknown(setting) => (template, format!("podfit cannot read the size in {setting}; {allow}")),
        };
        Some(Floor::on_limit(Cap::DeclaredHeap, limit, rule))
    }

    /// A limit falls by at most half at a step, and below the limits that have passed only in the one pod that tries them.
    fn trial_floor(
        &self,
        pod: &Pod,
        record: &Record,
        resource: Resource,
        limit: Amount,
        subject: Subject,
    ) -> Option<Floor<'_>> {
        let period = self.known.trial_period();
        if period.is_zero() || !self.known.is_managed(self.now) {
            return None;
        }
        let half = |limit: Amount| resource.ceil(limit.scale_up(1, 2));
        let works = record.works.limit(resource).unwrap_or(limit);
        let passed = record.passed().limit(resource).unwrap_or(limit);
        if record.is_troubled(period, self.now) {
            let least = if matches!(subject, Subject::New) { works } else { limit };
            let rule = "no limit is lowered while pods of the workload restart or are not Ready";
            return Some(Floor::on_limit(Cap::Unhealthy, least, rule));
        }
        // A start often needs more than the work that follows it.
        if matches!(subject, Subject::Running { .. }) && pod.ready_since().is_none() {
            return Some(Floor::on_limit(Cap::OnTrial, limit, "no limit is lowered until the pod is Ready"));
        }
        let is_tried_by_eviction = || self.known.trials().any(|(_, trial)| trial.by_eviction && trial.pod.is_some());
        let least = match subject {
            Subject::New if is_tried_by_eviction() => half(works).max(passed),
            Subject::New => half(works),
            Subject::Running { turn: Turn::Leads, .. } => half(limit).max(half(passed)).min(limit),
            Subject::Running { turn: Turn::Follows, .. } => half(limit).max(passed).min(limit),
        };
        let rule = self.trial_rule.get_or_init(|| {
            format!("a limit falls by at most half at a step, and one pod tries each step for {}", readable(period))
        });
        Some(Floor::on_limit(Cap::OnTrial, least, rule))
    }

    fn page_cache_floor(&self, pod: &Pod, limit: Amount) -> Option<Floor<'_>> {
        let refused_at = pod.last_resize.as_ref()?.memory_refused_at?;
        let rule = "the kubelet refused a lower limit, since it counts the page cache as used";
        (elapsed(refused_at, self.now) < PAGE_CACHE_WAIT).then(|| Floor::on_limit(Cap::PageCache, limit, rule))
    }

    /// Raises a slot to its floors, and notes the highest.
    pub(super) fn apply_floors(&self, slot: &mut Slot, pod: &Pod, purpose: Purpose<'_>, turn: Turn, size: &mut Size) {
        let (container, resource) = (&pod.containers[slot.index], slot.resource);
        let is_boosted = resource == Resource::Cpu && container.before_boost.is_some();
        let subject = match purpose {
            Purpose::Resize(in_place) if !is_boosted => {
                let usage = if in_place.keep_memory_limits { None } else { (in_place.usage)(container) };
                Subject::Running { usage, turn }
            }
            _ => Subject::New,
        };
        let mut floors = self.floors(pod, container, resource, subject);
        floors.retain(|floor| {
            // A replacement is foreseen without this floor, since the killed pod may be gone by the time it is admitted.
            floor.cap != Cap::RecentOomKill
                || (!matches!(purpose, Purpose::Replace) && floor.request <= Some(slot.most))
        });
        if floors.is_empty() {
            return;
        }
        floors.sort_by_key(|floor| std::cmp::Reverse(floor.limit));

        // A new pod goes by its template's class, which an earlier sizing may have changed.
        let is_guaranteed = match purpose {
            Purpose::Resize(_) => pod.qos(),
            Purpose::Admit | Purpose::Replace => {
                pod.qos_with(|i| self.ranges.with_defaults(*pod.containers[i].original()))
            }
        } == Qos::Guaranteed;
        for floor in floors {
            let mut request = floor.request;
            if is_guaranteed {
                let raises_running_limit =
                    matches!(subject, Subject::Running { .. }) && floor.is_above(container.current(), resource);
                let keeps_class = slot.limit == Some(slot.request) && floor.cap != Cap::KeepLimits;
                if keeps_class || raises_running_limit {
                    request = request.max(floor.limit);
                }
            }
            let request = request
                .filter(|request| floor.cap == Cap::RecentOomKill || self.may_hold(container, resource, *request));
            if is_guaranteed && let Some(request) = request {
                // `maxAllowed` would otherwise change the pod's class.
                slot.most = slot.most.max(request.min(slot.limit_ceiling));
            }
            let raised_limit = floor.limit.is_some_and(|limit| slot.hold_limit(limit));
            let raised_request = request.is_some_and(|request| slot.hold_request(request));
            if raised_limit || raised_request {
                size.note(slot.index, resource, floor.cap, floor.rule.into());
            }
        }
    }

    /// Whether a request may be held this high. Upstream's updater would evict such a pod again and again.
    fn may_hold(&self, container: &Container, resource: Resource, request: Amount) -> bool {
        let upper_bound =
            self.vpa.recommendation(&container.name).and_then(|figures| figures.upper_bound.get(resource));
        self.known.is_managed(self.now) || !self.mode().evicts() || upper_bound.is_none_or(|upper| request <= upper)
    }
}

fn memory_use_floor(limit: Amount, usage: Option<Amount>) -> Floor<'static> {
    match usage {
        Some(usage) => {
            let headroom = Resource::Memory.ceil(usage.scale_up(115, 100));
            Floor::on_limit(Cap::LiveUsage, headroom.min(limit), "a limit stays 15% above live usage")
        }
        None => Floor::on_limit(Cap::NoFreshUsage, limit, "a memory limit is lowered only on a fresh usage sample"),
    }
}
