//! Runs the replica engine over a history of demand, and scores the result.
//!
//! Demand is in pods: 1 is what one pod serves at 100%. A row's demand lasts until the next row, and the autoscaler
//! sees it only then. A pod is paid for at once and serves after its start-up time. The youngest pods are removed first.

mod frontier;
mod run;
mod score;

pub use frontier::{Frontier, Ratios};
pub use run::{Row, Setup, simulate};
pub use score::Score;

#[cfg(test)]
mod tests;
