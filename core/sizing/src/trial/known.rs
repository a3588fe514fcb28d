//! All that is known about the sizes of one workload, as it is stored on its VPA.

use std::borrow::Cow;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::annotations::KNOWN_SIZES;
use podfit_api::slim::Container;
use podfit_api::vpa::Vpa;
use serde::{Deserialize, Serialize};

use super::record::{Failure, Record, Trial};

/// The value of `podfit.io/known-sizes`. It is stored as JSON, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KnownSizes {
    /// The updater keeps this in the future. After it, the webhook concludes that podfit's updater has gone.
    pub(crate) managed_until: Option<Timestamp>,
    /// The updater's `--trial-period`.
    pub(crate) trial_seconds: u64,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) records: Vec<Record>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ceiling: Option<RequestCeiling>,
}

/// The most that a new pod may request, since the scheduler found no node for a larger one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RequestCeiling {
    /// The pod's total requests.
    pub size: Resources,
    pub since: Timestamp,
    /// The scheduler's explanation.
    pub cause: String,
}

impl KnownSizes {
    /// What is stored on the VPA. A value that cannot be read counts as no value.
    pub fn read(vpa: &Vpa) -> Self {
        vpa.annotation(KNOWN_SIZES).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The annotation's value, unless there is nothing to remember.
    pub fn annotation(&self) -> Option<String> {
        if *self == Self::default() {
            return None;
        }
        serde_json::to_string(self).ok()
    }

    /// Each trial that is under way, with its container's record.
    pub fn trials(&self) -> impl Iterator<Item = (&Record, &Trial)> {
        self.records.iter().filter_map(|record| Some((record, record.trial.as_ref()?)))
    }

    /// Each size that failed, with its container's record.
    pub fn failures(&self) -> impl Iterator<Item = (&Record, &Failure)> {
        self.records.iter().flat_map(|record| record.failures.iter().map(move |failure| (record, failure)))
    }

    pub fn trial_period(&self) -> Duration {
        Duration::from_secs(self.trial_seconds)
    }

    /// Whether podfit's updater looks after this VPA.
    pub(crate) fn is_managed(&self, now: Timestamp) -> bool {
        self.managed_until.is_some_and(|until| now < until)
    }

    /// Takes back a trial whose eviction did not happen.
    pub(crate) fn cancel_trial_by_eviction(&mut self) {
        for record in &mut self.records {
            record.trial.take_if(|trial| trial.by_eviction && trial.pod.is_none());
        }
    }

    /// Takes back a trial whose resize, to these resources, did not happen.
    pub(crate) fn cancel_trial_by_resize(&mut self, resources: &[Resources]) {
        for record in &mut self.records {
            record.trial.take_if(|trial| {
                trial.pod.is_none() && resources.iter().any(|size| size.limits == trial.limits.limits)
            });
        }
    }

    pub(crate) fn position(&self, container: &Container, template: &Resources) -> Option<usize> {
        self.records.iter().position(|record| {
            *record.container == *container.name && record.image == container.image && record.template == *template
        })
    }

    /// The record of this container's revision. The first pod of a rollout is admitted before the updater has seen its
    /// revision, and gets the record that the updater will make.
    pub(crate) fn record(&self, container: &Container, template: Resources, now: Timestamp) -> Cow<'_, Record> {
        if let Some(position) = self.position(container, &template) {
            return Cow::Borrowed(&self.records[position]);
        }
        let earlier = self.records.iter().rfind(|record| *record.container == *container.name);
        Cow::Owned(Record::new(&container.name, container.image, template, earlier, now))
    }
}
