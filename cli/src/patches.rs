//! Recommendations as strategic merge patches, for workloads whose resources are committed by hand.

use std::collections::BTreeMap;

use podfit_api::slim::{Owner, Pod, Role};
use podfit_api::{Amount, ByResource, Resource, Resources};
use podfit_cluster::watch::Raw;
use podfit_world::Kind;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::new_pod::{NewPod, applied_by_hand};
use crate::page::notice;
use crate::snapshot::Snapshot;
use crate::workloads::Candidate;

#[derive(clap::Args)]
#[group(id = "patches")]
pub struct Flags {
    /// Whether patches name their namespace. kustomize needs one exactly if the base has one [default: only with -n, -A or JSON]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    with_namespace: Option<bool>,
}

impl Flags {
    pub fn with_namespace(&self, connection: &Connection, is_json: bool) -> bool {
        self.with_namespace.unwrap_or(connection.has_explicit_namespace || is_json)
    }
}

/// The pod that each workload's template makes, before anything is injected into it. The world keeps only a part of it.
#[derive(Default)]
pub struct Templates(BTreeMap<(String, Owner), Pod>);

impl Templates {
    /// Keeps the object's template, if it has one.
    pub fn keep(&mut self, kind: Kind, raw: &Raw) {
        let (Kind::Workload(kind), Ok(workload)) = (kind, raw.parse::<Value>()) else { return };
        let template = template_path(kind).iter().fold(&workload, |value, field| &value[field]);
        if let Ok(mut pod) = Pod::deserialize(template) {
            let owner = Owner::new(kind, raw.name());
            pod.meta.namespace = raw.namespace().into();
            pod.meta.owner = Some(owner.clone());
            self.0.insert((raw.namespace().into(), owner), pod);
        }
    }

    /// A patch for each workload that has a recommendation. It warns of those that rest on thin history.
    pub fn patches(&self, snapshot: &Snapshot, workloads: &[Candidate<'_>], with_namespace: bool) -> Vec<Value> {
        let patch = |workload: &Candidate<'_>| {
            let template = self.0.get(&(workload.namespace.into(), workload.key.clone()))?;
            let Owner { kind, name } = workload.key;
            let spec = json!({ "spec": containers(snapshot, workload, template)? });
            let nested = template_path(kind).iter().rev().fold(spec, |inner, field| json!({ *field: inner }));
            let mut metadata = json!({ "name": name });
            if with_namespace {
                metadata["namespace"] = json!(workload.namespace);
            }
            Some(
                json!({ "apiVersion": workload.api_version, "kind": kind, "metadata": metadata, "spec": nested["spec"] }),
            )
        };
        workloads.iter().filter_map(patch).collect()
    }
}

fn template_path(kind: &str) -> &'static [&'static str] {
    if kind == "CronJob" { &["spec", "jobTemplate", "spec", "template"] } else { &["spec", "template"] }
}

/// What the webhook would give the template's containers, without any start-up boost.
fn containers(
    snapshot: &Snapshot,
    workload: &Candidate<'_>,
    template: &Pod,
) -> Option<BTreeMap<&'static str, Vec<Value>>> {
    let vpa = workload.vpas().into_iter().find(|vpa| !vpa.recommendations().is_empty())?;
    let mut vpa = applied_by_hand(snapshot, vpa);
    for recommendation in &mut vpa.status.as_mut()?.recommendation.as_mut()?.container_recommendations {
        let memory = &mut recommendation.target.memory;
        *memory = memory.as_ref().and_then(|exact| Resource::Memory.readable(exact.amount()).parse().ok());
    }
    let size = NewPod::like(template, snapshot, &vpa).size;
    let mut lists = BTreeMap::<_, Vec<_>>::new();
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
            lists.entry(list).or_default().push(json!({ "name": container.name, "resources": resources }));
        }
    }
    if lists.is_empty() {
        return None;
    }
    if snapshot.histories.is_thin(&vpa) {
        notice(format_args!(
            "warning: {} in namespace {} has thin history, which may not include its peaks, so its patch lowers no limit",
            workload.key, workload.namespace
        ));
    }
    Some(lists)
}

/// Rounds a limit down, so that it stays within any maximum. It is left as it is if it would then reach the request.
fn whole_mebibytes(limit: Amount, resources: &Resources) -> Amount {
    let mebibyte = Resource::Memory.amount(1 << 20).milli();
    let rounded = limit.scale(1, mebibyte).scale(mebibyte, 1);
    if rounded > resources.request(Resource::Memory) { rounded } else { limit }
}
