//! A small HTTP(S) client for servers that users name, such as Prometheus.
//!
//! Such a server may be slow, huge or wrong. So one deadline covers a whole exchange, a body has a size limit, and a
//! redirect is followed only on the same scheme, host and port, which keeps credentials where they were meant to go.
//! Errors show a URL without its user, password or query.

mod connector;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION, PROXY_AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::dial::Dialler;
pub use crate::dial::Guard;
pub use crate::error::Error;
use crate::error::causes;
use crate::proxy::Proxies;
use crate::tls::Checks;
pub use crate::tls::Tls;
use crate::url::Url;
use connector::Connector;

const MAX_REDIRECTS: usize = 5;

/// A body above this size is large. It is also the most that a connection buffers.
const LARGE_BODY_BYTES: usize = 64 << 10;

/// Request headers. `Debug` hides their values, since any of them may be a credential.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Headers(HeaderMap);

impl Headers {
    /// Sets a header. White space around it, such as a Secret's last newline, is dropped.
    pub fn with(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let invalid = || Error::Header(name.into());
        let mut value = HeaderValue::try_from(value.trim()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        self.0.insert(HeaderName::try_from(name.trim()).map_err(|_| invalid())?, value);
        Ok(self)
    }

    /// Each header's name and value, for a signature.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
    }

    /// Authenticates with a bearer token.
    pub fn bearer(self, token: &str) -> Result<Self, Error> {
        self.with(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))
    }

    /// Authenticates with a user name and password.
    pub fn basic(self, user: &str, password: &str) -> Result<Self, Error> {
        self.with(AUTHORIZATION.as_str(), &format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }
}

/// How much one exchange may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// From connecting to the last byte, redirects included.
    pub time: Duration,
    /// The size of the body.
    pub bytes: usize,
}

/// An answer, of any status but a redirect.
#[derive(Debug)]
pub struct Response {
    /// Its status.
    pub status: StatusCode,
    /// Its whole body.
    pub body: Vec<u8>,
}

/// A request for [`Client::send`].
#[derive(Clone)]
pub struct Request {
    /// A user and password in it are sent as basic authentication, unless `headers` authenticate.
    pub url: Url,
    /// Its headers.
    pub headers: Headers,
    /// The body of a POST. Without one, the request is a GET.
    pub body: Option<Bytes>,
}

impl Request {
    /// A GET without headers.
    pub fn get(url: Url) -> Self {
        Self { url, headers: Headers::default(), body: None }
    }

    /// A POST of `body`.
    pub fn post(url: Url, content_type: &str, body: String) -> Result<Self, Error> {
        Ok(Self { url, headers: Headers::default().with("content-type", content_type)?, body: Some(body.into()) })
    }
}

/// A [`Response`] with its headers.
#[derive(Debug)]
pub struct Reply {
    /// The status and the body.
    pub response: Response,
    /// Its headers.
    pub headers: HeaderMap,
    _large_body: Option<OwnedSemaphorePermit>,
}

/// A pool of connections with one TLS set-up. Clones share it.
#[derive(Clone)]
pub struct Client {
    pool: hyper_util::client::legacy::Client<Connector, Full<Bytes>>,
    dialler: Dialler,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

impl Client {
    /// A client for `http` and `https` URLs, which uses the proxies that the environment names.
    pub fn new(tls: &Tls) -> Result<Self, Error> {
        Self::guarded(tls, |_| Ok(()))
    }

    /// A client that connects only to addresses that `guard` allows.
    pub fn guarded(tls: &Tls, guard: Guard) -> Result<Self, Error> {
        Ok(Self::over(Dialler::new(guard, Proxies::from_env()), Arc::new(tls.config(Checks::default())?)))
    }

    /// A client that gets its connections from `dialler`.
    pub fn over(dialler: Dialler, tls: Arc<ClientConfig>) -> Self {
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(LARGE_BODY_BYTES)
            .build(Connector { dialler: dialler.clone(), tls });
        Self { pool, dialler }
    }

    /// Fetches `url`. A user and password in it are sent as basic authentication, unless `headers` authenticate.
    pub async fn get(&self, url: &str, headers: &Headers, limits: Limits) -> Result<Response, Error> {
        let request = Request { headers: headers.clone(), ..Request::get(Url::parse_http(url)?) };
        Ok(self.send(request, limits, None).await?.response)
    }

    /// Sends `request`. A body over 64 KiB is read only with a permit from `large_bodies`, which the reply keeps. That
    /// bounds the memory of many exchanges together.
    pub async fn send(
        &self,
        mut request: Request,
        limits: Limits,
        large_bodies: Option<&Arc<Semaphore>>,
    ) -> Result<Reply, Error> {
        if let Some((user, password)) = &request.url.login
            && !request.headers.0.contains_key(AUTHORIZATION)
        {
            request.headers = request.headers.basic(user, password)?;
        }
        let (url, headers) = (&request.url, &mut request.headers.0);
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(concat!("podfit/", env!("CARGO_PKG_VERSION"))));
        if url.scheme == "http"
            && let Some(proxy) = self.dialler.proxies.choose("http", &url.address())
            && let Some(login) = proxy.basic_auth()
        {
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        // An `@` in the path may be the end of a password that was not percent-encoded.
        let shown_path = if url.path.contains('@') { "" } else { &url.path };
        tokio::time::timeout(limits.time, self.follow(&request, limits.bytes, large_bodies))
            .await
            .unwrap_or_else(|_| Err(format!("no complete answer within {:?}", limits.time)))
            .map_err(|cause| Error::Exchange { url: url.origin() + shown_path, cause })
    }

    async fn follow(
        &self,
        request: &Request,
        max_bytes: usize,
        large_bodies: Option<&Arc<Semaphore>>,
    ) -> Result<Reply, String> {
        let (origin, mut target) = (request.url.origin(), request.url.target());
        for _ in 0..=MAX_REDIRECTS {
            let mut message = http::Request::builder()
                .method(if request.body.is_some() { Method::POST } else { Method::GET })
                .uri(format!("{origin}{target}"))
                .body(Full::new(request.body.clone().unwrap_or_default()))
                .map_err(|error| causes(&error))?;
            message.headers_mut().clone_from(&request.headers.0);
            let (head, mut frames) = self.pool.request(message).await.map_err(|error| causes(&error))?.into_parts();

            if head.status.is_redirection()
                && let Some(location) = head.headers.get(LOCATION).and_then(|location| location.to_str().ok())
            {
                target = location.strip_prefix(&origin).unwrap_or(location).into();
                if !target.starts_with('/') || target.starts_with("//") {
                    let place = location.split('?').next().unwrap_or_default();
                    return Err(format!("redirects to {place}, which is not followed; give that address instead"));
                }
                continue;
            }

            let (mut body, mut permit) = (Vec::new(), None);
            while let Some(frame) = frames.frame().await {
                let data = frame.map_err(|error| causes(&error))?.into_data().unwrap_or_default();
                let size = body.len() + data.len();
                if size > max_bytes {
                    return Err(format!("the answer is over {max_bytes} bytes"));
                }
                if let (Some(large_bodies), None, LARGE_BODY_BYTES..) = (large_bodies, &permit, size) {
                    permit = large_bodies.clone().acquire_owned().await.ok();
                }
                // Doubling past the limit would waste up to as much again.
                if size > body.capacity() {
                    body.reserve_exact((size * 2).min(max_bytes) - body.len());
                }
                body.extend_from_slice(&data);
            }
            let response = Response { status: head.status, body };
            return Ok(Reply { response, headers: head.headers, _large_body: permit });
        }
        Err(format!("more than {MAX_REDIRECTS} redirects"))
    }
}

#[cfg(test)]
mod tests;
