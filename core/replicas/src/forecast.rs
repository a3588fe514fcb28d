//! Replicas ahead of load: one more proposal, made from a week of demand.
//!
//! [`forecast`] is the whole method. It has no settings and fits no model. [`Demand`] is the history that it reads, and
//! [`Record`] is what an autoscaler stores between restarts. docs/forecasting.md has the measured gains.

mod clock_changes;
mod demand;
mod method;
mod record;
mod surface;

pub use demand::Demand;
pub use method::{Basis, Forecast, forecast};
pub use record::{MOST_METRICS, Record, UnreadableRecord};
pub use surface::{
    CONDITION, ENABLED_ANNOTATION, HISTORY_ANNOTATION, LEAD_TIME_ANNOTATION, METRIC_NAME, Options, proposal_in,
    proposal_message,
};

#[cfg(test)]
mod tests;
