//! What a container's checkpoint holds, and how soon it needs to be written again.

use podfit_api::Resource;
use podfit_model::{History, Settings, UnixTime};

/// Enough about a checkpoint to tell when another is due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpointed {
    pub written: UnixTime,
    /// [`History::updated`].
    pub(crate) updated: Option<UnixTime>,
    pub(crate) memory_target: i64,
    pub(crate) kills: u32,
    /// Whether usage from Prometheus has been added since it was written.
    pub(crate) lacks_earlier_usage: bool,
}

/// Why a checkpoint should be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Whoever resumed from it would recommend too little memory, or count a kill again.
    MemoryRose,
    /// There is none, or it lacks the usage that came from Prometheus.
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
        Self { written, updated: history.updated(), memory_target, kills: 0, lacks_earlier_usage: false }
    }
}

impl Urgency {
    /// The place in the queue of writes. The lowest goes first.
    pub fn rank(self) -> u8 {
        match self {
            Self::MemoryRose => 0,
            Self::Missing => 1,
            Self::Hourly => 2,
            Self::Behind => 3,
        }
    }

    /// Whether this is as urgent as `other`, or more so.
    pub fn is_at_least(self, other: Self) -> bool {
        self.rank() <= other.rank()
    }
}
