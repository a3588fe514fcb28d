//! What the updater remembers about one VPA from plan to plan.

use std::collections::HashMap;

use jiff::Timestamp;
use podfit_api::annotations::{KNOWN_SIZES, NEEDS_ROOM, TALLY, UPDATER_STATE};
use podfit_api::need::Need;
use podfit_api::slim::Pod;
use podfit_api::tally::Tally;
use podfit_api::vpa::Vpa;
use serde::{Deserialize, Serialize};

use super::shared::{Claim, SharedState};
use super::wave::Evictions;
use crate::trial::KnownSizes;

/// Its own JSON form is that of `podfit.io/updater-state`. The other stored parts have annotations of their own, so that a
/// user who ends a back-off does not also erase the sizes that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct VpaState {
    pub(super) evictions: Evictions,
    #[serde(skip)]
    pub sizes: KnownSizes,
    #[serde(skip)]
    pub tally: Tally,
    #[serde(skip)]
    pub(super) need: Option<Need>,
    /// The room that replacements will take. It is worked out again in each plan.
    #[serde(skip)]
    pub(super) claims: Vec<Claim>,
    /// By pod UID: since when the kubelet has said nothing about a resize. After a restart the wait begins again.
    #[serde(skip)]
    pub(super) unanswered: HashMap<Box<str>, Timestamp>,
}

impl VpaState {
    /// What is stored on the VPA.
    pub fn read(vpa: &Vpa) -> Self {
        let evictions = vpa.annotation(UPDATER_STATE).and_then(|text| serde_json::from_str(text).ok());
        Self {
            evictions: evictions.unwrap_or_default(),
            sizes: KnownSizes::read(vpa),
            tally: Tally::read(vpa),
            need: vpa.annotation(NEEDS_ROOM).and_then(|text| serde_json::from_str(text).ok()),
            ..Self::default()
        }
    }

    /// The value of `podfit.io/updater-state`, unless there is nothing to remember.
    pub fn annotation(&self) -> Option<String> {
        if self.evictions == Evictions::default() {
            return None;
        }
        serde_json::to_string(&self.evictions).ok()
    }

    /// All the annotations that store it. `None` removes one.
    pub fn annotations(&self) -> [(&'static str, Option<String>); 4] {
        [
            (NEEDS_ROOM, self.need.as_ref().and_then(|need| serde_json::to_string(need).ok())),
            (UPDATER_STATE, self.annotation()),
            (KNOWN_SIZES, self.sizes.annotation()),
            (TALLY, self.tally.annotation()),
        ]
    }

    /// Whether a difference from `stored` must be written before any pod is changed. The tally can wait.
    pub fn is_ahead_of(&self, stored: &Self) -> bool {
        self.evictions != stored.evictions || self.sizes != stored.sizes || self.need != stored.need
    }

    /// Whether a failed wave still keeps the VPA from evicting.
    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        self.evictions.back_off.as_ref().is_some_and(|back_off| back_off.holds(now))
    }

    /// Ends the back-offs, because the user has asked for that.
    pub fn clear_back_off(&mut self) {
        self.evictions.back_off = None;
        self.evictions.resize_back_off = None;
    }

    /// Whether replacements are being waited for.
    pub fn has_wave(&self) -> bool {
        self.evictions.phase.wave().is_some()
    }

    /// Takes back an eviction that certainly did not happen.
    pub fn forget(&mut self, pod: &Pod) {
        self.evictions.phase.forget(&pod.meta.uid);
        self.claims.retain(|claim| claim.pod.meta.uid != pod.meta.uid);
        self.sizes.cancel_trial_by_eviction();
    }
}

impl SharedState {
    /// Shows the room that a VPA's replacements will take to the plans of all the others.
    pub fn share_claims(&mut self, vpa: &Vpa, state: &VpaState) {
        self.set_claims(vpa.into(), &state.claims);
    }
}
