//! Clients of the three metrics APIs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::autoscaling::v2::MetricIdentifier;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use podfit_api::{Amount, Selector};
use podfit_cluster::metrics_api::{self, ONE_METRIC};
use podfit_cluster::usage::{self, PodUsage};
use podfit_cluster::{Cache, status_code};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::locks::lock;
use crate::request::explain;
use crate::soft_limit::SoftLimit;

/// How long the first autoscaler to want a namespace's usage waits for the others.
const GATHERING: Duration = Duration::from_millis(25);
const CUSTOM: &str = "/apis/custom.metrics.k8s.io";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Pods' usage by name, or why it cannot be read.
pub type Usage = Result<Arc<HashMap<String, PodUsage>>, String>;

/// Reads metrics. Each reply has a bound on its time and its size.
pub struct Readers {
    client: kube::Client,
    cache: Cache,
    to_usage: SoftLimit,
    to_custom: SoftLimit,
    to_external: SoftLimit,
    gathering_by_namespace: Mutex<HashMap<String, Arc<Gathering>>>,
    /// The version of the custom metrics API. It is looked up again when the API no longer serves it.
    custom_version: Mutex<Option<String>>,
}

/// The autoscalers that want one namespace's usage at the same moment.
#[derive(Default)]
struct Gathering {
    members: AtomicUsize,
    pods: AtomicUsize,
    /// The whole namespace's usage, if it was worth reading.
    shared: OnceCell<Option<Usage>>,
}

/// One value of a custom or external metric.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    /// The object that a custom metric describes.
    #[serde(default)]
    pub described_object: usage::Name,
    /// The value.
    pub value: Amount,
}

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

impl Readers {
    /// Readers that call through `client`.
    pub fn new(client: kube::Client, cache: Cache) -> Self {
        Self {
            client,
            cache,
            to_usage: SoftLimit::default(),
            to_custom: SoftLimit::default(),
            to_external: SoftLimit::default(),
            gathering_by_namespace: Mutex::default(),
            custom_version: Mutex::default(),
        }
    }

    /// The usage of at least the `pods` pods that `selector` matches.
    ///
    /// Autoscalers that ask at the same moment share one read of the whole namespace, if together they have at least a
    /// quarter of its pods.
    pub async fn usage(&self, namespace: &str, selector: &Selector, pods: usize) -> Usage {
        let gathering = lock(&self.gathering_by_namespace).entry(namespace.to_owned()).or_default().clone();
        gathering.members.fetch_add(1, Ordering::Relaxed);
        gathering.pods.fetch_add(pods, Ordering::Relaxed);
        let share = async || {
            tokio::time::sleep(GATHERING).await;
            lock(&self.gathering_by_namespace).remove(namespace);
            let all = || self.cache.read().space(namespace).pods().count();
            let worthwhile =
                gathering.members.load(Ordering::Relaxed) > 1 && 4 * gathering.pods.load(Ordering::Relaxed) >= all();
            if worthwhile { Some(self.list_usage(namespace, None).await) } else { None }
        };
        match gathering.shared.get_or_init(share).await {
            Some(usage) => usage.clone(),
            None => self.list_usage(namespace, Some(&selector.to_string())).await,
        }
    }

    async fn list_usage(&self, namespace: &str, selector: Option<&str>) -> Usage {
        let pods = self.to_usage.run(namespace, usage::list(&self.client, Some(namespace), selector)).await;
        let pods = pods.map_err(|error| format!("metrics.k8s.io: {}", explain(error)))?;
        Ok(Arc::new(pods.into_iter().map(|pod| (pod.metadata.name.clone(), pod)).collect()))
    }

    /// A custom metric of `subject`, such as `pods/*`, for the objects that `selector` matches.
    pub async fn custom(
        &self,
        namespace: &str,
        subject: &str,
        selector: Option<&Selector>,
        metric: &MetricIdentifier,
    ) -> Result<Vec<Item>> {
        let read = async {
            let query =
                [("labelSelector", selector.map(Selector::to_string)), ("metricLabelSelector", labels(metric)?)];
            let (version, name) = (self.custom_version().await?, segment(&metric.name));
            let query = serde_urlencoded::to_string(query)?;
            self.items(format!("{CUSTOM}/{version}/namespaces/{namespace}/{subject}/{name}?{query}")).await
        };
        self.to_custom.run(namespace, read).await.context("custom.metrics.k8s.io")
    }

    /// The sum of an external metric's values, in thousandths.
    pub async fn external(&self, namespace: &str, metric: &MetricIdentifier) -> Result<i64> {
        let query = serde_urlencoded::to_string([("labelSelector", labels(metric)?)])?;
        let name = segment(&metric.name.to_lowercase());
        let items = self.items(format!("/apis/external.metrics.k8s.io/v1beta1/namespaces/{namespace}/{name}?{query}"));
        let items = self.to_external.run(namespace, items).await.context("external.metrics.k8s.io")?;
        Ok(items.iter().map(|item| item.value.milli()).fold(0, i64::saturating_add))
    }

    async fn custom_version(&self) -> Result<String> {
        if let Some(version) = lock(&self.custom_version).clone() {
            return Ok(version);
        }
        let group: APIGroup = self.get(CUSTOM.into()).await?;
        let offered = group.preferred_version.into_iter().chain(group.versions);
        let known =
            offered.map(|offer| offer.version).find(|version| matches!(version.as_str(), "v1beta1" | "v1beta2"));
        Ok(lock(&self.custom_version).insert(known.context("it serves neither v1beta1 nor v1beta2")?).clone())
    }

    async fn items(&self, path: String) -> Result<Vec<Item>> {
        let items = self.get::<List>(path).await?.items.unwrap_or_default();
        ensure!(!items.is_empty(), "it has no value for the metric");
        Ok(items)
    }

    async fn get<T: DeserializeOwned>(&self, path: String) -> Result<T> {
        let reply = metrics_api::read(&self.client, http::Request::get(path).body(Vec::new())?, ONE_METRIC).await;
        // A missing metric is a 404 too, but then the adapter names it. This one is about the path itself.
        if let Err(error @ kube::Error::Api(status)) = &reply
            && status_code(error) == Some(404)
            && !status.message.contains("metric")
        {
            *lock(&self.custom_version) = None;
        }
        Ok(serde_json::from_str(&reply.map_err(explain)?)?)
    }
}

/// The metric's selector as text.
fn labels(metric: &MetricIdentifier) -> Result<Option<String>> {
    let text = |selector| Ok(Selector::deserialize(serde_json::to_value(selector)?)?.to_string());
    metric.selector.as_ref().map(text).transpose()
}

/// `text` as one segment of a path.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
