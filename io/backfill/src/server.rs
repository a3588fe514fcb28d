//! Getting a whole answer to one query, over any transport.

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use podfit_net::http::{self, Client, Headers, Limits, Response};
use podfit_net::prometheus::{self, Answer, Series};

use crate::steps::Steps;

/// A server that is busy, is restarting or gave a partial answer is asked again after each of these.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// Told of each request: the HTTP status, if there was one, and how long it took.
pub type Observer = Box<dyn Fn(Option<u16>, Duration) + Send + Sync>;

/// A way to reach Prometheus: directly, or through the API server's proxy for a Service.
pub trait Transport: Send + Sync {
    /// Fetches `path`, which starts with `/api/v1/` and includes the encoded query. Any HTTP status is an answer.
    fn get<'a>(
        &'a self,
        path: &'a str,
        headers: &'a Headers,
        limits: Limits,
    ) -> BoxFuture<'a, Result<Response, http::Error>>;
}

/// Plain HTTP or HTTPS to an address.
pub struct Direct {
    pub client: Client,
    pub address: String,
}

impl Transport for Direct {
    fn get<'a>(
        &'a self,
        path: &'a str,
        headers: &'a Headers,
        limits: Limits,
    ) -> BoxFuture<'a, Result<Response, http::Error>> {
        let url = format!("{}{path}", self.address.trim().trim_end_matches('/'));
        Box::pin(async move { self.client.get(&url, headers, limits).await })
    }
}

/// A transport with the credentials and limits for one read.
pub struct Server<'a> {
    pub transport: &'a dyn Transport,
    pub observer: &'a Observer,
    pub headers: Headers,
    pub limits: Limits,
}

impl Server<'_> {
    /// Evaluates a query at each of the steps. If that is too much for one answer, the steps are asked for in halves, and
    /// a series then appears once for each.
    pub async fn query(&self, query: &str, steps: Steps) -> anyhow::Result<Vec<Series>> {
        let (mut pending, mut series) = (vec![steps], Vec::new());
        while let Some(steps) = pending.pop() {
            match (self.query_whole(query, steps).await, steps.halves()) {
                (Ok(found), _) => series.extend(found),
                (Err(error), Some(halves)) if is_too_large(&error) => pending.extend(halves),
                (Err(error), _) => return Err(error),
            }
        }
        Ok(series)
    }

    /// A partial answer is an error, because it may lack the peaks.
    async fn query_whole(&self, query: &str, steps: Steps) -> anyhow::Result<Vec<Series>> {
        let path = prometheus::range_path(query, steps.first, steps.last, steps.spacing());
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let began = Instant::now();
            let response = self.transport.get(&path, &self.headers, self.limits).await;
            (self.observer)(response.as_ref().ok().map(|response| response.status.as_u16()), began.elapsed());
            let response = response.map_err(prometheus::Error::Http)?;
            let failure = match prometheus::read_reply(response.status, &response.body) {
                Ok(Answer { series, warnings }) => match warnings.iter().find(|warning| is_about_data(warning)) {
                    None => return Ok(series),
                    Some(warning) => anyhow::anyhow!("Prometheus gave a partial answer: {warning}"),
                },
                Err(error) if matches!(response.status.as_u16(), 429 | 500..) => error.into(),
                Err(error) => return Err(error.into()),
            };
            let Some(delay) = delays.next() else { return Err(failure) };
            tokio::time::sleep(delay).await;
        }
    }
}

/// Whether a query ran into a limit on samples (the server answers 422) or into our own limit on bytes.
fn is_too_large(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(prometheus::Error::Answer { status, .. }) => status.as_u16() == 422,
        Some(prometheus::Error::Http(http::Error::Exchange { cause, .. })) => cause.contains("the answer is over"),
        _ => false,
    }
}

/// Prometheus also puts remarks on the query among its warnings, such as that a counter's name lacks `_total`. Those come
/// with a whole answer, and would come with every retry.
fn is_about_data(warning: &str) -> bool {
    !warning.contains("PromQL info:") && !warning.contains("PromQL warning:")
}
