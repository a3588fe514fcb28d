//! How many pods may be stopped, and how fast. Nothing here knows of a VPA, does I/O or reads a clock.
//!
//! A [`Budget`] protects one workload and honours PodDisruptionBudgets. The [`RateLimit`] protects the cluster. A
//! [`BackOff`] keeps a disruption that did no good from being repeated at once.

mod back_off;
mod budget;
mod rate_limit;

pub use back_off::BackOff;
pub use budget::{Budget, Disruption, Refusal};
pub use rate_limit::{Rate, RateLimit};
