//! The verdict on a new pod.

use podfit_api::annotations::REQUIRE_VPA;
use podfit_api::slim::Pod;
use podfit_cluster::Space;

use crate::review::Refusal;

/// Refuses a pod that no VPA covers, if its namespace asks for that.
///
/// A VPA that cannot be read may be the one that covers it. A mirror pod runs already, and refusing it would only hide it.
pub fn require_vpa(space: &Space, pod: &Pod) -> Option<Refusal> {
    let required = space.namespace()?.meta.labels.get(REQUIRE_VPA)?.eq_ignore_ascii_case("true");
    if !required || pod.traits.mirror || space.vpa_for(pod).is_some() || space.unreadable_vpas().next().is_some() {
        return None;
    }
    let (namespace, name) = (&pod.meta.namespace, &pod.meta.name);
    let cure = match space.owners(pod).last() {
        Some(owner) => format!("create one whose targetRef has kind {} and name {}", owner.kind, owner.name),
        None if name.is_empty() => "give the pod a name, and create one whose targetRef is that Pod".into(),
        None => format!("create one whose targetRef has kind Pod and name {name}"),
    };
    Some(Refusal::Uncovered(format!(
        "namespace {namespace} is labelled {REQUIRE_VPA}=true, and no VerticalPodAutoscaler covers this pod; {cure} \
         (updateMode \"Off\" is enough; `kubectl podfit suggest -n {namespace}` prints one for each workload)"
    )))
}
