//! The one budget for evictions and for resizes that restart a container.
//!
//! It counts the pods that are available now: Ready, not leaving, and not about to restart. All of that is read from the
//! pods, so the budget is the same after a controller restarts. Stopping a pod that is not Ready costs nothing.

use std::collections::{HashMap, HashSet};

use podfit_api::slim::{Owner, Pdb, Phase, Pod, ResizeState};
use podfit_world::NamespaceIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disruption {
    Eviction,
    /// A resize that restarts a container.
    Restart,
}

/// Why a pod may not be disrupted now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{needed} of {wanted} replicas must stay Ready")]
    TooFewReady { needed: u32, wanted: u32 },
    #[error("PodDisruptionBudgets {0} and {1} both cover it; keep one")]
    TwoPdbs(Box<str>, Box<str>),
    #[error("PodDisruptionBudget {name} allows no disruption now: it wants {wanted} pods Ready")]
    Pdb { name: Box<str>, wanted: u32 },
    #[error(
        "PodDisruptionBudget {name} protects even pods that are not Ready while fewer than {wanted} are; \
         set its unhealthyPodEvictionPolicy to AlwaysAllow"
    )]
    PdbOfUnreadyPod { name: Box<str>, wanted: u32 },
}

/// The budgets of the workloads in one namespace, for one plan. Check a disruption, and then [spend](Self::spend) it.
pub struct Budget<'a> {
    namespace: &'a NamespaceIndex,
    tolerance: f64,
    is_disrupted: &'a dyn Fn(&Pod) -> bool,
    /// Counted when first needed, and then kept up to date with what is spent.
    groups: HashMap<&'a Owner, Group>,
    available_by_pdb: HashMap<&'a str, u32>,
    /// The names of the pods that this plan disrupts.
    spent: HashSet<Box<str>>,
}

/// The replicas that can do each other's work.
#[derive(Clone, Copy)]
struct Group {
    wanted: u32,
    available: u32,
}

impl<'a> Budget<'a> {
    /// `tolerance` is the share of a workload's replicas that may be unavailable. `is_disrupted` names the pods that have
    /// been disrupted although the namespace does not show it yet.
    pub fn new(namespace: &'a NamespaceIndex, tolerance: f64, is_disrupted: &'a dyn Fn(&Pod) -> bool) -> Self {
        Self {
            namespace,
            tolerance,
            is_disrupted,
            groups: HashMap::new(),
            available_by_pdb: HashMap::new(),
            spent: HashSet::new(),
        }
    }

    /// How many replicas the pod's workload wants.
    pub fn replicas(&mut self, pod: &Pod) -> u32 {
        self.group(pod).wanted
    }

    /// How many of them may be unavailable at once.
    pub fn tolerated(&mut self, pod: &Pod) -> u32 {
        ((f64::from(self.replicas(pod)) * self.tolerance) as u32).max(1)
    }

    /// Checks that enough replicas stay available without this pod.
    pub fn check_tolerance(&mut self, pod: &Pod) -> Result<(), Refusal> {
        let Group { wanted, available } = self.group(pod);
        let others = available.saturating_sub(self.is_available(pod).into());
        let needed = wanted.saturating_sub(self.tolerated(pod));
        if pod.ready_since().is_none() || others >= needed {
            return Ok(());
        }
        Err(Refusal::TooFewReady { needed, wanted })
    }

    /// The API server checks an eviction against PDBs too. But it does not check a resize, and a PDB's status is updated
    /// only some time after either.
    pub fn check_pdb(&mut self, pod: &Pod, disruption: Disruption) -> Result<(), Refusal> {
        // The API server evicts a Pending pod without a look at any PDB.
        if pod.phase == Phase::Pending {
            return Ok(());
        }
        let Some(pdb) = self.pdb_of(pod)? else { return Ok(()) };
        let (name, wanted) = (pdb.meta.name.clone(), pdb.status.desired_healthy);
        let allows_one = pdb.status.observed_generation >= pdb.meta.generation && pdb.status.disruptions_allowed > 0;
        if pod.ready_since().is_none() {
            if disruption == Disruption::Restart || pdb.frees_unready_pods() || allows_one {
                return Ok(());
            }
            return Err(Refusal::PdbOfUnreadyPod { name, wanted });
        }
        let others = self.available_under(pdb).saturating_sub(self.is_available(pod).into());
        if allows_one && others >= wanted { Ok(()) } else { Err(Refusal::Pdb { name, wanted }) }
    }

    /// Counts the pod as unavailable for the rest of this plan.
    pub fn spend(&mut self, pod: &Pod) {
        if self.is_available(pod) {
            if let Some(group) = self.workload_of(pod).and_then(|owner| self.groups.get_mut(owner)) {
                group.available = group.available.saturating_sub(1);
            }
            if let Ok(Some(pdb)) = self.pdb_of(pod)
                && let Some(available) = self.available_by_pdb.get_mut(&*pdb.meta.name)
            {
                *available = available.saturating_sub(1);
            }
        }
        self.spent.insert(pod.meta.name.clone());
    }

    /// The pod's controller. For a ReplicaSet it is the Deployment, whose ReplicaSets are all one workload.
    fn workload_of(&self, pod: &Pod) -> Option<&'a Owner> {
        let mut owners = self.namespace.owners(self.namespace.pod(&pod.meta.name)?);
        let controller = owners.next()?;
        if &*controller.kind == "ReplicaSet" { owners.next().or(Some(controller)) } else { Some(controller) }
    }

    fn group(&mut self, pod: &Pod) -> Group {
        let Some(owner) = self.workload_of(pod) else {
            return Group { wanted: 1, available: self.is_available(pod).into() };
        };
        if let Some(group) = self.groups.get(owner) {
            return *group;
        }
        let members = self.namespace.pods_of(owner);
        let count = |test: &dyn Fn(&Pod) -> bool| members.iter().filter(|pod| test(pod)).count() as u32;
        // If the controller does not say how many pods it wants, a pod that is leaving counts as one that it wants.
        let stated = self.namespace.workload(owner).and_then(|workload| workload.replicas);
        let wanted = stated.unwrap_or_else(|| count(&|pod| !pod.is_finished()));
        let group = Group { wanted, available: count(&|pod| self.is_available(pod)) };
        self.groups.insert(owner, group);
        group
    }

    fn is_available(&self, pod: &Pod) -> bool {
        let refused = pod.resize.as_ref().is_some_and(|resize| resize.state == ResizeState::Infeasible);
        let about_to_restart = !refused && pod.restarts_for(|index| pod.containers[index].spec);
        let disrupted = (self.is_disrupted)(pod) || self.spent.contains(&pod.meta.name);
        pod.is_live() && pod.ready_since().is_some() && !about_to_restart && !disrupted
    }

    /// The PDB that covers the pod, if one does. The API server evicts no pod that has two.
    fn pdb_of(&self, pod: &Pod) -> Result<Option<&'a Pdb>, Refusal> {
        let mut covering = self.namespace.pdbs().filter(|pdb| pdb.covers(&pod.meta.labels));
        match (covering.next(), covering.next()) {
            (Some(one), Some(other)) => Err(Refusal::TwoPdbs(one.meta.name.clone(), other.meta.name.clone())),
            (pdb, _) => Ok(pdb),
        }
    }

    fn available_under(&mut self, pdb: &'a Pdb) -> u32 {
        if let Some(available) = self.available_by_pdb.get(&*pdb.meta.name) {
            return *available;
        }
        let covered = self.namespace.pods().filter(|pod| pdb.covers(&pod.meta.labels));
        let available = covered.filter(|pod| self.is_available(pod)).count() as u32;
        self.available_by_pdb.insert(&pdb.meta.name, available);
        available
    }
}

#[cfg(test)]
mod tests {
    use podfit_world::{Kind, Object, World};
    use serde_json::{Value, json};

    use super::*;

    fn add(world: &mut World, kind: Kind, name: &str, mut json: Value) {
        json["metadata"]["namespace"] = "ns".into();
        json["metadata"]["name"] = name.into();
        world.apply(Object::parse(kind, &json.to_string()).unwrap());
    }

    /// A StatefulSet whose pods `0`, `1`, … are Ready or not.
    fn stateful_set(ready: &[bool]) -> World {
        let mut world = World::default();
        add(&mut world, Kind::Workload("StatefulSet"), "db", json!({ "spec": { "replicas": ready.len() } }));
        for (index, ready) in ready.iter().enumerate() {
            let owners = json!([{ "kind": "StatefulSet", "name": "db", "controller": true }]);
            let conditions = json!([{ "type": "Ready", "status": if *ready { "True" } else { "False" } }]);
            let status = json!({ "phase": "Running", "conditions": conditions });
            add(
                &mut world,
                Kind::Pod,
                &index.to_string(),
                json!({ "metadata": { "ownerReferences": owners }, "status": status }),
            );
        }
        world
    }

    #[test]
    fn half_of_a_workload_may_go_and_a_pod_that_is_not_ready_costs_nothing() {
        let world = stateful_set(&[true, true, true, false]);
        let namespace = world.space("ns");
        let mut budget = Budget::new(namespace, 0.5, &|_| false);
        let allowed = ["0", "1", "3"].map(|name| {
            let pod = namespace.pod(name).unwrap();
            budget.check_tolerance(pod).map(|()| budget.spend(pod))
        });
        assert_eq!(allowed, [Ok(()), Err(Refusal::TooFewReady { needed: 2, wanted: 4 }), Ok(())]);
    }

    #[test]
    fn a_crashing_pod_is_evicted_whenever_the_api_server_allows_it() {
        for (desired, allowed, evicted) in [(0, 1, true), (0, 0, false), (1, 0, true), (2, 0, false)] {
            let mut world = stateful_set(&[true, false]);
            let status = json!({ "currentHealthy": 1, "desiredHealthy": desired, "disruptionsAllowed": allowed });
            add(&mut world, Kind::Pdb, "db", json!({ "spec": { "selector": {} }, "status": status }));
            let namespace = world.space("ns");
            let verdict =
                Budget::new(namespace, 0.5, &|_| false).check_pdb(namespace.pod("1").unwrap(), Disruption::Eviction);
            assert_eq!(verdict.is_ok(), evicted, "{status}");
        }
    }
}
