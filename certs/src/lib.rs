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
mod error;
mod keeper;
mod provider;
mod registration;
mod rollover;
mod server;
mod source;

pub use certificate::Certificate;
pub use error::Error;
pub use keeper::{Keeper, Resolver};
pub use provider::provider;
pub use registration::Registration;
pub use server::serve;
pub use source::{Files, SharedAuthority, Source};
