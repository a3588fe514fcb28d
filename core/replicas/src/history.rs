//! What an autoscaler remembers between syncs, and how that turns a proposal into a decision.
//!
//! Past proposals stabilise: replicas move only as far as every proposal in the window agrees. Past rescales use up
//! the rate limits. Both are kept only in memory, so a new history makes assumptions that can only delay a
//! scale-down.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::rules::{Behavior, Direction, Policy, Select};
use crate::situation::Situation;

/// The API's bound on `periodSeconds`.
const LONGEST_PERIOD: SignedDuration = SignedDuration::from_mins(30);

/// One autoscaler's recent proposals and rescales, oldest first.
#[derive(Clone, Debug)]
pub struct History {
    proposals: VecDeque<(Timestamp, i32)>,
    changes: VecDeque<(Timestamp, i32)>,
    /// The last rescale before this history began. Its size is unknown.
    inherited_rescale: Option<Timestamp>,
}

/// The outcome of a sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The count to set.
    pub replicas: i32,
    /// Set if earlier proposals overrode this one.
    pub stabilized: Option<Stabilization>,
    /// Set if a limit cut the stabilised count short.
    pub limited: Option<Limit>,
}

/// The window that overrode a proposal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stabilization {
    /// A lower proposal is still in the scale-up window.
    Up,
    /// A higher proposal is still in the scale-down window.
    Down,
}

/// The limit that applied. A rate counts only when it is strictly tighter than the range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// The scale-up rate.
    UpRate,
    /// The scale-down rate.
    DownRate,
    /// `maxReplicas`.
    Max,
    /// `minReplicas`.
    Min,
}

impl History {
    /// A history that begins at `now`, for a target that was last rescaled at `last_rescale`.
    ///
    /// `current` counts as a proposal, which holds replicas up for one window, and that rescale is taken to have used
    /// all that the scale-down policies allow.
    pub fn new(current: i32, last_rescale: Option<Timestamp>, now: Timestamp) -> Self {
        Self { proposals: [(now, current)].into(), changes: VecDeque::new(), inherited_rescale: last_rescale }
    }

    /// Records `proposal`, and decides how far to follow it.
    pub fn decide(&mut self, situation: &Situation, proposal: i32) -> Decision {
        let (stable, floor, ceiling) = match &situation.rules.behavior {
            Some(behavior) => (
                self.stabilize(situation, behavior, proposal),
                self.floor(situation, &behavior.down),
                self.ceiling(situation, &behavior.up),
            ),
            None => (self.recent_peak(situation, proposal), 0, situation.current.saturating_mul(2).max(4)),
        };
        // Of equal proposals in a row only the latest matters, since it is the last to leave a window.
        self.proposals.pop_back_if(|(_, previous)| *previous == proposal);
        self.proposals.push_back((situation.now, proposal));

        let (min, max) = (situation.rules.min, situation.rules.max);
        let (replicas, limited) = if stable > ceiling.min(max) {
            if ceiling < max { (ceiling, Some(Limit::UpRate)) } else { (max, Some(Limit::Max)) }
        } else if stable < floor.max(min) {
            if floor > min { (floor, Some(Limit::DownRate)) } else { (min, Some(Limit::Min)) }
        } else {
            (stable, None)
        };
        let held_down = situation.rules.behavior.is_some() && proposal >= situation.current;
        let window = if held_down { Stabilization::Up } else { Stabilization::Down };
        Decision { replicas, stabilized: (stable != proposal).then_some(window), limited }
    }

    /// Records that this autoscaler changed the target from `from` to `to` replicas.
    pub fn rescaled(&mut self, from: i32, to: i32, now: Timestamp) {
        self.changes.retain(|(at, _)| now.duration_since(*at) < LONGEST_PERIOD);
        self.changes.push_back((now, to.saturating_sub(from)));
    }

    /// Stops the windows for the `span` up to `now`, in which nothing could be proposed. They would otherwise be empty
    /// after an outage, and the first reading of a source that has lost its data would be followed at once.
    pub fn stall(&mut self, span: SignedDuration, now: Timestamp) {
        for (at, _) in &mut self.proposals {
            *at = at.checked_add(span).map_or(now, |later| later.min(now));
        }
    }

    /// Without `behavior`, the window's highest proposal stands, even where that adds replicas.
    fn recent_peak(&mut self, situation: &Situation, proposal: i32) -> i32 {
        let window = situation.settings.downscale_stabilization;
        self.proposals.retain(|(at, _)| situation.now.duration_since(*at) < window);
        self.proposals.iter().map(|(_, replicas)| *replicas).fold(proposal, i32::max)
    }

    fn stabilize(&mut self, situation: &Situation, behavior: &Behavior, proposal: i32) -> i32 {
        let up = behavior.up.window.unwrap_or_default();
        let down = behavior.down.window.unwrap_or(situation.settings.downscale_stabilization);
        self.proposals.retain(|(at, _)| situation.now.duration_since(*at) < up.max(down));
        let lowest = within(&self.proposals, up, situation.now).fold(proposal, i32::min);
        let highest = within(&self.proposals, down, situation.now).fold(proposal, i32::max);
        situation.current.clamp(lowest, highest)
    }

    /// The most replicas that the scale-up policies allow now.
    fn ceiling(&self, situation: &Situation, up: &Direction) -> i32 {
        let allowed = up.policies.iter().map(|policy| policy.step.above(self.base(situation, policy)));
        let chosen = match up.select {
            Select::Max => allowed.max(),
            Select::Min => allowed.min(),
            Select::Disabled => None,
        };
        chosen.map_or(situation.current, |ceiling| ceiling.max(situation.current))
    }

    /// The fewest replicas that the scale-down policies allow now.
    fn floor(&self, situation: &Situation, down: &Direction) -> i32 {
        let allowed = down.policies.iter().map(|policy| {
            let spent = self.inherited_rescale.is_some_and(|at| situation.now.duration_since(at) < policy.period);
            if spent { situation.current } else { policy.step.below(self.base(situation, policy)) }
        });
        let chosen = match down.select {
            Select::Max => allowed.min(),
            Select::Min => allowed.max(),
            Select::Disabled => None,
        };
        chosen.map_or(situation.current, |floor| floor.min(situation.current))
    }

    /// The replicas at the start of the policy's period, counting only this autoscaler's own changes.
    fn base(&self, situation: &Situation, policy: &Policy) -> i32 {
        within(&self.changes, policy.period, situation.now).fold(situation.current, i32::saturating_sub)
    }
}

fn within(records: &VecDeque<(Timestamp, i32)>, span: SignedDuration, now: Timestamp) -> impl Iterator<Item = i32> {
    records.iter().filter(move |(at, _)| now.duration_since(*at) < span).map(|(_, replicas)| *replicas)
}
