//! What podfit's binaries share to live in a cluster: flags, the client, watches, Leases, events, health and metrics.
//! No scaling policy lives here.

mod cache;
mod client;
mod compat;
mod events;
pub mod flags;
mod health;
mod leader;
pub mod metrics;
mod runtime;
pub mod scale;
mod status;
pub mod usage;
pub mod watch;

pub use cache::Cache;
pub use client::{cause, is_object_name, kubernetes_minor, status_code};
pub use compat::*;
pub use events::{EventTarget, Events};
pub use health::{Gate, Health};
pub use leader::{Leader, lease_age};
pub use podfit_world::{Change, Kind, NamespaceIndex, World};
pub use runtime::{Runtime, listen_addresses, run};
pub use status::{annotate_vpa, patch_status};
