//! The `azure-servicebus` trigger: the active messages of a queue or of a topic's subscription.

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use base64::prelude::*;
use podfit_net::http::{Reply, Request, Tls};
use podfit_net::url::{Url, escape};
use regex_lite::{Regex, RegexBuilder};
use ring::hmac;

use crate::context::{Context, LARGE_REPLY, body};
use crate::identity::azure::{self, Audience, Identity, connection_field};
#[cfg(feature = "xml")]
use crate::protocols::xml;
use crate::reading::Reading;
use crate::settings::Place::{Auth, Env};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Operation, Source};

const DOMAINS: [&str; 3] = ["servicebus.windows.net", "servicebus.usgovcloudapi.net", "servicebus.chinacloudapi.cn"];

const PAGE: usize = 100;
/// A namespace has at most 10,000 queues.
const MOST_PAGES: usize = 101;
const MAX_REGEX_BYTES: usize = 32 << 10;

enum Login {
    Key { name: String, key: hmac::Key },
    Signature(String),
    Identity(Identity),
}

struct Entity {
    /// Of the entity, or with a pattern of the list that it is in.
    url: Url,
    /// Such as `the queue "orders"`.
    label: String,
    pattern: Option<(Regex, Operation)>,
    tls: Tls,
    login: Login,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let uses_regex = settings.get("useRegex").flag(false)?;
    let operation = settings.get("operation").choice(&Operation::NAMES)?;
    // A queue's or a topic's name may have slashes.
    let path = |name: &str| escape(name).replace("%2F", "/");
    let (noun, name, list, suffix) =
        match ["queueName", "topicName", "subscriptionName"].map(|key| settings.get(key).text()) {
            [Some(queue), None, None] if uses_regex => ("queue", queue, "$Resources/Queues".into(), "queue-regex"),
            [Some(queue), None, None] => ("queue", queue, String::new(), queue),
            [None, Some(topic), Some(name)] => (
                "subscription",
                name,
                format!("{}/Subscriptions", path(topic)),
                if uses_regex { "topic-regex" } else { topic },
            ),
            _ => bail!("set either metadata.queueName, or topicName with subscriptionName"),
        };
    let metric =
        settings.metric(format!("azure-servicebus-{suffix}"), ["messageCount", "activationMessageCount"], Some(5.0))?;
    let regex = || RegexBuilder::new(&format!("^(?:{name})$")).size_limit(MAX_REGEX_BYTES).build();
    let pattern =
        uses_regex.then(regex).transpose().with_context(|| format!("{name:?} is not a regular expression"))?;

    let (namespace, domain) = (settings.get("namespace"), azure::by_cloud(settings, &DOMAINS, "endpointSuffix")?);
    let connection = settings.find("connection", &[Auth, Env]);
    let (url, login) = match Identity::of(settings) {
        Some(identity) => {
            (Url::parse(&format!("https://{}.{domain}", namespace.required()?))?, Login::Identity(identity))
        }
        None => connection.read_secret("a Service Bus connection string", parse_connection)?,
    };
    let url = if uses_regex { url.join(&list) } else { url.join(&list).join(&path(name)) };
    Ok(Definition {
        metric,
        server: url.address().to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Entity {
            url: url.with("api-version", "2021-05"),
            label: format!("the {noun} {name:?}"),
            pattern: pattern.map(|pattern| (pattern, operation)),
            tls: settings.tls()?,
            login,
        }),
    })
}

fn parse_connection(connection: &str) -> Option<(Url, Login)> {
    let field = |key| connection_field(connection, key);
    let is_emulator = field("UseDevelopmentEmulator").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    let scheme = if is_emulator { "http" } else { "https" }.into();
    let login = match field("SharedAccessSignature") {
        Some(signature) => Login::Signature(signature.into()),
        None => Login::Key {
            name: field("SharedAccessKeyName")?.into(),
            key: hmac::Key::new(hmac::HMAC_SHA256, field("SharedAccessKey")?.as_bytes()),
        },
    };
    Some((Url { scheme, path: String::new(), ..Url::parse(field("Endpoint")?).ok()? }, login))
}

#[async_trait]
impl Source for Entity {
    #[cfg(feature = "xml")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let Some((pattern, operation)) = &self.pattern else {
            let reply = self.get(cx, self.url.clone()).await?;
            let document = xml::parse(body(&reply)?)?;
            let entry = xml::elements(document.root(), "entry").next();
            return self.count(entry.with_context(|| format!("{} does not exist", self.label))?).map(Reading::of);
        };
        let mut counts = Vec::new();
        for page in 0..MOST_PAGES {
            let url = self.url.clone().with("$top", &PAGE.to_string()).with("$skip", &(page * PAGE).to_string());
            let reply = self.get(cx, url).await?;
            let document = xml::parse(body(&reply)?)?;
            ensure!(document.root_element().tag_name().name() == "feed", "the reply is not a list of entities");
            let entries: Vec<_> =
                document.root_element().children().filter(|node| node.tag_name().name() == "entry").collect();
            for entry in &entries {
                // Service Bus has no longer names, and matching takes time for each byte.
                let name = xml::text(*entry, "title")?;
                if name.len() <= 260 && pattern.is_match(name) {
                    counts.push(self.count(*entry)?);
                }
            }
            if entries.len() < PAGE {
                return Ok(Reading::of(operation.apply(&counts).floor()));
            }
        }
        bail!("the list has more than {} entries", PAGE * MOST_PAGES)
    }
}

impl Entity {
    #[cfg(feature = "xml")]
    fn count(&self, entry: roxmltree::Node) -> Result<f64> {
        let details = xml::elements(entry, "CountDetails").next();
        let count = details.and_then(|details| xml::text(details, "ActiveMessageCount").ok()?.parse::<u64>().ok());
        let count = count.with_context(|| {
            format!("the reply for {} has no CountDetails; the login needs the Manage right", self.label)
        });
        Ok(count? as f64)
    }

    async fn get(&self, cx: &Context<'_>, url: Url) -> Result<Reply> {
        let authorization = match &self.login {
            Login::Signature(signature) => signature.clone(),
            Login::Key { name, key } => {
                let (resource, expiry) =
                    (escape(&(url.origin() + &url.path)).to_lowercase(), cx.now.as_second() + 3600);
                let signature = BASE64_STANDARD.encode(hmac::sign(key, format!("{resource}\n{expiry}").as_bytes()));
                format!("SharedAccessSignature sr={resource}&sig={}&se={expiry}&skn={name}", escape(&signature))
            }
            Login::Identity(identity) => {
                let audience = Audience { scope: "https://servicebus.azure.net//.default".into(), domains: &DOMAINS };
                format!("Bearer {}", identity.token(cx, &audience, &url.host, true).await?)
            }
        };
        let mut request = Request::get(url);
        request.headers = request.headers.with("authorization", &authorization)?;
        let reply = cx.send(request, &self.tls, LARGE_REPLY).await?;
        ensure!(reply.response.status != http::StatusCode::NOT_FOUND, "{} does not exist", self.label);
        Ok(reply)
    }
}
