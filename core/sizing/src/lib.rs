//! What size a pod should have, and what may be done about it now.
//!
//! [`Sizer`] turns a recommendation into resources that the cluster will accept. [`admit`] applies it to a new pod, and
//! [`plan()`] to the running pods of a VPA. The webhook, the updater and the plugin all come through here, so they cannot
//! disagree. [`trial`] watches what a smaller size does to a workload, and [`updater`] decides when to plan and which calls
//! to make. Everything is a function of a [`podfit_world::World`], settings and `now`.

mod admission;
pub mod plan;
mod settings;
pub mod size;
#[cfg(test)]
mod tests;
pub mod trial;
pub mod updater;

pub use admission::{Admission, admit};
pub use plan::plan;
pub use settings::{Settings, UpdateSettings};
pub use size::{Sizer, policy_conflicts};
