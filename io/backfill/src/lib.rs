//! Containers' earlier usage, from cAdvisor's series in Prometheus.
//!
//! Most of the pods behind that usage are long gone, so they are found by the names that their controller gives, and
//! by their labels too if a metric for those is named. Usage is read a day at a time. The recommender reads one
//! workload with [`Backfill::read`], and the plugin reads a whole namespace with [`Backfill::records`]. Both get the same
//! samples.

mod flags;
mod namespace;
mod pods;
mod reader;
mod server;
mod steps;
#[cfg(test)]
mod tests;

pub use flags::BackfillFlags;
pub use pods::{Target, name_pattern};
pub use reader::Backfill;
pub use server::{Observer, Transport};
