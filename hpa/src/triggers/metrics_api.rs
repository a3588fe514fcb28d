//! The `metrics-api` trigger: a figure that an application serves over HTTP.

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use podfit_cluster::http::Limits;

use super::document::Location;
use super::metadata::server;
use super::{Access, Definition, Metadata, Reading, Source};

struct Endpoint {
    url: String,
    location: Location,
    limits: Limits,
}

pub(super) fn define(metadata: &Metadata) -> Result<Definition> {
    let aggregate = metadata.flag("aggregateFromKubeServiceEndpoints")?.unwrap_or(false);
    ensure!(!aggregate, "metadata.aggregateFromKubeServiceEndpoints is not supported; sum over pods in Prometheus");
    let location = metadata.required("valueLocation")?;
    let endpoint = Endpoint {
        url: metadata.url("url")?.into(),
        location: Location::parse(metadata.text("format").unwrap_or("json"), location)?,
        limits: Limits { time: metadata.timeout()?, bytes: 1 << 20 },
    };
    Ok(Definition {
        suffix: format!("metric-api-{location}"),
        target: metadata.number("targetValue")?,
        activation: metadata.number("activationTargetValue")?.unwrap_or(0.0),
        server: server(&endpoint.url),
        source: std::sync::Arc::new(endpoint),
    })
}

impl Source for Endpoint {
    fn read<'a>(&'a self, access: &'a Access, _: Timestamp) -> BoxFuture<'a, Result<Reading>> {
        async move {
            let mut url = self.url.clone();
            if let Some(key) = &access.proof.query {
                url.push(if url.contains('?') { '&' } else { '?' });
                url.push_str(&serde_urlencoded::to_string([key])?);
            }
            let reply = access.client.get(&url, &access.proof.headers, self.limits).await?;
            ensure!(reply.status == http::StatusCode::OK, "the server answered {}", reply.status);
            self.location.find(&String::from_utf8_lossy(&reply.body)).map(Reading::of)
        }
        .boxed()
    }
}
