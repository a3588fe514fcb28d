//! Looks up a trigger's inputs: the parameters and the identity of its authentication, and its `…FromEnv` variables.
//!
//! A TriggerAuthentication reads its own namespace and no other. A ClusterTriggerAuthentication reads the worker's.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, ResourceExt};
use podfit_api::keda::{AuthenticationRef, ClusterTriggerAuthentication, TriggerAuthentication};
use podfit_cluster::status_code;
use podfit_triggers::settings::FROM_ENV;
use podfit_triggers::{Inputs, PodIdentity};
use serde::Deserialize;
use serde_json::{Value, json};

use super::environment::variable;
use super::keyring::Keyring;
use super::lookup::{Lookup, Scope, Store, get};
use super::spec::Spec;
use crate::request::{checked, explain};

const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";
const TOKEN_SECONDS: u32 = 3600;

/// The inputs of the trigger `spec`. One that points to nothing makes no call.
pub async fn inputs(keyring: &Keyring, scope: &Scope, spec: &Spec) -> Result<Inputs> {
    let (mut lookup, mut inputs) = (Lookup::new(&keyring.client, scope), Inputs::default());
    if let Some(reference) = &spec.authentication {
        let added = add_authentication(&mut lookup, reference, &keyring.own_namespace, spec, &mut inputs).await;
        added.with_context(|| format!("authentication {}", reference.name))?;
    }
    for (key, name) in spec.metadata.iter().map(|(key, name)| (key, name.trim())) {
        if key.ends_with(FROM_ENV) && !name.is_empty() {
            let container = lookup.container(None).await.with_context(|| format!("metadata.{key}"))?;
            let value = variable(&mut lookup, &container, name).await.with_context(|| format!("metadata.{key}"))?;
            inputs.environment.extend(value.map(|value| (name.to_owned(), value)));
        }
    }
    Ok(inputs)
}

async fn add_authentication(
    lookup: &mut Lookup<'_>,
    reference: &AuthenticationRef,
    own_namespace: &str,
    spec: &Spec,
    inputs: &mut Inputs,
) -> Result<()> {
    let (client, namespace, name) = (lookup.client, lookup.scope.namespace.as_str(), checked(&reference.name)?);
    let (sources, home) = match reference.kind.as_deref().unwrap_or_default() {
        "" | "TriggerAuthentication" => {
            (get::<TriggerAuthentication>(client, namespace, name).await.map_err(explain)?.spec.sources, namespace)
        }
        "ClusterTriggerAuthentication" => {
            let objects = Api::<ClusterTriggerAuthentication>::all(client.clone());
            (objects.get(name).await.map_err(explain)?.spec.sources, own_namespace)
        }
        other => bail!("its kind is {other:?}; supported: TriggerAuthentication, ClusterTriggerAuthentication"),
    };
    sources.check().map_err(Error::msg)?;
    for entry in sources.env.iter().flatten() {
        let container = lookup.container(entry.container_name.as_deref()).await?;
        let value = variable(lookup, &container, &entry.name).await?;
        let value =
            value.with_context(|| format!("the container {} has no variable {}", container.name, entry.name))?;
        inputs.parameters.insert(entry.parameter.clone(), value);
    }
    for (store, entries) in
        [(Store::ConfigMap, &sources.config_map_target_ref), (Store::Secret, &sources.secret_target_ref)]
    {
        for entry in entries.iter().flatten() {
            inputs
                .parameters
                .insert(entry.parameter.clone(), lookup.value(store, home, &entry.name, &entry.key).await?);
        }
    }
    let provider = |name: &str| sources.others.get(name).filter(|settings| !settings.is_null());
    if let Some(settings) = provider("podIdentity") {
        inputs.identity = identity(lookup, settings, spec).await.context("podIdentity")?;
    }
    if let Some(settings) = provider("boundServiceAccountToken") {
        for token in Vec::<BoundToken>::deserialize(settings).context("boundServiceAccountToken")? {
            let value = request_token(client, home, &token.service_account_name).await?;
            inputs.parameters.insert(token.parameter, value);
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BoundToken {
    parameter: String,
    service_account_name: String,
}

async fn request_token(client: &kube::Client, namespace: &str, account: &str) -> Result<String> {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{}/token", checked(account)?);
    let body = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}}).to_string();
    let request = http::Request::post(path).header("content-type", "application/json").body(body.into())?;
    let answer: Value =
        client.request(request).await.map_err(|error| with_remedy(error, "hpa.boundServiceAccounts"))?;
    answer["status"]["token"].as_str().map(Into::into).context("the API server gave no token")
}

async fn identity(lookup: &mut Lookup<'_>, settings: &Value, spec: &Spec) -> Result<Option<PodIdentity>> {
    let field = |name: &str| settings[name].as_str().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    let identity = match field("provider").as_deref().unwrap_or("none") {
        "aws" => {
            let mut role = field("roleArn");
            if field("identityOwner").as_deref() == Some("workload") {
                ensure!(role.is_none(), "roleArn cannot go with identityOwner: workload");
                role = Some(workload_role(lookup).await?);
            }
            PodIdentity::Aws { role, external_id: field("externalID") }
        }
        "aws-eks" if spec.metadata.get("identityOwner").is_some_and(|owner| owner.trim() == "operator") => {
            PodIdentity::Aws { role: None, external_id: None }
        }
        "aws-eks" => PodIdentity::Aws { role: Some(workload_role(lookup).await?), external_id: None },
        "azure-workload" => PodIdentity::Azure {
            client: field("identityId"),
            tenant: field("identityTenantId"),
            authority: field("identityAuthorityHost"),
        },
        "gcp" => PodIdentity::Google,
        _ => return Ok(None),
    };
    Ok(Some(identity))
}

/// The AWS role of the scaled workload's ServiceAccount.
async fn workload_role(lookup: &mut Lookup<'_>) -> Result<String> {
    let name = lookup.pod().await?.service_account_name.clone().unwrap_or_else(|| "default".into());
    let account = get::<ServiceAccount>(lookup.client, &lookup.scope.namespace, checked(&name)?).await;
    let account = account.map_err(|error| with_remedy(error, "hpa.podIdentityNamespaces"))?;
    let role = account.annotations().get(ROLE_ANNOTATION).map(|role| role.trim().to_owned());
    role.with_context(|| format!("the ServiceAccount {name} has no annotation {ROLE_ANNOTATION}"))
}

/// Names the chart's `value` that grants a right which the worker lacks.
fn with_remedy(error: kube::Error, value: &str) -> Error {
    if status_code(&error) == Some(403) {
        anyhow!("{}; the chart's {value} grants it", explain(error))
    } else {
        explain(error)
    }
}
