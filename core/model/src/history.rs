//! Everything remembered about one container name under one VPA, over all its pods.
//!
//! Every CPU sample goes into a histogram. Memory goes in as one peak for each pod and window (a day by default): the
//! peak of the open window is in the histogram already, and is swapped for a higher one when that comes.

use podfit_api::{ByResource, Resource};
use serde::{Deserialize, Serialize};

use crate::adaptive::{Follower, RECENT_HALF_LIFE};
use crate::demand::Demand;
use crate::{Histogram, Kill, OomFloor, Seconds, Settings, UnixTime, buckets};

/// The weight of a minute of CPU usage. It shows only in checkpoints, where it must be upstream's.
const CPU_WEIGHT: f64 = 0.1;

/// Tells one pod from another in eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PodKey(pub(crate) [u8; 8]);

impl PodKey {
    /// The key of the pod with this name. It is stored, so the hash (64-bit FNV-1a) must never change.
    pub fn of(name: &str) -> Self {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
        Self(name.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_be_bytes())
    }

    /// The hash itself.
    pub fn number(self) -> u64 {
        u64::from_be_bytes(self.0)
    }
}

/// One reading of one container.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When it was taken.
    pub at: UnixTime,
    /// Millicores and bytes. A source may lack either.
    pub usage: ByResource<Option<i64>>,
    /// How many samples it stands for: 1 for a live reading, 60 for an hour's average.
    pub count: u32,
}

/// The usage history of a container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub(crate) cpu: Histogram,
    pub(crate) memory: Histogram,
    pub(crate) span: Option<Span>,
    pub(crate) floor: Option<OomFloor>,
    /// Sorted by key.
    pub(crate) pods: Vec<PodTrack>,
    /// Kept only under the adaptive model.
    pub(crate) follower: Option<Box<Follower>>,
    /// For CPU and for memory, from when a horizontal autoscaler first scales on it.
    pub(crate) demand: [Option<Box<Demand>>; 2],
    /// The size of the cluster that a floor by nodes rests on.
    pub(crate) nodes: Option<u32>,
}

/// How much CPU history there is, which is what confidence rests on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The earliest sample.
    pub first: UnixTime,
    /// The latest sample.
    pub last: UnixTime,
    /// The number of samples, over all pods.
    pub samples: u64,
}

impl Span {
    fn join(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            samples: self.samples.saturating_add(other.samples),
        })
    }
}

/// What has been counted for one pod, so that nothing counts twice. A time of 0 means never.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PodTrack {
    pub(crate) key: PodKey,
    pub(crate) last_sample: UnixTime,
    pub(crate) last_kill: UnixTime,
    pub(crate) window_end: UnixTime,
    /// The open window's highest reading.
    pub(crate) sampled_peak: i64,
    /// What the histogram holds for the open window: the highest reading or OOM bump.
    pub(crate) peak: Option<i64>,
}

impl History {
    /// Counts a reading, unless a later one of this pod has been counted. Returns whether it was new.
    pub fn add_sample(&mut self, pod: PodKey, sample: Sample, settings: &Settings) -> bool {
        let index = self.track(pod);
        let last = self.pods[index].last_sample;
        if sample.at < last {
            return false;
        }
        if sample.usage.cpu.is_some() {
            self.bridge_gap(sample.at, settings);
        }
        self.pods[index].last_sample = sample.at;
        if let Some(millicores) = sample.usage.cpu.filter(|_| sample.at > last) {
            let weight = CPU_WEIGHT * f64::from(sample.count);
            let bucket = buckets::index(Resource::Cpu, millicores);
            self.cpu.add(bucket, weight, sample.at, settings.resources.cpu.half_life);
            if settings.adaptive {
                self.follower.get_or_insert_default().recent.add(bucket, weight, sample.at, RECENT_HALF_LIFE);
            } else {
                self.follower = None;
            }
            self.span = Some(Span { first: sample.at, last: sample.at, samples: sample.count.into() }.join(self.span));
        }
        if let Some(bytes) = sample.usage.memory {
            self.raise_peak(index, bytes, sample.at, settings);
            self.pods[index].sampled_peak = self.pods[index].sampled_peak.max(bytes);
        }
        sample.at > last
    }

    /// Counts an OOM kill, unless it has been counted. Returns whether it was new.
    pub fn add_kill(&mut self, pod: PodKey, kill: Kill, settings: &Settings) -> bool {
        let index = self.track(pod);
        let PodTrack { last_kill, last_sample, sampled_peak, .. } = self.pods[index];
        if kill.at <= last_kill {
            return false;
        }
        self.pods[index].last_kill = kill.at;
        self.floor = Some(OomFloor::after(self.floor, kill, sampled_peak, settings));
        if kill.at >= last_sample - settings.memory_window {
            self.raise_peak(index, kill.peak(sampled_peak, settings), kill.at, settings);
        }
        true
    }

    /// Forgets pods that are gone. What they used stays counted.
    pub fn retain_pods(&mut self, mut exists: impl FnMut(PodKey) -> bool) {
        self.pods.retain(|track| exists(track.key));
        self.pods.shrink_to(self.pods.len() * 2);
    }

    /// Adds a history of the time before this one began.
    pub fn merge(&mut self, earlier: Self, now: UnixTime, settings: &Settings) {
        self.cpu.merge(earlier.cpu, now);
        self.memory.merge(earlier.memory, now);
        self.span = earlier.span.map(|span| span.join(self.span)).or(self.span);
        self.floor = [self.floor, earlier.floor].into_iter().flatten().reduce(|a, b| a.join(b, settings));
    }

    /// Notes the number of nodes. A change of one node, or of up to 5%, is ignored, so that a node that comes and goes
    /// moves no floor.
    pub fn count_nodes(&mut self, nodes: u32) {
        self.nodes = self.nodes.filter(|counted| counted.abs_diff(nodes) <= (counted / 20).max(1)).or(Some(nodes));
    }

    /// The number of nodes, as [`count_nodes`](Self::count_nodes) holds it.
    pub fn nodes(&self) -> Option<u32> {
        self.nodes
    }

    /// The histogram of CPU samples or of memory peaks.
    pub fn histogram(&self, resource: Resource) -> &Histogram {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }

    /// The extent of the CPU samples, if there are any.
    pub fn span(&self) -> Option<Span> {
        self.span
    }

    /// Whether any pod's open memory window is known, which it is not in a checkpoint of upstream's.
    pub fn knows_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    /// The highest memory reading in the pod's latest window.
    pub fn sampled_peak(&self, pod: PodKey) -> Option<i64> {
        self.pods.binary_search_by_key(&pod, |track| track.key).ok().map(|index| self.pods[index].sampled_peak)
    }

    /// The OOM floor, if one holds at `now`.
    pub fn oom_floor(&self, now: UnixTime, settings: &Settings) -> Option<OomFloor> {
        self.floor.filter(|floor| now < floor.expires(settings))
    }

    /// The time of the latest sample or kill. Of two copies of a history, the one with the later time is the newer.
    pub fn updated(&self) -> Option<UnixTime> {
        let readings = self.pods.iter().map(|track| track.last_sample).filter(|at| *at > 0);
        readings.chain(self.span.map(|span| span.last)).chain(self.floor.map(|floor| floor.kill.at)).max()
    }

    /// The memory histogram without the peaks of the windows that are open at `now`.
    pub(crate) fn closed_memory(&self, now: UnixTime) -> Histogram {
        let mut memory = self.memory.clone();
        open_peaks(&self.pods, now).for_each(|(bucket, end)| memory.subtract(bucket, 1.0, end));
        memory
    }

    /// Whether decoded bytes make a history that the other methods can work on.
    pub(crate) fn is_sound(&self) -> bool {
        let pod_times = self.pods.iter().flat_map(|track| [track.last_sample, track.last_kill, track.window_end]);
        let span_times = self.span.iter().flat_map(|span| [span.first, span.last]);
        self.cpu.is_sound()
            && self.memory.is_sound()
            && self.follower.as_deref().is_none_or(Follower::is_sound)
            && self.demand.iter().flatten().all(|demand| demand.is_sound())
            && self.pods.is_sorted_by_key(|track| track.key)
            && pod_times.chain(span_times).chain(self.floor.map(|floor| floor.kill.at)).all(crate::is_time)
    }

    fn track(&mut self, key: PodKey) -> usize {
        self.pods.binary_search_by_key(&key, |track| track.key).unwrap_or_else(|index| {
            self.pods.reserve_exact(1);
            let track = PodTrack { key, last_sample: 0, last_kill: 0, window_end: 0, sampled_peak: 0, peak: None };
            self.pods.insert(index, track);
            index
        })
    }

    /// Keeps a long time without samples from ageing the history. A monthly job's last run would otherwise weigh a
    /// billionth of the first minute of its next, and the target would fall to what it uses while it starts.
    fn bridge_gap(&mut self, at: UnixTime, settings: &Settings) {
        // Most samples end here, without a look at every pod.
        if self.span.is_none_or(|span| at - span.last <= settings.memory_window) {
            return;
        }
        let gap = self.updated().map_or(0, |updated| at - updated);
        self.cpu.bridge(gap, settings.memory_window);
        self.memory.bridge(gap, settings.memory_window);
    }

    /// Moves the memory histogram to another half-life. Open peaks are taken out and put back, so that each can still be
    /// swapped for a higher one by its exact weight.
    fn restate_peaks(&mut self, at: UnixTime, half_life: Seconds) {
        self.memory = self.closed_memory(at);
        self.memory.prepare(at, half_life);
        open_peaks(&self.pods, at).for_each(|(bucket, end)| self.memory.add(bucket, 1.0, end, half_life));
    }

    /// Makes the pod's peak at least `bytes` in the window that holds `at`. A pod's first sample starts its first
    /// window, and later ones keep to that grid. A peak is dated at the end of its window.
    fn raise_peak(&mut self, index: usize, bytes: i64, at: UnixTime, settings: &Settings) {
        let half_life = settings.resources.memory.half_life.clamp(1, crate::LONGEST);
        if self.memory.decay().is_some_and(|decay| decay.half_life != half_life) {
            self.restate_peaks(at, half_life);
        }
        let track = &mut self.pods[index];
        if at >= track.window_end {
            let window = settings.memory_window.clamp(1, crate::LONGEST);
            let grid = if track.window_end == 0 { at } else { track.window_end };
            *track = PodTrack { window_end: at - (at - grid) % window + window, sampled_peak: 0, peak: None, ..*track };
        }
        if track.peak.is_some_and(|peak| peak >= bytes) {
            return;
        }
        if let Some(lower) = track.peak.replace(bytes) {
            self.memory.subtract(buckets::index(Resource::Memory, lower), 1.0, track.window_end);
        }
        self.memory.add(buckets::index(Resource::Memory, bytes), 1.0, track.window_end, half_life);
    }
}

/// The bucket and the end of each window that is open at `now`.
fn open_peaks(pods: &[PodTrack], now: UnixTime) -> impl Iterator<Item = (usize, UnixTime)> {
    let open = pods.iter().filter(move |track| now < track.window_end);
    open.filter_map(|track| Some((buckets::index(Resource::Memory, track.peak?), track.window_end)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{START, reading};
    use crate::{DAY, HOUR};

    #[test]
    fn peaks_of_open_windows_survive_a_shorter_half_life() {
        let (mut history, mut settings) = (History::default(), Settings::default());
        let peaks =
            [("early", START, 1 << 30), ("large", START + 11 * HOUR, 4 << 30), ("late", START + 12 * HOUR, 1 << 30)];
        for (pod, at, bytes) in peaks {
            history.add_sample(PodKey::of(pod), reading(at, 100, bytes), &settings);
        }
        settings.resources.memory.half_life = 3 * HOUR;
        for (pod, _, bytes) in peaks {
            history.add_sample(PodKey::of(pod), reading(START + 13 * HOUR, 100, bytes + 1), &settings);
        }
        let target = history.estimate(Resource::Memory, START + DAY, &settings).unwrap().band.target;
        assert!(target > 4 << 30, "{target}");
        assert_eq!(history.closed_memory(START).percentile(Resource::Memory, 0.9), None);
    }

    #[test]
    fn the_peak_of_a_finished_pod_is_exported_once_its_window_has_ended() {
        let (mut history, settings) = (History::default(), Settings::default());
        history.add_sample(PodKey::of("job"), reading(START, 100, 1 << 30), &settings);
        let exported = |now| crate::checkpoint::status(&history, now, &settings).memory_histogram.bucket_weights.len();
        assert_eq!((exported(START + HOUR), exported(START + DAY)), (0, 1));
    }
}
