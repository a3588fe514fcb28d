//! ResourceQuotas, as last observed.
//!
//! Two ceilings apply. A pod's share is what the namespace's other pods leave, divided over the replicas and a rollout's
//! surge, so that every replica fits and a rollout completes. And no pod can have more than is free when it is admitted.

use std::cell::OnceCell;
use std::sync::Arc;

use podfit_api::slim::{Owner, Pod, Qos, Quota, QuotaAmounts};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_world::NamespaceIndex;

use super::ceiling::{Ceiling, Side};
use super::purpose::Purpose;
use super::result::Cap;

pub(super) struct Quotas<'a> {
    space: &'a NamespaceIndex,
    quotas: Vec<Counted<'a>>,
    own_pods: Vec<&'a Arc<Pod>>,
    /// The pods that the target wants, if it says, and those that it has.
    replicas: Option<u32>,
    live: u32,
}

/// A quota, and what the pods use of it. That is summed when it is first needed.
struct Counted<'a> {
    quota: &'a Quota,
    sums: OnceCell<Sums>,
}

/// Each by [`Side`].
struct Sums {
    all_pods: [ByResource<Amount>; 2],
    own_pods: [ByResource<Amount>; 2],
}

impl<'a> Quotas<'a> {
    pub fn of(space: &'a NamespaceIndex, target: &Owner, pods: &[&'a Arc<Pod>]) -> Self {
        let quotas: Vec<_> = space.quotas().map(|quota| Counted { quota, sums: OnceCell::new() }).collect();
        let pods = if quotas.is_empty() { &[] } else { pods };
        Self {
            space,
            quotas,
            own_pods: pods.to_vec(),
            replicas: space
                .workload(target)
                .and_then(|workload| Some(workload.replicas?.saturating_add(workload.surge))),
            live: pods.iter().filter(|pod| pod.is_live()).count() as u32,
        }
    }

    pub fn ceilings(
        &self,
        pod: &Pod,
        purpose: Purpose<'_>,
        resources: &[Resources],
        resource: Resource,
    ) -> Vec<Ceiling> {
        // A BestEffort pod is about to stop being one, if it has not yet.
        let qos = || match pod.qos_with(|index| resources[index]) {
            Qos::BestEffort => Qos::Burstable,
            qos => qos,
        };
        let sharers = self.replicas.unwrap_or(self.live + u32::from(matches!(purpose, Purpose::Admit))).max(1);
        let overhead = pod.traits.overhead[resource].unwrap_or_default();
        let mut ceilings = Vec::new();
        for counted in self.quotas.iter().filter(|counted| counted.quota.covers(pod, qos)) {
            let quota = counted.quota;
            for side in [Side::Requests, Side::Limits] {
                let Some(hard) = hard(quota, side, resource) else { continue };
                // `status.used` does not yet show the eviction that made room for the pod being admitted.
                let Sums { all_pods, own_pods } = self.sums(counted);
                let others = all_pods[side as usize][resource] - own_pods[side as usize][resource];
                let share = (hard - others).scale(1, sharers.into());
                let not_yet_freed =
                    charge(pod, purpose, side, resource, resources) - usage(pod, side, resource, |i| resources[i]);
                let free =
                    self.room(counted, pod, purpose, side, resource).map_or(Amount::MAX, |free| free - not_yet_freed);
                let (name, key) = (&quota.meta.name, key(side, resource));
                let rule = if share <= free {
                    format!(
                        "ResourceQuota {name} must hold {sharers} such pods within {key} {}",
                        resource.readable(hard)
                    )
                } else {
                    format!("ResourceQuota {name} has no more of {key} free")
                };
                ceilings.push(Ceiling { side, amount: share.min(free) - overhead, cap: Cap::Quota, rule });
            }
        }
        ceilings
    }

    /// Why a quota would refuse the pod with these resources, as far as one resource goes.
    pub fn refusal(
        &self,
        pod: &Pod,
        purpose: Purpose<'_>,
        resources: &[Resources],
        resource: Resource,
    ) -> Option<String> {
        let qos = || pod.qos_with(|index| resources[index]);
        self.quotas.iter().filter(|counted| counted.quota.covers(pod, qos)).find_map(|counted| {
            let (quota, name) = (counted.quota, &counted.quota.meta.name);
            let one_more = Amount::from_milli(if is_counted(quota, pod, purpose) { 0 } else { 1000 });
            let full =
                quota.status.hard.pods.is_some_and(|hard| quota.status.used.pods.unwrap_or_default() + one_more > hard);
            if full && !matches!(purpose, Purpose::Resize(_)) {
                return Some(format!("ResourceQuota {name} would allow no more pods"));
            }
            [Side::Requests, Side::Limits].into_iter().find_map(|side| {
                let free = self.free(counted, pod, purpose, side, resource)?;
                let unspecified = resources.iter().any(|figures| side.of(figures, resource).is_none());
                let held = if matches!(purpose, Purpose::Resize(_)) { used(pod, side, resource) } else { Amount::ZERO };
                if unspecified && pod.traits.resources == Resources::default() {
                    Some(format!("ResourceQuota {name} would want {} on every container", key(side, resource)))
                } else {
                    let over = charge(pod, purpose, side, resource, resources) > free.max(held);
                    over.then(|| format!("ResourceQuota {name} would have too little {} free", key(side, resource)))
                }
            })
        })
    }

    /// The quota that has no room for a replacement with these resources, once other replacements have taken `claimed`.
    pub fn contested(&self, pod: &Pod, resources: &[Resources], claimed: &Resources) -> Option<&'a str> {
        let mut covering = self.quotas.iter().filter(|it| it.quota.covers(pod, || pod.qos_with(|i| resources[i])));
        let is_short = |counted: &Counted<'_>, side: Side, resource| {
            let claimed = side.of(claimed, resource).unwrap_or_default();
            let needs = usage(pod, side, resource, |index| resources[index]);
            let unused = self.free(counted, pod, Purpose::Admit, side, resource);
            claimed > Amount::ZERO && unused.is_some_and(|unused| needs + claimed > unused)
        };
        let short = covering.find(|counted| {
            [Side::Requests, Side::Limits]
                .into_iter()
                .any(|side| Resource::ALL.into_iter().any(|r| is_short(counted, side, r)))
        })?;
        Some(&short.quota.meta.name)
    }

    /// What will be free at the moment that the quota lets this pod in, if that is known.
    fn room(
        &self,
        counted: &Counted<'_>,
        pod: &Pod,
        purpose: Purpose<'_>,
        side: Side,
        resource: Resource,
    ) -> Option<Amount> {
        let unused = self.free(counted, pod, Purpose::Admit, side, resource)?;
        let fits_now = usage(pod, side, resource, |index| *pod.containers[index].original()) <= unused;
        let owner = pod.meta.owner.as_ref().map(|owner| owner.plain_kind());
        match purpose {
            // It gets in only if room has been made that is not yet observed. Cutting it would leave it small for nothing.
            Purpose::Admit if !fits_now => None,
            // These controllers create the replacement while the evicted pod still counts.
            Purpose::Replace if fits_now && matches!(owner, Some("ReplicaSet" | "ReplicationController")) => {
                Some(unused)
            }
            _ => self.free(counted, pod, purpose, side, resource),
        }
    }

    /// What is free for this pod: a pod that exists has its own part too.
    fn free(
        &self,
        counted: &Counted<'_>,
        pod: &Pod,
        purpose: Purpose<'_>,
        side: Side,
        resource: Resource,
    ) -> Option<Amount> {
        let quota = counted.quota;
        let hard = hard(quota, side, resource)?;
        let own = if is_counted(quota, pod, purpose) { used(pod, side, resource) } else { Amount::ZERO };
        // The quota controller can overwrite `status.used` with a sum that lacks a pod which was admitted a moment before.
        let reported = entry(&quota.status.used, side, resource).unwrap_or_default();
        let taken = reported.max(self.sums(counted).all_pods[side as usize][resource]);
        Some(hard - (taken - own).max(Amount::ZERO))
    }

    fn sums<'c>(&self, counted: &'c Counted<'_>) -> &'c Sums {
        counted.sums.get_or_init(|| Sums {
            all_pods: sum(counted.quota, self.space.pods()),
            own_pods: sum(counted.quota, self.own_pods.iter().copied()),
        })
    }
}

/// What these pods use of a quota, by [`Side`].
fn sum<'a>(quota: &Quota, pods: impl Iterator<Item = &'a Arc<Pod>>) -> [ByResource<Amount>; 2] {
    let pods: Vec<_> = pods.filter(|pod| !pod.is_finished() && quota.covers(pod, || pod.qos())).collect();
    [Side::Requests, Side::Limits].map(|side| ByResource::from_fn(|r| pods.iter().map(|pod| used(pod, side, r)).sum()))
}

/// Whether the quota counts the pod already.
fn is_counted(quota: &Quota, pod: &Pod, purpose: Purpose<'_>) -> bool {
    !matches!(purpose, Purpose::Admit) && quota.covers(pod, || pod.qos())
}

fn entry(amounts: &QuotaAmounts, side: Side, resource: Resource) -> Option<Amount> {
    side.of(&Resources { requests: amounts.requests, limits: amounts.limits }, resource)
}

fn key(side: Side, resource: Resource) -> String {
    format!("{}.{resource}", if side == Side::Requests { "requests" } else { "limits" })
}

/// The lower of what is enforced and what is about to be.
fn hard(quota: &Quota, side: Side, resource: Resource) -> Option<Amount> {
    [&quota.spec.hard, &quota.status.hard].into_iter().filter_map(|amounts| entry(amounts, side, resource)).min()
}

fn used(pod: &Pod, side: Side, resource: Resource) -> Amount {
    usage(pod, side, resource, |index| pod.containers[index].spec.max_each(pod.containers[index].current()))
}

/// What the pod would count for. Until a resize is done, each container counts for the more of its old and new size.
fn charge(pod: &Pod, purpose: Purpose<'_>, side: Side, resource: Resource, resources: &[Resources]) -> Amount {
    usage(pod, side, resource, |index| match purpose {
        Purpose::Resize(_) => resources[index].max_each(pod.containers[index].current()),
        Purpose::Admit | Purpose::Replace => resources[index],
    })
}

fn usage(pod: &Pod, side: Side, resource: Resource, resources: impl Fn(usize) -> Resources) -> Amount {
    match side {
        Side::Requests => pod.request_with(resource, resources),
        Side::Limits => pod.limit_with(resource, resources),
    }
}
