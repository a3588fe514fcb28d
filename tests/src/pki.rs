//! Throw-away certificates for the control plane and for tests of TLS.

use std::fs;
use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};

use crate::scratch_dir;

/// A certificate authority.
pub struct Authority {
    /// Its certificate, as a PEM file.
    pub certificate: PathBuf,
    issuer: Issuer<'static, KeyPair>,
}

/// A certificate and its key, as PEM files.
#[derive(Clone)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Authority {
    /// A new self-signed authority.
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = new_key();
        let certificate = save(&params.self_signed(&key).expect("a CA certificate").pem());
        Self { certificate, issuer: Issuer::new(params, key) }
    }

    /// A certificate that is good for a client named `common_name` and for a server at any of `hosts`.
    pub fn issue(&self, common_name: &str, hosts: &[&str]) -> Identity {
        let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(hosts).expect("valid host names");
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key();
        let certificate = params.signed_by(&key, &self.issuer).expect("a certificate");
        Identity { certificate: save(&certificate.pem()), key: save(&key.serialize_pem()) }
    }
}

/// The private and the public key for ServiceAccount tokens.
pub(crate) fn signing_keys() -> (PathBuf, PathBuf) {
    let key = new_key();
    (save(&key.serialize_pem()), save(&key.public_key_pem()))
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("a key pair")
}

fn save(pem: &str) -> PathBuf {
    let path = scratch_dir("pki").join("file.pem");
    fs::write(&path, pem).expect("a PEM file");
    path
}
