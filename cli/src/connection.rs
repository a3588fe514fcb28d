//! Which cluster and namespace, by kubectl's rules, and what to say when a call to it fails.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use podfit_cluster::watch::{Raw, Source};
use podfit_cluster::{cause, is_object_name, status_code};
use serde::de::DeserializeOwned;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The namespace, if not the context's
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    all_namespaces: bool,
    /// The kubeconfig file, if not $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// How long to wait for the server; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = podfit_api::duration::parse)]
    request_timeout: Duration,
}

pub struct Connection {
    pub client: Client,
    /// `None` for all namespaces.
    pub namespace: Option<String>,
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
        let mut config = config(flags).await.context("cannot use the kubeconfig")?;
        let timeout = Some(flags.request_timeout).filter(|timeout| !timeout.is_zero());
        (config.connect_timeout, config.read_timeout) = (timeout, timeout);
        // An absent metrics API answers 503, which the library would retry for minutes.
        config.default_retry = false;
        let named = flags.namespace.as_deref().filter(|name| !name.is_empty()).unwrap_or(&config.default_namespace);
        ensure!(is_object_name(named), "{named:?} is not a namespace's name");
        let namespace = (!flags.all_namespaces).then(|| named.to_owned());
        let authority = config.cluster_url.authority().map_or("", |authority| authority.as_str());
        let server = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let client =
            Client::try_from(config).map_err(|error| anyhow!("cannot use the kubeconfig: {}", cause(&error)))?;
        Ok(Self { client, namespace, server })
    }

    /// The namespaces in view, for a sentence that says what they lack.
    pub fn scope(&self) -> String {
        self.namespace.as_ref().map_or_else(|| "in any namespace".into(), |name| format!("in namespace {name}"))
    }

    /// The same for one that says what they hold.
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

async fn config(flags: &Flags) -> anyhow::Result<Config> {
    let file = flags.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let options = KubeConfigOptions { context: flags.context.clone(), ..KubeConfigOptions::default() };
    // The library's errors repeat their causes, and one for bad YAML quotes the file, credentials and all.
    let first_line =
        |error: kube::config::KubeconfigError| anyhow!("{}", error.to_string().lines().next().unwrap_or(""));
    match file {
        Ok(file) => Config::from_custom_kubeconfig(file, &options).await.map_err(first_line),
        Err(error) if flags.kubeconfig.is_none() => Config::incluster().map_err(|_| first_line(error)),
        Err(error) => Err(first_line(error)),
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}
