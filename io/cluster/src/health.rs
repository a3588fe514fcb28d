//! Readiness, which waits for every gate, and liveness, which wants passes to keep finishing.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;

use crate::metrics::{Gauges, Metrics};

/// As upstream, a binary is dead after this many intervals with no finished pass.
const MISSED_PASSES: u32 = 5;

#[derive(Clone)]
pub struct Health {
    state: Arc<Mutex<State>>,
    passes: Counter,
    stale_watches: Gauges,
}

#[derive(Default)]
struct State {
    /// What keeps each gate shut.
    gates: Vec<Option<String>>,
    /// The interval at which passes are expected, and when the last finished.
    expected: Option<(Duration, Instant)>,
}

/// One thing that readiness waits for.
#[derive(Clone)]
pub struct Gate {
    health: Health,
    index: usize,
}

impl Health {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let passes = metrics.register("podfit_passes", "Periodic passes finished", Counter::default());
        let stale_watches = metrics.gauges("podfit_stale_watches", "Watches that are out of date or have never listed");
        Self { state: Arc::default(), passes, stale_watches }
    }

    /// Counts the stale watches of a resource.
    pub(crate) fn stale_gauge(&self, resource: &str) -> Gauge {
        self.stale_watches.get_or_create(&vec![("resource", resource.into())]).clone()
    }

    /// Adds a gate, shut for the given reason.
    pub fn gate(&self, waiting_for: impl Into<String>) -> Gate {
        let mut state = self.state();
        state.gates.push(Some(waiting_for.into()));
        Gate { health: self.clone(), index: state.gates.len() - 1 }
    }

    /// From now on a pass is due at this interval. `None` for a standby, which makes none.
    pub fn expect_passes(&self, interval: Option<Duration>) {
        self.state().expected = interval.map(|interval| (interval, Instant::now()));
    }

    pub fn pass_finished(&self) {
        self.passes.inc();
        if let Some((_, last)) = &mut self.state().expected {
            *last = Instant::now();
        }
    }

    /// Why it is not ready, one line for each shut gate. A binary that has set up no gate yet is still starting.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        let state = self.state();
        let shut: Vec<_> = state.gates.iter().flatten().map(String::as_str).collect();
        match (state.gates.is_empty(), shut.is_empty()) {
            (true, _) => Err("starting".into()),
            (_, true) => Ok(()),
            _ => Err(shut.join("\n")),
        }
    }

    pub(crate) fn liveness(&self) -> Result<(), String> {
        match self.state().expected {
            Some((interval, last)) if last.elapsed() > (interval * MISSED_PASSES).max(Duration::from_secs(60)) => {
                Err(format!("no pass has finished for {}", podfit_api::duration::readable(last.elapsed())))
            }
            _ => Ok(()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gate {
    pub fn open(&self) {
        self.health.state().gates[self.index] = None;
    }

    /// Shuts it. Returns whether the reason is new, and so worth a log line.
    pub fn shut(&self, reason: String) -> bool {
        self.health.state().gates[self.index].replace(reason.clone()) != Some(reason)
    }
}
