//! Which failed calls are made again, and after how long.
//!
//! The rules are those of client-go's `rest` package, but more careful with writes. A write is repeated only after a 429,
//! because after a 5xx it may have been made. An eviction is never repeated, because its 429 is the answer of a
//! PodDisruptionBudget, and the updater must plan again.

use std::io::ErrorKind;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, StatusCode, request, response};

/// The wait when the server names none.
const DEFAULT_WAIT: Duration = Duration::from_secs(1);

/// How long to wait before this request is sent again, or `None` if the reply stands.
pub fn after_reply(request: &request::Parts, reply: &response::Parts) -> Option<Duration> {
    let seconds = reply.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let asked = seconds.map(Duration::from_secs);
    let is_read = request.method == Method::GET;
    match reply.status {
        StatusCode::TOO_MANY_REQUESTS if is_read => asked.or(Some(DEFAULT_WAIT)),
        StatusCode::TOO_MANY_REQUESTS if !request.uri.path().ends_with("/eviction") => asked,
        status if status.is_server_error() && is_read => asked,
        _ => None,
    }
}

/// The same for a call that got no whole reply. Only a read whose connection broke is sent again.
pub fn after_error(request: &request::Parts, error: &(dyn std::error::Error + 'static)) -> Option<Duration> {
    let broke = anyhow::Chain::new(error).any(|cause| {
        let kind = cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        matches!(kind, Some(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof))
            || cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_incomplete_message)
    });
    (broke && request.method == Method::GET).then_some(DEFAULT_WAIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_repeated_only_where_that_is_safe() {
        for (method, path, status, header, wait) in [
            ("GET", "/pods", 429, "7", Some(7)),
            ("GET", "/pods", 429, "", Some(1)),
            ("GET", "/pods", 503, "2", Some(2)),
            ("GET", "/pods", 503, "", None),
            ("GET", "/pods", 403, "2", None),
            ("PATCH", "/pods/a/resize", 429, "2", Some(2)),
            ("POST", "/jobs", 504, "2", None),
            ("POST", "/pods/a/eviction", 429, "10", None),
        ] {
            let (request, ()) = http::Request::builder().method(method).uri(path).body(()).unwrap().into_parts();
            let reply = http::Response::builder().status(status).header(RETRY_AFTER, header).body(()).unwrap();
            let found = after_reply(&request, &reply.into_parts().0);
            assert_eq!(found, wait.map(Duration::from_secs), "{method} {path} {status}");
        }
    }
}
