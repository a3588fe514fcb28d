//! Judging a rollback. It is an experiment too: if the pods fail at the old size as well, the size was not the cause.

use std::time::Duration;

use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Container, Phase};

use super::members::{Finding, Member, Review, Shrunk};
use crate::trial::health::{at_last_resize, failed_again, healthy_since, unready_since};
use crate::trial::record::{Failure, Record, Verdict};
use crate::trial::sizes::{is_below, limits_of};

/// A pod must be healthy for at least this long to show that a rollback has helped.
const LEAST_RECOVERY: Duration = Duration::from_secs(30);
/// The API server dates a pod in whole seconds, by another clock than the updater's.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);
/// If no pod has got the old size in this time, the failure stands without that proof.
const LONGEST_WAIT: Duration = Duration::from_secs(8 * 24 * 3600);

enum Effect {
    Unknown,
    Helped,
    DidNotHelp,
}

impl Review<'_> {
    pub(in crate::trial) fn judge(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        let is_open = |failure: &Failure| failure.verdict != Verdict::Confirmed;
        let Some(failure) = record.failures.iter().rfind(|failure| is_open(failure)).cloned() else { return };
        let effect = self.effect(record, &failure, members);
        if matches!(effect, Effect::Unknown) {
            return;
        }
        let open: Vec<_> = record.failures.extract_if(.., |failure| is_open(failure)).collect();
        if matches!(effect, Effect::DidNotHelp) || failure.verdict == Verdict::Doubtful {
            record.since = self.now;
            record.troubled_at = Some(self.now);
            self.findings.push(Finding::NotTheSize(format!(
                "{}, but pods of {} also failed at the larger size; the smaller size may be tried again once they are healthy",
                failure.cause(),
                record.container
            )));
            return;
        }
        // If a limit fell, that is taken for the cause, and the requests may fall again without it.
        let limit_fell = open.iter().any(|failure| failure.back_to.limit(failure.resource).is_some());
        for failure in open {
            let back_to = if limit_fell { limits_of(&failure.back_to) } else { failure.back_to };
            if back_to != Default::default() {
                record.keep(Failure { back_to, verdict: Verdict::Confirmed, ..failure });
            }
        }
    }

    fn effect(&mut self, record: &Record, failure: &Failure, members: &[&Member<'_>]) -> Effect {
        let floor = record.floor();
        let restored = members.iter().filter(|member| !member.pod.meta.deleting && !is_below(&member.size(), &floor));
        let (treated, untouched): (Vec<&Member<'_>>, Vec<_>) = restored.partition(|member| {
            let rolled_back = member.pod.last_resize.as_ref().is_some_and(|it| it.rollback && it.at >= failure.at);
            let is_new =
                after(member.pod.meta.created, CLOCK_MARGIN) >= failure.at && *member.pod.meta.name != failure.pod;
            rolled_back || is_new || member.pod.meta.created > failure.at
        });
        if treated.iter().any(|member| self.still_fails(record, failure, member))
            || self.are_down_together(record, &untouched, Shrunk::Limit)
        {
            return Effect::DidNotHelp;
        }
        let recovery = self.trial_period.max(LEAST_RECOVERY);
        let has_recovered = treated.iter().any(|member| {
            if member.pod.runs_to_completion() {
                return member.pod.phase == Phase::Succeeded;
            }
            healthy_since(member.pod).is_some_and(|since| self.has_passed(since.max(failure.at), recovery))
        });
        let none_is_down = treated.iter().all(|member| unready_since(member.pod).is_none());
        if (has_recovered && none_is_down) || elapsed(failure.at, self.now) > LONGEST_WAIT {
            return Effect::Helped;
        }
        Effect::Unknown
    }

    /// Whether a member has failed with the old size in force.
    fn still_fails(&mut self, record: &Record, failure: &Failure, member: &Member<'_>) -> bool {
        let pod = member.pod;
        // A container that was stopped during the resize may still have the smaller cgroup. Only its recovery shows that it has not.
        let was_stopped = at_last_resize(pod, member.container).is_some_and(|then| then.stopped);
        if pod.is_resizing() || (was_stopped && pod.ready_since().is_none()) {
            return false;
        }
        let has_failed = |container: &Container| {
            // The kubelet may have begun the next start, at the smaller size, before it saw the resize.
            let racing_run = at_last_resize(pod, container).filter(|then| then.stopped).map(|then| then.run + 1);
            failed_again(pod, container).is_some_and(|exit| exit.at > failure.seen && Some(exit.run) != racing_run)
        };
        pod.long_running().any(has_failed) || self.is_overdue(record, pod, failure.at)
    }
}
