//! The ConfigMap in which the node autoscaler says which nodes it can add.

use k8s_openapi::api::core::v1::ConfigMap;
use podfit_api::need::{OFFER_CONFIG_MAP, Offer};

use crate::watch::{Raw, Source};

/// The one ConfigMap. `namespace` must be podfit's own, since a tenant could write one of that name in theirs.
pub fn source(namespace: &str) -> Source {
    Source { fields: Some(format!("metadata.name={OFFER_CONFIG_MAP}")), ..Source::of::<ConfigMap>(Some(namespace)) }
}

/// The offer in that ConfigMap, unless it is empty or cannot be read.
pub fn read(raw: &Raw) -> Option<Offer> {
    let data = raw.parse::<ConfigMap>().ok()?.data.filter(|data| !data.is_empty())?;
    let offer = Offer::read(&data);
    if offer.is_none() {
        let namespace = raw.namespace();
        tracing::warn!("the ConfigMap {namespace}/{OFFER_CONFIG_MAP} cannot be read, so no new nodes are counted on");
    }
    offer
}
