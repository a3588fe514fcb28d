//! What podfit's binaries share to live in a cluster: flags, the client, watches, Leases, events, health and metrics.
//! No scaling policy lives here.

mod cache;
pub mod client;
mod compat;
mod events;
mod failure;
pub mod flags;
mod health;
mod lanes;
mod leader;
pub mod metrics;
pub mod metrics_api;
mod name;
pub mod offer;
mod runtime;
pub mod scale;
mod status;
pub mod task;
pub mod usage;
pub mod watch;
pub mod webhook_lease;

pub use cache::{Cache, Kinds};
pub use client::kubernetes_minor;
pub use compat::*;
pub use events::{EventTarget, Events};
pub use failure::{Failure, cause, is_rbac_refusal, status_code};
pub use health::{Gate, Health};
pub use leader::{Leader, Term};
pub use name::is_object_name;
pub use podfit_world::{Change, Kind, NamespaceIndex, PodMemory, World};
pub use runtime::{Runtime, listen_addresses, run};
pub use status::{annotate_vpa, annotate_vpa_all, patch_status};
pub use watch::Stale;
pub use webhook_lease::lease_age;
