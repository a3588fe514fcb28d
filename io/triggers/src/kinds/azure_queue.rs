//! The `azure-queue` trigger: the approximate number of messages in an Azure Storage queue.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use base64::prelude::*;
use http::StatusCode;
use podfit_net::http::{Reply, Request, Tls};
use podfit_net::url::{Url, escape};
use ring::hmac;

use crate::context::{Context, SMALL_REPLY, body};
use crate::identity::azure::{self, Audience, Identity, connection_field};
use crate::reading::Reading;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};

const DOMAINS: [&str; 3] = ["queue.core.windows.net", "queue.core.usgovcloudapi.net", "queue.core.chinacloudapi.cn"];
const API_VERSION: &str = "2021-12-02";

/// The most messages that a peek gives, and the room that they may need.
const PEEK: usize = 32;
const MAX_PEEK_BYTES: usize = 3 << 20;

enum Login {
    SharedKey {
        account: String,
        key: hmac::Key,
    },
    /// The signature is in the URL's query.
    Signature,
    Identity(Identity),
}

struct Queue {
    url: Url,
    tls: Tls,
    login: Login,
    only_visible: bool,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let name = settings.get("queueName").required()?;
    let metric = settings.metric(format!("azure-queue-{name}"), ["queueLength", "activationQueueLength"], Some(5.0))?;
    let only_visible = settings.get("queueLengthStrategy").choice(&[("all", false), ("visibleonly", true)])?;
    let (account, domain) = (settings.get("accountName"), azure::by_cloud(settings, &DOMAINS, "endpointSuffix")?);
    let connection = settings.find("connection", &[Auth, Meta, Env]);
    let (url, login) = match Identity::of(settings) {
        Some(identity) => {
            (Url::parse(&format!("https://{}.{domain}", account.required()?))?, Login::Identity(identity))
        }
        None => connection.read_secret("a storage account's connection string", parse_connection)?,
    };
    Ok(Definition {
        metric,
        server: url.address().to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Queue { url: url.join(&escape(name)), tls: settings.tls()?, login, only_visible }),
    })
}

fn parse_connection(connection: &str) -> Option<(Url, Login)> {
    let field = |key| connection_field(connection, key);
    let scheme = field("DefaultEndpointsProtocol").unwrap_or("https");
    let suffix = field("EndpointSuffix").unwrap_or("core.windows.net");
    let usual = || Some(format!("{scheme}://{}.queue.{suffix}", field("AccountName")?));
    let mut url = Url::parse_http(&field("QueueEndpoint").map(Into::into).or_else(usual)?).ok()?;
    if let (Some(account), Some(key)) = (field("AccountName"), field("AccountKey")) {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(key).ok()?);
        return Some((url, Login::SharedKey { account: account.into(), key }));
    }
    url.query = Some(field("SharedAccessSignature")?.trim_start_matches('?').into());
    Some((url, Login::Signature))
}

#[async_trait]
impl Source for Queue {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        if self.only_visible {
            let query = [("numofmessages", &*PEEK.to_string()), ("peekonly", "true")];
            let reply = self.get(cx, self.url.join("messages"), &query, MAX_PEEK_BYTES).await?;
            // A message's own text is escaped, so it cannot hold these tags.
            let list = str::from_utf8(body(&reply)?).ok().filter(|text| text.contains("<QueueMessagesList"));
            let visible = list.context("the reply is not a list of messages")?.matches("<QueueMessage>").count();
            if visible < PEEK {
                return Ok(Reading::of(visible as f64));
            }
        }
        let reply = self.get(cx, self.url.clone(), &[("comp", "metadata")], SMALL_REPLY).await?;
        body(&reply)?;
        let count = reply.headers.get("x-ms-approximate-messages-count");
        let count = count.and_then(|count| count.to_str().ok()?.parse::<u64>().ok());
        Ok(Reading::of(count.context("the reply has no count of messages")? as f64))
    }
}

impl Queue {
    /// `query` must be sorted by name, as the signature has it.
    async fn get(&self, cx: &Context<'_>, url: Url, query: &[(&str, &str)], max_bytes: usize) -> Result<Reply> {
        let mut request = Request::get(query.iter().fold(url, |url, (name, value)| url.with(name, value)));
        let date = cx.now.strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
        request.headers = request.headers.with("x-ms-date", &date)?.with("x-ms-version", API_VERSION)?;
        let url = &request.url;
        match &self.login {
            Login::Signature => {}
            Login::SharedKey { account, key } => {
                // The method, eleven standard headers that are all absent, Azure's own headers, and the resource.
                let query: String = query.iter().map(|(name, value)| format!("\n{name}:{value}")).collect();
                let (absent, path) = ("\n".repeat(11), &url.path);
                let text =
                    format!("GET\n{absent}x-ms-date:{date}\nx-ms-version:{API_VERSION}\n/{account}{path}{query}");
                let signature = BASE64_STANDARD.encode(hmac::sign(key, text.as_bytes()));
                request.headers = request.headers.with("authorization", &format!("SharedKey {account}:{signature}"))?;
            }
            Login::Identity(identity) => {
                let audience = Audience { scope: "https://storage.azure.com/.default".into(), domains: &DOMAINS };
                request.headers = request.headers.bearer(&identity.token(cx, &audience, &url.host, true).await?)?;
            }
        }
        let reply = cx.send(request, &self.tls, max_bytes).await?;
        ensure!(reply.response.status != StatusCode::NOT_FOUND, "the queue does not exist");
        Ok(reply)
    }
}
