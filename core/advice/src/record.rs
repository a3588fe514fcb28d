//! What is remembered about one VPA.

use podfit_api::vpa::Vpa;
use podfit_model::{HOUR, History, PodKey, Settings, UnixTime};

use crate::checkpointed::{Checkpointed, Urgency};

/// A VPA's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub namespace: Box<str>,
    pub name: Box<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(vpa: &Vpa) -> Self {
        Self::new(vpa.ns(), vpa.name())
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The histories of one VPA.
#[derive(Debug, Default)]
pub struct Record {
    /// Sorted by name.
    pub containers: Vec<Tracked>,
    /// Whether its checkpoints have been read since this replica began to serve it. Until then it is left alone.
    pub loaded: bool,
    /// Whether earlier usage is still to be read from Prometheus.
    pub past: BackfillState,
    /// Whether the store lacks some of this.
    pub unsaved: bool,
    /// A hash of the UID of the namespace in which the history was made. A store of an earlier release has none.
    pub namespace: Option<u64>,
    /// Whether a namespace of the same name came before. What Prometheus has under that name is then not this workload's.
    pub replaces_earlier: bool,
}

/// One container name under a VPA.
#[derive(Debug)]
pub struct Tracked {
    pub name: Box<str>,
    pub history: History,
    /// What its checkpoint holds, if it has one.
    pub checkpointed: Option<Checkpointed>,
    /// Why its checkpoint cannot be read in full. Such a checkpoint is never written.
    pub unreadable: Option<Box<str>>,
    /// How many kills this process has counted.
    pub(crate) kills: u32,
}

/// How things stand with the history that Prometheus has from before the first sample.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum BackfillState {
    /// It has been loaded, or is not wanted.
    #[default]
    Settled,
    Awaited,
    /// The last try failed with this message.
    Failing(String),
}

impl Record {
    pub fn get(&self, container: &str) -> Option<&History> {
        self.containers.iter().find(|tracked| *tracked.name == *container).map(|tracked| &tracked.history)
    }

    /// The container's entry, which is made if need be.
    pub fn entry(&mut self, container: &str) -> &mut Tracked {
        let index =
            self.containers.binary_search_by(|tracked| (*tracked.name).cmp(container)).unwrap_or_else(|index| {
                self.containers.reserve_exact(1);
                self.containers.insert(
                    index,
                    Tracked {
                        name: container.into(),
                        history: History::default(),
                        checkpointed: None,
                        unreadable: None,
                        kills: 0,
                    },
                );
                index
            });
        &mut self.containers[index]
    }

    /// The time of the earliest sample.
    pub fn first_sample(&self) -> Option<UnixTime> {
        self.containers.iter().filter_map(|tracked| tracked.history.span()).map(|span| span.first).min()
    }

    /// Whether the history is of an earlier namespace that had the same name as the one with this UID.
    pub fn is_foreign_to(&self, namespace_uid: &str) -> bool {
        self.namespace.is_some_and(|known| known != PodKey::of(namespace_uid).number())
    }

    pub fn belong_to(&mut self, namespace_uid: &str) {
        let namespace = Some(PodKey::of(namespace_uid).number());
        self.unsaved |= std::mem::replace(&mut self.namespace, namespace) != namespace;
    }

    /// Takes the history from a checkpoint, if that is newer than the one held. Returns whether it was. One that ended before
    /// the held one began is added to it: a backup can be restored after its VPA has had its first samples.
    pub fn adopt(&mut self, container: &str, history: History, checkpointed: Option<Checkpointed>) -> bool {
        let tracked = self.entry(container);
        let is_newer = history.updated() > tracked.history.updated();
        if is_newer {
            tracked.history = history;
        } else if let Some((own, earlier)) = tracked.history.span().zip(history.span())
            && earlier.last < own.first
        {
            tracked.history.merge(history, own.last, &Settings::default());
            tracked.checkpointed = checkpointed.map(|saved| Checkpointed { lacks_earlier_usage: true, ..saved });
            self.unsaved = true;
            return false;
        }
        if is_newer || tracked.checkpointed.is_none() {
            tracked.checkpointed = checkpointed;
        }
        self.unsaved |= is_newer;
        is_newer
    }
}

impl Tracked {
    /// What a checkpoint that is written now holds.
    pub fn as_checkpointed(&self, now: UnixTime, settings: &Settings) -> Checkpointed {
        Checkpointed { kills: self.kills, ..Checkpointed::of(&self.history, now, settings) }
    }

    /// Why this container's checkpoint should be written, if it should.
    pub fn checkpoint_urgency(&self, key: &Key, now: UnixTime, settings: &Settings) -> Option<Urgency> {
        if self.unreadable.is_some() {
            return None;
        }
        let current = self.as_checkpointed(now, settings);
        let Some(saved) = self.checkpointed else {
            return current.updated.map(|_| if current.kills > 0 { Urgency::MemoryRose } else { Urgency::Missing });
        };
        // Each VPA has its own second of the hour, which spreads the writes.
        let offset = (PodKey::of(&key.to_string()).number() % HOUR.unsigned_abs()) as i64;
        if current.memory_target > saved.memory_target || current.kills > saved.kills {
            Some(Urgency::MemoryRose)
        } else if saved.lacks_earlier_usage {
            Some(Urgency::Missing)
        } else if current.updated <= saved.updated {
            None
        } else if (now + offset) / HOUR != (saved.written + offset) / HOUR {
            Some(Urgency::Hourly)
        } else {
            Some(Urgency::Behind)
        }
    }
}
