//! An HTTPS server on which a slow or vanished client costs one connection, for a bounded time.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::RustlsConfig;
use rustls::ServerConfig;

/// For the handshake, for the first request's head, and for the answer to an HTTP/2 ping.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it is the one to close an idle connection, and never reuses a closing one.
const IDLE: Duration = Duration::from_secs(120);
/// What an HTTP/1.1 connection may buffer, which is also the largest request head. The library's default is 400 KiB.
const READ_BUFFER: usize = 32 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Serves HTTP/1.1 and HTTP/2 until `shutdown`, and then finishes the requests under way. Reading a body within a time
/// limit is up to the handlers.
pub async fn serve(
    listener: TcpListener,
    mut tls: ServerConfig,
    routes: Router,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let handle = Handle::new();
    let mut server = axum_server::from_tcp_rustls(listener, RustlsConfig::from_config(Arc::new(tls)))?
        .map(|tls| tls.handshake_timeout(PATIENCE).acceptor(NoDelayAcceptor::new()))
        .first_request_timeout(PATIENCE)
        .handle(handle.clone());
    server.http_builder().http1().header_read_timeout(IDLE).max_buf_size(READ_BUFFER);
    server.http_builder().http2().keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PATIENCE);
    tokio::spawn(async move {
        shutdown.await;
        handle.graceful_shutdown(Some(PATIENCE));
    });
    server.serve(routes.into_make_service()).await
}
