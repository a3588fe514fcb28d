//! One autoscaler's sync: read the target and the metrics, let the engine decide, write `/scale`, and report.
//!
//! It works from an HPA spec, which is a stored HPA's or a ScaledObject's. A step that fails ends the sync with a
//! condition, and leaves the replicas as they are.

mod measure;
mod pods;
mod report;
mod sync;

pub use measure::{Externals, Survey};
pub use pods::{ready, serving};
pub use report::Report;
pub use sync::{Autoscaler, Request};
