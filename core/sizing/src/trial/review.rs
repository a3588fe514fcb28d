//! Bringing a workload's records up to date from its pods.
//!
//! Each review of a record has four steps: note the trouble that the workload has by itself, [judge](Review::judge) a
//! rollback that is under way, [notice](Review::notice_harm) new harm, and [advance](Review::advance) the trial.

mod advance;
mod harm;
mod members;
mod verdict;

pub use members::Finding;
pub(crate) use members::{AtCpuLimit, Member, Review};

use std::time::Duration;

use podfit_api::duration::{after, elapsed};

use super::known::KnownSizes;
use super::record::Record;

/// The updater renews its mark on a VPA when half of this time has passed.
const MANAGED_FOR: Duration = Duration::from_secs(12 * 3600);
/// The most records on one VPA, which keeps them far below the 256 KiB that an object's annotations may have.
const MOST_RECORDS: usize = 100;

impl Review<'_> {
    /// `members` are the sized containers of all the workload's pods, those of the oldest pod first.
    pub fn run(&mut self, known: &mut KnownSizes, mut members: Vec<Member<'_>>) {
        if known.managed_until.is_none_or(|until| elapsed(self.now, until) < MANAGED_FOR / 2) {
            known.managed_until = Some(after(self.now, MANAGED_FOR));
        }
        known.trial_seconds = self.trial_period.as_secs_f64().ceil() as u64;

        let is_first_sight = known.records.is_empty();
        for member in &mut members {
            member.record = known.position(member.container, &member.template).unwrap_or_else(|| {
                known.records.push(known.record(member.container, member.template, self.now).into_owned());
                known.records.len() - 1
            });
        }
        let of_record = |position| members.iter().filter(move |member: &&Member<'_>| member.record == position);
        if is_first_sight {
            for (position, record) in known.records.iter_mut().enumerate() {
                self.trust_ready_pods(record, of_record(position));
            }
        }
        self.classify(&known.records, &mut members);

        let mut by_record = vec![Vec::new(); known.records.len()];
        for member in &members {
            by_record[member.record].push(member);
        }
        for (record, members) in known.records.iter_mut().zip(&by_record) {
            self.note_own_trouble(record, members);
            self.judge(record, members);
            self.notice_harm(record, members);
            self.advance(record, members);
        }
        forget_old_revisions(&mut known.records, |position| !by_record[position].is_empty());
    }
}

/// Keeps the records that have pods, and the latest of each container for a workload that is between two runs.
fn forget_old_revisions(records: &mut Vec<Record>, has_pods: impl Fn(usize) -> bool) {
    let any_has_pods = (0..records.len()).any(&has_pods);
    let is_kept = |position: usize| {
        let is_latest = records[position + 1..].iter().all(|later| later.container != records[position].container);
        has_pods(position) || (is_latest && !any_has_pods)
    };
    let mut kept = (0..records.len()).map(is_kept).collect::<Vec<_>>().into_iter();
    records.retain(|_| kept.next().unwrap_or_default());
    records.drain(..records.len().saturating_sub(MOST_RECORDS));
}
