//! Filling in, from Prometheus, the time before a VPA's first sample.
//!
//! No mark is kept of what has been fetched. Fetching moves the first sample back, so after a restart only the time that
//! Prometheus had nothing for is asked about again.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use podfit_cluster::prometheus;
use podfit_model::{History, PodKey, Settings, UnixTime};

use super::{Recommender, now};
use crate::archive::{Archive, Target, name_pattern};
use crate::record::{Key, Past, Record};
use crate::subject::Subject;

/// How many workloads are fetched at once.
const AT_ONCE: usize = 4;

impl Recommender {
    pub(super) async fn fetch_past(&self) {
        let Some(archive) = &self.archive else { return std::future::pending().await };
        loop {
            self.past_wanted.notified().await;
            let is_wanted = |(_, record): &(&Key, &Record)| record.loaded && record.past != Past::Settled;
            let keys: Vec<_> = self.records.borrow().iter().filter(is_wanted).map(|(key, _)| key.clone()).collect();
            stream::iter(&keys).for_each_concurrent(AT_ONCE, |key| self.fetch_past_of(key, archive)).await;
        }
    }

    /// The time that Prometheus should be asked about for this record, if any.
    pub(super) fn missing_past(&self, record: &Record) -> Option<(UnixTime, UnixTime)> {
        let end = record.first_sample().unwrap_or(UnixTime::MAX).min(now()) - 1;
        Some((self.archive.as_ref()?.start(end, now())?, end))
    }

    async fn fetch_past_of(&self, key: &Key, archive: &Archive) {
        let Some(Some((target, range, mut earlier))) = self.visit(key, |subject, record| {
            let blank =
                |name: &str| (History::default(), Settings { adaptive: false, ..subject.settings(name, record) });
            let earlier: BTreeMap<_, _> =
                subject.containers(record).into_iter().map(|name| (name.to_owned(), blank(name))).collect();
            let target = target(subject).filter(|_| !earlier.is_empty())?;
            Some((target, self.missing_past(record), earlier))
        }) else {
            return;
        };
        let count = |container: &str, pod: &str, sample| {
            if let Some((history, settings)) = earlier.get_mut(container) {
                history.add_sample(PodKey::of(pod), sample, settings);
            }
        };
        let outcome = match range {
            Some(range) => archive.read(&target, range, count).await,
            None => Ok(()),
        };
        match outcome {
            Ok(()) => self.settle(key, earlier),
            Err(error) => self.defer(key, &error),
        }
        self.save().await;
        self.publish(key, &self.runtime.client).await;
    }

    fn settle(&self, key: &Key, earlier: BTreeMap<String, (History, Settings)>) {
        self.visit(key, |_, record| {
            for (container, (history, settings)) in
                earlier.into_iter().filter(|(_, (history, _))| history.updated().is_some())
            {
                tracing::info!("{key}: read the earlier usage of {container} from Prometheus");
                record.entry(&container).history.merge(history, now(), &settings);
                record.unsaved = true;
            }
            record.past = Past::Settled;
        });
    }

    fn defer(&self, key: &Key, error: &anyhow::Error) {
        let failing = Past::Failing(format!("{error:#}"));
        // If the server does not answer at all, those that wait their turn need not wait to be told so.
        let unreachable = matches!(error.downcast_ref(), Some(prometheus::Error::Http(_)));
        for (other, record) in self.records.borrow_mut().iter_mut() {
            if other == key && record.past != failing {
                tracing::warn!("{key}: cannot read earlier usage, and will try again in the next pass: {error:#}");
            }
            if other == key || (unreachable && record.past == Past::Awaited) {
                record.past = failing.clone();
            }
        }
    }
}

/// How to find the VPA's pods in Prometheus. A custom kind's are named like those that it has now, so it needs some.
fn target(subject: &Subject) -> Option<Target> {
    let reference = &subject.vpa.spec.target_ref;
    let patterns: BTreeSet<_> = if reference.is_built_in() {
        [name_pattern(&reference.kind, &reference.name)].into()
    } else {
        let owners = subject.pods.iter().filter_map(|pod| pod.meta.owner.as_ref());
        let pattern = |owner: &podfit_api::slim::Owner| match (&*owner.kind, owner.name.rsplit_once('-')) {
            ("ReplicaSet", Some((parent, _))) => name_pattern("Deployment", parent),
            (kind, _) => name_pattern(kind, &owner.name),
        };
        owners.map(pattern).collect()
    };
    (!patterns.is_empty()).then(|| Target {
        namespace: subject.vpa.ns().into(),
        pattern: Vec::from_iter(patterns).join("|"),
        selector: subject.workload.and_then(|workload| workload.selector.clone()),
    })
}
