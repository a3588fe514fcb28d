//! An autoscaler's replica range and `behavior`.

use jiff::SignedDuration;

use crate::proposal::round_up;

/// The limits that an autoscaler sets on its own decisions.
#[derive(Clone, Debug, PartialEq)]
pub struct Rules {
    /// `minReplicas`.
    pub min: i32,
    /// `maxReplicas`.
    pub max: i32,
    /// `behavior`. Even an empty one changes the limits: without it, a sync may reach max(2 × current, 4).
    pub behavior: Option<Behavior>,
}

/// Why a sync is settled without reading any metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Override {
    /// Someone set the target to zero, which switches autoscaling off.
    Disabled,
    /// The target is above the maximum, and goes to it.
    AboveMax,
    /// The target is below the minimum, and goes to it.
    BelowMin,
}

impl Rules {
    /// The count that the range alone dictates, if `current` lies outside it.
    pub fn overrule(&self, current: i32) -> Option<(i32, Override)> {
        if current == 0 && self.min != 0 {
            Some((0, Override::Disabled))
        } else if current > self.max {
            Some((self.max, Override::AboveMax))
        } else if current < self.min {
            Some((self.min, Override::BelowMin))
        } else {
            None
        }
    }
}

/// How fast replicas may move each way. The default is the API server's for `behavior: {}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Behavior {
    /// `scaleUp`.
    pub up: Direction,
    /// `scaleDown`.
    pub down: Direction,
}

impl Default for Behavior {
    fn default() -> Self {
        let policy = |step| Policy { step, period: SignedDuration::from_secs(15) };
        let direction = |window, policies| Direction { window, select: Select::Max, policies, tolerance: None };
        Self {
            up: direction(Some(SignedDuration::ZERO), vec![policy(Step::Pods(4)), policy(Step::Percent(100))]),
            down: direction(None, vec![policy(Step::Percent(100))]),
        }
    }
}

/// The rules for one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct Direction {
    /// How long every proposal must have agreed before replicas move this way. If unset, the flag applies.
    pub window: Option<SignedDuration>,
    /// Which policy applies.
    pub select: Select,
    /// The rate limits.
    pub policies: Vec<Policy>,
    /// The tolerance on this side of the target. If unset, the flag applies.
    pub tolerance: Option<f64>,
}

/// `selectPolicy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    /// The policy that allows the largest change.
    Max,
    /// The policy that allows the smallest change.
    Min,
    /// No change in this direction.
    Disabled,
}

/// At most `step` within any `period`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// The largest change.
    pub step: Step,
    /// The time over which changes add up.
    pub period: SignedDuration,
}

/// The size of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A number of replicas.
    Pods(i32),
    /// A share of the replicas at the start of the period.
    Percent(i32),
}

impl Step {
    /// The most replicas that may follow `base`. As upstream, it uses floating point, so 50 plus 10% allows 56.
    pub(crate) fn above(self, base: i32) -> i32 {
        match self {
            Self::Pods(pods) => base.saturating_add(pods),
            Self::Percent(percent) => round_up(f64::from(base) * (1.0 + f64::from(percent) / 100.0)),
        }
    }

    /// The fewest replicas that may follow `base`. As upstream, it uses floating point, so 10 minus 90% allows 0.
    pub(crate) fn below(self, base: i32) -> i32 {
        match self {
            Self::Pods(pods) => base.saturating_sub(pods),
            Self::Percent(percent) => (f64::from(base) * (1.0 - f64::from(percent) / 100.0)) as i32,
        }
    }
}
