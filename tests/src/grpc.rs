//! Stand-ins for gRPC servers.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::response::Response;
use futures::{Stream, StreamExt};
use http::HeaderMap;
use http_body_util::BodyExt;

pub const UNIMPLEMENTED: u32 = 12;
pub const UNAVAILABLE: u32 = 14;

/// A server of unary methods. `answer` gets a method's name and its request, and gives the reply or a status. It may block.
pub fn unary(answer: impl Fn(&str, &[u8]) -> Result<Vec<u8>, u32> + Send + Sync + 'static) -> Router {
    let answer = Arc::new(answer);
    let handle =
        async move |Path((_, method)): Path<(String, String)>, request: Bytes| match tokio::task::spawn_blocking(
            move || answer(&method, &request[5..]),
        )
        .await
        .expect("an answer")
        {
            Ok(message) => reply(futures::stream::iter([message]), 0),
            Err(status) => reply(futures::stream::empty(), status),
        };
    Router::new().route("/{service}/{method}", axum::routing::post(handle))
}

/// These messages, and then the status.
pub fn reply(messages: impl Stream<Item = Vec<u8>> + Send + 'static, status: u32) -> Response {
    let frame =
        |message: Vec<u8>| Ok::<_, Infallible>([&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat());
    let trailers = HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), status.into())]);
    let body = Body::from_stream(messages.map(frame)).with_trailers(async { Some(Ok(trailers)) });
    Response::builder().header("content-type", "application/grpc").body(Body::new(body)).expect("a valid reply")
}
