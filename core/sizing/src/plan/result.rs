//! A plan, and the conditions that report it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_api::vpa::{Condition, condition};

use super::state::VpaState;
use super::step::{Hold, Step};
use super::wave::Outcome;
use crate::size::Cap;
use crate::trial::{Finding, Verdict};

/// The types of the conditions that the updater writes, in the order of [`Plan::conditions`].
pub const OWN_CONDITIONS: &[&str] =
    &[condition::CAPPED, condition::RESTORED, condition::ROLLED_BACK, condition::UPDATE_HELD];

/// The most pods that a condition names.
const MOST_NAMES: usize = 10;

/// The next step for each pod of a VPA.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The pods that are the VPA's to change, most urgent first.
    pub steps: Vec<(Arc<Pod>, Step)>,
    /// To be stored before any of the steps is taken.
    pub ledger: VpaState,
    /// The verdict on earlier evictions, if this plan reached one.
    pub outcome: Option<Outcome>,
    /// What this plan learned about smaller sizes.
    pub findings: Vec<Finding>,
    /// Why pods get other figures than the target, if they do.
    pub capped: Option<(Cap, String)>,
    /// Whether pods are being given their template's resources again.
    pub restores: bool,
    /// Whether a fresh sample of memory use could change the plan.
    pub wants_usage: bool,
    /// Whether the pods could not be judged, because a watch is behind.
    pub awaits_watch: bool,
    /// How often CPU use must be read, if any CPU limit is lowered.
    pub cpu_interval: Option<Duration>,
    /// When to plan again, if that cannot wait for the next pass.
    pub wake: Option<Timestamp>,
}

impl Plan {
    /// The most important hold, with the first pod that it keeps back.
    pub fn hold(&self) -> Option<(&Pod, &Hold)> {
        let holds = self.steps.iter().filter_map(|(pod, step)| Some((&**pod, step.hold()?)));
        holds.min_by_key(|(_, hold)| hold.reason.rank())
    }

    /// The conditions that the updater owns, as this plan has them.
    pub fn conditions(&self) -> Vec<Condition> {
        let capped = self.capped.iter().map(|(cap, text)| Condition::new(condition::CAPPED, true, cap.as_str(), text));
        let held = self.hold().map(|(pod, hold)| {
            let message = format!("pod {}: {}", pod.meta.name, hold.message);
            Condition::new(condition::UPDATE_HELD, true, hold.reason.as_str(), message)
        });
        capped.chain(self.restored()).chain(self.rolled_back()).chain(held).collect()
    }

    fn rolled_back(&self) -> Option<Condition> {
        let (record, failure) = self.ledger.sizes.failures().max_by_key(|(_, failure)| failure.at)?;
        let together = record.failures.iter().filter(|other| other.at == failure.at);
        let floors: Vec<_> = together.map(|failure| failure.floor()).collect();
        let until = match failure.verdict {
            Verdict::Confirmed => "until its image or its template's resources change",
            Verdict::Open | Verdict::Doubtful => "while podfit checks that this helps",
        };
        let message = format!("{}, so {} keeps {} {until}", failure.cause(), record.container, floors.join(" and "));
        (!self.restores).then(|| Condition::new(condition::ROLLED_BACK, true, failure.sign.as_str(), message))
    }

    fn restored(&self) -> Option<Condition> {
        if !self.restores {
            return None;
        }
        let left: Vec<_> = self.steps.iter().filter(|(_, step)| *step != Step::Settled).collect();
        if left.is_empty() {
            let message = "every pod has its template's resources";
            return Some(Condition::new(condition::RESTORED, true, "AllPods", message));
        }
        let held = left.iter().filter_map(|(pod, step)| Some((pod, step.hold()?.reason)));
        let held = held.filter(|(_, reason)| !reason.is_transient());
        let mut names: Vec<_> = held.map(|(pod, reason)| format!("{} ({reason})", pod.meta.name)).collect();
        if names.is_empty() {
            let message = "pods are returning to their template's resources";
            return Some(Condition::new(condition::RESTORED, false, "InProgress", message));
        }
        names.sort();
        let others = names.len().saturating_sub(MOST_NAMES);
        names.truncate(MOST_NAMES);
        if others > 0 {
            names.push(format!("and {others} more"));
        }
        let message = format!("these pods are left as they are: {}", names.join(", "));
        Some(Condition::new(condition::RESTORED, false, "PodsLeft", message))
    }

    pub(super) fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }
}
