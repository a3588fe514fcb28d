//! The order in which a plan asks its questions.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_disruption::{Budget, RateLimit};
use podfit_scheduling::WhatIf;
use podfit_world::{Kind, World};

use super::change::{By, Due, Extent, Urgency};
use super::facts::Facts;
use super::result::Plan;
use super::shared::Claim;
use super::state::VpaState;
use super::step::{Cause, Hold, Reason, Step};
use crate::settings::{Settings, UpdateSettings};
use crate::size::{Cap, Purpose, Size, Sizer, Turn};

/// Plans for one VPA. `state` is what the last plan left, or [`VpaState::read`].
pub fn plan(
    world: &World,
    vpa: &Vpa,
    mut state: VpaState,
    settings: &Settings,
    update: &UpdateSettings,
    facts: Facts<'_>,
) -> Plan {
    let sizer = Sizer::knowing(std::mem::take(&mut state.sizes), world, vpa, settings, facts.now);
    let is_disrupted = |pod: &Pod| facts.fleet.is_disrupted(pod, facts.now);
    let unanswered = std::mem::take(&mut state.unanswered);
    let planner = Planner {
        budget: Budget::new(sizer.space, update.eviction_tolerance, &is_disrupted),
        rate_limit: facts.fleet.rate_limit,
        plan: Plan { ledger: state, restores: sizer.restores(), ..Plan::default() },
        evicted: Vec::new(),
        nodes: None,
        unanswered,
        sizer,
        update,
        facts,
    };
    planner.run()
}

pub(super) struct Planner<'a> {
    pub sizer: Sizer<'a>,
    pub update: &'a UpdateSettings,
    pub facts: Facts<'a>,
    pub budget: Budget<'a>,
    /// The shared rate limit, less what this plan has spent.
    pub rate_limit: RateLimit,
    /// The evictions that are planned so far.
    pub evicted: Vec<Claim>,
    /// The nodes as they will be after all evictions so far. It is made when first needed.
    pub nodes: Option<WhatIf<'a>>,
    /// As the last plan left [`VpaState::unanswered`].
    pub unanswered: HashMap<Box<str>, Timestamp>,
    pub plan: Plan,
}

/// One pod, with the two ways to change it.
pub(super) struct Case<'a> {
    pub pod: &'a Arc<Pod>,
    pub turn: Turn,
    /// What its replacement would get, and whether that is a reason to evict it.
    pub replacement: Size,
    pub eviction_due: Option<Due>,
    /// What a resize would give it, and whether that is due. Only in the modes that resize.
    pub in_place: Option<(Size, Option<Due>)>,
}

impl Case<'_> {
    /// The size that the pod gets by the way that its mode prefers.
    pub fn size(&self) -> &Size {
        self.in_place.as_ref().map_or(&self.replacement, |(size, _)| size)
    }

    fn urgency(&self) -> Urgency {
        let in_place = self.in_place.as_ref().and_then(|(_, due)| due.as_ref());
        in_place.or(self.eviction_due.as_ref()).map(|due| due.urgency(self.pod)).unwrap_or_default()
    }
}

impl<'a> Planner<'a> {
    fn run(mut self) -> Plan {
        let mut pods = self.sizer.space.pods_won_by(self.sizer.vpa);
        pods.sort_by(|a, b| (a.meta.created, &a.meta.name).cmp(&(b.meta.created, &b.meta.name)));
        if let Err(hold) = self.check_pods_are_current() {
            return self.hold_all(&pods, &hold);
        }
        self.review_trials(&pods);
        self.count(&pods);
        pods.retain(|pod| pod.is_live());
        self.check_last_wave(&pods);
        self.notice_reverts(&pods);
        self.review_request_ceiling();

        let placed = pods.iter().filter(|pod| pod.node.is_some() || pod.unschedulable.is_some());
        let mut cases: Vec<_> = placed.map(|pod| self.assess(pod, Turn::Follows)).collect();
        cases.sort_by(|a, b| b.urgency().cmp(&a.urgency()).then_with(|| a.pod.meta.name.cmp(&b.pod.meta.name)));
        self.plan.capped = self.capped(&cases);
        let mut waiting_for_room = Vec::new();
        for case in cases {
            let case = if self.may_lead_trial(&case) { self.assess(case.pod, Turn::Leads) } else { case };
            let step = self.step(&case);
            self.open_trial(&case, &step);
            if self.waits_for_room(&case, &step) {
                waiting_for_room.push(&**case.pod);
            }
            self.plan.steps.push((case.pod.clone(), step));
        }
        self.state_need(waiting_for_room);
        self.open_wave();
        self.plan.ledger.sizes = self.sizer.known;
        self.plan
    }

    /// Checks the watches that say which pods the VPA has, and how they are.
    fn check_pods_are_current(&self) -> Result<(), Hold> {
        let target = Kind::named(&self.sizer.target.kind);
        let between = match &*self.sizer.target.kind {
            "CronJob" => Some(Kind::Workload("Job")),
            "StatefulSet" | "DaemonSet" | "Job" | "ReplicationController" | "Pod" => None,
            _ => Some(Kind::Workload("ReplicaSet")),
        };
        self.check_current(|kind| matches!(kind, Kind::Pod | Kind::Vpa) || [target, between].contains(&Some(kind)))
    }

    /// Nothing is learned from a view that may be out of date, and nothing is changed.
    fn hold_all(mut self, pods: &[&'a Arc<Pod>], hold: &Hold) -> Plan {
        self.plan.awaits_watch = true;
        let cases: Vec<_> =
            pods.iter().filter(|pod| pod.is_live()).map(|pod| self.assess(pod, Turn::Follows)).collect();
        self.plan.capped = self.capped(&cases);
        for case in cases {
            let is_due = case.urgency() != Urgency::default() || self.sizer.restores();
            self.plan.steps.push((case.pod.clone(), if is_due { Step::Hold(hold.clone()) } else { Step::Settled }));
        }
        self.plan.ledger.sizes = self.sizer.known;
        self.plan
    }

    /// What the webhook would give the pod's replacement, once any start-up boost has ended.
    pub fn replacement(&self, pod: &Pod) -> Size {
        if self.sizer.restores() { self.template_size(pod) } else { self.sizer.size(pod, Purpose::Replace) }
    }

    fn assess(&self, pod: &'a Arc<Pod>, turn: Turn) -> Case<'a> {
        let replacement = self.replacement(pod);
        let eviction_due = self.due(pod, &replacement, By::Eviction);
        let in_place = (self.sizer.mode().resizes() && pod.node.is_some()).then(|| {
            let size = self.resized(pod, Extent::Whole, turn);
            let due = self.due(pod, &size, By::Resize);
            (size, due)
        });
        Case { pod, turn, replacement, eviction_due, in_place }
    }

    fn step(&mut self, case: &Case<'a>) -> Step {
        let (pod, mode) = (case.pod, self.sizer.mode());
        if self.facts.fleet.is_awaiting(pod, self.facts.now) {
            return Step::InProgress;
        }
        if self.sizer.restores() {
            return self.restore(case);
        }
        if let Some(step) = self.end_boost(case) {
            return step;
        }
        if mode == UpdateMode::Off {
            return Step::Settled;
        }
        if mode == UpdateMode::Initial {
            return initial_mode(case);
        }
        if let Some(hold) = self.inactive() {
            return Step::Hold(hold);
        }
        if pod.node.is_none() {
            return self.replace_pending(case);
        }
        if let Some(step) = self.verify_oom_recovery(case).or_else(|| self.verify_rollback(case)) {
            return step;
        }
        match (&case.in_place, &case.eviction_due) {
            (Some((size, due)), _) => self.resize_or_fall_back(case, size, due.as_ref()),
            (None, Some(due)) => self.evict(case, due, None).unwrap_or_else(Step::Hold),
            (None, None) => Step::Settled,
        }
    }

    /// Why nothing at all is done for this VPA, if so.
    fn inactive(&self) -> Option<Hold> {
        if let Some(error) = self.sizer.tuning.errors.first() {
            return Some(Reason::InvalidAnnotation.because(error.clone()));
        }
        let until = self.sizer.observing_until()?;
        Some(Reason::Observing.because(format!("podfit.io/observe-for lasts until {until:.0}")))
    }

    /// The most important rule that keeps a pod from its target.
    fn capped(&self, cases: &[Case<'_>]) -> Option<(Cap, String)> {
        let notes = cases.iter().flat_map(|case| case.size().notes.iter().map(move |note| (case, note)));
        let ranked = notes.filter_map(|(case, note)| Some((note.cap.rank()?, case, note)));
        let (_, case, note) = ranked.min_by_key(|(rank, case, _)| (*rank, &case.pod.meta.name))?;
        Some((note.cap, case.size().explain(note, case.pod, self.sizer.vpa)))
    }

    /// Keeps the tally of what right-sizing has cost. The updater adds the evictions and resizes that succeed.
    fn count(&mut self, pods: &[&Arc<Pod>]) {
        let tally = &mut self.plan.ledger.tally;
        let containers = || pods.iter().flat_map(|pod| pod.long_running());
        if tally.since.is_none() && self.sizer.applies() && containers().any(|it| it.spec != *it.original()) {
            tally.since = Some(self.facts.now);
        }
        let Some(counted_until) = tally.last_oom_kill.or(tally.since) else { return };
        for kill in containers().filter_map(|it| it.oom_kill.as_ref()).filter(|kill| kill.at > counted_until) {
            tally.oom_kills += 1;
            tally.last_oom_kill = tally.last_oom_kill.max(Some(kill.at));
        }
    }
}

/// Mode `Initial` changes no running pod, so a rollback there needs a person.
fn initial_mode(case: &Case<'_>) -> Step {
    match &case.eviction_due {
        Some(due) if due.cause == Cause::RolledBack => {
            let rule = format!("{}, but mode Initial changes no running pod; delete the pod", due.why);
            Step::Hold(Reason::CannotResize.because(rule))
        }
        _ => Step::Settled,
    }
}
