//! Saying what the updater does and does not do: log lines, events and counts.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use podfit_api::slim::Pod;
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_cluster::metrics::Labels;
use podfit_sizing::plan::{Outcome, Plan, Reason, Step};

use crate::calls::Failure;
use crate::inbox::Key;
use crate::updater::Context;

/// What one VPA's last plan said, so that only what is new is told.
#[derive(Default)]
pub struct Report {
    /// A hash for each pod that is held, with the reason; in a dry run, also for each that would be changed.
    told: HashSet<u64>,
    pub mode: Option<UpdateMode>,
    pub pods: usize,
    /// The pods for which an eviction, and a resize, is planned.
    pub evictable: usize,
    pub resizable: usize,
    /// The reason for each pod that is held.
    pub held: Vec<Reason>,
    /// The series that name this VPA, to remove with it.
    pub series: HashSet<Labels>,
}

impl Report {
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn update(&mut self, context: &Context, vpa: &Vpa, plan: &Plan) {
        let count = |test: fn(&Step) -> bool| plan.steps.iter().filter(|(_, step)| test(step)).count();
        (self.mode, self.pods) = (Some(vpa.mode()), plan.steps.len());
        self.evictable = count(|step| matches!(step, Step::Evict { .. }));
        self.resizable = count(|step| matches!(step, Step::Resize { .. }));
        let earlier_holds =
            std::mem::replace(&mut self.held, plan.steps.iter().filter_map(|(_, s)| Some(s.hold()?.reason)).collect());
        let earlier = std::mem::take(&mut self.told);
        for (pod, step) in &plan.steps {
            let mut is_new = |what: &str| {
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&pod.meta.uid, what));
                self.told.insert(hash);
                !earlier.contains(&hash)
            };
            match step {
                Step::Hold(hold) if is_new(&hold.reason.to_string()) => {
                    context.metrics.held(hold.reason);
                    if hold.reason == Reason::CannotResize {
                        context.metrics.skipped(self, vpa);
                        context.events.normal(&**pod, "InPlaceResizeSkipped", &hold.message);
                    }
                }
                Step::Resize { .. } | Step::Evict { .. } if context.flags.dry_run && is_new(&step.to_string()) => {
                    context.metrics.acted(step, "dry_run");
                    tracing::info!("{}: dry run: pod {}: would {step}", Key::from(vpa), pod.meta.name);
                }
                _ => {}
            }
        }
        if let Some((pod, hold)) =
            plan.hold().filter(|(_, hold)| !hold.reason.is_transient() && !earlier_holds.contains(&hold.reason))
        {
            tracing::info!(
                "{}: pod {} is held back ({}): {}",
                Key::from(vpa),
                pod.meta.name,
                hold.reason,
                hold.message
            );
        }
        if let Some(Outcome::NotSized(cause)) = plan.outcome.as_ref().filter(|_| !context.flags.dry_run) {
            tracing::warn!("{}: {cause}; evictions back off", Key::from(vpa));
            context.events.warning(vpa, "ReplacementNotSized", format!("Evictions back off, because {cause}."));
        }
    }

    /// Tells what came of a step. The events on pods, and `EvictedPod`, have upstream's reasons.
    pub fn concluded(&mut self, context: &Context, vpa: &Vpa, pod: &Pod, step: &Step, result: &Result<(), Failure>) {
        let (events, key, name) = (&context.events, Key::from(vpa), &pod.meta.name);
        let (verb, done, on_pod, on_vpa, failed, message) = match step {
            Step::Evict { message, .. } => {
                ("evict", "Evicted", "EvictedByVPA", "EvictedPod", "EvictionFailed", message)
            }
            Step::Resize { message, .. } => {
                ("resize", "Resized", "InPlaceResizedByVPA", "ResizedPod", "ResizeFailed", message)
            }
            _ if result.is_ok() => return,
            _ => return tracing::warn!("{key}: cannot annotate pod {name}: {result:?}"),
        };
        match result {
            Ok(()) => {
                tracing::info!("{key}: {} pod {name}: {message}", done.to_lowercase());
                events.normal(pod, on_pod, format!("{done} by VPA {}: {message}.", vpa.name()));
                events.normal(vpa, on_vpa, format!("{done} pod {name}: {message}."));
            }
            Err(Failure::Outdated) => return tracing::debug!("{key}: pod {name} changed before the {verb} call"),
            Err(Failure::Refused(cause) | Failure::Passing(cause) | Failure::Unknown(cause)) => {
                tracing::warn!("{key}: cannot {verb} pod {name}: {cause}");
                events.warning(vpa, failed, format!("Cannot {verb} pod {name}: {cause}"));
            }
        }
        context.metrics.concluded(self, vpa, step, result);
    }
}
