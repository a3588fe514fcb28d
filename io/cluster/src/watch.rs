//! Lists and watches that hand over each object's JSON as it comes, so that no page or relist is held twice and one
//! unreadable object never fails the rest.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, GroupVersionKind, ListParams, ObjectMeta};
use kube::runtime::watcher;
use kube::{Api, Client};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{Runtime, cause, status_code};

/// Pages of pods are then about two megabytes.
const LIST_PAGE: u32 = 250;
/// All watches list at once, and a relist does so on top of a full cache.
const WATCH_PAGE: u32 = 100;
/// The longest wait before a failed watch is tried again.
pub(crate) const LONGEST_RETRY: Duration = Duration::from_secs(4);
/// How often a relist that is waiting for the API server is reported as an interruption.
const RELIST_REMINDER: Duration = Duration::from_secs(1);
/// How often to look again for an optional kind that is not installed.
const ABSENT_RETRY: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 30 });

/// What to list or watch.
#[derive(Clone, Debug)]
pub struct Source {
    pub resource: ApiResource,
    /// `None` for all namespaces, and for kinds that have none.
    pub namespace: Option<String>,
    pub fields: Option<String>,
    /// Whether a cluster without this kind counts as having no such objects.
    pub optional: bool,
}

/// What a watch reports.
pub enum Event<'a> {
    /// An object was listed, added or changed.
    Apply(&'a Raw),
    /// An object was deleted; this is its last state.
    Delete(&'a Raw),
    /// A list is complete. Objects that it did not have are gone.
    Listed(&'a Listed),
    /// The watch failed or is listing again, so what it has reported may be out of date.
    Interrupted,
}

/// An object's JSON. Only its namespace, name and resource version have been read.
#[derive(Clone, Debug)]
pub struct Raw {
    meta: ObjectMeta,
    json: Box<RawValue>,
}

/// The objects that a list had. It keeps a hash of each name, which is all that a sweep needs.
#[derive(Default)]
pub struct Listed {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Listed {
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one((namespace, name)))
    }
}

impl Raw {
    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn json(&self) -> &str {
        self.json.get()
    }

    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.json())
    }
}

impl Source {
    /// A kind, given as in [`podfit_world::Kind::names`].
    pub fn new((kind, api_version, plural): (&str, &str, &str), namespace: Option<&str>) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Self { resource, namespace: namespace.map(Into::into), fields: None, optional: false }
    }

    /// A kind that has a type of its own.
    pub fn of<K: kube::Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::new((&K::kind(&()), &K::api_version(&()), &K::plural(&())), namespace)
    }

    /// Lists once, a page at a time.
    pub async fn list(&self, client: &Client, mut each: impl FnMut(&Raw)) -> kube::Result<()> {
        let mut params = ListParams { field_selector: self.fields.clone(), ..ListParams::default().limit(LIST_PAGE) };
        loop {
            let page = match self.api(client).list(&params).await {
                Err(error) if self.optional && status_code(&error) == Some(404) => return Ok(()),
                page => page?,
            };
            page.items.iter().for_each(&mut each);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    /// Watches for as long as the process lives. It is not ready until the first list is complete, nor while RBAC forbids
    /// the watch.
    pub fn watch(self, runtime: &Runtime, mut handle: impl FnMut(Event<'_>) + Send + 'static) {
        let gate = runtime.health.gate(format!("listing {}", self.resource.plural));
        let api = self.api(&runtime.urgent);
        let config =
            watcher::Config { field_selector: self.fields.clone(), ..watcher::Config::default().page_size(WATCH_PAGE) };
        tokio::spawn(async move {
            let (mut listed, mut synced, mut retry) = (Listed::default(), false, Duration::ZERO);
            let mut events = watcher(api.clone(), config.clone()).boxed();
            let (mut relisting, mut absent) = (false, false);
            loop {
                let event = tokio::select! {
                    event = events.next() => event,
                    () = tokio::time::sleep(RELIST_REMINDER), if relisting => {
                        handle(Event::Interrupted);
                        continue;
                    }
                };
                let Some(event) = event else { return };
                match event {
                    Ok(watcher::Event::Init) => (listed, relisting) = (Listed::default(), synced),
                    Ok(watcher::Event::InitApply(raw)) => {
                        if synced {
                            handle(Event::Interrupted);
                        }
                        listed.hashes.insert(listed.hasher.hash_one((raw.namespace(), raw.name())));
                        handle(Event::Apply(&raw));
                    }
                    Ok(watcher::Event::InitDone) => {
                        handle(Event::Listed(&std::mem::take(&mut listed)));
                        (synced, relisting) = (true, false);
                        gate.open();
                    }
                    Ok(watcher::Event::Apply(raw)) => {
                        retry = Duration::ZERO;
                        handle(Event::Apply(&raw));
                    }
                    Ok(watcher::Event::Delete(raw)) => handle(Event::Delete(&raw)),
                    Err(error) => {
                        let (code, problem) = self.diagnose(&error);
                        retry = (retry * 2).clamp(Duration::from_millis(250), LONGEST_RETRY);
                        if code == Some(404) && self.optional {
                            handle(Event::Listed(&Listed::default()));
                            (synced, absent) = (false, true);
                            gate.open();
                            retry = ABSENT_RETRY;
                        } else {
                            handle(Event::Interrupted);
                            let unready = !(synced || absent) || code == Some(403);
                            if code != Some(410) && (!unready || gate.shut(problem.clone())) {
                                tracing::warn!("{problem}");
                            }
                        }
                        if matches!(code, Some(403 | 404)) {
                            // Only a complete list opens the gate again.
                            events = watcher(api.clone(), config.clone()).boxed();
                        }
                        tokio::time::sleep(retry).await;
                    }
                }
            }
        });
    }

    fn api(&self, client: &Client) -> Api<Raw> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &self.resource),
            None => Api::all_with(client.clone(), &self.resource),
        }
    }

    fn diagnose(&self, error: &watcher::Error) -> (Option<u16>, String) {
        use watcher::Error::*;
        let (code, cause) = match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
                (status_code(error), cause(error))
            }
            WatchError(status) => (Some(status.code), status.message.clone()),
            NoResourceVersion => (None, error.to_string()),
        };
        let ApiResource { group, plural, .. } = &self.resource;
        let problem = match code {
            Some(403) => format!(
                "RBAC forbids watching {plural}; add the rule {{apiGroups: [\"{group}\"], resources: [\"{plural}\"], \
                 verbs: [\"list\", \"watch\"]}} to this component's ClusterRole"
            ),
            Some(404) => format!("the cluster has no {plural}.{group}; install the CRDs in manifests/crds"),
            _ => format!("cannot watch {plural}: {cause}"),
        };
        (code, problem)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            namespace: Option<String>,
            name: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let object: Object = serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        let Names { namespace, name, resource_version } = object.metadata;
        Ok(Self { meta: ObjectMeta { namespace, name, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = kube::core::DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

#[cfg(test)]
mod tests;
