//! TriggerAuthentication and ClusterTriggerAuthentication: where a trigger's credentials come from.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Credentials for the triggers of one namespace, from that namespace.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "keda.sh", version = "v1alpha1", kind = "TriggerAuthentication", namespaced)]
#[kube(shortname = "ta", shortname = "triggerauth", doc = "Credentials for the triggers of one namespace.")]
pub struct TriggerAuthenticationSpec {
    /// Where the parameters come from.
    #[serde(flatten)]
    pub sources: CredentialSources,
}

/// Credentials for the triggers of any namespace, from the worker's own.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema, CustomResource)]
#[kube(group = "keda.sh", version = "v1alpha1", kind = "ClusterTriggerAuthentication")]
#[kube(shortname = "cta", shortname = "clustertriggerauth", doc = "Credentials for the triggers of any namespace.")]
pub struct ClusterTriggerAuthenticationSpec {
    /// Where the parameters come from.
    #[serde(flatten)]
    pub sources: CredentialSources,
}

/// Where named parameters come from. Secrets override ConfigMaps, which override the environment.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct CredentialSources {
    /// Variables of the scaled workload's container.
    pub env: Option<Vec<EnvParameter>>,
    /// Keys of ConfigMaps.
    pub config_map_target_ref: Option<Vec<KeyParameter>>,
    /// Keys of Secrets.
    pub secret_target_ref: Option<Vec<KeyParameter>>,
    /// Providers that podfit does not have, such as `hashiCorpVault`.
    #[serde(flatten)]
    #[schemars(skip)]
    pub others: BTreeMap<String, serde_json::Value>,
}

impl CredentialSources {
    /// Whether podfit has every provider that this names.
    pub fn check(&self) -> Result<(), String> {
        const PROVIDERS: [&str; 2] = ["podIdentity", "boundServiceAccountToken"];
        const IDENTITIES: [&str; 5] = ["aws", "aws-eks", "azure-workload", "gcp", "none"];
        let mut used = self.others.iter().filter(|(_, settings)| !settings.is_null());
        if let Some((provider, _)) = used.find(|(provider, _)| !PROVIDERS.contains(&provider.as_str())) {
            let supported = PROVIDERS.join(", ");
            return Err(format!(
                "{provider} is not supported; supported: secretTargetRef, configMapTargetRef, env, {supported}"
            ));
        }
        match self.others.get("podIdentity").and_then(|identity| identity["provider"].as_str()).map(str::trim) {
            Some(provider) if !provider.is_empty() && !IDENTITIES.contains(&provider) => {
                Err(format!("podIdentity: its provider is {provider:?}; supported: {}", IDENTITIES.join(", ")))
            }
            _ => Ok(()),
        }
    }
}

/// A parameter that is an environment variable.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EnvParameter {
    /// The parameter, such as `bearerToken`.
    pub parameter: String,
    /// The variable.
    pub name: String,
    /// The container. Default: the scaled object's envSourceContainerName.
    pub container_name: Option<String>,
}

/// A parameter that is a key of a Secret or ConfigMap.
#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub struct KeyParameter {
    /// The parameter, such as `bearerToken`.
    pub parameter: String,
    /// The Secret or ConfigMap.
    pub name: String,
    /// The key.
    pub key: String,
}
