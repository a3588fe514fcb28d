//! Gives hyper's pool its connections, from the guarded dialler.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::dial::{Dialler, Stream, secure};
use crate::url::Url;

#[derive(Clone)]
pub(super) struct Connector {
    pub dialler: Dialler,
    pub tls: Arc<ClientConfig>,
}

impl Connector {
    async fn connect(self, uri: Uri) -> io::Result<TokioIo<Link>> {
        let url = Url::parse_http(&uri.to_string()).map_err(io::Error::other)?;
        let server = url.address();
        let link = if url.scheme == "https" {
            let stream = self.dialler.tunnel(&server).await?;
            Link { stream: secure(stream, &server.host, &self.tls).await?, to_proxy: false }
        } else if let Some(proxy) = self.dialler.proxies.choose("http", &server) {
            Link { stream: self.dialler.connect_to_proxy(&proxy, &server).await?, to_proxy: true }
        } else {
            Link { stream: self.dialler.connect(&server, None).await?, to_proxy: false }
        };
        Ok(TokioIo::new(link))
    }
}

impl tower::Service<Uri> for Connector {
    type Response = TokioIo<Link>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        self.clone().connect(uri).boxed()
    }
}

/// A connection that can tell hyper whether it ends at a proxy, which needs whole URLs in requests.
pub(super) struct Link {
    stream: Stream,
    to_proxy: bool,
}

impl Connection for Link {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.to_proxy)
    }
}

impl AsyncRead for Link {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
