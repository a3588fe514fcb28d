//! Which pods must move before a node can go, and which keep it.

use std::time::Duration;

use podfit_api::duration::{after, elapsed};
use podfit_api::slim::{Pod, is_workload_kind};
use podfit_world::{DetailedPod, is_node_bound};

use crate::action::PodRef;
use crate::facts::SafeToEvict;
use crate::pass::Pass;

/// A pod that is still there this long after its grace period has a kubelet that will never report its end.
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// The pods on a node, by what a drain does with them.
#[derive(Default)]
pub(crate) struct Tenants<'a> {
    /// They are evicted, and their replacements need room.
    pub moving: Vec<&'a DetailedPod>,
    /// They are evicted with no thought of where they will go.
    pub expendable: Vec<&'a Pod>,
    /// They are on their way out, and the node waits for them.
    pub terminating: Vec<&'a Pod>,
    pub daemons: Vec<&'a Pod>,
}

impl<'a> Tenants<'a> {
    /// The error says which pod keeps the node, and why.
    pub fn of(node: &str, pass: &Pass<'a>) -> Result<Self, String> {
        let mut pods: Vec<_> = pass.world.scheduling().pods_on(node).map(|pod| &**pod).collect();
        pods.sort_by_key(|&each| (each.details.rules.priority, &each.pod.meta.namespace, &each.pod.meta.name));
        let mut tenants = Self::default();
        for detailed in pods.into_iter().filter(|pod| !pod.pod.traits.mirror) {
            let (pod, facts) = (&*detailed.pod, pass.cluster.pod_facts(&detailed.pod));
            if is_daemon(pod, pass) {
                tenants.daemons.push(pod);
            } else if let Some(deadline) = facts.deleted_by {
                if pass.now < after(deadline, STUCK_AFTER) {
                    tenants.terminating.push(pod);
                }
            } else if pass.is_expendable(detailed) {
                tenants.expendable.push(pod);
            } else if let Some(why) = why_it_blocks(pod, pass) {
                return Err(format!("pod {} {why}", PodRef::from(pod)));
            } else {
                tenants.moving.push(detailed);
            }
        }
        Ok(tenants)
    }
}

pub(crate) fn is_daemon(pod: &Pod, pass: &Pass<'_>) -> bool {
    is_node_bound(pod) || pass.cluster.pod_facts(pod).counts_as_daemon
}

fn why_it_blocks(pod: &Pod, pass: &Pass<'_>) -> Option<String> {
    const REMEDY: &str = "annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true to let it go";
    let (facts, settings) = (pass.cluster.pod_facts(pod), pass.settings);
    let namespace = pass.world.space(&pod.meta.namespace);
    match facts.safe_to_evict {
        Some(SafeToEvict::Yes) => return None,
        Some(SafeToEvict::No) => return Some("is annotated safe-to-evict=false".into()),
        Some(SafeToEvict::OnCompletion) => {
            return Some("is annotated safe-to-evict=on-completion, and still runs".into());
        }
        None => {}
    }
    let Some(owner) = &pod.meta.owner else { return Some(format!("has no controller to replace it; {REMEDY}")) };
    let replicas = namespace.workload(owner).map(|workload| workload.replicas.unwrap_or(0));
    let is_new_system_pod = &*pod.meta.namespace == "kube-system"
        && elapsed(pod.meta.created, pass.now) < settings.system_pod_timeout
        && !namespace.pdbs().any(|pdb| pdb.covers(&pod.meta.labels));
    let is_replica = matches!(&*owner.kind, "ReplicaSet" | "ReplicationController");
    if pod.runs_to_completion() {
        Some(format!("belongs to {owner}, runs to completion, and would lose its work; {REMEDY}"))
    } else if !is_workload_kind(&owner.kind) && settings.skip_nodes_with_custom_controller_pods {
        Some(format!("belongs to {owner}, which podfit does not know to replace it; {REMEDY}"))
    } else if is_workload_kind(&owner.kind) && replicas.is_none() {
        Some(format!("belongs to {owner}, which does not exist"))
    } else if is_replica && replicas < Some(settings.min_replica_count) {
        Some(format!("belongs to {owner}, which has fewer replicas than --min-replica-count"))
    } else if is_new_system_pod && settings.skip_nodes_with_system_pods {
        Some("is a new pod of kube-system, and has no PodDisruptionBudget".into())
    } else if settings.skip_nodes_with_local_storage {
        facts.local_volume.as_ref().map(|volume| format!("keeps data on the node, in volume {volume}; {REMEDY}"))
    } else {
        None
    }
}
