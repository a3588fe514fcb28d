//! The method. It forecasts the peak that is coming and not the mean, because bursts are what goes unserved.

use jiff::SignedDuration;

use super::clock_changes::ClockChanges;
use super::demand::Demand;
use crate::proposal::{Load, round_up};
use crate::situation::Situation;

const MINUTE: i64 = 60;
const DAYS: i64 = 7;
/// How much earlier or later than on other days a daily burst may come.
const JITTER: i64 = 30 * MINUTE;
/// A day's level is its mean demand over this time.
const LEVEL: i64 = 60 * MINUTE;
/// How long a burst is expected to come back.
const RECENT: i64 = 90 * MINUTE;
/// For this time plus the lead time, a peak keeps all the replicas that it asked for.
const LATEST: i64 = 10 * MINUTE;
/// A peak needs less headroom than ordinary demand, so it may load replicas to this multiple of their target.
const PEAK_LOAD: f64 = 1.1;
/// Keeps floating point from turning exactly 10 replicas into 9 or 11.
const ROUNDING_SLACK: f64 = 1e-9;

/// What the forecast asks for, on one metric.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Forecast {
    /// The proposal, before stabilisation and limits.
    pub replicas: i32,
    /// Which part of the method gave that count.
    pub basis: Basis,
    /// The demand behind that count.
    pub demand: f64,
    /// The peak that earlier days suggest for this time. It needs two such days.
    pub daily_peak: Option<f64>,
    /// How many of the last seven days have demand on record around this time.
    pub days: usize,
}

/// The parts of the method. The one that asks for the most replicas wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    /// The demand around this time on earlier days.
    DailyPattern,
    /// The highest demand of the last 90 minutes.
    RecentPeak,
    /// The demand now.
    CurrentDemand,
}

/// The replicas to have now, for pods that need `lead_time` to start. `load` is the latest reading.
///
/// Only the daily pattern can wake a workload that is at zero.
pub fn forecast(situation: &Situation, history: &Demand, load: Load, lead_time: SignedDuration) -> Forecast {
    let (now, lead_time) = (situation.now.as_second(), lead_time.as_secs());
    let needed = |demand: f64| round_up(demand / load.per_replica - ROUNDING_SLACK);
    let peaks = daily_peaks(situation, history, load, lead_time);
    // The second highest, so that one odd day is not repeated.
    let daily_peak = peaks.get(1).copied();
    let mut best =
        Forecast { replicas: 0, basis: Basis::CurrentDemand, demand: load.total, daily_peak, days: peaks.len() };
    let mut consider = |basis, demand, replicas| {
        if replicas > best.replicas {
            best = Forecast { replicas, basis, demand, ..best };
        }
    };

    if situation.current > 0 {
        for (span, allowed_load) in [(LATEST + lead_time, 1.0), (RECENT, PEAK_LOAD)] {
            let peak = history.peak(now - span..now + 1).unwrap_or(0.0);
            consider(Basis::RecentPeak, peak, needed(peak / allowed_load));
        }

        // The tolerance lets a plain autoscaler stay anywhere within 10% of the ideal count. An autoscaler that the
        // forecast has moved could settle lower in that band than a plain one. So the forecast rises without any
        // tolerance, and comes down only as far as the top of the band.
        let least_load = load.per_replica * situation.tolerated_ratios().start();
        let top_of_band = if least_load > 0.0 { (load.total / least_load + ROUNDING_SLACK) as i32 } else { i32::MAX };
        consider(Basis::CurrentDemand, load.total, needed(load.total).max(top_of_band.min(situation.current)));
    }
    if let Some(peak) = daily_peak {
        consider(Basis::DailyPattern, peak, needed(peak / PEAK_LOAD));
    }
    best
}

/// For each earlier day on record, its peak around this time, moved toward today's level. The highest comes first.
fn daily_peaks(situation: &Situation, history: &Demand, load: Load, lead_time: i64) -> Vec<f64> {
    // Half a replica is added to each level, so that two idle hours count as equal.
    let level = |second| Some(history.mean_before(second, LEVEL)? + load.per_replica / 2.0);
    let level_now = level(situation.now.as_second());
    let peak_around = |then: i64| {
        let growth = level_now.zip(level(then)).map_or(1.0, |(now, then)| (now / then).clamp(0.5, 2.0));
        // The square root, because a busy hour is only weak evidence of a higher peak.
        Some(history.peak(then - JITTER..then + lead_time + JITTER)? * growth.sqrt())
    };
    let clocks = ClockChanges::within(Demand::LENGTH, situation.now);
    let peak_of_day = |days| clocks.same_time_of_day(days).filter_map(peak_around).reduce(f64::max);
    let mut peaks: Vec<_> = (1..=DAYS).filter_map(peak_of_day).collect();
    peaks.sort_by(|a, b| b.total_cmp(a));
    peaks
}
