//! The VPAs that the label `podfit.io/auto-vpa` on a namespace asks for.

use std::collections::BTreeMap;

use podfit_api::annotations::{AUTO_VPA, COPIED_ANNOTATIONS, GENERATED, WRITTEN_ON_VPAS};
use podfit_api::slim::{Owner, WORKLOAD_KINDS, Workload};
use podfit_api::vpa::{UpdateMode, Vpa};
use podfit_model::{DAY, PodKey, Seconds};
use podfit_world::NamespaceIndex;
use serde_json::{Value, json};

const NAME_PREFIX: &str = "auto-";
const MODES: [UpdateMode; 6] = {
    use UpdateMode::*;
    [Off, Initial, Recreate, InPlaceOrRecreate, InPlace, Auto]
};

/// One call, or one complaint.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Create(Value),
    /// With a merge patch.
    Update {
        name: String,
        patch: Value,
    },
    Delete {
        name: String,
        uid: Option<String>,
    },
    /// A label cannot be read, so the VPAs that it governs are left as they are.
    Warn(String),
}

/// How long the history of a VPA of this name is kept after its last sample, once the VPA has gone. A label that was removed
/// by mistake can be put back in that time.
pub fn grace(vpa_name: &str) -> Seconds {
    if vpa_name.starts_with(NAME_PREFIX) { DAY + DAY / 24 } else { 0 }
}

fn is_generated(vpa: &Vpa) -> bool {
    // A user may have copied a generated VPA with its label, to start one of their own.
    vpa.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(GENERATED))
        && vpa.name() == vpa_name(&(&vpa.spec.target_ref).into())
}

/// Whether the namespace has the label.
pub fn is_labelled(namespace: &NamespaceIndex) -> bool {
    namespace.namespace().is_some_and(|object| object.meta.labels.get(AUTO_VPA).is_some())
}

/// What makes the namespace's generated VPAs match its label and its workloads.
pub fn reconcile(namespace: &NamespaceIndex) -> Vec<Action> {
    let Some(object) = namespace.namespace().filter(|object| !object.meta.deleting) else { return Vec::new() };
    let default = match object.meta.labels.get(AUTO_VPA).map_or(Ok(None), mode) {
        Ok(mode) => mode,
        Err(cause) => return vec![Action::Warn(format!("namespace {}: {cause}", object.meta.name))],
    };
    let mut generated: BTreeMap<_, _> =
        namespace.vpas().filter(|vpa| is_generated(vpa)).map(|vpa| (vpa.name(), vpa)).collect();
    let mut actions = Vec::new();
    for (target, workload) in namespace.workloads() {
        let has_own_vpa = namespace.vpas_targeting(target).iter().any(|vpa| !is_generated(vpa));
        if default.is_none() || has_own_vpa || !is_eligible(target, workload) {
            continue;
        }
        let name = vpa_name(target);
        match workload.meta.labels.get(AUTO_VPA).map_or(Ok(default), mode) {
            Ok(None) => {}
            Ok(Some(mode)) => match generated.remove(&*name) {
                Some(vpa) => actions.extend(update(vpa, mode, workload)),
                // A hand-written VPA has the name.
                None if namespace.vpa(&name).is_some() => {}
                None => actions.push(Action::Create(new_vpa(&name, mode, target, workload))),
            },
            Err(cause) => {
                generated.remove(&*name);
                actions.push(Action::Warn(format!("{target} in namespace {}: {cause}", object.meta.name)));
            }
        }
    }
    actions.extend(
        generated.into_values().map(|vpa| Action::Delete { name: vpa.name().into(), uid: vpa.metadata.uid.clone() }),
    );
    actions
}

/// `None` means no VPA.
fn mode(label: &str) -> Result<Option<UpdateMode>, String> {
    if ["disabled", "false", "none"].iter().any(|word| label.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let known = MODES.into_iter().find(|mode| label.eq_ignore_ascii_case(&mode.to_string()));
    known.map(Some).ok_or_else(|| {
        format!("the label {AUTO_VPA} is {label:?}; use Off, Initial, Recreate, InPlaceOrRecreate, InPlace or disabled")
    })
}

/// A Job by itself runs once, and a workload that has a controller is that controller's to size.
fn is_eligible(target: &Owner, workload: &Workload) -> bool {
    target.is_built_in() && &*target.kind != "Job" && workload.meta.owner.is_none() && !workload.meta.deleting
}

fn vpa_name(target: &Owner) -> String {
    let name = format!("{NAME_PREFIX}{}-{}", target.kind.to_lowercase(), target.name);
    match name.get(..200) {
        Some(stem) => format!("{}-{:x}", stem.trim_end_matches('.'), PodKey::of(&name).number()),
        None => name,
    }
}

/// The annotations that a generated VPA takes from its workload, with the list of them.
fn copied(workload: &Workload) -> BTreeMap<&str, String> {
    let settings = workload.annotations.iter().filter(|(key, _)| !WRITTEN_ON_VPAS.contains(&key.as_str()));
    let mut copied: BTreeMap<_, _> = settings.map(|(key, value)| (key.as_str(), value.clone())).collect();
    if !copied.is_empty() {
        copied.insert(COPIED_ANNOTATIONS, Vec::from_iter(copied.keys().copied()).join(","));
    }
    copied
}

fn new_vpa(name: &str, mode: UpdateMode, target: &Owner, workload: &Workload) -> Value {
    let api_version = WORKLOAD_KINDS.iter().find(|(kind, ..)| **kind == *target.kind).map(|(_, version, _)| version);
    let reference = json!({ "apiVersion": api_version, "kind": target.kind, "name": target.name });
    let mut owner = reference.clone();
    owner["uid"] = json!(workload.meta.uid);
    json!({
        "apiVersion": "autoscaling.k8s.io/v1",
        "kind": "VerticalPodAutoscaler",
        "metadata": {
            "name": name,
            "labels": { GENERATED: "true" },
            "annotations": copied(workload),
            "ownerReferences": [owner],
        },
        "spec": { "targetRef": reference, "updatePolicy": { "updateMode": mode } },
    })
}

/// An annotation that a person has put on the VPA itself, such as `podfit.io/restore`, stays.
fn update(vpa: &Vpa, mode: UpdateMode, workload: &Workload) -> Option<Action> {
    let earlier = vpa.annotation(COPIED_ANNOTATIONS).into_iter().flat_map(|keys| keys.split(','));
    let mut annotations: BTreeMap<_, _> = earlier.chain([COPIED_ANNOTATIONS]).map(|key| (key, None)).collect();
    annotations.extend(copied(workload).into_iter().map(|(key, value)| (key, Some(value))));
    annotations.retain(|key, value| vpa.annotation(key) != value.as_deref());
    if annotations.is_empty() && vpa.mode() == mode {
        return None;
    }
    let patch = json!({
        "metadata": { "uid": vpa.metadata.uid, "annotations": annotations },
        "spec": { "updatePolicy": { "updateMode": mode } },
    });
    Some(Action::Update { name: vpa.name().into(), patch })
}
