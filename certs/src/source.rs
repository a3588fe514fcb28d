//! Where certificates come from: mounted files, or an authority of podfit's own in a Secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

use crate::authority::Succession;
use crate::certificate::{Certificate, Identity, Offer};
use crate::error::Error;

/// The Secret's entries: PEM certificates, oldest first, and their PKCS #8 keys in the same order.
const CERTIFICATES: &str = "ca.crt";
const KEYS: &str = "ca.key";

/// Where a [`crate::Keeper`] looks for a certificate.
pub enum Source {
    Files(Files),
    Shared(SharedAuthority),
}

/// PEM files that something else renews, such as cert-manager.
pub struct Files {
    /// The server's certificate, then any intermediates.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// What the API server is to trust. Needed only with a registration.
    pub authorities: Option<PathBuf>,
}

/// An authority that replicas share through a Secret, which the first of them creates or fills.
pub struct SharedAuthority {
    pub client: Client,
    pub namespace: String,
    pub secret: String,
    /// The DNS names or IP addresses that the API server calls the server by.
    pub hosts: Vec<String>,
    /// How long a new authority lasts.
    pub lifetime: Duration,
}

impl Source {
    /// What the source has now, given what it had last.
    pub(crate) async fn offer(&self, last: Option<&Offer>, now: Timestamp) -> Result<Offer, Error> {
        match self {
            Self::Files(files) => files.read(),
            Self::Shared(shared) => shared.offer(last, now).await,
        }
    }
}

impl Files {
    /// Fails unless the three belong together, which they do not while they are being replaced one by one.
    fn read(&self) -> Result<Offer, Error> {
        let chain = read(&self.certificate, Certificate::read_all)?;
        let identity = read(&self.key, |pem| {
            Identity::new(chain, PrivateKeyDer::from_pem_slice(pem).map_err(|_| "it has no unencrypted PEM key")?)
        })?;
        let Some(path) = &self.authorities else { return Ok(Offer { identity, authorities: Vec::new() }) };
        let authorities = read(path, Certificate::read_all)?;
        if !authorities.iter().any(|authority| identity.is_vouched_for_by(authority)) {
            return Err(Error::Untrusted { certificate: self.certificate.clone(), authorities: path.clone() });
        }
        Ok(Offer { identity, authorities })
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, Error> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string());
    let parsed = bytes.and_then(|bytes| parse(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)));
    parsed.map_err(|cause| Error::File { path: path.into(), cause })
}

impl SharedAuthority {
    async fn offer(&self, last: Option<&Offer>, now: Timestamp) -> Result<Offer, Error> {
        let succession = self.succession(now).await?;
        let signer = succession.signer(now).ok_or_else(|| Error::Issue("there is no authority".into()))?;
        let identity = match last.filter(|last| last.identity.is_vouched_for_by(&signer.certificate)) {
            Some(last) => last.identity.clone(),
            None => signer.issue(&self.hosts)?,
        };
        Ok(Offer { identity, authorities: succession.certificates() })
    }

    /// Reads the Secret and brings it up to date. Each write is a compare-and-swap, so one replica wins a race.
    async fn succession(&self, now: Timestamp) -> Result<Succession, Error> {
        let name = format!("{}/{}", self.namespace, self.secret);
        let failed = |error| Error::call(format!("Secret {name}"), "get or update", error);
        let api = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let mut secret = api.get_opt(&self.secret).await.map_err(failed)?.unwrap_or_default();
        let data = secret.data.get_or_insert_default();
        let entry = |key| data.get(key).map_or(&[][..], |bytes| &bytes.0);
        let mut succession = match entry(CERTIFICATES) {
            [] => Succession::default(),
            certificates => Succession::from_pem(certificates, entry(KEYS))
                .map_err(|cause| Error::Secret { name: name.clone(), cause })?,
        };
        if succession.advance(self.lifetime, now)? {
            let (certificates, keys) = succession.to_pem();
            data.extend(
                [(CERTIFICATES, certificates), (KEYS, keys)].map(|(k, pem)| (k.into(), ByteString(pem.into()))),
            );
            let written = match secret.metadata.name.replace(self.secret.clone()) {
                Some(_) => api.replace(&self.secret, &PostParams::default(), &secret).await,
                None => api.create(&PostParams::default(), &secret).await,
            };
            written.map_err(|error| match failed(error) {
                Error::Forbidden { .. } if secret.metadata.uid.is_none() => Error::NoSecret(name.clone()),
                error => error,
            })?;
            tracing::info!("wrote the certificate authorities to the Secret {name}");
        }
        Ok(succession)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertifiedKey, generate_simple_self_signed};

    use super::*;

    /// Reads a certificate, a key and authorities from files.
    fn read(contents: [&str; 3]) -> Result<Offer, String> {
        let dir = tempfile::tempdir().unwrap();
        let paths = ["tls.crt", "tls.key", "ca.crt"].map(|name| dir.path().join(name));
        paths.iter().zip(contents).for_each(|(path, text)| std::fs::write(path, text).unwrap());
        let [certificate, key, authorities] = paths;
        Files { certificate, key, authorities: Some(authorities) }.read().map_err(|error| error.to_string())
    }

    fn self_signed() -> (String, String) {
        let CertifiedKey { cert, signing_key } = generate_simple_self_signed(["localhost".into()]).unwrap();
        (cert.pem(), signing_key.serialize_pem())
    }

    #[test]
    fn files_saved_on_windows_or_joined_into_one_read_the_same() {
        let (certificate, key) = self_signed();
        let clean = read([&certificate, &key, &certificate]).unwrap();
        let joined = format!("\u{feff}{certificate}\nBag Attributes\n{key}").replace('\n', "\r\n");
        assert_eq!(read([&joined, &joined, &joined]).unwrap().identity, clean.identity);
    }

    #[test]
    fn files_that_do_not_belong_together_are_refused_by_name() {
        let ((certificate, key), (other, other_key)) = (self_signed(), self_signed());
        for (contents, expected) in [
            (["", &key, &certificate], "tls.crt: it has no PEM certificate"),
            ([&certificate, &certificate, &certificate], "tls.key: it has no unencrypted PEM key"),
            ([&certificate, &other_key, &certificate], "tls.key: it is not the certificate's key"),
            ([&certificate, &key, &other], "tls.crt is not signed by an authority in"),
        ] {
            let error = read(contents).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
