//! LimitRanges and pod validation, as the API server applies them.

use podfit_api::slim::{LimitRangeItem, Pod, Role};
use podfit_api::vpa::{ContainerPolicy, Vpa};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_world::NamespaceIndex;

use super::ceiling::Side;

/// All of a namespace's LimitRanges at once.
#[derive(Clone, Debug, Default)]
pub(super) struct Ranges {
    pub container: ByResource<Range>,
    pub pod: ByResource<Range>,
    defaults: Resources,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Range {
    pub min: Option<Amount>,
    pub max: Option<Amount>,
    /// In thousandths.
    pub max_ratio: Option<Amount>,
}

impl Ranges {
    pub fn of(space: &NamespaceIndex) -> Self {
        let mut ranges = Self::default();
        for item in space.limit_ranges().flat_map(|range| &range.spec.limits) {
            for resource in Resource::ALL {
                match &*item.type_ {
                    "Pod" => ranges.pod[resource].narrow(item, resource),
                    "Container" => {
                        ranges.container[resource].narrow(item, resource);
                        let Resources { requests, limits } = &mut ranges.defaults;
                        requests[resource] = requests[resource].or(item.default_request[resource]);
                        limits[resource] = limits[resource].or(item.default[resource]);
                    }
                    _ => {}
                }
            }
        }
        ranges
    }

    /// A container's resources as the API server completes them, at creation and at a resize.
    pub fn with_defaults(&self, resources: Resources) -> Resources {
        Resources {
            requests: ByResource::from_fn(|r| resources.requests[r].or(self.defaults.requests[r])),
            limits: ByResource::from_fn(|r| resources.limits[r].or(self.defaults.limits[r])),
        }
    }

    /// How `minAllowed` or `maxAllowed` itself lies outside the range, if it does.
    pub fn conflict(&self, policy: &ContainerPolicy, resource: Resource) -> Option<String> {
        let show = |amount| resource.readable(amount);
        let most = self.container[resource].max.into_iter().chain(self.pod[resource].max).min();
        let fault = match (policy.min(resource).zip(most), policy.max(resource).zip(self.container[resource].min)) {
            (Some((min, most)), _) if min > most => {
                format!("minAllowed {} is above a LimitRange's max, {}", show(min), show(most))
            }
            (_, Some((max, least))) if max < least => {
                format!("maxAllowed {} is below a LimitRange's min, {}", show(max), show(least))
            }
            _ => return None,
        };
        Some(format!("{fault}, so new pods will be refused; change one of the two"))
    }

    /// Whether a LimitRange for pods would refuse the pod at its template's size.
    pub fn refuses_total(&self, pod: &Pod, resource: Resource) -> bool {
        let range = self.pod[resource];
        let template: Vec<_> =
            pod.containers.iter().map(|container| self.with_defaults(*container.original())).collect();
        let total = |side: Side| side.total(pod, &template, resource);
        range.min.is_some_and(|min| total(Side::Requests) < min)
            || range.max.is_some_and(|max| total(Side::Requests).max(total(Side::Limits)) > max)
    }

    /// Why validation or a LimitRange would refuse the pod with these resources, as far as one resource goes.
    pub fn refusal(&self, pod: &Pod, resources: &[Resources], resource: Resource) -> Option<String> {
        let own = &pod.traits.resources;
        for (container, figures) in pod.containers.iter().zip(resources) {
            let (request, limit) = (figures.requests[resource], figures.limits[resource]);
            let above_pod = container.role == Role::App && own.limits[resource].is_some_and(|most| limit > Some(most));
            let fault = match limit {
                Some(limit) if request > Some(limit) => Some("would be above its limit"),
                _ if above_pod => Some("would be above the pod's own limit"),
                _ => self.container[resource].fault(request, limit),
            };
            if let Some(fault) = fault {
                return Some(format!("the {resource} of container {} {fault}", container.name));
            }
        }
        let total = |side: Side| {
            let any = resources.iter().any(|figures| side.of(figures, resource).is_some());
            any.then(|| side.total(pod, resources, resource))
        };
        let (requests, limits) = (total(Side::Requests), total(Side::Limits));
        let fault = match own.requests[resource].or(own.limits[resource]) {
            Some(most) if requests > Some(most) => Some("would be above its spec.resources"),
            _ => self.pod[resource].fault(own.requests[resource].or(requests), own.limits[resource].or(limits)),
        };
        fault.map(|fault| format!("the {resource} of the pod {fault}"))
    }
}

impl Range {
    fn narrow(&mut self, item: &LimitRangeItem, resource: Resource) {
        let lower = |a: Option<Amount>, b| a.into_iter().chain(b).min();
        self.min = self.min.max(item.min[resource]);
        self.max = lower(self.max, item.max[resource]);
        self.max_ratio = lower(self.max_ratio, item.max_limit_request_ratio[resource]);
    }

    fn fault(&self, request: Option<Amount>, limit: Option<Amount>) -> Option<&'static str> {
        let positive = |amount: Option<Amount>| amount.filter(|amount| *amount > Amount::ZERO);
        let within = |ratio| positive(request).zip(positive(limit)).is_some_and(|(r, l)| !exceeds_ratio(r, l, ratio));
        if self.min.is_some_and(|min| request < Some(min) || limit.is_some_and(|limit| limit < min)) {
            Some("would be below a LimitRange's min")
        } else if self.max.is_some_and(|max| request > Some(max) || limit.is_none_or(|limit| limit > max)) {
            Some("would be above a LimitRange's max")
        } else if self.max_ratio.is_some_and(|ratio| !within(ratio)) {
            Some("would break a LimitRange's maxLimitRequestRatio")
        } else {
            None
        }
    }
}

/// In floating point, as the API server does it: to it, 110 over 100 is more than a ratio of 1.1.
pub(super) fn exceeds_ratio(request: Amount, limit: Amount, ratio: Amount) -> bool {
    limit.milli() as f64 / request.milli() as f64 * 1000.0 > ratio.milli() as f64
}

/// A warning for each `minAllowed` or `maxAllowed` that the namespace's LimitRanges rule out.
pub fn policy_conflicts(space: &NamespaceIndex, vpa: &Vpa) -> Vec<String> {
    let ranges = Ranges::of(space);
    let bounds = vpa.container_policies().iter().flat_map(|policy| Resource::ALL.map(|resource| (policy, resource)));
    let conflicts = bounds.filter(|(policy, resource)| policy.controls(*resource)).filter_map(|(policy, resource)| {
        Some(format!("container {:?}: {resource} {}", policy.container_name, ranges.conflict(policy, resource)?))
    });
    conflicts.collect()
}
