//! gRPC calls over shared HTTP/2 connections from the guarded dialler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use futures::FutureExt;
use futures::future::BoxFuture;
use http::uri::PathAndQuery;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use podfit_net::dial::secure;
use prost::Message;
use tokio::sync::Mutex;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::endpoint::Endpoint;
use crate::context::{CHECKS, Context, SMALL_REPLY};

/// gRPC servers hang up on a client that pings more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(310);

/// Streams have a connection of their own, so that a server's limit on open streams cannot hold up polls.
#[derive(Hash)]
enum Purpose {
    Calls,
    Streams,
}

#[derive(Clone)]
struct Channel {
    sender: SendRequest<Body>,
    broken: Arc<AtomicBool>,
}

/// Marks a channel as broken, unless the call that holds this gets an answer. A call that times out is just dropped.
struct Unanswered(Option<Arc<AtomicBool>>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some(broken) = &self.0 {
            broken.store(true, Ordering::Relaxed);
        }
    }
}

/// Calls `method`, such as `/package.Service/Method`. If a kept connection turns out to be broken, it reconnects once.
pub async fn call<Q, A>(cx: &Context<'_>, endpoint: &Endpoint, method: &'static str, question: Q) -> Result<A>
where
    Q: Message + Clone + 'static,
    A: Message + Default + 'static,
{
    let mut may_retry = true;
    loop {
        let (channel, was_kept) = channel(cx, endpoint, Purpose::Calls).await?;
        let mut unanswered = Unanswered(Some(channel.broken.clone()));
        let (request, path) = (request(endpoint, question.clone())?, PathAndQuery::from_static(method));
        let answer = client(endpoint, channel)?.unary(request, path, ProstCodec::default()).await;
        // Only a status that was made here, from a failed connection, has a source.
        let is_broken = answer.as_ref().is_err_and(|status| std::error::Error::source(status).is_some());
        if !is_broken {
            unanswered.0 = None;
        }
        if !(is_broken && was_kept && may_retry) {
            return answer.map(tonic::Response::into_inner).map_err(|status| explain(method, &status));
        }
        may_retry = false;
    }
}

/// Calls a `method` that answers with a stream. Only connecting is bounded, since a server may long stay silent.
pub async fn stream<Q, A>(
    cx: &Context<'_>,
    endpoint: &Endpoint,
    method: &'static str,
    question: Q,
) -> Result<Streaming<A>>
where
    Q: Message + 'static,
    A: Message + Default + 'static,
{
    let connected = tokio::time::timeout(cx.timeout, channel(cx, endpoint, Purpose::Streams)).await;
    let (channel, _) = connected.ok().with_context(|| format!("cannot connect to {} in time", endpoint.address))??;
    let (request, path) = (request(endpoint, question)?, PathAndQuery::from_static(method));
    let answer = client(endpoint, channel)?.server_streaming(request, path, ProstCodec::default()).await;
    answer.map(tonic::Response::into_inner).map_err(|status| explain(method, &status))
}

pub fn explain(method: &str, status: &Status) -> anyhow::Error {
    let name = method.rsplit('/').next().unwrap_or_default();
    anyhow!("{name} failed with gRPC status {}: {}", i32::from(status.code()), status.message())
}

fn request<Q>(endpoint: &Endpoint, question: Q) -> Result<tonic::Request<Q>> {
    let mut request = tonic::Request::new(question);
    for (name, value) in &endpoint.headers {
        let value = MetadataValue::try_from(value).ok().with_context(|| format!("the header {name} is not valid"))?;
        request.metadata_mut().insert(*name, value);
    }
    Ok(request)
}

fn client(endpoint: &Endpoint, channel: Channel) -> Result<Grpc<Channel>> {
    let scheme = if endpoint.tls.is_some() { "https" } else { "http" };
    let origin = format!("{scheme}://{}", endpoint.address).parse()?;
    Ok(Grpc::with_origin(channel, origin).max_decoding_message_size(SMALL_REPLY))
}

/// The shared channel, and whether it was open already.
async fn channel(cx: &Context<'_>, endpoint: &Endpoint, purpose: Purpose) -> Result<(Channel, bool)> {
    let Endpoint { address, tls, tls_name, .. } = endpoint;
    let slot = cx.share::<Mutex<Option<Channel>>>(&(address, tls, tls_name, purpose))?;
    let mut slot = slot.lock().await;
    slot.take_if(|channel| channel.sender.is_closed() || channel.broken.load(Ordering::Relaxed));
    if let Some(channel) = &*slot {
        return Ok((channel.clone(), true));
    }
    let failed = || format!("cannot connect to {address}");
    let mut stream = cx.network.dialler.tunnel(address).await.with_context(failed)?;
    if let Some(tls) = tls {
        let mut config = tls.config(CHECKS)?;
        config.alpn_protocols = vec![b"h2".into()];
        stream =
            secure(stream, tls_name.as_ref().unwrap_or(&address.host), &config.into()).await.with_context(failed)?;
    }
    let mut builder = Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL);
    builder.initial_stream_window_size(SMALL_REPLY as u32);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).boxed().await.with_context(failed)?;
    // The task ends when the last sender and the last call have gone.
    tokio::spawn(connection);
    Ok((slot.insert(Channel { sender, broken: Arc::default() }).clone(), false))
}

impl tower::Service<http::Request<Body>> for Channel {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        self.sender.send_request(request).boxed()
    }
}
