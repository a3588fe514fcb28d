//! Learning from healthy pods: which limits have passed their trial, and which size is known to work.

use std::time::Duration;

use podfit_api::Resources;
use podfit_api::duration::{after, elapsed};
use podfit_api::slim::Phase;

use super::members::{Member, Review, Shrunk};
use crate::trial::health::{healthy_since, start_time, started_with};
use crate::trial::record::{Record, Trial, Until};
use crate::trial::sizes::{at_most, is_below, limits_of, lowers_limit};

/// A trial that no pod shows after this long has not begun.
const TRIAL_SHOWS_WITHIN: Duration = Duration::from_secs(60);
/// A pod that became Ready later than this after its start had probably been Ready before.
const LONGEST_START: Duration = Duration::from_secs(3600);
/// A start that is quicker than this changes no deadline, so it is not stored.
const QUICK_START: Duration = Duration::from_secs(30);

impl Review<'_> {
    /// At first sight of a VPA, the size of its Ready pods is known to work, unless they have just restarted.
    pub(in crate::trial) fn trust_ready_pods<'m>(
        &self,
        record: &mut Record,
        members: impl Iterator<Item = &'m Member<'m>>,
    ) {
        let is_steady = |member: &&Member<'_>| {
            let has_restarted = member.container.last_exit.as_ref();
            healthy_since(member.pod).is_some()
                && !member.pod.runs_to_completion()
                && !member.is_boosted()
                && has_restarted.is_none_or(|exit| elapsed(exit.at, self.now) > self.watch_period())
        };
        let sizes = members.filter(is_steady).map(|member| *member.container.current());
        record.works = sizes.reduce(|least, size| at_most(&least, &size)).unwrap_or(record.works);
    }

    pub(in crate::trial) fn advance(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        record.raised.take_if(|raised| self.now >= raised.until);
        self.learn_start_time(record, members);
        follow_increases(record, members);
        let floor = record.floor();
        let members: Vec<_> = members.iter().copied().filter(|member| !is_below(&member.size(), &floor)).collect();
        self.prove_sizes(record, &members);
        self.pass_trial(record, &members);
    }

    /// Keeps the quickest start among the pods with full limits. Small changes are not worth a write to the VPA.
    fn learn_start_time(&self, record: &mut Record, members: &[&Member<'_>]) {
        let with_full_limits = members.iter().filter(|member| member.pod_shrunk != Shrunk::Limit);
        let starts = with_full_limits.filter_map(|member| Some((start_time(member.pod)?, member.pod.ready_since()?)));
        let Some((time, ready)) = starts.min().filter(|(time, _)| *time < LONGEST_START) else { return };
        // A pod that lost Ready and got it back looks like a slow start, so a longer time counts only if podfit saw it.
        let was_seen = elapsed(ready, self.now) <= TRIAL_SHOWS_WITHIN && !self.had_trouble(record);
        let is_longer = time.as_secs() > record.start_seconds.unwrap_or(0);
        if is_longer && !was_seen && record.since != self.now {
            return;
        }
        if time < QUICK_START {
            record.start_seconds = None;
        } else if record.start_seconds.is_none_or(|known| known.abs_diff(time.as_secs()) > known / 4) {
            record.start_seconds = Some(time.as_secs());
        }
    }

    /// A size is known to work once a container has started at it and stayed healthy, or a Job has succeeded at it.
    fn prove_sizes(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        let mut works = record.works;
        for member in members.iter().filter(|member| !member.pod.runs_to_completion() && !member.is_boosted()) {
            let size = member.judged(started_with(member.pod, member.container));
            let since = healthy_since(member.pod);
            if is_below(&size, &works) && since.is_some_and(|since| self.has_passed(since, self.trial_period)) {
                works = at_most(&works, &size);
            }
        }
        if let Some(member) = members.iter().rfind(|member| member.pod.phase == Phase::Succeeded) {
            works = at_most(&works, &member.size());
        }
        if works != record.works {
            record.worked = Some(Until { size: record.works, until: after(self.now, self.watch_period()) });
            record.works = works;
        }
        record.passed = record.passed.map(|passed| at_most(&passed, &works));
    }

    /// Lower limits pass when a pod has been healthy with them for the trial period.
    fn pass_trial(&mut self, record: &mut Record, members: &[&Member<'_>]) {
        let mut passed = record.passed();
        let limits = |member: &Member<'_>| limits_of(&at_most(member.container.current(), &member.container.spec));
        let is_on_trial = |member: &&&Member<'_>| {
            member.pod.is_live() && member.pod.node.is_some() && lowers_limit(&limits(member), &passed)
        };
        let on_trial: Vec<_> = members.iter().filter(is_on_trial).collect();
        let Some(first) = on_trial.first() else {
            record.trial.take_if(|trial| trial.pod.is_some() || self.has_passed(trial.since, TRIAL_SHOWS_WITHIN));
            record.passed.take_if(|passed| *passed == limits_of(&record.works));
            return;
        };
        let lowest = on_trial.iter().fold(passed, |lowest, member| at_most(&lowest, &limits(member)));
        let by_eviction = record.trial.as_ref().is_some_and(|trial| trial.by_eviction);
        let since = match &record.trial {
            Some(trial) if trial.pod.is_some() && !lowers_limit(&lowest, &trial.limits) => trial.since,
            _ => self.now,
        };
        for member in on_trial.iter().filter(|member| !member.pod.runs_to_completion() && !member.is_boosted()) {
            if healthy_since(member.pod).is_some_and(|healthy| self.has_passed(healthy.max(since), self.trial_period)) {
                passed = at_most(&passed, &limits(member));
            }
        }
        record.passed = (passed != limits_of(&record.works)).then_some(passed);
        let pod = Some(first.pod.meta.name.to_string());
        record.trial = lowers_limit(&lowest, &passed).then_some(Trial { limits: lowest, since, pod, by_eviction });
    }
}

/// When the recommendation has risen and all pods have followed it, a later decrease starts from there.
fn follow_increases(record: &mut Record, members: &[&Member<'_>]) {
    let live = members.iter().filter(|member| member.pod.is_live());
    let Some(ready) = live.clone().find(|member| member.pod.ready_since().is_some() && !member.is_boosted()) else {
        return;
    };
    let reached: Resources = live.fold(ready.judged(ready.wanted), |least, member| at_most(&least, &member.size()));
    record.works = record.works.max_each(&reached);
    record.passed = record.passed.map(|passed| passed.max_each(&limits_of(&reached)));
}
