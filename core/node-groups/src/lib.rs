//! Which nodes to add, and which to drain and remove. Nothing here does I/O or reads a clock.
//!
//! [`plan()`] takes the [`Cluster`], the provider's [`Group`]s, the [`Memory`] of earlier passes and the time. It returns
//! the [`Action`]s that are due now, and a [`Report`] of why everything else stays as it is. A drain is a state machine
//! in that memory, which each pass moves one step, so a new process goes on where the old one stopped.

mod action;
mod balance;
mod blocking;
mod cluster;
mod drain;
mod expander;
mod facts;
mod group;
mod limits;
mod memory;
mod orders;
mod packing;
mod pass;
mod plan;
pub mod report;
mod room;
mod scale_down;
mod scale_up;
mod settings;
mod shape;
mod sizes;
mod survey;
mod template;
#[cfg(test)]
mod tests;

pub use action::{Action, Notice, Plan, PodRef, Removal, RemovalCause, Subject};
pub use cluster::Cluster;
pub use expander::Priorities;
pub use facts::{CANDIDATE_TAINT, CORDONED, DELETION_TAINT, NodeFacts};
pub use group::{Group, GroupOptions, Instance, InstanceState};
pub use memory::Memory;
pub use plan::plan;
pub use report::Report;
pub use settings::{Expander, Settings};
pub use shape::Shape;
