//! The `cron` trigger: asks for a fixed number of replicas between two schedules.

use std::num::NonZeroU32;

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use podfit_grammars::cron::Window;

use crate::context::Context;
use crate::reading::{Metric, Reading};
use crate::settings::{SHORT_TIMEOUT, Settings};
use crate::source::{Definition, Source};

struct Schedule {
    window: Window,
    replicas: NonZeroU32,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let zone = settings.get("timezone").required()?;
    let (start, end) = (settings.get("start").required()?, settings.get("end").required()?);
    let window = Window::parse(zone, start, end)?;
    let replicas = settings.get("desiredReplicas").read("write 1 or more", |text| text.parse().ok())?;
    let suffix = format!("cron-{zone}-{}-{}", spell(start), spell(end));
    Ok(Definition {
        metric: Some(Metric { suffix, target: Some(1.0), activation: 0.0 }),
        server: String::new(),
        timeout: SHORT_TIMEOUT,
        source: Box::new(Schedule { window, replicas: replicas.context("metadata.desiredReplicas is missing")? }),
    })
}

/// A schedule as KEDA writes it in a metric's name.
fn spell(schedule: &str) -> String {
    schedule.replace(char::is_whitespace, "").replace('*', "x").replace('/', "Sl").replace('?', "Qm").replace(',', "Cm")
}

#[async_trait]
impl Source for Schedule {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        Ok(Reading::of(if self.window.is_open(cx.now) { self.replicas.get().into() } else { 0.0 }))
    }
}
