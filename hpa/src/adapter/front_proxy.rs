//! Who is calling: the API server's front proxy vouches for a user with its client certificate.
//!
//! The handshake proves only that the caller holds its certificate's key. Whether that certificate is the proxy's is
//! checked for each request, so a new authority in `kube-system/extension-apiserver-authentication` applies at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderMap;
use percent_encoding::percent_decode_str;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};

/// The user on whose behalf the proxy calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User {
    pub name: String,
    /// Their unique identifier, if the proxy passes it on.
    pub uid: Option<String>,
    /// Their groups.
    pub groups: Vec<String>,
    /// What else their authenticator said.
    pub extra: BTreeMap<String, Vec<String>>,
}

/// How to recognise the front proxy, and which headers it writes.
pub struct FrontProxy {
    verifier: Arc<dyn ClientCertVerifier>,
    /// The common names that the proxy may have. With none, any will do.
    names: Vec<String>,
    user_headers: Vec<String>,
    uid_headers: Vec<String>,
    group_headers: Vec<String>,
    extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// Reads the data of the ConfigMap.
    pub fn new(data: &BTreeMap<String, String>) -> Result<Self> {
        let pem = data.get("requestheader-client-ca-file");
        let pem =
            pem.context("it has no front-proxy authority; start the API server with --requestheader-client-ca-file")?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let list = |name: &str| -> Result<Vec<String>> {
            let json = data.get(&format!("requestheader-{name}")).filter(|json| !json.is_empty());
            let list: Option<_> = serde_json::from_str(json.map_or("null", String::as_str)).context(name.to_owned())?;
            Ok(list.unwrap_or_default())
        };
        Ok(Self {
            verifier: WebPkiClientVerifier::builder_with_provider(roots.into(), podfit_certs::provider().into())
                .build()?,
            names: list("allowed-names")?,
            user_headers: list("username-headers")?,
            uid_headers: list("uid-headers")?,
            group_headers: list("group-headers")?,
            extra_prefixes: list("extra-headers-prefix")?,
        })
    }

    /// The user that `headers` name, if `chain` is the proxy's.
    pub fn authenticate(&self, chain: &[CertificateDer], headers: &HeaderMap, now: UnixTime) -> Result<User> {
        let (leaf, intermediates) = chain.split_first().context("no client certificate")?;
        self.verifier
            .verify_client_cert(leaf, intermediates, now)
            .context("the certificate is not the front proxy's")?;
        let (_, certificate) = x509_parser::parse_x509_certificate(leaf).ok().context("an unreadable certificate")?;
        let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let allowed = self.names.is_empty() || self.names.iter().any(|allowed| Some(allowed.as_str()) == name);
        ensure!(allowed, "the certificate's name is not among --requestheader-allowed-names");

        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |names: &[String]| -> Vec<String> {
            names.iter().flat_map(|name| headers.get_all(name)).map(text).filter(|value| !value.is_empty()).collect()
        };
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for (header, value) in headers {
            let key =
                self.extra_prefixes.iter().find_map(|prefix| header.as_str().strip_prefix(&prefix.to_lowercase()));
            if let Some(key) = key {
                extra.entry(percent_decode_str(key).decode_utf8_lossy().into_owned()).or_default().push(text(value));
            }
        }
        Ok(User {
            name: values(&self.user_headers).into_iter().next().context("the front proxy named no user")?,
            uid: values(&self.uid_headers).into_iter().next(),
            groups: values(&self.group_headers),
            extra,
        })
    }
}

/// Asks for a client certificate, and checks only that the client holds its key.
#[derive(Debug)]
pub struct KeyHolder(WebPkiSupportedAlgorithms);

impl Default for KeyHolder {
    fn default() -> Self {
        Self(podfit_certs::provider().signature_verification_algorithms)
    }
}

impl ClientCertVerifier for KeyHolder {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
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
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    fn named(name: &str) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    }

    fn authority() -> CertifiedIssuer<'static, KeyPair> {
        let mut params = named("front-proxy");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    #[test]
    fn headers_count_only_with_the_proxy_s_certificate() {
        let (trusted, other) = (authority(), authority());
        let data = [
            ("client-ca-file", trusted.pem().as_str()),
            ("allowed-names", r#"["proxy"]"#),
            ("username-headers", r#"["X-Remote-User"]"#),
            ("group-headers", r#"["X-Remote-Group"]"#),
            ("extra-headers-prefix", r#"["X-Remote-Extra-"]"#),
        ]
        .map(|(key, value)| (format!("requestheader-{key}"), value.to_owned()));
        let proxy = FrontProxy::new(&data.into()).unwrap();
        let headers =
            [("x-remote-user", "ann"), ("x-remote-group", "a"), ("x-remote-group", "b"), ("x-remote-extra-k%2fx", "v")];
        let headers =
            headers.into_iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let call = |name, issuer| {
            let certificate = named(name).signed_by(&KeyPair::generate().unwrap(), issuer).unwrap();
            proxy.authenticate(&[certificate.into()], &headers, UnixTime::now()).ok()
        };

        let extra = [("k/x".into(), vec!["v".into()])].into();
        let ann = User { name: "ann".into(), uid: None, groups: vec!["a".into(), "b".into()], extra };
        assert_eq!(call("proxy", &trusted), Some(ann));
        assert_eq!(call("someone", &trusted), None);
        assert_eq!(call("proxy", &other), None);
        assert!(proxy.authenticate(&[], &headers, UnixTime::now()).is_err());
    }
}
