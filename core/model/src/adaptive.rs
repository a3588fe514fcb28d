//! The adaptive model: a request that follows load, for pods that can be resized without a restart.
//!
//! The histogram model reserves the daily peak all day, because it assumes that a change costs a restart. This one
//! asks for what the last half hour needed, and so has to ration its changes instead.
//!
//! - **CPU** wanted is the 92nd percentile of a histogram with a half-life of 15 minutes, drawn a little towards that
//!   of the whole history if that is higher, plus headroom. Sparse samples say less about the last half hour, so the
//!   whole history then counts for more.
//! - **Memory** wanted is the histogram model's percentile of daily peaks, plus headroom. It does not follow the hour.
//! - **Headroom** has a part that goes with the square root of usage: small containers are the burstier for their size.
//!   Memory whose daily peaks are all alike gets little of that part.
//! - **Pace.** A workload changes at most [`DAILY_RESIZES`] times in any 24 hours. It grows at once, and shrinks when
//!   waste has added up. The fewer changes are left, the more it takes, and the last few are kept for growth.

use podfit_api::{ByResource, Resource};
use serde::{Deserialize, Serialize};

use crate::{DAY, Histogram, History, MEBIBYTE, MINUTE, Seconds, Settings, UnixTime, round_up};

/// The most changes to one workload in any 24 hours. An answer to an OOM kill does not count.
pub const DAILY_RESIZES: usize = 24;
/// This many of them are never spent on shrinking.
const KEPT_FOR_GROWTH: usize = 5;
/// This many of those are never spent on CPU, since too little memory does more harm.
const KEPT_FOR_MEMORY: usize = 2;

pub(crate) const RECENT_HALF_LIFE: Seconds = 15 * MINUTE;
const CPU_PERCENTILE: f64 = 0.92;
/// The share of the gap up to the long-term percentile that is added.
const LONG_TERM_PULL: f64 = 0.09;
/// Samples that are further apart than this add [`SPARSE_PULL`] to that share, for each further such time.
const DENSE_INTERVAL: Seconds = 5 * MINUTE;
const SPARSE_PULL: f64 = 0.2;
/// As a fraction of usage, and as a multiple of its square root in millicores or bytes: 42m at 1 core, and 277 MB at
/// 1 GiB.
const HEADROOM: ByResource<(f64, f64)> = ByResource { cpu: (0.025, 0.55), memory: (0.06, 6500.0) };
/// Memory's headroom is at most this fraction of usage, plus the distance between its usual and its highest daily peaks.
const STEADY_HEADROOM: f64 = 0.17;

/// CPU is left alone while it is within this fraction of what is wanted.
const DEAD_BAND: f64 = 0.01;
/// CPU shrinks once the waste equals the whole request for this long.
const WASTE: f64 = 7.0 * MINUTE as f64;
/// Growth overshoots by the first fraction, doubled for each growth in a row up to the second, to get ahead of a trend.
const OVERSHOOT: (f64, f64) = (0.004, 0.25);
/// Memory shrinks once this fraction of it is spare.
const SPARE_MEMORY: f64 = 0.04;
/// Memory that grows is multiplied by this while its history is short or few changes are left, so that a rise takes few.
const MEMORY_STRIDE: f64 = 1.3;

/// The adaptive model's state for one container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Follower {
    pub recent: Histogram,
    pub(crate) cpu: Option<i64>,
    pub(crate) memory: Option<i64>,
    /// Seconds of the whole CPU request that have gone unwanted since it was last wanted in full.
    pub(crate) waste: f64,
    pub(crate) growths_in_a_row: u8,
    pub(crate) decided_at: UnixTime,
    /// When the workload changed, in the last 24 hours. Each of its containers keeps a copy.
    pub(crate) changes: Vec<UnixTime>,
}

/// Moves the adaptive requests of a workload's containers, as one change or none. Returns whether any moved.
pub fn follow(containers: &mut [(&mut History, &Settings)], now: UnixTime) -> bool {
    let records = containers.iter().filter_map(|(history, _)| history.follower.as_ref());
    let mut changes: Vec<_> =
        records.flat_map(|follower| &follower.changes).copied().filter(|at| now - at < DAY).collect();
    changes.sort_unstable();
    changes.dedup();
    // Changes are told apart by their time, so there is at most one a second.
    let left = if changes.last() == Some(&now) { 0 } else { DAILY_RESIZES.saturating_sub(changes.len()) };

    let mut moved = false;
    for (history, settings) in containers.iter_mut() {
        let Some(mut follower) = history.follower.take() else { continue };
        moved |= follower.move_cpu(history, settings, left, now);
        moved |= follower.move_memory(history, settings, left, now);
        history.follower = Some(follower);
    }
    if moved && left == KEPT_FOR_MEMORY + 1 {
        // CPU may now have to stay as it is for hours, which is what the histogram model's target is made for.
        for (history, settings) in containers.iter_mut() {
            let lasting = history.estimate(Resource::Cpu, now, settings).map(|estimate| estimate.band.target);
            history.follower.iter_mut().for_each(|follower| follower.cpu = follower.cpu.max(lasting));
        }
    }
    changes.extend(moved.then_some(now));
    for follower in containers.iter_mut().filter_map(|(history, _)| history.follower.as_mut()) {
        follower.changes.clone_from(&changes);
    }
    moved
}

impl History {
    /// The adaptive model's request, as [`follow`] last left it, or the OOM floor if that is higher.
    pub fn adaptive_request(&self, resource: Resource, now: UnixTime, settings: &Settings) -> Option<i64> {
        let follower = self.follower.as_ref().filter(|_| settings.adaptive)?;
        match resource {
            Resource::Cpu => follower.cpu,
            Resource::Memory => {
                Some(follower.memory?.max(self.oom_floor(now, settings).map_or(0, |floor| floor.request)))
            }
        }
    }
}

impl Follower {
    fn move_cpu(&mut self, history: &History, settings: &Settings, left: usize, now: UnixTime) -> bool {
        let interval = now - std::mem::replace(&mut self.decided_at, now);
        // An outage of the recommender is not waste that was seen.
        let elapsed = interval.clamp(0, RECENT_HALF_LIFE);
        let Some(recent) = self.recent.interpolate(Resource::Cpu, CPU_PERCENTILE) else { return false };
        let long_term = history.cpu.interpolate(Resource::Cpu, CPU_PERCENTILE).unwrap_or(recent);
        let sparseness = (interval - DENSE_INTERVAL).max(0) as f64 / DENSE_INTERVAL as f64;
        let pull = (LONG_TERM_PULL + SPARSE_PULL * sparseness).min(1.0);
        let usage = recent + pull * (long_term - recent).max(0.0);
        let wanted = with_headroom(Resource::Cpu, usage, f64::INFINITY, settings);

        let held = self.cpu.unwrap_or(0) as f64;
        self.waste = if wanted < held { self.waste + (held - wanted) / held * elapsed as f64 } else { 0.0 };
        if left <= KEPT_FOR_MEMORY {
            return false;
        }
        let reluctance = DAILY_RESIZES as f64 / left as f64;
        let request = if wanted > held * (1.0 + DEAD_BAND * reluctance) {
            let overshoot = (OVERSHOOT.0 * f64::from(self.growths_in_a_row).exp2()).min(OVERSHOOT.1);
            self.growths_in_a_row = self.growths_in_a_row.saturating_add(1);
            (wanted * (1.0 + overshoot)) as i64
        } else if self.waste > WASTE * reluctance && wanted < held * (1.0 - DEAD_BAND) && left > KEPT_FOR_GROWTH {
            self.growths_in_a_row = 0;
            wanted as i64
        } else {
            return false;
        };
        self.waste = 0.0;
        self.cpu.replace(request) != Some(request)
    }

    fn move_memory(&mut self, history: &History, settings: &Settings, left: usize, now: UnixTime) -> bool {
        let Some(estimate) = history.estimate(Resource::Memory, now, settings) else { return false };
        let peaks = estimate.percentiles.map(|bytes| bytes as f64);
        let most_headroom = STEADY_HEADROOM * peaks.target + (peaks.upper - peaks.lower).max(0.0);
        let wanted = with_headroom(Resource::Memory, peaks.target, most_headroom, settings);
        let (held, at_ease) = (self.memory.unwrap_or(0) as f64, estimate.confidence >= 1.0 && left > KEPT_FOR_GROWTH);
        let request = if wanted > held && left > 0 {
            if at_ease || self.memory.is_none() { wanted } else { wanted * MEMORY_STRIDE }
        } else if wanted < held * (1.0 - SPARE_MEMORY) && at_ease {
            wanted
        } else {
            return false;
        };
        let request = Some(round_up(request as i64, MEBIBYTE));
        std::mem::replace(&mut self.memory, request) != request
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.recent.is_sound()
            && self.waste.is_finite()
            && self.changes.iter().chain([&self.decided_at]).copied().all(crate::is_time)
    }
}

fn with_headroom(resource: Resource, usage: f64, most_headroom: f64, settings: &Settings) -> f64 {
    let (fraction, roots) = HEADROOM[resource];
    let headroom = (usage * fraction + roots * usage.sqrt()).min(most_headroom);
    (usage + headroom).ceil().max(settings.minimum(resource) as f64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::tests::{START, reading, seeded};
    use crate::{HOUR, PodKey};

    /// The CPU request after each minute of `load`, which gives millicores for each of two containers.
    fn requests(load: impl IntoIterator<Item = [i64; 2]>) -> Vec<[i64; 2]> {
        let settings = Settings { adaptive: true, ..Settings::default() };
        let mut histories = [History::default(), History::default()];
        let step = |(millicores, now): ([i64; 2], UnixTime)| {
            for (history, millicores) in histories.iter_mut().zip(millicores) {
                history.add_sample(PodKey::of("pod"), reading(now, millicores, 1 << 30), &settings);
            }
            follow(&mut histories.each_mut().map(|history| (history, &settings)), now);
            histories.each_ref().map(|history| history.adaptive_request(Resource::Cpu, now, &settings).unwrap())
        };
        load.into_iter().zip((START..).step_by(60)).map(step).collect()
    }

    fn minutes(millicores: i64, length: Seconds) -> impl Iterator<Item = [i64; 2]> {
        std::iter::repeat_n([millicores, 10], (length / MINUTE) as usize)
    }

    #[test]
    fn a_tenfold_burst_is_covered_from_its_second_minute_and_given_back_within_two_hours() {
        let requests = requests(minutes(500, DAY).chain(minutes(5000, HOUR)).chain(minutes(500, 2 * HOUR)));
        assert!(requests[1439][0] < 560);
        assert!(requests[1441..1500].iter().all(|request| request[0] >= 5000));
        assert!(requests.last().unwrap()[0] < 1100);
    }

    #[test]
    fn steady_load_changes_nothing() {
        let requests = requests(minutes(500, 2 * DAY));
        assert!(requests.iter().all(|request| *request == requests[0]));
    }

    #[test]
    fn a_smooth_daily_swing_is_followed_to_within_two_percent() {
        let load = |minute: usize| (3000.0 + 2000.0 * (minute as f64 / 1440.0 * std::f64::consts::TAU).sin()) as i64;
        let requests = requests((0..4 * 1440).map(|minute| [load(minute), 10]));
        assert!((1440..4 * 1440).all(|minute| requests[minute - 1][0] * 100 >= load(minute) * 98));
        assert!(requests[1440..].iter().map(|request| request[0]).sum::<i64>() / (3 * 1440) < 4200);
    }

    #[test]
    fn memory_can_still_grow_when_cpu_has_spent_all_that_it_may() {
        let (mut history, settings) = (History::default(), Settings { adaptive: true, ..Settings::default() });
        let mut step = |now, millicores, bytes| {
            history.add_sample(PodKey::of("pod"), reading(now, millicores, bytes), &settings);
            (follow(&mut [(&mut history, &settings)], now), history.adaptive_request(Resource::Memory, now, &settings))
        };
        let changes = (0..1400).filter(|minute| step(START + minute * MINUTE, 10 << (minute / 80), 1 << 30).0).count();
        assert_eq!(changes, DAILY_RESIZES - KEPT_FOR_MEMORY);
        assert!(step(START + 1400 * MINUTE, 1, 2 << 30).1 > Some(2 << 30));
    }

    #[test]
    fn a_small_steady_container_gets_little_more_memory_than_from_the_histogram() {
        let mut settings = Settings { adaptive: true, ..Settings::default() };
        settings.resources.memory.pod_minimum = 16 * MEBIBYTE;
        let mut history = History::default();
        for now in (START..=START + 3 * DAY).step_by(60) {
            history.add_sample(PodKey::of("pod"), reading(now, 5, 40 * MEBIBYTE), &settings);
            follow(&mut [(&mut history, &settings)], now);
        }
        let histogram = history.estimate(Resource::Memory, START + 3 * DAY, &settings).unwrap().band.target;
        let adaptive = history.adaptive_request(Resource::Memory, START + 3 * DAY, &settings).unwrap();
        assert!((histogram..histogram * 105 / 100).contains(&adaptive), "{adaptive} against {histogram}");
    }

    #[test]
    fn a_quiet_spell_that_few_samples_show_gives_back_less_cpu() {
        let after_a_quiet_spell = |interval: usize| {
            let (mut history, settings) = (History::default(), Settings { adaptive: true, ..Settings::default() });
            for now in (START..START + DAY + 3 * HOUR).step_by(interval) {
                let millicores = if now < START + DAY { 2000 } else { 200 };
                history.add_sample(PodKey::of("pod"), reading(now, millicores, 1 << 30), &settings);
                follow(&mut [(&mut history, &settings)], now);
            }
            history.adaptive_request(Resource::Cpu, START + DAY + 3 * HOUR, &settings).unwrap()
        };
        assert!(after_a_quiet_spell(60) < 500 && after_a_quiet_spell(900) > 1000);
    }

    proptest! {
        #![proptest_config(seeded(16))]

        #[test]
        fn a_workload_never_changes_more_than_24_times_in_24_hours(
            spells in prop::collection::vec(([1..20_000i64, 1..20_000i64], 1..60usize), 100..150),
        ) {
            let requests = requests(spells.into_iter().flat_map(|(load, length)| std::iter::repeat_n(load, length)));
            let changes: Vec<_> = (1..requests.len()).filter(|&minute| requests[minute] != requests[minute - 1]).collect();
            prop_assert!(changes.len() > DAILY_RESIZES);
            prop_assert!(changes.windows(DAILY_RESIZES + 1).all(|run| run[DAILY_RESIZES] - run[0] >= 1440));
        }
    }
}
