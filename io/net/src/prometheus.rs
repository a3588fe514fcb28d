//! Queries to Prometheus, or to anything that speaks its HTTP API.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::http::{self, Client, Headers, Limits};

/// A server, and how to talk to it.
#[derive(Clone)]
pub struct Prometheus {
    /// The connections.
    pub client: Client,
    /// The URL before `/api/v1`.
    pub address: String,
    /// Credentials, a tenant, and the like.
    pub headers: Headers,
    /// For each query.
    pub limits: Limits,
}

/// One series of an answer. A scalar is a series without labels.
#[derive(Debug, PartialEq)]
pub struct Series {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Unix seconds and value, oldest first. A value may be NaN or infinite.
    pub points: Vec<(i64, f64)>,
}

/// What a query found.
#[derive(Debug, PartialEq)]
pub struct Answer {
    pub series: Vec<Series>,
    /// The server's warnings. Thanos and remote read use these to say that some of the data is missing.
    pub warnings: Vec<String>,
}

/// Why a query has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server did not answer.
    #[error(transparent)]
    Http(#[from] http::Error),
    /// It answered with an error, or not as Prometheus does.
    #[error("Prometheus answered {status}: {message}")]
    Answer {
        /// The HTTP status.
        status: ::http::StatusCode,
        /// The server's explanation, or ours.
        message: String,
    },
}

impl Prometheus {
    /// Evaluates `query` now. `parameters` are added to the URL, after `query`.
    pub async fn query(&self, query: &str, parameters: &[(&str, &str)]) -> Result<Vec<Series>, Error> {
        self.ask(&path("query", &[&[("query", query)], parameters].concat())).await
    }

    /// Evaluates `query` every `step` seconds from `start` to `end`, both included.
    pub async fn query_range(&self, query: &str, start: i64, end: i64, step: i64) -> Result<Vec<Series>, Error> {
        self.ask(&range_path(query, start, end, step)).await
    }

    async fn ask(&self, path: &str) -> Result<Vec<Series>, Error> {
        let url = format!("{}{path}", self.address.trim().trim_end_matches('/'));
        let http::Response { status, body } = self.client.get(&url, &self.headers, self.limits).await?;
        Ok(read_reply(status, &body)?.series)
    }
}

/// The path and parameters of a range query, for a caller that sends the request itself.
pub fn range_path(query: &str, start: i64, end: i64, step: i64) -> String {
    let [start, end, step] = [start, end, step].map(|seconds| seconds.to_string());
    path("query_range", &[("query", query), ("start", &start), ("end", &end), ("step", &step)])
}

fn path(endpoint: &str, parameters: &[(&str, &str)]) -> String {
    let parameters = serde_urlencoded::to_string(parameters).expect("pairs of strings can always be encoded");
    format!("/api/v1/{endpoint}?{parameters}")
}

/// Reads the reply to any query.
pub fn read_reply(status: ::http::StatusCode, body: &[u8]) -> Result<Answer, Error> {
    let answer = if status.is_success() { decode(body) } else { Err(refusal(status, body)) };
    answer.map_err(|message| Error::Answer { status, message })
}

/// `text` as a PromQL string literal.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[derive(Deserialize)]
struct Envelope<'a> {
    error: Option<String>,
    warnings: Option<Vec<String>>,
    #[serde(borrow)]
    data: Option<Data<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    result_type: &'a str,
    #[serde(borrow)]
    result: &'a RawValue,
}

type Point<'a> = (f64, &'a str);

#[derive(Deserialize)]
struct RawSeries<'a> {
    #[serde(default)]
    metric: BTreeMap<String, String>,
    #[serde(borrow)]
    value: Option<Point<'a>>,
    #[serde(default, borrow)]
    values: Vec<Point<'a>>,
}

fn decode(body: &[u8]) -> Result<Answer, String> {
    let foreign = |_| "the body is not a query result; check the address".to_owned();
    let (data, warnings) = match serde_json::from_slice(body).map_err(foreign)? {
        Envelope { error: None, data: Some(data), warnings } => (data, warnings.unwrap_or_default()),
        Envelope { error, .. } => return Err(error.map_or("the body has no data; check the address".into(), brief)),
    };
    let series: Vec<RawSeries> = match data.result_type {
        "scalar" | "string" => {
            let value = serde_json::from_str(data.result.get()).map_err(foreign)?;
            vec![RawSeries { metric: BTreeMap::new(), value, values: Vec::new() }]
        }
        _ => serde_json::from_str::<Option<_>>(data.result.get()).map_err(foreign)?.unwrap_or_default(),
    };
    let point = |(time, value): Point| match value.parse() {
        Ok(value) => Ok((time as i64, value)),
        Err(_) => Err(brief(format!("the value {value:?} is not a number"))),
    };
    let convert = |raw: RawSeries| {
        let points = raw.value.into_iter().chain(raw.values).map(point).collect::<Result<_, _>>()?;
        Ok(Series { labels: raw.metric, points })
    };
    let series = series.into_iter().map(convert).collect::<Result<_, String>>()?;
    Ok(Answer { series, warnings: warnings.into_iter().map(brief).collect() })
}

/// Prometheus' own explanation. Any other body is left out: a proxy's page may repeat the request's credentials.
fn refusal(status: ::http::StatusCode, body: &[u8]) -> String {
    let hint = if matches!(status.as_u16(), 401 | 403) { "check the credentials" } else { "check the address" };
    serde_json::from_slice(body).ok().and_then(|envelope: Envelope| envelope.error).map_or(hint.into(), brief)
}

fn brief(message: String) -> String {
    message.chars().take(300).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn points(kind: &str, result: &str) -> Result<Vec<Vec<(i64, f64)>>, String> {
        let body = format!(r#"{{"status": "success", "data": {{"resultType": "{kind}", "result": {result}}}}}"#);
        Ok(decode(body.as_bytes())?.series.into_iter().map(|series| series.points).collect())
    }

    #[test]
    fn every_kind_of_result_becomes_series() {
        assert_eq!(points("scalar", r#"[7.5, "2"]"#), Ok(vec![vec![(7, 2.0)]]));
        assert_eq!(points("vector", r#"[{"metric": {}, "value": [7, "+Inf"]}]"#), Ok(vec![vec![(7, f64::INFINITY)]]));
        assert_eq!(points("matrix", r#"[{"values": [[1, "1"], [2, "1e3"]]}]"#), Ok(vec![vec![(1, 1.0), (2, 1e3)]]));
        assert_eq!(points("vector", "[]"), Ok(vec![]));
    }

    #[test]
    fn anything_else_is_an_error_with_a_cause() {
        assert!(points("string", r#"[7, "many"]"#).unwrap_err().contains("\"many\" is not a number"));
        assert!(decode(b"<html>").unwrap_err().contains("check the address"));
        assert_eq!(refusal(::http::StatusCode::BAD_REQUEST, br#"{"error": "parse error"}"#), "parse error");
        assert_eq!(refusal(::http::StatusCode::UNAUTHORIZED, b"bad token abc"), "check the credentials");
    }

    #[test]
    fn quoted_text_cannot_end_its_literal() {
        assert_eq!(quote(r#"a"} or \"#), r#""a\"} or \\""#);
    }
}
