//! Applies [`podfit_model::demand`] to the resources that a horizontal autoscaler scales on.

use podfit_api::Resource;
use podfit_api::slim::Utilization;
use podfit_api::vpa::{Condition, condition};
use podfit_model::demand::{Member, Rule, Scaling, Verdict};
use podfit_model::{Band, History, Settings, UnixTime};

use crate::record::Record;
use crate::view::VpaView;

/// A verdict for each utilisation target of the VPA's horizontal autoscaler.
pub struct Horizontal<'a> {
    view: &'a VpaView<'a>,
    targets: Vec<Target<'a>>,
}

struct Target<'a> {
    utilization: &'a Utilization,
    containers: Vec<Summed<'a>>,
    verdict: Verdict,
}

/// A container that counts towards a target.
struct Summed<'a> {
    name: &'a str,
    history: &'a History,
    settings: Settings,
    template: i64,
    sized: bool,
}

impl Summed<'_> {
    fn member(&self) -> Member<'_> {
        Member { history: self.history, settings: &self.settings, template: self.template, sized: self.sized }
    }
}

impl<'a> Horizontal<'a> {
    pub fn judge(view: &'a VpaView<'a>, record: &'a Record) -> Self {
        let Some(scaler) = view.scaler else { return Self { view, targets: Vec::new() } };
        let judge = |utilization: &'a Utilization| {
            let resource = utilization.resource;
            let summed = |name: &'a str| {
                // A container that several targets cover follows the first.
                let follows =
                    scaler.utilization_of(resource, name).is_some_and(|first| std::ptr::eq(first, utilization));
                Some(Summed {
                    name,
                    history: record.get(name)?,
                    settings: view.settings(name, record),
                    template: template_request(view, name, resource)?,
                    sized: follows && view.vpa.policy(name).controls(resource),
                })
            };
            let covered = |name: &&str| utilization.container.as_ref().is_none_or(|only| only == name);
            let containers: Vec<_> = view.containers(record).into_iter().filter(covered).filter_map(summed).collect();
            let scaling = Scaling {
                utilization: f64::from(utilization.percent) / 100.0,
                min_replicas: scaler.min_replicas.into(),
                max_replicas: scaler.max_replicas.into(),
            };
            let verdict = scaling.judge(resource, &containers.iter().map(Summed::member).collect::<Vec<_>>());
            containers.iter().any(|container| container.sized).then_some(Target { utilization, containers, verdict })
        };
        Self { view, targets: scaler.utilization.iter().filter_map(judge).collect() }
    }

    /// The band for a container's resource, if a target depends on it.
    pub fn band(&self, resource: Resource, name: &str, now: UnixTime) -> Option<Band> {
        self.targets.iter().filter(|target| target.utilization.resource == resource).find_map(|target| {
            let container = target.containers.iter().find(|container| container.sized && container.name == name)?;
            Some(target.verdict.band(resource, &container.member(), now))
        })
    }

    /// Says which rule applies to each target.
    pub fn condition(&self) -> Option<Condition> {
        let scaler = self.view.scaler?;
        let explain = |target: &Target| {
            let Utilization { resource, percent, .. } = target.utilization;
            let rule = match target.verdict.rule {
                Rule::Hold => "is held at the template's, and the replica count follows load".into(),
                Rule::Shrink => {
                    format!("is lowered, since the workload idles at minReplicas ({})", scaler.min_replicas)
                }
                Rule::Grow => format!("is raised, since demand exceeds maxReplicas ({})", scaler.max_replicas),
            };
            format!("{} scales on {resource} at {percent}% of the request, so that request {rule}.", scaler.meta.name)
        };
        let rules = || self.targets.iter().map(|target| target.verdict.rule);
        let reason = match rules().find(|rule| *rule != Rule::Hold).or(rules().next())? {
            Rule::Hold => "RequestHeld",
            Rule::Shrink => "IdleAtMinReplicas",
            Rule::Grow => "PressingOnMaxReplicas",
        };
        let message = self.targets.iter().map(explain).collect::<Vec<_>>().join(" ");
        Some(Condition::new(condition::SCALED_HORIZONTALLY, true, reason, message))
    }
}

/// What the user asked for: in the pod template, else in the newest pod before it was sized. A limit alone sets the
/// request too. Without either there is no utilisation, and the container is sized as usual.
fn template_request(view: &VpaView, name: &str, resource: Resource) -> Option<i64> {
    let template = view.workload.iter().flat_map(|workload| &workload.template);
    let listed = template
        .filter(|(listed, _)| **listed == *name)
        .find_map(|(_, own)| own.requests[resource].or(own.limit(resource)));
    let newest = || view.pods.iter().filter(|pod| pod.container(name).is_some()).max_by_key(|pod| pod.meta.created);
    let request = listed.or_else(|| newest()?.container(name)?.original().requests[resource])?;
    Some(resource.whole(request)).filter(|request| *request > 0)
}
