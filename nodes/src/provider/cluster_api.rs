//! Cluster API: each MachineDeployment, MachinePool and free MachineSet with size annotations is a group.

mod discovery;
mod inventory;
mod object;
mod shape;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;
use kube::{Client, Config};
use podfit_cluster::client::{self, Limits};
use podfit_cluster::watch::{Need, Source, Watch};
use podfit_cluster::{Runtime, is_object_name, status_code};
use podfit_node_groups::{Group, InstanceState, Removal};
use serde_json::{Value, json};

pub use self::discovery::Discovery;
use self::inventory::{Inventory, MARK};
use self::object::{Kind, Reference};
use super::Provider;
use crate::flags::Flags;
use crate::objects::{TRIES, annotate, call, explain, get, update};

/// How long an infrastructure template's status is used before it is read again.
const TEMPLATE_LASTS: Duration = Duration::from_secs(60);
/// How long a write waits for the watch to show it, so that the next pass does not order the same nodes again.
const WATCH_LAG: Duration = Duration::from_secs(10);

pub struct ClusterApi {
    client: Client,
    /// Such as `cluster.x-k8s.io`. It is also the prefix of the annotations.
    api_group: String,
    version: String,
    filters: Vec<Discovery>,
    inventory: Arc<Mutex<Inventory>>,
    watches: Vec<(Need, Watch)>,
    /// By namespace and reference.
    templates: RefCell<HashMap<(String, Reference), (Instant, Value)>>,
}

impl ClusterApi {
    pub async fn start(flags: &Flags, runtime: &Runtime) -> Result<Self> {
        let client = management_client(flags, runtime).await.context("cannot use --cloud-config")?;
        let api_group = std::env::var("CAPI_GROUP").unwrap_or("cluster.x-k8s.io".into());
        let version = match std::env::var("CAPI_VERSION") {
            Ok(version) => version,
            Err(_) => {
                preferred_version(&client, &api_group).await.context("the management cluster has no Cluster API")?
            }
        };
        let filters = flags.node_group_auto_discovery.clone();
        let inventory = Arc::new(Mutex::new(Inventory::new(&api_group)));
        let mut provider =
            Self { client, api_group, version, filters, inventory, watches: Vec::new(), templates: RefCell::default() };
        let management =
            Runtime { client: provider.client.clone(), urgent: provider.client.clone(), ..runtime.clone() };
        for kind in Kind::ALL {
            // Upstream's role may not read Clusters, which only say whether everything is paused.
            let need = if kind == Kind::Cluster { Need::Optional } else { Need::Required };
            let inventory = provider.inventory.clone();
            let source = provider.source(kind, Discovery::only_namespace(&provider.filters));
            let take_in = move |event: podfit_cluster::watch::Event<'_>| lock(&inventory).take_in(kind, event);
            provider.watches.push((need, source.start(&management, need, take_in)));
        }
        Ok(provider)
    }

    fn source(&self, kind: Kind, namespace: Option<&str>) -> Source {
        let api_version = format!("{}/{}", self.api_group, self.version);
        let optional = !matches!(kind, Kind::Machine | Kind::MachineSet);
        Source { optional, ..Source::new((kind.name(), &api_version, &kind.plural()), namespace) }
    }

    fn path(&self, kind: Kind, namespace: &str, name: &str) -> String {
        format!("/apis/{}/{}/namespaces/{namespace}/{}/{name}", self.api_group, self.version, kind.plural())
    }

    /// The status of an infrastructure template. If it cannot be read, the last one that could be is used.
    async fn template_status(&self, namespace: &str, reference: &Reference) -> Value {
        let key = (namespace.to_owned(), reference.clone());
        let known = self.templates.borrow().get(&key).cloned();
        if let Some((_, status)) = known.as_ref().filter(|(at, _)| at.elapsed() < TEMPLATE_LASTS) {
            return status.clone();
        }
        let read = async {
            let api_version = match (&reference.api_version, &reference.api_group) {
                (Some(api_version), _) => api_version.clone(),
                (None, group) => format!("{group}/{}", preferred_version(&self.client, group).await.ok()?),
            };
            let (plural, name) = (format!("{}s", reference.kind.to_lowercase()), &reference.name);
            api_version.split('/').chain([&*plural, name]).all(is_object_name).then_some(())?;
            get(&self.client, &format!("/apis/{api_version}/namespaces/{namespace}/{plural}/{name}")).await.ok()?
        };
        let status = read.await.map(|mut template| template["status"].take());
        let status = status.or(known.map(|(_, status)| status)).unwrap_or_default();
        self.templates.borrow_mut().insert(key, (Instant::now(), status.clone()));
        status
    }

    /// The group as it is at this moment, with the resource version that a write must still find.
    async fn read_afresh(&self, id: &str) -> Result<(Group, String)> {
        let (kind, namespace, name) = parse_id(id)?;
        let mut inventory = Inventory::new(&self.api_group);
        // The group's own object is read first, so any change to it after that fails the write.
        let others = [Kind::MachineSet, Kind::Machine, Kind::Cluster].into_iter().filter(|other| *other != kind);
        for kind in [kind].into_iter().chain(others) {
            match self.source(kind, Some(namespace)).list(&self.client, |raw| inventory.add(kind, raw)).await {
                Err(error) if kind == Kind::Cluster && status_code(&error) == Some(403) => {}
                listed => listed.map_err(explain)?,
            }
        }
        inventory.group(kind, namespace, name).context("the group has gone")
    }

    /// Returns false if the group has changed since it had this resource version.
    async fn write_target(&self, id: &str, version: &str, target: u32) -> kube::Result<bool> {
        let Ok((kind, namespace, name)) = parse_id(id) else { return Ok(false) };
        let patch = json!({ "metadata": { "resourceVersion": version }, "spec": { "replicas": target } });
        match call(&self.client, "PATCH", &format!("{}/scale", self.path(kind, namespace, name)), &patch).await {
            Err(error) if status_code(&error) == Some(409) => return Ok(false),
            written => drop(written?),
        }
        let deadline = Instant::now() + WATCH_LAG;
        while lock(&self.inventory).replicas(kind, namespace, name) != Some(target) && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(true)
    }

    async fn mark(&self, group: &str, machine: &str, value: Option<&str>) -> Result<()> {
        let (path, key) =
            (self.path(Kind::Machine, parse_id(group)?.1, machine), format!("{}/delete-machine", self.api_group));
        update(&self.client, &path, |machine| annotate(machine, &key, value)).await.map(drop).map_err(explain)
    }

    /// One try. Returns false if the group changed meanwhile. The Machines then stay marked.
    async fn try_remove(&self, id: &str, removals: &[Removal]) -> Result<bool> {
        let (group, version) = self.read_afresh(id).await?;
        let live = || group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting);
        let (leaving, staying): (Vec<_>, Vec<_>) =
            live().partition(|it| removals.iter().any(|one| one.instance == it.id));
        if leaving.is_empty() {
            return Ok(true);
        }
        if let Some(why) = group.fault.as_ref().or(group.cannot_shrink.as_ref()) {
            anyhow::bail!("{why}");
        }
        // With more Machines than replicas, the set is about to delete one by itself. With fewer, it would delete none.
        ensure!(live().count() == group.target as usize, "the group does not have as many Machines as replicas yet");
        ensure!(staying.len() >= group.min as usize, "the group is at its minimum");
        for machine in staying.iter().filter(|machine| machine.marked) {
            self.mark(id, &machine.id, None).await?;
        }
        for machine in &leaving {
            self.mark(id, &machine.id, Some(MARK)).await?;
        }
        self.write_target(id, &version, staying.len() as u32).await.map_err(explain)
    }
}

impl Provider for ClusterApi {
    async fn groups(&self) -> Result<Vec<Group>> {
        for (_, watch) in self.watches.iter().filter(|(need, _)| *need == Need::Required) {
            watch.tried().await;
            watch.check()?;
        }
        let found = lock(&self.inventory).groups(&self.filters);
        let mut groups = Vec::new();
        for (mut group, object) in found {
            let status =
                self.template_status(&object.metadata.namespace, &object.spec.template.spec.infrastructure_ref).await;
            match shape::declared(&object, &status) {
                Ok(shape) => group.declared = shape,
                Err(cause) => group.cannot_grow = group.cannot_grow.or(Some(cause)),
            }
            groups.push(group);
        }
        self.templates.borrow_mut().retain(|_, (at, _)| at.elapsed() < 2 * TEMPLATE_LASTS);
        Ok(groups)
    }

    async fn resize(&self, id: &str, from: u32, to: u32) -> Result<bool> {
        let (kind, namespace, name) = parse_id(id)?;
        for _ in 0..TRIES {
            let (target, version) = if to < from {
                let (group, version) = self.read_afresh(id).await?;
                let machines = group.instances.iter().filter(|instance| instance.state != InstanceState::Deleting);
                if machines.count() > to as usize || group.cannot_shrink.is_some() {
                    return Ok(false);
                }
                (group.target.into(), version)
            } else {
                let scale =
                    get(&self.client, &format!("{}/scale", self.path(kind, namespace, name))).await.map_err(explain)?;
                let scale = scale.context("the group has gone")?;
                let version = scale["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned();
                (scale["spec"]["replicas"].as_u64().unwrap_or(0), version)
            };
            if target != u64::from(from) {
                break;
            }
            if self.write_target(id, &version, to).await.map_err(explain)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// After an error the marks stay, since a write that got no answer may still take effect. The drain takes them off when
    /// it gives the node back.
    async fn remove(&self, id: &str, removals: &[Removal]) -> Result<()> {
        for _ in 0..TRIES {
            if self.try_remove(id, removals).await? {
                return Ok(());
            }
        }
        anyhow::bail!("another controller keeps changing the group")
    }

    async fn unmark(&self, group: &str, instance: &str) -> Result<()> {
        self.mark(group, instance, None).await
    }
}

fn lock(inventory: &Mutex<Inventory>) -> MutexGuard<'_, Inventory> {
    inventory.lock().unwrap_or_else(PoisonError::into_inner)
}

fn parse_id(id: &str) -> Result<(Kind, &str, &str)> {
    let mut parts = id.split('/');
    let kind = parts.next().and_then(|name| Kind::ALL.into_iter().find(|kind| kind.name() == name));
    let parsed = kind.zip(parts.next()).zip(parts.next()).map(|((kind, namespace), name)| (kind, namespace, name));
    parsed.with_context(|| format!("{id} is not a group of Cluster API"))
}

async fn management_client(flags: &Flags, runtime: &Runtime) -> Result<Client> {
    let config = match flags.cloud_config.as_ref() {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &Default::default()).await?,
        None if flags.clusterapi_cloud_config_authoritative => Config::incluster()?,
        None => return Ok(runtime.urgent.clone()),
    };
    client::new(config, Limits::DEFAULT).map_err(explain)
}

async fn preferred_version(client: &Client, api_group: &str) -> Result<String> {
    ensure!(is_object_name(api_group), "{api_group:?} is not an API group");
    let found = get(client, &format!("/apis/{api_group}")).await.map_err(explain)?.unwrap_or_default();
    found["preferredVersion"]["version"].as_str().map(Into::into).with_context(|| format!("{api_group} is not served"))
}
