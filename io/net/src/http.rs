//! A small HTTP(S) client for servers that users name, such as Prometheus.
//!
//! Such a server may be slow, huge or wrong. So one deadline covers a whole exchange, a body has a size limit, and a
//! redirect is followed only on the same scheme, host and port, which keeps credentials where they were meant to go.
//! Errors show a URL without its user, password or query.

mod guard;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::*;
use http::header::{AUTHORIZATION, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_rustls::{ConfigBuilderExt, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

pub use guard::Guard;
use guard::Resolver;

const MAX_REDIRECTS: usize = 5;

/// Whom to trust, and who we are. Everything is PEM.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// The authorities to trust in place of the system's.
    pub ca: Option<Vec<u8>>,
    /// A client certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Accept any server certificate.
    pub insecure: bool,
}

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

/// Why there is no answer. No variant holds a credential.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The URL cannot be used.
    #[error("the address is not a URL such as http://host:port/path; percent-encode any password in it")]
    Url,
    /// A header cannot be sent.
    #[error("the header {0:?} has a character in its name or value that HTTP does not allow")]
    Header(String),
    /// A certificate or key cannot be used.
    #[error("cannot use the {what}: {cause}")]
    Tls {
        /// Which of them.
        what: &'static str,
        /// Why not.
        cause: String,
    },
    /// The exchange failed.
    #[error("{url}: {cause}")]
    Exchange {
        /// Scheme, host, port and path.
        url: String,
        /// What went wrong.
        cause: String,
    },
}

/// A pool of connections with one TLS set-up. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    pool: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector<Resolver>>, Empty<&'static [u8]>>,
    guard: Guard,
}

impl Client {
    /// A client for `http` and `https` URLs.
    pub fn new(tls: &Tls) -> Result<Self, Error> {
        Self::guarded(tls, |_| Ok(()))
    }

    /// A client that connects only to addresses that `guard` allows.
    pub fn guarded(tls: &Tls, guard: Guard) -> Result<Self, Error> {
        let mut tcp = HttpConnector::new_with_resolver(Resolver(guard));
        tcp.enforce_http(false);
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(tls.config()?)
            .https_or_http()
            .enable_http1()
            .wrap_connector(tcp);
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        Ok(Self { pool: builder.pool_timer(TokioTimer::new()).build(connector), guard })
    }

    /// Fetches `url`. A user and password in it are sent as basic authentication, unless `headers` authenticate.
    pub async fn get(&self, url: &str, headers: &Headers, limits: Limits) -> Result<Response, Error> {
        let uri: Uri = url.trim().parse().map_err(|_| Error::Url)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(Error::Url);
        };
        let (login, host) = authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        // A password with a bare `/` ends the authority early, and would be shown in errors as the port and the path.
        if authority.port().is_none() && host.trim_end_matches(':') != authority.host() {
            return Err(Error::Url);
        }
        let mut headers = headers.clone();
        if !login.is_empty() && !headers.0.contains_key(AUTHORIZATION) {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            headers = headers.basic(&percent_decode(user)?, &percent_decode(password)?)?;
        }
        headers.0.entry(USER_AGENT).or_insert(HeaderValue::from_static(concat!("podfit/", env!("CARGO_PKG_VERSION"))));

        let origin = format!("{scheme}://{host}");
        let path = uri.query().map_or_else(|| uri.path().into(), |query| format!("{}?{query}", uri.path()));
        let failed = |cause| Error::Exchange { url: format!("{origin}{}", uri.path()), cause };
        guard::check_literal(self.guard, authority.host()).map_err(failed)?;
        tokio::time::timeout(limits.time, self.follow(&origin, path, &headers, limits.bytes))
            .await
            .unwrap_or_else(|_| Err(format!("no complete answer within {:?}", limits.time)))
            .map_err(failed)
    }

    async fn follow(
        &self,
        origin: &str,
        mut path: String,
        headers: &Headers,
        max_bytes: usize,
    ) -> Result<Response, String> {
        for _ in 0..=MAX_REDIRECTS {
            let mut request =
                Request::get(format!("{origin}{path}")).body(Empty::new()).map_err(|error| causes(&error))?;
            request.headers_mut().clone_from(&headers.0);
            let (head, body) = self.pool.request(request).await.map_err(|error| causes(&error))?.into_parts();

            let location = head.headers.get(LOCATION).and_then(|location| location.to_str().ok());
            if let Some(location) = location.filter(|_| head.status.is_redirection()) {
                path = location.strip_prefix(origin).unwrap_or(location).into();
                if !path.starts_with('/') || path.starts_with("//") {
                    let place = location.split('?').next().unwrap_or_default();
                    return Err(format!("redirects to {place}, which is not followed; give that address instead"));
                }
                continue;
            }
            return match Limited::new(body, max_bytes).collect().await {
                Ok(body) => Ok(Response { status: head.status, body: body.to_bytes().into() }),
                Err(error) if error.is::<LengthLimitError>() => Err(format!("the answer is over {max_bytes} bytes")),
                Err(error) => Err(causes(&*error)),
            };
        }
        Err(format!("more than {MAX_REDIRECTS} redirects"))
    }
}

fn percent_decode(text: &str) -> Result<String, Error> {
    let form = format!("={}", text.replace('+', "%2B").replace('&', "%26"));
    let fields: Vec<(String, String)> = serde_urlencoded::from_str(&form).map_err(|_| Error::Url)?;
    Ok(fields.into_iter().map(|(_, value)| value).collect())
}

/// An error and its sources in one line: hyper's own message is only "client error".
fn causes(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |source| format!("{error}: {}", causes(source)))
}

impl Tls {
    fn config(&self) -> Result<ClientConfig, Error> {
        fn unusable<E: ToString>(what: &'static str) -> impl Fn(E) -> Error {
            move |cause| Error::Tls { what, cause: cause.to_string() }
        }
        let certificates = |pem: &[u8], what| match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            _ => Err(unusable(what)("it is not a PEM certificate")),
        };
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(unusable("TLS library"))?;

        let mut roots = RootCertStore::empty();
        let builder = if self.insecure {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        } else if let Some(ca) = &self.ca {
            for certificate in certificates(ca, "CA certificate")? {
                roots.add(certificate).map_err(unusable("CA certificate"))?;
            }
            builder.with_root_certificates(roots)
        } else {
            // An image without system roots can still speak plain HTTP.
            builder.clone().with_native_roots().unwrap_or_else(|_| builder.with_root_certificates(roots))
        };
        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| unusable("client key")("it is not an unencrypted PEM key"))?;
        builder.with_client_auth_cert(certificates(chain, "client certificate")?, key).map_err(unusable("client key"))
    }
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a second, larger C library")]
fn provider() -> CryptoProvider {
    ring::default_provider()
}

/// Checks that the server holds its certificate's key, and nothing about the certificate.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests;
