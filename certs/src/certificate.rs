//! X.509 certificates, and the chain and key that a server presents.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::error::X509Error;
use x509_parser::parse_x509_certificate;

/// A certificate that has been found readable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Certificate {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    der: Vec<u8>,
}

impl Certificate {
    /// The certificates in PEM text, of which there must be at least one.
    pub fn read_all(pem: &[u8]) -> Result<Vec<Self>, String> {
        let read = CertificateDer::pem_slice_iter(pem).map(|der| Self::from_der(&der.map_err(|e| e.to_string())?));
        let all = read.collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err("it has no PEM certificate".into()) } else { Ok(all) }
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, String> {
        let (_, parsed) = parse_x509_certificate(der).map_err(|error| format!("a certificate is damaged: {error}"))?;
        let time =
            |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX);
        let validity = parsed.validity();
        Ok(Self { not_before: time(validity.not_before), not_after: time(validity.not_after), der: der.into() })
    }

    pub(crate) fn der(&self) -> CertificateDer<'static> {
        self.der.clone().into()
    }

    pub(crate) fn pem(&self) -> String {
        let text = BASE64_STANDARD.encode(&self.der);
        let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }

    /// A signature of a kind that cannot be checked here gets the benefit of the doubt: the API server knows more kinds.
    fn is_signed_by(&self, authority: &Self) -> bool {
        let (Ok((_, own)), Ok((_, issuer))) =
            (parse_x509_certificate(&self.der), parse_x509_certificate(&authority.der))
        else {
            return false;
        };
        own.issuer() == issuer.subject()
            && own.verify_signature(Some(issuer.public_key())) != Err(X509Error::SignatureVerificationError)
    }
}

/// A chain with its key.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// The server's own certificate comes first.
    chain: Vec<Certificate>,
    pub key: Arc<CertifiedKey>,
}

impl Identity {
    pub fn new(chain: Vec<Certificate>, key: PrivateKeyDer<'static>) -> Result<Self, String> {
        match CertifiedKey::from_der(chain.iter().map(Certificate::der).collect(), key, &crate::provider::provider()) {
            Ok(key) => Ok(Self { chain, key: Arc::new(key) }),
            Err(rustls::Error::InconsistentKeys(_)) => Err("it is not the certificate's key".into()),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn expires(&self) -> Timestamp {
        self.chain.iter().map(|certificate| certificate.not_after).min().unwrap_or_default()
    }

    /// Whether a client that trusts this authority accepts the chain.
    pub fn is_vouched_for_by(&self, authority: &Certificate) -> bool {
        self.chain.iter().any(|certificate| certificate == authority || certificate.is_signed_by(authority))
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.chain == other.chain
    }
}

/// What a source has: an identity to serve, and the authorities that clients should trust.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub identity: Identity,
    pub authorities: Vec<Certificate>,
}
