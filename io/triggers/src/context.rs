//! What a source reads with: shared connections, HTTP, and the facts of this read.

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use podfit_net::dial::Stream;
use podfit_net::http::{Client, Limits, Reply, Request};
use podfit_net::tls::{Checks, Tls};
use podfit_net::url::Address;
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use crate::inputs::Owner;
use crate::network::{Held, Network, WorkerIdentity};

/// The size limit for a reply that holds little more than one figure.
pub const SMALL_REPLY: usize = 64 << 10;
/// The size limit for a document or a list.
pub const LARGE_REPLY: usize = 1 << 20;

/// How many large replies one namespace may have in memory at once.
const LARGE_REPLIES_AT_ONCE: usize = 4;

/// As in KEDA, a trigger's `ca` adds to the system's authorities.
pub const CHECKS: Checks = Checks { with_system_roots: true, any_name: false };

/// One read of one trigger.
pub struct Context<'a> {
    pub network: &'a Network,
    pub held: &'a Held,
    pub owner: &'a Owner,
    /// The suffix of the metric that is asked for.
    pub metric: &'a str,
    pub now: Timestamp,
    /// The time that the whole read may take.
    pub timeout: Duration,
}

impl Context<'_> {
    /// The one `T` that all triggers with this `key` use. The key must include the credentials.
    pub fn share<T: Any + Send + Sync + Default>(&self, key: &impl Hash) -> Result<Arc<T>> {
        self.network.share(self.held, key, || Ok(T::default()))
    }

    pub fn tls(&self, tls: &Tls, checks: Checks) -> Result<Arc<ClientConfig>> {
        self.network.share(self.held, &(tls, checks), || Ok(tls.config(checks)?))
    }

    /// Opens a connection through the guard.
    pub async fn dial(&self, server: &Address, tls: Option<&Tls>) -> Result<Stream> {
        let tls = tls.map(|tls| self.tls(tls, CHECKS)).transpose()?;
        self.network.dialler.connect(server, tls.as_ref()).await.with_context(|| format!("cannot connect to {server}"))
    }

    /// Sends an HTTP request through the guard. The reply may have any status.
    pub async fn send(&self, request: Request, tls: &Tls, max_bytes: usize) -> Result<Reply> {
        let config = self.tls(tls, CHECKS)?;
        let client = self.network.share(self.held, tls, || Ok(Client::over(self.network.dialler.clone(), config)))?;
        let permits =
            self.network.share(self.held, &self.owner.namespace, || Ok(Semaphore::new(LARGE_REPLIES_AT_ONCE)))?;
        let limits = Limits { time: self.timeout, bytes: max_bytes };
        client.send(request, limits, Some(&permits)).await.map_err(|error| anyhow!("{error}"))
    }

    /// The worker's own cloud identity, if this namespace may use it.
    pub fn worker_identity(&self) -> Result<&WorkerIdentity> {
        let (identity, namespace) = (&self.network.identity, &self.owner.namespace);
        ensure!(
            identity.namespaces.iter().any(|allowed| allowed == "*" || allowed == namespace),
            "the worker's cloud identity is off for {namespace}; add it to the chart's hpa.podIdentityNamespaces"
        );
        Ok(identity)
    }
}

/// The body of a reply with status 200. Any other body is left out: it may repeat the request's credentials.
pub fn body(reply: &Reply) -> Result<&[u8]> {
    match reply.response.status.as_u16() {
        200 => Ok(&reply.response.body),
        401 | 403 => bail!("the server answered {}; check the credentials and their rights", reply.response.status),
        _ => bail!("the server answered {}", reply.response.status),
    }
}

/// That body as JSON. The parser's message is left out, since it quotes the reply.
pub fn json<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    serde_json::from_slice(body(reply)?).ok().context("the reply is not the expected JSON; check the address")
}

/// Servers of which any one will do.
pub struct Seeds {
    addresses: Vec<Address>,
    /// The one that answered last, or that is next in turn.
    preferred: AtomicUsize,
}

impl Seeds {
    pub fn new(addresses: Vec<Address>) -> Self {
        Self { addresses, preferred: AtomicUsize::new(0) }
    }

    /// The first one listed.
    pub fn name(&self) -> String {
        self.addresses.first().map(Address::to_string).unwrap_or_default()
    }

    /// The first answer that one of them gives. One that stays silent leaves time for the others.
    pub async fn ask<T, F>(&self, cx: &Context<'_>, ask: impl Fn(Address) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (count, first) = (self.addresses.len(), self.preferred.load(Ordering::Relaxed));
        let patience = cx.timeout / count.clamp(1, 3) as u32;
        let mut failure = anyhow!("no server is listed");
        for position in (first..first + count).map(|position| position % count) {
            self.preferred.store(position, Ordering::Relaxed);
            let address = &self.addresses[position];
            failure = match tokio::time::timeout(patience, ask(address.clone())).await {
                Ok(Ok(answer)) => return Ok(answer),
                Ok(Err(error)) => error,
                Err(_) => anyhow!("{address} gave no answer within {patience:?}"),
            };
        }
        // Starting afresh keeps the message the same from read to read, so the status is not rewritten each time.
        self.preferred.store(0, Ordering::Relaxed);
        Err(failure)
    }
}
