//! A proxy between one component and the API server, which delays, refuses or swallows the calls that a test names.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{StatusCode, header};

use crate::api::Api;
use crate::cluster::Cluster;
use crate::lock;

/// What the proxy does with one call.
#[derive(Clone, Copy, Debug)]
pub enum Treatment {
    Forward,
    /// Forwards it after this time.
    Delay(Duration),
    /// Answers with this status and a body of plain text. A 429 has `Retry-After: 1`.
    Refuse(u16),
    /// Never answers, and keeps the connection open.
    Hang,
    /// Forwards it, and then answers as a gateway does that has lost the reply.
    LoseReply,
}

type Rule = Box<dyn FnMut(&str, &str) -> Treatment + Send>;

/// A running proxy. It forwards everything until it is given a rule.
#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    upstream: kube::Client,
    rule: Mutex<Rule>,
    /// A reply goes silent when this has changed since it began.
    cuts: AtomicU32,
}

impl Cluster {
    /// Starts a proxy that calls as a component's ServiceAccount. Also returns the `--kubeconfig` flag that leads to it.
    pub fn proxy_for(&self, component: &str) -> (Proxy, String) {
        let upstream = Api::connect(&self.kubeconfig_for("podfit", &format!("podfit-{component}"))).client();
        let rule: Rule = Box::new(|_, _| Treatment::Forward);
        let proxy = Proxy(Arc::new(Shared { upstream, rule: Mutex::new(rule), cuts: AtomicU32::new(0) }));
        let port = self.serve_tls(Ipv4Addr::LOCALHOST, axum::Router::new().fallback(serve).with_state(proxy.clone()));
        (proxy, format!("--kubeconfig={}", self.kubeconfig_for_server(port).display()))
    }
}

impl Proxy {
    /// From now on, asks `rule` about each call, by its method and its path with the query.
    pub fn set_rule(&self, rule: impl FnMut(&str, &str) -> Treatment + Send + 'static) {
        *lock(&self.0.rule) = Box::new(rule);
    }

    /// The watches that are open now bring nothing more, and never end. Their connections stay open.
    pub fn silence_open_watches(&self) {
        self.0.cuts.fetch_add(1, Ordering::SeqCst);
    }
}

async fn serve(State(Proxy(proxy)): State<Proxy>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let cuts = proxy.cuts.load(Ordering::SeqCst);
    let treatment = lock(&proxy.rule)(head.method.as_str(), &head.uri.to_string());
    match treatment {
        Treatment::Forward | Treatment::LoseReply => {}
        Treatment::Delay(delay) => tokio::time::sleep(delay).await,
        Treatment::Refuse(429) => {
            return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], "Too many requests").into_response();
        }
        Treatment::Refuse(code) => return (StatusCode::from_u16(code).expect("a status"), "refused").into_response(),
        Treatment::Hang => std::future::pending().await,
    }
    head.headers.remove(header::HOST);
    head.headers.remove(header::AUTHORIZATION);
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let reply = proxy.upstream.send(Request::from_parts(head, body.into())).await;
    let (Ok(reply), false) = (reply, matches!(treatment, Treatment::LoseReply)) else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    reply.map(|body| {
        let chunks =
            stream::unfold((Body::new(body).into_data_stream(), proxy), move |(mut chunks, proxy)| async move {
                let chunk = chunks.next().await;
                if proxy.cuts.load(Ordering::SeqCst) != cuts {
                    std::future::pending::<()>().await;
                }
                Some((chunk?, (chunks, proxy)))
            });
        Body::from_stream(chunks)
    })
}
