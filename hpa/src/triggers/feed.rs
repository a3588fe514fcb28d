//! Reads one object's triggers, and remembers what must last between reads: failures and the last poll.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use podfit_api::keda::Status;
use podfit_triggers::Reading;

use super::keyring::Keyring;
use super::lookup::Scope;
use super::slot::Slot;
use super::spec::{External, Triggers};
use crate::locks::lock;

/// How long a failure says something about the next read. A standby may not have read for days.
const FAILURE_LIFETIME: Duration = Duration::from_mins(2);

/// How one read went.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The value, or why there is none.
    pub reading: Result<Reading, String>,
    /// Failed reads in a row, this one included.
    pub failures: i32,
}

/// Who is reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// A poll, which always asks the source.
    Poll,
    /// The replica engine, which gets the last poll's outcome from a trigger with `useCachedMetrics`, if that is no
    /// older than this. A replica that has stopped polling then reads for itself.
    Query(Duration),
}

/// The running state of one object's external triggers.
pub struct Feed {
    keyring: Arc<Keyring>,
    scope: Scope,
    slots: Vec<Slot>,
    /// One for each external metric, in their order.
    records: Mutex<Vec<Record>>,
    /// The failures in a row that the status had at the start, by metric.
    inherited: Mutex<BTreeMap<String, i32>>,
}

#[derive(Default)]
struct Record {
    metric: String,
    latest: Option<(Instant, Outcome)>,
    polled: Option<(Instant, Outcome)>,
}

impl Record {
    fn new(external: &External) -> Self {
        Self { metric: external.metric.clone(), ..Self::default() }
    }
}

impl Feed {
    /// A feed for `triggers`. It goes on from the failures that `status` records, so a restart keeps a fallback.
    pub fn new(keyring: Arc<Keyring>, scope: Scope, triggers: &[External], status: Option<&Status>) -> Self {
        let health =
            status.iter().flat_map(|status| &status.health).filter(|(_, health)| health.number_of_failures > 0);
        let inherited =
            Mutex::new(health.map(|(metric, health)| (metric.clone(), health.number_of_failures)).collect());
        let slots =
            triggers.chunk_by(|a, b| a.position == b.position).map(|metrics| Slot::new(metrics[0].spec.clone()));
        let records = Mutex::new(triggers.iter().map(Record::new).collect());
        Self { keyring, scope, slots: slots.collect(), records, inherited }
    }

    /// The triggers anew, if their inputs or their servers show that they differ from those in `known`.
    pub async fn learn(&self, known: &Triggers) -> Option<Triggers> {
        // The read that follows reports a failure.
        join_all(self.slots.iter().map(|slot| slot.prepare(&self.keyring, &self.scope))).await;
        let mut learnt =
            Triggers { resources: known.resources.clone(), external: Vec::new(), ignored: known.ignored.clone() };
        self.slots.iter().for_each(|slot| slot.describe(&mut learnt));
        fn metrics(triggers: &Triggers) -> impl Iterator<Item = impl PartialEq> {
            triggers.external.iter().map(|external| (&external.metric, &external.definition))
        }
        if metrics(&learnt).eq(metrics(known)) && learnt.ignored == known.ignored {
            return None;
        }
        let mut records = lock(&self.records);
        let mut old: BTreeMap<_, _> = records.drain(..).map(|record| (record.metric.clone(), record)).collect();
        records.extend(learnt.external.iter().map(|it| old.remove(&it.metric).unwrap_or_else(|| Record::new(it))));
        Some(learnt)
    }

    /// Reads `triggers[positions]`, all at once. `triggers` are those that the feed was made for or has learnt.
    pub async fn read(&self, triggers: &[External], positions: Range<usize>, freshness: Freshness) -> Vec<Outcome> {
        join_all(triggers[positions].iter().map(|external| self.outcome(external, freshness))).await
    }

    /// The values of `triggers[index]` every `step` seconds from `start` to `end`, or `None` if it keeps no history.
    pub async fn history(
        &self,
        triggers: &[External],
        index: usize,
        start: i64,
        end: i64,
        step: i64,
    ) -> Option<Result<Vec<(i64, f64)>>> {
        let external = triggers.get(index)?;
        let points = async {
            let defined = self.slot(external)?.prepare(&self.keyring, &self.scope).await?;
            defined.trigger.history(start, end, step).await
        };
        points.await.with_context(|| external.label.clone()).transpose()
    }

    /// Calls `on_active` whenever a trigger's server says that it is active. It never returns.
    pub async fn listen(&self, on_active: impl Fn() + Sync) {
        join_all(self.slots.iter().filter(|slot| slot.spec.outline.pushes).map(|slot| slot.listen(&on_active))).await;
        std::future::pending().await
    }

    /// The latest outcomes at `positions`, if all have been read lately and one of them failed.
    pub fn failing(&self, positions: Range<usize>) -> Option<Vec<Outcome>> {
        let recent = |record: &Record| Some(record.latest.clone().filter(|(at, _)| at.elapsed() < FAILURE_LIFETIME)?.1);
        let latest: Option<Vec<_>> = lock(&self.records).get(positions)?.iter().map(recent).collect();
        latest.filter(|outcomes| outcomes.iter().any(|outcome| outcome.reading.is_err()))
    }

    async fn outcome(&self, external: &External, freshness: Freshness) -> Outcome {
        let polled = self.with_record(external, |record| record.polled.clone());
        if let (Freshness::Query(oldest), Some((at, polled))) = (freshness, polled)
            && at.elapsed() <= oldest
        {
            return polled;
        }
        let reading = self.ask(external).await.map_err(|error| format!("{}: {error:#}", external.label));
        let labelled = |warning| format!("{}: {warning}", external.label);
        let reading = reading.map(|reading| Reading { warning: reading.warning.map(labelled), ..reading });
        let inherited = lock(&self.inherited).remove(&external.metric).unwrap_or(0);
        self.with_record(external, |record| {
            let before = record.latest.as_ref().map_or(inherited, |(_, outcome)| outcome.failures);
            let outcome = Outcome { failures: if reading.is_ok() { 0 } else { before.saturating_add(1) }, reading };
            if external.spec.cached && freshness == Freshness::Poll {
                record.polled = Some((Instant::now(), outcome.clone()));
            }
            record.latest = Some((Instant::now(), outcome.clone()));
            outcome
        })
    }

    async fn ask(&self, external: &External) -> Result<Reading> {
        let slot = self.slot(external)?;
        let defined = slot.prepare(&self.keyring, &self.scope).await?;
        ensure!(!external.is_stand_in, "its metrics are known now, and are used from the next poll on");
        let read = async { defined.trigger.read(&external.definition.suffix, Timestamp::now()).await };
        defined.limit.run(&self.scope.namespace, read).await.inspect_err(|_| slot.expire())
    }

    fn slot(&self, external: &External) -> Result<&Slot> {
        self.slots.iter().find(|slot| slot.spec.position == external.position).context("the object has no such trigger")
    }

    /// A metric that was replaced during its read has no record any more, and gets a blank one.
    fn with_record<T>(&self, external: &External, change: impl FnOnce(&mut Record) -> T) -> T {
        let mut records = lock(&self.records);
        change(records.iter_mut().find(|record| record.metric == external.metric).unwrap_or(&mut Record::default()))
    }
}
