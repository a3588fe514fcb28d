//! Slim views of built-in objects. Each reads from the object's full JSON and keeps only what podfit uses, so it can be
//! held for every object in a cluster. None can be written back: changes are patches.

mod horizontal;
mod namespace;
mod node;
mod pod;
mod pod_json;
mod scheduling;
mod scheduling_json;
mod storage;
mod workload;

use std::sync::Arc;

#[allow(deprecated)]
pub use crate::compat::Scaler;
pub use horizontal::*;
use jiff::Timestamp;
pub use namespace::*;
pub use node::*;
pub use pod::*;
pub use scheduling::*;
use serde::{Deserialize, Deserializer};
pub use storage::*;
pub use workload::*;

use crate::Labels;

/// The metadata that every view keeps.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: Box<str>,
    pub namespace: Arc<str>,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub generation: i64,
    #[serde(rename = "creationTimestamp", deserialize_with = "or_default")]
    pub created: Timestamp,
    /// Whether it is being deleted.
    #[serde(rename = "deletionTimestamp", deserialize_with = "is_set")]
    pub deleting: bool,
    pub labels: Labels,
    /// The owner that controls it.
    #[serde(rename = "ownerReferences", deserialize_with = "controller")]
    pub owner: Option<Owner>,
}

/// An object in some namespace, by kind and name: a controller, or an autoscaler's target.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Owner {
    pub kind: Arc<str>,
    pub name: Arc<str>,
}

impl Owner {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }
}

impl From<&crate::vpa::TargetRef> for Owner {
    fn from(target: &crate::vpa::TargetRef) -> Self {
        Self::new(&target.kind, &target.name)
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// A number of pods, given as such or as a percentage.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Count {
    Pods(i32),
    Percent(String),
}

impl Count {
    /// The number out of `total`, rounded up.
    pub fn of(&self, total: u32) -> u32 {
        match self {
            Self::Pods(pods) => (*pods).try_into().unwrap_or(0),
            Self::Percent(text) => total.saturating_mul(text.trim_end_matches('%').parse().unwrap_or(0)).div_ceil(100),
        }
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<serde::de::IgnoredAny>::deserialize(deserializer)?.is_some())
}

fn controller<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Owner>, D::Error> {
    #[derive(Deserialize)]
    struct Reference {
        kind: Arc<str>,
        name: Arc<str>,
        controller: Option<bool>,
    }
    let references: Vec<Reference> = or_default(deserializer)?;
    Ok(references.into_iter().find(|r| r.controller == Some(true)).map(|r| Owner { kind: r.kind, name: r.name }))
}
