//! The API client, with a rate limit and a time limit.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use http::{Request, Response};
use kube::client::Body;
use kube::config::Kubeconfig;
use kube::{Client, Config};
use tokio::time::Instant;
use tower::BoxError;

use crate::flags::Common;

/// For every call but a watch.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// A client within `--kube-api-qps`, and one that is not held to it.
pub(crate) async fn connect(flags: &Common) -> anyhow::Result<(Client, Client)> {
    let mut config = if flags.kubeconfig.as_os_str().is_empty() {
        Config::incluster().context("this is not a pod; pass --kubeconfig")?
    } else {
        let context = || format!("cannot use the kubeconfig {}", flags.kubeconfig.display());
        let file = Kubeconfig::read_from(&flags.kubeconfig).with_context(context)?;
        Config::from_custom_kubeconfig(file, &Default::default()).await.with_context(context)?
    };
    // A PDB refuses an eviction with a 429, which the library would retry for minutes.
    config.default_retry = false;
    let client = Client::try_from(config).context("cannot set up the API client")?;
    Ok((wrap(client.clone(), Pace::new(flags.kube_api_qps, flags.kube_api_burst)), wrap(client, None)))
}

fn wrap(inner: Client, pace: Option<Pace>) -> Client {
    let (namespace, pace) = (inner.default_namespace().to_owned(), pace.map(Arc::new));
    let service = tower::service_fn(move |request: Request<Body>| {
        let (inner, pace) = (inner.clone(), pace.clone());
        async move {
            if request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
                return Ok(inner.send(request).await?);
            }
            if let Some(pace) = pace {
                tokio::time::sleep_until(pace.reserve(Instant::now())).await;
            }
            let call = async {
                let (head, body) = inner.send(request).await?.into_parts();
                Ok::<_, BoxError>(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
            };
            tokio::time::timeout(CALL_TIMEOUT, call).await.map_err(|_| "the API server did not answer within 30s")?
        }
    });
    Client::new(service, namespace)
}

/// Spaces calls one `gap` apart, with `credit` for a burst after a quiet spell.
struct Pace {
    gap: Duration,
    credit: Duration,
    next: Mutex<Instant>,
}

impl Pace {
    fn new(rate: f64, burst: f64) -> Option<Self> {
        let gap = Duration::try_from_secs_f64(1.0 / rate).ok()?.min(Duration::from_secs(3600));
        Some(Self { gap, credit: gap * ((burst as u32).max(1) - 1).min(1 << 20), next: Mutex::new(Instant::now()) })
    }

    /// When a call that is asked for now may go.
    fn reserve(&self, now: Instant) -> Instant {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let turn = now.max(*next);
        *next = turn + self.gap;
        now + (turn - now).saturating_sub(self.credit)
    }
}

/// The minor version of Kubernetes 1.x. Providers add to it, as in `33+`. One that cannot be made out is taken for the
/// oldest that resizes, which has the strictest rules.
pub async fn kubernetes_minor(client: &Client) -> kube::Result<u32> {
    Ok(client.apiserver_version().await?.minor.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(33))
}

/// The HTTP status with which the API server refused a call, if it answered.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// A failed call's cause in one line: the API server's message, or the innermost error.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.message.trim().is_empty() => format!("HTTP status {}", status.code),
        kube::Error::Api(status) => status.message.trim().to_owned(),
        _ => anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default(),
    }
}

/// Whether the text can be an object's name, and so can stand in a URL's path as it is.
pub fn is_object_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let pace = Pace::new(10.0, 3.0).unwrap();
        let now = Instant::now();
        assert_eq!([(); 5].map(|()| (pace.reserve(now) - now).as_millis()), [0, 0, 0, 100, 200]);
        assert!(Pace::new(0.0, 1.0).is_none() && Pace::new(-1.0, 1.0).is_none());
    }
}
