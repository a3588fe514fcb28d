//! The steps of one sync.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscalerSpec as Spec, HorizontalPodAutoscalerStatus as Status};
use podfit_api::slim::Pod;
use podfit_cluster::Stale;
use podfit_replicas::conditions::{ABLE, ACTIVE};
use podfit_replicas::{History, Rules, Situation, strongest};

use super::measure::{Externals, Survey, failure_reason, reads_pods};
use super::report::Report;
use crate::actor::Actor;
use crate::forecaster::Input;
use crate::instruments::ReplicaGauge;
use crate::target::Size;
use crate::worker::Worker;

/// The API sets no limit, and each metric is a call at every sync. A ScaledObject may have as many triggers.
const MOST_METRICS: usize = 64;

/// What one autoscaler keeps between syncs.
pub struct Autoscaler<'a> {
    worker: &'a Worker,
    actor: &'a Actor,
    /// The status after the last sync.
    pub status: Status,
    /// For people: what each metric proposed at the last sync.
    pub proposals: Vec<String>,
    history: Option<History>,
    last_sync: Timestamp,
    /// A write of `/scale` that was tried, and is not known to have succeeded.
    unconfirmed: Option<Rescale>,
    desired: ReplicaGauge,
}

/// What one sync is asked to do.
pub struct Request<'a, E, F> {
    /// The target, range, metrics and behaviour.
    pub spec: &'a Spec,
    /// Whether `spec` is known to be the latest. If not, no replica is removed.
    pub freshness: Result<(), Stale>,
    /// Where external metrics come from.
    pub externals: &'a E,
    /// Gives the forecast's proposal, from this sync's readings and the target's pods.
    pub forecast: F,
    /// The names of other HPAs that have the same target.
    pub competitors: &'a [&'a str],
}

#[derive(Clone, Copy)]
struct Rescale {
    from: i32,
    to: i32,
    at: Timestamp,
}

/// A count that something asks for.
struct Wish {
    replicas: i32,
    /// What asks for it, such as `cpu`.
    source: String,
    /// Why, for the event of a rescale.
    cause: String,
}

impl<'a> Autoscaler<'a> {
    /// An autoscaler that goes on from `status`, with no history.
    pub fn new(worker: &'a Worker, actor: &'a Actor, status: Status) -> Self {
        Self {
            worker,
            actor,
            status,
            proposals: Vec::new(),
            history: None,
            last_sync: Timestamp::now(),
            unconfirmed: None,
            desired: worker.instruments.desired(actor),
        }
    }

    /// Syncs once, updates [`Self::status`] and raises the events. It may be dropped at any point.
    pub async fn sync<E, F>(&mut self, request: Request<'_, E, F>)
    where
        E: Externals,
        F: FnMut(&Situation, &[Input], &[Arc<Pod>]) -> Option<i32>,
    {
        let now = Timestamp::now();
        let mut report = Report::new(self.status.clone(), now);
        self.proposals.clear();
        self.run(request, &mut report, now).await;
        let span = now.duration_since(std::mem::replace(&mut self.last_sync, now));
        if report.failed
            && let Some(history) = &mut self.history
        {
            history.stall(span, now);
        }
        for (reason, message) in report.warnings {
            self.worker.warn(self.actor, reason, message);
        }
        self.status = report.status;
    }

    async fn run<E, F>(&mut self, mut request: Request<'_, E, F>, report: &mut Report, now: Timestamp)
    where
        E: Externals,
        F: FnMut(&Situation, &[Input], &[Arc<Pod>]) -> Option<i32>,
    {
        let (worker, spec) = (self.worker, request.spec);
        let size = match worker.targets.size(&self.actor.namespace, &spec.scale_target_ref).await {
            Ok(size) => size,
            Err(error) => return report.fail(ABLE, "FailedGetScale", error.to_string()),
        };
        let rules = match Rules::of(spec) {
            Ok(rules) => rules,
            Err(error) => return report.fail(ACTIVE, "InvalidBehavior", error.to_string()),
        };
        let current = size.replicas;
        report.set(ABLE, true, "SucceededGetScale", "the target's scale was read");
        report.status.current_replicas = (current != 0).then_some(current);
        report.status.current_metrics = None;
        let last_rescale = report.status.last_scale_time.as_ref().map(|time| time.0);
        let history = self.history.get_or_insert_with(|| History::new(current, last_rescale, now));
        // A write whose answer was lost still uses up the scaling policies.
        if let Some(Rescale { from, to, at }) = self.unconfirmed.take()
            && to == current
        {
            history.rescaled(from, to, at);
        }

        let situation = Situation { settings: &worker.settings, rules: &rules, current, now };
        let (replicas, cause) = match rules.overrule(current) {
            Some((replicas, cause)) => (replicas, report.overruled(cause)),
            None => {
                let Some(wish) = self.measure(&mut request, situation, &size, report).await else { return };
                // A proposal multiplies the pods that are known, and a watch that is behind may know too few.
                let needs_pods = spec.metrics.iter().flatten().any(reads_pods);
                let freshness = if needs_pods { worker.targets.check_pods() } else { Ok(()) };
                self.decide(&situation, wish, freshness.and(request.freshness), report)
            }
        };
        self.desired.set(replicas);
        if replicas == current {
            report.status.desired_replicas = replicas;
        } else {
            self.rescale(spec, Rescale { from: current, to: replicas, at: now }, &cause, report).await;
        }
    }

    /// Reads every metric, and returns the proposal to follow.
    async fn measure<E, F>(
        &mut self,
        request: &mut Request<'_, E, F>,
        situation: Situation<'_>,
        size: &Size,
        report: &mut Report,
    ) -> Option<Wish>
    where
        E: Externals,
        F: FnMut(&Situation, &[Input], &[Arc<Pod>]) -> Option<i32>,
    {
        let (target, metrics) = (&request.spec.scale_target_ref, request.spec.metrics.as_deref().unwrap_or_default());
        let Some(survey) = Survey::new(self.worker, request.externals, &self.actor.namespace, target, size, situation)
        else {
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
        if metrics.len() > MOST_METRICS {
            report.stop("TooManyMetrics", format!("it has {} metrics; keep at most {MOST_METRICS}", metrics.len()));
            return None;
        }
        let results = survey.measure_all(metrics).await;
        let forecast = (request.forecast)(&situation, &survey.forecast_inputs(metrics, &results), &survey.pods);

        let (mut statuses, mut failures, mut wishes) = (Vec::new(), Vec::new(), Vec::new());
        for (metric, result) in metrics.iter().zip(results) {
            match result {
                Ok(measured) => {
                    let cause = format!("{} is at {}", measured.label, measured.figure);
                    self.proposals.push(format!("{cause} and proposes {}", measured.proposal.replicas));
                    report.warnings.extend(measured.warning.map(|text| ("MissingRequest", text)));
                    statuses.push(measured.status);
                    wishes.push(Some(Wish { replicas: measured.proposal.replicas, source: measured.label, cause }));
                }
                Err(error) => {
                    failures.push((failure_reason(metric), format!("{error:#}")));
                    statuses.push(Default::default());
                    wishes.push(None);
                }
            }
        }
        report.status.current_metrics = Some(statuses);
        if let Some(replicas) = forecast {
            let cause = format!("the forecast proposes {replicas}");
            self.proposals.push(cause.clone());
            wishes.push(Some(Wish { replicas, source: "the forecast".into(), cause }));
        }

        let counts: Vec<_> = wishes.iter().map(|wish| Some(wish.as_ref()?.replicas)).collect();
        let chosen = strongest(&counts, situation.current).and_then(|(position, _)| wishes.swap_remove(position));
        let mut failures = failures.into_iter();
        if let Some(wish) = &chosen {
            report.set(ACTIVE, true, "ValidMetricFound", format!("replicas follow {}", wish.source));
        } else if let Some((reason, message)) = failures.next() {
            report.stop(reason, message);
        }
        report.warnings.extend(failures);
        chosen
    }

    /// Applies the windows and the limits to `wish`, and returns the count to set with its cause.
    fn decide(
        &mut self,
        situation: &Situation,
        wish: Wish,
        freshness: Result<(), Stale>,
        report: &mut Report,
    ) -> (i32, String) {
        let current = situation.current;
        let history = self.history.get_or_insert_with(|| History::new(current, None, situation.now));
        let mut decision = history.decide(situation, wish.replicas);
        report.decided(decision);
        if decision.replicas < current
            && let Err(stale) = freshness
        {
            report.set(ABLE, true, "ScaleDownStabilized", format!("replicas are held, because {stale}"));
            decision.replicas = current;
        }
        let cause = if wish.replicas > current {
            wish.cause
        } else if decision.replicas > current {
            "an earlier peak is still within the stabilisation window".to_owned()
        } else {
            "All metrics below target".to_owned()
        };
        (decision.replicas, cause)
    }

    async fn rescale(&mut self, spec: &Spec, rescale: Rescale, cause: &str, report: &mut Report) {
        let Rescale { from, to, at } = rescale;
        self.unconfirmed = Some(rescale);
        match self.worker.rescale(self.actor, &spec.scale_target_ref, from, to, cause).await {
            Ok(true) => {
                self.unconfirmed = None;
                if let Some(history) = &mut self.history {
                    history.rescaled(from, to, at);
                }
                report.rescaled(to);
                self.worker.inform(self.actor, "SuccessfulRescale", format!("New size: {to}; reason: {cause}"));
            }
            Ok(false) => {}
            Err(error) => {
                report.set(ABLE, false, "FailedUpdateScale", format!("cannot set {to} replicas: {error:#}"));
                report.warnings.push(("FailedRescale", format!("New size: {to}; reason: {cause}; error: {error:#}")));
            }
        }
    }
}
