//! `prometheus` and `metrics-api`.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;
use serde_json::json;

use super::{Reading, read, serve};

async fn query(values: &[&str], ignore_null: &str) -> Result<Reading, String> {
    let result: Vec<_> = values.iter().map(|value| json!({"metric": {}, "value": [1, value]})).collect();
    let body = json!({"status": "success", "data": {"resultType": "vector", "result": result}}).to_string();
    let address = serve(Router::new().route("/api/v1/query", get(body))).await;
    read("prometheus", json!({"serverAddress": address, "query": "q", "ignoreNullValues": ignore_null}), &[]).await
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

#[tokio::test]
async fn the_key_its_name_and_its_place_come_from_metadata_or_the_authentication() {
    let check = async |url: Uri| if url.query() == Some("key=k") { Ok("4") } else { Err(StatusCode::UNAUTHORIZED) };
    let url = serve(Router::new().route("/", get(check))).await;
    let metadata = json!({"url": url, "valueLocation": "@this", "authMode": "apiKey", "apiKey": "k"});
    let reading = read("metrics-api", metadata, &[("method", "query"), ("keyParamName", "key")]).await;
    assert_eq!(reading, Ok(Reading::of(4.0)));
}

#[tokio::test]
async fn an_empty_answer_that_may_be_incomplete_is_not_zero() {
    let body = json!({"data": {"resultType": "vector", "result": []}, "warnings": ["store-2 is down"]}).to_string();
    let address = serve(Router::new().route("/api/v1/query", get(body))).await;
    let message = read("prometheus", json!({"serverAddress": address, "query": "q"}), &[]).await.unwrap_err();
    assert!(message.contains("store-2 is down"), "{message}");
}
