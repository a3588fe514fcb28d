//! One container under one VPA: its figures over all its pods, and how things stand.

use std::collections::BTreeSet;

use podfit_api::slim::{Container, Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_model::MAX_AMOUNT;
use podfit_sizing::plan::{Plan, Step};

use crate::snapshot::Snapshot;

pub struct Row<'a> {
    pub vpa: &'a Vpa,
    /// Empty if neither a pod, the template nor the recommendation names one.
    pub container: &'a str,
    pub pods: usize,
    pub figures: ByResource<Figures>,
}

/// For one pod: where pods differ, their mean.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub request: Option<Amount>,
    pub limit: Option<Amount>,
    pub usage: Option<Amount>,
    pub target: Option<Amount>,
    pub lower: Option<Amount>,
    /// `None` also while there is too little history to bound it.
    pub upper: Option<Amount>,
    /// Over all pods, what those above the target would give up, and what those below it would gain.
    pub freed: Amount,
    pub added: Amount,
}

/// How a VPA's pods stand, in a few words, with the reason in full.
#[derive(Debug, PartialEq)]
pub struct State {
    pub tone: Tone,
    pub summary: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Settled,
    Idle,
    Changing,
    NeedsAttention,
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
        let row = |container: &'a str| {
            let instances: Vec<_> = pods.iter().filter_map(|pod| Some((*pod, pod.container(container)?))).collect();
            let template = template.iter().find(|(name, _)| **name == *container).map(|(_, resources)| resources);
            let figures = ByResource::from_fn(|r| Figures::of(snapshot, vpa, container, r, &instances, template));
            Self { vpa, container, pods: instances.len(), figures }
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
        let running = || instances.iter().map(|(_, container)| container.current());
        let blocks = || running().chain(template.filter(|_| instances.is_empty()));
        let recommendation = vpa.recommendation(name).filter(|_| vpa.policy(name).controls(resource));
        let target = recommendation.and_then(|recommendation| recommendation.target.get(resource));
        let gaps = || running().filter_map(|resources| Some(target? - resources.request(resource)));
        Self {
            request: mean(resource, blocks().map(|resources| resources.request(resource)))
                .filter(|r| *r > Amount::ZERO),
            limit: mean(resource, blocks().filter_map(|resources| resources.limit(resource))),
            usage: mean(resource, instances.iter().filter_map(|(pod, _)| snapshot.used(pod, name, resource))),
            target,
            lower: recommendation.and_then(|recommendation| recommendation.lower_bound.get(resource)),
            upper: recommendation
                .and_then(|it| it.upper_bound.get(resource))
                .filter(|upper| is_bound(resource, *upper)),
            freed: gaps().map(|gap| (Amount::ZERO - gap).max(Amount::ZERO)).sum(),
            added: gaps().map(|gap| gap.max(Amount::ZERO)).sum(),
        }
    }

    /// From the request to the target, in percent.
    pub fn change(&self) -> Option<f64> {
        Some(((self.target?.milli() as f64 / self.request?.milli() as f64 - 1.0) * 100.0).round() + 0.0)
    }
}

/// Whether an upper bound is one, and not the recommender's word for none.
pub fn is_bound(resource: Resource, upper: Amount) -> bool {
    upper < resource.amount(MAX_AMOUNT)
}

/// An upper bound for people to read. A short history makes it huge, and then whole cores or gibibytes say enough.
pub fn readable_upper(resource: Resource, upper: Amount) -> String {
    let unit = resource.amount(if resource == Resource::Cpu { 1000 } else { 1 << 30 }).milli();
    let units = upper.scale_up(1, unit);
    resource.readable(if units.milli() > 100 { units.scale(unit, 1) } else { upper })
}

fn mean(resource: Resource, amounts: impl Iterator<Item = Amount>) -> Option<Amount> {
    let (sum, count) = amounts.fold((Amount::ZERO, 0), |(sum, count), amount| (sum + amount, count + 1));
    (count > 0).then(|| resource.ceil(sum.scale_up(1, count)))
}

/// A total to three or four digits: `750m`, `12.6 cores`, `512Mi`, `120.6Gi`.
pub fn roughly(resource: Resource, amount: Amount) -> String {
    let units = amount.milli() as f64 / 1000.0;
    let (size, unit) = match resource {
        Resource::Cpu => (1.0, " cores"),
        Resource::Memory if units >= 2f64.powi(40) => (2f64.powi(40), "Ti"),
        Resource::Memory => (2f64.powi(30), "Gi"),
    };
    match units / size {
        _ if amount == Amount::ZERO => "0".into(),
        ..1.0 => resource.readable(amount),
        count => format!("{count:.1}{unit}"),
    }
}

impl State {
    fn new(tone: Tone, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { tone, summary: summary.into(), detail: detail.into() }
    }

    pub fn of(snapshot: &Snapshot, vpa: &Vpa, plan: &Plan) -> Self {
        Self::without_plan(snapshot, vpa).unwrap_or_else(|| Self::planned(vpa, plan))
    }

    /// Why no pod is being brought to a recommendation, if so.
    fn without_plan(snapshot: &Snapshot, vpa: &Vpa) -> Option<Self> {
        let space = snapshot.world.space(vpa.ns());
        if let Some(fault) = space.target_fault(vpa) {
            return Some(Self::new(Tone::NeedsAttention, "no target", fault));
        }
        if snapshot.pods(vpa).is_empty() {
            let pods = space.pods_of(&Owner::from(&vpa.spec.target_ref));
            return Some(match pods.iter().filter(|pod| pod.is_live()).find_map(|pod| space.vpa_for(pod)) {
                Some(winner) => {
                    Self::new(Tone::NeedsAttention, "overlapped", format!("the VPA {} wins its pods", winner.name()))
                }
                None => Self::new(Tone::Idle, "no pods", ""),
            });
        }
        if vpa.recommendations().is_empty() {
            let provided = vpa.conditions().iter().find(|it| it.type_ == condition::RECOMMENDATION_PROVIDED);
            let cause = provided.map_or("no recommender has served it yet", |provided| &provided.message);
            return Some(Self::new(Tone::Idle, "no recommendation", cause));
        }
        match vpa.mode() {
            UpdateMode::Off => Some(Self::new(Tone::Idle, "not applied", "updateMode is Off")),
            UpdateMode::Initial => Some(Self::new(Tone::Idle, "new pods only", "updateMode is Initial")),
            _ => None,
        }
    }

    fn planned(vpa: &Vpa, plan: &Plan) -> Self {
        let held =
            |reason: &str, message: &str| Self::new(Tone::NeedsAttention, format!("held back: {reason}"), message);
        let find = |wanted: fn(&Step) -> bool| plan.steps.iter().map(|(_, step)| step).find(|step| wanted(step));
        let acting = find(|step| matches!(step, Step::Resize { .. } | Step::Evict { .. }));
        // The updater knows its own flags, its rate limit and its failed calls, so its word on a hold comes first.
        let reported = vpa.holds(condition::UPDATE_HELD).filter(|_| acting.is_some() || plan.hold().is_some());
        match (reported, acting, plan.hold()) {
            _ if find(|step| *step == Step::InProgress).is_some() => Self::new(Tone::Changing, "resizing", ""),
            (Some(reported), ..) => held(&reported.reason, &reported.message),
            (_, Some(step @ Step::Evict { .. }), _) => Self::new(Tone::Changing, "eviction due", step.to_string()),
            (_, Some(step), _) => Self::new(Tone::Changing, "resize due", step.to_string()),
            (_, _, Some((_, hold))) => held(&hold.reason.to_string(), &hold.message),
            _ => match &plan.capped {
                Some((cap, cause)) => Self::new(Tone::Settled, format!("settled, capped: {cap:?}"), cause),
                None => Self::new(Tone::Settled, "settled", ""),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_huge_upper_bound_is_rounded() {
        let upper = |resource, text: &str| readable_upper(resource, text.parse().unwrap());
        assert_eq!(["1174m", "3623215m"].map(|text| upper(Resource::Cpu, text)), ["1174m", "3624"]);
        assert_eq!(["2477319550", "7291355Mi"].map(|text| upper(Resource::Memory, text)), ["2363Mi", "7121Gi"]);
    }

    #[test]
    fn totals_are_rounded_to_a_unit_that_fits() {
        let rough = |resource, text: &str| roughly(resource, text.parse().unwrap());
        assert_eq!(["0", "750m", "12587m"].map(|text| rough(Resource::Cpu, text)), ["0", "750m", "12.6 cores"]);
        assert_eq!(
            ["512Mi", "1182Mi", "2560Gi"].map(|text| rough(Resource::Memory, text)),
            ["512Mi", "1.2Gi", "2.5Ti"]
        );
    }
}
