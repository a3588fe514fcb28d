//! One autoscaler's sync: read the target and the metrics, let the engine decide, write `/scale`, and report.
//!
//! It works from an HPA spec, which is a stored HPA's or a ScaledObject's. A step that fails ends the sync with a
//! condition, and leaves the replicas as they are.

mod measure;
mod pods;
mod readers;
mod report;
mod rules;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerSpec as Spec, HorizontalPodAutoscalerStatus as Status};

pub use measure::Externals;
use measure::{Measurement, Survey, failure_reason};
pub use pods::{ready, serving};
pub use readers::Readers;
pub use report::{ABLE, ACTIVE, Report, condition};
pub use rules::rules;

use crate::engine::{self, History, Situation};
use crate::instruments::Desired;
use crate::target::Size;
use crate::worker::{Actor, Worker};

/// What one autoscaler keeps between syncs.
pub struct Autoscaler<'a> {
    worker: &'a Worker,
    actor: &'a Actor,
    /// The status after the last sync.
    pub status: Status,
    history: Option<History>,
    last_sync: Timestamp,
    /// Whether the cache may not show the last rescale yet.
    pub just_rescaled: bool,
    desired: Desired,
}

/// What one sync is asked to do.
pub struct Request<'a, E> {
    /// The target, range, metrics and behaviour.
    pub spec: &'a Spec,
    /// Where external metrics come from.
    pub externals: &'a E,
    /// The names of other HPAs that have the same target.
    pub competitors: &'a [&'a str],
}

impl<'a> Autoscaler<'a> {
    /// An autoscaler that goes on from `status`, with no history.
    pub fn new(worker: &'a Worker, actor: &'a Actor, status: Status) -> Self {
        let desired = worker.instruments.desired(&actor.kind, &actor.namespace, &actor.name);
        Self { worker, actor, status, history: None, last_sync: Timestamp::now(), just_rescaled: false, desired }
    }

    /// Syncs once, updates [`Self::status`] and raises the events.
    pub async fn sync(&mut self, request: Request<'_, impl Externals>) {
        let now = Timestamp::now();
        let mut report = Report::new(self.status.clone(), now);
        self.run(&request, &mut report, now).await;
        let span = now.duration_since(std::mem::replace(&mut self.last_sync, now));
        if let Some(history) = self.history.as_mut().filter(|_| report.failed) {
            history.stall(span, now);
        }
        for (reason, message) in report.warnings {
            self.worker.warn(self.actor, reason, message);
        }
        self.status = report.status;
    }

    async fn run(&mut self, request: &Request<'_, impl Externals>, report: &mut Report, now: Timestamp) {
        let (worker, target) = (self.worker, &request.spec.scale_target_ref);
        let size = match std::mem::take(&mut self.just_rescaled) {
            true => worker.targets.live_size(&self.actor.namespace, target).await,
            false => worker.targets.size(&self.actor.namespace, target).await,
        };
        let size = match size {
            Ok(size) => size,
            Err(error) => return report.fail(ABLE, "FailedGetScale", error.to_string()),
        };
        let rules = match rules(request.spec) {
            Ok(rules) => rules,
            Err(error) => return report.fail(ACTIVE, "InvalidBehavior", error.to_string()),
        };
        let current = size.replicas;
        report.set(ABLE, true, "SucceededGetScale", "the target's scale was read");
        report.status.current_replicas = Some(current).filter(|current| *current != 0);
        report.status.current_metrics = None;
        let last_rescale = report.status.last_scale_time.as_ref().map(|time| time.0);
        let mut history = self.history.take().unwrap_or_else(|| History::new(current, last_rescale, now));

        let situation = Situation { settings: &worker.settings, rules: &rules, current, now };
        let decided = match rules.overrule(current) {
            Some((replicas, cause)) => Some((replicas, report.overruled(cause))),
            None => self.measure(request, situation, &size, report).await.map(|strongest| {
                let mut decision = history.decide(&situation, strongest.proposal.replicas);
                report.decided(decision);
                // A proposal multiplies the pods that are known, and a watch that is behind may know too few.
                if decision.replicas < current && !worker.targets.cache.is_current() {
                    report.set(ABLE, true, "ScaleDownStabilized", "replicas are held until the watches have caught up");
                    decision.replicas = current;
                }
                let cause = match (strongest.proposal.replicas > current, decision.replicas > current) {
                    (true, _) => format!("{} is at {}", strongest.label, strongest.figure),
                    (false, true) => "an earlier peak is still within the stabilisation window".to_owned(),
                    (false, false) => "All metrics below target".to_owned(),
                };
                (decision.replicas, cause)
            }),
        };
        if let Some((replicas, cause)) = decided {
            self.desired.set(replicas);
            if replicas == current {
                report.status.desired_replicas = replicas;
            } else if self.rescale(request.spec, (current, replicas), &cause, report).await {
                history.rescaled(current, replicas, now);
            }
        }
        self.history = Some(history);
    }

    /// Reads every metric, and returns the one to follow.
    async fn measure(
        &self,
        request: &Request<'_, impl Externals>,
        situation: Situation<'_>,
        size: &Size,
        report: &mut Report,
    ) -> Option<Measurement> {
        let Some(selector) = &size.selector else {
            let message = "the target's /scale has no selector; set its CRD's labelSelectorPath";
            report.warnings.push(("SelectorRequired", message.into()));
            report.stop("InvalidSelector", message.into());
            return None;
        };
        if !request.competitors.is_empty() {
            let others = request.competitors.join(", ");
            report.stop("AmbiguousSelector", format!("other HPAs scale the same target: {others}; keep one"));
            return None;
        }
        let (worker, namespace) = (self.worker, self.actor.namespace.as_str());
        let survey = Survey {
            worker,
            externals: request.externals,
            namespace,
            situation,
            running: size.running,
            selector,
            pods: worker.targets.pods(namespace, &request.spec.scale_target_ref, selector),
            usage: Default::default(),
        };
        let metrics = request.spec.metrics.as_deref().unwrap_or_default();
        let mut results = join_all(metrics.iter().map(|metric| survey.measure(metric))).await;

        let (mut statuses, mut failures) = (Vec::new(), Vec::new());
        for (metric, result) in metrics.iter().zip(&results) {
            statuses.push(result.as_ref().map(|measurement| measurement.status.clone()).unwrap_or_default());
            match result {
                Ok(measurement) => {
                    report.warnings.extend(measurement.warning.clone().map(|text| ("MissingRequest", text)))
                }
                Err(error) => failures.push((failure_reason(metric), format!("{error:#}"))),
            }
        }
        report.status.current_metrics = Some(statuses);
        let proposals: Vec<_> = results.iter().map(|result| Some(result.as_ref().ok()?.proposal.replicas)).collect();
        let mut failures = failures.into_iter();
        let strongest = engine::strongest(&proposals, situation.current);
        let strongest = strongest.and_then(|(position, _)| results.swap_remove(position).ok());
        if strongest.is_none()
            && let Some((reason, message)) = failures.next()
        {
            report.stop(reason, message);
        }
        report.warnings.extend(failures);
        strongest.inspect(|it| report.set(ACTIVE, true, "ValidMetricFound", format!("replicas follow {}", it.label)))
    }

    async fn rescale(&mut self, spec: &Spec, (from, to): (i32, i32), cause: &str, report: &mut Report) -> bool {
        let outcome = self.worker.rescale(self.actor, &spec.scale_target_ref, from, to, cause).await;
        self.just_rescaled = self.worker.may_write();
        match &outcome {
            Ok(true) => {
                report.rescaled(to);
                self.worker.inform(self.actor, "SuccessfulRescale", format!("New size: {to}; reason: {cause}"));
            }
            Ok(false) => {}
            Err(error) => {
                report.set(ABLE, false, "FailedUpdateScale", format!("cannot set {to} replicas: {error:#}"));
                report.warnings.push(("FailedRescale", format!("New size: {to}; reason: {cause}; error: {error:#}")));
            }
        }
        outcome.unwrap_or(false)
    }
}
