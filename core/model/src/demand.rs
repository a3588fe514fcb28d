//! Sizing a resource that a horizontal autoscaler scales on by utilisation.
//!
//! Such an autoscaler keeps usage per pod at a fixed share of the request, so usage per pod says nothing about the right
//! request. Sizing from it feeds back: a smaller request adds replicas, which lowers usage per pod, and so on. The
//! workload's total demand does not depend on either choice, so the request is worked out from that:
//!
//! ```text
//! request = the template's, kept between demand / (utilisation × maxReplicas) and demand / (utilisation × minReplicas)
//! ```
//!
//! With 6 cores of demand, a target of 60% and 2 to 30 replicas, anything from about 0.4 to 6 cores is left alone.

use podfit_api::Resource;
use serde::{Deserialize, Serialize};

use crate::{Band, Histogram, History, Settings, UnixTime, buckets, scale};

/// Pods within this factor of the request are left alone. The margin on demand more than covers it.
const TOLERANCE: f64 = 1.1;
/// Totals are stored divided by this, which stretches the buckets to 10,000 cores and 10 TB.
const STRETCH: i64 = 10;

/// One container's usage of one resource, summed over the workload's pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Demand {
    pub(crate) totals: Histogram,
    pub(crate) first: UnixTime,
    pub(crate) last: UnixTime,
}

/// What the horizontal autoscaler may do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scaling {
    /// The usage it aims at, as a fraction of the request.
    pub utilization: f64,
    /// The fewest replicas.
    pub min_replicas: i64,
    /// The most replicas.
    pub max_replicas: i64,
}

/// A container that counts towards the autoscaler's utilisation.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    /// Its history, with totals from [`History::add_total`].
    pub history: &'a History,
    /// Its settings.
    pub settings: &'a Settings,
    /// Its request in the pod template.
    pub template: i64,
    /// Whether the VPA may change that request.
    pub sized: bool,
}

/// Which rule sets the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The autoscaler has room to work, so the template's request stands.
    Hold,
    /// The workload idles at its fewest replicas.
    Shrink,
    /// The workload needs more than its most replicas.
    Grow,
}

/// How the sized members' requests relate to the template's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    /// The rule that applies.
    pub rule: Rule,
    /// What each template request is multiplied by.
    pub factor: f64,
}

impl History {
    /// Records what all pods together use of this container's resource.
    pub fn add_total(&mut self, resource: Resource, total: i64, at: UnixTime, settings: &Settings) {
        let demand = self.demand[usize::from(resource == Resource::Memory)]
            .get_or_insert_with(|| Box::new(Demand { totals: Histogram::default(), first: at, last: at }));
        let half_life = settings.resources[resource].half_life;
        demand.totals.add(buckets::index(resource, total / STRETCH), 1.0, at, half_life);
        if at - demand.last > settings.resources[resource].confidence_interval {
            // What came before such a gap has decayed, and no longer vouches for a smaller request.
            demand.first = at;
        }
        demand.last = demand.last.max(at);
    }
}

impl Member<'_> {
    /// Peak demand with the margin, and whether it has been watched for long enough to shrink by.
    fn demand(&self, resource: Resource) -> Option<(f64, bool)> {
        let demand = self.history.demand[usize::from(resource == Resource::Memory)].as_ref()?;
        let tuning = &self.settings.resources[resource];
        let peak = demand.totals.percentile(resource, tuning.percentiles.upper)?;
        let on_scale = peak < buckets::end(resource, buckets::COUNT);
        let trusted = on_scale && demand.last - demand.first >= tuning.confidence_interval;
        Some((peak * STRETCH as f64 * (1.0 + self.settings.margin), trusted))
    }
}

impl Scaling {
    /// Decides for all the containers that the autoscaler sums.
    pub fn judge(&self, resource: Resource, members: &[Member]) -> Verdict {
        let hold = Verdict { rule: Rule::Hold, factor: 1.0 };
        let template = |sized| members.iter().filter(|m| m.sized == sized).map(|m| m.template as f64).sum::<f64>();
        let (sized, fixed) = (template(true), template(false));
        if sized <= 0.0 || self.utilization <= 0.0 {
            return hold;
        }
        let demands = || members.iter().map(|member| member.demand(resource));
        let total: f64 = demands().flatten().map(|(peak, _)| peak).sum();
        let factor_at =
            |replicas: i64| ((total / (self.utilization * replicas.max(1) as f64) - fixed) / sized).max(0.0);

        let (least, most) = (factor_at(self.max_replicas), factor_at(self.min_replicas));
        if least > 1.0 {
            Verdict { rule: Rule::Grow, factor: least }
        } else if most < 1.0 && demands().all(|demand| demand.is_some_and(|(_, trusted)| trusted)) {
            Verdict { rule: Rule::Shrink, factor: most }
        } else {
            hold
        }
    }
}

impl Verdict {
    /// The band for one sized member. Memory does not divide across replicas, so it keeps its ordinary estimate as a
    /// floor. Nothing shrinks below the container's share of the pod minimum.
    pub fn band(&self, resource: Resource, member: &Member, now: UnixTime) -> Band {
        let minimum = member.settings.minimum(resource).min(member.template);
        let target = scale(member.template, self.factor).max(minimum);
        let band = Band { lower: scale(target, 1.0 / TOLERANCE), target, upper: scale(target, TOLERANCE) };
        match member.history.estimate(resource, now, member.settings).filter(|_| resource == Resource::Memory) {
            Some(ordinary) => Band {
                lower: band.lower.max(ordinary.band.lower),
                target: band.target.max(ordinary.band.target),
                upper: band.upper.max(ordinary.band.upper),
            },
            None => band,
        }
    }
}

impl Demand {
    pub(crate) fn is_sound(&self) -> bool {
        self.totals.is_sound() && crate::is_time(self.first) && crate::is_time(self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{START, reading};
    use crate::{DAY, HOUR, PodKey, Seconds};

    const SCALING: Scaling = Scaling { utilization: 0.6, min_replicas: 10, max_replicas: 20 };

    fn watched(resource: Resource, total: i64, length: Seconds) -> History {
        let mut history = History::default();
        (START..=START + length)
            .step_by(3600)
            .for_each(|at| history.add_total(resource, total, at, &Settings::default()));
        history
    }

    #[test]
    fn the_rule_follows_from_where_demand_lies_in_the_replica_range() {
        let settings = &Settings::default();
        for (total, length, rule, targets) in [
            (6_000, DAY, Rule::Hold, 1000..=1000),
            (600, DAY, Rule::Shrink, 115..=140),
            (600, HOUR, Rule::Hold, 1000..=1000),
            (24_000, HOUR, Rule::Grow, 2300..=2450),
        ] {
            let member =
                Member { history: &watched(Resource::Cpu, total, length), settings, template: 1000, sized: true };
            let verdict = SCALING.judge(Resource::Cpu, &[member]);
            assert_eq!(verdict.rule, rule);
            assert!(targets.contains(&verdict.band(Resource::Cpu, &member, START).target), "{verdict:?}");
        }
    }

    #[test]
    fn one_sample_after_a_long_gap_shrinks_nothing() {
        let (settings, mut history) = (&Settings::default(), watched(Resource::Cpu, 6_000, DAY));
        history.add_total(Resource::Cpu, 600, START + 30 * DAY, settings);
        let member = Member { history: &history, settings, template: 1000, sized: true };
        assert_eq!(SCALING.judge(Resource::Cpu, &[member]).rule, Rule::Hold);
    }

    #[test]
    fn sized_containers_make_up_for_those_that_are_not() {
        let (settings, history) = (&Settings::default(), &watched(Resource::Cpu, 24_000, DAY));
        let member = |sized| Member { history, settings, template: 1000, sized };
        let both = SCALING.judge(Resource::Cpu, &[member(true), member(true)]).factor;
        let one = SCALING.judge(Resource::Cpu, &[member(true), member(false)]).factor;
        assert!((2.0 * both - (one + 1.0)).abs() < 1e-9);
    }

    #[test]
    fn memory_never_falls_below_the_ordinary_target() {
        let settings = &Settings::default();
        let mut history = watched(Resource::Memory, 1 << 30, DAY);
        history.add_sample(PodKey::of("pod"), reading(START, 1, 1 << 30), settings);
        let member = Member { history: &history, settings, template: 4 << 30, sized: true };
        let verdict = SCALING.judge(Resource::Memory, &[member]);
        assert_eq!(verdict.rule, Rule::Shrink);
        assert_eq!(verdict.band(Resource::Memory, &member, START).target, 1_238_659_775);
    }
}
