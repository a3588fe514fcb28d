//! TLS for the servers that the API server calls.
//!
//! A [`Keeper`] takes a serving certificate from a [`Source`], and writes the authorities behind it into the
//! [`Registration`] that tells the API server whom to trust. No request fails across a change, however many replicas
//! there are and whenever each hears of it, because of two rules:
//!
//! - A certificate is served only once the registration has trusted it for a moment.
//! - An authority leaves the registration only after a replica has had no use for it for ten minutes.
//!
//! The decisions are functions of `now`, in `authority` and `rollover`; the other modules do the I/O.

mod authority;
mod certificate;
mod keeper;
mod registration;
mod rollover;
mod server;
mod source;

use std::path::PathBuf;

pub use certificate::Certificate;
pub use keeper::{Keeper, Resolver};
pub use registration::Registration;
pub use server::serve;
pub use source::{Files, SharedAuthority, Source};

/// The cryptography that podfit's servers use, which is also the Kubernetes client's.
#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a second, larger C library")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Why there is no new certificate, or why the API server has not been told of it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{certificate} is not signed by an authority in {authorities}; put its issuer there")]
    Untrusted { certificate: PathBuf, authorities: PathBuf },
    #[error("the Secret {name} does not hold podfit's authority ({cause}); empty it, or name another")]
    Secret { name: String, cause: String },
    #[error("the Secret {0} does not exist and RBAC forbids creating it; create it empty, and podfit will fill it")]
    NoSecret(String),
    #[error("cannot issue a certificate: {0}")]
    Issue(String),
    #[error("RBAC forbids {verbs} on the {object}; add that rule to this component's role")]
    Forbidden { object: String, verbs: &'static str },
    #[error("another replica wrote the {0} first")]
    Conflict(String),
    #[error("cannot read or write the {object}: {cause}")]
    Call { object: String, cause: String },
}

impl Error {
    fn call(object: String, verbs: &'static str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 403 => Self::Forbidden { object, verbs },
            kube::Error::Api(status) if status.code == 409 => Self::Conflict(object),
            kube::Error::Api(status) => Self::Call { object, cause: status.message },
            other => Self::Call { object, cause: other.to_string() },
        }
    }
}

impl From<rcgen::Error> for Error {
    fn from(error: rcgen::Error) -> Self {
        Self::Issue(error.to_string())
    }
}
