//! The six Kafka requests that measure a consumer group's lag, in versions that every broker from 1.0 to 4.x takes.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, bail, ensure};
use async_trait::async_trait;
use bytes::{Buf, BufMut};
use podfit_net::tls::Tls;
use podfit_net::url::Address;

use super::connection::{Server, Wire, ask, take};
use super::sasl::{self, Scram};
use crate::context::Context;
use crate::identity::{aws, oauth};

/// A request's key and version.
type Api = (i16, i16);

const LIST_OFFSETS: Api = (2, 2);
const METADATA: Api = (3, 4);
const OFFSET_FETCH: Api = (9, 3);
const FIND_COORDINATOR: Api = (10, 1);
const SASL_HANDSHAKE: Api = (17, 1);
const SASL_AUTHENTICATE: Api = (36, 0);

/// The "timestamps" that ask for a partition's end, and for its first retained offset.
pub const END: i64 = -1;
pub const FIRST: i64 = -2;

/// A topic, and a partition's number in it.
pub type Partition = (String, i32);

/// An error code from a broker.
#[derive(Debug, thiserror::Error)]
#[error("the broker answered with error {}{}", .0, self.meaning())]
pub struct Code(i16);

impl Code {
    const LEADER_NOT_AVAILABLE: i16 = 5;

    /// Whether a leader or the coordinator has moved, so that looking it up again may help.
    pub fn is_stale_route(&self) -> bool {
        matches!(self.0, 5 | 6 | 14 | 15 | 16)
    }

    fn meaning(&self) -> &'static str {
        match self.0 {
            3 => ": there is no such topic or partition",
            5 => ": it has no leader",
            6 => ": its leader has moved",
            14..=16 => ": the group's coordinator is not available",
            29 => ": this user may not describe the topic",
            30 => ": this user may not describe the group",
            33 => ": it does not offer this SASL mechanism",
            34 => ": this port does not use SASL",
            58 => ": the credentials are wrong",
            _ => "",
        }
    }
}

#[derive(Hash)]
pub enum Sasl {
    None,
    Plain { user: String, password: String },
    Scram { hash: sasl::Hash, user: String, password: String },
    OAuth { client: oauth::Client, extensions: Vec<(String, String)> },
    MskIam(aws::Account),
}

/// How to log in to each broker of a cluster.
#[derive(Hash)]
pub struct Login {
    pub tls: Option<Tls>,
    pub sasl: Sasl,
}

#[derive(Hash)]
pub struct Broker<'a> {
    pub address: Address,
    pub login: &'a Login,
}

#[async_trait]
impl Server for Broker<'_> {
    type Request = (Api, Vec<u8>);
    type Answer = Vec<u8>;

    async fn open(&self, cx: &Context) -> Result<Wire> {
        let mut wire = Wire::new(cx.dial(&self.address, self.login.tls.as_ref()).await?);
        self.log_in(cx, &mut wire).await.with_context(|| format!("cannot log in to {}", self.address))?;
        Ok(wire)
    }

    async fn exchange(&self, wire: &mut Wire, ((key, version), body): &Self::Request) -> Result<Vec<u8>> {
        // Only one request is under way at a time, so its key can serve as the correlation id.
        let correlation = i32::from(*key).to_be_bytes();
        let mut message = [&key.to_be_bytes()[..], &version.to_be_bytes(), &correlation].concat();
        put_string(&mut message, "podfit")?;
        message.extend(body);
        wire.send(&sized(&message)).await?;
        let size = wire.read_array().await.with_context(|| format!("{}: check tls and sasl", self.address))?;
        let answer = wire.read(u32::from_be_bytes(size) as usize).await?;
        Ok(answer.strip_prefix(&correlation).context("the server does not speak Kafka's protocol")?.into())
    }
}

impl Broker<'_> {
    async fn log_in(&self, cx: &Context<'_>, wire: &mut Wire) -> Result<()> {
        let (token, extensions) = match &self.login.sasl {
            Sasl::None => return Ok(()),
            Sasl::Plain { user, password } => {
                self.choose(wire, "PLAIN").await?;
                return self.authenticate(wire, &format!("\0{user}\0{password}")).await.map(drop);
            }
            Sasl::Scram { hash, user, password } => {
                self.choose(wire, if *hash == sasl::Hash::Sha256 { "SCRAM-SHA-256" } else { "SCRAM-SHA-512" }).await?;
                let scram = Scram::start(*hash, user)?;
                let proof = scram.prove(password, &self.authenticate(wire, &scram.first_message()).await?)?;
                let answer = self.authenticate(wire, &proof.message).await?;
                ensure!(answer == proof.expected_answer, "the broker did not show that it knows the password");
                return Ok(());
            }
            Sasl::OAuth { client, extensions } => (client.token(cx).await?, extensions.as_slice()),
            Sasl::MskIam(account) => (account.msk_token(cx, &self.address.host).await?, &[][..]),
        };
        self.choose(wire, "OAUTHBEARER").await?;
        let extensions: String = extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
        let answer = self.authenticate(wire, &format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")).await?;
        // A refusal comes with no error code, as JSON with a `status`. MSK accepts with JSON that has none.
        let answer: serde_json::Value = serde_json::from_str(&answer).unwrap_or_default();
        ensure!(answer.get("status").is_none(), "the broker refused the token");
        Ok(())
    }

    async fn choose(&self, wire: &mut Wire, mechanism: &str) -> Result<()> {
        let mut request = Vec::new();
        put_string(&mut request, mechanism)?;
        check(&mut self.exchange(wire, &(SASL_HANDSHAKE, request)).await?.as_slice())
    }

    async fn authenticate(&self, wire: &mut Wire, message: &str) -> Result<String> {
        let answer = self.exchange(wire, &(SASL_AUTHENTICATE, sized(message.as_bytes()))).await?;
        let answer = &mut answer.as_slice();
        check(answer)?;
        string(answer)?;
        let length = length(answer)?;
        Ok(String::from_utf8_lossy(take(answer, length)?).into())
    }

    /// The answer after its throttle time.
    async fn ask(&self, cx: &Context<'_>, api: Api, request: Vec<u8>) -> Result<Vec<u8>> {
        let answer = ask(cx, self, &(api, request)).await?;
        Ok(answer.get(4..).context("the broker's answer is cut short")?.into())
    }

    /// The broker that keeps the commits of `group`.
    pub async fn coordinator(&self, cx: &Context<'_>, group: &str) -> Result<Address> {
        let mut request = Vec::new();
        put_string(&mut request, group)?;
        request.put_i8(0);
        let answer = self.ask(cx, FIND_COORDINATOR, request).await?;
        let answer = &mut answer.as_slice();
        check(answer).with_context(|| format!("group {group}"))?;
        string(answer)?;
        Ok(node(answer)?.1)
    }

    /// Every partition of `topics`, with its leader if it has one.
    pub async fn leaders(&self, cx: &Context<'_>, topics: &[String]) -> Result<Vec<(Partition, Result<Address>)>> {
        let mut request = Vec::new();
        request.put_i32(topics.len() as i32);
        topics.iter().try_for_each(|topic| put_string(&mut request, topic))?;
        let create_missing_topics = false;
        request.put_u8(create_missing_topics.into());
        decode_leaders(&mut self.ask(cx, METADATA, request).await?.as_slice(), topics)
    }

    /// The commits of `group` on `partitions`, or on all. A partition without one has -1.
    pub async fn commits(
        &self,
        cx: &Context<'_>,
        group: &str,
        partitions: Option<&[Partition]>,
    ) -> Result<BTreeMap<Partition, i64>> {
        let mut request = Vec::new();
        put_string(&mut request, group)?;
        match partitions {
            Some(partitions) => put_partitions(&mut request, partitions, &[])?,
            None => request.put_i32(-1),
        }
        let answer = self.ask(cx, OFFSET_FETCH, request).await?;
        let answer = &mut answer.as_slice();
        let commits = by_partition(answer, |answer| {
            let offset = answer.try_get_i64()?;
            string(answer)?;
            check(answer).map(|()| offset)
        })?;
        check(answer).with_context(|| format!("group {group}"))?;
        Ok(commits)
    }

    /// The offsets at [`END`] or [`FIRST`] of `partitions`, which this broker must lead.
    pub async fn offsets(
        &self,
        cx: &Context<'_>,
        partitions: &[Partition],
        at: i64,
    ) -> Result<BTreeMap<Partition, i64>> {
        let (as_a_consumer, read_uncommitted) = (-1, 0);
        let mut request = Vec::new();
        request.put_i32(as_a_consumer);
        request.put_i8(read_uncommitted);
        put_partitions(&mut request, partitions, &at.to_be_bytes())?;
        by_partition(&mut self.ask(cx, LIST_OFFSETS, request).await?.as_slice(), |answer| {
            check(answer)?;
            let (_timestamp, offset) = (answer.try_get_i64()?, answer.try_get_i64()?);
            ensure!(offset >= 0, "the broker does not know its offsets");
            Ok(offset)
        })
    }
}

fn decode_leaders(answer: &mut &[u8], topics: &[String]) -> Result<Vec<(Partition, Result<Address>)>> {
    let mut brokers = BTreeMap::new();
    for _ in 0..length(answer)? {
        brokers.extend([node(answer)?]);
        let _rack = string(answer)?;
    }
    let (_cluster, _controller) = (string(answer)?, answer.try_get_i32()?);
    let mut leaders = Vec::new();
    for _ in 0..length(answer)? {
        let (outcome, topic, _internal) = (check(answer), name(answer)?, answer.try_get_u8()?);
        outcome.with_context(|| format!("topic {topic}"))?;
        for _ in 0..length(answer)? {
            // A partition's own code may only say that a follower is away. Its leader is all that matters.
            let (_code, number, leader) = (answer.try_get_i16()?, answer.try_get_i32()?, answer.try_get_i32()?);
            for _replicas_and_those_in_sync in 0..2 {
                let count = length(answer)?;
                take(answer, count.saturating_mul(4))?;
            }
            let leader = brokers.get(&leader).cloned().ok_or_else(|| Code(Code::LEADER_NOT_AVAILABLE).into());
            leaders.push(((topic.clone(), number), leader));
        }
    }
    match topics.iter().find(|topic| !leaders.iter().any(|((known, _), _)| known == *topic)) {
        Some(topic) => bail!("the broker lists no partitions for the topic {topic}"),
        None => Ok(leaders),
    }
}

fn by_partition(answer: &mut &[u8], read: impl Fn(&mut &[u8]) -> Result<i64>) -> Result<BTreeMap<Partition, i64>> {
    let mut values = BTreeMap::new();
    for _ in 0..length(answer)? {
        let topic = name(answer)?;
        for _ in 0..length(answer)? {
            let number = answer.try_get_i32()?;
            let value = read(answer).with_context(|| format!("partition {number} of {topic}"))?;
            values.insert((topic.clone(), number), value);
        }
    }
    Ok(values)
}

/// Writes `partitions` by topic, each followed by `suffix`. Those of one topic must be neighbours.
fn put_partitions(request: &mut Vec<u8>, partitions: &[Partition], suffix: &[u8]) -> Result<()> {
    let topics: Vec<_> = partitions.chunk_by(|a, b| a.0 == b.0).collect();
    request.put_i32(topics.len() as i32);
    for partitions in topics {
        put_string(request, &partitions[0].0)?;
        request.put_i32(partitions.len() as i32);
        for (_, number) in partitions {
            request.put_i32(*number);
            request.extend(suffix);
        }
    }
    Ok(())
}

fn put_string(request: &mut Vec<u8>, text: &str) -> Result<()> {
    request.put_i16(text.len().try_into().ok().context("a name is too long for Kafka")?);
    request.extend(text.as_bytes());
    Ok(())
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn check(answer: &mut &[u8]) -> Result<()> {
    match answer.try_get_i16()? {
        0 => Ok(()),
        code => Err(Code(code).into()),
    }
}

/// The length of an array. Null is empty.
fn length(answer: &mut &[u8]) -> Result<usize> {
    Ok(answer.try_get_i32()?.try_into().unwrap_or(0))
}

fn string(answer: &mut &[u8]) -> Result<String> {
    let length = answer.try_get_i16()?.try_into().unwrap_or(0);
    Ok(String::from_utf8_lossy(take(answer, length)?).into())
}

/// A topic's or a host's name. It is copied for each partition, so its length is bounded.
fn name(answer: &mut &[u8]) -> Result<String> {
    let name = string(answer)?;
    ensure!(name.len() <= 255, "the broker sent a name of over 255 bytes");
    Ok(name)
}

fn node(answer: &mut &[u8]) -> Result<(i32, Address)> {
    let (id, host, port) = (answer.try_get_i32()?, name(answer)?, answer.try_get_i32()?);
    Ok((id, Address { host, port: port.try_into().ok().context("a broker has no valid port")? }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn no_answer_gives_more_entries_than_it_has_bytes(
            answer in prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 1, 127, 255][..]), 0..80),
        ) {
            let leaders = decode_leaders(&mut answer.as_slice(), &[]).map_or(0, |leaders| leaders.len());
            let offsets = by_partition(&mut answer.as_slice(), |rest| Ok(rest.try_get_i64()?)).map_or(0, |all| all.len());
            prop_assert!(leaders.max(offsets) <= answer.len());
        }
    }
}
