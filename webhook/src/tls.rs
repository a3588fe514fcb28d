//! What the TLS flags mean.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use podfit_certs::{Error, Files, Resolver, SharedAuthority, Source};
use podfit_cluster::Runtime;
use prometheus_client::metrics::gauge::Gauge;
use rustls::version::TLS13;
use rustls::{ServerConfig, SupportedCipherSuite};

use crate::flags::{DEFAULT_CERTIFICATE, Flags, Tls, TlsVersion};
use crate::registration::Endpoint;

/// Files if any are named, or are mounted where upstream has them. Otherwise podfit's own authority.
pub fn source(flags: &Flags, runtime: &Runtime, namespace: &str, endpoint: &Endpoint) -> Source {
    let tls = &flags.tls;
    if tls.tls_cert_file != Path::new(DEFAULT_CERTIFICATE) || tls.tls_cert_file.exists() {
        return Source::Files(Files {
            certificate: tls.tls_cert_file.clone(),
            key: tls.tls_private_key.clone(),
            authorities: flags.registration.register_webhook.then(|| tls.client_ca_file.clone()),
        });
    }
    tracing::info!("there is no --tls-cert-file, so certificates come from the Secret {namespace}/{}", tls.tls_secret);
    Source::Shared(SharedAuthority {
        client: runtime.urgent.clone(),
        namespace: namespace.into(),
        secret: tls.tls_secret.clone(),
        hosts: vec![endpoint.host.clone()],
        lifetime: tls.tls_lifetime,
    })
}

pub fn config(flags: &Tls, resolver: Arc<Resolver>) -> anyhow::Result<ServerConfig> {
    let mut provider = podfit_certs::provider();
    let name = |suite: &SupportedCipherSuite| suite.suite().as_str().unwrap_or_default();
    let named: Vec<_> = flags.tls_ciphers.split([',', ':']).map(str::trim).filter(|name| !name.is_empty()).collect();
    provider.cipher_suites.retain(|suite| named.is_empty() || suite.tls13().is_some() || named.contains(&name(suite)));
    for unknown in named.iter().filter(|named| provider.cipher_suites.iter().all(|suite| name(suite) != **named)) {
        tracing::warn!("--tls-ciphers: {unknown} is not a TLS 1.2 suite that podfit has, and is ignored");
    }
    let versions = match flags.min_tls_version {
        TlsVersion::Tls12 => rustls::ALL_VERSIONS,
        TlsVersion::Tls13 => &[&TLS13],
    };
    let builder = ServerConfig::builder_with_provider(provider.into()).with_protocol_versions(versions)?;
    Ok(builder.with_no_client_auth().with_cert_resolver(resolver))
}

/// Follows the keeper's checks. Readiness waits for the first that passes, and no later one takes it away: a replica that
/// still has a certificate should go on answering.
pub fn reporter(runtime: &Runtime) -> impl FnMut(Result<Timestamp, Error>) + use<> {
    let mut gate = Some(runtime.health.gate("getting a certificate"));
    let help = "When the certificate being served expires";
    let expiry = runtime.metrics.register("podfit_certificate_expiry_timestamp_seconds", help, <Gauge>::default());
    let mut last_problem = None;
    move |outcome| match outcome {
        Ok(expires) => {
            expiry.set(expires.as_second());
            if let Some(gate) = gate.take() {
                gate.open();
            }
            last_problem = None;
        }
        Err(error) => {
            let problem = error.to_string();
            if last_problem.replace(problem.clone()).as_ref() != Some(&problem) {
                tracing::warn!("{problem}");
            }
            if let Some(gate) = &gate {
                gate.shut(problem);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::tests::parse;

    #[test]
    fn named_ciphers_narrow_tls_1_2_alone() {
        let named = "--tls-ciphers=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256:TLS_RSA_WITH_RC4_128_SHA";
        let config = config(&parse(&[named]).unwrap().tls, Arc::default()).unwrap();
        let (new, old): (Vec<&SupportedCipherSuite>, Vec<_>) =
            config.crypto_provider().cipher_suites.iter().partition(|suite| suite.tls13().is_some());
        assert_eq!((new.len(), format!("{old:?}").as_str()), (3, "[TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]"));
    }
}
