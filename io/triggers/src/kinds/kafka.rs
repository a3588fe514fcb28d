//! The `kafka` and `apache-kafka` triggers: how far a consumer group is behind.

mod lag;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Mutex;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use podfit_net::url::Address;

use crate::context::{Context, Seeds};
use crate::identity::{aws, oauth};
use crate::network::lock;
use crate::protocols::kafka::{Broker, Code, END, FIRST, Login, Partition, Sasl};
use crate::protocols::sasl::Hash;
use crate::reading::{Metric, Reading};
use crate::settings::Place::{Auth, Env, Meta};
use crate::settings::{LONG_TIMEOUT, Settings};
use crate::source::{Definition, Source};
use lag::{Offsets, Rules, Standstills};

/// A bound on the connections that one read opens.
const MOST_LEADERS: usize = 200;

struct Group {
    name: String,
    /// Empty for those on which the group has commits.
    topics: Vec<String>,
    /// Empty for all.
    partitions: Vec<RangeInclusive<i32>>,
    bootstrap: Seeds,
    login: Login,
    rules: Rules,
    standstills: Mutex<Standstills>,
}

pub fn define(settings: &Settings) -> Result<Definition> {
    define_for(settings, settings.find("topic", &[Meta, Env]).text().into_iter().collect())
}

/// It differs only in taking a list of topics.
pub fn define_apache(settings: &Settings) -> Result<Definition> {
    define_for(settings, settings.find("topic", &[Meta, Env]).list(','))
}

fn define_for(settings: &Settings, topics: Vec<&str>) -> Result<Definition> {
    let rules = Rules::read(settings)?;
    if topics.is_empty() && (rules.limits_to_lagging || rules.spreads_evenly) {
        return Err(settings.missing("limitToPartitionsWithLag and ensureEvenDistributionOfPartitions need a topic"));
    }
    let limitation = settings.get("partitionLimitation");
    let ranges =
        limitation.read("write it like 1,2,8-11", |_| limitation.list(',').into_iter().map(range).collect())?;
    // These choose the requests of KEDA's client library, and change no figure.
    settings.get("version");
    settings.get("fullMetadata");
    let name = settings.find("consumerGroup", &[Meta, Env]).required()?;
    let bootstrap = Seeds::new(settings.find("bootstrapServers", &[Meta, Env]).addresses(Some(9092))?);
    let suffix = if topics.is_empty() { format!("kafka-{name}-topics") } else { format!("kafka-{}", topics.join(",")) };
    Ok(Definition {
        metric: Some(Metric { suffix, target: Some(rules.threshold as f64), activation: rules.activation }),
        server: bootstrap.name(),
        timeout: settings.timeout(LONG_TIMEOUT)?,
        source: Box::new(Group {
            name: name.into(),
            partitions: if topics.is_empty() { Vec::new() } else { ranges.unwrap_or_default() },
            topics: topics.into_iter().map(Into::into).collect(),
            bootstrap,
            login: login(settings)?,
            rules,
            standstills: Mutex::default(),
        }),
    })
}

fn range(text: &str) -> Option<RangeInclusive<i32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

fn login(settings: &Settings) -> Result<Login> {
    let (tls, is_encrypted) = (settings.tls()?, settings.find("tls", &[Meta, Auth]).is_enabled()?);
    let uses_iam =
        settings.find("saslTokenProvider", &[Meta, Auth]).choice(&[("bearer", false), ("aws_msk_iam", true)])?;
    let modes = ["none", "plaintext", "scram_sha256", "scram_sha512", "oauthbearer", "aws_msk_iam", "gssapi"];
    let mode = settings.find("sasl", &[Meta, Auth]).choice(&modes.map(|mode| (mode, mode)))?;
    let user = || settings.parameter("username").credential();
    let password = || settings.parameter("password").credential();
    let sasl = match (mode, uses_iam) {
        ("none", _) => Sasl::None,
        ("plaintext", _) => Sasl::Plain { user: user()?, password: password()? },
        ("scram_sha256", _) => Sasl::Scram { hash: Hash::Sha256, user: user()?, password: password()? },
        ("scram_sha512", _) => Sasl::Scram { hash: Hash::Sha512, user: user()?, password: password()? },
        ("aws_msk_iam", _) | ("oauthbearer", true) if !is_encrypted => {
            return Err(settings.missing("aws_msk_iam needs tls: enable"));
        }
        ("aws_msk_iam", _) | ("oauthbearer", true) => Sasl::MskIam(aws::Account::of(settings)?),
        ("oauthbearer", false) => Sasl::OAuth {
            client: oauth::Client {
                endpoint: settings.parameter("oauthTokenEndpointUri").url()?,
                id: user()?,
                secret: password()?,
                scopes: settings.parameter("scopes").list(',').join(" "),
                more_fields: Vec::new(),
                ca: tls.ca.clone(),
            },
            extensions: settings.parameter("oauthExtensions").pairs()?,
        },
        _ => bail!("sasl: gssapi (Kerberos) is not supported; use SCRAM, OAuth or a client certificate"),
    };
    Ok(Login { tls: is_encrypted.then_some(tls), sasl })
}

#[async_trait]
impl Source for Group {
    async fn read(&self, cx: &Context) -> Result<Reading> {
        let offsets = match self.offsets(cx).await {
            Err(error) if error.downcast_ref().is_some_and(Code::is_stale_route) => self.offsets(cx).await?,
            outcome => outcome?,
        };
        Ok(self.rules.reading(&offsets, &mut lock(&self.standstills), cx.now, cx.owner.polling_interval))
    }
}

impl Group {
    fn broker(&self, address: Address) -> Broker<'_> {
        Broker { address, login: &self.login }
    }

    /// The offsets of every partition that counts, or an error. A partial answer would read as a smaller lag.
    async fn offsets(&self, cx: &Context<'_>) -> Result<BTreeMap<Partition, Offsets>> {
        let find = |seed| async move { self.broker(seed).coordinator(cx, &self.name).await };
        let coordinator = self.broker(self.bootstrap.ask(cx, find).await?);
        let mut topics = self.topics.clone();
        if topics.is_empty() {
            let commits = coordinator.commits(cx, &self.name, None).await?;
            topics.extend(commits.into_iter().filter(|(_, offset)| *offset >= 0).map(|((topic, _), _)| topic));
            topics.dedup();
        }
        if topics.is_empty() {
            // The group has never committed. One message's worth of lag starts a consumer, which then shows its topics.
            return Ok([(Partition::default(), Offsets { commit: None, first: 0, end: 1 })].into());
        }

        let (mut partitions, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, leader) in coordinator.leaders(cx, &topics).await? {
            if self.partitions.is_empty() || self.partitions.iter().any(|range| range.contains(&partition.1)) {
                let leader = leader.with_context(|| format!("partition {} of {}", partition.1, partition.0))?;
                by_leader.entry(leader).or_default().push(partition.clone());
                partitions.push(partition);
            }
        }
        ensure!(!partitions.is_empty(), "partitionLimitation names no partition that exists");
        ensure!(by_leader.len() <= MOST_LEADERS, "the partitions have more than {MOST_LEADERS} leaders");

        // Commits are read before the ends, so that none can be past its end.
        let commits = coordinator.commits(cx, &self.name, Some(&partitions)).await?;
        let reads = by_leader.into_iter().map(|(leader, led)| self.offsets_at(cx, leader, led, &commits));
        Ok(try_join_all(reads).await?.into_iter().flatten().collect())
    }

    async fn offsets_at(
        &self,
        cx: &Context<'_>,
        leader: Address,
        partitions: Vec<Partition>,
        commits: &BTreeMap<Partition, i64>,
    ) -> Result<Vec<(Partition, Offsets)>> {
        let leader = self.broker(leader);
        let firsts = leader.offsets(cx, &partitions, FIRST).await?;
        let ends = leader.offsets(cx, &partitions, END).await?;
        let offsets = |partition: Partition| {
            let [commit, first, end] = [commits, &firsts, &ends].map(|offsets| offsets.get(&partition).copied());
            Some((partition, Offsets { commit: Some(commit?).filter(|commit| *commit >= 0), first: first?, end: end? }))
        };
        partitions
            .into_iter()
            .map(offsets)
            .collect::<Option<_>>()
            .context("a broker left a partition out of its answer")
    }
}
