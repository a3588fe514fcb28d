//! The `keda.sh/v1alpha1` resources, with KEDA's field names so that its manifests apply unchanged.
//!
//! The schemas keep unknown fields wherever KEDA has more than podfit reads. Such a field then reaches the worker,
//! which can name it in a condition, and objects that KEDA stored lose nothing.

mod authentication;
mod scaled_job;
mod scaled_object;
mod status;
mod trigger;

pub use authentication::*;
pub use scaled_job::*;
pub use scaled_object::*;
pub use status::*;
pub use trigger::*;

/// The finalizer that holds an object until its deletion has been acted on.
pub const FINALIZER: &str = "finalizer.keda.sh";
