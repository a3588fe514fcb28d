//! One entry of `spec.metrics`: reads it, asks the engine for a proposal, and words the result for the status.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::join_all;
use jiff::SignedDuration;
use k8s_openapi::api::autoscaling::v2::{
    ContainerResourceMetricStatus, CrossVersionObjectReference, ExternalMetricSource, ExternalMetricStatus,
    MetricIdentifier, MetricSpec, MetricStatus, MetricTarget, MetricValueStatus, ObjectMetricSource,
    ObjectMetricStatus, PodsMetricSource, PodsMetricStatus, ResourceMetricStatus,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use podfit_api::slim::Pod;
use podfit_api::{Amount, Resource, Selector};
use podfit_replicas::{self as engine, Load, PodTarget, Proposal, Sample, Situation, TotalTarget, Warmup};
use tokio::sync::OnceCell;

use super::pods::{self, ResourceMetric};
use crate::forecaster::{Input, history_name};
use crate::readers::{Usage, segment};
use crate::target::Size;
use crate::worker::Worker;
use crate::{quantity, target};

/// Where `External` metrics come from.
pub trait Externals: Sync {
    /// The value in thousandths, for a target that has `current` replicas and `serving` pods that have work.
    fn value(
        &self,
        metric: &MetricIdentifier,
        current: i32,
        serving: usize,
    ) -> impl Future<Output = Result<i64>> + Send;
}

/// What the metrics of one sync have in common.
pub struct Survey<'a, E> {
    worker: &'a Worker,
    externals: &'a E,
    namespace: &'a str,
    target: &'a CrossVersionObjectReference,
    situation: Situation<'a>,
    /// The target's `status.replicas`.
    running: i32,
    selector: &'a Selector,
    /// The target's pods.
    pub pods: Vec<Arc<Pod>>,
    /// Read once, however many resource metrics there are.
    usage: OnceCell<Usage>,
}

/// A metric that was read.
pub struct Measurement {
    /// What it asks for.
    pub proposal: Proposal,
    /// The work that it shows, if it measures a total.
    pub load: Option<Load>,
    /// Its entry in `status.currentMetrics`.
    pub status: MetricStatus,
    /// How messages refer to it.
    pub label: String,
    /// Its value, for people.
    pub figure: String,
    /// What the user should know about containers that were left out.
    pub warning: Option<String>,
}

impl Measurement {
    fn new(proposal: Proposal, load: Option<Load>, label: String, status: MetricStatus) -> Self {
        Self { proposal, load, status, label, figure: (proposal.value as f64 / 1000.0).to_string(), warning: None }
    }
}

/// The reason that a failure of `metric` goes under.
pub fn failure_reason(metric: &MetricSpec) -> &'static str {
    match metric.type_.as_str() {
        "Resource" => "FailedGetResourceMetric",
        "ContainerResource" => "FailedGetContainerResourceMetric",
        "Pods" => "FailedGetPodsMetric",
        "Object" => "FailedGetObjectMetric",
        "External" => "FailedGetExternalMetric",
        _ => "InvalidMetricSourceType",
    }
}

/// Whether the proposal of `metric` depends on the target's pods. Only an average of one total value does not.
pub fn reads_pods(metric: &MetricSpec) -> bool {
    match metric {
        MetricSpec { object: Some(it), .. } => it.target.type_ != "AverageValue",
        MetricSpec { external: Some(it), .. } => it.target.average_value.is_none(),
        _ => true,
    }
}

/// What `metric` measures on `target`, and the details that tell it from others of that name. It is `None` unless the
/// metric is a total demand. Memory is not, since it grows with the replicas, and neither is a `Value` such as a latency.
fn demand_of(metric: &MetricSpec, target: &CrossVersionObjectReference) -> Option<(String, String)> {
    let workload = format!("{}/{}", target.kind, target.name);
    let selector = |metric: &MetricIdentifier| metric.selector.as_ref().map(|it| serde_json::json!(it).to_string());
    let (label, selector) = match metric {
        MetricSpec { resource: Some(it), .. } if it.name == "cpu" => (format!("cpu of {workload}"), None),
        MetricSpec { container_resource: Some(it), .. } if it.name == "cpu" => {
            (format!("cpu of {} in {workload}", it.container), None)
        }
        MetricSpec { pods: Some(it), .. } => (format!("{} of {workload}", it.metric.name), selector(&it.metric)),
        MetricSpec { object: Some(it), .. } if !reads_pods(metric) => {
            let object = &it.described_object;
            (format!("{} of {}/{}", it.metric.name, object.kind, object.name), selector(&it.metric))
        }
        MetricSpec { external: Some(it), .. } if !reads_pods(metric) => (it.metric.name.clone(), selector(&it.metric)),
        _ => return None,
    };
    Some((label, selector.unwrap_or_default()))
}

impl<'a, E: Externals> Survey<'a, E> {
    /// A survey of `target`, which has this `size`. It is `None` if the target has no selector.
    pub fn new(
        worker: &'a Worker,
        externals: &'a E,
        namespace: &'a str,
        target: &'a CrossVersionObjectReference,
        size: &'a Size,
        situation: Situation<'a>,
    ) -> Option<Self> {
        let (selector, running) = (size.selector.as_ref()?, size.running);
        let pods = worker.targets.pods(namespace, target, selector);
        Some(Self { worker, externals, namespace, target, situation, running, selector, pods, usage: OnceCell::new() })
    }

    /// Reads all the metrics at once.
    pub async fn measure_all(&self, metrics: &[MetricSpec]) -> Vec<Result<Measurement>> {
        join_all(metrics.iter().map(|metric| self.measure(metric))).await
    }

    /// The metrics that can be forecast, with their `results` from [`Self::measure_all`].
    pub fn forecast_inputs(&self, metrics: &[MetricSpec], results: &[Result<Measurement>]) -> Vec<Input> {
        let input = |(metric, result): (&MetricSpec, &Result<Measurement>)| {
            let (label, details) = demand_of(metric, self.target)?;
            let load = result.as_ref().ok().and_then(|measurement| measurement.load);
            Some(Input { name: history_name(&label, &details), label, load, activation: None })
        };
        metrics.iter().zip(results).filter_map(input).collect()
    }

    async fn measure(&self, metric: &MetricSpec) -> Result<Measurement> {
        let mut measurement = match metric {
            MetricSpec { resource: Some(it), .. } => self.resource(&it.name, None, &it.target).await,
            MetricSpec { container_resource: Some(it), .. } => {
                self.resource(&it.name, Some(&it.container), &it.target).await
            }
            MetricSpec { pods: Some(it), .. } => self.of_pods(it).await.with_context(|| it.metric.name.clone()),
            MetricSpec { object: Some(it), .. } => self.of_object(it).await.with_context(|| it.metric.name.clone()),
            MetricSpec { external: Some(it), .. } => self.external(it).await.with_context(|| it.metric.name.clone()),
            _ => bail!("the metric type {:?} is not known", metric.type_),
        }?;
        measurement.status.type_.clone_from(&metric.type_);
        Ok(measurement)
    }

    async fn resource(&self, name: &str, container: Option<&str>, target: &MetricTarget) -> Result<Measurement> {
        let resource =
            Resource::named(name).with_context(|| format!("metrics.k8s.io has cpu and memory, not {name}"))?;
        let target = match (&target.average_value, target.average_utilization) {
            (None, Some(percent)) => PodTarget::Utilization(percent),
            (average, _) => PodTarget::AverageValue(positive(average)?),
        };
        let read = || self.worker.readers.usage(self.namespace, self.selector, self.pods.len());
        let usage = self.usage.get_or_init(read).await.clone().map_err(|cause| anyhow!(cause))?;
        let metric = ResourceMetric { resource, container, utilization: matches!(target, PodTarget::Utilization(_)) };
        let (pods, left_out) = metric.read(&self.pods, &usage)?;
        let warmup = if resource == Resource::Cpu { Warmup::Misleading } else { Warmup::Representative };
        let proposal = engine::per_pod(&self.situation, &pods, target, warmup).with_context(|| name.to_owned())?;

        let average_value = Some(Quantity(resource.spell(Amount::from_milli(proposal.value))));
        let current = MetricValueStatus { average_value, ..average(proposal) };
        let (name, mut status) = (name.to_owned(), MetricStatus::default());
        let label = container.map_or_else(|| name.clone(), |container| format!("{name} of the container {container}"));
        let warning = (!left_out.is_empty()).then(|| {
            format!(
                "containers without a {name} request are left out of utilisation: {}",
                Vec::from_iter(left_out).join(", ")
            )
        });
        match container.map(str::to_owned) {
            Some(container) => {
                status.container_resource = Some(ContainerResourceMetricStatus { name, container, current })
            }
            None => status.resource = Some(ResourceMetricStatus { name, current }),
        }
        let amount = || resource.readable(Amount::from_milli(proposal.value));
        let figure = proposal.utilization.map_or_else(amount, |percent| format!("{percent}% of requests"));
        let load = engine::per_pod_load(&self.situation, &pods, target, warmup);
        Ok(Measurement { proposal, load, status, label, figure, warning })
    }

    async fn of_pods(&self, PodsMetricSource { metric, target }: &PodsMetricSource) -> Result<Measurement> {
        let items = self.worker.readers.custom(self.namespace, "pods/*", Some(self.selector), metric).await?;
        let values: HashMap<_, _> =
            items.iter().map(|item| (item.described_object.name.as_str(), item.value)).collect();
        let sample = |pod: &Pod| {
            let value = values.get(&*pod.meta.name)?.milli();
            Some(Sample { value, at: self.situation.now, window: SignedDuration::ZERO })
        };
        let pods: Vec<_> = self.pods.iter().map(|pod| pods::view(pod, sample(pod))).collect();
        let target = PodTarget::AverageValue(positive(&target.average_value)?);
        let proposal = engine::per_pod(&self.situation, &pods, target, Warmup::Representative)?;
        let load = engine::per_pod_load(&self.situation, &pods, target, Warmup::Representative);
        let pods = Some(PodsMetricStatus { metric: metric.clone(), current: average(proposal) });
        Ok(Measurement::new(
            proposal,
            load,
            format!("pods metric {}", metric.name),
            MetricStatus { pods, ..Default::default() },
        ))
    }

    async fn of_object(&self, source: &ObjectMetricSource) -> Result<Measurement> {
        let ObjectMetricSource { described_object: object, metric, target } = source.clone();
        let api_version = object.api_version.clone().filter(|version| !version.is_empty()).unwrap_or("v1".into());
        let group = api_version.split_once('/').map(|(group, _)| format!(".{}", segment(group))).unwrap_or_default();
        let subject = if object.kind == "Namespace" && group.is_empty() {
            "metrics".to_owned()
        } else {
            let mut kind = target::locate(&object);
            kind.api_version.get_or_insert(api_version);
            let plural = self.worker.targets.plural(self.namespace, &kind).await?;
            format!("{plural}{group}/{}", segment(&object.name))
        };
        let items = self.worker.readers.custom(self.namespace, &subject, None, &metric).await?;
        let [item] = &items[..] else { bail!("custom.metrics.k8s.io has {} values for one object", items.len()) };

        let (proposal, load, current) = self.total(item.value.milli(), &target, target.type_ == "AverageValue")?;
        let label = format!("{} metric {}", object.kind, metric.name);
        let object = Some(ObjectMetricStatus { described_object: object, metric, current });
        Ok(Measurement::new(proposal, load, label, MetricStatus { object, ..Default::default() }))
    }

    async fn external(&self, ExternalMetricSource { metric, target }: &ExternalMetricSource) -> Result<Measurement> {
        let serving = pods::serving(&self.pods, self.situation.settings);
        let value = self.externals.value(metric, self.situation.current, serving).await?;
        let (proposal, load, current) = self.total(value, target, target.average_value.is_some())?;
        let external = Some(ExternalMetricStatus { metric: metric.clone(), current });
        Ok(Measurement::new(
            proposal,
            load,
            format!("external metric {}", metric.name),
            MetricStatus { external, ..Default::default() },
        ))
    }

    fn total(
        &self,
        value: i64,
        target: &MetricTarget,
        per_replica: bool,
    ) -> Result<(Proposal, Option<Load>, MetricValueStatus)> {
        let pods: Vec<_> = self.pods.iter().map(|pod| pods::view(pod, None)).collect();
        let propose = |target| engine::total(&self.situation, &pods, self.running, value, target);
        if per_replica {
            let target = positive(&target.average_value)?;
            let proposal = propose(TotalTarget::AverageValue(target))?;
            let load = Load { total: value as f64 / 1000.0, per_replica: target as f64 / 1000.0 };
            return Ok((proposal, Some(load), average(proposal)));
        }
        let current = MetricValueStatus { value: Some(quantity::format(value)), ..Default::default() };
        Ok((propose(TotalTarget::Value(positive(&target.value)?))?, None, current))
    }
}

fn average(proposal: Proposal) -> MetricValueStatus {
    let average_value = Some(quantity::format(proposal.value));
    MetricValueStatus { average_utilization: proposal.utilization, average_value, value: None }
}

fn positive(target: &Option<Quantity>) -> Result<i64> {
    let value = quantity::parse(&target.as_ref().context("its target lacks the value that its type needs")?.0)?;
    ensure!(value > 0, "its target must be above 0");
    Ok(value)
}
