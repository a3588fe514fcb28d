//! The `rabbitmq` trigger: a queue's length over AMQP, or its length and rates from the management API.

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use http::StatusCode;
use podfit_net::url::{Address, Url, escape, unescape};
use serde::Deserialize;

use crate::context::{Context, LARGE_REPLY, json};
use crate::identity::azure;
use crate::identity::http::{Login, Provider, oauth_client};
use crate::protocols::amqp::Broker;
use crate::protocols::connection::ask;
use crate::reading::{Metric, Reading};
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Operation, Source};

const COLUMNS: &str =
    "name,messages,messages_ready,message_stats.publish_details.rate,message_stats.deliver_get_details.rate";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    QueueLength,
    MessageRate,
    DeliverGetRate,
    PublishedToDeliveredRatio,
    ExpectedQueueConsumptionTime,
}

const MODES: [(&str, Mode); 5] = [
    ("QueueLength", Mode::QueueLength),
    ("MessageRate", Mode::MessageRate),
    ("DeliverGetRate", Mode::DeliverGetRate),
    ("PublishedToDeliveredRatio", Mode::PublishedToDeliveredRatio),
    ("ExpectedQueueConsumptionTime", Mode::ExpectedQueueConsumptionTime),
];

struct Amqp {
    broker: Broker,
    queue: String,
}

struct Management {
    url: Url,
    login: Login,
    /// Set if the queue's name is a regular expression.
    operation: Option<Operation>,
    only_ready: bool,
    mode: Mode,
    activation: f64,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let queue = settings.get("queueName").required()?;
    let (mode, target) = mode_and_target(settings)?;
    let activation = settings.get("activationValue").number_or(0.0)?;
    let only_ready = settings.get("excludeUnacknowledged").flag(false)?;
    let uses_regex = settings.get("useRegex").flag(false)?;
    let (operation, page_size) =
        (settings.get("operation").choice(&Operation::NAMES)?, settings.get("pageSize").count(100)?);
    let timeout = settings.timeout(LONG_TIMEOUT)?;

    let mut url = settings.find("host", &[Meta, Auth, Env]).read_secret(
        "a URL such as amqp://user:password@host:5672/vhost, with the password percent-encoded",
        |text| Url::parse(text).ok().filter(|url| ["amqp", "amqps", "http", "https"].contains(&url.scheme.as_str())),
    )?;
    let is_http = url.scheme.starts_with("http");
    let protocol =
        settings.find("protocol", &[Meta, Auth]).choice(&[("auto", is_http), ("amqp", false), ("http", true)])?;
    ensure!(protocol == is_http, "protocol does not match the scheme of host");
    let [user, password] = ["username", "password"].map(|key| settings.find(key, &[Auth, Env]));
    if user.text().or(password.text()).is_some() {
        url.login = Some((user.credential()?, password.credential()?));
    }
    let (prefix, last) = url.path.rsplit_once('/').unwrap_or_default();
    let vhost = settings.find("vhostName", &[Meta, Auth]).owned().unwrap_or_else(|| unescape(last));
    let vhost = if vhost.is_empty() { "/".into() } else { vhost };
    let tls = settings.tls()?;
    settings.parameter("tls").is_enabled()?;

    let (server, source): (_, Box<dyn Source>) = if is_http {
        let path = format!("{}/api/queues/{}", prefix.trim_end_matches('/'), escape(&vhost));
        let mut url = Url { path, query: None, ..url }.with("columns", COLUMNS);
        url = if uses_regex {
            url.with("page", "1")
                .with("use_regex", "true")
                .with("name", queue)
                .with("page_size", &page_size.to_string())
        } else {
            url.join(&escape(queue))
        };
        let login = Login { tls, provider: provider(settings)?, ..Login::default() };
        let operation = uses_regex.then_some(operation);
        (url.address(), Box::new(Management { url, login, operation, only_ready, mode, activation }))
    } else {
        ensure!(
            mode == Mode::QueueLength && !only_ready && !uses_regex,
            "rates, excludeUnacknowledged and useRegex need the management API; give an http or https host"
        );
        let is_encrypted = url.scheme == "amqps";
        let address = Address { host: url.host, port: url.port.unwrap_or(if is_encrypted { 5671 } else { 5672 }) };
        let login = match url.login {
            Some((user, password)) if !password.is_empty() => Some((user, password)),
            _ if is_encrypted && tls.identity.is_some() => None,
            other => Some((other.map_or("guest".into(), |(user, _)| user), "guest".into())),
        };
        let broker = Broker { address: address.clone(), tls: is_encrypted.then_some(tls), login, vhost };
        (address, Box::new(Amqp { broker, queue: queue.into() }))
    };
    let suffix = format!("rabbitmq-{}", escape(queue).replace("%20", "+"));
    let metric = Some(Metric { suffix, target: Some(target), activation });
    Ok(Definition { metric, server: server.to_string(), timeout, source })
}

fn mode_and_target(settings: &Settings) -> Result<(Mode, f64)> {
    let mode = settings.get("mode");
    match (settings.get("queueLength").number()?, mode.text(), settings.get("value").number()?) {
        (length, None, None) => Ok((Mode::QueueLength, length.unwrap_or(20.0))),
        (None, Some(_), Some(value)) => Ok((mode.choice(&MODES)?, value)),
        (Some(_), ..) => bail!("metadata.queueLength cannot go with mode or value; keep those two"),
        (None, ..) => bail!("metadata.mode and metadata.value go together"),
    }
}

fn provider(settings: &Settings) -> Result<Option<Provider>> {
    if let Some(identity) = azure::Identity::of(settings)
        && let Some(resource) = settings.parameter("workloadIdentityResource").text()
    {
        // The broker is not one of Azure's services, so the operator has to list its host.
        let scope = format!("{}/.default", resource.trim_end_matches("/.default"));
        return Ok(Some(Provider::Azure(identity, azure::Audience { scope, domains: &[] })));
    }
    settings.parameter("oauthTokenURI").text().map(|_| oauth_client(settings).map(Provider::OAuth)).transpose()
}

#[async_trait]
impl Source for Amqp {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        Ok(Reading::of(ask(cx, &self.broker, self.queue.as_str()).await?.into()))
    }
}

#[derive(Deserialize)]
struct Page {
    items: Vec<Queue>,
    page_count: u32,
}

#[derive(Deserialize)]
struct Queue {
    messages: Option<f64>,
    messages_ready: Option<f64>,
    #[serde(default)]
    message_stats: serde_json::Value,
}

#[async_trait]
impl Source for Management {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let reply = self.login.get(cx, self.url.clone(), LARGE_REPLY).await?;
        ensure!(reply.response.status != StatusCode::NOT_FOUND, "the broker has no such queue or virtual host");
        let queues = if self.operation.is_some() {
            let page: Page = json(&reply)?;
            ensure!(page.page_count <= 1, "more queues match than fit in a page; raise pageSize");
            page.items
        } else {
            vec![json::<Queue>(&reply)?]
        };

        let operation = self.operation.unwrap_or(Operation::Sum);
        let length = |queue: &Queue| if self.only_ready { queue.messages_ready } else { queue.messages };
        let lengths = queues.iter().map(length).collect::<Option<Vec<_>>>().with_context(|| {
            let field = if self.only_ready { "messages_ready" } else { "messages" };
            format!("the broker's reply has no field {field}: the queue is new, or statistics are off; AMQP needs none")
        })?;
        let rate = |name: &str| {
            let rates = queues.iter().map(|queue| queue.message_stats[name]["rate"].as_f64().unwrap_or(0.0));
            operation.apply(&rates.collect::<Vec<_>>())
        };
        let length = operation.apply(&lengths).floor();
        Ok(self.mode.reading(length, rate("publish_details"), rate("deliver_get_details"), self.activation))
    }
}

impl Mode {
    fn reading(self, length: f64, published: f64, delivered: f64, activation: f64) -> Reading {
        let is_stalled = delivered <= 0.0;
        let (value, is_active_anyway) = match self {
            Self::QueueLength => (length, false),
            Self::MessageRate => (published, length > activation),
            Self::DeliverGetRate => (delivered, false),
            Self::PublishedToDeliveredRatio if published <= 0.0 => (0.0, false),
            Self::PublishedToDeliveredRatio if is_stalled => (activation, true),
            Self::PublishedToDeliveredRatio => (published / delivered, false),
            Self::ExpectedQueueConsumptionTime if is_stalled => (activation, length + published > 0.0),
            Self::ExpectedQueueConsumptionTime => ((length + published - delivered) / delivered, false),
        };
        Reading { active: Some(is_active_anyway || value > activation), ..Reading::of(value) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mode_has_its_own_figure_and_its_own_rule_for_waking() {
        for (mode, [length, published, delivered], expected) in [
            (Mode::MessageRate, [9.0, 0.0, 0.0], (0.0, true)),
            (Mode::DeliverGetRate, [9.0, 5.0, 0.0], (0.0, false)),
            (Mode::PublishedToDeliveredRatio, [0.0, 6.0, 2.0], (3.0, true)),
            (Mode::PublishedToDeliveredRatio, [0.0, 6.0, 0.0], (1.0, true)),
            (Mode::ExpectedQueueConsumptionTime, [10.0, 2.0, 4.0], (2.0, true)),
            (Mode::ExpectedQueueConsumptionTime, [10.0, 0.0, 0.0], (1.0, true)),
            (Mode::ExpectedQueueConsumptionTime, [0.0, 0.0, 0.0], (1.0, false)),
        ] {
            let reading = mode.reading(length, published, delivered, 1.0);
            assert_eq!((reading.value, reading.active.unwrap()), expected);
        }
    }
}
