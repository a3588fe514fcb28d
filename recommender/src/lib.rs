//! The recommender: usage and OOM kills in, each VPA's status out.
//!
//! The decisions are in [`podfit_advice`]. This crate is a few loops that share the records on one thread, and that run only while this replica leads:
//!
//! | Loop | Woken by | Does |
//! | --- | --- | --- |
//! | passes | the interval | loads new VPAs' checkpoints, samples, saves to the store, writes statuses |
//! | edits | a new or changed VPA | the same for that VPA |
//! | kills | an OOM kill | raises the floor and writes the status, ahead of the rate limit |
//! | backfill | a pass | fetches earlier usage from Prometheus |
//! | checkpoints | a pass | writes those that are due, one at a time, and collects orphans |
//! | onboarding | a change in a namespace with the label `podfit.io/auto-vpa` | creates, updates and deletes its VPAs |

mod compat;
pub mod flags;
mod metrics;
mod service;
pub mod store;
mod usage;

pub use compat::{advice, archive, record, subject};
pub use service::serve;
