//! Format 1, as it is stored. Never change a type here: postcard has no field names, so the order and the types of the fields
//! are the format.

use serde::{Deserialize, Serialize};

use crate::{adaptive, demand, histogram, history, oom};

#[derive(Serialize, Deserialize)]
pub(super) struct History {
    cpu: Histogram,
    memory: Histogram,
    /// The first sample, the last, and their number.
    span: Option<(i64, i64, u64)>,
    floor: Option<OomFloor>,
    pods: Vec<PodTrack>,
    follower: Option<Follower>,
    demand: [Option<Demand>; 2],
    nodes: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Histogram {
    /// The reference time and the half-life.
    decay: Option<(i64, i64)>,
    first: u8,
    weights: Vec<f64>,
    total: f64,
}

#[derive(Serialize, Deserialize)]
struct OomFloor {
    request: i64,
    killed_at: i64,
    killed_request: i64,
    cause: Cause,
}

#[derive(Serialize, Deserialize)]
enum Cause {
    Limit(i64, (i64, i64)),
    FixedLimit(i64),
    Node(i64),
}

#[derive(Serialize, Deserialize)]
struct PodTrack {
    key: [u8; 8],
    last_sample: i64,
    last_kill: i64,
    window_end: i64,
    sampled_peak: i64,
    peak: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct Follower {
    recent: Histogram,
    cpu: Option<i64>,
    memory: Option<i64>,
    waste: f64,
    growths_in_a_row: u8,
    decided_at: i64,
    changes: Vec<i64>,
}

#[derive(Serialize, Deserialize)]
struct Demand {
    totals: Histogram,
    first: i64,
    last: i64,
}

impl From<history::History> for History {
    fn from(history::History { cpu, memory, span, floor, pods, follower, demand, nodes }: history::History) -> Self {
        let pod = |history::PodTrack { key, last_sample, last_kill, window_end, sampled_peak, peak }| PodTrack {
            key: key.0,
            last_sample,
            last_kill,
            window_end,
            sampled_peak,
            peak,
        };
        let total = |demand::Demand { totals, first, last }| Demand { totals: totals.into(), first, last };
        Self {
            cpu: cpu.into(),
            memory: memory.into(),
            span: span.map(|history::Span { first, last, samples }| (first, last, samples)),
            floor: floor.map(Into::into),
            pods: pods.into_iter().map(pod).collect(),
            follower: follower.map(|follower| (*follower).into()),
            demand: demand.map(|demand| demand.map(|demand| total(*demand))),
            nodes,
        }
    }
}

impl From<History> for history::History {
    fn from(History { cpu, memory, span, floor, pods, follower, demand, nodes }: History) -> Self {
        let pod = |PodTrack { key, last_sample, last_kill, window_end, sampled_peak, peak }| history::PodTrack {
            key: history::PodKey(key),
            last_sample,
            last_kill,
            window_end,
            sampled_peak,
            peak,
        };
        let total = |Demand { totals, first, last }| Box::new(demand::Demand { totals: totals.into(), first, last });
        Self {
            cpu: cpu.into(),
            memory: memory.into(),
            span: span.map(|(first, last, samples)| history::Span { first, last, samples }),
            floor: floor.map(Into::into),
            pods: pods.into_iter().map(pod).collect(),
            follower: follower.map(|follower| Box::new(follower.into())),
            demand: demand.map(|demand| demand.map(total)),
            nodes,
        }
    }
}

impl From<histogram::Histogram> for Histogram {
    fn from(histogram::Histogram { decay, first, weights, total }: histogram::Histogram) -> Self {
        Self { decay: decay.map(|decay| (decay.reference, decay.half_life)), first, weights, total }
    }
}

impl From<Histogram> for histogram::Histogram {
    fn from(Histogram { decay, first, weights, total }: Histogram) -> Self {
        let decay = decay.map(|(reference, half_life)| histogram::Decay { reference, half_life });
        Self { decay, first, weights, total }
    }
}

impl From<oom::OomFloor> for OomFloor {
    fn from(oom::OomFloor { request, kill }: oom::OomFloor) -> Self {
        let cause = match kill.cause {
            oom::Cause::Limit { limit, ratio } => Cause::Limit(limit, ratio),
            oom::Cause::FixedLimit { limit } => Cause::FixedLimit(limit),
            oom::Cause::Node { usage } => Cause::Node(usage),
        };
        Self { request, killed_at: kill.at, killed_request: kill.request, cause }
    }
}

impl From<OomFloor> for oom::OomFloor {
    fn from(OomFloor { request, killed_at, killed_request, cause }: OomFloor) -> Self {
        let cause = match cause {
            Cause::Limit(limit, ratio) => oom::Cause::Limit { limit, ratio },
            Cause::FixedLimit(limit) => oom::Cause::FixedLimit { limit },
            Cause::Node(usage) => oom::Cause::Node { usage },
        };
        Self { request, kill: oom::Kill { at: killed_at, request: killed_request, cause } }
    }
}

impl From<adaptive::Follower> for Follower {
    fn from(live: adaptive::Follower) -> Self {
        let adaptive::Follower { recent, cpu, memory, waste, growths_in_a_row, decided_at, changes } = live;
        Self { recent: recent.into(), cpu, memory, waste, growths_in_a_row, decided_at, changes }
    }
}

impl From<Follower> for adaptive::Follower {
    fn from(Follower { recent, cpu, memory, waste, growths_in_a_row, decided_at, changes }: Follower) -> Self {
        Self { recent: recent.into(), cpu, memory, waste, growths_in_a_row, decided_at, changes }
    }
}
