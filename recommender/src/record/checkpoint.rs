//! What a record takes from checkpoints, and when it needs new ones.

use podfit_api::{ByResource, Resource};
use podfit_model::{HOUR, History, PodKey, Sample, Settings, UnixTime, scale};

use super::{Key, Record, Tracked};
use crate::subject::Subject;

/// Enough about a checkpoint to tell when another is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpointed {
    pub written: UnixTime,
    /// [`History::updated`].
    updated: Option<UnixTime>,
    memory_target: i64,
    kills: u32,
}

/// Why a checkpoint should be written, the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Whoever resumed from it would recommend too little memory, or count a kill again.
    MemoryRose,
    /// There is none.
    Missing,
    /// Its turn in the hour has come.
    Hourly,
    /// It lacks some samples, which can wait until shutdown.
    Behind,
}

impl Checkpointed {
    /// For a checkpoint with this history.
    pub fn of(history: &History, written: UnixTime, settings: &Settings) -> Self {
        let memory_target =
            history.estimate(Resource::Memory, written, settings).map_or(0, |estimate| estimate.band.target);
        Self { written, updated: history.updated(), memory_target, kills: 0 }
    }
}

impl Tracked {
    /// What a checkpoint that is written now holds.
    pub fn as_checkpointed(&self, now: UnixTime, settings: &Settings) -> Checkpointed {
        Checkpointed { kills: self.kills, ..Checkpointed::of(&self.history, now, settings) }
    }

    /// Why this container's checkpoint should be written, if it should.
    pub fn checkpoint_urgency(&self, key: &Key, now: UnixTime, settings: &Settings) -> Option<Urgency> {
        let current = self.as_checkpointed(now, settings);
        let Some(saved) = self.checkpointed else {
            return current.updated.map(|_| if current.kills > 0 { Urgency::MemoryRose } else { Urgency::Missing });
        };
        // Each VPA has its own second of the hour, which spreads the writes.
        let offset = (PodKey::of(&key.to_string()).number() % HOUR.unsigned_abs()) as i64;
        if current.memory_target > saved.memory_target || current.kills > saved.kills {
            Some(Urgency::MemoryRose)
        } else if current.updated <= saved.updated {
            None
        } else if (now + offset) / HOUR != (saved.written + offset) / HOUR {
            Some(Urgency::Hourly)
        } else {
            Some(Urgency::Behind)
        }
    }
}

impl Record {
    /// Takes the history from a checkpoint, if that is newer than the one held. Returns whether it was.
    pub fn adopt(&mut self, container: &str, history: History, checkpointed: Option<Checkpointed>) -> bool {
        let tracked = self.entry(container);
        let is_newer = history.updated() > tracked.history.updated();
        if is_newer {
            tracked.history = history;
        }
        if is_newer || tracked.checkpointed.is_none() {
            tracked.checkpointed = checkpointed;
        }
        self.unsaved |= is_newer;
        is_newer
    }

    /// Upstream's checkpoints lack the open memory windows, with today's peaks and OOM bumps, but its last target shows how
    /// high they were. This gives one pod after another that peak, until the target is reached again.
    pub fn recover_open_peaks(&mut self, subject: &Subject, container: &str) {
        const MEMORY: Resource = Resource::Memory;
        let settings = subject.settings(container, self);
        let published = subject.vpa.recommendation(container).and_then(|entry| entry.uncapped_target.get(MEMORY));
        let history = &mut self.entry(container).history;
        let Some((published, at)) = published.map(|amount| MEMORY.whole(amount)).zip(history.updated()) else { return };
        // A target is the end of a bucket plus the margin, so a little less than that end is inside the bucket.
        let peak = scale(published, 0.999 / (1.0 + settings.margin));
        let pods = || subject.pods.iter().filter(|pod| pod.is_live() && pod.container(container).is_some());
        let raise = |history: &mut History, pod: &str, bytes| {
            let sample = Sample { at, usage: ByResource { cpu: None, memory: Some(bytes) }, count: 1 };
            history.add_sample(PodKey::of(pod), sample, &settings);
        };
        // Every window is opened first, or those that open with the next samples would outweigh the peaks.
        pods().for_each(|pod| raise(history, &pod.meta.name, 0));
        for pod in pods() {
            if history.estimate(MEMORY, at, &settings).is_some_and(|estimate| estimate.band.target < published) {
                raise(history, &pod.meta.name, peak);
            }
        }
    }
}
