//! The verdict on a new pod.

use jiff::Timestamp;
use podfit_api::annotations::REQUIRE_VPA;
use podfit_api::slim::Pod;
use podfit_api::vpa::Vpa;
use podfit_cluster::{NamespaceIndex, World};
use podfit_sizing::{Settings, admit};

use crate::patch::Patch;
use crate::review::Refusal;

/// The patch that gives a pod what its VPA has for it.
pub fn size(world: &World, vpa: &Vpa, pod: &Pod, settings: &Settings, now: Timestamp) -> Patch {
    let admission = admit(world, vpa, pod, settings, now);
    let mut patch = Patch::default();
    for (index, resources) in &admission.resources {
        patch.resize(&pod.containers[*index], resources);
    }
    patch.annotate(pod, admission.annotations);
    patch
}

/// Refuses a pod that no VPA covers, if its namespace asks for that.
///
/// A VPA that cannot be read may be the one that covers it. A mirror pod runs already, and refusing it would only hide it.
pub fn require_vpa(space: &NamespaceIndex, pod: &Pod) -> Option<Refusal> {
    let required = space.namespace()?.meta.labels.get(REQUIRE_VPA)?.eq_ignore_ascii_case("true");
    if !required || pod.traits.mirror || space.unreadable_vpas().next().is_some() {
        return None;
    }
    let (namespace, name) = (&pod.meta.namespace, &pod.meta.name);
    let hint = match space.owners(pod).last() {
        Some(owner) => format!("create one whose targetRef has kind {} and name {}", owner.kind, owner.name),
        None if name.is_empty() => "give the pod a name, and create one whose targetRef is that Pod".into(),
        None => format!("create one whose targetRef has kind Pod and name {name}"),
    };
    Some(Refusal::Uncovered(format!(
        "namespace {namespace} is labelled {REQUIRE_VPA}=true, and no VerticalPodAutoscaler covers this pod; {hint} \
         (updateMode \"Off\" is enough; `kubectl podfit suggest -n {namespace}` prints one for each workload)"
    )))
}
