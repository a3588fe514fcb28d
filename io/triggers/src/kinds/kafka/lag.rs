//! From partitions' offsets to the figure. A consumer group can use at most one replica for each partition.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::protocols::kafka::Partition;
use crate::reading::Reading;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub struct Offsets {
    pub commit: Option<i64>,
    /// The first offset that retention has left.
    pub first: i64,
    pub end: i64,
}

/// For each partition that is behind: its commit, and since when that has not moved.
pub type Standstills = BTreeMap<Partition, (i64, Timestamp)>;

pub struct Rules {
    pub threshold: i64,
    pub activation: f64,
    pub limits_to_lagging: bool,
    pub spreads_evenly: bool,
    starts_at_earliest: bool,
    allows_idle_consumers: bool,
    uncommitted_is_zero: bool,
    excludes_persistent: bool,
}

impl Rules {
    pub fn read(settings: &Settings) -> Result<Self> {
        let flag = |key| settings.get(key).flag(false);
        let rules = Self {
            threshold: settings.get("lagThreshold").count(10)?.into(),
            activation: settings.get("activationLagThreshold").number_or(0.0)?,
            limits_to_lagging: flag("limitToPartitionsWithLag")?,
            spreads_evenly: flag("ensureEvenDistributionOfPartitions")?,
            starts_at_earliest: settings.get("offsetResetPolicy").choice(&[("latest", false), ("earliest", true)])?,
            allows_idle_consumers: flag("allowIdleConsumers")?,
            uncommitted_is_zero: flag("scaleToZeroOnInvalidOffset")?,
            excludes_persistent: flag("excludePersistentLag")?,
        };
        ensure!(rules.threshold > 0, "metadata.lagThreshold must be at least 1");
        ensure!(
            !(rules.limits_to_lagging && (rules.allows_idle_consumers || rules.spreads_evenly)),
            "limitToPartitionsWithLag cannot go with allowIdleConsumers or ensureEvenDistributionOfPartitions"
        );
        Ok(rules)
    }

    fn lag(&self, Offsets { commit, first, end }: Offsets) -> i64 {
        match commit {
            Some(commit) => (end - commit.max(first)).max(0),
            None if self.uncommitted_is_zero => 0,
            None if self.starts_at_earliest => (end - first).max(0),
            // The consumer has to run once, to commit.
            None => 1,
        }
    }

    /// With `excludePersistentLag`, a partition is left out once its commit has stood still for `patience`.
    pub fn reading(
        &self,
        partitions: &BTreeMap<Partition, Offsets>,
        standstills: &mut Standstills,
        now: Timestamp,
        patience: Duration,
    ) -> Reading {
        let earlier = std::mem::take(standstills);
        let (mut whole, mut counted, mut lagging) = (0_i64, 0_i64, 0);
        for (partition, offsets) in partitions {
            let lag = self.lag(*offsets);
            whole = whole.saturating_add(lag);
            if let (Some(commit), true) = (offsets.commit, self.excludes_persistent && lag > 0) {
                let since = earlier.get(partition).filter(|(seen, _)| *seen == commit).map_or(now, |(_, since)| *since);
                standstills.insert(partition.clone(), (commit, since));
                if now.duration_since(since).unsigned_abs() >= patience {
                    continue;
                }
            }
            counted = counted.saturating_add(lag);
            lagging += i64::from(lag > 0);
        }

        let count = partitions.len() as i64;
        if self.spreads_evenly {
            let replicas = (1..=count).find(|replicas| count % replicas == 0 && replicas * self.threshold >= counted);
            counted = self.threshold * replicas.unwrap_or(count);
        } else if !self.allows_idle_consumers {
            counted = counted.min(self.threshold * if self.limits_to_lagging { lagging } else { count });
        }
        Reading { active: Some(whole as f64 > self.activation), ..Reading::of(counted as f64) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::map;

    /// A commit, the first offset and the end.
    type Row = (Option<i64>, i64, i64);

    fn read_at(
        metadata: &[(&str, &str)],
        rows: &[Row],
        standstills: &mut Standstills,
        millisecond: i64,
    ) -> (f64, bool) {
        let rules = Rules::read(&Settings::unresolved(&map(metadata), false)).unwrap();
        let offsets = rows.iter().map(|&(commit, first, end)| Offsets { commit, first, end });
        let partitions = (0..).map(|number| ("topic".to_owned(), number)).zip(offsets).collect();
        let now = Timestamp::from_millisecond(millisecond).unwrap();
        let reading = rules.reading(&partitions, standstills, now, Duration::from_secs(30));
        (reading.value, reading.active.unwrap())
    }

    fn read(metadata: &[(&str, &str)], rows: &[Row]) -> (f64, bool) {
        read_at(metadata, rows, &mut Standstills::new(), 0)
    }

    const EARLIEST: (&str, &str) = ("offsetResetPolicy", "earliest");

    #[test]
    fn q1_a_group_without_commits_follows_its_reset_policy() {
        let (rows, zero) = ([(None, 0, 30); 4], ("scaleToZeroOnInvalidOffset", "true"));
        assert_eq!(read(&[], &rows), (4.0, true));
        assert_eq!(read(&[EARLIEST], &rows), (40.0, true));
        assert_eq!([read(&[zero], &rows), read(&[zero, EARLIEST], &rows)], [(0.0, false); 2]);
    }

    #[test]
    fn q2_messages_that_retention_has_deleted_are_no_lag() {
        for commit in [None, Some(700_000)] {
            assert_eq!(read(&[EARLIEST], &[(commit, 900_000, 900_000)]), (0.0, false));
            assert_eq!(read(&[EARLIEST], &[(commit, 900_000, 900_003)]), (3.0, true));
        }
    }

    #[test]
    fn q3_replicas_stop_at_the_number_of_partitions() {
        let rows = [170, 170, 0, 0, 0, 0].map(|lag| (Some(0), 0, lag));
        let with = |option| read(&[("lagThreshold", "50"), (option, "true")], &rows).0;
        assert_eq!([with("none"), with("allowIdleConsumers"), with("limitToPartitionsWithLag")], [300.0, 340.0, 100.0]);
        let even = [("lagThreshold", "100"), ("ensureEvenDistributionOfPartitions", "true")];
        assert_eq!(read(&even, &rows), (600.0, true));
        assert_eq!(read(&even, &[(Some(0), 0, 0); 6]), (100.0, false));
    }

    #[test]
    fn q5_a_partition_is_stuck_only_after_a_polling_interval() {
        let (metadata, mut seen) = ([("lagThreshold", "100"), ("excludePersistentLag", "true")], Standstills::new());
        let rows =
            |at, lag| [(Some(at), 0, at + lag), (Some(at), 0, at + lag), (Some(0), 0, 9000), (Some(at), 0, at + lag)];
        assert_eq!(read_at(&metadata, &rows(0, 50), &mut seen, 0), (400.0, true));
        assert_eq!(read_at(&metadata, &rows(500, 50), &mut seen, 30_000), (150.0, true));
        assert_eq!(read_at(&metadata, &rows(500, 50), &mut seen, 30_010), (150.0, true));
        assert_eq!(read_at(&metadata, &rows(550, 0), &mut seen, 60_000), (0.0, true));
        assert_eq!(read_at(&metadata, &rows(550, 7), &mut seen, 600_000), (21.0, true), "idle is not stuck");
    }
}
