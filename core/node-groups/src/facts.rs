//! What only a node autoscaler reads of nodes, pods and DaemonSets.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::slim::{Node, Owner, Pod, PodDetails};
use podfit_api::{Quantity, duration};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

/// On a node that is being drained. Kubernetes takes a node with this key out of load balancers.
pub const DELETION_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// On a node that is not needed, so that the scheduler prefers others.
pub const CANDIDATE_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
/// An annotation on a node that podfit cordoned. A cordon without it is someone else's, and is never lifted.
pub const CORDONED: &str = "podfit.io/cordoned";

const PREFIX: &str = "cluster-autoscaler.kubernetes.io/";
const DELAY_DELETION_PREFIX: &str = "delay-deletion.cluster-autoscaler.kubernetes.io/";

pub(crate) fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.taints.iter().any(|taint| *taint.key == *key)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    annotations: BTreeMap<String, String>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: String,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Volume {
    name: String,
    host_path: Option<IgnoredAny>,
    empty_dir: Option<EmptyDir>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDir {
    medium: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    capacity: BTreeMap<String, Quantity>,
    allocatable: BTreeMap<String, Quantity>,
    conditions: Vec<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
}

impl Metadata {
    fn setting(&self, name: &str) -> Option<&str> {
        self.annotations.get(&format!("{PREFIX}{name}")).map(|value| value.trim())
    }

    fn switch(&self, name: &str) -> Option<bool> {
        self.setting(name)?.to_lowercase().parse().ok()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub provider_id: String,
    pub annotations: BTreeMap<String, String>,
    pub(crate) capacity: BTreeMap<String, Quantity>,
    pub(crate) allocatable: BTreeMap<String, Quantity>,
    /// Ready, with neither disk pressure nor a missing network.
    pub(crate) healthy: bool,
    pub(crate) suspended: bool,
    pub(crate) scale_down_disabled: bool,
    pub(crate) delays_deletion: bool,
}

impl NodeFacts {
    pub(crate) fn parse(json: &str) -> serde_json::Result<Self> {
        let Json { metadata, spec, status } = serde_json::from_str(json)?;
        let is = |name: &str| status.conditions.iter().any(|each| each.type_ == name && each.status == "True");
        Ok(Self {
            healthy: is("Ready") && !is("DiskPressure") && !is("NetworkUnavailable"),
            suspended: is("Suspended"),
            scale_down_disabled: metadata.switch("scale-down-disabled") == Some(true),
            delays_deletion: metadata.annotations.keys().any(|key| key.starts_with(DELAY_DELETION_PREFIX)),
            provider_id: spec.provider_id,
            annotations: metadata.annotations,
            capacity: status.capacity,
            allocatable: status.allocatable,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SafeToEvict {
    Yes,
    No,
    OnCompletion,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PodFacts {
    pub safe_to_evict: Option<SafeToEvict>,
    /// The name of a volume whose data would be lost with the node.
    pub local_volume: Option<String>,
    pub counts_as_daemon: bool,
    pub evict_as_daemon: Option<bool>,
    pub scale_up_delay: Option<Duration>,
    /// When its grace period ends, if it is being deleted.
    pub deleted_by: Option<Timestamp>,
}

impl PodFacts {
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        // Most pods have none of these, and a search is much cheaper than reading the pod once more.
        if ![PREFIX, "\"hostPath\"", "\"emptyDir\"", "\"deletionTimestamp\""].iter().any(|word| json.contains(word)) {
            return Ok(Self::default());
        }
        let Json { metadata, spec, .. } = serde_json::from_str(json)?;
        let expendable = metadata.setting("safe-to-evict-local-volumes").unwrap_or_default();
        let is_local = |volume: &Volume| {
            let on_disk =
                volume.host_path.is_some() || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium != "Memory");
            on_disk && !expendable.split(',').any(|name| name.trim() == volume.name)
        };
        let safe_to_evict = match metadata.switch("safe-to-evict") {
            Some(true) => Some(SafeToEvict::Yes),
            Some(false) => Some(SafeToEvict::No),
            None if metadata.setting("safe-to-evict") == Some("on-completion") => Some(SafeToEvict::OnCompletion),
            None => None,
        };
        Ok(Self {
            safe_to_evict,
            local_volume: spec.volumes.into_iter().find(is_local).map(|volume| volume.name),
            counts_as_daemon: metadata.switch("daemonset-pod") == Some(true),
            evict_as_daemon: metadata.switch("enable-ds-eviction"),
            scale_up_delay: metadata.setting("pod-scale-up-delay").and_then(|text| duration::parse(text).ok()),
            deleted_by: metadata.deletion_timestamp,
        })
    }
}

/// The pod that a DaemonSet would create on a new node.
#[derive(Clone, Debug)]
pub(crate) struct DaemonPod {
    pub pod: Pod,
    pub details: PodDetails,
}

impl DaemonPod {
    pub fn parse(namespace: &str, name: &str, daemon_set: &str) -> serde_json::Result<Self> {
        let daemon_set: Value = serde_json::from_str(daemon_set)?;
        let template = &daemon_set["spec"]["template"];
        let metadata = json!({ "namespace": namespace, "labels": template["metadata"]["labels"] });
        let json = json!({ "metadata": metadata, "spec": template["spec"] }).to_string();
        let mut pod: Pod = serde_json::from_str(&json)?;
        pod.meta.owner = Some(Owner::new("DaemonSet", name));
        // The API server gives a pod's containers their limits as requests, if they have none.
        for container in &mut pod.containers {
            for resource in podfit_api::Resource::ALL {
                container.spec.requests[resource] =
                    container.spec.requests[resource].or(container.spec.limits[resource]);
            }
        }
        Ok(Self { details: PodDetails::parse(&pod, &json)?, pod })
    }
}
