//! The kinds of object that a world holds, and what changes when one comes or goes.

use std::sync::Arc;

use podfit_api::slim::{
    HorizontalAutoscaler, LimitRange, Meta, Namespace, Node, Pdb, Pod, Quota, WORKLOAD_KINDS, Workload,
};
use podfit_api::vpa::Vpa;
use serde::Deserialize;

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
}

impl Kind {
    /// Pods and the built-in controllers.
    pub fn pods_and_owners() -> impl Iterator<Item = Self> {
        WORKLOAD_KINDS.iter().map(|(kind, ..)| Self::Workload(kind)).chain([Self::Pod])
    }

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
        }
    }

    /// The kind that Kubernetes calls so.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.names().0 == name)
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::Node | Self::Namespace)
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
}

impl Object {
    /// Reads an object of a kind from its JSON.
    pub fn parse(kind: Kind, json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct OnlyMeta {
            metadata: Meta,
        }
        use serde_json::from_str;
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
        })
    }

    /// Its namespace and name, as [`crate::World::remove`] takes them.
    pub fn key(&self) -> (&str, &str) {
        match self {
            Self::Vpa(vpa) => (vpa.ns(), vpa.name()),
            Self::Namespace(Namespace { meta }) => (&meta.name, &meta.name),
            Self::Pod(Pod { meta, .. })
            | Self::Workload(_, Workload { meta, .. })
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
            status.recommendation.iter_mut().for_each(|all| all.container_recommendations.shrink_to_fit());
        }
        vpa.spec.resource_policy.iter_mut().for_each(|policy| policy.container_policies.shrink_to_fit());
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
