//! The cluster at one moment, read with a fixed number of lists.
//!
//! Only VPAs, pods and their controllers are required. Without the right to read anything else a command still answers,
//! and says what it could not take into account.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use podfit_api::duration::readable;
use podfit_api::slim::{Owner, Pod};
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_api::{Amount, Resource};
use podfit_cluster::usage::{self, PodUsage};
use podfit_cluster::watch::{Raw, Source};
use podfit_cluster::{Cache, kubernetes_minor, lease_age, scale};
use podfit_sizing::plan::{Facts, Fleet, Ledger, Plan, Sample};
use podfit_sizing::size::Cap;
use podfit_sizing::{Settings, UpdateSettings, plan};
use podfit_world::{Kind, Object, World};

use crate::connection::{Connection, Failure};
use crate::page::notice;

/// The webhook's Lease, and how long the updater trusts it, under the default flags.
const WEBHOOK_LEASE: &str = "vpa-admission-controller";
const WEBHOOK_LEASE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Snapshot {
    pub world: World,
    pub now: Timestamp,
    pub kubernetes_minor: u32,
    /// By namespace, then by pod.
    pub usage: Result<HashMap<String, HashMap<String, PodUsage>>, Failure>,
    /// The freshest Lease of the webhook's name in any namespace.
    pub webhook_lease: Result<Option<Lease>, Failure>,
    /// The lists that failed and were done without.
    pub gaps: Vec<Failure>,
}

impl Snapshot {
    /// `inspect` sees each object's JSON, for what the world does not keep.
    pub async fn take(connection: &Connection, inspect: impl FnMut(Kind, &Raw)) -> Result<Self, Failure> {
        let minor = kubernetes_minor(&connection.client).await;
        let kubernetes_minor = minor.map_err(|error| connection.failure("the server's version", &error))?;
        let (world, inspect) = (RefCell::new(World::default()), RefCell::new(inspect));
        let namespace = connection.namespace.as_deref();
        let list = async |kind: Kind| {
            let keep = |raw: &Raw| {
                inspect.borrow_mut()(kind, raw);
                apply(&mut world.borrow_mut(), kind, raw);
            };
            connection.list(&Cache::source(kind, namespace), keep).await.map_err(|failure| (kind, failure))
        };
        list(Kind::Vpa).await.map_err(|(_, failure)| failure)?;
        let others = join_all(Kind::all().filter(|kind| !matches!(kind, Kind::Vpa | Kind::Namespace)).map(&list));
        let (others, usage, webhook_lease) = tokio::join!(others, usage(connection), lease(connection, WEBHOOK_LEASE));
        let mut gaps = Vec::new();
        for (kind, failure) in others.into_iter().filter_map(Result::err) {
            if matches!(kind, Kind::Pod | Kind::Workload(_)) {
                return Err(failure);
            }
            gaps.push(failure);
        }
        let mut snapshot =
            Self { world: world.into_inner(), now: Timestamp::now(), kubernetes_minor, usage, webhook_lease, gaps };
        snapshot.read_scales(connection).await;
        Ok(snapshot)
    }

    /// Takes one, and tells the user what it lacks.
    pub async fn take_with_warnings(connection: &Connection) -> Result<Self, Failure> {
        let snapshot = Self::take(connection, |_, _| {}).await?;
        if snapshot.world.vpas().next().is_some() {
            snapshot.warn_of_gaps();
            snapshot
                .usage
                .as_ref()
                .err()
                .inspect(|failure| notice(format_args!("warning: no usage is shown: {failure}")));
        }
        for (meta, cause) in snapshot.world.spaces().flat_map(|(_, space)| space.unreadable_vpas()) {
            notice(format_args!("warning: the VPA {}/{} cannot be read: {cause}", meta.namespace, meta.name));
        }
        Ok(snapshot)
    }

    pub fn warn_of_gaps(&self) {
        self.gaps
            .iter()
            .for_each(|failure| notice(format_args!("warning: {failure}, so they are not taken into account")));
    }

    /// A custom target's `/scale` takes a call of its own, which is spared where ReplicaSets show which pods are its.
    async fn read_scales(&mut self, connection: &Connection) {
        let needs_scale = |vpa: &Vpa| {
            let pods = self.world.space(vpa.ns()).pods_of(&Owner::from(&vpa.spec.target_ref));
            pods.first().and_then(|pod| pod.meta.owner.as_ref()).is_none_or(|owner| &*owner.kind != "ReplicaSet")
        };
        let custom = self.world.vpas().filter(|vpa| !vpa.spec.target_ref.is_built_in() && needs_scale(vpa));
        let finder = &scale::Finder::default();
        let reads = custom.map(|vpa| async move {
            (vpa.clone(), finder.read(&connection.client, vpa.ns(), &vpa.spec.target_ref).await)
        });
        for (vpa, scale) in futures::stream::iter(reads).buffer_unordered(8).collect::<Vec<_>>().await {
            self.world.set_scale(
                vpa.ns(),
                &Owner::from(&vpa.spec.target_ref),
                scale.map_err(|error| error.to_string()),
            );
        }
    }

    /// Adds the objects of a kind that most commands do without.
    pub async fn add(&mut self, connection: &Connection, kind: Kind) -> Result<(), Failure> {
        let source = Cache::source(kind, connection.namespace.as_deref());
        connection.list(&source, |raw| apply(&mut self.world, kind, raw)).await
    }

    /// Adds the pods of other namespaces, which bear on a plan only by the room that they take up on nodes.
    pub async fn add_neighbours(&mut self, connection: &Connection) {
        let Some(namespace) = &connection.namespace else { return };
        let source =
            Source { fields: Some(format!("metadata.namespace!={namespace}")), ..Cache::source(Kind::Pod, None) };
        if let Err(failure) = connection.list(&source, |raw| apply(&mut self.world, Kind::Pod, raw)).await {
            notice(format_args!("warning: {failure}, so nodes may seem emptier than they are"));
        }
    }

    /// What a container uses now.
    pub fn used(&self, pod: &Pod, container: &str, resource: Resource) -> Option<Amount> {
        let reading = self.usage.as_ref().ok()?.get(&*pod.meta.namespace)?.get(&*pod.meta.name)?;
        reading.containers.iter().find(|usage| usage.name == container)?.usage[resource]
    }

    /// The VPA's live pods that no other VPA wins, by name.
    pub fn pods(&self, vpa: &Vpa) -> Vec<&Pod> {
        let space = self.world.space(vpa.ns());
        let wins = |pod: &Pod| space.vpa_for(pod).is_some_and(|winner| winner.name() == vpa.name());
        let pods = space.pods_of(&Owner::from(&vpa.spec.target_ref)).into_iter().map(|pod| &**pod);
        let mut pods: Vec<_> = pods.filter(|pod| pod.is_live() && wins(pod)).collect();
        pods.sort_by_key(|&pod| &pod.meta.name);
        pods
    }

    /// Why the updater would not count on the webhook. A Lease that this user may not read is taken to be fresh.
    pub fn webhook_fault(&self) -> Option<String> {
        let Some(lease) = self.webhook_lease.as_ref().ok()? else {
            return Some(format!("the webhook's Lease {WEBHOOK_LEASE} does not exist"));
        };
        let (namespace, age) = (lease.namespace().unwrap_or_default(), lease_age(lease, self.now));
        (age > WEBHOOK_LEASE_TIMEOUT)
            .then(|| format!("the webhook's Lease {namespace}/{WEBHOOK_LEASE} was last renewed {} ago", readable(age)))
    }

    /// What an updater with these settings would do now, if no other VPA had used up its rate limit.
    pub fn plan(&self, vpa: &Vpa, settings: &Settings, update: &UpdateSettings) -> Plan {
        let readings = self.usage.as_ref().ok().and_then(|usage| usage.get(vpa.ns()));
        let sample = |pod: &Pod| {
            let reading = readings?.get(&*pod.meta.name)?;
            let memory = reading.containers.iter().filter_map(|used| Some((used.name.clone(), used.usage.memory?)));
            Some((
                reading.metadata.name.clone(),
                Sample { at: reading.timestamp, memory_by_container: memory.collect() },
            ))
        };
        let facts = Facts {
            now: self.now,
            fleet: &Fleet::default(),
            usage: &self.pods(vpa).into_iter().filter_map(sample).collect(),
            webhook_fault: None,
            kubernetes_minor: self.kubernetes_minor,
        };
        let fault = self.webhook_fault();
        plan(&self.world, vpa, Ledger::read(vpa), settings, update, Facts { webhook_fault: fault.as_deref(), ..facts })
    }
}

/// The VPA as it would be if new pods got its recommendation, whatever its mode and observation period.
pub fn applied(vpa: &Vpa) -> Vpa {
    let mut vpa = vpa.clone();
    vpa.spec.update_policy.get_or_insert_default().update_mode = Some(UpdateMode::Initial);
    vpa.annotations_mut().entry("podfit.io/observe-for".into()).and_modify(|period| *period = "0s".into());
    vpa
}

/// Whether the updater reports that the room on nodes bears on this VPA's sizes.
pub fn is_capped_by_nodes(vpa: &Vpa) -> bool {
    vpa.holds(condition::CAPPED).is_some_and(|capped| capped.reason == format!("{:?}", Cap::NodeSize))
}

fn apply(world: &mut World, kind: Kind, raw: &Raw) {
    match Object::parse(kind, raw.json()) {
        Ok(object) => drop(world.apply(object)),
        Err(cause) => notice(format_args!("warning: {} {} cannot be read: {cause}", kind.names().0, raw.name())),
    }
}

async fn usage(connection: &Connection) -> Result<HashMap<String, HashMap<String, PodUsage>>, Failure> {
    let readings = usage::list(&connection.client, connection.namespace.as_deref(), None).await;
    let readings = readings.map_err(|error| match connection.failure("pods.metrics.k8s.io", &error) {
        Failure { code: Some(404), .. } => {
            Failure { code: Some(404), message: "the cluster has no metrics.k8s.io".into() }
        }
        failure => failure,
    })?;
    let mut by_namespace = HashMap::<_, HashMap<_, _>>::new();
    for reading in readings {
        by_namespace
            .entry(reading.metadata.namespace.clone())
            .or_default()
            .insert(reading.metadata.name.clone(), reading);
    }
    Ok(by_namespace)
}

/// The most lately renewed Lease of this name, wherever podfit is installed.
pub async fn lease(connection: &Connection, name: &str) -> Result<Option<Lease>, Failure> {
    let source = Source { fields: Some(format!("metadata.name={name}")), ..Source::of::<Lease>(None) };
    let now = Timestamp::now();
    Ok(connection.all::<Lease>(source).await?.into_iter().min_by_key(|lease| lease_age(lease, now)))
}
