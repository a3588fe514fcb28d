//! The object that tells the API server where a server is and whom to trust.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::certificate::Certificate;
use crate::error::Error;

/// A webhook configuration or an APIService, kept as its manifest says. It is updated in place, so there is no gap.
pub struct Registration {
    api: Api<DynamicObject>,
    manifest: Value,
    bundle_at: &'static str,
    applied: bool,
    /// The name of the ClusterRole that owns the object.
    owner: Option<String>,
    is_ours: Box<dyn Fn(&Value) -> bool + Send + Sync>,
}

impl Registration {
    /// `manifest` is a cluster-wide object of kind `K` with a name, and with a placeholder for its `caBundle` at the JSON
    /// pointer `bundle_at`. It must spell each field as the API server stores it.
    pub fn new<K: kube::Resource<DynamicType = ()>>(
        client: Client,
        mut manifest: Value,
        bundle_at: &'static str,
    ) -> Self {
        manifest["apiVersion"] = K::api_version(&()).into();
        manifest["kind"] = K::kind(&()).into();
        let api = Api::all_with(client, &ApiResource::erase::<K>(&()));
        Self { api, manifest, bundle_at, applied: false, owner: None, is_ours: Box::new(|_| true) }
    }

    /// Writes only while the live object, which is null if there is none, passes `is_ours`. This is for an object whose
    /// name other products use too.
    pub fn only_if(self, is_ours: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Self {
        Self { is_ours: Box::new(is_ours), ..self }
    }

    /// Makes a ClusterRole the object's owner, so that Kubernetes deletes the two together.
    pub fn owned_by(self, cluster_role: impl Into<String>) -> Self {
        Self { owner: Some(cluster_role.into()), ..self }
    }

    /// Puts the owner's current UID into the manifest. If the owner cannot be read, the manifest keeps what it has.
    async fn read_owner(&mut self) {
        let Some(name) = &self.owner else { return };
        let owners = match Api::<ClusterRole>::all(self.api.clone().into_client()).get_opt(name).await {
            Ok(Some(role)) => json!([{
                "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": name, "uid": role.metadata.uid,
            }]),
            Ok(None) => json!([]),
            Err(error) => {
                if !self.applied {
                    tracing::warn!("cannot read the ClusterRole {name}, so the registration has no owner yet: {error}");
                }
                return;
            }
        };
        self.manifest["metadata"]["ownerReferences"] = owners;
    }

    /// Has the object trust what `choose` makes of the authorities that it trusts now, and returns those. After the first
    /// time it writes only if something differs.
    pub(crate) async fn publish(
        &mut self,
        choose: impl FnOnce(&[Certificate]) -> Vec<Certificate>,
    ) -> Result<Vec<Certificate>, Error> {
        self.read_owner().await;
        let name = self.manifest["metadata"]["name"].as_str().unwrap_or_default();
        let object = format!("{} {name}", self.manifest["kind"].as_str().unwrap_or_default());
        let failed = |error| Error::call(object.clone(), "get, create or patch", error);
        let live = self.api.get_opt(name).await.map_err(failed)?;
        let live = serde_json::to_value(live).unwrap_or_default();

        let bundle = live.pointer(self.bundle_at).and_then(Value::as_str).unwrap_or_default();
        let published = Certificate::read_all(&BASE64_STANDARD.decode(bundle).unwrap_or_default());
        let authorities = choose(&published.unwrap_or_default());
        let mut wanted = self.manifest.clone();
        if let Some(bundle) = wanted.pointer_mut(self.bundle_at) {
            *bundle = BASE64_STANDARD.encode(authorities.iter().map(Certificate::pem).collect::<String>()).into();
        }
        if (self.is_ours)(&live) && (!self.applied || !includes(&live, &wanted)) {
            // Another replica may have added an authority since the read.
            if let Some(version) = live.pointer("/metadata/resourceVersion") {
                wanted["metadata"]["resourceVersion"] = version.clone();
            }
            self.api.patch(name, &PatchParams::apply("podfit").force(), &Patch::Apply(wanted)).await.map_err(failed)?;
            self.applied = true;
            tracing::info!("wrote the {object}");
        }
        Ok(authorities)
    }
}

/// Whether `live` has all that `wanted` has. It may have more fields, which are defaults or others' additions.
fn includes(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, field)| includes(&live[name], field)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| includes(&live[index], item)),
        scalar => live == scalar,
    }
}
