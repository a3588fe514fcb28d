//! The small languages in KEDA's objects, with the meaning that KEDA gets from Go's libraries.
//!
//! | Module | Reads | KEDA uses |
//! | --- | --- | --- |
//! | [`cron`] | The schedules of a `cron` trigger | robfig/cron 3.0 |
//! | [`formula`] | `scalingModifiers.formula` | expr-lang/expr 1.17 |
//! | [`document`] | `valueLocation`, and the reply that it points into | tidwall/gjson 1.19, yaml.v3, Prometheus |
//!
//! Tenants write this text, and one worker reads it for all of them. So every function here has a bound on its time
//! and memory, and a feature that podfit lacks is refused by name.

mod budget;
pub mod cron;
pub mod document;
mod error;
pub mod formula;

pub use error::Error;
