//! Saying what the updater does and does not do: log lines, events and counts.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_sizing::plan::{Outcome, Plan, Reason, Step};
use podfit_sizing::trial::Finding;
use podfit_sizing::updater::Failure;
use podfit_world::VpaKey;

use crate::context::Context;
use crate::metrics::Census;

/// What one VPA's last plan said, so that only what is new is told.
#[derive(Default)]
pub struct Report {
    /// A hash for each pod that is held, with the reason; in a dry run, also for each that would be changed.
    told: HashSet<u64>,
    pub census: Census,
}

impl Report {
    pub fn update(&mut self, context: &Context, vpa: &Vpa, plan: &Plan) {
        let count = |test: fn(&Step) -> bool| plan.steps.iter().filter(|(_, step)| test(step)).count();
        self.census.mode = Some(vpa.mode());
        self.census.pods = plan.steps.len();
        self.census.evictable = count(|step| matches!(step, Step::Evict { .. }));
        self.census.resizable = count(|step| matches!(step, Step::Resize { .. }));
        let holds = plan.steps.iter().filter_map(|(_, step)| Some(step.hold()?.reason));
        let earlier_holds = std::mem::replace(&mut self.census.held, holds.collect());
        let earlier = std::mem::take(&mut self.told);
        for (pod, step) in &plan.steps {
            let mut is_new = |what: &str| {
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&pod.meta.uid, what));
                self.told.insert(hash);
                !earlier.contains(&hash)
            };
            match step {
                Step::Hold(hold) if is_new(hold.reason.as_str()) => {
                    context.metrics.held(hold.reason);
                    if hold.reason == Reason::CannotResize {
                        context.metrics.skipped(&mut self.census, vpa);
                        context.events.normal(&**pod, "InPlaceResizeSkipped", &hold.message);
                    }
                }
                Step::Resize { .. } | Step::Evict { .. } if context.flags.dry_run && is_new(&step.to_string()) => {
                    context.metrics.acted(step, "dry_run");
                    tracing::info!("{}: dry run: pod {}: would {step}", VpaKey::from(vpa), pod.meta.name);
                }
                _ => {}
            }
        }
        if let Some((pod, hold)) =
            plan.hold().filter(|(_, hold)| !hold.reason.is_transient() && !earlier_holds.contains(&hold.reason))
        {
            tracing::info!(
                "{}: pod {} is held back ({}): {}",
                VpaKey::from(vpa),
                pod.meta.name,
                hold.reason,
                hold.message
            );
        }
        if !context.flags.dry_run {
            self.tell_verdicts(context, vpa, plan);
        }
    }

    fn tell_verdicts(&mut self, context: &Context, vpa: &Vpa, plan: &Plan) {
        for finding in &plan.findings {
            match finding {
                Finding::Harm { sign, message } => {
                    tracing::warn!("{}: {message}", VpaKey::from(vpa));
                    context.events.warning(vpa, "RolledBack", format!("A smaller size is taken back: {message}."));
                    context.metrics.rolled_back(&mut self.census, vpa, *sign);
                }
                Finding::NotTheSize(message) => {
                    tracing::info!("{}: {message}", VpaKey::from(vpa));
                    context.events.normal(
                        vpa,
                        "SizeNotTheCause",
                        format!("The size is not marked as failed: {message}."),
                    );
                }
            }
        }
        if let Some(Outcome::NotSized(cause)) = &plan.outcome {
            tracing::warn!("{}: {cause}; evictions back off", VpaKey::from(vpa));
            context.events.warning(vpa, "ReplacementNotSized", format!("Evictions back off, because {cause}."));
        }
    }

    /// Tells what came of a step. The events on pods, and `EvictedPod`, have upstream's reasons.
    pub fn concluded(&mut self, context: &Context, vpa: &Vpa, pod: &Pod, step: &Step, result: &Result<(), Failure>) {
        let (events, key, name) = (&context.events, VpaKey::from(vpa), &pod.meta.name);
        let (verb, done, on_pod, on_vpa, failed, message) = match step {
            Step::Evict { message, .. } => {
                ("evict", "Evicted", "EvictedByVPA", "EvictedPod", "EvictionFailed", message)
            }
            Step::Resize { message, .. } => {
                ("resize", "Resized", "InPlaceResizedByVPA", "ResizedPod", "ResizeFailed", message)
            }
            _ => {
                if let Err(Failure::Transient(cause)) = result {
                    tracing::warn!("{key}: cannot annotate pod {name}: {cause}");
                }
                return;
            }
        };
        match result {
            Ok(()) => {
                tracing::info!("{key}: {} pod {name}: {message}", done.to_lowercase());
                events.normal(pod, on_pod, format!("{done} by VPA {}: {message}.", vpa.name()));
                events.normal(vpa, on_vpa, format!("{done} pod {name}: {message}."));
            }
            Err(Failure::Outdated | Failure::Gone) => {
                return tracing::debug!("{key}: pod {name} changed before the {verb} call");
            }
            Err(
                Failure::Refused(cause) | Failure::Denied(cause) | Failure::Transient(cause) | Failure::Unknown(cause),
            ) => {
                tracing::warn!("{key}: cannot {verb} pod {name}: {cause}");
                events.warning(vpa, failed, format!("Cannot {verb} pod {name}: {cause}"));
            }
        }
        context.metrics.concluded(&mut self.census, vpa, step, result);
    }
}
