//! One autoscaler's forecast: records its demand, asks the engine for a proposal, and stores the history.
//!
//! The history is an annotation on the autoscaler itself. So it follows the object through a failover or a backup, goes
//! away with it, and needs no volume.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::core::Request;
use podfit_api::duration::readable;
use podfit_api::slim::Pod;
use podfit_replicas::forecast::{
    Basis, Demand, Forecast, HISTORY_ANNOTATION, MOST_METRICS, Options, Record, UnreadableRecord, forecast,
    proposal_message,
};
use podfit_replicas::{Load, Situation};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::task::JoinSet;

use crate::actor::Actor;
use crate::instruments::ReplicaGauge;
use crate::request::{MANAGER, explain};
use crate::worker::Worker;

const SAVE_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_mins(5);
/// The lead time until a pod's start has been seen.
const ASSUMED_START_UP: SignedDuration = SignedDuration::from_mins(5);
/// A pod that turned Ready later than this after its creation has most likely been Ready before.
const LONGEST_START_UP: SignedDuration = SignedDuration::from_hours(1);

/// A metric whose demand can be forecast.
pub struct Input {
    /// From [`history_name`].
    pub name: String,
    /// How messages refer to it.
    pub label: String,
    /// Its latest reading, unless that failed.
    pub load: Option<Load>,
    /// The demand above which it wakes a workload. `None` for a metric that cannot wake one.
    pub activation: Option<f64>,
}

/// What the forecast says now.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    /// The proposal, if there is one.
    pub replicas: Option<i32>,
    /// Whether the daily pattern expects enough demand to make a trigger active.
    pub expects_activity: bool,
    /// For the condition.
    pub reason: &'static str,
    /// For the condition.
    pub message: String,
}

impl Outlook {
    /// No proposal, for this reason.
    pub fn none(reason: &'static str, message: impl Into<String>) -> Self {
        Self { replicas: None, expects_activity: false, reason, message: message.into() }
    }
}

/// What one autoscaler's forecast keeps between syncs.
pub struct Forecaster {
    record: Record,
    /// Why the stored history cannot be read. It is then left as it is.
    unreadable: Option<UnreadableRecord>,
    save_due: Timestamp,
    /// The save that is under way, which gives whether it succeeded.
    save: JoinSet<bool>,
    gauge: ReplicaGauge,
}

impl Forecaster {
    /// Goes on from the history that is stored on `object`.
    pub fn new(worker: &Worker, actor: &Actor, object: &ObjectMeta, now: Timestamp) -> Self {
        let (mut record, unreadable) = match stored(object) {
            Ok(record) => (record, None),
            Err(error) => (Record::default(), Some(error)),
        };
        // Demand from the far future was recorded under a wrong clock, and would keep today's demand out.
        let latest = now.as_second() + SignedDuration::from_hours(24).as_secs();
        record.demand.retain(|_, demand| demand.span().is_some_and(|span| span.end <= latest));
        let saved = record.end().and_then(|end| Timestamp::from_second(end).ok());
        let save_due = saved.map_or(now, |saved| saved.min(now) + SAVE_INTERVAL);
        Self { record, unreadable, save_due, save: JoinSet::new(), gauge: worker.instruments.forecast(actor) }
    }

    /// The history of the metric with this [`history_name`].
    pub fn demand(&self, name: &str) -> Option<&Demand> {
        self.record.demand.get(name)
    }

    /// Adds demand from another source. If that makes the history reach further back, it is saved soon.
    pub fn seed(&mut self, name: String, seed: &Demand) {
        let demand = self.record.demand.entry(name).or_default();
        let start = |demand: &Demand| demand.span().map_or(i64::MAX, |span| span.start);
        if start(seed) < start(demand) {
            self.save_due = Timestamp::MIN;
        }
        demand.merge(seed);
    }

    /// Records the `inputs`, and returns the largest of their forecasts. `pods` are the target's.
    pub fn update(&mut self, situation: &Situation, options: Options, inputs: &[Input], pods: &[Arc<Pod>]) -> Outlook {
        let (inputs, left_out) = inputs.split_at(inputs.len().min(MOST_METRICS));
        self.record.prune(&Vec::from_iter(inputs.iter().map(|input| input.name.as_str())), situation.now);
        self.record.start_up = start_up(pods).or(self.record.start_up);
        let (lead_time, origin) = match (options.lead_time, self.record.start_up) {
            (Some(given), _) => (given, "from the annotation"),
            (None, Some(measured)) => (measured, "measured"),
            (None, None) => (ASSUMED_START_UP, "assumed"),
        };

        let mut forecasts = Vec::new();
        for input in inputs {
            let Some(load) = input.load else { continue };
            let demand = self.record.demand.entry(input.name.clone()).or_default();
            demand.record(situation.now, load.total);
            forecasts.push((input, forecast(situation, demand, load, lead_time)));
        }
        let largest = forecasts.iter().max_by_key(|(_, forecast)| forecast.replicas);
        self.gauge.set(largest.map_or(0, |(_, forecast)| forecast.replicas));
        let Some((input, largest)) = largest else {
            if inputs.is_empty() {
                let message = "no metric measures a total demand; memory, cron and Value targets cannot be forecast";
                return Outlook::none("NoMetricToForecast", message);
            }
            return Outlook::none("NoReading", "no metric that can be forecast has a reading");
        };

        let (reason, cause) = describe(&input.label, largest);
        let mut notes = vec![cause, format!("the lead time is {} ({origin})", readable(lead_time.unsigned_abs()))];
        if !left_out.is_empty() {
            notes.push(format!("only the first {MOST_METRICS} metrics are forecast"));
        }
        if let Some(error) = &self.unreadable {
            notes.push(format!("nothing is saved until you remove the annotation {HISTORY_ANNOTATION}: {error}"));
        }
        let expects_activity = forecasts.iter().any(|(input, forecast)| {
            forecast.daily_peak.zip(input.activation).is_some_and(|(peak, activation)| peak > activation)
        });
        let message = proposal_message(largest.replicas, &notes.join("; "));
        Outlook { replicas: Some(largest.replicas), expects_activity, reason, message }
    }

    /// Stores the history on `object` in the background, if it is time to.
    ///
    /// An HPA's annotations can be written through its `status` `subresource`, which needs no right to edit its spec.
    pub fn save<K>(&mut self, worker: &Worker, actor: &Actor, object: &ObjectMeta, subresource: Option<&str>)
    where
        K: kube::Resource<DynamicType = ()>,
    {
        let now = Timestamp::now();
        if self.save.try_join_next().is_some_and(|saved| !saved.unwrap_or(false)) {
            self.save_due = now + RETRY_INTERVAL;
        }
        if now < self.save_due || !self.save.is_empty() || self.record.end().is_none() || !worker.may_write() {
            return;
        }
        self.unreadable = stored(object).err();
        if self.unreadable.is_some() {
            self.save_due = now + RETRY_INTERVAL;
            return;
        }
        self.save_due = now + SAVE_INTERVAL;
        let annotations = json!({HISTORY_ANNOTATION: self.record.encode()});
        let patch = Patch::Merge(json!({"metadata": {"uid": object.uid, "annotations": annotations}}));
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        let collection = Request::new(K::url_path(&(), Some(&actor.namespace)));
        let request = match subresource {
            Some(subresource) => collection.patch_subresource(subresource, &actor.name, &params, &patch),
            None => collection.patch(&actor.name, &params, &patch),
        };
        let (client, queue, actor) = (worker.runtime.client.clone(), worker.writes.clone(), actor.clone());
        self.save.spawn(async move {
            let _place = queue.enter(&actor.namespace).await;
            let saved = async { client.request::<IgnoredAny>(request?).await.map_err(explain) }.await;
            saved.inspect_err(|error| tracing::warn!("cannot save the forecast's history of {actor}: {error}")).is_ok()
        });
    }
}

/// The name under which a metric's demand is stored. `details` is whatever else decides what the metric means, such as
/// its query: when that changes, the old demand may be in another unit, and the history starts again.
pub fn history_name(metric: &str, details: &str) -> String {
    if details.is_empty() {
        return metric.to_owned();
    }
    // FNV-1a. The name is stored, so it cannot come from the standard library's hasher, which may change.
    let hash = details.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{metric} #{hash:08x}")
}

fn stored(object: &ObjectMeta) -> Result<Record, UnreadableRecord> {
    match object.annotations.as_ref().and_then(|all| all.get(HISTORY_ANNOTATION)) {
        Some(text) => Record::decode(text),
        None => Ok(Record::default()),
    }
}

/// The median time from creation to Ready, which includes waiting for a node and pulling the image.
fn start_up(pods: &[Arc<Pod>]) -> Option<SignedDuration> {
    let time_to_ready = |pod: &Arc<Pod>| match pod.readiness {
        Some((true, since)) if pod.containers.iter().all(|container| container.restart_count == 0) => {
            Some(since.duration_since(pod.meta.created).max(SignedDuration::ZERO))
        }
        _ => None,
    };
    let mut times: Vec<_> = pods.iter().filter_map(time_to_ready).filter(|time| *time <= LONGEST_START_UP).collect();
    times.sort();
    times.get(times.len() / 2).copied()
}

/// The condition's reason, and why the forecast proposes what it does.
fn describe(metric: &str, forecast: &Forecast) -> (&'static str, String) {
    let demand =
        if forecast.demand < 100.0 { (forecast.demand * 1000.0).round() / 1000.0 } else { forecast.demand.round() };
    let (reason, cause) = match forecast.basis {
        Basis::DailyPattern => ("DailyPattern", format!("earlier days suggest a peak of {demand} in {metric} soon")),
        Basis::RecentPeak => ("RecentPeak", format!("{metric} reached {demand} in the last 90 minutes")),
        Basis::CurrentDemand => ("CurrentDemand", format!("no more than the current demand in {metric} is expected")),
    };
    let learning = if forecast.days < 2 { ", and a daily pattern needs 2" } else { "" };
    (reason, format!("{cause}; {} of the last 7 days are on record{learning}", forecast.days))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_never_change() {
        assert_eq!([history_name("cpu", ""), history_name("s0-prometheus", "a")], ["cpu", "s0-prometheus #e40c292c"]);
    }

    #[test]
    fn the_start_up_time_is_the_median_over_pods_that_have_been_ready_only_once() {
        let pod = |ready_at: &str, restarts: u32| {
            let pod = json!({
                "metadata": {"name": "web", "creationTimestamp": "2027-01-01T00:00:00Z"},
                "spec": {"containers": [{"name": "app"}]},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format!("2027-01-01T{ready_at}Z")}],
                    "containerStatuses": [{"name": "app", "restartCount": restarts}],
                },
            });
            Arc::new(serde_json::from_str::<Pod>(&pod.to_string()).unwrap())
        };
        let pods = [pod("00:00:20", 0), pod("00:01:30", 0), pod("00:09:00", 0), pod("00:30:00", 1), pod("09:00:00", 0)];
        assert_eq!((start_up(&pods), start_up(&pods[3..])), (Some(SignedDuration::from_secs(90)), None));
    }
}
