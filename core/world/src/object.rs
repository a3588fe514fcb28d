//! The kinds of object that a world holds, and what changes when one comes or goes.

use std::sync::Arc;

use podfit_api::slim::{
    CsiDriver, CsiNode, HorizontalAutoscaler, LimitRange, Meta, Namespace, Node, NodeDetails, Pdb, PersistentVolume,
    Pod, PodDetails, Quota, StorageClass, VolumeAttachment, VolumeClaim, WORKLOAD_KINDS, Workload,
};
use podfit_api::vpa::Vpa;
use serde::Deserialize;
use serde_json::from_str;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Pod,
    /// One of [`WORKLOAD_KINDS`].
    Workload(&'static str),
    Vpa,
    Node,
    Namespace,
    LimitRange,
    Quota,
    Pdb,
    Hpa,
    ScaledObject,
    /// Not in [`Kind::all`]: only the programs that ask where a pod would be scheduled read these.
    Storage(StorageKind),
}

/// The kinds that say where a pod's volumes can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StorageKind {
    Claim,
    Volume,
    Class,
    CsiDriver,
    CsiNode,
    Attachment,
}

impl StorageKind {
    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Claim => ("PersistentVolumeClaim", "v1", "persistentvolumeclaims"),
            Self::Volume => ("PersistentVolume", "v1", "persistentvolumes"),
            Self::Class => ("StorageClass", "storage.k8s.io/v1", "storageclasses"),
            Self::CsiDriver => ("CSIDriver", "storage.k8s.io/v1", "csidrivers"),
            Self::CsiNode => ("CSINode", "storage.k8s.io/v1", "csinodes"),
            Self::Attachment => ("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments"),
        }
    }
}

impl Kind {
    /// Pods and the built-in controllers.
    pub fn pods_and_owners() -> impl Iterator<Item = Self> {
        WORKLOAD_KINDS.iter().map(|(kind, ..)| Self::Workload(kind)).chain([Self::Pod])
    }

    /// The storage kinds. A program that reads them also keeps the scheduling details of pods and nodes: see
    /// [`Object::parse_detailed`].
    pub fn storage() -> impl Iterator<Item = Self> {
        use StorageKind::*;
        [Claim, Volume, Class, CsiDriver, CsiNode, Attachment].into_iter().map(Self::Storage)
    }

    /// Every kind that sizing reads. That leaves out [`Kind::storage`].
    pub fn all() -> impl Iterator<Item = Self> {
        use Kind::*;
        Self::pods_and_owners().chain([Vpa, Node, Namespace, LimitRange, Quota, Pdb, Hpa, ScaledObject])
    }

    /// Its kind, API version and plural in Kubernetes.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Pod => ("Pod", "v1", "pods"),
            Self::Workload(kind) => WORKLOAD_KINDS.into_iter().find(|names| names.0 == kind).unwrap_or((kind, "", "")),
            Self::Vpa => ("VerticalPodAutoscaler", "autoscaling.k8s.io/v1", "verticalpodautoscalers"),
            Self::Node => ("Node", "v1", "nodes"),
            Self::Namespace => ("Namespace", "v1", "namespaces"),
            Self::LimitRange => ("LimitRange", "v1", "limitranges"),
            Self::Quota => ("ResourceQuota", "v1", "resourcequotas"),
            Self::Pdb => ("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets"),
            Self::Hpa => ("HorizontalPodAutoscaler", "autoscaling/v2", "horizontalpodautoscalers"),
            Self::ScaledObject => ("ScaledObject", "keda.sh/v1alpha1", "scaledobjects"),
            Self::Storage(kind) => kind.names(),
        }
    }

    /// The kind that Kubernetes calls so.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().chain(Self::storage()).find(|kind| kind.names().0 == name)
    }

    pub fn is_namespaced(self) -> bool {
        match self {
            Self::Node | Self::Namespace => false,
            Self::Storage(kind) => kind == StorageKind::Claim,
            _ => true,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Workload(&'static str, Workload),
    Vpa(Arc<Vpa>),
    /// A VPA that cannot be read, and why.
    UnreadableVpa(Meta, String),
    Node(Node),
    Namespace(Namespace),
    LimitRange(LimitRange),
    Quota(Quota),
    Pdb(Pdb),
    Scaler(Kind, HorizontalAutoscaler),
    /// A pod with what only the scheduler reads of it.
    DetailedPod(Pod, PodDetails),
    /// A node with what only the scheduler reads of it.
    DetailedNode(Node, NodeDetails),
    Storage(Meta, StorageObject),
}

#[derive(Clone, Debug)]
pub enum StorageObject {
    Claim(VolumeClaim),
    Volume(PersistentVolume),
    Class(StorageClass),
    CsiDriver(CsiDriver),
    CsiNode(CsiNode),
    Attachment(VolumeAttachment),
}

impl StorageObject {
    fn parse(kind: StorageKind, json: &str) -> serde_json::Result<Self> {
        Ok(match kind {
            StorageKind::Claim => Self::Claim(from_str(json)?),
            StorageKind::Volume => Self::Volume(from_str(json)?),
            StorageKind::Class => Self::Class(from_str(json)?),
            StorageKind::CsiDriver => Self::CsiDriver(from_str(json)?),
            StorageKind::CsiNode => Self::CsiNode(from_str(json)?),
            StorageKind::Attachment => Self::Attachment(from_str(json)?),
        })
    }

    pub(crate) fn kind(&self) -> StorageKind {
        match self {
            Self::Claim(_) => StorageKind::Claim,
            Self::Volume(_) => StorageKind::Volume,
            Self::Class(_) => StorageKind::Class,
            Self::CsiDriver(_) => StorageKind::CsiDriver,
            Self::CsiNode(_) => StorageKind::CsiNode,
            Self::Attachment(_) => StorageKind::Attachment,
        }
    }
}

impl Object {
    /// Reads an object of a kind from its JSON.
    pub fn parse(kind: Kind, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct OnlyMeta {
            metadata: Meta,
        }
        Ok(match kind {
            Kind::Pod => Self::Pod(from_str(json)?),
            Kind::Workload(kind) => Self::Workload(kind, from_str(json)?),
            Kind::Vpa => match from_str::<Vpa>(json) {
                Ok(vpa) => vpa.into(),
                Err(cause) => Self::UnreadableVpa(from_str::<OnlyMeta>(json)?.metadata, cause.to_string()),
            },
            Kind::Node => Self::Node(from_str(json)?),
            Kind::Namespace => Self::Namespace(from_str(json)?),
            Kind::LimitRange => Self::LimitRange(from_str(json)?),
            Kind::Quota => Self::Quota(from_str(json)?),
            Kind::Pdb => Self::Pdb(from_str(json)?),
            Kind::Hpa | Kind::ScaledObject => Self::Scaler(kind, from_str(json)?),
            Kind::Storage(kind) => {
                Self::Storage(from_str::<OnlyMeta>(json)?.metadata, StorageObject::parse(kind, json)?)
            }
        })
    }

    /// As [`Object::parse`], but a pod or a node also keeps what the scheduler filters on. That takes more time and
    /// memory, so it is for the programs that ask where a pod would be scheduled.
    pub fn parse_detailed(kind: Kind, json: &str) -> serde_json::Result<Self> {
        Ok(match Self::parse(kind, json)? {
            Self::Pod(pod) => {
                let details = PodDetails::parse(&pod, json)?;
                Self::DetailedPod(pod, details)
            }
            Self::Node(node) => Self::DetailedNode(node, from_str(json)?),
            other => other,
        })
    }

    /// Its namespace and name, as [`crate::World::remove`] takes them.
    pub fn key(&self) -> (&str, &str) {
        match self {
            Self::Vpa(vpa) => (vpa.ns(), vpa.name()),
            Self::Namespace(Namespace { meta }) => (&meta.name, &meta.name),
            Self::Pod(Pod { meta, .. })
            | Self::Workload(_, Workload { meta, .. })
            | Self::DetailedPod(Pod { meta, .. }, _)
            | Self::DetailedNode(Node { meta, .. }, _)
            | Self::Storage(meta, _)
            | Self::UnreadableVpa(meta, _)
            | Self::Node(Node { meta, .. })
            | Self::LimitRange(LimitRange { meta, .. })
            | Self::Quota(Quota { meta, .. })
            | Self::Pdb(Pdb { meta, .. })
            | Self::Scaler(_, HorizontalAutoscaler { meta, .. }) => (&meta.namespace, &meta.name),
        }
    }
}

impl From<Vpa> for Object {
    /// Drops the metadata that is large and never read.
    fn from(mut vpa: Vpa) -> Self {
        vpa.metadata.managed_fields = None;
        if let Some(annotations) = &mut vpa.metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        vpa.metadata.annotations.take_if(|annotations| annotations.is_empty());
        if let Some(status) = &mut vpa.status {
            status.conditions.shrink_to_fit();
            if let Some(recommendation) = &mut status.recommendation {
                recommendation.container_recommendations.shrink_to_fit();
            }
        }
        if let Some(policy) = &mut vpa.spec.resource_policy {
            policy.container_policies.shrink_to_fit();
        }
        Self::Vpa(Arc::new(vpa))
    }
}

/// What adding or removing an object did.
#[derive(Clone, Debug)]
pub enum Change {
    Pod {
        old: Option<Arc<Pod>>,
        new: Option<Arc<Pod>>,
    },
    /// A VPA that became unreadable has no `new`.
    Vpa {
        old: Option<Arc<Vpa>>,
        new: Option<Arc<Vpa>>,
    },
    Other {
        kind: Kind,
        namespace: Box<str>,
        name: Box<str>,
    },
}
