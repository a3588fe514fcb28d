//! Triggers against a server on loopback.

use std::collections::BTreeMap;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;
use podfit_cluster::http::{Client, Tls};
use serde_json::{Value, json};

use super::access::Parameters;
use super::*;

pub(super) fn settings(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect()
}

fn parse(triggers: Value) -> Result<Triggers, String> {
    Triggers::parse(&serde_json::from_value::<Vec<Trigger>>(triggers).unwrap()).map_err(|error| format!("{error:#}"))
}

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, router).await });
    address
}

async fn read(kind: &str, metadata: Value, parameters: &[(&str, &str)]) -> Result<Reading, String> {
    let trigger = &parse(json!([{"type": kind, "metadata": metadata}]))?.external[0];
    let proof = trigger.login.prove(&Parameters(settings(parameters))).unwrap();
    let access = Access { client: Client::new(&Tls::default()).unwrap(), proof };
    trigger.definition.source.read(&access, Timestamp::UNIX_EPOCH).await.map_err(|error| format!("{error:#}"))
}

async fn query(values: &[&str], ignore_null: &str) -> Result<Reading, String> {
    let result: Vec<_> = values.iter().map(|value| json!({"metric": {}, "value": [1, value]})).collect();
    let body = json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string();
    let address = serve(Router::new().route("/api/v1/query", get(body))).await;
    read("prometheus", json!({"serverAddress": address, "query": "q", "ignoreNullValues": ignore_null}), &[]).await
}

#[test]
fn metrics_are_named_as_keda_names_them() {
    let triggers = parse(json!([
        {"type": "cpu", "metricType": "Utilization", "metadata": {"value": "60"}},
        {"type": "cron", "metadata":
            {"timezone": "Asia/Tokyo", "start": "*/5 8,9 * * ?", "end": "0 18 * * *", "desiredReplicas": "2"}},
        {"type": "metrics-api", "metadata": {"url": "http://shop", "valueLocation": "orders.open"}},
    ]));
    let names: Vec<_> = triggers.unwrap().external.into_iter().map(|trigger| trigger.metric).collect();
    assert_eq!(names, ["s1-cron-Asia-Tokyo-xSl58Cm9xxQm-018xxx", "s2-metric-api-orders-open"]);
}

#[test]
fn a_bad_trigger_is_named_with_its_cure() {
    let cpu = json!({"type": "cpu", "name": "a", "metricType": "Utilization", "metadata": {"value": "60"}});
    for (triggers, message) in [
        (json!([]), "it needs 1 to 64 triggers"),
        (json!([cpu, cpu]), "trigger a (cpu): an earlier trigger has the same name"),
        (
            json!([{"type": "cpu", "metadata": {"value": "60"}}]),
            "trigger 0 (cpu): set metricType to Utilization or AverageValue",
        ),
        (
            json!([cpu, {"type": "kafka", "metadata": {}}]),
            "trigger 1 (kafka): this type is not supported; supported: cpu, memory, cron, metrics-api, prometheus",
        ),
        (
            json!([{"type": "prometheus", "metadata": {"serverAddress": "prometheus:9090"}}]),
            "trigger 0 (prometheus): metadata.serverAddress is not an address such as http://host:port/path",
        ),
    ] {
        assert_eq!(parse(triggers).err().as_deref(), Some(message));
    }
}

#[test]
fn metadata_that_has_no_effect_is_named() {
    let metadata = json!({"serverAddress": "http://p", "query": "q", "unsafeSsl": "", "ignoreNullValue": "false"});
    let triggers = parse(json!([{"type": "prometheus", "metadata": metadata}])).unwrap();
    assert_eq!(triggers.ignored, ["trigger 0 (prometheus): this metadata is ignored: ignoreNullValue"]);
}

#[tokio::test]
async fn a_query_must_give_one_series() {
    assert_eq!(query(&["2.5"], "").await, Ok(Reading::of(2.5)));
    assert!(query(&["1", "2"], "").await.unwrap_err().contains("2 series"));
}

#[tokio::test]
async fn nothing_and_nan_read_as_zero_with_a_warning_unless_nulls_are_errors() {
    for values in [&[][..], &["NaN"], &["+Inf"]] {
        let reading = query(values, "").await.unwrap();
        assert!(reading.value == 0.0 && reading.warning.unwrap().contains("reads as 0"));
        assert!(query(values, "false").await.unwrap_err().contains("ignoreNullValues"));
    }
}

#[tokio::test]
async fn each_auth_mode_reaches_the_server() {
    for (mode, method, parameters, expected) in [
        ("bearer", "", &[("bearerToken", "t0ken\n")][..], "\"authorization\": \"Bearer t0ken\""),
        ("basic", "", &[("username", "u"), ("password", "p\r\n")], "\"authorization\": \"Basic dTpw\""),
        ("custom", "", &[("customAuthHeader", "X-Org"), ("customAuthValue", "7")], "\"x-org\": \"7\""),
        ("apiKey", "header", &[("apiKey", "k")], "\"x-api-key\": \"k\""),
        ("apiKey", "query", &[("apiKey", "a&b")], "/?x=1&api_key=a%26b"),
    ] {
        let check = async move |url: Uri, headers: HeaderMap| {
            if format!("{url} {headers:?}").contains(expected) {
                Ok("{\"n\": 4}")
            } else {
                Err(StatusCode::UNAUTHORIZED)
            }
        };
        let url = serve(Router::new().route("/", get(check))).await + "/?x=1";
        let metadata = json!({"url": url, "valueLocation": "n", "authMode": mode, "method": method});
        assert_eq!(read("metrics-api", metadata, parameters).await, Ok(Reading::of(4.0)), "{mode} {method}");
    }
}

#[tokio::test]
async fn a_slow_huge_or_redirecting_server_is_an_error_without_the_credential() {
    let elsewhere = serve(Router::new().route("/", get("{\"n\": 4}"))).await;
    let router = Router::new()
        .route("/slow", get(std::future::pending::<()>))
        .route("/huge", get(" ".repeat(2 << 20)))
        .route("/moved", get(Redirect::temporary(&elsewhere)));
    let address = serve(router).await;
    for (path, timeout, cause) in [("slow", "50", "within"), ("huge", "1m", "bytes"), ("moved", "1m", "not followed")] {
        let metadata = json!({"url": format!("{address}/{path}"), "valueLocation": "n", "timeout": timeout,
            "authMode": "apiKey", "method": "query"});
        let message = read("metrics-api", metadata, &[("apiKey", "s3cret")]).await.unwrap_err();
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }
}
