//! Cloud services and token endpoints that have no emulator.

use std::sync::Mutex;

use axum::http::{HeaderMap, Uri};
use serde_json::json;

use super::*;
use crate::PodIdentity;

type Seen = Arc<Mutex<Vec<String>>>;

/// Gives tokens as each cloud does, and answers as Service Bus, Cloud Monitoring and Prometheus do. Returns its URL, and each
/// request as its path, its `Authorization` and its body.
async fn cloud() -> (String, Seen) {
    let seen = Seen::default();
    let log = seen.clone();
    let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
        let authorization = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
        log.lock().unwrap().push(format!("{uri} {authorization} {body}"));
        let entry =
            |details: &str| format!("<entry><content><QueueDescription>{details}</QueueDescription></content></entry>");
        let point = |value| json!({ "points": [{ "value": { "int64Value": value } }] });
        match uri.path().rsplit('/').next().unwrap() {
            "token" => json!({ "access_token": "cloud-token", "expires_in": 3600, "token_type": "Bearer" }).to_string(),
            "project-id" => "shop-1".into(),
            "timeSeries" => json!({ "timeSeries": [point("7"), point("5")] }).to_string(),
            "query" => json!({ "status": "success", "data": { "resultType": "scalar", "result": [1, "3"] } }).to_string(),
            "mail" => entry(r#"<CountDetails xmlns:d="x"><d:ActiveMessageCount>12</d:ActiveMessageCount></CountDetails>"#),
            "orders" => entry(""),
            "ordres" => "<feed><title>Publicly Listed Services</title></feed>".into(),
            _ => "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
                <AccessKeyId>ASIATEMPORARY</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>\
                <Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>\
                </AssumeRoleWithWebIdentityResponse>"
                .into(),
        }
    };
    (serve(Router::new().fallback(answer)).await, seen)
}

#[tokio::test]
async fn service_bus_tells_a_misspelt_queue_from_a_missing_count_and_reads_neither_as_zero() {
    let (url, seen) = cloud().await;
    let connection = format!(
        "Endpoint={}/;SharedAccessKeyName=manage;SharedAccessKey=hidden;UseDevelopmentEmulator=true",
        url.replace("http:", "sb:")
    );
    let given = [("connection", &*connection)];
    let queue = |name: &str| read("azure-servicebus", json!({ "queueName": name }), &given);
    assert_eq!(queue("mail").await.unwrap().value, 12.0);
    assert!(seen.lock().unwrap()[0].contains(" SharedAccessSignature sr="));
    assert!(queue("ordres").await.unwrap_err().contains(r#"the queue "ordres" does not exist"#));
    assert!(queue("orders").await.unwrap_err().contains("has no CountDetails"));
}

#[tokio::test]
async fn the_workers_identity_serves_only_the_namespaces_and_hosts_that_are_allowed_and_its_token_is_kept() {
    let (url, seen) = cloud().await;
    let token_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token_file, "projected-token\n").unwrap();
    let file = token_file.path().to_str().unwrap();
    let environment = map(&[
        ("AWS_ROLE_ARN", "arn:aws:iam::1:role/podfit"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", file),
        ("AWS_ENDPOINT_URL_STS", &url),
        ("AZURE_AUTHORITY_HOST", &url),
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_FEDERATED_TOKEN_FILE", file),
        ("GCE_METADATA_HOST", url.trim_start_matches("http://")),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_MONITORING", &url),
    ]);
    let prometheus = json!({ "serverAddress": url, "query": "q", "threshold": "1" });
    let on_aws = json!({ "serverAddress": url, "query": "q", "threshold": "1", "awsRegion": "eu-west-1" });
    let azure = PodIdentity::Azure { client: None, tenant: None, authority: None };
    let cases = [
        (PodIdentity::Aws { role: None, external_id: None }, "prometheus", on_aws, 3.0, "Credential=ASIATEMPORARY/"),
        (azure, "prometheus", prometheus.clone(), 3.0, "Bearer cloud-token"),
        (PodIdentity::Google, "prometheus", prometheus, 3.0, "Bearer cloud-token"),
        (PodIdentity::Google, "gcp-pubsub", json!({ "subscriptionName": "mail" }), 12.0, "Bearer cloud-token"),
    ];
    for (identity, kind, metadata, value, proof) in cases {
        let inputs = Inputs { identity: Some(identity), ..Inputs::default() };
        let with = |namespace: &str, host: &str| {
            let (namespaces, extra_hosts) = (vec![namespace.into()], vec![host.into()]);
            let network = network(WorkerIdentity { namespaces, extra_hosts, environment: environment.clone() });
            trigger(&network, kind, &metadata, &inputs).unwrap()
        };
        assert!(reading(&with("other", "127.0.0.1")).await.unwrap_err().contains("podIdentityNamespaces"));
        assert!(reading(&with("shop", "elsewhere")).await.unwrap_err().contains("--pod-identity-extra-hosts"));
        assert!(seen.lock().unwrap().iter().all(|request| !request.contains(proof)), "{kind}");

        let allowed = with("shop", "127.0.0.1");
        assert_eq!(reading(&allowed).await.unwrap().value, value);
        seen.lock().unwrap().clear();
        reading(&allowed).await.unwrap();
        let requests = std::mem::take(&mut *seen.lock().unwrap());
        assert!(matches!(&requests[..], [only] if only.contains(proof)), "{requests:?}");
    }
}
