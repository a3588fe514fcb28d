//! What podfit reads of Cluster API's objects. One type serves all kinds, in v1beta1 and v1beta2.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    MachineDeployment,
    MachineSet,
    MachinePool,
    Machine,
    Cluster,
}

impl Kind {
    pub const ALL: [Self; 5] =
        [Self::MachineDeployment, Self::MachineSet, Self::MachinePool, Self::Machine, Self::Cluster];

    pub fn name(self) -> &'static str {
        match self {
            Self::MachineDeployment => "MachineDeployment",
            Self::MachineSet => "MachineSet",
            Self::MachinePool => "MachinePool",
            Self::Machine => "Machine",
            Self::Cluster => "Cluster",
        }
    }

    pub fn plural(self) -> String {
        format!("{}s", self.name().to_lowercase())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub namespace: String,
    pub name: String,
    pub resource_version: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Reference>,
    pub deletion_timestamp: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    pub api_version: Option<String>,
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub cluster_name: String,
    pub replicas: Option<u32>,
    pub paused: bool,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "providerIDList")]
    pub provider_id_list: Vec<String>,
    pub template: Box<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: Metadata,
    pub spec: MachineSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    pub infrastructure_ref: Reference,
    pub failure_domain: Option<String>,
    pub taints: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub replicas: u32,
    pub node_ref: Option<Reference>,
    pub failure_message: Option<String>,
    pub deprecated: Deprecated,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Deprecated {
    pub v1beta1: Option<Box<Status>>,
}

impl Object {
    pub fn annotation(&self, prefix: &str, name: &str) -> Option<&str> {
        self.metadata.annotations.get(&format!("{prefix}/{name}")).map(|value| value.trim())
    }

    pub fn owner(&self, kind: Kind) -> Option<&str> {
        self.metadata.owner_references.iter().find(|owner| owner.kind == kind.name()).map(|owner| &*owner.name)
    }

    pub fn cluster_name(&self) -> &str {
        let label = || self.metadata.labels.get("cluster.x-k8s.io/cluster-name").map_or("", String::as_str);
        if self.spec.cluster_name.is_empty() { label() } else { &self.spec.cluster_name }
    }

    pub fn failure(&self) -> Option<&String> {
        self.status
            .failure_message
            .as_ref()
            .or_else(|| self.status.deprecated.v1beta1.as_ref()?.failure_message.as_ref())
    }
}
