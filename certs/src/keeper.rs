//! The loop that keeps a server's certificate and its registration current.

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use jiff::Timestamp;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::certificate::{Identity, Offer};
use crate::rollover::Rollover;
use crate::{Error, Registration, Source};

/// The wait before the first retry, which doubles up to the interval.
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A short-lived authority is looked at this often in its life, which is five times in each overlap.
const CHECKS_PER_LIFETIME: u32 = 30;

/// Keeps one server's certificate current.
pub struct Keeper {
    source: Source,
    registration: Option<Registration>,
    offer: Option<Offer>,
    rollover: Rollover,
    resolver: Arc<Resolver>,
}

/// Gives each TLS handshake the certificate that is current. Until there is one, handshakes fail.
#[derive(Debug, Default)]
pub struct Resolver(RwLock<Option<Identity>>);

impl Keeper {
    /// Without a registration, someone else sees to it that the API server trusts the source.
    pub fn new(source: Source, registration: Option<Registration>) -> Self {
        Self { source, registration, offer: None, rollover: Rollover::default(), resolver: Arc::default() }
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
        let mut retry = FIRST_RETRY;
        loop {
            let outcome = self.check().await;
            let pause;
            (pause, retry) = if outcome.is_ok() { (interval, FIRST_RETRY) } else { (retry, interval.min(retry * 2)) };
            match outcome {
                Err(conflict @ Error::Conflict(_)) => tracing::debug!("{conflict}"),
                outcome => report(outcome),
            }
            tokio::time::sleep(pause).await;
        }
    }

    async fn check(&mut self) -> Result<Timestamp, Error> {
        let (offer, read) = match self.source.offer(self.offer.as_ref(), Timestamp::now()).await {
            Ok(offer) => (&*self.offer.insert(offer), Ok(())),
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
        self.rollover.published(trusted, Timestamp::now());
        read.and(Ok(self.rollover.serving().unwrap_or(offer).identity.expires()))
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
