//! A bound on the sum of a pod's requests or limits.

use podfit_api::slim::Pod;
use podfit_api::{Amount, Resource, Resources};

use super::result::Cap;

/// Which of a container's two figures a rule is about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Side {
    Requests,
    Limits,
}

/// The most that a pod's containers may have together, overhead aside.
pub(super) struct Ceiling {
    pub side: Side,
    pub amount: Amount,
    pub cap: Cap,
    pub rule: String,
}

impl Side {
    pub fn of(self, resources: &Resources, resource: Resource) -> Option<Amount> {
        match self {
            Self::Requests => resources.requests[resource],
            Self::Limits => resources.limits[resource],
        }
    }

    /// The pod's total, overhead and pod-level resources aside.
    pub fn total(self, pod: &Pod, resources: &[Resources], resource: Resource) -> Amount {
        pod.total(|index| self.of(&resources[index], resource).unwrap_or_default())
    }
}
