//! Pods without their identity, for a program that only sums them.
//!
//! To size a new pod, the webhook needs what the others take of a quota, which of them ran out of memory, and the pods that
//! belong to a node. For most pods that is the same as for their siblings, so one footprint stands for them all.

use podfit_api::slim::{Container, Meta, Pod};

use crate::load::is_node_bound;

/// How much a [`crate::World`] keeps of each pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodMemory {
    #[default]
    Whole,
    /// Enough to admit other pods. Most pods then have no name and no node, so [`crate::Load::all`] lacks them.
    Footprint,
}

/// The pod's owner, labels, phase and resources. A pod that admission knows by more than those stays whole.
pub(crate) fn of(pod: Pod) -> Pod {
    if is_node_bound(&pod) || pod.containers.iter().any(|container| container.oom_kill.is_some()) {
        return pod;
    }
    let Meta { namespace, deleting, labels, owner, custom_owner, .. } = pod.meta;
    let container =
        |Container { name, role, spec, actual, .. }| Container { name, role, spec, actual, ..Container::default() };
    Pod {
        meta: Meta { namespace, deleting, labels, owner, custom_owner, ..Meta::default() },
        containers: pod.containers.into_iter().map(container).collect(),
        traits: pod.traits,
        phase: pod.phase,
        ..Pod::default()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use podfit_api::slim::Owner;
    use serde_json::json;

    use super::*;
    use crate::{Kind, Object, World};

    #[test]
    fn siblings_share_a_footprint_and_each_still_counts() {
        let mut world = World::keeping(PodMemory::Footprint);
        for (name, cpu) in [("a", 1), ("b", 1), ("c", 1), ("c", 2)] {
            let owner = json!([{ "kind": "ReplicaSet", "name": "web", "controller": true }]);
            let pod = json!({
                "metadata": { "namespace": "ns", "name": name, "uid": name, "ownerReferences": owner },
                "spec": { "nodeName": name, "containers": [{ "resources": { "requests": { "cpu": cpu } } }] },
            });
            world.apply(Object::parse(Kind::Pod, &pod.to_string()).unwrap());
        }
        let cores = |world: &World| {
            let pods = world.space("ns").pods_of(&Owner::new("ReplicaSet", "web"));
            pods.iter().map(|pod| pod.containers[0].spec.requests.cpu.unwrap().milli() / 1000).sum::<i64>()
        };
        assert!(Arc::ptr_eq(world.space("ns").pod("a").unwrap(), world.space("ns").pod("b").unwrap()));
        for (name, before) in [("a", 4), ("c", 3), ("b", 1)] {
            assert_eq!(cores(&world), before);
            world.remove(Kind::Pod, "ns", name);
        }
        assert_eq!(world.spaces().count(), 0);
    }
}
