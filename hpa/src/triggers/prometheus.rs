//! The `prometheus` trigger: the value of an instant query that gives one series.

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use podfit_cluster::http::Limits;
use podfit_cluster::prometheus::{Prometheus, Series};

use super::metadata::server;
use super::{Access, Definition, Metadata, Reading, Source};

struct Query {
    address: String,
    text: String,
    parameters: Vec<(String, String)>,
    headers: Vec<(String, String)>,
    null_is_zero: bool,
    limits: Limits,
}

pub(super) fn define(metadata: &Metadata) -> Result<Definition> {
    ensure!(metadata.text("awsRegion").is_none(), "metadata.awsRegion is not supported; query through a signing proxy");
    let mut parameters = metadata.pairs("queryParameters")?;
    parameters.extend(metadata.text("namespace").map(|namespace| ("namespace".into(), namespace.into())));
    let query = Query {
        address: metadata.url("serverAddress")?.into(),
        text: metadata.required("query")?.into(),
        parameters,
        headers: metadata.pairs("customHeaders")?,
        null_is_zero: metadata.flag("ignoreNullValues")?.unwrap_or(true),
        limits: Limits { time: metadata.timeout()?, bytes: 256 << 10 },
    };
    Ok(Definition {
        suffix: "prometheus".into(),
        target: metadata.number("threshold")?,
        activation: metadata.number("activationThreshold")?.unwrap_or(0.0),
        server: server(&query.address),
        source: std::sync::Arc::new(query),
    })
}

impl Source for Query {
    fn read<'a>(&'a self, access: &'a Access, _: Timestamp) -> BoxFuture<'a, Result<Reading>> {
        async move {
            let headers = access.proof.headers.clone();
            let headers = self.headers.iter().try_fold(headers, |all, (name, value)| all.with(name, value))?;
            let server = Prometheus {
                client: access.client.clone(),
                address: self.address.clone(),
                headers,
                limits: self.limits,
            };
            let parameters = self.parameters.iter().chain(&access.proof.query);
            let parameters: Vec<_> = parameters.map(|(name, value)| (name.as_str(), value.as_str())).collect();
            self.reading(&server.query(&self.text, &parameters).await?)
        }
        .boxed()
    }
}

impl Query {
    fn reading(&self, answer: &[Series]) -> Result<Reading> {
        let null = match answer {
            [] => "nothing".to_owned(),
            [series] => match series.points.last().context("the query gave a series without a plain value")? {
                _ if series.points.len() > 1 => bail!("the query gave a range; wrap it in a function such as rate()"),
                (_, value) if value.is_finite() => return Ok(Reading::of(*value)),
                (_, value) => value.to_string(),
            },
            _ => bail!("the query gave {} series; make them one, as with sum()", answer.len()),
        };
        ensure!(self.null_is_zero, "the query gave {null}, and ignoreNullValues is false");
        let warning =
            format!("the query gave {null}, which reads as 0; ignoreNullValues: \"false\" holds replicas instead");
        Ok(Reading { warning: Some(warning), ..Reading::of(0.0) })
    }
}
