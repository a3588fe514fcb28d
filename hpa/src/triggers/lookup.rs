//! Fetches the objects that one trigger points to. They are fetched by name, so the worker needs no right to list them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::{self, Debug};
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::autoscaling::v2::CrossVersionObjectReference;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Secret};
use kube::Api;
use kube::api::ObjectMeta;
use podfit_api::slim::WORKLOAD_KINDS;
use podfit_cluster::status_code;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::request::{checked, explain};

/// The object whose triggers are read.
pub struct Scope {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) polling_interval: Duration,
    workload: Workload,
    /// `envSourceContainerName`.
    container: Option<String>,
}

/// Where the containers are whose environment a trigger may read.
pub enum Workload {
    /// In this object's pod template.
    Named(CrossVersionObjectReference),
    /// In this pod template.
    Template(Value),
}

impl Scope {
    /// The scope of the object that has the metadata `owner`.
    pub fn new(owner: &ObjectMeta, polling_interval: Duration, workload: Workload, container: Option<String>) -> Self {
        let (namespace, name) = (owner.namespace.clone().unwrap_or_default(), owner.name.clone().unwrap_or_default());
        Self { namespace, name, polling_interval, workload, container }
    }
}

/// A kind of object that holds values by key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    ConfigMap,
    Secret,
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Secret { "Secret" } else { "ConfigMap" })
    }
}

/// The parts of a pod template's spec that triggers use.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    containers: Vec<Container>,
    pub service_account_name: Option<String>,
}

type Data = BTreeMap<String, String>;

/// One look at the cluster, in which each object is fetched at most once.
pub struct Lookup<'a> {
    pub client: &'a kube::Client,
    pub scope: &'a Scope,
    /// `None` for an object that does not exist.
    stores: BTreeMap<(Store, String, String), Option<Data>>,
    pod: Option<PodSpec>,
}

impl<'a> Lookup<'a> {
    pub fn new(client: &'a kube::Client, scope: &'a Scope) -> Self {
        Self { client, scope, stores: BTreeMap::new(), pod: None }
    }

    /// The spec of the scaled workload's pods.
    pub async fn pod(&mut self) -> Result<&PodSpec> {
        let pod = match (self.pod.take(), &self.scope.workload) {
            (Some(pod), _) => pod,
            (None, Workload::Template(template)) => PodSpec::deserialize(&template["spec"]).unwrap_or_default(),
            (None, Workload::Named(target)) => {
                let known =
                    WORKLOAD_KINDS.iter().find(|(kind, version, _)| *kind == target.kind && *version == "apps/v1");
                let (_, _, plural) =
                    known.context("env can be read only from an apps/v1 workload; use secretTargetRef")?;
                let path =
                    format!("/apis/apps/v1/namespaces/{}/{plural}/{}", self.scope.namespace, checked(&target.name)?);
                let workload: Value =
                    self.client.request(http::Request::get(path).body(Vec::new())?).await.map_err(explain)?;
                PodSpec::deserialize(&workload["spec"]["template"]["spec"]).unwrap_or_default()
            }
        };
        Ok(self.pod.insert(pod))
    }

    /// The container called `name`, or else the one that `envSourceContainerName` names, or else the first.
    pub async fn container(&mut self, name: Option<&str>) -> Result<Container> {
        let name = name.or(self.scope.container.as_deref()).filter(|name| !name.is_empty());
        let found =
            self.pod().await?.containers.iter().find(|container| name.is_none_or(|name| container.name == name));
        found.cloned().with_context(|| format!("the workload has no container {}", name.unwrap_or_default()))
    }

    /// The value at `key`, which must exist.
    pub async fn value(&mut self, store: Store, namespace: &str, name: &str, key: &str) -> Result<String> {
        let data = self.data(store, namespace, name).await?;
        let data = data.with_context(|| format!("{store} {namespace}/{name} was not found"))?;
        data.get(key).cloned().with_context(|| format!("{store} {namespace}/{name} has no key {key:?}"))
    }

    /// The data of a Secret or a ConfigMap, if it exists.
    pub async fn data(&mut self, store: Store, namespace: &str, name: &str) -> Result<Option<&Data>> {
        let data = match self.stores.entry((store, namespace.into(), name.into())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(fetch(self.client, store, namespace, checked(name)?).await?),
        };
        Ok(data.as_ref())
    }
}

async fn fetch(client: &kube::Client, store: Store, namespace: &str, name: &str) -> Result<Option<Data>> {
    let data = match store {
        Store::ConfigMap => get::<ConfigMap>(client, namespace, name).await.map(|map| map.data.unwrap_or_default()),
        Store::Secret => get::<Secret>(client, namespace, name).await.map(|secret| {
            let entries = secret.data.into_iter().flatten();
            entries.map(|(key, bytes)| (key, String::from_utf8_lossy(&bytes.0).into_owned())).collect()
        }),
    };
    match data {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        data => data.map(Some).map_err(explain),
    }
}

/// Fetches one object. `name` must have been checked.
pub async fn get<K>(client: &kube::Client, namespace: &str, name: &str) -> kube::Result<K>
where
    K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    Api::namespaced(client.clone(), namespace).get(name).await
}
