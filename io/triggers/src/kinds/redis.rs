//! The six Redis triggers: a list or a stream, on a single server, in a cluster, or behind sentinels.
//!
//! They use only plain read commands, so a read-only user will do.

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use podfit_net::url::Address;

use crate::context::{Context, Seeds};
use crate::protocols::redis::{Login, Redis, Topology};
use crate::reading::Reading;
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Single,
    Cluster,
    Sentinel,
}

enum Figure {
    /// Of a list, a set, a sorted set or a hash.
    Length,
    StreamLength,
    /// The entries that this group has been given and has not acknowledged.
    Pending(String),
    /// The entries that this group has not been given.
    Lag(String),
}

struct Key {
    redis: Redis,
    name: String,
    figure: Figure,
}

pub fn define_list(settings: &Settings, form: Form) -> Result<Definition> {
    let name = settings.get("listName").required()?;
    let metric = settings.metric(format!("redis-{name}"), ["listLength", "activationListLength"], Some(5.0))?;
    Ok(Definition { metric, ..define(settings, form, name, Figure::Length)? })
}

pub fn define_stream(settings: &Settings, form: Form) -> Result<Definition> {
    let name = settings.get("stream").required()?;
    let by_lag = settings.get("lagCount").number_or(0.0)? != 0.0;
    let (figure, target) = match settings.get("consumerGroup").owned() {
        None => (Figure::StreamLength, "streamLength"),
        Some(group) if by_lag => (Figure::Lag(group), "lagCount"),
        Some(group) => (Figure::Pending(group), "pendingEntriesCount"),
    };
    let metric = settings.metric(format!("redis-streams-{name}"), [target, "activationLagCount"], Some(5.0))?;
    Ok(Definition { metric, ..define(settings, form, name, figure)? })
}

fn define(settings: &Settings, form: Form, name: &str, figure: Figure) -> Result<Definition> {
    let (timeout, database) = (settings.timeout(LONG_TIMEOUT)?, settings.get("databaseIndex").count(0)?);
    let is_encrypted = settings.get("enableTLS").flag(false)? | settings.parameter("tls").is_enabled()?;
    let mut tls = settings
        .tls_from(["ca", if settings.parameter("Cert").text().is_some() { "Cert" } else { "cert" }, "key"])
        .map(Some)?;
    tls.take_if(|_| !is_encrypted);
    let [user, password] = ["username", "password"].map(|key| settings.find(key, &[Meta, Env, Auth]).owned());
    let login = Login { tls, user, password, database: if form == Form::Cluster { 0 } else { database } };
    let mut addresses = addresses(settings)?;
    let topology = match form {
        Form::Single => Topology::Single(addresses.swap_remove(0)),
        Form::Cluster => Topology::Cluster(Seeds::new(addresses)),
        Form::Sentinel => {
            let setting = |key| settings.find(key, &[Meta, Auth, Env]);
            let (user, password) = (setting("sentinelUsername").owned(), setting("sentinelPassword").owned());
            Topology::Sentinel {
                sentinels: Seeds::new(addresses),
                login: Login { tls: login.tls.clone(), user, password, database: 0 },
                master: setting("sentinelMaster").credential()?,
            }
        }
    };
    let redis = Redis { topology, login };
    Ok(Definition {
        metric: None,
        server: redis.name(),
        timeout,
        source: Box::new(Key { redis, name: name.into(), figure }),
    })
}

/// At least one.
fn addresses(settings: &Settings) -> Result<Vec<Address>> {
    let address = settings.find("address", &[Meta, Auth, Env]).or(settings.find("addresses", &[Meta, Auth, Env]));
    let list = |one, many| settings.find(one, &[Meta, Env, Auth]).or(settings.find(many, &[Meta, Env, Auth])).list(',');
    let (hosts, ports) = (list("host", "hosts"), list("port", "ports"));
    if address.text().is_some() || hosts.is_empty() {
        return address.addresses(Some(6379));
    }
    if ports.is_empty() {
        return Err(settings.missing("host needs a port"));
    }
    ensure!(hosts.len() == ports.len(), "there must be as many ports as hosts");
    let pair = |(host, port): (&str, &str)| Address::parse(host, Some(port.parse().ok()?));
    hosts.into_iter().zip(ports).map(pair).collect::<Option<_>>().context("host or port is not valid")
}

#[async_trait]
impl Source for Key {
    #[cfg(feature = "redis")]
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let count = match &self.figure {
            Figure::Length => self.length(cx).await?,
            Figure::StreamLength => self.stream_length(cx).await?,
            Figure::Pending(group) => self.pending(cx, group).await?,
            Figure::Lag(group) => return self.lag(cx, group).await,
        };
        Ok(Reading::of(count as f64))
    }
}

#[cfg(feature = "redis")]
mod commands {
    use std::collections::BTreeMap;

    use anyhow::{Context as _, Result, bail};
    use redis::{Value, cmd};

    use super::{Context, Key, Reading};
    use crate::protocols::redis::decode;

    /// Entries are counted by fetching them, so this is done in small pages, and only so far.
    const PAGE: usize = 50;
    const MOST_PAGES: usize = 20;

    impl Key {
        pub async fn length(&self, cx: &Context<'_>) -> Result<u64> {
            for command in ["LLEN", "ZCARD", "SCARD", "HLEN"] {
                match self.redis.run(cx, cmd(command).arg(&self.name)).await? {
                    Value::ServerError(error) if error.code() == "WRONGTYPE" => {}
                    answer => return decode(answer),
                }
            }
            bail!("the key {:?} is not a list, a set, a sorted set or a hash", self.name)
        }

        pub async fn stream_length(&self, cx: &Context<'_>) -> Result<u64> {
            self.redis.get(cx, cmd("XLEN").arg(&self.name)).await
        }

        pub async fn pending(&self, cx: &Context<'_>, group: &str) -> Result<u64> {
            let summary: Vec<Value> = self.redis.get(cx, cmd("XPENDING").arg(&self.name).arg(group)).await?;
            decode(summary.into_iter().next().unwrap_or_default())
        }

        pub async fn lag(&self, cx: &Context<'_>, group: &str) -> Result<Reading> {
            // XINFO fails on a stream that does not exist yet.
            let length = self.stream_length(cx).await?;
            if length == 0 {
                return Ok(Reading::of(0.0));
            }
            let groups: Vec<BTreeMap<String, Value>> =
                self.redis.get(cx, cmd("XINFO").arg("GROUPS").arg(&self.name)).await?;
            let name = Value::BulkString(group.into());
            let Some(mut group) = groups.into_iter().find(|group| group.get("name") == Some(&name)) else {
                return Ok(Reading::of(length as f64));
            };
            if let Some(lag) = decode::<Option<u64>>(group.remove("lag").context("lagCount needs Redis 7 or later")?)? {
                return Ok(Reading::of(lag as f64));
            }
            // Redis does not know the lag once an entry ahead of the group has been deleted.
            let mut last: String = decode(group.remove("last-delivered-id").unwrap_or_default())?;
            for pages in 0..MOST_PAGES {
                let range =
                    cmd("XRANGE").arg(&self.name).arg(format!("({last}")).arg("+").arg("COUNT").arg(PAGE).clone();
                let page: Vec<Vec<Value>> = self.redis.get(cx, &range).await?;
                if page.len() < PAGE {
                    return Ok(Reading::of((pages * PAGE + page.len()) as f64));
                }
                last = decode(page.last().and_then(|entry| entry.first()).cloned().unwrap_or_default())?;
            }
            let warning = "Redis does not know the group's lag, which is large; the stream's length stands in for it";
            Ok(Reading { warning: Some(warning.into()), ..Reading::of(length as f64) })
        }
    }
}
