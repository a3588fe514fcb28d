//! Calls to `metrics.k8s.io`, `custom.metrics.k8s.io` and `external.metrics.k8s.io`.
//!
//! Other programs serve these APIs, they have no pages, and a tenant's selector decides how long a reply is. So each
//! reply has a bound on its size and its time.

use std::time::Duration;

use http::Request;
use kube::Client;

use crate::client::Limits;

/// One custom or external metric. This is enough for about 10,000 pods.
pub const ONE_METRIC: Limits = Limits { time: Duration::from_secs(10), bytes: 4 << 20, retries: 2 };
/// The usage of one namespace's pods. This is enough for about 40,000 pods.
pub const NAMESPACE_USAGE: Limits = Limits { time: Duration::from_secs(15), bytes: 32 << 20, retries: 2 };
/// The usage of all pods. This is enough for the 150,000 pods that Kubernetes supports.
pub const CLUSTER_USAGE: Limits = Limits { time: Duration::from_secs(30), bytes: 128 << 20, retries: 2 };

/// Returns the reply's JSON, or fails with a message that names the limit that it passed.
pub async fn read(client: &Client, request: Request<Vec<u8>>, limits: Limits) -> kube::Result<String> {
    client.request_text(limits.on(request)).await
}
