//! Which cluster, user and namespace to use, by kubectl's rules.
//!
//! The client library's own loader is stricter than kubectl's. It fails on a missing file in `$KUBECONFIG`, on a repeated
//! key and on base64 with line breaks, and it takes an empty string for a value. So the files are read here.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The namespace, if not the context's
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true)]
    pub all_namespaces: bool,
    /// The kubeconfig file, if not $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context, if not the current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster, if not the context's
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user, if not the context's
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The user or ServiceAccount to impersonate
    #[arg(long = "as", global = true, value_name = "NAME")]
    as_user: Option<String>,
    /// A group to impersonate; repeat it for several
    #[arg(long, global = true, value_name = "NAME")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, value_name = "UID")]
    as_uid: Option<String>,
    /// How long to wait for the server; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = podfit_api::duration::parse)]
    pub request_timeout: Duration,
}

impl Flags {
    pub async fn config(&self) -> anyhow::Result<Config> {
        let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
        let options =
            KubeConfigOptions { context: given(&self.context), cluster: given(&self.cluster), user: given(&self.user) };
        let mut config = match self.merged_files()? {
            Some(file) => Config::from_custom_kubeconfig(file, &options).await.map_err(first_line)?,
            None => Config::incluster().ok().context("there is none; set $KUBECONFIG or pass --kubeconfig")?,
        };
        let user = &mut config.auth_info;
        user.impersonate = given(&self.as_user).or(user.impersonate.take());
        user.impersonate_uid = given(&self.as_uid).or(user.impersonate_uid.take());
        if !self.as_group.is_empty() {
            user.impersonate_groups = Some(self.as_group.clone());
        }
        let needs_user = user.impersonate_uid.is_some() || !self.as_group.is_empty();
        ensure!(user.impersonate.is_some() || !needs_user, "--as-group and --as-uid also need --as");
        Ok(config)
    }

    /// The first file that sets a value wins. Returns `None` if no file names a context, as in a pod.
    fn merged_files(&self) -> anyhow::Result<Option<Kubeconfig>> {
        let paths: Vec<PathBuf> = match (&self.kubeconfig, std::env::var_os("KUBECONFIG")) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(list)) if !list.is_empty() => std::env::split_paths(&list).collect(),
            (None, _) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let mut merged = Kubeconfig::default();
        for path in paths {
            match File::open(&path) {
                Ok(file) => {
                    let next = read(file, path.parent().unwrap_or(&path)).with_context(|| path.display().to_string());
                    merged = merged.merge(next?).map_err(first_line)?;
                }
                Err(error) if error.kind() == ErrorKind::NotFound && self.kubeconfig.is_none() => {}
                Err(error) => bail!("{}: {error}", path.display()),
            }
        }
        Ok((self.kubeconfig.is_some() || !merged.contexts.is_empty()).then_some(merged))
    }
}

/// Reads one file. As in kubectl, only its first YAML document counts, and its paths are relative to `directory`.
fn read(mut file: impl std::io::Read, directory: &Path) -> anyhow::Result<Kubeconfig> {
    let mut options = serde_saphyr::Options::default();
    options.duplicate_keys = serde_saphyr::DuplicateKeyPolicy::LastWins;
    let first = serde_saphyr::read_with_options::<_, Kubeconfig>(&mut file, options).next();
    let mut json = serde_json::to_value(first.transpose().map_err(first_line)?.unwrap_or_default())?;
    tidy(&mut json, directory);
    let mut config: Kubeconfig = serde_json::from_value(json)?;
    for cluster in config.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        let uses_tls = cluster.certificate_authority.is_some()
            || cluster.certificate_authority_data.is_some()
            || cluster.insecure_skip_tls_verify == Some(true);
        if let Some(server) = &mut cluster.server
            && !server.contains("://")
        {
            server.insert_str(0, if uses_tls { "https://" } else { "http://" });
        }
    }
    Ok(config)
}

/// Drops the fields that are empty, makes paths absolute, and joins base64 that is written on several lines.
fn tidy(json: &mut Value, directory: &Path) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(|item| tidy(item, directory)),
        Value::Object(fields) => {
            fields.retain(|key, value| value != "" || ["name", "cluster", "value"].contains(&key.as_str()));
            for (key, value) in fields {
                match (key.as_str(), value) {
                    // These belong to a credential plugin, which gets them as they are.
                    ("extensions" | "config", _) => {}
                    (
                        "certificate-authority" | "client-certificate" | "client-key" | "tokenFile",
                        Value::String(path),
                    ) => {
                        *path = directory.join(&*path).display().to_string();
                    }
                    ("command", Value::String(path)) if path.contains(std::path::MAIN_SEPARATOR) => {
                        *path = directory.join(&*path).display().to_string();
                    }
                    (key, Value::String(base64)) if key.ends_with("-data") => base64.retain(|c| !c.is_whitespace()),
                    (_, value) => tidy(value, directory),
                }
            }
        }
        _ => {}
    }
}

/// The library's errors repeat their causes, and one for bad YAML quotes the file with its credentials.
fn first_line(error: impl std::error::Error) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
