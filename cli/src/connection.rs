//! The connection to the cluster, and what to say when a call to it fails.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use kube::Client;
use podfit_cluster::client::{self, Limits};
use podfit_cluster::watch::{Raw, Source};
use podfit_cluster::{cause, is_object_name, status_code};
use serde::de::DeserializeOwned;

use crate::kubeconfig::Flags;

/// What `--request-timeout=0` stands for.
const NO_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

pub struct Connection {
    pub client: Client,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
    /// Whether the command line chose the namespaces, rather than the kubeconfig's context.
    pub has_explicit_namespace: bool,
    server: String,
}

/// A list that failed, in one line.
#[derive(Debug)]
pub struct Failure {
    pub code: Option<u16>,
    pub message: String,
}

impl Connection {
    pub async fn open(flags: &Flags) -> anyhow::Result<Self> {
        let mut config = flags.config().await.context("cannot use the kubeconfig")?;
        let time = if flags.request_timeout.is_zero() { NO_TIMEOUT } else { flags.request_timeout };
        config.connect_timeout = Some(time);
        let named = flags.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(&config.default_namespace);
        ensure!(is_object_name(named), "{named:?} is not a namespace's name");
        let namespace = (!flags.all_namespaces).then(|| named.to_owned());
        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let client = client::new(config, Limits { time, ..Limits::DEFAULT })
            .map_err(|error| anyhow!("cannot use the kubeconfig: {}", cause(&error)))?;
        let has_explicit_namespace = flags.all_namespaces || flags.namespace.is_some();
        Ok(Self { client, namespace, has_explicit_namespace, server })
    }

    /// "in namespace shop" or "in any namespace", for a sentence that says that nothing was found.
    pub fn scope(&self) -> String {
        self.namespace.as_ref().map_or_else(|| "in any namespace".into(), |name| format!("in namespace {name}"))
    }

    /// "in namespace shop" or "in all namespaces", for a sentence that says what was found.
    pub fn whole_scope(&self) -> String {
        if self.namespace.is_some() { self.scope() } else { "in all namespaces".into() }
    }

    pub async fn list(&self, source: &Source, each: impl FnMut(&Raw)) -> Result<(), Failure> {
        let place =
            source.namespace.as_ref().map_or("across the cluster".into(), |name| format!("in namespace {name}"));
        let what = &format!("{} {place}", source.resource.plural);
        source.list(&self.client, each).await.map_err(|error| match self.failure(what, &error) {
            Failure { code: Some(404), .. } => {
                let name = format!("{}.{}", source.resource.plural, source.resource.group);
                Failure { code: Some(404), message: format!("the cluster has no CRD {name}; install podfit's chart") }
            }
            failure => failure,
        })
    }

    /// The objects of a kind that can be read as `K`.
    pub async fn all<K: DeserializeOwned>(&self, source: Source) -> Result<Vec<K>, Failure> {
        let mut objects = Vec::new();
        self.list(&source, |raw| objects.extend(raw.parse().ok())).await.map(|()| objects)
    }

    pub fn failure(&self, what: &str, error: &kube::Error) -> Failure {
        let code = status_code(error);
        let message = match code {
            Some(401) => format!("the server at {} refuses your credentials; log in again", self.server),
            Some(403) => format!("you may not list {what}"),
            Some(_) => format!("cannot list {what}: {}", cause(error)),
            None => format!("cannot reach the server at {}: {}", self.server, cause(error)),
        };
        Failure { code, message }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
