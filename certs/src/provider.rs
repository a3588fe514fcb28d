//! The TLS implementation.

/// The cryptography that podfit's servers use, which is also the Kubernetes client's.
#[expect(deprecated, reason = "it lacks post-quantum key exchange, but the alternative is a second, larger C library")]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
