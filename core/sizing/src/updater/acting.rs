//! Carrying out a plan, and taking in the results.
//!
//! What a plan has learned or begun is stored on the VPA before any pod is changed, so that a crash at any point loses nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::annotations::UPDATER_FLAGS;
use podfit_api::duration::elapsed;
use podfit_api::slim::Pod;
use podfit_api::vpa::{Condition, Vpa};
use podfit_world::{VpaKey, only_recommends};

use super::messages::{Call, Failure};
use super::state::{Storing, Updater, WRITE_SLOTS};
use crate::plan::{Cause, OWN_CONDITIONS, Plan, Step, UNKNOWN_RESULT, refusal_mark};

/// The first wait after a failed call, by what failed. It doubles with each failure in a row.
const RETRY_OUTDATED: Duration = Duration::from_millis(100);
const RETRY_REFUSED: Duration = Duration::from_secs(1);
const RETRY_URGENT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(10);

fn skips_queue(step: &Step) -> bool {
    step.disrupts() || step.is_urgent()
}

impl Updater {
    pub(super) fn act(&mut self, key: &VpaKey, vpa: &Arc<Vpa>, plan: &Plan, now: Timestamp, is_routine: bool) {
        let mut slots = WRITE_SLOTS.saturating_sub(self.writes_under_way);
        let Some(track) = self.tracks.get_mut(key) else { return };
        track.state = plan.ledger.clone();
        track.is_holding = plan.hold().is_some() || plan.awaits_watch;
        let mut is_left_over = false;
        for (pod, step) in plan.steps.iter().filter(|(_, step)| step.is_action()) {
            if slots == 0 && !skips_queue(step) {
                track.state.sizes.cancel_trial_by_resize(resized_to(step));
                is_left_over = true;
                continue;
            }
            slots = slots.saturating_sub(1);
            self.shared.begin(pod, step, &self.config.update, now);
            track.waiting.push((pod.clone(), step.clone()));
        }
        let is_managed = !only_recommends(vpa) || plan.restores;
        let has_news = is_routine && (track.state.tally != track.stored.tally || (is_managed && !track.has_flags));
        is_left_over |= !self.flush(key, vpa, has_news, !plan.findings.is_empty());
        is_left_over |= !self.write_conditions(key, vpa, plan.conditions());
        if is_left_over && let Some(track) = self.tracks.get_mut(key).filter(|track| !track.in_backlog) {
            track.in_backlog = true;
            // A plan that has used a fresh sample goes first, or in a long backlog the sample would be stale by its turn.
            if self.usage.contains_key(&*key.namespace) {
                self.backlog.push_front(key.clone());
            } else {
                self.backlog.push_back(key.clone());
            }
        }
    }

    /// Stores the VPA's state if that is needed, and else starts the steps that wait. Returns false if no slot is free.
    fn flush(&mut self, key: &VpaKey, vpa: &Arc<Vpa>, has_news: bool, is_urgent: bool) -> bool {
        let has_free_slot = self.has_free_slot();
        let Some(track) = self.tracks.get_mut(key).filter(|track| track.storing.is_none()) else { return true };
        let steps = std::mem::take(&mut track.waiting);
        let must_store = track.state.is_ahead_of(&track.stored) || (has_news && steps.is_empty());
        if !must_store {
            steps.into_iter().for_each(|(pod, step)| self.change(vpa, pod, step));
            return true;
        }
        let urgent = is_urgent || steps.iter().any(|(_, step)| skips_queue(step));
        if !has_free_slot && !urgent && steps.is_empty() {
            return false;
        }
        let stored = track.stored.annotations();
        let mut annotations: Vec<_> =
            track.state.annotations().into_iter().filter(|new| !stored.contains(new)).collect();
        if !track.has_flags {
            annotations.push((UPDATER_FLAGS, Some(self.config.flags.clone())));
        }
        track.storing = Some(Storing { vpa: vpa.clone(), state: Box::new(track.state.clone()), steps });
        self.write(Call::Store { vpa: vpa.clone(), annotations, urgent });
        true
    }

    fn change(&mut self, vpa: &Arc<Vpa>, pod: Arc<Pod>, step: Step) {
        self.write(Call::Change { vpa: vpa.clone(), pod, step: Box::new(step) });
    }

    pub(super) fn stored(&mut self, key: &VpaKey, result: Result<(), String>, now: Timestamp) {
        self.writes_under_way = self.writes_under_way.saturating_sub(1);
        let Some(track) = self.tracks.get_mut(key) else { return };
        let Some(Storing { vpa, state, mut steps }) = track.storing.take() else { return };
        let Err(cause) = result else {
            track.stored = *state;
            track.has_flags = true;
            steps.into_iter().for_each(|(pod, step)| self.change(&vpa, pod, step));
            if !self.flush(key, &vpa, false, false) {
                self.dirty.insert(key.clone());
            }
            return;
        };
        steps.append(&mut track.waiting);
        for (pod, step) in steps {
            // A broken pod is repaired in place even if that cannot be recorded.
            if step.is_urgent() && matches!(step, Step::Resize { .. }) {
                self.change(&vpa, pod, step);
            } else {
                let failure = Failure::Transient(format!("the VPA cannot be annotated first: {cause}"));
                self.conclude(vpa.clone(), pod, step, Err(failure), now);
            }
        }
        self.plan_in(key, RETRY, now);
    }

    /// Returns false if they must be written and no slot is free.
    fn write_conditions(&mut self, key: &VpaKey, vpa: &Arc<Vpa>, conditions: Vec<Condition>) -> bool {
        let essence =
            |condition: &Condition| (condition.type_.clone(), condition.reason.clone(), condition.message.clone());
        let own = vpa.conditions().iter().filter(|condition| OWN_CONDITIONS.contains(&condition.type_.as_str()));
        let has_free_slot = self.has_free_slot();
        let Some(track) = self.tracks.get_mut(key) else { return true };
        if track.is_writing_conditions || own.map(essence).eq(conditions.iter().map(essence)) {
            return true;
        }
        if has_free_slot {
            track.is_writing_conditions = true;
            self.write(Call::WriteConditions { vpa: vpa.clone(), conditions });
        }
        has_free_slot
    }

    pub(super) fn conditions_written(&mut self, key: &VpaKey, succeeded: bool, now: Timestamp) {
        self.writes_under_way = self.writes_under_way.saturating_sub(1);
        self.tracks.entry(key.clone()).and_modify(|track| track.is_writing_conditions = false);
        // The plan may have moved on while the write was under way.
        self.plan_in(key, Duration::from_secs(if succeeded { 1 } else { 30 }), now);
    }

    pub(super) fn conclude(
        &mut self,
        vpa: Arc<Vpa>,
        pod: Arc<Pod>,
        step: Step,
        result: Result<Option<Box<str>>, Failure>,
        now: Timestamp,
    ) {
        let key = VpaKey::from(&*vpa);
        let is_eviction = matches!(step, Step::Evict { .. });
        let least_wait = match &result {
            Ok(version) => {
                self.shared.succeeded(&pod);
                if let Some(version) = version {
                    self.shared.written(&pod, &step, version, now);
                }
                self.count(&key, &step, now);
                None
            }
            // The pod is missed as much as if podfit had evicted it, and the watch has yet to show that.
            Err(Failure::Gone) if is_eviction => {
                self.shared.succeeded(&pod);
                None
            }
            // It stays charged to the budget until the watch shows what happened.
            Err(Failure::Unknown(_)) if step.disrupts() => {
                self.plan_in(&key, UNKNOWN_RESULT, now);
                None
            }
            Err(Failure::Outdated | Failure::Gone) => Some(RETRY_OUTDATED),
            Err(Failure::Refused(why)) if self.mark_refused(&vpa, &pod, &step, why, now) => Some(RETRY_REFUSED),
            Err(Failure::Denied(why))
                if self.has_lasted(&pod, &step, now) && self.mark_refused(&vpa, &pod, &step, why, now) =>
            {
                Some(RETRY_REFUSED)
            }
            Err(_) if step.is_urgent() => Some(RETRY_URGENT),
            Err(_) => Some(RETRY.min(self.config.interval)),
        };
        if let Some(least) = least_wait {
            if let Some(track) = self.tracks.get_mut(&key) {
                track.state.sizes.cancel_trial_by_resize(resized_to(&step));
                if is_eviction {
                    track.state.forget(&pod);
                    self.shared.share_claims(&vpa, &track.state);
                }
            }
            let wait = self.shared.failed(&pod, &step, least, now);
            self.plan_in(&key, wait, now);
        } else {
            // The watch may have shown the change before its call returned.
            self.plan_in(&key, RETRY_OUTDATED, now);
        }
        self.calls.push(Call::Concluded { vpa, pod, step: Box::new(step), result: result.map(drop) });
    }

    /// Whether calls for this pod have been denied for so long that no short change freeze explains it.
    fn has_lasted(&self, pod: &Pod, step: &Step, now: Timestamp) -> bool {
        let patience = if step.is_urgent() { self.config.interval / 2 } else { 3 * self.config.interval };
        self.shared.failing_since(pod).is_some_and(|since| elapsed(since, now) >= patience)
    }

    /// Leaves on the pod that its resize was refused, so that the next plan falls back. Returns false for any other step.
    fn mark_refused(&mut self, vpa: &Arc<Vpa>, pod: &Arc<Pod>, step: &Step, why: &str, now: Timestamp) -> bool {
        let Step::Resize { resources, cause, .. } = step else { return false };
        let what = if *cause == Cause::Infeasible { "to put it back" } else { "the resize" };
        let mark = refusal_mark(pod, resources, &format!("the API server refused {what}: {why}"), now);
        self.change(vpa, pod.clone(), Step::Mark(vec![mark]));
        true
    }

    fn count(&mut self, key: &VpaKey, step: &Step, now: Timestamp) {
        let Some(track) = self.tracks.get_mut(key) else { return };
        let tally = &mut track.state.tally;
        match step {
            Step::Evict { .. } => tally.evictions += 1,
            Step::Resize { .. } => tally.resizes += 1,
            _ => return,
        }
        tally.since.get_or_insert(now);
    }
}

/// The resources that a step resizes a pod to.
fn resized_to(step: &Step) -> &[Resources] {
    match step {
        Step::Resize { resources, .. } => resources,
        _ => &[],
    }
}
