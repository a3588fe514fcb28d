//! Reaching a Prometheus inside the cluster from outside it, through the API server's proxy for Services.

use anyhow::ensure;
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{Request, Uri};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use kube::Client;
use kube::client::Body;
use podfit_backfill::Transport;
use podfit_cluster::{cause, client};
use podfit_net::http::{Error, Headers, Limits, Response};

const NO_CREDENTIALS: &str = "the API server passes no token or password on to a Service. Run `kubectl port-forward` to \
                              it, and give that address instead";

pub struct ServiceProxy {
    client: Client,
    /// The API server's path for the root of Prometheus.
    root: String,
}

impl ServiceProxy {
    /// The proxy for an address such as `http://prometheus.monitoring.svc:9090`, or `None` for any other address. A pod
    /// can resolve such a name itself, so it needs no proxy either.
    pub fn to(address: &str, client: &Client) -> anyhow::Result<Option<Self>> {
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return Ok(None);
        }
        Ok(proxy_path(address)?.map(|root| Self { client: client.clone(), root }))
    }

    async fn exchange(&self, path: &str, headers: &Headers, limits: Limits) -> Result<Response, String> {
        let mut request = Request::get(format!("{}{path}", self.root));
        for (name, value) in headers.iter() {
            if name == AUTHORIZATION {
                return Err(NO_CREDENTIALS.into());
            }
            request = request.header(name, value);
        }
        let request = request.body(Body::empty()).map_err(|error| error.to_string())?;
        let request = client::Limits { time: limits.time, bytes: limits.bytes, retries: 0 }.on(request);
        let failed = |error: kube::Error| match client::Exceeded::in_error(&error) {
            // The reader knows these words, and then asks for less at a time.
            Some(client::Exceeded::Size(bytes)) => format!("the answer is over {bytes} bytes"),
            _ => cause(&error),
        };
        let (head, body) = self.client.send(request).await.map_err(failed)?.into_parts();
        let body = Vec::from(body.collect_bytes().await.map_err(failed)?);
        // Prometheus' own errors have no `message`. The API server's do, as for a missing Service, port or right.
        if !head.status.is_success()
            && let Ok(Status { message: Some(message), .. }) = serde_json::from_slice(&body)
        {
            return Err(message);
        }
        Ok(Response { status: head.status, body })
    }
}

impl Transport for ServiceProxy {
    fn get<'a>(
        &'a self,
        path: &'a str,
        headers: &'a Headers,
        limits: Limits,
    ) -> BoxFuture<'a, Result<Response, Error>> {
        Box::pin(async move {
            self.exchange(path, headers, limits)
                .await
                .map_err(|cause| Error::Exchange { url: self.root.clone(), cause })
        })
    }
}

/// The API server's path for an address whose host is a Service's name in the cluster's DNS.
fn proxy_path(address: &str) -> anyhow::Result<Option<String>> {
    let Ok(uri) = address.parse::<Uri>() else { return Ok(None) };
    let host = uri.host().unwrap_or_default().to_lowercase();
    let labels: Vec<_> = host.trim_end_matches('.').split('.').collect();
    let ([name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"]) = labels[..] else { return Ok(None) };
    ensure!(uri.authority().is_none_or(|authority| !authority.as_str().contains('@')), NO_CREDENTIALS);
    let scheme = uri.scheme_str().unwrap_or("http");
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let prefix = uri.path().trim_end_matches('/');
    Ok(Some(format!("/api/v1/namespaces/{namespace}/services/{scheme}:{name}:{port}/proxy{prefix}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_own_name_goes_through_the_api_server() {
        let path = |address| proxy_path(address).unwrap();
        assert_eq!(path("http://prom.mon.svc:9090/").unwrap(), "/api/v1/namespaces/mon/services/http:prom:9090/proxy");
        assert_eq!(
            path("https://mimir.mon.svc.cluster.local./prometheus").unwrap(),
            "/api/v1/namespaces/mon/services/https:mimir:443/proxy/prometheus"
        );
        assert_eq!(["http://localhost:9090", "https://prom.eu.svc.example.com"].map(path), [None, None]);
        let error = proxy_path("http://ann:s3cret@prom.mon.svc").unwrap_err().to_string();
        assert!(error.contains("port-forward") && !error.contains("s3cret"));
    }
}
