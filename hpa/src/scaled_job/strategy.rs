//! How many Jobs to start: the triggers' work becomes a demand, and a strategy weighs it against unfinished Jobs.
//!
//! `minReplicaCount` Jobs always run. They come out of the maximum, and are not counted against the demand.

use anyhow::{Context, Result, bail, ensure};
use podfit_api::keda::{DEFAULT_MAX_REPLICAS, ScaledJobSpec};
use podfit_triggers::settings::number;

/// The sizing rules of one ScaledJob.
#[derive(Clone, Copy, Debug)]
pub struct Sizing {
    standing: i64,
    /// The most Jobs beyond the standing ones.
    room: i64,
    combination: Combination,
    strategy: Strategy,
}

#[derive(Clone, Copy, Debug)]
enum Combination {
    Max,
    Min,
    Average,
    Sum,
}

#[derive(Clone, Copy, Debug)]
enum Strategy {
    /// The queue still counts the items that running Jobs hold.
    Default,
    /// The queue counts only items that no Job has taken.
    Accurate,
    /// As `Accurate`, but pending Jobs are not expected to take any.
    Eager,
    Custom {
        deduction: i64,
        running_share: f64,
    },
}

/// What one active trigger reports.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The length of its queue.
    pub items: f64,
    /// The items that one Job is for.
    pub per_job: f64,
}

/// A ScaledJob's Jobs that are neither complete nor failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unfinished {
    /// All of them.
    pub all: i64,
    /// Those that have not begun work.
    pub pending: i64,
}

impl Sizing {
    /// Reads the range and `scalingStrategy`.
    pub fn new(spec: &ScaledJobSpec) -> Result<Self> {
        let (min, max) = (
            i64::from(spec.min_replica_count.unwrap_or(0)),
            i64::from(spec.max_replica_count.unwrap_or(DEFAULT_MAX_REPLICAS)),
        );
        ensure!(min >= 0 && max >= 0, "minReplicaCount and maxReplicaCount cannot be negative");
        let settings = spec.scaling_strategy.clone().unwrap_or_default();
        let combination = match settings.multiple_scalers_calculation.as_deref().unwrap_or_default() {
            "" | "max" => Combination::Max,
            "min" => Combination::Min,
            "avg" => Combination::Average,
            "sum" => Combination::Sum,
            other => bail!("multipleScalersCalculation is {other:?}; supported: max, min, avg, sum"),
        };
        let strategy = match settings.strategy.as_deref().unwrap_or_default() {
            "" | "default" => Strategy::Default,
            "accurate" => Strategy::Accurate,
            "eager" => Strategy::Eager,
            "custom" => Strategy::Custom {
                deduction: settings.custom_scaling_queue_length_deduction.unwrap_or(0).into(),
                running_share: number(settings.custom_scaling_running_job_percentage.as_deref().unwrap_or("1"))
                    .context("customScalingRunningJobPercentage")?,
            },
            other => bail!("scalingStrategy.strategy is {other:?}; supported: default, accurate, eager, custom"),
        };
        let standing = min.min(max);
        Ok(Self { standing, room: max - standing, combination, strategy })
    }

    /// Whether some Jobs run even without work.
    pub fn has_standing_jobs(&self) -> bool {
        self.standing > 0
    }

    /// Whether the strategy needs to know which Jobs are pending.
    pub fn weighs_pending_jobs(&self) -> bool {
        matches!(self.strategy, Strategy::Accurate | Strategy::Eager)
    }

    /// The number of Jobs to start now. With those unfinished it never passes the maximum.
    pub fn jobs_to_start(&self, work: &[Work], unfinished: Unfinished) -> i64 {
        if unfinished.all < self.standing {
            return self.standing - unfinished.all;
        }
        let (items, wanted) = self.demand(work);
        let (running, pending) = (unfinished.all - self.standing, unfinished.pending);
        let free = self.room - running;
        let jobs = match self.strategy {
            Strategy::Default => (wanted - running).min(items),
            Strategy::Accurate => (wanted - pending).min(items),
            Strategy::Eager => wanted.min(free - pending),
            Strategy::Custom { deduction, running_share } => {
                (wanted - deduction).saturating_sub((running as f64 * running_share) as i64).min(items)
            }
        };
        jobs.min(free).max(0)
    }

    /// The items waiting, and the Jobs that they call for.
    fn demand(&self, work: &[Work]) -> (i64, i64) {
        let room = self.room as f64;
        let pairs = work.iter().map(|work| (work.items, (work.items / work.per_job).min(room)));
        let add = |sum: (f64, f64), next: (f64, f64)| (sum.0 + next.0, sum.1 + next.1);
        let count = work.len() as f64;
        let combined = match self.combination {
            Combination::Max => pairs.reduce(|best, next| if next.0 > best.0 { next } else { best }),
            Combination::Min => pairs.reduce(|best, next| if next.0 < best.0 { next } else { best }),
            Combination::Sum => pairs.reduce(add),
            Combination::Average => pairs.reduce(add).map(|(items, jobs)| (items / count, jobs / count)),
        };
        let (items, jobs) = combined.unwrap_or_default();
        (items.ceil() as i64, jobs.min(room).ceil() as i64)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;

    fn sizing(min: i32, max: i32, strategy: Value) -> Result<Sizing> {
        let spec = json!({"jobTargetRef": {}, "triggers": [], "minReplicaCount": min, "maxReplicaCount": max,
            "scalingStrategy": strategy});
        Sizing::new(&serde_json::from_value(spec).unwrap())
    }

    fn queue(items: f64, per_job: f64) -> Work {
        Work { items, per_job }
    }

    #[test]
    fn each_strategy_weighs_running_and_pending_jobs_in_its_own_way() {
        let custom = json!({"strategy": "custom", "customScalingQueueLengthDeduction": 1,
            "customScalingRunningJobPercentage": "0.5"});
        let named = |name| json!({"strategy": name});
        for (strategy, jobs) in [(json!({}), 1), (named("accurate"), 5), (named("eager"), 6), (custom, 3)] {
            let sizing = sizing(0, 20, strategy).unwrap();
            assert_eq!(
                sizing.jobs_to_start(&[queue(11.0, 2.0)], Unfinished { all: 5, pending: 1 }),
                jobs,
                "{sizing:?}"
            );
        }
    }

    #[test]
    fn triggers_combine_by_queue_length() {
        for (calculation, jobs) in [("max", 3), ("min", 8), ("avg", 6), ("sum", 11)] {
            let sizing = sizing(0, 20, json!({"multipleScalersCalculation": calculation})).unwrap();
            assert_eq!(sizing.jobs_to_start(&[queue(30.0, 10.0), queue(8.0, 1.0)], Unfinished::default()), jobs);
        }
    }

    #[test]
    fn standing_jobs_start_first_and_are_not_counted_against_the_queue() {
        let sizing = sizing(2, 10, json!({})).unwrap();
        assert_eq!(sizing.jobs_to_start(&[], Unfinished::default()), 2);
        assert_eq!(sizing.jobs_to_start(&[], Unfinished { all: 2, pending: 0 }), 0);
        assert_eq!(sizing.jobs_to_start(&[queue(3.0, 1.0)], Unfinished { all: 2, pending: 0 }), 3);
    }

    #[test]
    fn an_unknown_strategy_is_refused_with_the_known_ones() {
        assert!(sizing(0, 1, json!({"strategy": "greedy"})).unwrap_err().to_string().contains("accurate"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_strategy_passes_the_maximum(
            strategy in prop::sample::select(&["default", "accurate", "eager", "custom"][..]),
            (min, max, all, pending) in (0..10, 0..20, 0..25_i64, 0..25_i64),
            items in prop_oneof![0.0..50.0, Just(f64::MAX)],
        ) {
            let sizing = sizing(min, max, json!({"strategy": strategy, "customScalingRunningJobPercentage": "0"})).unwrap();
            let jobs = sizing.jobs_to_start(&[queue(items, 1.0)], Unfinished { all, pending: pending.min(all) });
            prop_assert!(jobs == 0 || (jobs > 0 && all + jobs <= max.into()));
        }
    }
}
