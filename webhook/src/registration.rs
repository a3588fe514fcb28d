//! The MutatingWebhookConfiguration. It has upstream's names, so that either webhook replaces the other's.

use anyhow::Context;
use axum::http::Uri;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use podfit_api::annotations::SKIP_WEBHOOK;
use podfit_certs::Registration;
use podfit_cluster::Runtime;
use podfit_cluster::flags::Scope;
use serde_json::{Value, json};

use crate::flags;

/// How the API server reaches the webhook.
pub struct Endpoint {
    /// The name or address that it expects in the certificate.
    pub host: String,
    client_config: Value,
}

impl Endpoint {
    pub fn new(flags: &flags::Registration, namespace: &str) -> anyhow::Result<Self> {
        if !flags.register_by_url {
            let service = json!({ "namespace": namespace, "name": flags.webhook_service, "port": 443 });
            let host = format!("{}.{namespace}.svc", flags.webhook_service);
            return Ok(Self { host, client_config: json!({ "service": service, "caBundle": "" }) });
        }
        let address = flags.webhook_address.trim().trim_end_matches('/').trim_start_matches("https://");
        let url = match flags.webhook_port.trim() {
            "" => format!("https://{address}"),
            port => format!("https://{address}:{port}"),
        };
        let parsed = if address.contains("://") { None } else { url.parse::<Uri>().ok().filter(has_valid_port) };
        let host = parsed.as_ref().and_then(Uri::host).filter(|host| !host.is_empty()).with_context(|| {
            format!("cannot register {url:?}; write --webhook-address as https://HOST and --webhook-port as a number")
        })?;
        Ok(Self { host: host.trim_matches(['[', ']']).into(), client_config: json!({ "url": url, "caBundle": "" }) })
    }
}

/// `Uri` ignores a port that is not a number, so that case needs a check of its own.
fn has_valid_port(uri: &Uri) -> bool {
    uri.port().is_some() || uri.authority().map(|authority| authority.as_str()) == uri.host()
}

pub fn new(runtime: &Runtime, flags: &flags::Registration, scope: &Scope, endpoint: &Endpoint) -> Registration {
    let manifest = manifest(flags, scope, endpoint);
    let registration = Registration::new::<MutatingWebhookConfiguration>(
        runtime.urgent.clone(),
        manifest,
        "/webhooks/0/clientConfig/caBundle",
    );
    match flags.registration_owner.trim() {
        "" => registration,
        owner => registration.owned_by(owner),
    }
}

fn manifest(flags: &flags::Registration, scope: &Scope, endpoint: &Endpoint) -> Value {
    let by_name = |operator, names: Vec<&str>| {
        let rule = json!({ "key": "kubernetes.io/metadata.name", "operator": operator, "values": names });
        (!names.is_empty()).then_some(rule)
    };
    let namespaces = [by_name("In", scope.only().into_iter().collect()), by_name("NotIn", scope.ignored().collect())];
    json!({
        "metadata": { "name": "vpa-webhook-config", "labels": flags.webhook_labels },
        "webhooks": [{
            "name": "vpa.k8s.io",
            "clientConfig": endpoint.client_config,
            "rules": [
                { "operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"] },
                {
                    "operations": ["CREATE", "UPDATE"],
                    "apiGroups": ["autoscaling.k8s.io"],
                    "apiVersions": ["*"],
                    "resources": ["verticalpodautoscalers"],
                },
            ],
            "namespaceSelector": { "matchExpressions": namespaces.into_iter().flatten().collect::<Value>() },
            // podfit's own pods have this label, so that they never wait for the webhook.
            "objectSelector": { "matchExpressions": [{ "key": SKIP_WEBHOOK, "operator": "DoesNotExist" }] },
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": if flags.webhook_failure_policy_fail { "Fail" } else { "Ignore" },
            "timeoutSeconds": flags.webhook_timeout_seconds,
        }],
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flags::tests::parse;

    fn by_url(address: &str, port: &str) -> anyhow::Result<Endpoint> {
        let flags = parse(&["--register-by-url", "--webhook-address", address, "--webhook-port", port]).unwrap();
        Endpoint::new(&flags.registration, "podfit")
    }

    #[test]
    fn an_address_gives_the_url_and_the_certificates_host() {
        for (address, port, url, host) in [
            ("https://10.0.0.7", "8000", "https://10.0.0.7:8000", "10.0.0.7"),
            ("vpa.example.com/", "8000", "https://vpa.example.com:8000", "vpa.example.com"),
            ("https://[fd00::7]:8443", "", "https://[fd00::7]:8443", "fd00::7"),
        ] {
            let endpoint = by_url(address, port).unwrap();
            assert_eq!((endpoint.client_config["url"].as_str(), endpoint.host.as_str()), (Some(url), host));
        }
        for (address, port) in [("", "8000"), ("http://a", "8000"), ("a:1", "2"), ("a", "https"), ("a", "70000")] {
            assert!(by_url(address, port).is_err(), "{address} {port}");
        }
    }

    #[test]
    fn the_scope_becomes_the_namespace_selector() {
        for (flag, operator, names) in [
            ("--vpa-object-namespace=shop", "In", json!(["shop"])),
            ("--ignored-vpa-object-namespaces=a, b", "NotIn", json!(["a", "b"])),
        ] {
            let flags = parse(&[flag]).unwrap();
            let endpoint = Endpoint::new(&flags.registration, "podfit").unwrap();
            assert_eq!(
                manifest(&flags.registration, &flags.scope, &endpoint)["webhooks"][0]["namespaceSelector"],
                json!({ "matchExpressions": [{ "key": "kubernetes.io/metadata.name", "operator": operator, "values": names }] })
            );
        }
    }
}
