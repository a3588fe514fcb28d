//! When each VPA is planned, and what is read for its plan.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::annotations::{KNOWN_SIZES, TALLY, UPDATER_FLAGS, UPDATER_STATE};
use podfit_api::duration::elapsed;
use podfit_api::vpa::Vpa;
use podfit_world::{VpaKey, World};

use super::messages::{Call, Event, PodUsage};
use super::state::{Track, Updater};
use crate::plan::{CpuReading, Facts, Plan, Reason, Sample, Step, VpaState, plan};

/// How long a reading of the webhook's Lease, and of a namespace's usage, is used before it is taken again.
const LEASE_READING: Duration = Duration::from_secs(5);
const USAGE_READING: Duration = Duration::from_secs(15);
/// The longest that a plan waits for a usage sample, so that a metrics API that hangs holds up no other change.
const USAGE_PATIENCE: Duration = Duration::from_secs(5);
/// The most usage reads at once. They have slots of their own, so they keep no write waiting.
const READ_SLOTS: usize = 4;
/// Changes that concern a whole namespace are planned together, since in a busy one they never stop.
const NAMESPACE_BATCH: Duration = Duration::from_millis(500);
/// A pass plans this many VPAs at a time. So an OOM kill does not wait for a whole pass, and few plans are in memory at once.
const PASS_SLICE: usize = 100;

impl Updater {
    /// Takes in what has happened, plans the VPAs that it concerns, and returns what to do.
    pub fn on(&mut self, events: impl IntoIterator<Item = Event>, world: &World, now: Timestamp) -> Vec<Call> {
        for event in events {
            self.take_in(event, world, now);
        }
        self.continue_pass(world, now);
        while self.next_timer().is_some_and(|at| at <= now) {
            self.dirty.extend(self.timers.pop_first().map(|(_, key)| key));
        }
        while let Some(key) = self.dirty.pop_first() {
            self.update(&key, world, now, false);
        }
        while self.has_free_slot()
            && let Some(key) = self.backlog.pop_front()
        {
            self.tracks.entry(key.clone()).and_modify(|track| track.in_backlog = false);
            self.update(&key, world, now, true);
        }
        while self.reads_under_way < READ_SLOTS
            && let Some((namespace, throttling)) = self.usage_queue.pop_front()
        {
            self.reads_under_way += 1;
            self.calls.push(Call::ReadUsage { namespace, throttling });
        }
        std::mem::take(&mut self.calls)
    }

    fn take_in(&mut self, event: Event, world: &World, now: Timestamp) {
        match event {
            Event::Pass => {
                self.calls.push(Call::ReadVersion);
                self.begin_pass(world, now);
            }
            Event::Version(None) => {}
            Event::Version(Some(minor)) => {
                if self.kubernetes_minor.replace(minor).is_none() {
                    self.begin_pass(world, now);
                }
            }
            Event::VpaChanged(key) => drop(self.dirty.insert(key)),
            Event::NamespaceChanged(namespace) => {
                for key in world.space(&namespace).vpas().map(|vpa| VpaKey::from(&**vpa)) {
                    if self.tracks.get(&key).is_some_and(|track| track.is_holding || track.state.has_wave()) {
                        self.plan_in(&key, NAMESPACE_BATCH, now);
                    }
                }
            }
            Event::AnnotationRemoved(key, annotation) => self.forget_annotation(&key, annotation),
            Event::Stale(kinds) => {
                if self.shared.stale.iter().any(|kind| !kinds.contains(kind)) {
                    let holding = self.tracks.iter().filter(|(_, track)| track.is_holding);
                    self.dirty.extend(holding.map(|(key, _)| key.clone()));
                }
                self.shared.stale = kinds;
            }
            Event::WebhookLease(fault) => self.dirty.extend(self.webhook.finish(fault, now)),
            Event::Usage(namespace, pods) => self.take_in_usage(namespace, pods, world, now),
            Event::Stored(key, result) => self.stored(&key, result, now),
            Event::ConditionsWritten { vpa, succeeded } => self.conditions_written(&vpa, succeeded, now),
            Event::Changed { vpa, pod, step, result } => {
                self.writes_under_way = self.writes_under_way.saturating_sub(1);
                self.conclude(vpa, pod, *step, result, now);
            }
        }
    }

    /// A pass plans every VPA. Those with replacements on their way go at once, so that after a restart the others see their
    /// claims.
    fn begin_pass(&mut self, world: &World, now: Timestamp) {
        if self.kubernetes_minor.is_none() || self.is_in_pass() {
            return;
        }
        self.shared.sweep(&self.config.update, now);
        self.usage.retain(|_, usage| usage.asked_at.is_some() || usage.is_within(2 * self.config.interval, now));
        for usage in self.usage.values_mut().filter(|usage| !usage.is_within(2 * USAGE_READING, now)) {
            usage.value = HashMap::new();
        }
        let (first, rest): (Vec<_>, Vec<_>) = world.vpas().partition(|vpa| vpa.annotation(UPDATER_STATE).is_some());
        for vpa in first {
            self.update(&VpaKey::from(&**vpa), world, now, true);
        }
        self.rest_of_pass = Some(rest.into_iter().map(|vpa| VpaKey::from(&**vpa)).collect());
    }

    fn continue_pass(&mut self, world: &World, now: Timestamp) {
        let Some(mut rest) = self.rest_of_pass.take() else { return };
        for key in rest.drain(..rest.len().min(PASS_SLICE)) {
            self.update(&key, world, now, true);
        }
        if rest.is_empty() {
            self.calls.push(Call::PassFinished);
        } else {
            self.rest_of_pass = Some(rest);
        }
    }

    /// A user who removes an annotation asks podfit to forget what it held. The updater's own removals change nothing.
    fn forget_annotation(&mut self, key: &VpaKey, annotation: &str) {
        let Some(track) = self.tracks.get_mut(key) else { return };
        for state in [&mut track.state, &mut track.stored] {
            match annotation {
                UPDATER_STATE => state.clear_back_off(),
                KNOWN_SIZES => state.sizes = Default::default(),
                TALLY => state.tally = Default::default(),
                _ => {}
            }
        }
        track.has_flags &= annotation != UPDATER_FLAGS;
    }

    fn take_in_usage(&mut self, namespace: Box<str>, pods: Vec<PodUsage>, world: &World, now: Timestamp) {
        self.reads_under_way = self.reads_under_way.saturating_sub(1);
        let index = world.space(&namespace);
        let mut samples = HashMap::new();
        for PodUsage { name, at, containers } in pods {
            let Some(pod) = index.pod(&name) else { continue };
            for (container, used, throttled) in &containers {
                if let Some((container, used)) = pod.container(container).zip(used.cpu)
                    && self.shared.observe_cpu(pod, container, CpuReading { at, used, throttled: *throttled })
                {
                    self.dirty.extend(index.vpa_for(pod).map(|vpa| VpaKey::from(&**vpa)));
                }
            }
            let memory = containers.into_iter().filter_map(|(name, used, _)| Some((name, used.memory?)));
            samples.insert(name, Sample { at, memory_by_container: memory.collect() });
        }
        self.dirty.extend(self.usage.entry(namespace).or_default().finish(samples, now));
    }

    /// Plans one VPA and starts what the plan asks for. `is_routine` says whether the plan belongs to a pass.
    fn update(&mut self, key: &VpaKey, world: &World, now: Timestamp, is_routine: bool) {
        let vpa = world.vpa(key);
        if self.tracks.get(key).is_some_and(|track| vpa.is_none_or(|vpa| vpa.metadata.uid != track.uid)) {
            self.tracks.remove(key);
            self.shared.forget(key);
            self.calls.push(Call::Forgotten(key.clone()));
        }
        let (Some(vpa), Some(kubernetes_minor)) = (vpa, self.kubernetes_minor) else { return };
        let track = self.tracks.entry(key.clone()).or_insert_with(|| new_track(vpa, &self.config.flags).into());
        // A change follows when the custom target's scale has been read.
        let target = &vpa.spec.target_ref;
        if !target.is_built_in() && world.space(&key.namespace).scale(&target.into()).is_none() {
            return;
        }

        let is_lease_known = !self.config.needs_webhook_lease || self.webhook.is_within(LEASE_READING, now);
        // With no recent reading of the Lease, plan as if it were fresh, to learn whether it matters.
        let webhook_fault = if is_lease_known { self.webhook.value.as_deref() } else { None };
        let no_usage = HashMap::new();
        let usage = self.usage.get(&*key.namespace).filter(|usage| usage.is_within(2 * USAGE_READING, now));
        let usage = usage.map_or(&no_usage, |usage| &usage.value);
        let facts = Facts { now, fleet: &self.shared, usage, webhook_fault, kubernetes_minor };
        let plan = plan(world, vpa, track.state.clone(), &self.config.sizing, &self.config.update, facts);

        let awaits_usage = self.read_usage(key, &plan, now);
        let has = |test: fn(&Step) -> bool| plan.steps.iter().any(|(_, step)| test(step));
        let awaits_node = |step: &Step| step.hold().is_some_and(|hold| hold.reason == Reason::AwaitingNode);
        if !is_lease_known && (has(|step| matches!(step, Step::Evict { .. })) || has(awaits_node)) {
            self.webhook.waiting.insert(key.clone());
            if self.webhook.ask(now) {
                self.calls.push(Call::ReadWebhookLease);
            }
            return;
        }
        // A resize now and another when the sample comes would be two where one will do. Only an urgent one does not wait.
        if awaits_usage && !has(Step::is_urgent) && plan.findings.is_empty() {
            return self.plan_in(key, USAGE_PATIENCE, now);
        }
        self.follow(key, vpa, plan, now, is_routine);
    }

    /// Asks for the namespace's usage if the plan needs a newer sample. Returns whether the plan should wait for it.
    fn read_usage(&mut self, key: &VpaKey, plan: &Plan, now: Timestamp) -> bool {
        let for_memory = plan.wants_usage.then_some(USAGE_READING);
        let Some(age) = for_memory.into_iter().chain(plan.cpu_interval).min() else { return false };
        let usage = self.usage.entry((*key.namespace).into()).or_default();
        if usage.is_within(age.min(self.config.interval), now)
            && (!plan.wants_usage || usage.is_within(2 * USAGE_READING, now))
        {
            return false;
        }
        if usage.ask(now) {
            self.usage_queue.push_back(((*key.namespace).into(), plan.cpu_interval.is_some()));
        }
        if plan.wants_usage {
            usage.waiting.insert(key.clone());
        }
        plan.wants_usage && usage.asked_at.is_some_and(|asked| elapsed(asked, now) < USAGE_PATIENCE)
    }

    fn follow(&mut self, key: &VpaKey, vpa: &Arc<Vpa>, plan: Plan, now: Timestamp, is_routine: bool) {
        if !self.config.dry_run {
            if let Some(outcome) = &plan.outcome {
                self.shared.record(vpa, outcome, now);
            }
            self.shared.share_claims(vpa, &plan.ledger);
            let held_by = plan.hold().map(|(_, hold)| hold.reason);
            // Room and the webhook can come back without any event that concerns this VPA.
            let recheck = match held_by {
                Some(Reason::WebhookUnavailable | Reason::AwaitingReplacement | Reason::AwaitingNode) => {
                    Some(LEASE_READING)
                }
                _ => None,
            };
            let close_watch = plan.cpu_interval.filter(|interval| *interval <= USAGE_READING);
            for delay in plan.wake.map(|wake| elapsed(now, wake)).into_iter().chain(recheck).chain(close_watch) {
                self.plan_in(key, delay, now);
            }
            self.act(key, vpa, &plan, now, is_routine);
        }
        self.calls.push(Call::Planned { vpa: vpa.clone(), plan: Box::new(plan) });
    }
}

fn new_track(vpa: &Vpa, flags: &str) -> Track {
    let state = VpaState::read(vpa);
    Track {
        uid: vpa.metadata.uid.clone(),
        stored: state.clone(),
        state,
        has_flags: vpa.annotation(UPDATER_FLAGS) == Some(flags),
        storing: None,
        waiting: Vec::new(),
        is_writing_conditions: false,
        is_holding: false,
        in_backlog: false,
        timer: None,
    }
}
