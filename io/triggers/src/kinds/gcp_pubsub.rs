//! The `gcp-pubsub` trigger: the newest point of a subscription's or a topic's metric in Cloud Monitoring.

use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use podfit_net::http::{Request, Tls};
use podfit_net::prometheus::quote;
use podfit_net::url::{Url, escape};
use serde_json::Value;

use crate::context::{Context, SMALL_REPLY, json};
use crate::identity::google::Account;
use crate::reading::Reading;
use crate::settings::Place::{Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings, duration, number};
use crate::source::{Definition, Source};

const API: &str = "https://monitoring.googleapis.com";

/// The variable with which `gcloud` too is pointed at another endpoint, such as a private one.
const API_OVERRIDE: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING";

/// Points come once a minute and can be two minutes late, so a shorter look back would often find none.
const DEFAULT_HORIZON: Duration = Duration::from_mins(5);

struct Series {
    account: Account,
    project: Option<String>,
    filter: String,
    horizon: Duration,
    if_null: Option<f64>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    settings.get("aggregation").refuse("use the prometheus trigger with Google's managed Prometheus")?;
    settings.get("subscriptionSize").refuse("use mode and value")?;
    let horizon = settings.get("timeHorizon").read("write it like 2m", duration)?.unwrap_or(DEFAULT_HORIZON);
    let if_null = settings.get("valueIfNull").number()?;
    let (resource, given) = match ["subscriptionName", "topicName"].map(|key| settings.find(key, &[Meta, Env]).text()) {
        [Some(name), None] => ("subscription", name),
        [None, Some(name)] => ("topic", name),
        _ => return Err(settings.missing("set either metadata.subscriptionName or topicName")),
    };
    let (project, name) = match given.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, _, name] => (Some(project.into()), name),
        _ => (None, given),
    };
    let metric = match settings.get("mode").text().unwrap_or("SubscriptionSize") {
        "SubscriptionSize" => "num_undelivered_messages".into(),
        mode => snake_case(mode),
    };
    let filter = format!(
        "metric.type={} AND resource.labels.{resource}_id={}",
        quote(&format!("pubsub.googleapis.com/{resource}/{metric}")),
        quote(name)
    );
    let metric = settings.metric(format!("gcp-ps-{given}"), ["value", "activationValue"], Some(10.0))?;
    let account = Account::of(settings)?;
    let account =
        account.ok_or_else(|| settings.missing("it needs GoogleApplicationCredentials, or podIdentity gcp"))?;
    Ok(Definition {
        metric,
        server: API.into(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Series { account, project, filter, horizon, if_null }),
    })
}

fn snake_case(name: &str) -> String {
    let mut snake = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    snake
}

#[async_trait]
impl Source for Series {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let project = match &self.project {
            Some(project) => project.clone(),
            None => self.account.project(cx).await?,
        };
        let url = Url::parse_http(cx.network.identity.variable(API_OVERRIDE).unwrap_or(API))?
            .join(&format!("v3/projects/{}/timeSeries", escape(&project)))
            .with("filter", &self.filter)
            .with("interval.startTime", &cx.now.checked_sub(self.horizon)?.to_string())
            .with("interval.endTime", &cx.now.to_string());
        let token = self.account.token(cx, &url).await?;
        let mut request = Request::get(url);
        request.headers = request.headers.bearer(&token)?;
        let reply: Value = json(&cx.send(request, &Tls::default(), SMALL_REPLY).await?)?;
        ensure!(reply["executionErrors"][0].is_null(), "Cloud Monitoring says that its answer may be incomplete");

        // Points come newest first. A metric with labels, such as a response code, has a series for each value.
        let Some(series) = reply["timeSeries"].as_array().filter(|series| !series.is_empty()) else {
            return self
                .if_null
                .map(Reading::of)
                .context("Cloud Monitoring has no point; check the name, or set valueIfNull");
        };
        let mut sum = 0.0;
        for value in series.iter().map(|series| &series["points"][0]["value"]) {
            let whole = value["int64Value"].as_str().and_then(|text| number(text).ok());
            let Some(value) = whole.or(value["doubleValue"].as_f64()) else {
                bail!("the metric is not a plain number; use the prometheus trigger for a distribution");
            };
            sum += value;
        }
        Ok(Reading::of(sum))
    }
}
