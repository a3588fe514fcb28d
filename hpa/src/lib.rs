//! The horizontal autoscaler.

pub mod engine;
