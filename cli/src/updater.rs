//! What the cluster's updater is set to do, so that the plugin's plans match its plans.
//!
//! The updater writes its flags on each VPA that it manages, where everyone who may read the VPA can see them. It writes
//! nothing in a dry run, outside its namespaces or before it has started, so its Deployment is read too.

use std::collections::HashMap;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use podfit_api::annotations::UPDATER_FLAGS;
use podfit_api::duration::parse_positive;
use podfit_api::vpa::Vpa;
use podfit_cluster::flags::{Common, Features, Program, Scope, try_parse};
use podfit_cluster::watch::Source;
use podfit_cluster::webhook_lease;
use podfit_sizing::{Settings, UpdateSettings};
use podfit_world::World;

use crate::connection::{Connection, Failure};

/// The name that the chart gives the updater's Deployment.
const DEPLOYMENT: &str = "podfit-updater";

/// Those of the updater's flags that change what it does to a pod.
#[derive(Parser)]
pub struct Flags {
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pub update: UpdateSettings,
    #[command(flatten)]
    pub sizing: Settings,
    #[arg(long, default_value_t = true)]
    pub use_admission_controller_status: bool,
    #[arg(long = "admission-controller-status-lease-name", default_value = webhook_lease::DEFAULT_NAME)]
    pub lease_name: String,
    #[arg(long = "admission-controller-status-lease-timeout", value_parser = parse_positive)]
    lease_timeout: Option<Duration>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    features: Features,
    /// `try_parse` expects these of every program.
    #[command(flatten)]
    common: Common,
}

impl Flags {
    /// Reads a command line as the updater does. It skips the flags that it does not know, since the updater may be
    /// upstream's or a later release.
    fn read<'a>(words: impl IntoIterator<Item = &'a str>) -> anyhow::Result<Self> {
        let command = Self::command();
        let (mut known, mut words) = (vec![DEPLOYMENT], words.into_iter().peekable());
        while let Some(word) = words.next() {
            let name = word.trim_start_matches('-').split('=').next().unwrap_or_default().replace('_', "-");
            if word.starts_with('-') && command.get_arguments().any(|flag| flag.get_long() == Some(&name)) {
                let is_switch = |flag: &clap::Arg| flag.get_long() == Some(&name) && !flag.get_action().takes_values();
                known.push(word);
                if !word.contains('=') && !command.get_arguments().any(is_switch) {
                    known.extend(words.next());
                }
            }
        }
        let (mut flags, _) = try_parse::<Self>(Program { address: ":0", lease: None, ignored: &[] }, known)
            .map_err(|error| anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default()))?;
        flags.sizing.gates = flags.features.gates();
        Ok(flags)
    }

    pub fn lease_timeout(&self) -> Duration {
        self.lease_timeout.unwrap_or(webhook_lease::DEFAULT_TIMEOUT)
    }
}

/// An updater's Deployment.
pub struct Installed {
    /// Its namespace and name.
    pub name: String,
    pub is_ready: bool,
    words: Vec<String>,
}

impl Installed {
    /// The Deployments, in any namespace, that run podfit's updater or upstream's. With `name`, only those of that name.
    pub async fn list(connection: &Connection, name: Option<&str>) -> Result<Vec<Self>, Failure> {
        let fields = name.map(|name| format!("metadata.name={name}"));
        let mut found = Vec::new();
        let keep = |raw: &podfit_cluster::watch::Raw| found.extend(raw.parse().ok().and_then(Self::of));
        connection.list(&Source { fields, ..Source::of::<Deployment>(None) }, keep).await?;
        Ok(found)
    }

    fn of(deployment: Deployment) -> Option<Self> {
        let name = format!("{}/{}", deployment.namespace()?, deployment.name_any());
        let is_ready = deployment.status.and_then(|status| status.ready_replicas).is_some_and(|ready| ready > 0);
        let words = deployment.spec?.template.spec?.containers.into_iter().find_map(|container| {
            let words = [container.command, container.args].into_iter().flatten().flatten().collect::<Vec<_>>();
            let programs = container.image.iter().chain(words.first());
            let is_updater = programs.into_iter().any(|it| it.contains(DEPLOYMENT) || it.contains("vpa-updater"));
            is_updater.then_some(words)
        })?;
        Some(Self { name, is_ready, words })
    }
}

/// Why an updater will not carry out its plans.
pub enum Inactive<'a> {
    NotReady(&'a str),
    DryRun(&'a str),
    OtherNamespaces(&'a str),
}

/// What is known of the updaters.
pub struct Updaters {
    /// By the text of the annotation that they were read from.
    published: HashMap<String, Flags>,
    installed: Option<Installed>,
    /// The flags in the Deployment, or else the defaults.
    fallback: Flags,
    /// One message for each command line that could not be read.
    pub unreadable: Vec<String>,
}

impl Updaters {
    /// `overrides` are the user's own flags, which win over the updater's.
    pub async fn learn(connection: &Connection, world: &World, overrides: &[String]) -> anyhow::Result<Self> {
        let mut installed = None;
        if world.vpas().any(|vpa| needs_updater(vpa)) {
            // Many users may not list Deployments outside their namespace. They still have the annotation.
            installed = Installed::list(connection, Some(DEPLOYMENT)).await.unwrap_or_default().pop();
        }
        let mut unreadable = Vec::new();
        let mut read = |words: Vec<&str>| {
            let overrides = || overrides.iter().map(String::as_str);
            Flags::read(words.into_iter().chain(overrides())).or_else(|error| {
                unreadable.push(format!("the updater's flags cannot be read, so the defaults are assumed: {error}"));
                Flags::read(overrides())
            })
        };
        let fallback = read(installed.iter().flat_map(|it| &it.words).map(String::as_str).collect())?;
        let mut published = HashMap::new();
        for text in world.vpas().filter_map(|vpa| vpa.annotation(UPDATER_FLAGS)) {
            if !published.contains_key(text) {
                published.insert(text.to_owned(), read(text.split_whitespace().collect())?);
            }
        }
        Ok(Self { published, installed, fallback, unreadable })
    }

    /// The flags of the updater that manages this VPA, or that would if its mode were not Off.
    pub fn flags_for(&self, vpa: &Vpa) -> &Flags {
        vpa.annotation(UPDATER_FLAGS).and_then(|text| self.published.get(text)).unwrap_or(&self.fallback)
    }

    /// For a check that concerns no VPA in particular: the flags that an updater has published, or else the fallback.
    pub fn usual_flags(&self) -> &Flags {
        self.published.iter().min_by_key(|(text, _)| *text).map_or(&self.fallback, |(_, flags)| flags)
    }

    pub fn all_flags(&self) -> impl Iterator<Item = &Flags> {
        self.published.values().chain([&self.fallback])
    }

    /// Why the chart's updater will not act on this VPA, with the name of its Deployment.
    pub fn inactive(&self, vpa: &Vpa) -> Option<Inactive<'_>> {
        let installed = self.installed.as_ref()?;
        if !self.fallback.scope.contains(vpa.ns()) {
            // If the VPA has the annotation, a second updater serves its namespace.
            vpa.annotation(UPDATER_FLAGS).is_none().then_some(Inactive::OtherNamespaces(&installed.name))
        } else if !installed.is_ready {
            Some(Inactive::NotReady(&installed.name))
        } else {
            self.fallback.dry_run.then_some(Inactive::DryRun(&installed.name))
        }
    }
}

impl std::fmt::Display for Inactive<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotReady(name) => write!(f, "the updater {name} has no Ready pod"),
            Self::DryRun(name) => write!(f, "the updater {name} runs with --dry-run"),
            Self::OtherNamespaces(name) => write!(f, "the flags of the updater {name} leave out this namespace"),
        }
    }
}

/// Whether a VPA changes running pods.
pub fn needs_updater(vpa: &Vpa) -> bool {
    vpa.mode().evicts() || vpa.mode().resizes() || vpa.has_boost()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_line_is_read_in_any_spelling_and_unknown_flags_are_skipped() {
        let line = "/bin/podfit-updater --address=:8943 --from-the-future 3 -min_replicas 5 --dry-run web \
                    --eviction-rate-limit -1 --feature-gates=InPlace=false --min-replicas=4";
        let flags = Flags::read(line.split_whitespace()).unwrap();
        assert_eq!((flags.update.min_replicas, flags.update.eviction_rate_limit), (4, -1.0));
        assert!(flags.dry_run && flags.use_admission_controller_status && !flags.sizing.gates.in_place);
        assert!(Flags::read(["--min-replicas=$(COUNT)"]).is_err());
    }
}
