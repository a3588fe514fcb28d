//! What right-sizing has cost a workload so far.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::annotations::TALLY;
use crate::vpa::Vpa;

/// Counts that the updater keeps on a VPA. They are stored as JSON in an annotation, so fields may only be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tally {
    /// When a pod first had another size than its template's. Nothing is counted before then.
    pub since: Option<Timestamp>,
    pub evictions: u64,
    pub resizes: u64,
    pub oom_kills: u64,
    pub rollbacks: u64,
    /// The time of the last OOM kill that was counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_oom_kill: Option<Timestamp>,
}

impl Tally {
    /// What is stored on the VPA. A value that cannot be read counts as no value.
    pub fn read(vpa: &Vpa) -> Self {
        vpa.annotation(TALLY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The annotation's value, unless nothing has been counted.
    pub fn annotation(&self) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        serde_json::to_string(self).ok()
    }
}
