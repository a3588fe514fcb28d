//! Writes to a VPA that leave other writers' parts as they are.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use podfit_api::vpa::{Vpa, VpaStatus};
use serde_json::json;

use crate::failure::status_code;

const ATTEMPTS: usize = 5;

/// Writes the status as `edit` leaves it, unless it leaves it unchanged, and returns the VPA as written.
///
/// Conditions are one list with no merge key, so the patch names the version that it was made from. If another writer
/// came first, `edit` runs again on the newer object. A VPA that has gone or been replaced is no error.
pub async fn patch_status(
    client: &Client,
    vpa: &Vpa,
    edit: impl Fn(&Vpa, &mut VpaStatus),
) -> kube::Result<Option<Vpa>> {
    let api = Api::<Vpa>::namespaced(client.clone(), vpa.ns());
    let (mut latest, mut attempt) = (Cow::Borrowed(vpa), 0);
    loop {
        let before = latest.status.clone().unwrap_or_default();
        let mut status = before.clone();
        edit(&latest, &mut status);
        if status == before {
            return Ok(None);
        }
        let recommendation =
            status.recommendation.map(|all| json!({ "containerRecommendations": all.container_recommendations }));
        let patch = json!({
            "metadata": { "resourceVersion": latest.metadata.resource_version },
            "status": {
                "observedGeneration": status.observed_generation,
                "recommendation": recommendation,
                "conditions": status.conditions,
            },
        });
        attempt += 1;
        match api.patch_status(vpa.name(), &PatchParams::default(), &Patch::Merge(patch)).await {
            Err(error) if status_code(&error) == Some(409) && attempt < ATTEMPTS => {
                match api.get_opt(vpa.name()).await? {
                    Some(newer) if newer.metadata.uid == vpa.metadata.uid => latest = Cow::Owned(newer),
                    _ => return Ok(None),
                }
            }
            Err(error) if status_code(&error) == Some(404) => return Ok(None),
            written => return written.map(Some),
        }
    }
}

/// Sets one annotation on a VPA, or removes it, and returns the VPA as written. It fails if the VPA has been replaced.
pub async fn annotate_vpa(client: &Client, vpa: &Vpa, key: &str, value: Option<&str>) -> kube::Result<Vpa> {
    annotate_vpa_all(client, vpa, &[(key, value.map(Into::into))]).await
}

/// The same for several annotations, in one patch.
pub async fn annotate_vpa_all(client: &Client, vpa: &Vpa, changes: &[(&str, Option<String>)]) -> kube::Result<Vpa> {
    let annotations: BTreeMap<_, _> = changes.iter().map(|(key, value)| (key, value)).collect();
    let patch = json!({ "metadata": { "uid": vpa.metadata.uid, "annotations": annotations } });
    Api::<Vpa>::namespaced(client.clone(), vpa.ns())
        .patch(vpa.name(), &PatchParams::default(), &Patch::Merge(patch))
        .await
}
