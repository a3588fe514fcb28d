//! How the forecast appears on Kubernetes objects: its annotations, its condition and its external metric.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;

/// `"true"` switches the forecast on.
pub const ENABLED_ANNOTATION: &str = "podfit.io/forecast";
/// How long a new pod needs to become Ready, in place of the measured time.
pub const LEAD_TIME_ANNOTATION: &str = "podfit.io/forecast-lead-time";
/// The stored history. Only the worker writes it.
pub const HISTORY_ANNOTATION: &str = "podfit.io/forecast-history";
/// The type of the condition that says what the forecast proposes, and why.
pub const CONDITION: &str = "Forecast";
/// The external metric through which a generated HPA receives the proposal. Its target is 1 for each replica.
pub const METRIC_NAME: &str = "podfit-forecast";

const LONGEST_LEAD_TIME: Duration = Duration::from_hours(6);

/// What the annotations of an autoscaler with a forecast ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// If unset, the lead time is measured.
    pub lead_time: Option<SignedDuration>,
}

impl Options {
    /// Reads an autoscaler's annotations. `None` means that it wants no forecast.
    pub fn read(annotations: Option<&BTreeMap<String, String>>) -> Result<Option<Self>, String> {
        let text = |key| annotations.and_then(|all| all.get(key)).map(|text| text.trim());
        match text(ENABLED_ANNOTATION).map(str::to_lowercase).as_deref() {
            None | Some("false") => return Ok(None),
            Some("true") => {}
            Some(_) => return Err(format!("{ENABLED_ANNOTATION} must be \"true\" or \"false\"")),
        }
        let Some(lead_time) = text(LEAD_TIME_ANNOTATION) else { return Ok(Some(Self { lead_time: None })) };
        match podfit_api::duration::parse(lead_time) {
            Ok(lead_time) if lead_time <= LONGEST_LEAD_TIME => Ok(Some(Self { lead_time: lead_time.try_into().ok() })),
            _ => Err(format!("{LEAD_TIME_ANNOTATION} must be a duration of at most 6h, such as 90s or 5m")),
        }
    }
}

/// The message of the condition, for a forecast that proposes `replicas`.
pub fn proposal_message(replicas: i32, cause: &str) -> String {
    format!("proposes {replicas}: {cause}")
}

/// The count in a [`proposal_message`]. This is how a standby worker and the plugin learn the leader's proposal.
pub fn proposal_in(message: &str) -> Option<i32> {
    message.strip_prefix("proposes ")?.split_once(':')?.0.parse().ok()
}
