//! Pausing evictions when the replacements of several workloads in a row are not sized.
//!
//! Three VPAs pause their own namespace. It takes three namespaces to pause the cluster, so one tenant cannot stop the others.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use podfit_disruption::BackOff;
use podfit_world::VpaKey;

use crate::plan::wave::Outcome;

const FAILURES_TO_PAUSE: usize = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct CircuitBreaker {
    cluster: Circuit,
    by_namespace: HashMap<Box<str>, Circuit>,
}

#[derive(Clone, Debug, Default)]
struct Circuit {
    /// Who has failed since a wave last worked or a pause began.
    failing: HashSet<Box<str>>,
    pause: Option<BackOff>,
}

impl Circuit {
    fn paused_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.pause.as_ref().filter(|pause| pause.holds(now)).map(|pause| pause.until)
    }

    fn fail(&mut self, who: Box<str>, now: Timestamp) {
        // Waves that were under way when the pause began do not lengthen it.
        if self.paused_until(now).is_some() {
            return;
        }
        self.failing.insert(who);
        if self.failing.len() >= FAILURES_TO_PAUSE {
            self.failing.clear();
            self.pause = Some(BackOff::after(self.pause.as_ref(), String::new(), now));
        }
    }
}

impl CircuitBreaker {
    pub fn record(&mut self, vpa: VpaKey, outcome: &Outcome, now: Timestamp) {
        match outcome {
            Outcome::Sized => {
                self.cluster = Circuit::default();
                self.by_namespace.remove(&*vpa.namespace);
            }
            Outcome::NotSized(_) => {
                self.cluster.fail((*vpa.namespace).into(), now);
                self.by_namespace.entry((*vpa.namespace).into()).or_default().fail((*vpa.name).into(), now);
            }
        }
    }

    pub fn paused_everywhere(&self, now: Timestamp) -> Option<Timestamp> {
        self.cluster.paused_until(now)
    }

    pub fn paused_in(&self, namespace: &str, now: Timestamp) -> Option<Timestamp> {
        self.by_namespace.get(namespace)?.paused_until(now)
    }

    pub fn sweep(&mut self, now: Timestamp) {
        self.by_namespace.retain(|_, circuit| circuit.pause.as_ref().is_none_or(|pause| !pause.is_forgotten(now)));
    }
}
