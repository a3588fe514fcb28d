//! The VPA's own limits on disruption, on top of the budget that every controller shares.

use podfit_api::slim::Pod;
use podfit_disruption::Disruption;
use podfit_world::Kind;

use super::planner::Planner;
use super::step::{Cause, Hold, Reason};

impl Planner<'_> {
    /// Checks that the workload has `minReplicas`. Whether they are Ready is checked with the tolerance.
    pub(super) fn check_min_replicas(&mut self, pod: &Pod, disruption: Disruption, cause: Cause) -> Result<(), Hold> {
        let waived = match disruption {
            Disruption::Eviction => matches!(cause, Cause::FailedCure | Cause::RolledBack | Cause::Unschedulable),
            Disruption::Restart => cause.is_urgent() || self.update.in_place_skip_disruption_budget,
        };
        let own = self.sizer.vpa.spec.update_policy.as_ref().and_then(|policy| policy.min_replicas?.try_into().ok());
        let (least, replicas) = (own.unwrap_or(self.update.min_replicas), self.budget.replicas(pod));
        if waived || replicas.max(1) >= least {
            return Ok(());
        }
        let rule = format!("a disruption needs {least} replicas and there are {replicas}");
        Err(Reason::MinReplicas.because(format!("{rule}; add one, or set spec.updatePolicy.minReplicas")))
    }

    /// Checks that the kinds that a decision reads are being watched.
    pub(super) fn check_current(&self, reads: impl Fn(Kind) -> bool) -> Result<(), Hold> {
        let Some(kind) = self.facts.fleet.stale.iter().find(|kind| reads(**kind)) else { return Ok(()) };
        let rule = format!("the updater's watch of {} is not working, so its view may be out of date", kind.names().2);
        Err(Reason::StaleCache.because(format!("{rule}; see the updater's log")))
    }

    /// Checks the rules that the user has set for disruptions.
    pub(super) fn check_permitted(&mut self, pod: &Pod, disruption: Disruption, cause: Cause) -> Result<(), Hold> {
        let now = self.facts.now;
        if disruption == Disruption::Restart && pod.runs_to_completion() && !cause.is_urgent() {
            return Err(Reason::CannotResize.because("the resize would restart a container that runs to completion"));
        }
        let owner_kinds: Vec<_> = self.sizer.space.owners(pod).map(|owner| Kind::named(&owner.kind)).collect();
        self.check_current(|kind| kind == Kind::Pdb || owner_kinds.contains(&Some(kind)))?;
        self.check_min_replicas(pod, disruption, cause)?;
        self.budget.check_pdb(pod, disruption)?;
        if let Some(window) = &self.sizer.tuning.maintenance_window
            && !cause.is_urgent()
            && !window.contains(now)
        {
            return Err(Reason::MaintenanceWindow.because(format!("disruptions are confined to {window}")));
        }
        Ok(())
    }

    /// Takes one disruption from the budget, or says why there is none to take.
    pub(super) fn charge(&mut self, pod: &Pod, disruption: Disruption, cause: Cause) -> Result<(), Hold> {
        let now = self.facts.now;
        self.check_permitted(pod, disruption, cause)?;
        if cause != Cause::FailedCure {
            self.budget.check_tolerance(pod)?;
        }
        if let Some(turn) = self.rate_limit.next_turn(self.update.rate(), cause.is_urgent(), now) {
            self.plan.wake_at(turn);
            let rule = format!("--eviction-rate-limit allows {} disruptions a second", self.update.eviction_rate_limit);
            return Err(Reason::RateLimited.because(rule));
        }
        self.rate_limit.spend(self.update.rate(), now);
        self.budget.spend(pod);
        Ok(())
    }
}
