//! Following a resize that the kubelet has not finished. Every state has a deadline, and then a fallback.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed, readable};
use podfit_api::slim::{LastResize, Pod, Qos, ResizeState};
use podfit_api::{ByResource, Resources};

use super::marks::{last_resize, last_resize_mark, refusal_mark, specs};
use super::planner::{Case, Planner};
use super::step::{Cause, Marks, Reason, Step};

/// A kubelet normally finishes a resize in a few seconds. One that takes longer than this is reported.
const USUAL_TIME: Duration = Duration::from_secs(15);
/// The deadline of any state, for a pod that is broken until it is resized.
const URGENT_DEADLINE: Duration = Duration::from_secs(30);

/// Where a resize stands.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// The kubelet has said nothing about the spec as it is now.
    Unanswered,
    /// The node has no room at the moment.
    Deferred,
    /// The node will never do it.
    Infeasible,
    Applying,
    /// The kubelet has failed to apply it, and keeps trying.
    Failing,
}

impl Progress {
    fn deadline(self) -> Duration {
        match self {
            Self::Infeasible => Duration::ZERO,
            Self::Unanswered | Self::Deferred => Duration::from_secs(5 * 60),
            Self::Applying | Self::Failing => Duration::from_secs(3600),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Unanswered => "unanswered",
            Self::Deferred => "Deferred",
            Self::Infeasible => "Infeasible",
            Self::Applying | Self::Failing => "in progress",
        }
    }
}

impl<'a> Planner<'a> {
    /// The state of the pod's resize, since when it has been in it, and the kubelet's message in brackets.
    fn progress(&mut self, pod: &Pod) -> (Progress, Timestamp, String) {
        // A resize in progress keeps the generation at which it began, whatever the kubelet has seen since.
        let current = pod.resize.as_deref().filter(|resize| {
            let admitted = matches!(resize.state, ResizeState::InProgress | ResizeState::Failing);
            let seen = if admitted { resize.generation.max(pod.observed_generation) } else { resize.generation };
            seen.is_none_or(|generation| generation >= pod.meta.generation)
        });
        let Some(resize) = current else {
            let since = self.unanswered.get(&pod.meta.uid).copied().unwrap_or(self.facts.now);
            self.plan.ledger.unanswered.insert(pod.meta.uid.clone(), since);
            return (Progress::Unanswered, since, String::new());
        };
        let progress = match resize.state {
            ResizeState::Deferred => Progress::Deferred,
            ResizeState::Infeasible => Progress::Infeasible,
            ResizeState::InProgress => Progress::Applying,
            ResizeState::Failing => Progress::Failing,
        };
        let detail = if resize.message.is_empty() { String::new() } else { format!(" ({})", resize.message) };
        (progress, resize.since, detail)
    }

    pub(super) fn await_kubelet(&mut self, case: &Case<'a>) -> Step {
        let (pod, now) = (case.pod, self.facts.now);
        let (progress, since, detail) = self.progress(pod);
        if progress == Progress::Failing
            && let Some(step) = self.keep_memory_limits(pod, &detail)
        {
            return step;
        }
        let is_broken = pod.ready_since().is_none()
            || pod.long_running().any(|it| it.oom_kill.as_ref().is_some_and(|kill| kill.at > since));
        let is_urgent = is_broken && case.eviction_due.as_ref().is_some_and(|due| due.cause.is_urgent());
        let deadline = if is_urgent { progress.deadline().min(URGENT_DEADLINE) } else { progress.deadline() };
        if elapsed(since, now) < deadline {
            self.plan.wake_at(after(since, deadline));
            let is_usual =
                matches!(progress, Progress::Unanswered | Progress::Applying) && elapsed(since, now) < USUAL_TIME;
            if is_usual {
                self.plan.wake_at(after(since, USUAL_TIME));
                return Step::InProgress;
            }
            return Step::Hold(match progress {
                Progress::Unanswered => {
                    Reason::ResizeUnanswered.because("the kubelet has not answered the resize; check its node")
                }
                _ => Reason::ResizeDeferred.because(format!("the kubelet has the resize {}{detail}", progress.name())),
            });
        }
        let obstacle = match progress {
            Progress::Infeasible => format!("the kubelet finds the resize Infeasible{detail}"),
            _ => format!("the resize has been {} for over {}{detail}", progress.name(), readable(deadline)),
        };
        self.fall_back(case, &obstacle).unwrap_or_else(|hold| match progress {
            Progress::Infeasible => self.put_back(pod, &obstacle).unwrap_or(Step::Hold(hold)),
            _ => Step::Hold(hold),
        })
    }

    /// From 1.34 the kubelet compares a lower memory limit with usage that includes the page cache, and then applies nothing
    /// of the resize. With the limit put back, the rest goes through.
    fn keep_memory_limits(&self, pod: &Pod, detail: &str) -> Option<Step> {
        let mut resources = specs(pod);
        for (new, container) in resources.iter_mut().zip(&pod.containers) {
            let running = container.current();
            if new.limits.memory.is_some() && new.limits.memory < running.limits.memory {
                // In a Guaranteed pod the request must stay equal to the limit.
                if pod.qos() == Qos::Guaranteed {
                    new.requests.memory = running.requests.memory;
                }
                new.limits.memory = running.limits.memory;
            }
        }
        if resources == specs(pod) || self.forbidden(pod, &resources).is_some() {
            return None;
        }
        let now = self.facts.now;
        let mark = LastResize { memory_refused_at: Some(now), ..last_resize(pod, &resources, Cause::Infeasible, now) };
        Some(Step::Resize {
            before: vec![last_resize_mark(&mark)],
            after: Marks::new(),
            resources,
            cause: Cause::Infeasible,
            restarts: false,
            message: format!("the memory limit is put back, because the kubelet cannot lower it{detail}"),
        })
    }

    /// A spec that the kubelet refused still counts against quota and misleads people, so it goes back to what runs.
    fn put_back(&self, pod: &Pod, obstacle: &str) -> Option<Step> {
        let running = pod.containers.iter().map(|container| {
            let (spec, current) = (&container.spec, container.current());
            // What a resize has added cannot be removed.
            let mut resources = Resources {
                requests: ByResource::from_fn(|r| current.requests[r].or(spec.requests[r].map(|_| r.amount(0)))),
                limits: ByResource::from_fn(|r| current.limits[r].or(spec.limits[r])),
            };
            if self.facts.kubernetes_minor < 34 {
                resources.limits.memory = resources.limits.memory.max(spec.limits.memory);
            }
            resources
        });
        let resources: Vec<_> = running.collect();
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
}
