//! A ScaledJob's Jobs: which are unfinished, which are due for deletion, and what a new one looks like.

use std::collections::HashSet;

use anyhow::{Result, bail};
use k8s_openapi::api::batch::v1::JobStatus;
use k8s_openapi::api::core::v1::PodStatus;
use kube::ResourceExt;
use kube::api::{DeleteParams, ObjectMeta};
use podfit_api::keda::{ScaledJob, ScaledJobSpec};
use serde::Deserialize;
use serde_json::{Value, json};

use super::strategy::Unfinished;
use crate::keda;

/// The label that ties Jobs and their pods to a ScaledJob.
pub const NAME_LABEL: &str = "scaledjob.keda.sh/name";
const GENERATION: &str = "scaledjob.keda.sh/generation";

/// A Job or a pod, without its spec.
#[derive(Deserialize)]
pub struct Observed<Status> {
    pub metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

impl<Status> Observed<Status> {
    /// Drops the metadata that is never read.
    pub fn slim(mut self) -> Self {
        self.metadata.managed_fields = None;
        self.metadata.labels = None;
        self.metadata.annotations.get_or_insert_default().retain(|key, _| key == GENERATION);
        self
    }
}

/// A Job.
pub type Job = Observed<JobStatus>;
/// A Job's pod.
pub type Pod = Observed<PodStatus>;

impl Job {
    /// When it ended with this condition, if it did.
    fn ended(&self, outcome: &str) -> Option<Option<jiff::Timestamp>> {
        let condition =
            self.status.conditions.iter().flatten().find(|it| it.type_ == outcome && it.status == "True")?;
        Some(condition.last_transition_time.as_ref().map(|time| time.0))
    }

    fn is_finished(&self) -> bool {
        self.ended("Complete").or(self.ended("Failed")).is_some()
    }
}

/// Counts the unfinished `jobs`, and those of them that no pod has begun work on.
pub fn unfinished(spec: &ScaledJobSpec, jobs: &[Job], pods: &[Pod]) -> Unfinished {
    let required =
        spec.scaling_strategy.as_ref().and_then(|it| it.pending_pod_conditions.as_deref()).unwrap_or_default();
    let has_begun = |pod: &&Pod| match required {
        [] => matches!(pod.status.phase.as_deref(), Some("Running" | "Succeeded")),
        _ => required
            .iter()
            .all(|kind| pod.status.conditions.iter().flatten().any(|it| it.type_ == *kind && it.status == "True")),
    };
    let owners = pods.iter().filter(has_begun).flat_map(|pod| pod.metadata.owner_references.iter().flatten());
    let begun: HashSet<_> = owners.map(|owner| Some(&owner.uid)).collect();
    let all = jobs.iter().filter(|job| !job.is_finished());
    let pending = all.clone().filter(|job| !begun.contains(&job.metadata.uid.as_ref()));
    Unfinished { all: all.count() as i64, pending: pending.count() as i64 }
}

/// Which Jobs are deleted, and how.
pub struct Retention {
    /// Whether an edit deletes the Jobs of earlier generations.
    replaces: bool,
    /// How Jobs are deleted.
    pub deletion: DeleteParams,
    limits: [(&'static str, usize); 2],
}

impl Retention {
    /// Reads `rollout` and the history limits.
    pub fn new(spec: &ScaledJobSpec) -> Result<Self> {
        let rollout = spec.rollout.clone().unwrap_or_default();
        let strategy = spec.rollout_strategy.clone().filter(|it| !it.is_empty()).or(rollout.strategy);
        let replaces = match strategy.as_deref().unwrap_or_default() {
            "" | "default" | "immediate" => true,
            "gradual" => false,
            other => bail!("rollout.strategy is {other:?}; supported: immediate, gradual"),
        };
        let deletion = match rollout.propagation_policy.as_deref().unwrap_or_default() {
            "" | "background" => DeleteParams::background(),
            "foreground" => DeleteParams::foreground(),
            other => bail!("rollout.propagationPolicy is {other:?}; supported: background, foreground"),
        };
        let limit = |limit: Option<i32>| limit.unwrap_or(100).try_into().unwrap_or(0);
        let limits = [
            ("Complete", limit(spec.successful_jobs_history_limit)),
            ("Failed", limit(spec.failed_jobs_history_limit)),
        ];
        Ok(Self { replaces, deletion, limits })
    }

    /// The Jobs to delete: those that an edit replaces, and the oldest beyond the history limits.
    pub fn surplus<'a>(&self, generation: Option<i64>, jobs: &'a [Job]) -> Vec<&'a Job> {
        let is_replaced = |job: &&Job| {
            let made_for = job.metadata.annotations.as_ref().and_then(|all| all.get(GENERATION)?.parse().ok());
            self.replaces && made_for.is_some() && made_for < generation
        };
        let staying = jobs.iter().filter(|job| job.metadata.deletion_timestamp.is_none());
        let (mut surplus, kept): (Vec<_>, Vec<_>) = staying.partition(is_replaced);
        for (outcome, limit) in self.limits {
            let mut ended: Vec<_> = kept.iter().copied().filter(|job| job.ended(outcome).is_some()).collect();
            ended.sort_by_key(|job| std::cmp::Reverse(job.ended(outcome)));
            surplus.extend(ended.into_iter().skip(limit));
        }
        surplus
    }
}

/// A new Job for `owner`.
pub fn manifest(owner: &ScaledJob) -> Value {
    let name = owner.name_any();
    let mut metadata = keda::generated(owner, &name, "scaledjob.keda.sh/job-excluded-labels");
    metadata.generate_name = Some(format!("{name}-"));
    metadata.labels.get_or_insert_default().insert(NAME_LABEL.into(), name.clone());
    let generation = owner.metadata.generation.unwrap_or_default().to_string();
    metadata.annotations.get_or_insert_default().insert(GENERATION.into(), generation);

    let mut spec = json!({"template": {"spec": {"restartPolicy": "OnFailure"}}});
    json_patch::merge(&mut spec, &Value::Object(owner.spec.job_target_ref.clone()));
    json_patch::merge(&mut spec, &json!({"template": {"metadata": {"labels": {NAME_LABEL: name}}}}));
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(more: Value) -> ScaledJobSpec {
        let mut spec = json!({"jobTargetRef": {}, "triggers": []});
        json_patch::merge(&mut spec, &more);
        serde_json::from_value(spec).unwrap()
    }

    fn job(name: &str, generation: &str, ended: Option<(&str, u8)>) -> Job {
        let condition = |(kind, day)| json!({"type": kind, "status": "True", "lastTransitionTime": format!("2027-01-0{day}T00:00:00Z")});
        let metadata = json!({"name": name, "uid": name, "annotations": {GENERATION: generation}});
        serde_json::from_value(
            json!({"metadata": metadata, "status": {"conditions": Vec::from_iter(ended.map(condition))}}),
        )
        .unwrap()
    }

    fn surplus(more: Value, jobs: &[Job]) -> Vec<String> {
        let surplus = Retention::new(&spec(more)).unwrap().surplus(Some(2), jobs);
        surplus.iter().filter_map(|job| job.metadata.name.clone()).collect()
    }

    #[test]
    fn a_job_is_pending_until_a_pod_runs_or_has_the_named_conditions() {
        let jobs = [job("a", "1", None), job("b", "1", None), job("done", "1", Some(("Failed", 1)))];
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "a"});
        let pods =
            [serde_json::from_value(json!({"metadata": {"ownerReferences": [owner]}, "status": {"phase": "Running"}}))
                .unwrap()];
        let counts = |more| Some(unfinished(&spec(more), &jobs, &pods)).map(|counts| (counts.all, counts.pending));
        assert_eq!(counts(json!({})), Some((2, 1)));
        assert_eq!(counts(json!({"scalingStrategy": {"pendingPodConditions": ["Ready"]}})), Some((2, 2)));
    }

    #[test]
    fn the_oldest_finished_jobs_go_beyond_each_limit() {
        let ended = |name, outcome, day| job(name, "2", Some((outcome, day)));
        let jobs = [
            ended("old", "Complete", 1),
            ended("new", "Complete", 2),
            ended("bad", "Failed", 1),
            job("running", "2", None),
        ];
        assert_eq!(
            surplus(json!({"successfulJobsHistoryLimit": 1, "failedJobsHistoryLimit": 0}), &jobs),
            ["old", "bad"]
        );
    }

    #[test]
    fn an_edit_deletes_earlier_jobs_unless_the_rollout_is_gradual() {
        let jobs = [job("earlier", "1", None), job("current", "2", None)];
        assert_eq!(surplus(json!({}), &jobs), ["earlier"]);
        assert!(surplus(json!({"rollout": {"strategy": "immediate"}, "rolloutStrategy": "gradual"}), &jobs).is_empty());
    }
}
