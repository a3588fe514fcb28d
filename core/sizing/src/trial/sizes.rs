//! Comparing and combining sizes, figure by figure. A figure that one of the two lacks is never called lower.

use podfit_api::{Amount, ByResource, Resource, Resources};

/// Whether both amounts exist, and the first is the smaller.
pub(super) fn less(amount: Option<Amount>, other: Option<Amount>) -> bool {
    amount.zip(other).is_some_and(|(amount, other)| amount < other)
}

/// Whether any limit is lower than `other`'s.
pub(crate) fn lowers_limit(size: &Resources, other: &Resources) -> bool {
    Resource::ALL.into_iter().any(|resource| less(size.limit(resource), other.limit(resource)))
}

/// Whether any request or limit is lower than `other`'s.
pub(crate) fn is_below(size: &Resources, other: &Resources) -> bool {
    lowers_limit(size, other) || Resource::ALL.into_iter().any(|r| less(size.requests[r], other.requests[r]))
}

/// The smaller of each figure that `size` has.
pub(super) fn at_most(size: &Resources, other: &Resources) -> Resources {
    let smaller = |own: Option<Amount>, other| if less(other, own) { other } else { own };
    Resources {
        requests: ByResource::from_fn(|r| smaller(size.requests[r], other.requests[r])),
        limits: ByResource::from_fn(|r| smaller(size.limit(r), other.limit(r))),
    }
}

pub(super) fn limits_of(size: &Resources) -> Resources {
    Resources { limits: ByResource::from_fn(|resource| size.limit(resource)), ..Resources::default() }
}
