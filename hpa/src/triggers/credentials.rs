//! Turns an `authenticationRef` into parameters, by reading the Secrets, ConfigMaps and variables that it names.
//!
//! A TriggerAuthentication reads its own namespace and no other. A ClusterTriggerAuthentication reads the worker's.
//! Objects are fetched by name when needed, so the worker needs no right to list them.

use std::fmt::Debug;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::autoscaling::v2::CrossVersionObjectReference;
use k8s_openapi::api::core::v1::{ConfigMap, Container, Secret};
use kube::Api;
use podfit_api::keda::{AuthenticationRef, ClusterTriggerAuthentication, CredentialSources, TriggerAuthentication};
use podfit_api::slim::WORKLOAD_KINDS;
use podfit_cluster::http::{Client, Guard, Tls};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::External;
use super::access::{Access, Parameters, refuse_link_local};
use crate::request::{checked, explain};
use crate::turnstile::Turnstiles;

/// Gives triggers their access.
pub struct Keyring {
    client: kube::Client,
    own_namespace: String,
    guard: Guard,
    /// The connections of all triggers that have no TLS settings of their own.
    shared: Client,
    /// For triggers' reads.
    pub(super) turnstiles: Turnstiles,
}

/// The object whose triggers need credentials.
pub struct Scope {
    /// Its namespace.
    pub namespace: String,
    /// What it scales.
    pub workload: Workload,
    /// `envSourceContainerName`.
    pub container: Option<String>,
}

/// Where the containers are whose environment an authentication may read.
pub enum Workload {
    /// In this object's pod template.
    Named(CrossVersionObjectReference),
    /// In this pod template.
    Template(Value),
}

impl Scope {
    /// The scope of the object that has the metadata `owner`.
    pub fn new(owner: &kube::api::ObjectMeta, workload: Workload, container: Option<String>) -> Self {
        Self { namespace: owner.namespace.clone().unwrap_or_default(), workload, container }
    }
}

impl Keyring {
    /// A keyring for a worker that runs in `own_namespace`. `_cache` must watch pods.
    pub fn start(
        client: kube::Client,
        own_namespace: String,
        flags: &super::TriggerFlags,
        _cache: podfit_cluster::Cache,
    ) -> Result<Self> {
        Self::new(client, own_namespace, flags.allow_link_local_triggers)
    }

    /// A keyring for a worker that runs in `own_namespace`.
    pub fn new(client: kube::Client, own_namespace: String, allow_link_local: bool) -> Result<Self> {
        let guard: Guard = if allow_link_local { |_| Ok(()) } else { refuse_link_local };
        let shared = Client::guarded(&Tls::default(), guard)?;
        Ok(Self { client, own_namespace, guard, shared, turnstiles: Turnstiles::default() })
    }

    pub(super) async fn access(&self, trigger: &External, scope: &Scope) -> Result<Access> {
        let parameters = match &trigger.authentication {
            Some(reference) => {
                let parameters = self.parameters(reference, scope).await;
                parameters.with_context(|| format!("authentication {}", reference.name))?
            }
            None => Parameters::default(),
        };
        let proof = trigger.login.prove(&parameters)?;
        let shared = proof.tls == Tls::default();
        let client = if shared { self.shared.clone() } else { Client::guarded(&proof.tls, self.guard)? };
        Ok(Access { client, proof })
    }

    async fn parameters(&self, reference: &AuthenticationRef, scope: &Scope) -> Result<Parameters> {
        let (sources, home) = match reference.kind.as_deref().unwrap_or_default() {
            "" | "TriggerAuthentication" => {
                let object: TriggerAuthentication = self.get(&scope.namespace, &reference.name).await?;
                (object.spec.sources, &scope.namespace)
            }
            "ClusterTriggerAuthentication" => {
                let objects = Api::<ClusterTriggerAuthentication>::all(self.client.clone());
                (objects.get(checked(&reference.name)?).await.map_err(explain)?.spec.sources, &self.own_namespace)
            }
            other => bail!("its kind is {other:?}; supported: TriggerAuthentication, ClusterTriggerAuthentication"),
        };
        check_providers(&sources)?;

        let mut parameters = Parameters::default();
        for entry in sources.env.iter().flatten() {
            let container = self.container(scope, entry.container_name.as_ref().or(scope.container.as_ref())).await?;
            parameters
                .0
                .insert(entry.parameter.clone(), self.variable(&scope.namespace, container, &entry.name).await?);
        }
        for (store, entries) in
            [(Store::ConfigMap, &sources.config_map_target_ref), (Store::Secret, &sources.secret_target_ref)]
        {
            for entry in entries.iter().flatten() {
                parameters.0.insert(entry.parameter.clone(), self.value(store, home, &entry.name, &entry.key).await?);
            }
        }
        Ok(parameters)
    }

    async fn container(&self, scope: &Scope, name: Option<&String>) -> Result<Container> {
        let template = match &scope.workload {
            Workload::Template(template) => template.clone(),
            Workload::Named(target) => {
                let known =
                    WORKLOAD_KINDS.iter().find(|(kind, version, _)| *kind == target.kind && *version == "apps/v1");
                let (_, _, plural) =
                    known.context("env can be read only from an apps/v1 workload; use secretTargetRef")?;
                let path = format!("/apis/apps/v1/namespaces/{}/{plural}/{}", scope.namespace, checked(&target.name)?);
                let workload: Value =
                    self.client.request(http::Request::get(path).body(Vec::new())?).await.map_err(explain)?;
                workload["spec"]["template"].clone()
            }
        };
        let containers = Vec::<Container>::deserialize(&template["spec"]["containers"]).unwrap_or_default();
        let found = containers.into_iter().find(|container| name.is_none_or(|name| container.name == *name));
        found.with_context(|| format!("the workload has no container {}", name.map_or("", String::as_str)))
    }

    /// As for the container itself, `env` overrides `envFrom`, and a later entry an earlier one.
    async fn variable(&self, namespace: &str, container: Container, name: &str) -> Result<String> {
        if let Some(variable) = container.env.into_iter().flatten().rfind(|variable| variable.name == name) {
            let Some(source) = variable.value_from else { return Ok(variable.value.unwrap_or_default()) };
            return match (source.secret_key_ref, source.config_map_key_ref) {
                (Some(at), _) => self.value(Store::Secret, namespace, &at.name, &at.key).await,
                (_, Some(at)) => self.value(Store::ConfigMap, namespace, &at.name, &at.key).await,
                _ => bail!("the variable {name} has a value only inside a pod"),
            };
        }
        let mut missing = anyhow!("the container {} has no variable {name}", container.name);
        for source in container.env_from.into_iter().flatten().rev() {
            let Some(key) = name.strip_prefix(source.prefix.as_deref().unwrap_or_default()) else { continue };
            let secret = source.secret_ref.map(|at| (Store::Secret, at.name));
            let Some((store, object)) = secret.or(source.config_map_ref.map(|at| (Store::ConfigMap, at.name))) else {
                continue;
            };
            match self.value(store, namespace, &object, key).await {
                Ok(value) => return Ok(value),
                Err(error) => missing = anyhow!("{missing}; {error:#}"),
            }
        }
        Err(missing)
    }

    async fn value(&self, store: Store, namespace: &str, name: &str, key: &str) -> Result<String> {
        let value = match store {
            Store::ConfigMap => self.get::<ConfigMap>(namespace, name).await?.data.unwrap_or_default().remove(key),
            Store::Secret => {
                let bytes = self.get::<Secret>(namespace, name).await?.data.unwrap_or_default().remove(key);
                bytes.map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
            }
        };
        value.with_context(|| format!("{store:?} {namespace}/{name} has no key {key:?}"))
    }

    async fn get<K>(&self, namespace: &str, name: &str) -> Result<K>
    where
        K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        Api::namespaced(self.client.clone(), namespace).get(checked(name)?).await.map_err(explain)
    }
}

#[derive(Clone, Copy, Debug)]
enum Store {
    ConfigMap,
    Secret,
}

fn check_providers(sources: &CredentialSources) -> Result<()> {
    let is_set = |(name, settings): &(&String, &Value)| {
        !(settings.is_null() || (*name == "podIdentity" && settings["provider"] == "none"))
    };
    match sources.others.iter().find(is_set) {
        Some((name, _)) => bail!("{name} is not supported; supported: secretTargetRef, configMapTargetRef, env"),
        None => Ok(()),
    }
}
