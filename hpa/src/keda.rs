//! What ScaledObjects and ScaledJobs have in common: annotations, conditions, the finalizer and what they pass on to the
//! objects that they generate.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use podfit_api::keda::{
    Condition, FINALIZER, PROPOSALS_CONDITION, Status, Trigger, is_trigger_condition, trigger_condition,
};
use podfit_replicas::forecast::{ENABLED_ANNOTATION, HISTORY_ANNOTATION};
use podfit_triggers::settings::boolean;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::actor::Actor;
use crate::request::unless_overtaken;
use crate::status_writer::Difference;
use crate::triggers::{External, Outcome};
use crate::worker::Worker;

/// While an object is active, `lastActiveTime` is renewed no more often than this, to spare a write at each poll.
const STAMP_EVERY: SignedDuration = SignedDuration::from_mins(1);

/// Whether the annotation `autoscaling.keda.sh/<name>` is on. As in KEDA, a value that is not a boolean counts as on.
pub fn switch(meta: &ObjectMeta, name: &str) -> bool {
    let value = meta.annotations.as_ref().and_then(|all| all.get(&format!("autoscaling.keda.sh/{name}")));
    value.is_some_and(|value| boolean(value).unwrap_or(true))
}

/// Whether the user asks the same of two states of an object. The stored history is the worker's, and no part of that.
pub fn same_intent(a: &ObjectMeta, b: &ObjectMeta) -> bool {
    fn intent(meta: &ObjectMeta) -> impl PartialEq {
        let annotations: Vec<_> =
            meta.annotations.iter().flatten().filter(|(key, _)| *key != HISTORY_ANNOTATION).collect();
        (&meta.uid, meta.generation, &meta.labels, annotations, &meta.deletion_timestamp)
    }
    intent(a) == intent(b)
}

/// How `new` differs from the `stored` status.
pub fn difference(stored: Option<&Status>, new: &Status) -> Difference {
    let without_figures = |status: &Status| {
        let mut status = status.clone();
        for condition in &mut status.conditions {
            if is_trigger_condition(&condition.r#type) || condition.r#type == PROPOSALS_CONDITION {
                condition.message.clear();
            }
        }
        status
    };
    match stored {
        Some(stored) if stored == new => Difference::None,
        Some(stored) if without_figures(stored) == without_figures(new) => Difference::Figures,
        _ => Difference::State,
    }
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

/// Removes a condition.
pub fn unset(status: &mut Status, kind: &str) {
    status.conditions.retain(|condition| condition.r#type != kind);
}

/// Gives each trigger a condition with its value, or with its error and the value before that.
pub fn set_trigger_values(status: &mut Status, triggers: &[External], outcomes: &[Outcome]) {
    const LAST_VALUE: &str = "; the last value was ";
    let readings: Vec<_> = triggers.iter().zip(outcomes).collect();
    let mut kinds = Vec::new();
    // An external scaler may provide several metrics.
    for metrics in readings.chunk_by(|(a, _), (b, _)| a.position == b.position) {
        let (trigger, kind) = (metrics[0].0, trigger_condition(metrics[0].0.position));
        let read: Result<Vec<_>, _> =
            metrics.iter().map(|(it, outcome)| outcome.reading.as_ref().map(|r| (it, r))).collect();
        match read {
            Ok(read) => {
                let active = read.iter().any(|(trigger, reading)| reading.is_active(trigger.definition.activation));
                let values: Vec<_> = read.iter().map(|(_, reading)| reading.value.to_string()).collect();
                set(status, &kind, Some(true), if active { "Active" } else { "Inactive" }, values.join(", "));
            }
            Err(error) => {
                let last_value = match status.condition(&kind) {
                    Some(old) if old.status == "True" => Some(old.message.as_str()),
                    Some(old) => old.message.rsplit_once(LAST_VALUE).map(|(_, value)| value),
                    None => None,
                };
                let error = error.strip_prefix(&format!("{}: ", trigger.label)).unwrap_or(error);
                let message = last_value.map_or(error.to_owned(), |value| format!("{error}{LAST_VALUE}{value}"));
                set(status, &kind, Some(false), "ReadFailed", message);
            }
        }
        kinds.push(kind);
    }
    status.conditions.retain(|condition| !is_trigger_condition(&condition.r#type) || kinds.contains(&condition.r#type));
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
    if !status.holds("Active")
        || status.last_active_time.as_ref().is_none_or(|stamp| now.duration_since(stamp.0) >= STAMP_EVERY)
    {
        status.last_active_time = Timestamp::from_second(now.as_second()).ok().map(Time);
    }
    set(status, "Active", Some(true), "ScalerActive", "a trigger is active");
}

/// Sets `Ready` from a poll's `failures` and `outcomes`, and raises their events. `still_scales` says whether the
/// object works in spite of the failures.
pub fn set_ready(
    worker: &Worker,
    actor: &Actor,
    status: &mut Status,
    outcomes: &[Outcome],
    failures: &[String],
    still_scales: bool,
) {
    let warnings: Vec<_> =
        outcomes.iter().filter_map(|outcome| outcome.reading.as_ref().ok()?.warning.clone()).collect();
    for warning in &warnings {
        worker.warn(actor, "KEDAScalerNullValue", warning.clone());
    }
    for failure in failures {
        worker.warn(actor, "KEDAScalerFailed", failure.clone());
    }
    match (failures, still_scales) {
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
    set_trigger_values(status, &[], &[]);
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
    unless_overtaken(objects.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await).map(drop)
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
    // The owner runs the forecast. A generated HPA that inherited these annotations would run a second one.
    let mut annotations = owner.annotations().clone();
    annotations.retain(|key, _| !key.starts_with(ENABLED_ANNOTATION));
    ObjectMeta {
        namespace: owner.namespace(),
        labels: Some(labels),
        annotations: Some(annotations),
        owner_references: reference.map(|reference| vec![reference]),
        ..ObjectMeta::default()
    }
}

/// Whether `owner` controls `object`.
pub fn controls(owner: &ObjectMeta, object: &ObjectMeta) -> bool {
    object.owner_references.iter().flatten().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}
