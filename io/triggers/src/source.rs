//! What a kind of trigger provides.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;

use crate::context::Context;
use crate::reading::{Metric, Reading};

/// What a trigger's settings come to.
pub struct Definition {
    /// `None` if only its server knows.
    pub metric: Option<Metric>,
    /// The server that it asks, if any. Only reads of one server queue behind each other.
    pub server: String,
    /// The time that one read may take.
    pub timeout: Duration,
    pub source: Box<dyn Source>,
}

/// Seconds since 1970: every `step` from `start` to `end`.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub end: i64,
    pub step: i64,
}

/// Something that can be asked for a number.
#[async_trait]
pub trait Source: Send + Sync {
    /// Reads the figure. A source lacks this only when its Cargo feature is off.
    async fn read(&self, _: &Context) -> Result<Reading> {
        bail!("this build of podfit has no client for it")
    }

    /// Asks the server for the metrics, if the definition has none.
    async fn metrics(&self, _: &Context) -> Result<Vec<Metric>> {
        bail!("this build of podfit has no client for it")
    }

    /// Calls `on_active` whenever the server says so, until the server ends the stream.
    async fn listen(&self, _: &Context, _on_active: &(dyn Fn() + Sync)) -> Result<()> {
        std::future::pending().await
    }

    /// Past values, if the server keeps any.
    async fn history(&self, _: &Context, _: Span) -> Result<Option<Vec<(i64, f64)>>> {
        Ok(None)
    }
}

/// How the figures of several queues become one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Sum,
    Average,
    Max,
}

impl Operation {
    pub const NAMES: [(&str, Self); 3] = [("sum", Self::Sum), ("avg", Self::Average), ("max", Self::Max)];

    /// No figures give 0.
    pub fn apply(self, figures: &[f64]) -> f64 {
        match self {
            Self::Sum => figures.iter().sum(),
            Self::Average => figures.iter().sum::<f64>() / figures.len().max(1) as f64,
            Self::Max => figures.iter().copied().fold(0.0, f64::max),
        }
    }
}
