//! Usage and OOM kills in, a VPA's status out. Nothing here does I/O or reads a clock.
//!
//! A [`Record`] holds one VPA's histories, a [`VpaView`] is that VPA as the cluster shows it now, and [`advise`] makes a
//! status from the two. The recommender runs this on live usage, and the plugin runs it on recorded usage.

mod advice;
mod checkpointed;
mod conditions;
mod earlier;
mod flags;
mod horizontal;
mod observe;
pub mod onboarding;
mod record;
#[cfg(test)]
mod tests;
mod view;

pub use advice::{Advice, advise};
pub use checkpointed::{Checkpointed, Urgency};
pub use earlier::EarlierUsage;
pub use flags::{ModelFlags, OutputFlags, seconds};
pub use record::{BackfillState, Key, Record, Tracked};
pub use view::VpaView;
