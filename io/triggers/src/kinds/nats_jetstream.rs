//! The `nats-jetstream` trigger: a consumer's undelivered and unacknowledged messages, from the monitoring endpoint.

use std::sync::Mutex;

use anyhow::{Context as _, Result, bail};
use async_trait::async_trait;
use podfit_net::http::{Request, Tls};
use podfit_net::url::{Address, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::context::{Context, json};
use crate::network::lock;
use crate::reading::Reading;
use crate::settings::Place::{Auth, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};

/// The reply covers a whole account, with about 1 KiB for each consumer.
const MAX_REPLY_BYTES: usize = 4 << 20;
const MOST_PEERS: usize = 32;

struct Consumer {
    url: Url,
    tls: Tls,
    account: String,
    stream: String,
    name: String,
    /// The host of the node that led the consumer at the last read.
    leader: Mutex<Option<String>>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    let (stream, name) = (settings.get("stream").required()?, settings.get("consumer").required()?.into());
    let metric =
        settings.metric(format!("nats-jetstream-{stream}"), ["lagThreshold", "activationLagThreshold"], Some(10.0))?;
    let scheme = if settings.get("useHttps").flag(false)? { "https" } else { "http" };
    let account = settings.find("accountID", &[Auth, Meta]).or(settings.find("account", &[Auth, Meta]));
    let account = account.text().unwrap_or("$G").into();
    let endpoint = settings.find("natsServerMonitoringEndpoint", &[Auth, Meta]);
    let url = endpoint.read_secret("host:port", |text| {
        Url::parse(&format!("{scheme}://{text}")).ok().filter(|_| !text.contains("://"))
    })?;
    Ok(Definition {
        metric,
        server: url.address().to_string(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Consumer {
            url,
            tls: settings.tls()?,
            account,
            stream: stream.into(),
            name,
            leader: Mutex::default(),
        }),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    meta_cluster: Cluster,
    account_details: Vec<Account>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cluster {
    cluster_size: u32,
    leader: String,
    urls: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Account {
    stream_detail: Vec<Stream>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stream {
    name: String,
    consumer_detail: Vec<State>,
}

#[derive(Deserialize)]
struct State {
    name: String,
    num_pending: f64,
    num_ack_pending: f64,
    #[serde(default)]
    cluster: Cluster,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    server_name: String,
    connect_urls: Vec<String>,
    cluster: Cluster,
}

#[async_trait]
impl Source for Consumer {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let leader = lock(&self.leader).take();
        if let Some(host) = leader
            && let Some(reading) = self.read_if_leader(cx, host).await
        {
            return Ok(reading);
        }
        let (is_clustered, state) = self.state(cx, &self.url.host).await?;
        let missing = || format!("the account has no stream {:?} with a consumer {:?}", self.stream, self.name);
        if !is_clustered {
            return state.map(|state| state.reading()).with_context(missing);
        }
        // Only the consumer's leader has true figures. The endpoint may be a Service, so each node is asked by its own name.
        let node: Node = self.get(cx, &self.url.host, self.url.join("varz")).await?;
        let host = |url: &String| Some(Address::parse(url, Some(0))?.host);
        let mut hosts: Vec<_> = node.connect_urls.iter().filter_map(host).collect();
        if hosts.is_empty() {
            let pod = |host: String| Some(format!("{}.{}", host.split('.').next()?, self.url.host));
            hosts.extend(node.cluster.urls.iter().filter_map(host).filter_map(pod));
        }
        for host in hosts.into_iter().take(MOST_PEERS) {
            if let Some(reading) = self.read_if_leader(cx, host).await {
                return Ok(reading);
            }
        }
        bail!("no node that podfit can reach leads the consumer {:?} of the stream {:?}", self.name, self.stream)
    }
}

impl State {
    fn reading(&self) -> Reading {
        Reading::of(self.num_pending + self.num_ack_pending)
    }
}

impl Consumer {
    async fn get<T: DeserializeOwned>(&self, cx: &Context<'_>, host: &str, url: Url) -> Result<T> {
        json(&cx.send(Request::get(Url { host: host.into(), ..url }), &self.tls, MAX_REPLY_BYTES).await?)
    }

    /// Whether `host` is in a cluster, and what it knows of the consumer.
    async fn state(&self, cx: &Context<'_>, host: &str) -> Result<(bool, Option<State>)> {
        let url = self.url.join("jsz").with("acc", &self.account).with("consumers", "true");
        let report: Report = self.get(cx, host, url).await?;
        let streams = report.account_details.into_iter().flat_map(|account| account.stream_detail);
        let mut states = streams.filter(|stream| stream.name == self.stream).flat_map(|stream| stream.consumer_detail);
        Ok((report.meta_cluster.cluster_size > 1, states.find(|state| state.name == self.name)))
    }

    /// A node that stays silent leaves time for the others.
    async fn read_if_leader(&self, cx: &Context<'_>, host: String) -> Option<Reading> {
        let read = async {
            let state = self.state(cx, &host).await.ok()?.1?;
            let node: Node = self.get(cx, &host, self.url.join("varz")).await.ok()?;
            (node.server_name == state.cluster.leader).then(|| state.reading())
        };
        let reading = tokio::time::timeout(cx.timeout / 4, read).await.ok()??;
        *lock(&self.leader) = Some(host);
        Some(reading)
    }
}
