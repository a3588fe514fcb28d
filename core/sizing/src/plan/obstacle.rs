//! Why a size cannot be reached by a resize.

use std::cmp::Ordering;
use std::time::Duration;

use podfit_api::duration::elapsed;
use podfit_api::slim::{Pod, Role};
use podfit_api::{Resource, Resources};
use podfit_world::occupied;

use super::planner::Planner;
use crate::size::Size;

/// After this long a refused resize is tried again, since a quota or a policy may have changed.
const REFUSAL_MEMORY: Duration = Duration::from_secs(6 * 3600);
/// After so many refusals in a row, the pod gets a rest before any other size is tried.
const REFUSALS_TO_REST: u32 = 3;
const REST: Duration = Duration::from_secs(10 * 60);

impl Planner<'_> {
    /// Why the pod cannot get this size in place, if it cannot.
    pub(super) fn obstacle(&self, pod: &Pod, size: &Size) -> Option<String> {
        let forbidden = self.forbidden(pod, &size.resources).map(String::from);
        forbidden.or_else(|| size.refusal.clone()).or_else(|| self.earlier_refusal(pod, &size.resources))
    }

    /// The API server's rules for a resize.
    pub(super) fn forbidden(&self, pod: &Pod, resources: &[Resources]) -> Option<&'static str> {
        let minor = self.facts.kubernetes_minor;
        let lowers_memory_limit = pod.containers.iter().zip(resources).any(|(container, new)| {
            let lower = |limit| container.spec.limits.memory.is_none_or(|old| limit < old);
            !container.restarts_on.memory && new.limits.memory.is_some_and(lower)
        });
        let changes_init =
            pod.containers.iter().zip(resources).any(|(old, new)| old.role == Role::Init && old.spec != *new);
        if minor < 33 {
            Some("Kubernetes before 1.33 cannot resize pods")
        } else if let Some(cause) = pod.cannot_resize() {
            Some(cause)
        } else if pod.qos_with(|index| resources[index]) != pod.qos() {
            Some("the resize would change its QoS class")
        } else if changes_init {
            Some("a LimitRange's defaults would change an init container")
        } else if minor == 33 && lowers_memory_limit {
            Some("Kubernetes 1.33 lowers a memory limit only with a restart")
        } else {
            None
        }
    }

    /// Why a resize was lately turned down, if this one goes at least as far in each request that it changed, or comes
    /// during a rest.
    pub(super) fn earlier_refusal(&self, pod: &Pod, resources: &[Resources]) -> Option<String> {
        let refused = pod.refused.as_ref().filter(|refused| elapsed(refused.at, self.facts.now) < REFUSAL_MEMORY)?;
        let asks = pod.requests_with(|index| resources[index]);
        let changed_no_request = Resource::ALL.iter().all(|r| refused.asked.request(*r) == occupied(pod, *r));
        let goes_as_far = |resource: Resource| {
            let (then, now) = (refused.asked.request(resource), asks.request(resource));
            match then.cmp(&occupied(pod, resource)) {
                Ordering::Greater => now >= then,
                Ordering::Less => now <= then,
                Ordering::Equal => now == then || !changed_no_request,
            }
        };
        let resting = refused.earlier >= REFUSALS_TO_REST - 1 && elapsed(refused.at, self.facts.now) < REST;
        (resting || Resource::ALL.into_iter().all(goes_as_far)).then(|| refused.cause.clone())
    }
}
