//! A smaller size is a trial: it is tried on one pod, watched, and taken back if it hurts.
//!
//! For each container, a [`Record`] holds the size that is known to work, the size on trial, and the sizes that failed. The
//! updater brings the records up to date from the pods before each plan, and stores them on the VPA as [`KnownSizes`]. The
//! webhook only reads them. Both turn them into floors under a container's size, so a rollback is an ordinary change to a
//! pod that is below its floor.

mod health;
mod known;
mod record;
mod review;
mod sizes;

pub use health::{Symptom, symptom};
pub(crate) use health::{failed_again, unready_since};
pub use known::KnownSizes;
pub(crate) use known::RequestCeiling;
pub use record::{Failure, Record, Sign, Trial, Verdict};
pub use review::Finding;
pub(crate) use review::{AtCpuLimit, Member, Review};
pub(crate) use sizes::{is_below, lowers_limit};
