//! The workloads that `suggest` and `scan` are about, and a new VPA for one of them.

use std::collections::BTreeSet;

use anyhow::bail;
use podfit_api::Selector;
use podfit_api::slim::{Owner, is_workload_kind};
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_world::{Kind, NamespaceIndex, World};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::reference::Reference;

#[derive(clap::Args)]
pub struct Workloads {
    /// Workloads, such as deploy/web; all if none
    #[arg(value_name = "NAME")]
    names: Vec<Reference>,
    /// Only the workloads with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,
}

/// A workload that a VPA could target.
pub struct Candidate<'a> {
    pub namespace: &'a str,
    pub key: &'a Owner,
    pub api_version: &'static str,
    space: &'a NamespaceIndex,
}

impl Workloads {
    pub fn is_narrowed(&self) -> bool {
        !self.names.is_empty() || self.selector.is_some()
    }

    /// The chosen workloads, by namespace and name. Those that another controller creates for each revision or run are
    /// left out. A name that matches none is an error.
    pub fn candidates<'a>(&self, world: &'a World, connection: &Connection) -> anyhow::Result<Vec<Candidate<'a>>> {
        let mut candidates = Vec::new();
        for (namespace, space) in world.spaces() {
            for (key, workload) in space.workloads() {
                let is_named = self.names.iter().any(|name| name.names(key));
                let is_long_running = match (&*key.kind, &workload.meta.owner) {
                    (_, Some(owner)) if is_workload_kind(&owner.kind) => false,
                    ("Job", None) => is_named,
                    ("Job" | "ReplicaSet", Some(_)) => false,
                    _ => true,
                };
                let is_chosen = (is_named || self.names.is_empty())
                    && self.selector.as_ref().is_none_or(|selector| selector.matches(&workload.meta.labels));
                if is_long_running
                    && is_chosen
                    && !workload.meta.deleting
                    && let Some(kind) = Kind::named(&key.kind)
                {
                    candidates.push(Candidate { namespace, key, api_version: kind.names().1, space });
                }
            }
        }
        if let Some(name) = self.names.iter().find(|name| !candidates.iter().any(|workload| name.names(workload.key))) {
            bail!("there is no workload {name} {} that a VPA could target", connection.scope());
        }
        candidates.sort_by_key(|workload| (workload.namespace, &workload.key.name, &workload.key.kind));
        Ok(candidates)
    }
}

impl<'a> Candidate<'a> {
    /// The VPAs that win its pods, then those that target it or its owner.
    pub fn vpas(&self) -> Vec<&'a Vpa> {
        let owner = self.space.workload(self.key).and_then(|workload| workload.meta.owner.as_ref());
        let by_pod = self.space.pods_of(self.key).into_iter().filter_map(|pod| self.space.vpa_for(pod));
        let by_target = [self.key].into_iter().chain(owner).flat_map(|target| self.space.vpas_targeting(target));
        by_pod.chain(by_target).map(|vpa| &**vpa).collect()
    }
}

/// A VPA for each workload that has none. It gets the workload's name if that is free, so that applying it never
/// overwrites another VPA.
pub fn missing_vpas(workloads: &[Candidate<'_>], mode: UpdateMode) -> Vec<Value> {
    let mut taken = BTreeSet::new();
    let new_vpa = |workload: &Candidate<'_>| {
        let Candidate { namespace, key: Owner { kind, name }, api_version, space } = *workload;
        let stem = format!("{name:.220}-{}", kind.to_lowercase());
        let mut names =
            [name.to_string(), stem.clone()].into_iter().chain((2..).map(|number| format!("{stem}-{number}")));
        let exists =
            |name: &str| space.vpa(name).is_some() || space.unreadable_vpas().any(|(meta, _)| *meta.name == *name);
        let free = names.find(|name| !exists(name) && taken.insert((namespace.to_owned(), name.clone())));
        json!({
            "apiVersion": "autoscaling.k8s.io/v1",
            "kind": "VerticalPodAutoscaler",
            "metadata": { "name": free, "namespace": namespace },
            "spec": {
                "targetRef": { "apiVersion": api_version, "kind": kind, "name": name },
                "updatePolicy": { "updateMode": mode },
            },
        })
    };
    workloads.iter().filter(|workload| workload.vpas().is_empty()).map(new_vpa).collect()
}
