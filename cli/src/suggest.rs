//! `suggest`: VPAs for the workloads that have none, or `resources:` patches for those that are sized by hand.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use podfit_api::slim::{Owner, Pod, Role, is_workload_kind};
use podfit_api::vpa::Vpa;
use podfit_api::{Amount, ByResource, Resource, Resources, Selector};
use podfit_cluster::watch::Raw;
use podfit_sizing::size::Purpose;
use podfit_sizing::{Settings, Sizer};
use podfit_world::{Kind, NamespaceIndex};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::page::{Data, Page, notice};
use crate::selection::Reference;
use crate::snapshot::{Snapshot, applied};

/// Prints a VPA in mode Off for each workload that has none, for kubectl apply -f -
#[derive(clap::Args)]
pub struct Args {
    /// Workloads, such as deploy/web; all if none
    #[arg(value_name = "NAME")]
    names: Vec<Reference>,
    /// Only the workloads with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
    /// Print each workload's recommendation as a strategic merge patch instead
    #[arg(long)]
    resources: bool,
    /// A stream of YAML documents, or a JSON List
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Data,
}

/// A workload that is worth a VPA of its own.
struct Candidate<'a> {
    namespace: &'a str,
    key: &'a Owner,
    api_version: &'static str,
    space: &'a NamespaceIndex,
}

pub async fn run(args: &Args, connection: &Connection, page: &mut Page) -> anyhow::Result<()> {
    let mut templates = BTreeMap::new();
    let keep_template = |kind, raw: &Raw| {
        if let (Kind::Workload(kind), true) = (kind, args.resources) {
            templates.insert((raw.namespace().to_owned(), Owner::new(kind, raw.name())), template(kind, raw));
        }
    };
    let snapshot = Snapshot::take(connection, keep_template).await?;
    let candidates = candidates(args, &snapshot);
    if let Some(name) = args.names.iter().find(|name| !candidates.iter().any(|workload| name.names(workload.key))) {
        bail!("there is no workload {name} {} that a VPA could target", connection.scope());
    }
    let manifests: Vec<_> = if args.resources {
        snapshot.warn_of_gaps();
        let template = |it: &Candidate<'_>| templates.get(&(it.namespace.to_owned(), it.key.clone()))?.as_ref();
        candidates.iter().filter_map(|workload| patch(&snapshot, workload, template(workload)?)).collect()
    } else {
        let mut taken = BTreeSet::new();
        let uncovered = candidates.iter().filter(|workload| workload.vpas().is_empty());
        uncovered.map(|workload| new_vpa(workload, &mut taken)).collect()
    };
    if manifests.is_empty() {
        let lack = if args.resources { "has a recommendation" } else { "lacks a VPA" };
        notice(format_args!("No workload {} {lack}.", connection.scope()));
    }
    if args.output == Data::Json {
        return page.data(Data::Json, &json!({ "apiVersion": "v1", "kind": "List", "items": manifests }));
    }
    manifests.iter().try_for_each(|manifest| {
        page.line("---");
        page.data(Data::Yaml, manifest)
    })
}

/// The chosen workloads in order, without those that another controller makes anew for each revision or run.
fn candidates<'a>(args: &Args, snapshot: &'a Snapshot) -> Vec<Candidate<'a>> {
    let mut candidates = Vec::new();
    for (namespace, space) in snapshot.world.spaces() {
        for (key, workload) in space.workloads() {
            let is_named = args.names.iter().any(|name| name.names(key));
            let is_long_running = match (&*key.kind, &workload.meta.owner) {
                (_, Some(owner)) if is_workload_kind(&owner.kind) => false,
                ("Job", None) => is_named,
                ("Job" | "ReplicaSet", Some(_)) => false,
                _ => true,
            };
            let is_chosen = (is_named || args.names.is_empty())
                && args.selector.as_ref().is_none_or(|selector| selector.matches(&workload.meta.labels));
            if let Some(kind) =
                Kind::named(&key.kind).filter(|_| is_long_running && is_chosen && !workload.meta.deleting)
            {
                candidates.push(Candidate { namespace, key, api_version: kind.names().1, space });
            }
        }
    }
    candidates.sort_by_key(|workload| (workload.namespace, &workload.key.name, &workload.key.kind));
    candidates
}

impl Candidate<'_> {
    /// The VPAs that win its pods, then those that target it or its owner.
    fn vpas(&self) -> Vec<&Vpa> {
        let owner = self.space.workload(self.key).and_then(|workload| workload.meta.owner.as_ref());
        let by_pod = self.space.pods_of(self.key).into_iter().filter_map(|pod| self.space.vpa_for(pod));
        let by_target = [self.key].into_iter().chain(owner).flat_map(|target| self.space.vpas_targeting(target));
        by_pod.chain(by_target).map(|vpa| &**vpa).collect()
    }
}

/// It has the workload's name if that is free: applying it must not overwrite another VPA.
fn new_vpa<'a>(workload: &Candidate<'a>, taken: &mut BTreeSet<(&'a str, String)>) -> Value {
    let Candidate { namespace, key: Owner { kind, name }, api_version, space } = *workload;
    let stem = format!("{name:.220}-{}", kind.to_lowercase());
    let mut names = [name.to_string(), stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
    let exists = |name: &str| space.vpa(name).is_some() || space.unreadable_vpas().any(|(meta, _)| *meta.name == *name);
    let free = names.find(|name| !exists(name) && taken.insert((namespace, name.clone())));
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": { "name": free, "namespace": namespace },
        "spec": {
            "targetRef": { "apiVersion": api_version, "kind": kind, "name": name },
            "updatePolicy": { "updateMode": "Off" },
        },
    })
}

fn template_path(kind: &str) -> &'static [&'static str] {
    if kind == "CronJob" { &["spec", "jobTemplate", "spec", "template"] } else { &["spec", "template"] }
}

/// The pod that a workload's template makes, before anything is injected into it.
fn template(kind: &str, raw: &Raw) -> Option<Pod> {
    let workload: Value = raw.parse().ok()?;
    let mut pod = Pod::deserialize(template_path(kind).iter().fold(&workload, |value, field| &value[field])).ok()?;
    (pod.meta.namespace, pod.meta.owner) = (raw.namespace().into(), Some(Owner::new(kind, raw.name())));
    Some(pod)
}

/// What the webhook would give the template's containers, without any start-up boost.
fn patch(snapshot: &Snapshot, workload: &Candidate<'_>, template: &Pod) -> Option<Value> {
    let mut vpa = applied(workload.vpas().into_iter().find(|vpa| !vpa.recommendations().is_empty())?);
    for recommendation in &mut vpa.status.as_mut()?.recommendation.as_mut()?.container_recommendations {
        let memory = &mut recommendation.target.memory;
        *memory = memory.as_ref().and_then(|exact| Resource::Memory.readable(exact.amount()).parse().ok());
    }
    let size = Sizer::new(&snapshot.world, &vpa, &Settings::default(), snapshot.now).size(template, Purpose::Replace);
    let mut spec = BTreeMap::<_, Vec<_>>::new();
    for (index, container) in template.containers.iter().enumerate() {
        let mut resources = Resources::default();
        for resource in Resource::ALL.into_iter().filter(|resource| size.sized.contains(&(index, *resource))) {
            resources.take(resource, &size.resources[index]);
        }
        if vpa.policy(&container.name).requests_only() {
            resources.limits = ByResource::default();
        }
        resources.limits.memory = resources.limits.memory.map(|limit| whole_mebibytes(limit, &resources));
        let list = if container.role == Role::App { "containers" } else { "initContainers" };
        if resources != Resources::default() {
            spec.entry(list).or_default().push(json!({ "name": container.name, "resources": resources }));
        }
    }
    let Owner { kind, name } = workload.key;
    let nested =
        template_path(kind).iter().rev().fold(json!({ "spec": spec }), |inner, field| json!({ *field: inner }));
    let metadata = json!({ "name": name, "namespace": workload.namespace });
    (!spec.is_empty()).then(
        || json!({ "apiVersion": workload.api_version, "kind": kind, "metadata": metadata, "spec": nested["spec"] }),
    )
}

/// Rounds down, which passes no maximum, unless that would reach the request.
fn whole_mebibytes(limit: Amount, resources: &Resources) -> Amount {
    let mebibyte = Resource::Memory.amount(1 << 20).milli();
    let rounded = limit.scale(1, mebibyte).scale(mebibyte, 1);
    if rounded > resources.request(Resource::Memory) { rounded } else { limit }
}
