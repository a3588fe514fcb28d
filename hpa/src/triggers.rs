//! Connects the triggers of `podfit_triggers` to the cluster.
//!
//! `spec` checks an object's triggers without any I/O. `credentials` and `environment` look up what they point to, and
//! `slot` keeps one trigger defined from those values. [`Feed`] reads all the triggers of one object.

mod credentials;
mod environment;
mod feed;
mod flags;
mod keyring;
mod lookup;
mod slot;
mod spec;

pub use feed::{Feed, Freshness, Outcome};
pub use flags::TriggerFlags;
pub use keyring::Keyring;
pub use lookup::{Scope, Workload};
pub use spec::{External, MetricType, Triggers};
