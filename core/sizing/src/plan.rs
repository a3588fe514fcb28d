//! What to do about each running pod of a VPA, now.
//!
//! For each pod: is a change [`due`]? Can it be made [`in_place`]? If it takes an [`eviction`], is that of use? And does the
//! [`budget`] allow the disruption? The answer is a [`Step`]: an action, or a [`Hold`] that says why not.

mod boost;
mod budget;
mod cure;
mod due;
mod eviction;
mod fleet;
mod in_place;
mod ledger;
mod step;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub use fleet::Fleet;
pub(crate) use in_place::fixed_size;
pub use in_place::refusal_mark;
use jiff::Timestamp;
pub use ledger::{Ledger, Outcome};
use podfit_api::Amount;
use podfit_api::duration::elapsed;
use podfit_api::slim::{Container, Pod};
use podfit_api::vpa::{Condition, UpdateMode, Vpa, condition};
use podfit_world::World;
pub use step::{Cause, Hold, Marks, Reason, Step};

use self::budget::Budget;
use self::due::Due;
use self::in_place::Extent;
use crate::size::{Cap, Claims, Purpose, Size};
use crate::{Settings, Sizer, UpdateSettings};

/// A usage sample older than this says nothing about now.
const FRESH: Duration = Duration::from_secs(180);

/// What a plan needs to know beyond the world.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub now: Timestamp,
    /// What is shared between all VPAs: the rate limit, a pause, and pods that have just been acted on.
    pub fleet: &'a Fleet,
    /// The latest samples, by pod name.
    pub usage: &'a HashMap<String, Sample>,
    /// Why new pods cannot be counted on to be sized, if they cannot.
    pub webhook_fault: Option<&'a str>,
    /// The minor version of Kubernetes 1.x.
    pub kubernetes_minor: u32,
}

/// A pod's memory use.
#[derive(Clone, Debug)]
pub struct Sample {
    pub at: Timestamp,
    pub memory_by_container: Vec<(String, Amount)>,
}

/// The next step for each pod of a VPA.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The running pods that are the VPA's to change, most pressing first.
    pub steps: Vec<(Arc<Pod>, Step)>,
    /// To be stored before any eviction in `steps` is made.
    pub ledger: Ledger,
    /// The verdict on earlier evictions, if this plan reached one.
    pub outcome: Option<Outcome>,
    /// Why pods get other figures than the target, if they do.
    pub capped: Option<(Cap, String)>,
    /// Whether fresh usage could change the plan.
    pub wants_usage: bool,
    /// When to plan again, if that cannot wait for the next pass.
    pub wake: Option<Timestamp>,
}

/// Plans for one VPA. `ledger` is what the last plan left, or [`Ledger::read`].
pub fn plan(
    world: &World,
    vpa: &Vpa,
    ledger: Ledger,
    settings: &Settings,
    update: &UpdateSettings,
    facts: Facts<'_>,
) -> Plan {
    let sizer = Sizer::new(world, vpa, settings, facts.now);
    let wins = |pod: &Pod| sizer.space.vpa_for(pod).is_some_and(|winner| winner.name() == vpa.name());
    let pods: Vec<_> = sizer.pods.iter().copied().filter(|pod| pod.is_live() && wins(pod)).collect();
    let plan = Plan { steps: Vec::new(), ledger, outcome: None, capped: None, wants_usage: false, wake: None };
    let budget = Budget::new(&sizer, update, facts.fleet);
    let mut planner = Planner { sizer: &sizer, update, facts, budget, claims: Claims::default(), evictions: 0, plan };
    planner.check_last_wave(&pods);

    let mut cases: Vec<_> = pods.iter().filter(|pod| pod.node.is_some()).map(|pod| planner.assess(pod)).collect();
    cases.sort_by(|a, b| b.urgency().total_cmp(&a.urgency()).then_with(|| a.pod.meta.name.cmp(&b.pod.meta.name)));
    planner.plan.capped = planner.capped(&cases);
    for case in &cases {
        let step = planner.step(case);
        planner.plan.steps.push((case.pod.clone(), step));
    }
    planner.open_wave(&cases);
    planner.plan
}

struct Planner<'a> {
    sizer: &'a Sizer<'a>,
    update: &'a UpdateSettings,
    facts: Facts<'a>,
    budget: Budget<'a>,
    claims: Claims,
    /// How many evictions are planned so far.
    evictions: u32,
    plan: Plan,
}

/// One pod, with the two ways to change it.
struct Case<'a> {
    pod: &'a Arc<Pod>,
    /// What its replacement would get, and whether that is a reason to evict it.
    replacement: Size,
    eviction_due: Option<Due>,
    /// What a resize would give it, and whether that is due. Only in the modes that resize.
    in_place: Option<(Size, Option<Due>)>,
}

impl Case<'_> {
    fn urgency(&self) -> f64 {
        let in_place = self.in_place.as_ref().and_then(|(_, due)| due.as_ref());
        in_place.or(self.eviction_due.as_ref()).map_or(0.0, |due| due.urgency(self.pod))
    }
}

impl<'a> Planner<'a> {
    fn assess(&mut self, pod: &'a Arc<Pod>) -> Case<'a> {
        let replacement = self.sizer.size(pod, Purpose::Replace);
        let eviction_due = self.due(pod, &replacement, due::By::Eviction);
        let in_place = self.sizer.mode().resizes().then(|| {
            let size = self.resized(pod, Extent::Whole);
            let due = self.resize_due(pod, &size);
            (size, due)
        });
        Case { pod, replacement, eviction_due, in_place }
    }

    fn step(&mut self, case: &Case<'_>) -> Step {
        let (pod, mode) = (case.pod, self.sizer.mode());
        if self.facts.fleet.is_awaiting(pod, self.facts.now) {
            return Step::InProgress;
        }
        if let Some(step) = self.end_boost(pod) {
            return step;
        }
        if matches!(mode, UpdateMode::Off | UpdateMode::Initial) {
            return Step::Settled;
        }
        if let Some(hold) = self.inactive() {
            return Step::Hold(hold);
        }
        if let Some(step) = self.verify_cure(case) {
            return step;
        }
        match &case.in_place {
            Some((size, due)) => self.resize_or_fall_back(case, size, due.as_ref()),
            None => match &case.eviction_due {
                Some(due) => self.evict(case, due, None).unwrap_or_else(Step::Hold),
                None => Step::Settled,
            },
        }
    }

    /// Why nothing at all is done for this VPA, if so.
    fn inactive(&self) -> Option<Hold> {
        if let Some(error) = self.sizer.tuning.errors.first() {
            return Some(Reason::InvalidAnnotation.because(error.clone()));
        }
        let until = self.sizer.observing_until()?;
        Some(Reason::Observing.because(format!("podfit.io/observe-for lasts until {until:.0}")))
    }

    /// A container's memory use, if it was sampled lately and in its present run.
    fn usage(&self, pod: &Pod, container: &Container) -> Option<Amount> {
        let sample = self.facts.usage.get(&*pod.meta.name)?;
        let age = elapsed(sample.at, self.facts.now).max(elapsed(self.facts.now, sample.at));
        let memory = sample.memory_by_container.iter().find(|(name, _)| **name == *container.name)?.1;
        (age <= FRESH && container.running_since? <= sample.at && memory > Amount::ZERO).then_some(memory)
    }

    /// The weightiest rule that keeps a pod from its target. Those of the user's own policy show in the status already.
    fn capped(&self, cases: &[Case<'_>]) -> Option<(Cap, String)> {
        let sizes =
            cases.iter().map(|case| (case.pod, case.in_place.as_ref().map_or(&case.replacement, |(size, _)| size)));
        let notes = sizes.flat_map(|(pod, size)| size.notes.iter().map(move |note| (pod, size, note)));
        let lasting = |cap| !matches!(cap, Cap::MinAllowed | Cap::MaxAllowed | Cap::LiveUsage | Cap::NoFreshUsage);
        let notes = notes.filter(|(_, _, note)| lasting(note.cap));
        let (pod, size, note) = notes.min_by_key(|(pod, _, note)| (note.cap, &pod.meta.name))?;
        Some((note.cap, size.explain(note, pod, self.sizer.vpa)))
    }

    fn wake_at(&mut self, time: Timestamp) {
        self.plan.wake = Some(self.plan.wake.map_or(time, |wake| wake.min(time)));
    }
}

impl Plan {
    /// The weightiest hold, with the first pod that it keeps back.
    pub fn hold(&self) -> Option<(&Pod, &Hold)> {
        let holds = self.steps.iter().filter_map(|(pod, step)| Some((&**pod, step.hold()?)));
        holds.min_by_key(|(_, hold)| hold.reason)
    }

    /// The conditions that the updater owns, as this plan has them.
    pub fn conditions(&self) -> Vec<Condition> {
        let capped =
            self.capped.iter().map(|(cap, text)| Condition::new(condition::CAPPED, true, format!("{cap:?}"), text));
        let held = self.hold().map(|(pod, hold)| {
            let message = format!("pod {}: {}", pod.meta.name, hold.message);
            Condition::new(condition::UPDATE_HELD, true, hold.reason.to_string(), message)
        });
        capped.chain(held).collect()
    }
}
