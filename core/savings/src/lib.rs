//! What a VPA has saved, what it could still save, and what that cost.
//!
//! [`savings`] is the only place where this is worked out. The plugin's `get` and `report` and the recommender's metrics
//! all call it, so they show the same figures. It does no I/O and reads no clock.
//!
//! Every figure is a sum of requests over the pods that exist now. A freed request saves money only once a node is removed.

use jiff::Timestamp;
use podfit_api::slim::{Container, Pod};
use podfit_api::tally::Tally;
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource};
use podfit_world::NamespaceIndex;

/// The results of one VPA, or the sum of several.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Savings {
    /// The live pods that are counted.
    pub pods: usize,
    /// What they would request as their templates made them.
    pub original: ByResource<Amount>,
    /// What they request now.
    pub current: ByResource<Amount>,
    /// What they would request at their targets. A container without a target counts as it is now.
    pub recommended: ByResource<Amount>,
    /// When the first pod was changed, if that is known.
    pub since: Option<Timestamp>,
    /// What the changes have cost since then.
    pub cost: Cost,
}

/// The disruptions that the updater has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub evictions: u64,
    pub resizes: u64,
    pub oom_kills: u64,
    pub rollbacks: u64,
}

/// The results of a VPA. A pod that two VPAs cover counts only for the one that wins it, so results can be added up.
pub fn savings(namespace: &NamespaceIndex, vpa: &Vpa) -> Savings {
    let tally = Tally::read(vpa);
    let Tally { evictions, resizes, oom_kills, rollbacks, .. } = tally;
    let cost = Cost { evictions, resizes, oom_kills, rollbacks };
    let of_pods: Savings =
        namespace.pods_won_by(vpa).into_iter().filter(|pod| pod.is_live()).map(|pod| of_pod(namespace, vpa, pod)).sum();
    Savings { since: earlier(tally.since, of_pods.since), cost, ..of_pods }
}

fn of_pod(namespace: &NamespaceIndex, vpa: &Vpa, pod: &Pod) -> Savings {
    // This is the scheduler's count. A large init container or a pod-level request can leave nothing to save.
    let total = |request: &dyn Fn(&Container, Resource) -> Amount| {
        ByResource::from_fn(|resource| {
            let of_containers = || pod.total(|index| request(&pod.containers[index], resource));
            pod.traits.resources.requests[resource].unwrap_or_else(of_containers)
        })
    };
    let original = total(&|container, resource| original_request(namespace, pod, container, resource));
    let current = total(&|container, resource| container.current().request(resource));
    let recommended =
        total(&|container, resource| target(vpa, container, resource).unwrap_or(container.current().request(resource)));
    // The updater does not count the pods that the webhook sizes, so their age is the only record of when that began.
    let was_created_so = original != current && !pod.marked_resized;
    Savings {
        pods: 1,
        original,
        current,
        recommended,
        since: was_created_so.then_some(pod.meta.created),
        ..Savings::default()
    }
}

/// podfit records the original request on each pod that it changes. Upstream's webhook does not, so for a pod that it
/// sized, the template of the pod's controller is used.
fn original_request(namespace: &NamespaceIndex, pod: &Pod, container: &Container, resource: Resource) -> Amount {
    let in_template = || {
        let template = &namespace.workload(pod.meta.owner.as_ref()?)?.template;
        let (_, resources) = template.iter().find(|(name, _)| *name == container.name)?;
        // The API server gives a container that has only a limit a request of the same size.
        resources.requests[resource].or(resources.limits[resource])
    };
    let on_pod = container.original().request(resource);
    if pod.seen_by_webhook && container.recorded_original.is_none() { in_template().unwrap_or(on_pod) } else { on_pod }
}

fn target(vpa: &Vpa, container: &Container, resource: Resource) -> Option<Amount> {
    if container.injected || !vpa.policy(&container.name).controls(resource) {
        return None;
    }
    vpa.recommendation(&container.name)?.target.get(resource)
}

fn earlier(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}

impl Savings {
    /// What is saved now. It is negative if the pods were given more than their templates ask for.
    pub fn saved(&self) -> ByResource<Amount> {
        ByResource::from_fn(|resource| self.original[resource] - self.current[resource])
    }

    /// What would also be saved if every pod had its target. It is negative if the targets are higher than the requests.
    pub fn possible(&self) -> ByResource<Amount> {
        ByResource::from_fn(|resource| self.current[resource] - self.recommended[resource])
    }
}

impl std::ops::Add for Savings {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = |of: fn(&Self) -> ByResource<Amount>| ByResource::from_fn(|r| of(&self)[r] + of(&other)[r]);
        Self {
            pods: self.pods + other.pods,
            original: sum(|savings| savings.original),
            current: sum(|savings| savings.current),
            recommended: sum(|savings| savings.recommended),
            since: earlier(self.since, other.since),
            cost: Cost {
                evictions: self.cost.evictions.saturating_add(other.cost.evictions),
                resizes: self.cost.resizes.saturating_add(other.cost.resizes),
                oom_kills: self.cost.oom_kills.saturating_add(other.cost.oom_kills),
                rollbacks: self.cost.rollbacks.saturating_add(other.cost.rollbacks),
            },
        }
    }
}

impl std::iter::Sum for Savings {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), std::ops::Add::add)
    }
}

#[cfg(test)]
mod tests;
