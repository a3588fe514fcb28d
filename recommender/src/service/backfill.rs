//! Filling in, from Prometheus, the time before a VPA's first sample.
//!
//! No mark is kept of what has been fetched. Fetching moves the first sample back, so after a restart only the time that
//! Prometheus had nothing for is asked about again.

use futures::{StreamExt, stream};
use podfit_advice::{BackfillState, EarlierUsage, Key, Record};
use podfit_backfill::{Backfill, Target};
use podfit_model::UnixTime;
use podfit_net::prometheus;

use super::{Recommender, now};

/// How many workloads are fetched at once.
const AT_ONCE: usize = 4;

impl Recommender {
    pub(super) async fn run_backfill(&self) {
        let Some(backfill) = &self.backfill else { return std::future::pending().await };
        loop {
            self.backfill_wanted.notified().await;
            let is_wanted = |(_, record): &(&Key, &Record)| record.loaded && record.past != BackfillState::Settled;
            let keys: Vec<_> = self.records.borrow().iter().filter(is_wanted).map(|(key, _)| key.clone()).collect();
            stream::iter(&keys).for_each_concurrent(AT_ONCE, |key| self.backfill_one(key, backfill)).await;
        }
    }

    /// The time that Prometheus should be asked about for this record, if any.
    pub(super) fn missing_range(&self, record: &Record) -> Option<(UnixTime, UnixTime)> {
        if record.replaces_earlier {
            return None;
        }
        self.backfill.as_ref()?.missing_range(record, now())
    }

    async fn backfill_one(&self, key: &Key, backfill: &Backfill) {
        let Some(Some((target, range, mut earlier))) = self.visit(key, |view, record| {
            Some((Target::of(view)?, self.missing_range(record), EarlierUsage::new(view, record)?))
        }) else {
            return;
        };
        let outcome = match range {
            Some(range) => backfill.read(&target, range, |name, pod, sample| earlier.add(name, pod, sample)).await,
            None => Ok(()),
        };
        match outcome {
            Ok(()) => {
                if self.visit(key, |_, record| record.add_earlier_usage(earlier, now())) == Some(true) {
                    tracing::info!("{key}: read the earlier usage from Prometheus");
                }
            }
            Err(error) => self.defer(key, &error),
        }
        self.save().await;
        self.publish(key, &self.runtime.client).await;
    }

    fn defer(&self, key: &Key, error: &anyhow::Error) {
        let failing = BackfillState::Failing(format!("{error:#}"));
        // If the server does not answer at all, those that wait their turn need not wait to be told so.
        let unreachable = matches!(error.downcast_ref(), Some(prometheus::Error::Http(_)));
        for (other, record) in self.records.borrow_mut().iter_mut() {
            if other == key && record.past != failing {
                tracing::warn!("{key}: cannot read earlier usage, and will try again in the next pass: {error:#}");
            }
            if other == key || (unreachable && record.past == BackfillState::Awaited) {
                record.past = failing.clone();
            }
        }
    }
}
