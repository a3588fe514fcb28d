//! Usage from before a VPA's first sample. It is gathered apart from the record, so that a read that fails halfway
//! leaves nothing behind to be counted twice.

use std::collections::BTreeMap;

use podfit_model::{History, PodKey, Sample, Settings, UnixTime};

use crate::record::{BackfillState, Record};
use crate::view::VpaView;

/// The earlier usage of one VPA's containers, by name.
pub struct EarlierUsage(BTreeMap<String, (History, Settings)>);

impl EarlierUsage {
    /// An empty history for each of the workload's containers, or `None` if no container is known yet.
    pub fn new(view: &VpaView, record: &Record) -> Option<Self> {
        let blank = |name: &str| (History::default(), Settings { adaptive: false, ..view.settings(name, record) });
        let containers: BTreeMap<_, _> =
            view.containers(record).into_iter().map(|name| (name.to_owned(), blank(name))).collect();
        (!containers.is_empty()).then_some(Self(containers))
    }

    /// Counts a sample, unless the workload no longer has that container. Each pod's samples must come in order.
    pub fn add(&mut self, container: &str, pod: &str, sample: Sample) {
        if let Some((history, settings)) = self.0.get_mut(container) {
            history.add_sample(PodKey::of(pod), sample, settings);
        }
    }
}

impl Record {
    /// Adds the earlier usage, and stops waiting for it. Returns whether there was any.
    pub fn add_earlier_usage(&mut self, earlier: EarlierUsage, now: UnixTime) -> bool {
        let mut found = false;
        for (container, (history, settings)) in earlier.0 {
            if history.updated().is_some() {
                let tracked = self.entry(&container);
                tracked.history.merge(history, now, &settings);
                if let Some(checkpointed) = &mut tracked.checkpointed {
                    checkpointed.lacks_earlier_usage = true;
                }
                found = true;
            }
        }
        self.unsaved |= found;
        self.past = BackfillState::Settled;
        found
    }
}
