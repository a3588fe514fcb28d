//! The `prometheus` trigger: the value of an instant query that gives one series.

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use podfit_net::prometheus::{Answer, read_reply};
use podfit_net::url::Url;

use crate::context::{Context, LARGE_REPLY};
use crate::identity::http::{Login, Provider};
use crate::identity::{aws, azure, google};
use crate::reading::Reading;
use crate::settings::Place::{Auth, Meta};
use crate::settings::{SHORT_TIMEOUT, Settings};
use crate::source::{Definition, Source, Span};

const MAX_REPLY_BYTES: usize = 256 << 10;

const AZURE_DOMAINS: [&str; 3] =
    ["prometheus.monitor.azure.com", "prometheus.monitor.azure.us", "prometheus.monitor.azure.cn"];

struct Query {
    address: Url,
    /// The query, and then the other parameters.
    parameters: Vec<(String, String)>,
    null_is_zero: bool,
    login: Login,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let address = settings.get("serverAddress").url()?;
    let mut parameters = vec![("query".into(), settings.get("query").required()?.into())];
    parameters.extend(settings.get("queryParameters").pairs()?);
    parameters.extend(settings.get("namespace").owned().map(|namespace| ("namespace".into(), namespace)));
    let metric = settings.metric("prometheus".into(), ["threshold", "activationThreshold"], None)?;
    let (timeout, null_is_zero) = (settings.timeout(SHORT_TIMEOUT)?, settings.get("ignoreNullValues").flag(true)?);

    let mut login = Login::from_modes(settings)?;
    for (name, value) in settings.get("customHeaders").pairs()? {
        login.headers = login.headers.with(&name, &value)?;
    }
    if !login.has_modes {
        login.provider = cloud(settings)?;
    }
    let server = address.address().to_string();
    Ok(Definition { metric, server, timeout, source: Box::new(Query { address, parameters, null_is_zero, login }) })
}

/// The login to a cloud's managed Prometheus.
fn cloud(settings: &Settings) -> Result<Option<Provider>> {
    let resource = azure::by_cloud(settings, &AZURE_DOMAINS, "azureManagedPrometheusResourceURL")?;
    if let Some(identity) = azure::Identity::of(settings) {
        let scope = if resource.contains("://") { resource.into() } else { format!("https://{resource}/.default") };
        return Ok(Some(Provider::Azure(identity, azure::Audience { scope, domains: &AZURE_DOMAINS })));
    }
    if settings.find("awsRegion", &[Meta, Auth]).text().is_some() {
        return Ok(Some(Provider::Aws(aws::Account::of(settings)?, "aps")));
    }
    Ok(google::Account::of(settings)?.map(Provider::Google))
}

#[async_trait]
impl Source for Query {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let answer = self.ask(cx, self.address.join("api/v1/query"), MAX_REPLY_BYTES).await?;
        let gap = gap(&answer);
        let null = match answer.series.as_slice() {
            [] => "nothing".to_owned(),
            [series] => match series.points.last().context("the query gave a series without a plain value")? {
                _ if series.points.len() > 1 => bail!("the query gave a range; wrap it in a function such as rate()"),
                (_, value) if value.is_finite() => return Ok(Reading { warning: gap, ..Reading::of(*value) }),
                (_, value) => value.to_string(),
            },
            several => bail!("the query gave {} series; make them one, as with sum()", several.len()),
        };
        if let Some(gap) = gap {
            bail!("the query gave {null}, and {gap}");
        }
        ensure!(self.null_is_zero, "the query gave {null}, and ignoreNullValues is false");
        let warning =
            format!("the query gave {null}, which reads as 0; ignoreNullValues: \"false\" holds replicas instead");
        Ok(Reading { warning: Some(warning), ..Reading::of(0.0) })
    }

    async fn history(&self, cx: &Context, span: Span) -> Result<Option<Vec<(i64, f64)>>> {
        let mut url = self.address.join("api/v1/query_range");
        for (name, seconds) in [("start", span.start), ("end", span.end), ("step", span.step)] {
            url = url.with(name, &seconds.to_string());
        }
        let answer = self.ask(cx, url, LARGE_REPLY).await?;
        if let Some(gap) = gap(&answer) {
            bail!(gap);
        }
        ensure!(
            answer.series.len() <= 1,
            "the query gave {} series; make them one, as with sum()",
            answer.series.len()
        );
        let points = answer.series.into_iter().flat_map(|series| series.points);
        Ok(Some(points.filter(|(_, value)| value.is_finite()).collect()))
    }
}

impl Query {
    async fn ask(&self, cx: &Context<'_>, url: Url, max_bytes: usize) -> Result<Answer> {
        let url = self.parameters.iter().fold(url, |url, (name, value)| url.with(name, value));
        let reply = self.login.get(cx, url, max_bytes).await?;
        Ok(read_reply(reply.response.status, &reply.response.body)?)
    }
}

/// A warning that the answer may lack data, as when one of Thanos' stores is down. Hints about the query are not that.
fn gap(answer: &Answer) -> Option<String> {
    let warning = answer.warnings.iter().find(|warning| !warning.starts_with("PromQL "))?;
    Some(format!("the server warns that its answer may be incomplete: {warning}"))
}
