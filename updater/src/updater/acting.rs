//! Carrying out a plan.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::annotations::UPDATER_STATE;
use podfit_api::slim::{Meta, Pod};
use podfit_api::vpa::{Condition, Vpa, condition, merge_conditions};
use podfit_cluster::{annotate_vpa, cause, patch_status};
use podfit_sizing::plan::{Cause, Ledger, Marks, Plan, Sample, Step, refusal_mark};

use super::{Context, SLOTS, Updater};
use crate::calls::{self, Failure};
use crate::inbox::Key;

const OWN_CONDITIONS: &[&str] = &[condition::CAPPED, condition::UPDATE_HELD];

/// The result of a call.
pub enum Done {
    /// The minor version of Kubernetes, unless the call failed.
    Version(Option<u32>),
    Lease(Option<String>),
    Usage(Key, HashMap<String, Sample>),
    Status {
        key: Key,
        written: bool,
    },
    Ledger,
    Step {
        vpa: Arc<Vpa>,
        pod: Arc<Pod>,
        step: Box<Step>,
        result: Result<(), Failure>,
    },
}

/// A VPA's ledger, and what its annotation is known to hold. The lock keeps the writes in order.
pub struct Journal {
    pub ledger: RefCell<Ledger>,
    stored: tokio::sync::Mutex<Ledger>,
}

impl Journal {
    pub fn of(vpa: &Vpa) -> Self {
        Self { ledger: Ledger::read(vpa).into(), stored: Ledger::read(vpa).into() }
    }

    /// Whether a write is needed and none is under way.
    fn is_behind(&self) -> bool {
        self.stored.try_lock().is_ok_and(|stored| *stored != *self.ledger.borrow())
    }

    async fn store(&self, context: &Context, vpa: &Vpa) -> kube::Result<()> {
        let mut stored = self.stored.lock().await;
        loop {
            let ledger = self.ledger.borrow().clone();
            if ledger == *stored {
                return Ok(());
            }
            annotate_vpa(&context.runtime.urgent, vpa, UPDATER_STATE, ledger.annotation().as_deref()).await?;
            *stored = ledger;
        }
    }
}

impl Updater<'_> {
    pub(super) fn act(&mut self, key: &Key, vpa: &Arc<Vpa>, plan: Plan, now: Timestamp) {
        let context = self.context;
        let Some(track) = self.tracks.get_mut(key) else { return };
        let conditions = plan.conditions();
        let mut left_over = false;
        for (pod, step) in plan.steps {
            if matches!(step, Step::Settled | Step::InProgress | Step::Hold(_)) {
                continue;
            }
            if self.calls.len() >= SLOTS && !step.disrupts() && !step.is_cure() {
                left_over = true;
                continue;
            }
            self.fleet.begin(&pod, &step, &context.flags.update, now);
            self.calls.push(take_step(context, track.journal.clone(), vpa.clone(), pod, step).boxed_local());
        }
        if track.journal.is_behind() {
            let (journal, vpa) = (track.journal.clone(), vpa.clone());
            let store = async move {
                if let Err(error) = journal.store(context, &vpa).await {
                    tracing::warn!(
                        "{}: cannot write the annotation {UPDATER_STATE}: {}",
                        Key::from(&*vpa),
                        cause(&error)
                    );
                }
                Done::Ledger
            };
            self.calls.push(store.boxed_local());
        }
        if !track.writing_status && differ(vpa.conditions(), &conditions) {
            if self.calls.len() < SLOTS {
                track.writing_status = true;
                self.calls.push(write_conditions(context, vpa.clone(), conditions).boxed_local());
            } else {
                left_over = true;
            }
        }
        if left_over {
            self.wait_for_slot(key);
        }
    }

    pub(super) fn take_in(&mut self, done: Done) {
        match done {
            Done::Version(None) | Done::Ledger => {}
            Done::Version(Some(minor)) => {
                if self.kubernetes_minor.replace(minor).is_none() && !self.context.runtime.shutdown.is_cancelled() {
                    self.plan_all();
                }
            }
            Done::Lease(fault) => self.dirty.extend(self.webhook.finish(fault)),
            Done::Usage(key, usage) => {
                self.dirty.extend(self.tracks.get_mut(&key).map(|track| track.usage.finish(usage)).unwrap_or_default());
            }
            Done::Status { key, written } => {
                self.tracks.entry(key.clone()).and_modify(|track| track.writing_status = false);
                // The plan may have moved on while the write was under way.
                self.plan_in(&key, Duration::from_secs(if written { 1 } else { 30 }));
            }
            Done::Step { vpa, pod, step, result } => self.conclude(&vpa, &pod, &step, result),
        }
    }

    fn conclude(&mut self, vpa: &Vpa, pod: &Pod, step: &Step, result: Result<(), Failure>) {
        let key = Key::from(vpa);
        let Some(track) = self.tracks.get_mut(&key) else { return };
        track.report.concluded(self.context, vpa, pod, step, &result);
        let least = match result {
            Ok(()) => return self.fleet.succeeded(pod),
            // It stays charged to the budget until the watch shows what happened.
            Err(Failure::Unknown(_)) if step.disrupts() => return self.plan_in(&key, Duration::from_secs(31)),
            Err(Failure::Outdated) => Duration::from_millis(100),
            Err(Failure::Refused(_)) if !matches!(step, Step::Evict { .. }) => Duration::from_secs(1),
            Err(_) if step.is_cure() => Duration::from_secs(2),
            Err(_) => Duration::from_secs(10).min(self.context.flags.updater_interval),
        };
        if matches!(step, Step::Evict { .. }) {
            track.journal.ledger.borrow_mut().forget(pod);
        }
        let pause = self.fleet.failed(pod, step, least, Timestamp::now());
        self.plan_in(&key, pause + Duration::from_millis(10));
    }
}

async fn take_step(context: &Context, journal: Rc<Journal>, vpa: Arc<Vpa>, pod: Arc<Pod>, step: Step) -> Done {
    let client = if step.disrupts() || step.is_cure() { &context.runtime.urgent } else { &context.runtime.client };
    let result = match &step {
        Step::Evict { .. } => evict(context, &journal, &vpa, &pod).await,
        Step::Resize { resources, before, after, cause, .. } => {
            let result = calls::resize(client, &pod, resources, before).await;
            note_resize(context, &pod, resources, *cause, after, result).await
        }
        Step::Mark(marks) => calls::mark(client, &pod, marks).await.map_err(Failure::before_the_change),
        Step::Settled | Step::InProgress | Step::Hold(_) => Ok(()),
    };
    Done::Step { vpa, pod, step: Box::new(step), result }
}

/// Evicts once the wave is on record, and only as leader.
async fn evict(context: &Context, journal: &Journal, vpa: &Vpa, pod: &Pod) -> Result<(), Failure> {
    if let Err(error) = journal.store(context, vpa).await {
        return Err(Failure::Passing(format!("the VPA cannot be annotated first: {}", cause(&error))));
    }
    if !context.leader.is_leading() {
        return Err(Failure::Outdated);
    }
    calls::evict(&context.runtime.urgent, pod).await
}

/// Leaves on the pod what came of a resize: the marks that follow it, or that it was refused.
async fn note_resize(
    context: &Context,
    pod: &Pod,
    resources: &[Resources],
    cause: Cause,
    after: &Marks,
    result: Result<(), Failure>,
) -> Result<(), Failure> {
    match result {
        Ok(()) => {
            if let Err(failure) = calls::mark(&context.runtime.client, pod, after).await {
                let Meta { namespace, name, .. } = &pod.meta;
                tracing::debug!("pod {namespace}/{name} is resized but not marked so: {failure:?}");
            }
            Ok(())
        }
        Err(Failure::Refused(why)) => {
            let what = if cause == Cause::Infeasible { "to put it back" } else { "the resize" };
            let why = format!("the API server refused {what}: {why}");
            let client = if cause.is_cure() { &context.runtime.urgent } else { &context.runtime.client };
            let marks = vec![refusal_mark(pod, resources, &why, Timestamp::now())];
            calls::mark(client, pod, &marks).await.map_err(Failure::before_the_change)?;
            Err(Failure::Refused(why))
        }
        failed => failed,
    }
}

fn differ(current: &[Condition], wanted: &[Condition]) -> bool {
    let own = current.iter().filter(|condition| OWN_CONDITIONS.contains(&condition.type_.as_str()));
    own.map(|c| (&c.type_, &c.reason, &c.message)).ne(wanted.iter().map(|c| (&c.type_, &c.reason, &c.message)))
}

async fn write_conditions(context: &Context, vpa: Arc<Vpa>, wanted: Vec<Condition>) -> Done {
    let written = patch_status(&context.runtime.client, &vpa, |_, status| {
        status.conditions = merge_conditions(&status.conditions, OWN_CONDITIONS, &wanted, Timestamp::now());
    });
    let key = Key::from(&*vpa);
    let written =
        written.await.inspect_err(|error| tracing::warn!("{key}: cannot write its conditions: {}", cause(error)));
    Done::Status { written: written.is_ok(), key }
}
