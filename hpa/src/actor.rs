//! Names an autoscaler of any kind.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use podfit_cluster::EventTarget;

/// An autoscaler of any kind, for events, logs and metrics.
#[derive(Clone, Debug)]
pub struct Actor {
    /// `HorizontalPodAutoscaler`, `ScaledObject` or `ScaledJob`.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// What its events refer to.
    pub event_target: EventTarget,
}

impl Actor {
    /// The object of kind `K` that has this metadata.
    pub fn of<K: kube::Resource<DynamicType = ()>>(meta: &ObjectMeta) -> Self {
        let ObjectMeta { namespace, name, uid, .. } = meta.clone();
        let (kind, api_version) = (K::kind(&()).into_owned(), Some(K::api_version(&()).into_owned()));
        Self {
            kind: kind.clone(),
            namespace: namespace.clone().unwrap_or_default(),
            name: name.clone().unwrap_or_default(),
            event_target: EventTarget(ObjectReference {
                api_version,
                kind: Some(kind),
                namespace,
                name,
                uid,
                ..Default::default()
            }),
        }
    }
}

impl std::fmt::Display for Actor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}
