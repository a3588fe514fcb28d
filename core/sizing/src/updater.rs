//! The updater's loop, without its I/O: events and the time go in, and calls come out.
//!
//! A watch event plans the one VPA that it concerns, and a pass plans them all. Planning never waits. The program makes each
//! [`Call`], and hands its result back as an [`Event`]. The simulation drives this same code.

mod acting;
mod messages;
mod planning;
mod state;

pub use messages::{Call, Event, Failure, PodUsage};
pub use state::{Config, Updater};
