//! The one budget for evictions and for resizes that restart a container.
//!
//! It counts the pods that are available now: Ready, not leaving, and not about to restart. All of that is read off the pods,
//! so the budget is the same after the updater restarts. A pod that is not Ready serves nothing, and costs nothing.

use std::collections::{HashMap, HashSet};

use podfit_api::slim::{Owner, Pdb, Pod, ResizeState};

use super::in_place::restarts;
use super::{Cause, Fleet, Hold, Planner, Reason};
use crate::{Sizer, UpdateSettings};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Disruption {
    Eviction,
    Restart,
}

pub(super) struct Budget<'a> {
    sizer: &'a Sizer<'a>,
    update: &'a UpdateSettings,
    fleet: &'a Fleet,
    /// Counted when first asked for, and then kept in step with the plan.
    groups: HashMap<Option<&'a Owner>, Group>,
    available_by_pdb: HashMap<&'a str, u32>,
    /// The names of the pods that this plan disrupts.
    charged: HashSet<Box<str>>,
}

/// The replicas that stand in for each other.
#[derive(Clone, Copy)]
pub(super) struct Group {
    wanted: u32,
    available: u32,
}

impl<'a> Budget<'a> {
    pub fn new(sizer: &'a Sizer<'a>, update: &'a UpdateSettings, fleet: &'a Fleet) -> Self {
        Self { sizer, update, fleet, groups: HashMap::new(), available_by_pdb: HashMap::new(), charged: HashSet::new() }
    }

    /// A pod's group is its controller's pods; or, since a Deployment's ReplicaSets are one workload, theirs together.
    fn key(&self, pod: &Pod) -> Option<&'a Owner> {
        let pod = self.sizer.space.pod(&pod.meta.name)?;
        let mut owners = self.sizer.space.owners(pod);
        let direct = owners.next()?;
        Some(owners.next().filter(|_| &*direct.kind == "ReplicaSet").unwrap_or(direct))
    }

    pub fn group(&mut self, pod: &Pod) -> Group {
        let (key, space) = (self.key(pod), self.sizer.space);
        if let Some(group) = self.groups.get(&key) {
            return *group;
        }
        let members = key.map_or_else(|| self.sizer.pods.clone(), |owner| space.pods_of(owner));
        let count = |test: &dyn Fn(&Pod) -> bool| members.iter().filter(|pod| test(pod)).count() as u32;
        // Where the controller does not say, a pod that is leaving is taken to be one that it wants.
        let wanted =
            key.and_then(|owner| space.workload(owner)?.replicas).unwrap_or_else(|| count(&|pod| !pod.is_finished()));
        let group = Group { wanted, available: count(&|pod| self.is_available(pod)) };
        *self.groups.entry(key).or_insert(group)
    }

    /// How many of a group's pods may be unavailable.
    pub fn tolerated(&self, group: Group) -> u32 {
        ((f64::from(group.wanted) * self.update.eviction_tolerance) as u32).max(1)
    }

    fn is_available(&self, pod: &Pod) -> bool {
        let refused = pod.resize.as_ref().is_some_and(|resize| resize.state == ResizeState::Infeasible);
        let about_to_restart = !refused && restarts(pod, |index| pod.containers[index].spec);
        let disrupted = self.fleet.is_disrupted(pod, self.sizer.now) || self.charged.contains(&pod.meta.name);
        pod.is_live() && pod.ready_since().is_some() && !about_to_restart && !disrupted
    }

    pub fn enough_replicas(&mut self, pod: &Pod, disruption: Disruption, cause: Cause) -> Result<(), Hold> {
        let waived = match disruption {
            Disruption::Eviction => cause == Cause::FailedCure,
            Disruption::Restart => cause.is_cure() || self.update.in_place_skip_disruption_budget,
        };
        let own = self.sizer.vpa.spec.update_policy.as_ref().and_then(|policy| policy.min_replicas?.try_into().ok());
        let (least, group) = (own.unwrap_or(self.update.min_replicas), self.group(pod));
        // A replica that is on its way is the tolerance's business.
        if waived || group.wanted.max(1) >= least {
            return Ok(());
        }
        let rule = format!("a disruption needs {least} replicas and there are {}", group.wanted);
        Err(Reason::MinReplicas.because(format!("{rule}; add one, or set spec.updatePolicy.minReplicas")))
    }

    fn within_tolerance(&mut self, pod: &Pod) -> Result<(), Hold> {
        let group = self.group(pod);
        let others = group.available.saturating_sub(self.is_available(pod).into());
        let needed = group.wanted.saturating_sub(self.tolerated(group));
        if pod.ready_since().is_none() || others >= needed {
            return Ok(());
        }
        Err(Reason::TooFewReady.because(format!("{needed} of {} replicas must stay Ready", group.wanted)))
    }

    /// The PDB that covers the pod, if one does. The API server evicts no pod that has two.
    fn pdb_of(&self, pod: &Pod) -> Result<Option<&'a Pdb>, Hold> {
        let mut covering = self.sizer.space.pdbs().filter(|pdb| pdb.covers(&pod.meta.labels));
        match (covering.next(), covering.next()) {
            (Some(one), Some(other)) => {
                let rule = format!("PodDisruptionBudgets {} and {} both cover it", one.meta.name, other.meta.name);
                Err(Reason::PodDisruptionBudget.because(format!("{rule}; keep one")))
            }
            (pdb, _) => Ok(pdb),
        }
    }

    /// The API server checks an eviction against PDBs too, but not a resize, and a PDB's status lags behind both.
    fn within_pdb(&mut self, pod: &Pod, pdb: &'a Pdb, disruption: Disruption) -> Result<(), Hold> {
        let (name, status, wants) = (&pdb.meta.name, &pdb.status, pdb.status.desired_healthy);
        let rule = if pod.ready_since().is_some() {
            let others = self.available_under(pdb).saturating_sub(self.is_available(pod).into());
            let is_current = status.observed_generation >= pdb.meta.generation;
            if is_current && status.disruptions_allowed > 0 && others >= wants {
                return Ok(());
            }
            format!("allows no disruption now: it wants {wants} pods Ready")
        } else {
            if disruption == Disruption::Restart || pdb.frees_unready_pods() {
                return Ok(());
            }
            let cure = "set its unhealthyPodEvictionPolicy to AlwaysAllow";
            format!("protects even pods that are not Ready while fewer than {wants} are; {cure}")
        };
        Err(Reason::PodDisruptionBudget.because(format!("PodDisruptionBudget {name} {rule}")))
    }

    fn available_under(&mut self, pdb: &'a Pdb) -> u32 {
        if let Some(available) = self.available_by_pdb.get(&*pdb.meta.name) {
            return *available;
        }
        let covered = self.sizer.space.pods().filter(|pod| pdb.covers(&pod.meta.labels));
        let available = covered.filter(|pod| self.is_available(pod)).count() as u32;
        self.available_by_pdb.insert(&pdb.meta.name, available);
        available
    }

    fn spend(&mut self, pod: &Pod, pdb: Option<&Pdb>) {
        if self.is_available(pod) {
            let of_group = self.groups.get_mut(&self.key(pod)).map(|group| &mut group.available);
            let of_pdb = pdb.and_then(|pdb| self.available_by_pdb.get_mut(&*pdb.meta.name));
            for available in of_group.into_iter().chain(of_pdb) {
                *available = available.saturating_sub(1);
            }
        }
        self.charged.insert(pod.meta.name.clone());
    }
}

impl Planner<'_> {
    /// Takes one disruption from the budget, or says why there is none to take.
    pub(super) fn charge(&mut self, pod: &Pod, disruption: Disruption, cause: Cause) -> Result<(), Hold> {
        let now = self.facts.now;
        if disruption == Disruption::Restart && pod.traits.runs_to_completion && !cause.is_cure() {
            return Err(Reason::CannotResize.because("the resize would restart a container that runs to completion"));
        }
        self.budget.enough_replicas(pod, disruption, cause)?;
        let pdb = self.budget.pdb_of(pod)?;
        if let Some(pdb) = pdb {
            self.budget.within_pdb(pod, pdb, disruption)?;
        }
        if let Some(window) = &self.sizer.tuning.maintenance_window
            && !cause.is_cure()
            && !window.contains(now)
        {
            return Err(Reason::MaintenanceWindow.because(format!("disruptions are confined to {window}")));
        }
        if cause != Cause::FailedCure {
            self.budget.within_tolerance(pod)?;
        }
        let planned = self.budget.charged.len() as u32;
        if let Some(turn) = self.facts.fleet.next_turn(self.update, planned, cause.is_cure(), now) {
            self.wake_at(turn);
            let rule = format!("--eviction-rate-limit allows {} disruptions a second", self.update.eviction_rate_limit);
            return Err(Reason::RateLimited.because(rule));
        }
        self.budget.spend(pod, pdb);
        Ok(())
    }
}
