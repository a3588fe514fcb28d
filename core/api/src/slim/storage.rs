//! The storage objects that decide on which nodes a pod's volumes can be used.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::{is_set, or_default};
use super::node::NodeTerm;
use crate::{Labels, Selector};

/// Each label that gives a volume's zone or region, with the node label to use when a node lacks that one.
const TOPOLOGY_LABELS: [(&str, &str); 4] = [
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "is_set")]
    deletion_timestamp: bool,
    labels: Labels,
    #[serde(deserialize_with = "or_default")]
    annotations: BTreeMap<String, Box<str>>,
}

impl Metadata {
    /// The old annotation for a storage class takes precedence over the field.
    fn class_or(&mut self, field: Option<Box<str>>) -> Box<str> {
        self.annotations.remove("volume.beta.kubernetes.io/storage-class").or(field).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Json<Spec: Default> {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json<ClaimSpec>")]
pub struct VolumeClaim {
    pub state: ClaimState,
    /// Empty for none.
    pub class: Box<str>,
    /// Whether its access mode is `ReadWriteOncePod`.
    pub single_pod: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimState {
    /// With the node for which the scheduler has asked to provision it, if it has.
    Unbound {
        selected_node: Option<Box<str>>,
    },
    /// It names a volume, but the binding is not complete.
    Binding,
    Bound {
        volume: Box<str>,
    },
    Lost,
    Deleting,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    access_modes: Vec<String>,
    storage_class_name: Option<Box<str>>,
    volume_name: Box<str>,
}

impl From<Json<ClaimSpec>> for VolumeClaim {
    fn from(Json { mut metadata, spec, status }: Json<ClaimSpec>) -> Self {
        let state = if metadata.deletion_timestamp {
            ClaimState::Deleting
        } else if status.phase == "Lost" {
            ClaimState::Lost
        } else if spec.volume_name.is_empty() {
            ClaimState::Unbound { selected_node: metadata.annotations.remove("volume.kubernetes.io/selected-node") }
        } else if metadata.annotations.contains_key("pv.kubernetes.io/bind-completed") {
            ClaimState::Bound { volume: spec.volume_name }
        } else {
            ClaimState::Binding
        };
        let single_pod = spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod");
        Self { state, class: metadata.class_or(spec.storage_class_name), single_pod }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json<VolumeSpec>")]
pub struct PersistentVolume {
    /// Empty for none.
    pub class: Box<str>,
    /// Whether it is, or was, bound to a claim. Such a volume is not given to another.
    pub is_bound: bool,
    pub source: VolumeSource,
    node_terms: Option<Box<[NodeTerm]>>,
    /// Its zone and region labels.
    topology: Labels,
}

/// What attaches a volume to a node.
#[derive(Clone, Debug, PartialEq)]
pub enum VolumeSource {
    Csi {
        driver: Box<str>,
        handle: Box<str>,
    },
    /// A cloud disk of a kind built into Kubernetes. A CSI driver may attach it in its place.
    InTreeDisk,
    /// Local storage, NFS and others that no attach limit concerns.
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    storage_class_name: Option<Box<str>>,
    node_affinity: Option<VolumeAffinity>,
    claim_ref: Option<ClaimRef>,
    csi: Option<CsiSource>,
    /// A volume has one source, so all the kinds of disk can share this field.
    #[serde(rename = "awsElasticBlockStore", alias = "gcePersistentDisk", alias = "azureDisk", alias = "azureFile")]
    #[serde(alias = "cinder", alias = "vsphereVolume", alias = "portworxVolume")]
    disk: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct ClaimRef {
    uid: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    node_selector_terms: Box<[NodeTerm]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CsiSource {
    driver: Box<str>,
    volume_handle: Box<str>,
}

impl From<Json<VolumeSpec>> for PersistentVolume {
    fn from(Json { mut metadata, spec, status }: Json<VolumeSpec>) -> Self {
        let source = match (spec.csi, spec.disk) {
            (Some(csi), _) => VolumeSource::Csi { driver: csi.driver, handle: csi.volume_handle },
            (None, Some(_)) => VolumeSource::InTreeDisk,
            (None, None) => VolumeSource::Other,
        };
        let has_claim = spec.claim_ref.is_some_and(|claim| claim.uid.is_some());
        Self {
            class: metadata.class_or(spec.storage_class_name),
            is_bound: has_claim && !matches!(&*status.phase, "Pending" | "Available"),
            source,
            node_terms: spec
                .node_affinity
                .and_then(|affinity| affinity.required)
                .map(|required| required.node_selector_terms),
            topology: TOPOLOGY_LABELS.iter().filter_map(|(key, _)| Some((key, metadata.labels.get(key)?))).collect(),
        }
    }
}

impl PersistentVolume {
    /// A node must match one of these, unless there are none.
    pub fn node_terms(&self) -> &[NodeTerm] {
        self.node_terms.as_deref().unwrap_or_default()
    }

    /// Whether a node with these labels matches the volume's node affinity, zones and regions.
    pub fn is_reachable_from(&self, node: &Labels) -> bool {
        let matches_affinity =
            self.node_terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches_labels(node)));
        let in_topology = TOPOLOGY_LABELS.iter().all(|(key, fallback)| {
            let Some(allowed) = self.topology.get(key) else { return true };
            node.get(key)
                .or_else(|| node.get(fallback))
                .is_some_and(|value| allowed.split("__").any(|one| one == value))
        });
        // A node without any zone or region label is taken to be in a cluster of one zone.
        matches_affinity && (in_topology || TOPOLOGY_LABELS.iter().all(|(key, _)| node.get(key).is_none()))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "ClassJson")]
pub struct StorageClass {
    pub created: Timestamp,
    pub is_default: bool,
    /// `None` if its volumes are all made by hand.
    pub provisioner: Option<Box<str>>,
    /// Whether `volumeBindingMode` is `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    allowed_topologies: Box<[Selector]>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClassJson {
    metadata: Metadata,
    provisioner: Box<str>,
    volume_binding_mode: String,
    #[serde(deserialize_with = "or_default")]
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TopologyTerm {
    match_label_expressions: Vec<TopologyRequirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TopologyRequirement {
    key: String,
    values: Vec<String>,
}

impl From<ClassJson> for StorageClass {
    fn from(class: ClassJson) -> Self {
        let selector = |term: &TopologyTerm| {
            let mut selector = Selector::default();
            for requirement in &term.match_label_expressions {
                selector.require(&requirement.key, requirement.values.iter().map(String::as_str));
            }
            selector
        };
        let says_true = |key: &str| class.metadata.annotations.get(key).is_some_and(|value| &**value == "true");
        Self {
            created: class.metadata.creation_timestamp.unwrap_or_default(),
            is_default: says_true("storageclass.kubernetes.io/is-default-class")
                || says_true("storageclass.beta.kubernetes.io/is-default-class"),
            waits_for_pod: class.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies: class.allowed_topologies.iter().map(selector).collect(),
            provisioner: Some(class.provisioner).filter(|name| !matches!(&**name, "" | "kubernetes.io/no-provisioner")),
        }
    }
}

impl StorageClass {
    /// Whether it can provision a volume for a node with these labels.
    pub fn provisions_for(&self, node: &Labels) -> bool {
        let allowed = &self.allowed_topologies;
        self.provisioner.is_some()
            && (allowed.is_empty() || allowed.iter().any(|term| !term.is_empty() && term.matches(node)))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json<DriverSpec>")]
pub struct CsiDriver {
    /// Whether the scheduler checks CSIStorageCapacity objects before it has a volume provisioned.
    pub reports_capacity: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    storage_capacity: Option<bool>,
}

impl From<Json<DriverSpec>> for CsiDriver {
    fn from(driver: Json<DriverSpec>) -> Self {
        Self { reports_capacity: driver.spec.storage_capacity == Some(true) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json<CsiNodeSpec>")]
pub struct CsiNode {
    /// How many volumes each driver can attach to the node, for the drivers that have a limit.
    pub attach_limits: Box<[(Box<str>, usize)]>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    #[serde(deserialize_with = "or_default")]
    drivers: Vec<NodeDriver>,
}

#[derive(Deserialize)]
struct NodeDriver {
    name: Box<str>,
    allocatable: Option<AttachLimit>,
}

#[derive(Deserialize)]
struct AttachLimit {
    count: Option<usize>,
}

impl From<Json<CsiNodeSpec>> for CsiNode {
    fn from(node: Json<CsiNodeSpec>) -> Self {
        let drivers = node.spec.drivers.into_iter();
        Self { attach_limits: drivers.filter_map(|driver| Some((driver.name, driver.allocatable?.count?))).collect() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Json<AttachmentSpec>")]
pub struct VolumeAttachment {
    pub node: Box<str>,
    /// The name of the PersistentVolume, unless it is for a disk that a pod names directly.
    pub volume: Option<Box<str>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: Box<str>,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Box<str>>,
}

impl From<Json<AttachmentSpec>> for VolumeAttachment {
    fn from(Json { spec, .. }: Json<AttachmentSpec>) -> Self {
        Self { node: spec.node_name, volume: spec.source.persistent_volume_name }
    }
}
