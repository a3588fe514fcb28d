//! The one way to open a connection to a server that a user names: resolve, ask the guard, connect, and add TLS.
//!
//! A name is judged by what it resolves to, and the connection goes to those very addresses. So a name cannot pass the
//! guard with one address and then be reached at another.

use std::future::{Ready, ready};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tower::Service;

use crate::error::causes;
use crate::proxy::Proxies;
use crate::url::{Address, Url};

/// How long one of a name's addresses may take to answer before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(300);

/// How long to wait for the addresses of a name that a proxy will resolve anyway.
const LOOKUP_BESIDE_PROXY: Duration = Duration::from_millis(500);

/// Keeps firewalls from forgetting an idle connection, and notices a peer that has gone.
const KEEP_ALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(15)).with_interval(Duration::from_secs(5));

/// Says why an address may not be connected to.
pub type Guard = fn(IpAddr) -> Result<(), String>;

/// What a connection can do.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection, with or without TLS.
pub type Stream = Box<dyn Io>;

/// Opens connections. The caller bounds the time.
#[derive(Clone)]
pub struct Dialler {
    guard: Guard,
    pub(crate) proxies: Arc<Proxies>,
}

impl Dialler {
    /// A dialler that connects only to addresses that `guard` allows.
    pub fn new(guard: Guard, proxies: Proxies) -> Self {
        Self { guard, proxies: Arc::new(proxies) }
    }

    /// Connects to `server` with no proxy, and with TLS if there is a set-up for it.
    pub async fn connect(&self, server: &Address, tls: Option<&Arc<ClientConfig>>) -> io::Result<Stream> {
        let stream = Box::new(first_to_answer(self.resolve(server).await?).await?);
        match tls {
            Some(tls) => secure(stream, &server.host, tls).await,
            None => Ok(stream),
        }
    }

    /// Connects to `server`, through a tunnel if `HTTPS_PROXY` applies to it.
    pub async fn tunnel(&self, server: &Address) -> io::Result<Stream> {
        let Some(proxy) = self.proxies.choose("https", server) else { return self.connect(server, None).await };
        let connected = Connected(Some(self.connect_to_proxy(&proxy, server).await?));
        let mut tunnel = Tunnel::new(proxy.uri().clone(), connected);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        let opening = tunnel.call(format!("https://{server}").parse().map_err(io::Error::other)?);
        match opening.await {
            Ok(stream) => Ok(stream.into_inner()),
            Err(error) => Err(io::Error::other(format!("the proxy: {}", causes(&error)))),
        }
    }

    /// The guard judges `server`, as far as its name resolves here. It does not judge the proxy, which the operator chose.
    pub(crate) async fn connect_to_proxy(&self, proxy: &Intercept, server: &Address) -> io::Result<Stream> {
        if let Ok(Err(error)) = timeout(LOOKUP_BESIDE_PROXY, self.resolve(server)).await
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(error);
        }
        let url = Url::parse_http(&proxy.uri().to_string());
        let url = url.map_err(|_| io::Error::other("the proxy must be an http or https URL"))?;
        let tls = (url.scheme == "https").then(|| crate::tls::Tls::default().config(crate::tls::Checks::default()));
        let tls = tls.transpose().map_err(io::Error::other)?.map(Arc::new);
        let stream = Self::new(|_| Ok(()), Proxies::default()).connect(&url.address(), tls.as_ref()).await;
        stream.map_err(|error| io::Error::other(format!("the proxy {}: {error}", url.address())))
    }

    async fn resolve(&self, server: &Address) -> io::Result<Vec<SocketAddr>> {
        let addresses: Vec<_> = lookup_host((server.host.as_str(), server.port)).await?.collect();
        for address in &addresses {
            (self.guard)(address.ip()).map_err(|cause| io::Error::new(io::ErrorKind::PermissionDenied, cause))?;
        }
        Ok(addresses)
    }
}

/// Hands a connection that is already open to a [`Tunnel`].
struct Connected(Option<Stream>);

impl Service<http::Uri> for Connected {
    type Response = TokioIo<Stream>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Uri) -> Self::Future {
        ready(self.0.take().map(TokioIo::new).ok_or(io::ErrorKind::NotConnected.into()))
    }
}

/// Starts TLS on `stream`, with a server that is known as `name`.
pub async fn secure(stream: Stream, name: &str, tls: &Arc<ClientConfig>) -> io::Result<Stream> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(tokio_rustls::TlsConnector::from(tls.clone()).connect(name, stream).await?))
}

/// Tries the addresses in order, without waiting long for one that stays silent.
async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut attempts = futures::stream::FuturesUnordered::new();
    let mut waiting = addresses.into_iter();
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        match timeout(HEAD_START, futures::StreamExt::next(&mut attempts)).await {
            Ok(Some(Ok(stream))) => {
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&KEEP_ALIVE)?;
                return Ok(stream);
            }
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}
