//! Pods' CPU and memory use, from `metrics.k8s.io`.

use std::time::Duration;

use jiff::Timestamp;
use kube::Client;
use kube::api::ListParams;
use kube::core::Request;
use podfit_api::{Amount, ByResource, Resource};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::metrics_api;

/// One reading of one pod.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PodUsage {
    pub metadata: Name,
    /// The end of the time that the reading covers.
    pub timestamp: Timestamp,
    /// The length of that time.
    #[serde(default, deserialize_with = "window")]
    pub window: Duration,
    pub containers: Vec<ContainerUsage>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct ContainerUsage {
    pub name: String,
    /// Rounded up to a thousandth, and never negative.
    pub usage: ByResource<Option<Amount>>,
}

/// Reads the pods of a namespace, or of all, that a label selector matches. The API has no pages, so these two are the way
/// to bound a reply. A pod whose reading makes no sense is left out.
pub async fn list(client: &Client, namespace: Option<&str>, selector: Option<&str>) -> kube::Result<Vec<PodUsage>> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Option<Vec<&'a RawValue>>,
    }
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    let params = ListParams { label_selector: selector.map(Into::into), ..ListParams::default() };
    let request = Request::new(format!("/apis/metrics.k8s.io/v1beta1/{scope}pods")).list(&params);
    let limits = if namespace.is_some() { metrics_api::NAMESPACE_USAGE } else { metrics_api::CLUSTER_USAGE };
    let body = metrics_api::read(client, request.map_err(kube::Error::BuildRequest)?, limits).await?;
    let list: List<'_> = serde_json::from_str(&body).map_err(kube::Error::SerdeError)?;
    let readings = list.items.into_iter().flatten().filter_map(|item| {
        let reading = serde_json::from_str::<PodUsage>(item.get());
        reading.inspect_err(|cause| tracing::debug!("a pod's metrics cannot be read: {cause}")).ok()
    });
    Ok(readings.filter(PodUsage::is_plausible).collect())
}

impl PodUsage {
    fn is_plausible(&self) -> bool {
        let mut amounts =
            self.containers.iter().flat_map(|container| Resource::ALL.map(|r| container.usage[r])).flatten();
        amounts.all(|amount| (Amount::ZERO..Amount::MAX).contains(&amount))
    }
}

fn window<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    podfit_api::duration::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
