//! Resizing a pod where it runs, and what follows when that cannot be done.

use std::cmp::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed, readable};
use podfit_api::slim::{Container, Phase, Pod, RefusedResize, ResizeState, Role};
use podfit_api::{ByResource, Resource, Resources, annotations};
use podfit_world::occupied;
use serde_json::json;

use super::budget::Disruption;
use super::due::{By, Due};
use super::step::changes;
use super::{Case, Cause, Hold, Marks, Planner, Reason, Step};
use crate::admission::originals;
use crate::size::{Cap, InPlace, Purpose, Size, recent_kill};

/// How long a node may lack room for a resize, and how long the kubelet may take over one, before the pod is evicted.
const DEFERRED_PATIENCE: Duration = Duration::from_secs(5 * 60);
const PROGRESS_PATIENCE: Duration = Duration::from_secs(3600);
/// After this long a refused resize is tried again, since a quota or a policy may have changed.
const REFUSAL_MEMORY: Duration = Duration::from_secs(6 * 3600);
/// After so many refusals, each within an hour of the last, the pod gets a rest before any other size is tried.
const REFUSALS_TO_REST: u32 = 3;
const REFUSALS_APART: Duration = Duration::from_secs(3600);
const REST: Duration = Duration::from_secs(10 * 60);

/// How much of a pod's change a resize makes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// All but the lowering of memory limits.
    KeepMemoryLimits,
    /// Only the memory of containers that were OOM-killed.
    Cure,
}

/// Why a pod can never be resized, if it cannot.
pub(crate) fn fixed_size(pod: &Pod) -> Option<&'static str> {
    match &*pod.traits {
        traits if traits.mirror => Some("it is a static pod"),
        traits if traits.windows => Some("it is a Windows pod"),
        traits if traits.resources != Resources::default() => Some("it has pod-level resources"),
        _ => None,
    }
}

/// The annotation that keeps a resize from being tried again, after the API server or the kubelet turned it down.
pub fn refusal_mark(pod: &Pod, asked: &[Resources], cause: &str, now: Timestamp) -> (String, Option<String>) {
    let last = pod.refused.as_ref().filter(|last| elapsed(last.at, now) < REFUSALS_APART);
    let earlier = last.map_or(0, |last| last.earlier.saturating_add(1));
    let refused =
        RefusedResize { at: now, asked: totals(pod, asked), cause: cause.chars().take(300).collect(), earlier };
    (annotations::REFUSED_RESIZE.into(), Some(json!(refused).to_string()))
}

fn totals(pod: &Pod, resources: &[Resources]) -> Resources {
    let requests = ByResource::from_fn(|resource| Some(pod.request_with(resource, |index| resources[index])));
    Resources { requests, ..Resources::default() }
}

pub(super) fn specs(pod: &Pod) -> Vec<Resources> {
    pod.containers.iter().map(|container| container.spec).collect()
}

/// The mark that keeps the ratio of limit to request from drifting, unless the pod has it.
pub(super) fn record_originals(pod: &Pod) -> Marks {
    let lacking = pod.long_running().any(|container| container.recorded_original.is_none());
    lacking.then(|| (annotations::ORIGINAL_RESOURCES.into(), Some(originals(pod)))).into_iter().collect()
}

/// Whether the kubelet has yet to make what the spec asks for.
pub(super) fn is_resizing(pod: &Pod) -> bool {
    pod.resize.is_some() || pod.long_running().any(|container| container.actual.is_some())
}

/// Whether going from what runs to these resources restarts a container.
pub(super) fn restarts(pod: &Pod, resources: impl Fn(usize) -> Resources) -> bool {
    pod.containers.iter().enumerate().any(|(index, container)| {
        Resource::ALL.iter().any(|r| container.restarts_on[*r] && container.current().differs(*r, &resources(index)))
    })
}

impl Planner<'_> {
    /// The pod's size in place. CPU that is still boosted stays as it is.
    ///
    /// The adaptive model changes CPU many times a day. Memory that takes a restart goes along only if it is due itself.
    pub(super) fn resized(&self, pod: &Pod, extent: Extent) -> Size {
        let usage = |container: &Container| self.usage(pod, container);
        let keep_memory_limits = extent != Extent::Whole;
        let size = |moves: &dyn Fn(&Container, Resource) -> bool| {
            self.sizer.size(pod, Purpose::Resize(InPlace { usage: &usage, moves, keep_memory_limits }))
        };
        if extent == Extent::Cure {
            let killed = |container: &Container| recent_kill(container, self.facts.now).is_some();
            return size(&|container, resource| resource == Resource::Memory && killed(container));
        }
        let is_costly = |container: &Container| container.restarts_on.memory && !self.sizer.baselines.is_empty();
        let spare_restarts = pod.long_running().any(is_costly)
            && self
                .due(pod, &size(&|container, r| r == Resource::Memory && is_costly(container)), By::Resize)
                .is_none();
        size(&|container, resource| match resource {
            Resource::Cpu => container.before_boost.is_none(),
            Resource::Memory => !(spare_restarts && is_costly(container)),
        })
    }

    /// Whether a resize to this size is due.
    pub(super) fn resize_due(&self, pod: &Pod, size: &Size) -> Option<Due> {
        let is_free = || !restarts(pod, |index| size.resources[index]) && self.obstacle(pod, size).is_none();
        self.due(pod, size, By::Resize).or_else(|| self.loose_limit(pod, size).filter(|_| is_free()))
    }

    pub(super) fn resize_or_fall_back(&mut self, case: &Case<'_>, size: &Size, due: Option<&Due>) -> Step {
        let pod = case.pod;
        let wanted = due.or(case.eviction_due.as_ref());
        self.plan.wants_usage |= size.notes.iter().any(|note| note.cap == Cap::NoFreshUsage)
            && (wanted.is_some() || self.loose_limit(pod, &case.replacement).is_some());
        let superseding = is_resizing(pod).then(|| self.superseding(pod, size));
        let due = match &superseding {
            Some(None) => return self.await_kubelet(case),
            Some(Some(from_spec)) => due.or(Some(from_spec)),
            None => due,
        };
        let Some(wanted) = due.or(wanted) else { return Step::Settled };
        if pod.phase != Phase::Running && !wanted.cause.is_cure() {
            return Step::Hold(Reason::Starting.because("it is not running yet"));
        }
        if pod.long_running().any(|container| container.before_boost.is_some()) && !wanted.cause.is_cure() {
            return Step::Hold(Reason::Starting.because("its start-up boost has not ended"));
        }
        let Some(due) = due else { return memory_hold(case, size).map_or(Step::Settled, Step::Hold) };
        if let Err(hold) = self.requirements_met(pod, size) {
            return Step::Hold(hold.of(&changes(pod, &size.resources)));
        }
        let Some(obstacle) = self.obstacle(pod, size) else { return self.resize(pod, size, due) };
        match self.fall_back(case, &obstacle) {
            Ok(eviction) => eviction,
            Err(hold) => self.resize_in_part(pod, due, &hold).unwrap_or(Step::Hold(hold)),
        }
    }

    /// What can be done when the whole resize cannot, and `hold` keeps an eviction back. A cure does not wait for the
    /// eviction, and the rest only if it is coming.
    fn resize_in_part(&mut self, pod: &Pod, due: &Due, hold: &Hold) -> Option<Step> {
        let extents = [(Extent::KeepMemoryLimits, !hold.reason.is_transient()), (Extent::Cure, due.cause.is_cure())];
        let (size, due) = extents.into_iter().filter(|(_, allowed)| *allowed).find_map(|(extent, _)| {
            let size = self.resized(pod, extent);
            let due = self.due(pod, &size, By::Resize)?;
            self.obstacle(pod, &size).is_none().then_some((size, due))
        })?;
        Some(self.resize(pod, &size, &due))
    }

    /// Why a resize that is not done yet should give way to a new one: its spec would itself be due for a change.
    fn superseding(&self, pod: &Pod, size: &Size) -> Option<Due> {
        let infeasible = pod.resize.as_ref().is_some_and(|resize| resize.state == ResizeState::Infeasible);
        let due = self.due_from(pod, size, By::Resize, |container| container.spec)?;
        let hopeless = (infeasible && due.grows) || self.obstacle(pod, size).is_some();
        (!hopeless).then_some(due)
    }

    fn await_kubelet(&mut self, case: &Case<'_>) -> Step {
        let pod = case.pod;
        // A resize in progress keeps the generation at which it began, whatever the kubelet has seen since.
        let current = pod.resize.as_deref().filter(|resize| {
            let admitted = matches!(resize.state, ResizeState::InProgress | ResizeState::Failing);
            let seen = if admitted { resize.generation.max(pod.observed_generation) } else { resize.generation };
            seen.is_none_or(|generation| generation >= pod.meta.generation)
        });
        let Some(resize) = current else { return Step::InProgress };
        let (patience, state) = match resize.state {
            ResizeState::Infeasible => (Duration::ZERO, "Infeasible"),
            ResizeState::Deferred => (DEFERRED_PATIENCE, "Deferred"),
            ResizeState::InProgress | ResizeState::Failing => (PROGRESS_PATIENCE, "in progress"),
        };
        let detail = if resize.message.is_empty() { String::new() } else { format!(" ({})", resize.message) };
        if elapsed(resize.since, self.facts.now) < patience {
            self.wake_at(after(resize.since, patience));
            return match resize.state {
                ResizeState::InProgress => Step::InProgress,
                _ => Step::Hold(Reason::ResizeDeferred.because(format!("the kubelet has the resize {state}{detail}"))),
            };
        }
        let obstacle = match resize.state {
            ResizeState::Infeasible => format!("the kubelet finds the resize Infeasible{detail}"),
            _ => format!("the resize has been {state} for over {}{detail}", readable(patience)),
        };
        self.fall_back(case, &obstacle).unwrap_or_else(|hold| match resize.state {
            ResizeState::Infeasible => self.put_back(pod, &obstacle).unwrap_or(Step::Hold(hold)),
            _ => Step::Hold(hold),
        })
    }

    /// A spec that the kubelet refused still counts against quota and misleads people, so it goes back to what runs.
    fn put_back(&self, pod: &Pod, obstacle: &str) -> Option<Step> {
        let running = pod.containers.iter().map(|container| {
            let (spec, current) = (&container.spec, container.current());
            // What a resize has added cannot be removed.
            Resources {
                requests: ByResource::from_fn(|r| current.requests[r].or(spec.requests[r].map(|_| r.amount(0)))),
                limits: ByResource::from_fn(|r| current.limits[r].or(spec.limits[r])),
            }
        });
        let mut resources: Vec<_> = running.collect();
        if self.facts.kubernetes_minor < 34 {
            resources
                .iter_mut()
                .zip(&pod.containers)
                .for_each(|(new, old)| new.limits.memory = old.spec.limits.memory.max(new.limits.memory));
        }
        let was_refused = self.earlier_refusal(pod, &resources).is_some();
        let possible = resources != specs(pod) && self.forbidden(pod, &resources).is_none() && !was_refused;
        possible.then(|| Step::Resize {
            before: vec![refusal_mark(pod, &specs(pod), obstacle, self.facts.now)],
            after: Marks::new(),
            resources,
            cause: Cause::Infeasible,
            restarts: false,
            message: format!("the spec is put back to what runs, because {obstacle}"),
        })
    }

    /// Evicts in the place of a resize, where the mode allows it and the replacement would be better off.
    fn fall_back(&mut self, case: &Case<'_>, obstacle: &str) -> Result<Step, Hold> {
        match case.eviction_due.as_ref().filter(|_| self.sizer.mode().evicts()) {
            Some(due) => self.evict(case, due, Some(obstacle)),
            None => {
                let rest =
                    if self.sizer.mode().evicts() { "an eviction would not help" } else { "mode InPlace never evicts" };
                Err(Reason::CannotResize.because(format!("it cannot be resized in place, as {obstacle}; and {rest}")))
            }
        }
    }

    /// Why the pod cannot get this size in place, if it cannot.
    pub(super) fn obstacle(&self, pod: &Pod, size: &Size) -> Option<String> {
        let forbidden = self.forbidden(pod, &size.resources).map(String::from);
        forbidden.or_else(|| size.refusal.clone()).or_else(|| self.earlier_refusal(pod, &size.resources))
    }

    /// The API server's rules for a resize.
    fn forbidden(&self, pod: &Pod, resources: &[Resources]) -> Option<&'static str> {
        let minor = self.facts.kubernetes_minor;
        let lowers_memory_limit = pod.containers.iter().zip(resources).any(|(container, new)| {
            let lower = |limit| container.spec.limits.memory.is_none_or(|old| limit < old);
            !container.restarts_on.memory && new.limits.memory.is_some_and(lower)
        });
        let changes_init =
            pod.containers.iter().zip(resources).any(|(old, new)| old.role == Role::Init && old.spec != *new);
        if minor < 33 {
            Some("Kubernetes before 1.33 cannot resize pods")
        } else if let Some(cause) = fixed_size(pod) {
            Some(cause)
        } else if pod.long_running().any(|container| container.running_since.is_some() && !container.reports_resources)
        {
            Some("its node cannot resize pods")
        } else if pod.qos_with(|index| resources[index]) != pod.qos() {
            Some("the resize would change its QoS class")
        } else if changes_init {
            Some("a LimitRange's defaults would change an init container")
        } else if minor == 33 && lowers_memory_limit {
            Some("Kubernetes 1.33 lowers a memory limit only with a restart")
        } else {
            None
        }
    }

    /// Why a resize was lately turned down, if this one goes at least as far in each request that it changed, or comes
    /// during a rest.
    fn earlier_refusal(&self, pod: &Pod, resources: &[Resources]) -> Option<String> {
        let refused = pod.refused.as_ref().filter(|refused| elapsed(refused.at, self.facts.now) < REFUSAL_MEMORY)?;
        let asks = totals(pod, resources);
        let changed_no_request = Resource::ALL.iter().all(|r| refused.asked.request(*r) == occupied(pod, *r));
        let goes_as_far = |resource: Resource| {
            let (then, now) = (refused.asked.request(resource), asks.request(resource));
            match then.cmp(&occupied(pod, resource)) {
                Ordering::Greater => now >= then,
                Ordering::Less => now <= then,
                Ordering::Equal => now == then || !changed_no_request,
            }
        };
        let resting = refused.earlier >= REFUSALS_TO_REST - 1 && elapsed(refused.at, self.facts.now) < REST;
        (resting || Resource::ALL.into_iter().all(goes_as_far)).then(|| refused.cause.clone())
    }

    fn resize(&mut self, pod: &Pod, size: &Size, due: &Due) -> Step {
        let change = changes(pod, &size.resources);
        let restarts = restarts(pod, |index| size.resources[index]);
        if restarts && let Err(hold) = self.charge(pod, Disruption::Restart, due.cause) {
            return Step::Hold(hold.of(&change));
        }
        let mut before = record_originals(pod);
        if let Some(mark) = self.unverified(pod, &size.resources) {
            before.push((annotations::UNVERIFIED_RESIZE.into(), Some(json!(mark).to_string())));
        }
        let after = (!pod.marked_resized)
            .then(|| (annotations::IN_PLACE_UPDATED.into(), Some("true".into())))
            .into_iter()
            .collect();
        let message = format!("{change}, because {}", due.why);
        Step::Resize { resources: size.resources.clone(), cause: due.cause, restarts, before, after, message }
    }
}

/// Why a pod that is above its bounds keeps its memory, if that is the only thing in the way.
fn memory_hold(case: &Case<'_>, size: &Size) -> Option<Hold> {
    size.notes.iter().find_map(|note| {
        let reason = match note.cap {
            Cap::LiveUsage => Reason::MemoryInUse,
            Cap::NoFreshUsage => Reason::NoFreshUsage,
            Cap::RecentOomKill => Reason::RecentOomKill,
            Cap::LowConfidence => Reason::LowConfidence,
            _ => return None,
        };
        Some(reason.because(&note.rule).of(&changes(case.pod, &case.replacement.resources)))
    })
}
