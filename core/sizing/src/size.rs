//! From a recommendation to resources that the cluster accepts.
//!
//! Each resource is sized by itself. Every sized container gets a slot: a request, the limit that follows from it, and the
//! bounds on both. Rules about one container narrow its slot; rules about the whole pod scale all slots together. Last, the
//! result is checked against the API server's own rules, and a resource that would be refused is left as it came.

mod bounds;
mod ceiling;
mod floors;
mod nodes;
mod purpose;
mod quota;
mod ranges;
mod result;
mod sizer;
mod slot;
mod totals;

pub(crate) use floors::Subject;
pub(crate) use purpose::Turn;
pub use purpose::{InPlace, Purpose};
pub use ranges::policy_conflicts;
pub use result::{Cap, Note, Size};
pub use sizer::Sizer;
pub(crate) use sizer::recent_kill;
