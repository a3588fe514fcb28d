//! What ScaledObjects and ScaledJobs have in common: annotations, conditions, the finalizer and what they pass on to the
//! objects that they generate.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use podfit_api::keda::{Condition, FINALIZER, Status, Trigger};
use podfit_cluster::status_code;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::request::explain;
use crate::triggers::Outcome;
use crate::triggers::metadata::boolean;
use crate::worker::{Actor, Worker};

/// While an object is active, `lastActiveTime` is renewed no more often than this, to spare a write at each poll.
const STAMP_EVERY: SignedDuration = SignedDuration::from_mins(1);

/// Whether the annotation `autoscaling.keda.sh/<name>` is on. A value that is no boolean is, as in KEDA.
pub fn switch(meta: &ObjectMeta, name: &str) -> bool {
    let value = meta.annotations.as_ref().and_then(|all| all.get(&format!("autoscaling.keda.sh/{name}")));
    value.is_some_and(|value| boolean(value).unwrap_or(true))
}

/// The time between polls.
pub fn polling_interval(seconds: Option<i32>) -> Result<Duration> {
    let seconds = seconds.unwrap_or(30);
    ensure!(seconds > 0, "pollingInterval must be at least 1");
    Ok(Duration::from_secs(seconds.unsigned_abs().into()))
}

/// Whether the user asks the same of two states of an object.
pub fn same_intent(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    fn intent(meta: &ObjectMeta) -> impl PartialEq {
        (&meta.uid, meta.generation, &meta.labels, &meta.annotations, &meta.deletion_timestamp)
    }
    intent(a) == intent(b)
}

/// Sets a condition; `None` is `Unknown`.
pub fn set(status: &mut Status, kind: &str, holds: Option<bool>, reason: &str, message: impl Into<String>) {
    let state = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
    let condition =
        Condition { r#type: kind.into(), status: state.into(), reason: reason.into(), message: message.into() };
    match status.conditions.iter_mut().find(|old| old.r#type == kind) {
        Some(old) => *old = condition,
        None => status.conditions.push(condition),
    }
}

/// Lists the triggers and their authentications.
pub fn describe(status: &mut Status, triggers: &[Trigger]) {
    let list = |names: Vec<&str>| {
        let firsts = names.iter().enumerate().filter(|(position, name)| !names[..*position].contains(name));
        Some(firsts.map(|(_, name)| *name).collect::<Vec<_>>().join(",")).filter(|list| !list.is_empty())
    };
    status.triggers_types = list(triggers.iter().map(|trigger| trigger.r#type.as_str()).collect());
    status.authentications_types =
        list(triggers.iter().filter_map(|it| Some(it.authentication_ref.as_ref()?.name.as_str())).collect());
}

/// Sets `Paused`.
pub fn set_paused(status: &mut Status, actor: &Actor, paused: bool) {
    let (reason, message) = if paused { ("Paused", "an annotation stops all scaling") } else { ("Unpaused", "") };
    set(status, "Paused", Some(paused), &format!("{}{reason}", actor.kind), message);
}

/// Records that a trigger is active at `now`.
pub fn set_active(status: &mut Status, now: Timestamp) {
    let was_active =
        status.conditions.iter().any(|condition| condition.r#type == "Active" && condition.status == "True");
    if !was_active || status.last_active_time.as_ref().is_none_or(|stamp| now.duration_since(stamp.0) >= STAMP_EVERY) {
        status.last_active_time = Timestamp::from_second(now.as_second()).ok().map(Time);
    }
    set(status, "Active", Some(true), "ScalerActive", "a trigger is active");
}

/// Sets `Ready` from a poll's `failures` and `outcomes`, and raises their events. `coping` tells a partial failure, in
/// which the object still scales, from a whole one.
pub fn set_ready(
    worker: &Worker,
    actor: &Actor,
    status: &mut Status,
    outcomes: &[Outcome],
    failures: &[String],
    coping: bool,
) {
    let warnings: Vec<_> =
        outcomes.iter().filter_map(|outcome| outcome.reading.as_ref().ok()?.warning.clone()).collect();
    warnings.iter().for_each(|warning| worker.warn(actor, "KEDAScalerNullValue", warning.clone()));
    failures.iter().for_each(|failure| worker.warn(actor, "KEDAScalerFailed", failure.clone()));
    match (failures, coping) {
        ([], _) => set(status, "Ready", Some(true), &format!("{}Ready", actor.kind), warnings.join("; ")),
        (_, true) => set(status, "Ready", None, "PartialTriggerError", failures.join("; ")),
        (_, false) => set(status, "Ready", Some(false), "TriggerError", failures.join("; ")),
    }
}

/// Records that the object cannot be acted on.
pub fn set_failed(worker: &Worker, actor: &Actor, status: &mut Status, error: &anyhow::Error) {
    let reason = if actor.kind == "ScaledJob" { "ScaledJobCheckFailed" } else { "ScaledObjectCheckFailed" };
    set(status, "Ready", Some(false), reason, format!("{error:#}"));
    set(status, "Active", None, "UnknownState", "");
    worker.warn(actor, reason, format!("{error:#}"));
}

/// Adds or removes KEDA's finalizer. If the object has changed meanwhile, the next poll tries again.
pub async fn set_finalizer<K>(worker: &Worker, object: &K, wanted: bool) -> Result<()>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + DeserializeOwned + Debug,
{
    let mut finalizers = object.finalizers().to_vec();
    if finalizers.iter().any(|finalizer| finalizer == FINALIZER) == wanted || !worker.may_write() {
        return Ok(());
    }
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    finalizers.extend(wanted.then(|| FINALIZER.to_owned()));
    let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
    let objects = Api::<K>::namespaced(worker.runtime.client.clone(), &object.namespace().unwrap_or_default());
    settled(objects.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await).map(drop)
}

/// A write's result, in which losing a race with another writer or a deletion is `None` and no error.
pub fn settled<T>(result: kube::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(None),
        result => result.map(Some).map_err(explain),
    }
}

/// The metadata of an object called `name` that `owner` generates. It inherits the annotations, and the labels that the
/// annotation `exclusions` does not list.
pub fn generated<K: Resource<DynamicType = ()>>(owner: &K, name: &str, exclusions: &str) -> ObjectMeta {
    let excluded: Vec<_> =
        owner.annotations().get(exclusions).iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let own = [("name", name.to_owned()), ("part-of", owner.name_any()), ("managed-by", "podfit-hpa".to_owned())];
    let mut labels = BTreeMap::from(own.map(|(key, value)| (format!("app.kubernetes.io/{key}"), value)));
    labels.extend(owner.labels().clone().into_iter().filter(|(key, _)| !excluded.contains(&key.as_str())));
    let reference = owner.owner_ref(&()).map(|reference| OwnerReference { controller: Some(true), ..reference });
    ObjectMeta {
        namespace: owner.namespace(),
        labels: Some(labels),
        annotations: owner.meta().annotations.clone(),
        owner_references: reference.map(|reference| vec![reference]),
        ..ObjectMeta::default()
    }
}

/// Whether `owner` controls `object`.
pub fn controls(owner: &ObjectMeta, object: &ObjectMeta) -> bool {
    object.owner_references.iter().flatten().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}
