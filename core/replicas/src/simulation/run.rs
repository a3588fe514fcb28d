//! The simulated autoscaler and its pods.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::forecast::{Demand, forecast};
use crate::history::{History, Limit, Stabilization};
use crate::per_pod::evenly_shared;
use crate::proposal::{Load, round_up};
use crate::rules::Rules;
use crate::situation::{Settings, Situation};

const SYNC_PERIOD: SignedDuration = SignedDuration::from_secs(15);
/// A longer time between two rows is a hole in the data, and counts only this much.
const LONGEST_ROW: SignedDuration = SignedDuration::from_hours(1);
/// The engine works in integers. This many of them make one pod's capacity.
const CAPACITY: f64 = 1e12;

/// The demand from one moment until the next row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    /// Later than the row before.
    pub at: Timestamp,
    /// In pods at 100%.
    pub demand: f64,
}

impl Row {
    pub(super) fn length_until(self, next: Timestamp) -> SignedDuration {
        next.duration_since(self.at).min(LONGEST_ROW)
    }
}

/// An autoscaler to simulate.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    /// The replica range and `behavior`.
    pub rules: Rules,
    /// The share of its capacity that each pod should use, above 0.
    pub target: f64,
    /// How long a new pod needs before it serves.
    pub start_up: SignedDuration,
    /// Whether the forecast adds its proposal.
    pub forecast: bool,
}

/// The replica count in force during each row, which depends only on the rows before it.
pub fn simulate(rows: &[Row], setup: &Setup) -> Vec<i32> {
    let Some(first) = rows.first() else { return Vec::new() };
    let mut autoscaler = Autoscaler {
        setup,
        settings: Settings::default(),
        history: History::new(setup.rules.min, None, first.at),
        demand: Demand::default(),
        pods: Pods::new(setup.rules.min),
        last_sync: first.at,
        last_proposal: setup.rules.min,
    };
    let later = rows.windows(2).map(|pair| autoscaler.see(pair[0], pair[1].at));
    [setup.rules.min].into_iter().chain(later).collect()
}

struct Autoscaler<'a> {
    setup: &'a Setup,
    settings: Settings,
    history: History,
    demand: Demand,
    pods: Pods,
    last_sync: Timestamp,
    last_proposal: i32,
}

impl Autoscaler<'_> {
    /// Takes in a row that ended at `now`, and returns the count for the next one.
    ///
    /// A real autoscaler would sync every 15 s on the same reading. Only the syncs that can change anything are run:
    /// the first, those that follow while a rate limit or the scale-up window holds the count, and the last.
    fn see(&mut self, row: Row, now: Timestamp) -> i32 {
        let (setup, length) = (self.setup, row.length_until(now));
        if setup.forecast {
            let starts = (0..length.as_secs()).step_by(Demand::RESOLUTION.as_secs() as usize);
            for second in starts {
                self.demand.record(row.at + SignedDuration::from_secs(second), row.demand);
            }
        }
        if now.duration_since(self.last_sync) < SYNC_PERIOD {
            return self.pods.count;
        }
        let situation = |current, now| Situation { settings: &self.settings, rules: &setup.rules, current, now };
        // The previous row's last sync. It starts that proposal's time in the scale-down window.
        self.history.decide(&situation(self.pods.count, now - SYNC_PERIOD), self.last_proposal);

        let ready = self.pods.ready_before(now);
        self.last_proposal = self.propose(&situation(self.pods.count, now), row.demand, ready);
        let mut count = self.pods.count;
        for sync in 0..(length.as_secs() / SYNC_PERIOD.as_secs()).max(1) {
            self.last_sync = now.checked_add(SYNC_PERIOD * sync as i32).unwrap_or(now);
            let decision = self.history.decide(&situation(count, self.last_sync), self.last_proposal);
            if decision.replicas != count {
                self.history.rescaled(count, decision.replicas, self.last_sync);
                count = decision.replicas;
            }
            let rate_limited = matches!(decision.limited, Some(Limit::UpRate | Limit::DownRate));
            if !rate_limited && decision.stabilized != Some(Stabilization::Up) {
                break;
            }
        }
        self.pods.set(count, now, setup.start_up);
        count
    }

    fn propose(&self, situation: &Situation, demand: f64, ready: i32) -> i32 {
        let target = self.setup.target;
        // Slightly less than the demand, so that floating point cannot turn exactly 10 pods' worth into 11 pods.
        let usage = (demand * CAPACITY * (1.0 - 1e-12)).min(1e30) as i128;
        let plain = if ready > 0 {
            evenly_shared(situation, ready, usage, (target * CAPACITY).round() as i64)
        } else {
            round_up(usage as f64 / CAPACITY / target)
        };
        if !self.setup.forecast {
            return plain;
        }
        let load = Load { total: demand, per_replica: target };
        plain.max(forecast(situation, &self.demand, load, self.setup.start_up).replicas)
    }
}

/// A workload's pods. Time must not go backward between calls.
pub(super) struct Pods {
    count: i32,
    /// The groups of pods that do not serve yet, oldest first: when each will, and its size.
    starting: VecDeque<(Timestamp, i32)>,
}

impl Pods {
    /// Pods that all serve.
    pub(super) fn new(count: i32) -> Self {
        Self { count, starting: VecDeque::new() }
    }

    pub(super) fn set(&mut self, count: i32, now: Timestamp, start_up: SignedDuration) {
        if count > self.count {
            self.starting.push_back((now.checked_add(start_up).unwrap_or(Timestamp::MAX), count - self.count));
        }
        let mut surplus = self.count - count;
        while surplus > 0
            && let Some((at, size)) = self.starting.pop_back()
        {
            if size > surplus {
                self.starting.push_back((at, size - surplus));
            }
            surplus -= size;
        }
        self.count = count;
    }

    /// How many served just before `now`.
    pub(super) fn ready_before(&mut self, now: Timestamp) -> i32 {
        while self.starting.pop_front_if(|(at, _)| *at < now).is_some() {}
        self.count - self.starting.iter().map(|(_, size)| size).sum::<i32>()
    }

    /// When the next group of pods begins to serve.
    pub(super) fn next_start(&self) -> Option<Timestamp> {
        self.starting.front().map(|(at, _)| *at)
    }
}
