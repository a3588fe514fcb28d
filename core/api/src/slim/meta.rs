//! An object's metadata, and the references to its owners.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::json::is_set;
use crate::Labels;
use crate::vpa::TargetRef;

/// The built-in controllers: kind, API version and plural.
pub const WORKLOAD_KINDS: [(&str, &str, &str); 7] = [
    ("Deployment", "apps/v1", "deployments"),
    ("ReplicaSet", "apps/v1", "replicasets"),
    ("StatefulSet", "apps/v1", "statefulsets"),
    ("DaemonSet", "apps/v1", "daemonsets"),
    ("Job", "batch/v1", "jobs"),
    ("CronJob", "batch/v1", "cronjobs"),
    ("ReplicationController", "v1", "replicationcontrollers"),
];

pub fn is_workload_kind(kind: &str) -> bool {
    WORKLOAD_KINDS.iter().any(|(known, ..)| *known == kind)
}

/// The API group in an `apiVersion`. It is empty for the core group.
pub fn api_group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The metadata that every view keeps.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Json")]
pub struct Meta {
    pub name: Box<str>,
    pub namespace: Arc<str>,
    pub uid: Box<str>,
    pub resource_version: Box<str>,
    pub generation: i64,
    pub created: Timestamp,
    /// Whether it is being deleted.
    pub deleting: bool,
    pub labels: Labels,
    /// The owner that controls it.
    pub owner: Option<Owner>,
    /// Its controller, if that is of a custom kind. If it has no controller, its first owner of a custom kind.
    pub custom_owner: Option<Arc<CustomOwner>>,
}

impl Meta {
    /// The object above it in the chain of owners. Some operators do not mark their reference as the controller.
    pub fn parent(&self) -> Option<&Owner> {
        self.owner.as_ref().or(self.custom_owner.as_ref().map(|custom| &custom.owner))
    }
}

#[derive(Debug, PartialEq)]
pub struct CustomOwner {
    pub owner: Owner,
    pub group: Box<str>,
}

/// An object in some namespace, by kind and name: a controller, or an autoscaler's target.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct Owner {
    /// A custom kind that has the name of a built-in one is written with its API group, as for kubectl:
    /// `DaemonSet.apps.kruise.io`. So it is never taken for the built-in kind.
    pub kind: Arc<str>,
    pub name: Arc<str>,
}

impl Owner {
    pub fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }

    /// The object that a reference names.
    pub fn of(api_version: &str, kind: &str, name: &str) -> Self {
        let plain = Self::new(kind, name);
        let group = api_group(api_version);
        // The group of a custom resource must have a dot, and those of the built-in controllers have none.
        if plain.is_built_in() && group.contains('.') { Self::new(&format!("{kind}.{group}"), name) } else { plain }
    }

    /// Whether it is a pod or a built-in controller.
    pub fn is_built_in(&self) -> bool {
        &*self.kind == "Pod" || is_workload_kind(&self.kind)
    }

    /// Its kind without any API group.
    pub fn plain_kind(&self) -> &str {
        self.kind.split_once('.').map_or(&self.kind, |(kind, _)| kind)
    }
}

impl From<&TargetRef> for Owner {
    fn from(target: &TargetRef) -> Self {
        Self::of(target.api_version.as_deref().unwrap_or_default(), &target.kind, &target.name)
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound = "Annotations: Deserialize<'de> + Default")]
pub(super) struct Json<Annotations = IgnoredAny> {
    pub annotations: Annotations,
    name: Box<str>,
    namespace: Arc<str>,
    uid: Box<str>,
    resource_version: Box<str>,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "is_set")]
    deletion_timestamp: bool,
    labels: Labels,
    owner_references: Owners,
}

impl<Annotations> From<Json<Annotations>> for Meta {
    fn from(json: Json<Annotations>) -> Self {
        Self {
            name: json.name,
            namespace: json.namespace,
            uid: json.uid,
            resource_version: json.resource_version,
            generation: json.generation,
            created: json.creation_timestamp.unwrap_or_default(),
            deleting: json.deletion_timestamp,
            labels: json.labels,
            owner: json.owner_references.controller,
            custom_owner: json.owner_references.custom,
        }
    }
}

/// What [`Meta`] keeps of `ownerReferences`.
#[derive(Default, Deserialize)]
#[serde(from = "Option<Vec<Reference>>")]
pub(super) struct Owners {
    pub controller: Option<Owner>,
    pub custom: Option<Arc<CustomOwner>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    #[serde(default)]
    api_version: String,
    kind: String,
    name: String,
    controller: Option<bool>,
}

impl Reference {
    fn owner(&self) -> Owner {
        Owner::of(&self.api_version, &self.kind, &self.name)
    }

    fn as_custom(&self) -> Option<Arc<CustomOwner>> {
        let group = api_group(&self.api_version);
        group.contains('.').then(|| Arc::new(CustomOwner { owner: self.owner(), group: group.into() }))
    }
}

impl From<Option<Vec<Reference>>> for Owners {
    fn from(references: Option<Vec<Reference>>) -> Self {
        let references = references.unwrap_or_default();
        match references.iter().find(|reference| reference.controller == Some(true)) {
            Some(controller) => Self { controller: Some(controller.owner()), custom: controller.as_custom() },
            None => Self { controller: None, custom: references.iter().find_map(Reference::as_custom) },
        }
    }
}
