//! The recommender: usage and OOM kills in, each VPA's status out.
//!
//! The core does no I/O. A [`record::Record`] holds one VPA's histories, a [`subject::Subject`] is that VPA as the cluster
//! shows it now, and [`advice::advise`] makes a status from the two.
//!
//! The shell is a few loops that share the records on one thread, and that run only while this replica leads:
//!
//! | Loop | Woken by | Does |
//! | --- | --- | --- |
//! | passes | the interval | loads new VPAs' checkpoints, samples, saves to the store, writes statuses |
//! | edits | a new or changed VPA | the same for that VPA |
//! | kills | an OOM kill | raises the floor and writes the status, ahead of the rate limit |
//! | past | a pass | fetches earlier usage from Prometheus |
//! | checkpoints | a pass | writes those that are due, one at a time, and collects orphans |

pub mod advice;
pub mod archive;
pub mod flags;
mod metrics;
pub mod record;
mod service;
pub mod store;
pub mod subject;
#[cfg(test)]
mod tests;
mod usage;

pub use service::serve;
