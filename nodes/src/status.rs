//! The status ConfigMap, in Cluster Autoscaler's form.

use std::collections::HashMap;

use jiff::Timestamp;
use podfit_node_groups::report::{GroupReport, NodeCounts, NodeState, Report};
use serde_json::{Value, json};

const LAST_UPDATED: &str = "cluster-autoscaler.kubernetes.io/last-updated";
/// Has the same time as [`LAST_UPDATED`] if podfit wrote that.
const WRITTEN: &str = "podfit.io/status-written";
const GO_TIME: &str = "%F %T%.f %z";

/// When Cluster Autoscaler wrote this ConfigMap, if it was the last to do so.
pub fn written_by_upstream(config_map: &Value) -> Option<Timestamp> {
    let annotations = &config_map["metadata"]["annotations"];
    let time = annotations[LAST_UPDATED].as_str().filter(|time| annotations[WRITTEN] != *time)?;
    Timestamp::strptime(GO_TIME, time.split(' ').take(3).collect::<Vec<_>>().join(" ")).ok()
}

/// Each part's state and when that last changed, by its group and its name.
#[derive(Default)]
pub struct Status(HashMap<(String, &'static str), (&'static str, Timestamp)>);

impl Status {
    /// The ConfigMap's annotations and data.
    pub fn render(&mut self, report: &Report, now: Timestamp) -> anyhow::Result<Value> {
        let earlier = std::mem::take(&mut self.0);
        let mut part = |group: &str, name: &'static str, state: &'static str, mut details: Value| {
            let key = (group.to_owned(), name);
            let since = earlier.get(&key).filter(|(was, _)| *was == state).map_or(now, |(_, since)| *since);
            self.0.insert(key, (state, since));
            details["status"] = state.into();
            details["lastProbeTime"] = format!("{now:.0}").into();
            details["lastTransitionTime"] = format!("{since:.0}").into();
            (name.to_owned(), details)
        };
        let health = |is_healthy| if is_healthy { "Healthy" } else { "Unhealthy" };
        let activity = |upcoming| if upcoming > 0 { "InProgress" } else { "NoActivity" };
        let presence = |candidates| if candidates > 0 { "CandidatesPresent" } else { "NoCandidates" };

        let candidates: usize = report.groups.iter().map(|group| group.count(NodeState::Unneeded)).sum();
        let cluster_wide = Value::from_iter([
            part("", "health", health(report.halted.is_none()), json!({ "nodeCounts": counts(report.counts()) })),
            part("", "scaleUp", activity(report.groups.iter().map(|group| group.upcoming).sum::<u32>()), json!({})),
            part("", "scaleDown", presence(candidates), json!({ "candidates": candidates })),
        ]);
        let groups = report.groups.iter().map(|group @ GroupReport { name, .. }| {
            let sizes = json!({
                "nodeCounts": counts(group.counts), "cloudProviderTarget": group.target,
                "minSize": group.min, "maxSize": group.max,
            });
            let (growth, details) = match &group.back_off {
                Some(cause) => ("Backoff", json!({ "backoffInfo": { "errorMessage": cause } })),
                None if !group.healthy => ("Unhealthy", json!({})),
                None => (activity(group.upcoming), json!({})),
            };
            let candidates = group.count(NodeState::Unneeded);
            Value::from_iter([
                ("name".to_owned(), json!(name)),
                part(name, "health", health(group.healthy), sizes),
                part(name, "scaleUp", growth, details),
                part(name, "scaleDown", presence(candidates), json!({ "candidates": candidates })),
            ])
        });
        let time = format!("{} UTC", now.strftime(GO_TIME));
        let status = json!({
            "time": time, "autoscalerStatus": "Running", "message": report.halted.as_deref().unwrap_or_default(),
            "clusterWide": cluster_wide, "nodeGroups": groups.collect::<Value>(),
        });
        Ok(json!({
            "metadata": { "annotations": { LAST_UPDATED: time, WRITTEN: time } },
            "data": { "status": serde_saphyr::to_string(&status)? },
        }))
    }
}

fn counts(counts: NodeCounts) -> Value {
    json!({
        "registered": {
            "total": counts.registered(), "ready": counts.ready, "notStarted": counts.not_started,
            "suspended": counts.suspended, "beingDeleted": counts.being_deleted,
            "unready": { "total": counts.unready, "resourceUnready": 0 },
        },
        "unregistered": counts.unregistered,
        "longUnregistered": counts.long_unregistered,
    })
}
