//! Pods and their usage, in the engine's terms.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use podfit_api::slim::{self, Phase};
use podfit_api::{Amount, Resource};
use podfit_cluster::usage::PodUsage;
use podfit_replicas::{self as engine, Readiness, Sample};

/// A pod's state, with `sample`.
pub fn view(pod: &slim::Pod, sample: Option<Sample>) -> engine::Pod {
    let phase = match pod.phase {
        Phase::Pending => engine::Phase::Pending,
        Phase::Running => engine::Phase::Running,
        Phase::Failed => engine::Phase::Failed,
        Phase::Succeeded | Phase::Unknown => engine::Phase::Other,
    };
    let readiness =
        pod.readiness.map(|(ready, since)| Readiness { ready: (!pod.readiness_unknown).then_some(ready), since });
    engine::Pod { phase, deleting: pod.meta.deleting, started: pod.started, readiness, request: 0, sample }
}

/// What a `Resource` or `ContainerResource` metric measures.
#[derive(Clone, Copy)]
pub struct ResourceMetric<'a> {
    pub resource: Resource,
    /// The one container, or else all.
    pub container: Option<&'a str>,
    /// Whether usage is set against requests.
    pub utilization: bool,
}

impl ResourceMetric<'_> {
    /// Each pod with its request and usage, and the names of the containers that were left out.
    ///
    /// A container without a request has no utilisation. It is left out of both sums, so that an injected sidecar does
    /// not stop the autoscaler.
    pub fn read<'a>(
        self,
        pods: &'a [Arc<slim::Pod>],
        usage: &HashMap<String, PodUsage>,
    ) -> Result<(Vec<engine::Pod>, BTreeSet<&'a str>)> {
        let (mut views, mut all_left_out) = (Vec::with_capacity(pods.len()), BTreeSet::new());
        for pod in pods {
            let (request, left_out) = if self.utilization { self.request(pod)? } else { (Amount::ZERO, Vec::new()) };
            let sample = usage.get(&*pod.meta.name).and_then(|usage| self.sample(usage, &left_out));
            views.push(engine::Pod { request: request.milli(), ..view(pod, sample) });
            all_left_out.extend(left_out);
        }
        Ok((views, all_left_out))
    }

    fn request(self, pod: &slim::Pod) -> Result<(Amount, Vec<&str>)> {
        let (resource, name) = (self.resource, self.resource.name());
        if let Some(wanted) = self.container {
            // A pod without the container, as while a rollout renames it, requests nothing and has no sample.
            let Some(container) = pod.long_running().find(|container| *container.name == *wanted) else {
                return Ok((Amount::ZERO, Vec::new()));
            };
            let request = container.spec.requests[resource];
            return Ok((
                request.with_context(|| format!("the container {wanted} has no {name} request; set one"))?,
                Vec::new(),
            ));
        }
        if Resource::ALL.iter().any(|resource| pod.traits.resources.requests[*resource].is_some()) {
            return Ok((pod.request_with(resource, |index| pod.containers[index].spec), Vec::new()));
        }
        let (counted, left_out): (Vec<_>, Vec<_>) =
            pod.long_running().partition(|it| it.spec.requests[resource].is_some());
        ensure!(!counted.is_empty(), "a pod has no {name} request; set one, or use an AverageValue target");
        let request = counted.iter().fold(Amount::ZERO, |sum, container| sum + container.spec.request(resource));
        Ok((request, left_out.iter().map(|container| &*container.name).collect()))
    }

    fn sample(self, usage: &PodUsage, left_out: &[&str]) -> Option<Sample> {
        let counted = usage.containers.iter().filter(|container| {
            self.container.is_none_or(|wanted| container.name == wanted) && !left_out.contains(&container.name.as_str())
        });
        let sum = counted.map(|container| container.usage[self.resource]).reduce(|sum, next| Some(sum? + next?))??;
        Some(Sample {
            value: sum.milli(),
            at: usage.timestamp,
            window: usage.window.try_into().unwrap_or(SignedDuration::MAX),
        })
    }
}

/// How many of `pods` the engine multiplies by the ratio of a `Value` metric.
pub fn serving(pods: &[Arc<slim::Pod>], settings: &engine::Settings) -> usize {
    pods.iter().filter(|pod| view(pod, None).is_serving(settings.initial_readiness_delay)).count()
}

/// How many of `pods` are running and ready, which is what kube-controller-manager multiplies.
pub fn ready(pods: &[Arc<slim::Pod>]) -> usize {
    pods.iter().filter(|pod| view(pod, None).is_ready()).count()
}
