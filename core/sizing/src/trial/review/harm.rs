//! Noticing that a smaller size hurts, and telling that from trouble that the workload has by itself.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::{after, elapsed};
use podfit_api::{Resource, Resources};

use super::members::{AtCpuLimit, Finding, Member, Review, Shrunk};
use crate::trial::health::{began_at_this_size, has_lost_ready, unasked_exit, unready_since};
use crate::trial::record::{Failure, Record, Sign, Verdict, trouble_resolution};
use crate::trial::sizes::{is_below, less, limits_of};

const HOUR: Duration = Duration::from_secs(3600);
/// An outage reaches a workload's pods at slightly different times, so the others get this long to show it too.
const OUTAGE_SPREAD: Duration = Duration::from_secs(3);
/// How often CPU use is read for a limit that was lowered lately, and for any other lowered limit.
const CLOSE_WATCH: Duration = Duration::from_secs(15);
const ROUTINE_WATCH: Duration = Duration::from_secs(55);

impl Review<'_> {
    /// Notes the failures that a smaller size cannot explain.
    pub(in crate::trial) fn note_own_trouble(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        let was_troubled = self.had_trouble(record);
        let mut latest = None;
        for member in members.iter().filter(|member| !member.is_recovering() && !member.pod.meta.deleting) {
            if member.pod_shrunk == Shrunk::No || (member.pod_shrunk == Shrunk::Request && was_troubled) {
                let is_down = self.is_down(record, member.pod);
                latest = latest.max(last_exit(member)).max(is_down.then_some(self.now));
            }
        }
        let outage = self.are_down_together(record, members, Shrunk::Limit).then_some(self.now);
        let resolution = trouble_resolution(self.trial_period);
        for (known, seen) in [(&mut record.troubled_at, latest), (&mut record.outage_at, outage)] {
            let seen = seen.map(|seen| seen.min(self.now)).filter(|seen| elapsed(*seen, self.now) < HOUR);
            if seen.is_some_and(|seen| known.is_none_or(|known| elapsed(known, seen) >= resolution)) {
                *known = seen;
            }
            known.take_if(|known| elapsed(*known, self.now) >= HOUR.max(self.trial_period));
        }
    }

    pub(super) fn had_trouble(&self, record: &Record) -> bool {
        record.troubled_at.is_some_and(|at| elapsed(at, self.now) < HOUR)
    }

    /// Whether at least half of the pods that are shrunk less than this are down.
    pub(super) fn are_down_together(&mut self, record: &Record, members: &[&Member<'_>], shrunk: Shrunk) -> bool {
        let controls = members.iter().filter(|member| member.pod_shrunk.is_less_than(shrunk));
        let controls: Vec<_> = controls.filter(|member| member.pod.is_live() && !member.is_recovering()).collect();
        let down = controls.iter().filter(|member| self.is_down(record, member.pod)).count();
        down > 0 && 2 * down >= controls.len()
    }

    /// Adds a failure for each size that hurts one of the members.
    pub(in crate::trial) fn notice_harm(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        let is_shared = [Shrunk::Request, Shrunk::Limit].map(|shrunk| self.are_down_together(record, members, shrunk));
        for member in members.iter().filter(|member| !member.pod.meta.deleting) {
            self.notice_oom_kill(record, member);
            self.notice_cpu_at_limit(record, member);
            let is_excused = match member.shrunk {
                Shrunk::No => true,
                // A request is a weak suspect, so any trouble of the workload's own clears it.
                Shrunk::Request => is_shared[0] || self.had_trouble(record),
                Shrunk::Limit => is_shared[1],
            };
            // A pod that still fails after its rollback is evidence for the verdict, and no new harm.
            if is_excused
                || member.is_recovering()
                || member.other_is_suspect
                || is_below(&member.size(), &record.floor())
            {
                continue;
            }
            if let Some((sign, seen)) = self.sign(record, member, members.len()) {
                let outage_end = record.outage_at.map(|at| after(at, trouble_resolution(self.trial_period)));
                let began_in_outage = outage_end.is_some_and(|end| unready_since(member.pod).unwrap_or(seen) <= end);
                let verdict =
                    if began_in_outage && member.shrunk == Shrunk::Limit { Verdict::Doubtful } else { Verdict::Open };
                let reference = record.reference(self.now);
                for resource in Resource::ALL.into_iter().filter(|r| member.shrunk_in(*r, &reference) != Shrunk::No) {
                    let failure = self.failure(record, member, resource, member.size(), sign, seen);
                    self.add(record, Failure { verdict, ..failure });
                }
            }
        }
    }

    /// The sign of harm that a shrunk member shows, and when it showed.
    fn sign(&mut self, record: &Record, member: &Member<'_>, siblings: usize) -> Option<(Sign, Timestamp)> {
        let (pod, container) = (member.pod, member.container);
        let watched_until = pod.last_resize.as_ref().map(|resize| after(resize.at, self.watch_period()));
        let is_watched = |run, at| began_at_this_size(pod, container, run) || watched_until.is_some_and(|end| at < end);
        let exit = pod.long_running().filter_map(|it| Some((it, unasked_exit(pod, it)?))).filter(|(it, exit)| {
            exit.at.as_second() >= record.since.as_second()
                && (it.name != container.name || is_watched(exit.run, exit.at))
        });
        let exit = exit.map(|(_, exit)| exit.at).max();
        let unready = unready_since(pod).filter(|since| is_watched(container.restart_count, *since));
        let lost_ready = unready.filter(|since| has_lost_ready(pod) && since.as_second() >= record.since.as_second());
        let sudden = exit.map(|at| (Sign::Restart, at)).or(lost_ready.map(|at| (Sign::LostReady, at)));

        // One restart says little in a workload that fails by itself, or when all the pods fail and only requests have changed.
        let needs_to_last = self.had_trouble(record)
            || record.outage_at.is_some_and(|at| elapsed(at, self.now) < self.watch_period())
            || (member.shrunk == Shrunk::Request && unready.is_none());
        if let Some((sign, at)) = sudden
            && !needs_to_last
        {
            // A time in the future comes from a node whose clock is ahead.
            let spread = if siblings > 1 && at <= self.now { OUTAGE_SPREAD } else { Duration::ZERO };
            return self.has_passed(at.min(self.now), spread).then_some((sign, at));
        }
        let outage_end = if member.shrunk == Shrunk::Limit { record.outage_at } else { None };
        let earliest = record.since.max(outage_end.unwrap_or_default());
        let since = unready?;
        self.is_overdue(record, pod, earliest).then(|| sudden.unwrap_or((Sign::SlowStart, since)))
    }

    /// An OOM kill at a limit that podfit lowered is harm, however long ago the limit fell.
    fn notice_oom_kill(&mut self, record: &mut Record, member: &Member<'_>) {
        let Some(kill) = member.container.oom_kill.as_deref() else { return };
        let mut earlier = record.failures.iter().filter(|failure| failure.sign == Sign::OomKill);
        let is_new = kill.at.as_second() >= record.since.as_second() && earlier.all(|failure| failure.seen < kill.at);
        // Once the limit has been raised, the size that is known to work may rise too, and would make the kill look like harm.
        let is_answered = less(kill.resources.limits.memory, member.container.spec.limits.memory);
        if is_new && !is_answered {
            self.add_certain(record, member, Resource::Memory, kill.resources, Sign::OomKill, kill.at);
        }
    }

    /// So is CPU use that stays at a limit that podfit lowered.
    fn notice_cpu_at_limit(&mut self, record: &mut Record, member: &Member<'_>) {
        let size = member.size();
        let highest = record.reference(self.now).max_each(&record.template);
        if !member.pod.is_live()
            || !less(size.limits.cpu, highest.limits.cpu)
            || less(size.limits.cpu, record.floor().limits.cpu)
        {
            return;
        }
        let lowered_at = member.pod.last_resize.as_ref().map_or(member.pod.meta.created, |resize| resize.at);
        let at_limit = (self.at_cpu_limit)(member.pod, member.container);
        let is_in_doubt = at_limit == AtCpuLimit::Once || elapsed(lowered_at, self.now) < self.watch_period();
        let interval = if is_in_doubt { CLOSE_WATCH } else { ROUTINE_WATCH };
        self.cpu_interval = Some(self.cpu_interval.map_or(interval, |known| known.min(interval)));
        if at_limit == AtCpuLimit::Sustained {
            self.add_certain(record, member, Resource::Cpu, size, Sign::CpuAtLimit, self.now);
        }
    }

    /// Adds a failure of which the limit is certainly the cause. A second one within an hour goes back to the template.
    fn add_certain(
        &mut self,
        record: &mut Record,
        member: &Member<'_>,
        resource: Resource,
        size: Resources,
        sign: Sign,
        seen: Timestamp,
    ) {
        let mut failure = self.failure(record, member, resource, size, sign, seen);
        failure.back_to = limits_of(&failure.back_to);
        if failure.back_to.limit(resource).is_none() {
            return;
        }
        if record.failures.iter().any(|earlier| earlier.sign == sign && elapsed(earlier.at, self.now) < HOUR) {
            failure.back_to.limits[resource] = failure.back_to.limit(resource).max(record.template.limit(resource));
        }
        self.add(record, Failure { verdict: Verdict::Confirmed, ..failure });
    }

    fn failure(
        &self,
        record: &Record,
        member: &Member<'_>,
        resource: Resource,
        size: Resources,
        sign: Sign,
        seen: Timestamp,
    ) -> Failure {
        let mut failed = Resources::default();
        failed.take(resource, &size);
        Failure {
            resource,
            sign,
            pod: member.pod.meta.name.to_string(),
            at: self.now,
            seen,
            size: failed,
            back_to: record.way_back(resource, &size),
            verdict: Verdict::Open,
        }
    }

    /// Records a failure, unless the floor is that high already.
    fn add(&mut self, record: &mut Record, failure: Failure) {
        let floor = record.floor();
        let is_known =
            record.failures.iter().any(|known| known.sign == failure.sign || known.verdict == Verdict::Confirmed);
        if is_known && floor.max_each(&failure.back_to) == floor {
            return;
        }
        let message = format!("{}, so {} goes back to {}", failure.cause(), record.container, failure.floor());
        match self.findings.last_mut() {
            // Both resources of one container are one rollback.
            Some(Finding::Harm { message: first, .. })
                if record.failures.last().is_some_and(|last| last.at == failure.at && last.pod == failure.pod) =>
            {
                *first = format!("{first}, and to {}", failure.floor());
            }
            _ => self.findings.push(Finding::Harm { sign: failure.sign, message }),
        }
        record.keep(failure);
    }
}

/// When a container of the member's pod last failed.
fn last_exit(member: &Member<'_>) -> Option<Timestamp> {
    let exits = member.pod.long_running().filter_map(|container| unasked_exit(member.pod, container));
    exits.map(|exit| exit.at).max()
}
