//! Readers for forms that many Kubernetes objects share.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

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

/// Reads `null` as the default value.
pub(super) fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads whether a field has any value but `null`.
pub(super) fn is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(deserializer)?.is_some())
}
