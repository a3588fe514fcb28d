//! How a VPA's pods are doing, in a few words and in full.

use clap::builder::styling::Style;
use podfit_api::slim::Owner;
use podfit_api::vpa::{UpdateMode, Vpa, condition};
use podfit_sizing::plan::{Plan, Reason, Step};

use crate::health::{Kind, Trouble};
use crate::snapshot::Snapshot;
use crate::updater::Inactive;
use crate::{page, trials};

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub tone: Tone,
    pub summary: String,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Settled,
    Idle,
    Changing,
    NeedsAttention,
}

impl Tone {
    pub fn style(self) -> Style {
        match self {
            Self::Settled => page::GOOD,
            Self::Idle => page::PLAIN,
            Self::Changing => page::NOTABLE,
            Self::NeedsAttention => page::BAD,
        }
    }
}

impl State {
    pub fn new(tone: Tone, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { tone, summary: summary.into(), detail: detail.into() }
    }

    pub fn of(snapshot: &Snapshot, vpa: &Vpa, plan: &Plan) -> Self {
        if let Some(state) = Self::restoring(snapshot, vpa, plan) {
            return state.with_health(snapshot, vpa);
        }
        let mut state = Self::without_plan(snapshot, vpa).unwrap_or_else(|| Self::planned(snapshot, vpa, plan));
        let trials = trials::under_way(vpa, snapshot.now);
        if !trials.is_empty() {
            let on_trial = Self::new(Tone::Changing, "on trial", trials.join("; "));
            let only_waits = plan.hold().is_some_and(|(_, hold)| hold.reason == Reason::OnTrial);
            state = if only_waits { on_trial } else { state.after(on_trial) };
        }
        if let Some(rollback) = vpa.holds(condition::ROLLED_BACK) {
            let hint = trials::starved_start(vpa).map(|hint| format!("; {hint}")).unwrap_or_default();
            state = state.after(Self::new(Tone::NeedsAttention, "rolled back", rollback.message.clone() + &hint));
        }
        state.with_health(snapshot, vpa)
    }

    /// Puts the worst trouble of the VPA's pods in front, if they have any.
    pub fn with_health(self, snapshot: &Snapshot, vpa: &Vpa) -> Self {
        let Some(worst) = Trouble::all(vpa, &snapshot.pods(vpa), snapshot.now).into_iter().next() else { return self };
        let tone = match (worst.kind, self.tone) {
            (Kind::Starting, Tone::Settled) => Tone::Changing,
            (Kind::Starting, _) => return self,
            _ => Tone::NeedsAttention,
        };
        let hint = worst.hint.map(|hint| format!("; {hint}")).unwrap_or_default();
        self.after(Self::new(tone, worst.kind.name(), worst.message + &hint))
    }

    /// Joins two states. "settled" is dropped, since pods with anything else to report are not settled.
    fn after(self, first: Self) -> Self {
        if self.tone == Tone::Settled {
            return first;
        }
        let details: Vec<_> = [first.detail, self.detail].into_iter().filter(|detail| !detail.is_empty()).collect();
        let tone = if self.tone == Tone::NeedsAttention { self.tone } else { first.tone };
        Self::new(tone, format!("{}, {}", first.summary, self.summary), details.join(". "))
    }

    /// How far the pods are on their way back to their templates, if they are to return.
    fn restoring(snapshot: &Snapshot, vpa: &Vpa, plan: &Plan) -> Option<Self> {
        let restored = plan.conditions().into_iter().find(|it| it.type_ == condition::RESTORED)?;
        if restored.status == "True" {
            return Some(Self::new(Tone::Idle, "restored", restored.message));
        }
        let next = Self::planned(snapshot, vpa, plan);
        Some(Self::new(next.tone, format!("restoring, {}", next.summary), restored.message))
    }

    /// Why no pod is being moved to a recommendation, if that is so.
    fn without_plan(snapshot: &Snapshot, vpa: &Vpa) -> Option<Self> {
        let space = snapshot.world.space(vpa.ns());
        if let Some(fault) = space.target_fault(vpa) {
            return Some(Self::new(Tone::NeedsAttention, "no target", fault));
        }
        if snapshot.pods(vpa).is_empty() {
            let pods = space.pods_of(&Owner::from(&vpa.spec.target_ref));
            return Some(match pods.iter().filter(|pod| pod.is_live()).find_map(|pod| space.vpa_for(pod)) {
                Some(winner) => {
                    Self::new(Tone::NeedsAttention, "overlapped", format!("the VPA {} wins its pods", winner.name()))
                }
                None => Self::new(Tone::Idle, "no pods", ""),
            });
        }
        if vpa.recommendations().is_empty() {
            let provided = vpa.conditions().iter().find(|it| it.type_ == condition::RECOMMENDATION_PROVIDED);
            let cause = provided.map_or("no recommender has served it yet", |provided| &provided.message);
            return Some(Self::new(Tone::Idle, "no recommendation", cause));
        }
        match vpa.mode() {
            UpdateMode::Off => Some(Self::new(Tone::Idle, "not applied", "updateMode is Off")),
            UpdateMode::Initial => Some(Self::new(Tone::Idle, "new pods only", "updateMode is Initial")),
            _ => None,
        }
    }

    fn planned(snapshot: &Snapshot, vpa: &Vpa, plan: &Plan) -> Self {
        let held =
            |reason: &str, message: &str| Self::new(Tone::NeedsAttention, format!("held back: {reason}"), message);
        let find = |wanted: fn(&Step) -> bool| plan.steps.iter().map(|(_, step)| step).find(|step| wanted(step));
        let acting = find(|step| matches!(step, Step::Resize { .. } | Step::Evict { .. }));
        if find(|step| *step == Step::InProgress).is_some() {
            return Self::new(Tone::Changing, "resizing", "");
        }
        if acting.is_some() || plan.hold().is_some() {
            if let Some(inactive) = snapshot.updaters.inactive(vpa) {
                let summary = if matches!(inactive, Inactive::DryRun(_)) { "dry run" } else { "no updater" };
                return Self::new(Tone::NeedsAttention, summary, format!("a change is due, but {inactive}"));
            }
            // Only the updater knows of its rate limit and its failed calls, so what it reports comes first.
            if let Some(reported) = vpa.holds(condition::UPDATE_HELD) {
                return held(&reported.reason, &reported.message);
            }
        }
        match (acting, plan.hold(), &plan.capped) {
            (Some(step @ Step::Evict { .. }), ..) => Self::new(Tone::Changing, "eviction due", step.to_string()),
            (Some(step), ..) => Self::new(Tone::Changing, "resize due", step.to_string()),
            (None, Some((_, hold)), _) => held(&hold.reason.to_string(), &hold.message),
            (None, None, Some((cap, cause))) => {
                Self::new(Tone::Settled, format!("settled, capped: {}", cap.as_str()), cause)
            }
            (None, None, None) => Self::new(Tone::Settled, "settled", ""),
        }
    }
}
