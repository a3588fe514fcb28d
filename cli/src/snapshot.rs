//! The cluster at one moment, read with a fixed number of list calls.
//!
//! Only VPAs, pods and their controllers are required. Without the right to read anything else a command still answers,
//! and says what it could not take into account.

use std::cell::RefCell;
use std::collections::HashMap;

use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use podfit_api::slim::{Owner, Pod};
use podfit_api::vpa::{Vpa, condition};
use podfit_api::{Amount, Resource};
use podfit_cluster::usage::{self, PodUsage};
use podfit_cluster::watch::{Raw, Source};
use podfit_cluster::{Cache, kubernetes_minor, lease_age, scale, webhook_lease};
use podfit_sizing::plan;
use podfit_sizing::plan::{Facts, Plan, Sample, SharedState, Step, VpaState};
use podfit_sizing::size::Cap;
use podfit_world::{Kind, Object, World};

use crate::connection::{Connection, Failure};
use crate::histories::Histories;
use crate::page::notice;
use crate::updater::{self, Updaters};

pub struct Snapshot {
    pub world: World,
    pub now: Timestamp,
    pub kubernetes_minor: u32,
    /// By namespace, then by pod.
    pub usage: Result<HashMap<String, HashMap<String, PodUsage>>, Failure>,
    /// Empty until [`Snapshot::add_histories`] is called.
    pub histories: Histories,
    pub updaters: Updaters,
    /// For each name that an updater expects the webhook's Lease to have, the freshest Lease of that name.
    webhook_leases: HashMap<String, Result<Option<Lease>, Failure>>,
    /// The lists that failed, and that the snapshot does without.
    pub gaps: Vec<Failure>,
}

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Whether to go on if VPAs cannot be listed, as in a cluster without the CRD.
    pub vpas_are_optional: bool,
    /// Flags that take the place of the updater's own.
    pub updater_flags: &'a [String],
}

impl Snapshot {
    /// `inspect` sees each object's JSON, so that a command can keep more of it than the world does.
    pub async fn take(
        connection: &Connection,
        options: Options<'_>,
        inspect: impl FnMut(Kind, &Raw),
    ) -> anyhow::Result<Self> {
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
        let mut gaps = Vec::new();
        match list(Kind::Vpa).await {
            Ok(()) => {}
            Err((_, failure)) if !options.vpas_are_optional => return Err(failure.into()),
            Err((_, Failure { code: Some(404), .. })) => {}
            Err((_, failure)) => gaps.push(failure),
        }
        let others = join_all(Kind::all().filter(|kind| !matches!(kind, Kind::Vpa | Kind::Namespace)).map(&list));
        let (others, usage) = tokio::join!(others, usage(connection));
        for (kind, failure) in others.into_iter().filter_map(Result::err) {
            if matches!(kind, Kind::Pod | Kind::Workload(_)) {
                return Err(failure.into());
            }
            gaps.push(failure);
        }
        let world = world.into_inner();
        let updaters = Updaters::learn(connection, &world, options.updater_flags).await?;
        let mut webhook_leases = HashMap::new();
        for name in updaters.all_flags().map(|flags| &flags.lease_name) {
            if !webhook_leases.contains_key(name) {
                webhook_leases.insert(name.clone(), lease(connection, name).await);
            }
        }
        let (now, histories) = (Timestamp::now(), Histories::default());
        let mut snapshot = Self { world, now, kubernetes_minor, usage, histories, updaters, webhook_leases, gaps };
        snapshot.read_scales(connection).await;
        Ok(snapshot)
    }

    /// Takes a snapshot with histories, and tells the user what is missing from it.
    pub async fn take_with_warnings(connection: &Connection, options: Options<'_>) -> anyhow::Result<Self> {
        let mut snapshot = Self::take(connection, options, |_, _| {}).await?;
        if snapshot.world.vpas().next().is_some() {
            snapshot.warn_of_gaps();
            if let Err(failure) = &snapshot.usage {
                notice(format_args!("warning: no usage is shown: {failure}"));
            }
            snapshot.add_histories(connection).await;
        }
        for (meta, cause) in snapshot.world.spaces().flat_map(|(_, space)| space.unreadable_vpas()) {
            notice(format_args!("warning: the VPA {}/{} cannot be read: {cause}", meta.namespace, meta.name));
        }
        Ok(snapshot)
    }

    pub fn warn_of_gaps(&self) {
        for failure in &self.gaps {
            notice(format_args!("warning: {failure}, so they are not taken into account"));
        }
        for message in &self.updaters.unreadable {
            notice(format_args!("warning: {message}"));
        }
    }

    pub async fn add_histories(&mut self, connection: &Connection) {
        match Histories::list(connection, &self.world).await {
            Ok(histories) => self.histories = histories,
            Err(failure) => notice(format_args!("warning: no history is shown: {failure}")),
        }
    }

    /// Reading a custom target's `/scale` takes one call for each. That is skipped if its ReplicaSets identify its pods.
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

    /// Adds the objects of a kind that most commands do not need.
    pub async fn add(&mut self, connection: &Connection, kind: Kind) -> Result<(), Failure> {
        let source = Cache::source(kind, connection.namespace.as_deref());
        connection.list(&source, |raw| apply(&mut self.world, kind, raw)).await
    }

    /// Whether the plan for a VPA depends on where its pods could be scheduled.
    pub fn needs_scheduling_data(&self, vpa: &Vpa) -> bool {
        let is_capped = vpa.holds(condition::CAPPED).is_some_and(|capped| capped.reason == Cap::NodeSize.as_str());
        is_capped || self.plan(vpa).steps.iter().any(|(_, step)| *step != Step::Settled)
    }

    /// Adds what else the scheduler looks at: the pods of other namespaces, namespaces' labels, and volumes.
    pub async fn add_scheduling_data(&mut self, connection: &Connection) {
        let mut failures = Vec::new();
        if let Some(namespace) = &connection.namespace {
            let others =
                Source { fields: Some(format!("metadata.namespace!={namespace}")), ..Cache::source(Kind::Pod, None) };
            failures.extend(connection.list(&others, |raw| apply(&mut self.world, Kind::Pod, raw)).await.err());
        }
        for kind in Kind::storage().chain([Kind::Namespace]) {
            failures.extend(self.add(connection, kind).await.err());
        }
        if let Some(failure) = failures.first() {
            notice(format_args!("warning: {failure}, so the updater may judge the room on nodes differently"));
        }
    }

    /// What a container uses now.
    pub fn used(&self, pod: &Pod, container: &str, resource: Resource) -> Option<Amount> {
        let reading = self.usage.as_ref().ok()?.get(&*pod.meta.namespace)?.get(&*pod.meta.name)?;
        reading.containers.iter().find(|usage| usage.name == container)?.usage[resource]
    }

    /// The VPA's live pods that no other VPA wins, by name.
    pub fn pods(&self, vpa: &Vpa) -> Vec<&Pod> {
        let won = self.world.space(vpa.ns()).pods_won_by(vpa);
        let mut pods: Vec<_> = won.into_iter().map(|pod| &**pod).filter(|pod| pod.is_live()).collect();
        pods.sort_by_key(|&pod| &pod.meta.name);
        pods
    }

    /// Why an updater with these flags would not rely on the webhook, if it would not. The error is why the Lease cannot
    /// be read.
    pub fn webhook_fault(&self, flags: &updater::Flags) -> Result<Option<String>, &Failure> {
        let lease = self.webhook_leases[&flags.lease_name].as_ref()?.as_ref();
        let namespace = lease.and_then(Lease::namespace).map(|namespace| namespace + "/").unwrap_or_default();
        Ok(webhook_lease::fault(&(namespace + &flags.lease_name), lease, flags.lease_timeout(), self.now))
    }

    /// What the VPA's updater would do now, if no other VPA had used up its rate limit.
    pub fn plan(&self, vpa: &Vpa) -> Plan {
        let flags = self.updaters.flags_for(vpa);
        let readings = self.usage.as_ref().ok().and_then(|usage| usage.get(vpa.ns()));
        let sample = |pod: &Pod| {
            let reading = readings?.get(&*pod.meta.name)?;
            let memory = reading.containers.iter().filter_map(|used| Some((used.name.clone(), used.usage.memory?)));
            Some((
                reading.metadata.name.clone(),
                Sample { at: reading.timestamp, memory_by_container: memory.collect() },
            ))
        };
        // A Lease that this user may not read is assumed to be fresh.
        let fault = if flags.use_admission_controller_status { self.webhook_fault(flags).ok().flatten() } else { None };
        let facts = Facts {
            now: self.now,
            fleet: &SharedState::default(),
            usage: &self.pods(vpa).into_iter().filter_map(sample).collect(),
            webhook_fault: fault.as_deref(),
            kubernetes_minor: self.kubernetes_minor,
        };
        plan(&self.world, vpa, VpaState::read(vpa), &flags.sizing, &flags.update, facts)
    }
}

fn apply(world: &mut World, kind: Kind, raw: &Raw) {
    match Object::parse_detailed(kind, raw.json()) {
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

/// The most recently renewed Lease of this name, wherever podfit is installed.
pub async fn lease(connection: &Connection, name: &str) -> Result<Option<Lease>, Failure> {
    let source = Source { fields: Some(format!("metadata.name={name}")), ..Source::of::<Lease>(None) };
    let now = Timestamp::now();
    Ok(connection.all::<Lease>(source).await?.into_iter().min_by_key(|lease| lease_age(lease, now)))
}
