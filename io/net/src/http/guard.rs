//! Keeps a client away from some addresses. Names are judged by what they resolve to at the moment of connecting.

use std::net::{IpAddr, SocketAddr};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use tower::BoxError;

/// Says why an address may not be connected to.
pub type Guard = fn(IpAddr) -> Result<(), String>;

/// Resolves names, and fails if the guard refuses any of the addresses.
#[derive(Clone, Debug)]
pub(super) struct Resolver(pub Guard);

impl tower::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let guard = self.0;
        async move {
            let addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| guard(address.ip()))?;
            Ok(addresses.into_iter())
        }
        .boxed()
    }
}

/// Applies `guard` to a host that is written as an address, which never reaches the resolver.
pub(super) fn check_literal(guard: Guard, host: &str) -> Result<(), String> {
    host.trim_matches(['[', ']']).parse().map_or(Ok(()), guard)
}
