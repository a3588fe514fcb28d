//! One container under one VPA, with its figures over all its pods.

use std::collections::BTreeSet;

use podfit_api::slim::{Container, Owner, Pod};
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource, Resources};

use crate::snapshot::Snapshot;
use crate::units::is_bound;

pub struct Row<'a> {
    pub vpa: &'a Vpa,
    /// Empty if neither a pod, the template nor the recommendation names one.
    pub container: &'a str,
    pub pods: usize,
    pub has_thin_history: bool,
    pub figures: ByResource<Figures>,
}

/// The figures of one pod. Where pods differ, this is their mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub request: Option<Amount>,
    pub limit: Option<Amount>,
    pub usage: Option<Amount>,
    pub target: Option<Amount>,
    pub lower: Option<Amount>,
    /// Also `None` while the history is too short to give an upper bound.
    pub upper: Option<Amount>,
    /// Whether the target is only the container's share of the least that the recommender gives any pod.
    pub is_pod_minimum: bool,
    /// What its usage calls for: the target before the pod minimum and the VPA's policy.
    pub need: Option<Amount>,
    /// The sum over all pods of what those above the target would give up.
    pub freed: Amount,
    /// The sum over all pods of what those below the target would gain.
    pub added: Amount,
}

impl<'a> Row<'a> {
    /// At least one row, by container name.
    pub fn all(snapshot: &'a Snapshot, vpa: &'a Vpa) -> Vec<Self> {
        let pods = snapshot.pods(vpa);
        let workload = snapshot.world.space(vpa.ns()).workload(&Owner::from(&vpa.spec.target_ref));
        let template = workload.map_or(&[][..], |workload| &workload.template);
        let mut names: BTreeSet<_> = (pods.iter().flat_map(|pod| pod.long_running()).map(|container| &*container.name))
            .chain(template.iter().map(|(name, _)| &**name))
            .chain(vpa.recommendations().iter().map(|recommendation| recommendation.container_name.as_str()))
            .collect();
        if names.is_empty() {
            names.insert("");
        }
        let is_thin = snapshot.histories.is_thin(vpa);
        let row = |container: &'a str| {
            let instances: Vec<_> = pods.iter().filter_map(|pod| Some((*pod, pod.container(container)?))).collect();
            let template = template.iter().find(|(name, _)| **name == *container).map(|(_, resources)| resources);
            let figures = ByResource::from_fn(|r| Figures::of(snapshot, vpa, container, r, &instances, template));
            let has_thin_history = is_thin && vpa.recommendation(container).is_some();
            Self { vpa, container, pods: instances.len(), has_thin_history, figures }
        };
        names.into_iter().map(row).collect()
    }
}

impl Figures {
    fn of(
        snapshot: &Snapshot,
        vpa: &Vpa,
        name: &str,
        resource: Resource,
        instances: &[(&Pod, &Container)],
        template: Option<&Resources>,
    ) -> Self {
        let running: Vec<_> = instances.iter().map(|(_, container)| container.current()).collect();
        let shown = if running.is_empty() { Vec::from_iter(template) } else { running.clone() };
        let request = mean(resource, shown.iter().map(|resources| resources.request(resource)));
        let figures = Self {
            request: request.filter(|request| *request > Amount::ZERO),
            limit: mean(resource, shown.iter().filter_map(|resources| resources.limit(resource))),
            usage: mean(resource, instances.iter().filter_map(|(pod, _)| snapshot.used(pod, name, resource))),
            ..Self::default()
        };
        let Some(recommendation) = vpa.recommendation(name) else { return figures };
        if !vpa.policy(name).controls(resource) {
            return figures;
        }

        let target = recommendation.target.get(resource);
        let uncapped = recommendation.uncapped_target.get(resource).or(target);
        let minimum = resource.amount(snapshot.histories.settings(vpa, name).minimum(resource));
        // The published figure may have been rounded up a little.
        let is_raised = uncapped.is_some_and(|uncapped| (minimum..=minimum.scale(101, 100)).contains(&uncapped));
        let modelled = || {
            let saved = snapshot.histories.get(vpa, name).ok()?;
            let estimate = saved.history.estimate(resource, snapshot.now.as_second(), &saved.settings)?;
            Some(resource.amount(estimate.with_margin.target))
        };
        let gaps = || running.iter().filter_map(|resources| Some(target? - resources.request(resource)));
        Self {
            target,
            lower: recommendation.lower_bound.get(resource),
            upper: recommendation.upper_bound.get(resource).filter(|upper| is_bound(resource, *upper)),
            is_pod_minimum: is_raised && target == uncapped,
            need: if is_raised { modelled().or(figures.usage) } else { uncapped },
            freed: gaps().map(|gap| (Amount::ZERO - gap).max(Amount::ZERO)).sum(),
            added: gaps().map(|gap| gap.max(Amount::ZERO)).sum(),
            ..figures
        }
    }

    /// From the request to the target, in percent.
    pub fn change(&self) -> Option<f64> {
        Some(((self.target?.milli() as f64 / self.request?.milli() as f64 - 1.0) * 100.0).round() + 0.0)
    }

    /// Whether the request would rise, and only as far as the pod minimum.
    pub fn rises_to_pod_minimum(&self) -> bool {
        self.is_pod_minimum && self.request < self.target
    }
}

fn mean(resource: Resource, amounts: impl Iterator<Item = Amount>) -> Option<Amount> {
    let (sum, count) = amounts.fold((Amount::ZERO, 0), |(sum, count), amount| (sum + amount, count + 1));
    (count > 0).then(|| resource.ceil(sum.scale_up(1, count)))
}
