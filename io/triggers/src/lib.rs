//! Triggers: the sources of load that ScaledObjects and ScaledJobs name. Nothing here knows of the Kubernetes API.
//!
//! A kind of trigger is one file in `kinds`. It turns its `settings` into a `source::Definition`, without any I/O, and
//! says how to read its figure. The rest is common to all kinds:
//!
//! - [`Trigger`] bounds each read's time, survives a panic, and keeps credentials out of messages.
//! - `context` shares connections, reconnects, limits sizes, and dials only through the guard.
//! - `protocols` speak to servers over those connections, and `identity` gets and renews tokens.
//!
//! A figure that is not known is always a failure, and never 0.
#![cfg_attr(
    not(all(feature = "aws", feature = "grpc", feature = "mysql", feature = "postgresql", feature = "redis")),
    allow(dead_code, unused_imports, reason = "settings are still read for a client that is left out")
)]

mod context;
mod identity;
mod inputs;
mod kinds;
mod network;
mod protocols;
mod reading;
pub mod settings;
mod source;
mod trigger;

pub use inputs::{Inputs, Owner, PodIdentity, Pods};
pub use kinds::RESOURCES;
pub use network::{Network, WorkerIdentity, refuse_link_local};
pub use reading::{Metric, Reading};
pub use trigger::{Outline, Trigger, check};

#[cfg(test)]
mod tests;
