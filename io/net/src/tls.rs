//! TLS set-ups from PEM text, which trust what Go would trust.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::Error;

/// Read once, at the first handshake that needs them. An image may have none.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Whom to trust, and who we are. Everything is PEM.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// The authorities to trust in place of the system's. A server's own certificate may be among them.
    pub ca: Option<Vec<u8>>,
    /// A client certificate chain and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    /// Accept any server certificate.
    pub insecure: bool,
}

/// Ways to loosen the check of a server's certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Checks {
    /// Trust the system's authorities as well as `ca`.
    pub with_system_roots: bool,
    /// Accept a trusted certificate that was issued for another name.
    pub any_name: bool,
}

impl Tls {
    /// The set-up for rustls.
    pub fn config(&self, checks: Checks) -> Result<ClientConfig, Error> {
        let provider = Arc::new(provider());
        let mut verifier = Verifier {
            algorithms: provider.signature_verification_algorithms,
            insecure: self.insecure,
            given: Vec::new(),
            roots: RootCertStore::empty(),
            checks: Checks { with_system_roots: checks.with_system_roots || self.ca.is_none(), ..checks },
        };
        if let (Some(ca), false) = (&self.ca, self.insecure) {
            verifier.given = certificates(ca, "CA certificate")?;
            let (usable, _) = verifier.roots.add_parsable_certificates(verifier.given.iter().cloned());
            if usable == 0 {
                return Err(unusable("CA certificate", "it is not an X.509 certificate"));
            }
        }
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|cause| unusable("TLS library", cause))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));

        let Some((chain, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| unusable("client key", "it is not an unencrypted PEM key"))?;
        let key = provider.key_provider.load_private_key(key).map_err(|cause| unusable("client key", cause))?;
        let identity = CertifiedKey::new(certificates(chain, "client certificate")?, key);
        // Other errors only mean that rustls cannot read the certificate, as with X.509 version 1. Servers can.
        if let Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) = identity.keys_match() {
            return Err(unusable("client key", "it does not belong to the client certificate"));
        }
        Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
    }
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a second, larger C library")]
pub(crate) fn provider() -> CryptoProvider {
    ring::default_provider()
}

fn unusable(what: &'static str, cause: impl ToString) -> Error {
    Error::Tls { what, cause: cause.to_string() }
}

fn certificates(pem: &[u8], what: &'static str) -> Result<Vec<CertificateDer<'static>>, Error> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok(certificates),
        _ => Err(unusable(what, "it is not a PEM certificate")),
    }
}

#[derive(Debug)]
struct Verifier {
    algorithms: WebPkiSupportedAlgorithms,
    insecure: bool,
    /// The certificates in `ca`. A server that presents one of them needs no chain.
    given: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks: Checks,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.insecure {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        let signed_by =
            |roots| verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all);
        if self.given.iter().any(|given| given == leaf) {
            check_dates(leaf, now)?;
        } else {
            match signed_by(&self.roots) {
                Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer))
                    if self.checks.with_system_roots =>
                {
                    signed_by(&SYSTEM_ROOTS)?
                }
                outcome => outcome?,
            }
        }
        if !self.checks.any_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    // A signature under a certificate that nobody checks proves nothing, and rustls cannot read the key of an X.509
    // version 1 certificate, which `openssl x509 -req` long made by default. So `insecure` skips both of these.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.insecure {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn check_dates(certificate: &CertificateDer, now: UnixTime) -> Result<(), CertificateError> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let (validity, now) = (parsed.validity(), now.as_secs().cast_signed());
    if now < validity.not_before.timestamp() {
        return Err(CertificateError::NotValidYet);
    }
    if now > validity.not_after.timestamp() {
        return Err(CertificateError::Expired);
    }
    Ok(())
}
