//! The `metrics-api` trigger: a figure that an application serves over HTTP.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use podfit_grammars::document::{Location, MAX_REPLY_BYTES};
use podfit_net::url::Url;

use crate::context::{Context, body};
use crate::identity::http::Login;
use crate::reading::Reading;
use crate::settings::{SHORT_TIMEOUT, Settings};
use crate::source::{Definition, Source};

/// A longer reply can take some milliseconds to search, so that is done away from the other objects' tasks.
const QUICK_REPLY_BYTES: usize = 16 << 10;

struct Endpoint {
    url: Url,
    location: Arc<Location>,
    login: Login,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let aggregate = settings.get("aggregateFromKubeServiceEndpoints").flag(false)?;
    ensure!(!aggregate, "metadata.aggregateFromKubeServiceEndpoints is not supported; sum over pods in Prometheus");
    let path = settings.get("valueLocation").required()?;
    let url = settings.get("url").url()?;
    let location = Location::parse(settings.get("format").text().unwrap_or("json"), path)?.into();
    Ok(Definition {
        metric: settings.metric(format!("metric-api-{path}"), ["targetValue", "activationTargetValue"], None)?,
        server: url.address().to_string(),
        timeout: settings.timeout(SHORT_TIMEOUT)?,
        source: Box::new(Endpoint { url, location, login: Login::from_modes(settings)? }),
    })
}

#[async_trait]
impl Source for Endpoint {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let reply = self.login.get(cx, self.url.clone(), MAX_REPLY_BYTES).await?;
        let (location, is_quick) = (self.location.clone(), reply.response.body.len() <= QUICK_REPLY_BYTES);
        let find = move || Ok(Reading::of(location.find(body(&reply)?)?));
        if is_quick { find() } else { tokio::task::spawn_blocking(find).await? }
    }
}
