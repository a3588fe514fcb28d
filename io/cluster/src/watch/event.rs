//! What a watch tells its owner.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;

use super::raw::Raw;

/// What a watch reports.
pub enum Event<'a> {
    /// An object was listed, added or changed.
    Apply(&'a Raw),
    /// An object was deleted; this is its last state.
    Delete(&'a Raw),
    /// A list is complete. Objects that it did not have are gone.
    Listed(&'a Listed),
    /// The watch failed or is listing again, so what it has reported may be out of date.
    Interrupted,
}

/// The objects that a list had. It keeps a hash of each name, which is all that a sweep needs.
#[derive(Default)]
pub struct Listed {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Listed {
    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.hashes.contains(&self.hasher.hash_one((namespace, name)))
    }

    pub(super) fn insert(&mut self, raw: &Raw) {
        self.hashes.insert(self.hasher.hash_one((raw.namespace(), raw.name())));
    }
}

/// Why what a watch has reported cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.describe())]
pub struct Stale {
    /// The kind's plural, such as `pods`.
    pub resource: String,
    /// When it was last known to be current, or when the watch began.
    pub since: Timestamp,
    /// Whether it has had a complete list. If not, an object that seems to be missing may exist.
    pub listed: bool,
    /// The last failure, if there has been one.
    pub cause: Option<String>,
}

impl Stale {
    /// The text stays the same for as long as the cause does, so it can stand in a condition.
    fn describe(&self) -> String {
        let Self { resource, since, listed, cause } = self;
        let state = if *listed {
            format!("podfit's view of {resource} has been out of date since {since:.0}")
        } else {
            format!("podfit has not listed {resource} yet")
        };
        match cause {
            Some(cause) => format!("{state}: {cause}"),
            None => state,
        }
    }
}
