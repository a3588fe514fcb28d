//! Reads one object's triggers, and remembers what must last between reads: access, failures and the last poll.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::join_all;
use jiff::Timestamp;
use podfit_api::keda::Status;

use super::{Access, External, Keyring, Reading, Scope};
use crate::lock;
use crate::turnstile::Turnstile;

/// How long credentials that work are used before they are looked up again, so that revoking one has an effect.
const ACCESS_LIFETIME: Duration = Duration::from_mins(10);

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
    states: Vec<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Dropped by a failure, so that the next read picks up rotated credentials.
    access: Option<(Instant, Arc<Access>)>,
    turnstile: Arc<Turnstile>,
    failures: i32,
    latest: Option<(Instant, Outcome)>,
    polled: Option<(Instant, Outcome)>,
}

impl Feed {
    /// A feed for `triggers`. It goes on from the failures that `status` records, so a restart keeps a fallback.
    pub fn new(keyring: Arc<Keyring>, scope: Scope, triggers: &[External], status: Option<&Status>) -> Self {
        let state = |trigger: &External| {
            let health = status.and_then(|status| status.health.get(&trigger.metric));
            let turnstile = keyring.turnstiles.to(&trigger.definition.server);
            Mutex::new(State {
                turnstile,
                failures: health.map_or(0, |health| health.number_of_failures),
                ..State::default()
            })
        };
        let states = triggers.iter().map(state).collect();
        Self { keyring, scope, states }
    }

    /// Reads `triggers[positions]`, all at once. `triggers` are those that the feed was made for.
    pub async fn read(&self, triggers: &[External], positions: Range<usize>, freshness: Freshness) -> Vec<Outcome> {
        join_all(positions.map(|position| self.outcome(&triggers[position], &self.states[position], freshness))).await
    }

    /// The triggers anew, if their metrics turn out to differ from those in `_known`.
    pub async fn learn(&self, _known: &super::Triggers) -> Option<super::Triggers> {
        None
    }

    /// Calls `_on_active` whenever a trigger's server says that it is active. It never returns.
    pub async fn listen(&self, _on_active: impl Fn() + Sync) {
        std::future::pending().await
    }

    /// The latest outcomes at `positions`, if all have been read lately and one of them failed.
    pub fn failing(&self, positions: Range<usize>) -> Option<Vec<Outcome>> {
        let recent =
            |state: &Mutex<State>| lock(state).latest.clone().filter(|(at, _)| at.elapsed() < FAILURE_LIFETIME);
        let latest: Option<Vec<_>> = self.states[positions].iter().map(|state| Some(recent(state)?.1)).collect();
        latest.filter(|outcomes| outcomes.iter().any(|outcome| outcome.reading.is_err()))
    }

    async fn outcome(&self, trigger: &External, state: &Mutex<State>, freshness: Freshness) -> Outcome {
        if let (Freshness::Query(oldest), Some((at, polled))) = (freshness, &lock(state).polled)
            && at.elapsed() <= oldest
        {
            return polled.clone();
        }
        let turnstile = lock(state).turnstile.clone();
        let reading = turnstile.pass(self.ask(trigger, state)).await;
        let reading = reading.map_err(|error| format!("{}: {error:#}", trigger.label));
        let labelled = |warning| format!("{}: {warning}", trigger.label);
        let reading = reading.map(|reading| Reading { warning: reading.warning.map(labelled), ..reading });
        let mut state = lock(state);
        state.failures = if reading.is_ok() { 0 } else { state.failures.saturating_add(1) };
        state.access.take_if(|_| reading.is_err());
        let outcome = Outcome { reading, failures: state.failures };
        if trigger.cached && freshness == Freshness::Poll {
            state.polled = Some((Instant::now(), outcome.clone()));
        }
        state.latest = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn ask(&self, trigger: &External, state: &Mutex<State>) -> Result<Reading> {
        let known = lock(state).access.clone().filter(|(made, _)| made.elapsed() < ACCESS_LIFETIME);
        let access = match known {
            Some((_, access)) => access,
            None => {
                let access = Arc::new(self.keyring.access(trigger, &self.scope).await?);
                lock(state).access = Some((Instant::now(), access.clone()));
                access
            }
        };
        trigger.definition.source.read(&access, Timestamp::now()).await
    }
}
