//! The loop that keeps a server's certificate and its registration current.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use jiff::Timestamp;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::{Identity, Offer};
use crate::error::Error;
use crate::registration::Registration;
use crate::rollover::Rollover;
use crate::source::Source;

/// The wait before the first retry, which doubles up to the interval.
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// An authority is checked at least this many times in its life. That is five times while it overlaps with its successor.
const CHECKS_PER_LIFETIME: u32 = 30;

/// Keeps one server's certificate current.
pub struct Keeper {
    source: Source,
    registration: Option<Registration>,
    offer: Option<Offer>,
    /// Whether the files have an authority that is not in the registration yet.
    has_new_authority: bool,
    rollover: Rollover,
    resolver: Arc<Resolver>,
}

/// Gives each TLS handshake the certificate that is current. Until there is one, handshakes fail.
#[derive(Debug, Default)]
pub struct Resolver(RwLock<Option<Identity>>);

impl Keeper {
    /// Without a registration, someone else sees to it that the API server trusts the source.
    pub fn new(source: Source, registration: Option<Registration>) -> Self {
        Self {
            source,
            registration,
            offer: None,
            has_new_authority: false,
            rollover: Rollover::default(),
            resolver: Arc::default(),
        }
    }

    /// For `ServerConfig::with_cert_resolver`.
    pub fn resolver(&self) -> Arc<Resolver> {
        self.resolver.clone()
    }

    /// Checks the source and the registration at an interval, and reports how each check went: when the certificate being
    /// served expires, or what failed. A failure leaves that certificate in service.
    pub async fn run(mut self, mut interval: Duration, mut report: impl FnMut(Result<Timestamp, Error>)) -> Infallible {
        if let Source::Shared(shared) = &self.source {
            interval = interval.min(shared.lifetime / CHECKS_PER_LIFETIME);
        }
        let backoff =
            ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(interval).without_max_times();
        let mut retries = backoff.build();
        loop {
            let outcome = self.check().await;
            let pause = if outcome.is_ok() {
                retries = backoff.build();
                interval
            } else {
                retries.next().unwrap_or(interval)
            };
            match outcome {
                Err(conflict @ Error::Conflict(_)) => tracing::debug!("{conflict}"),
                outcome => report(outcome),
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn check(&mut self) -> Result<Timestamp, Error> {
        let (offer, read) = match self.source.offer(self.offer.as_ref(), Timestamp::now()).await {
            Ok(offer) => {
                self.note_changes(&offer);
                (&*self.offer.insert(offer), Ok(()))
            }
            // The registration is kept up even while the source is unreadable.
            Err(error) => match &self.offer {
                Some(last) => (last, Err(error)),
                None => return Err(error),
            },
        };
        let Some(registration) = &mut self.registration else {
            return read.and(Ok(self.resolver.serve(&offer.identity)));
        };
        // The first certificate is in service before the API server is told to call.
        self.resolver.serve(self.rollover.identity(offer, Timestamp::now()));
        let trusted = registration.publish(|published| self.rollover.authorities(published, offer, Timestamp::now()));
        let trusted = trusted.await?;
        if std::mem::take(&mut self.has_new_authority) {
            tracing::info!("Successfully patched webhook with new client CA");
        }
        self.rollover.published(trusted, Timestamp::now());
        read.and(Ok(self.rollover.serving().unwrap_or(offer).identity.expires()))
    }

    /// The log says it in the words of upstream's webhook, which its test suite looks for.
    fn note_changes(&mut self, offer: &Offer) {
        let (Source::Files(_), Some(last)) = (&self.source, &self.offer) else { return };
        if last.identity != offer.identity {
            tracing::info!("New certificate found, reloading");
        }
        if last.authorities != offer.authorities {
            tracing::info!("New client CA found, reloading and patching webhook");
            self.has_new_authority = true;
        }
    }
}

impl Resolver {
    /// Returns when the identity expires.
    fn serve(&self, identity: &Identity) -> Timestamp {
        let previous = self.0.write().unwrap_or_else(PoisonError::into_inner).replace(identity.clone());
        if previous.as_ref() != Some(identity) {
            tracing::info!("serving a certificate that is valid until {}", identity.expires());
        }
        identity.expires()
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(|identity| identity.key.clone())
    }
}
