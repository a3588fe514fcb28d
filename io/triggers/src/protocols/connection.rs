//! Connections that carry one request at a time, shared by all triggers with the same server and credentials.
//!
//! A connection is taken out of its slot while it is in use. So a read that times out drops it, and the next read
//! cannot mistake a late answer for its own.

use std::any::type_name;
use std::hash::Hash;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use podfit_net::dial::{Stream, secure};
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, Take};
use tokio::sync::Mutex;

use crate::context::{Context, LARGE_REPLY};

/// The server answered with an error, and the connection can still be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

/// A server with the credentials for it. Equal ones share a connection.
#[async_trait]
pub trait Server: Hash + Sync + Sized {
    type Request: Sync + ?Sized;
    type Answer: Send;

    /// Connects and logs in.
    async fn open(&self, cx: &Context) -> Result<Wire>;

    /// Any error but a [`Refusal`] ends the connection.
    async fn exchange(&self, wire: &mut Wire, request: &Self::Request) -> Result<Self::Answer>;
}

/// Sends `request` on the shared connection. If one that was kept turns out to be broken, it reconnects once.
pub async fn ask<S: Server>(cx: &Context<'_>, server: &S, request: &S::Request) -> Result<S::Answer> {
    let slot = cx.share::<Mutex<Option<Wire>>>(&(type_name::<S>(), server))?;
    let mut slot = slot.lock().await;
    loop {
        let was_kept = slot.is_some();
        let mut wire = match slot.take() {
            Some(wire) => wire,
            None => server.open(cx).await?,
        };
        let answer = server.exchange(&mut wire, request).await;
        if answer.as_ref().err().is_none_or(|error| error.is::<Refusal>()) {
            *slot = Some(wire);
            return answer;
        }
        if !was_kept {
            return answer;
        }
    }
}

/// A connection from which only so much can be read for each thing that is sent.
pub struct Wire(Take<BufReader<Stream>>);

impl Wire {
    pub fn new(stream: Stream) -> Self {
        Self(BufReader::with_capacity(1024, stream).take(LARGE_REPLY as u64))
    }

    /// Starts TLS. Whatever the server has sent ahead is dropped, so it cannot pass for encrypted.
    pub async fn secure(self, name: &str, tls: &Arc<ClientConfig>) -> Result<Self> {
        Ok(Self::new(secure(self.0.into_inner().into_inner(), name, tls).await.context("TLS")?))
    }

    pub async fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.set_limit(LARGE_REPLY as u64);
        self.0.get_mut().write_all(bytes).await?;
        Ok(self.0.get_mut().flush().await?)
    }

    /// Reads `length` bytes. Memory grows with what arrives, and not with what the server announced.
    pub async fn read(&mut self, length: usize) -> Result<Vec<u8>> {
        ensure!(
            length as u64 <= self.0.limit(),
            "the answer is over {LARGE_REPLY} bytes, or in another protocol; check the port and the TLS settings"
        );
        let mut bytes = Vec::new();
        (&mut self.0).take(length as u64).read_to_end(&mut bytes).await?;
        ensure!(bytes.len() == length, "the server closed the connection");
        Ok(bytes)
    }

    pub async fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.read(N).await?.try_into().ok().context("the server closed the connection")
    }

    /// For a parser that reads by itself. The input ends at the limit.
    pub fn reader(&mut self) -> &mut (impl AsyncRead + Unpin + Send) {
        &mut self.0
    }
}

/// Splits `length` bytes off the front of a message.
pub fn take<'a>(message: &mut &'a [u8], length: usize) -> Result<&'a [u8]> {
    message.split_off(..length).context("the server's answer is cut short")
}
