//! A HorizontalPodAutoscaler as the worker keeps it.

use jiff::Timestamp;
use k8s_openapi::api::autoscaling::v2::{
    HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec, HorizontalPodAutoscalerStatus,
};
use kube::api::ObjectMeta;
use podfit_api::slim::Owner;
use podfit_cluster::watch::Raw;

use crate::objects::{self, Watched};
use crate::request::MANAGER;

/// An HPA, and who has written its status.
pub struct Hpa {
    /// Without `managedFields`.
    pub meta: ObjectMeta,
    pub spec: HorizontalPodAutoscalerSpec,
    /// As the API server has it, which may be behind what the task last worked out.
    pub status: HorizontalPodAutoscalerStatus,
    pub writers: Writers,
}

/// The last writes of an HPA's status, by the API server's clock.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writers {
    /// The worker's own.
    pub ours: Option<Timestamp>,
    /// The latest by any other manager, and its name.
    pub other: Option<(Timestamp, String)>,
}

impl Hpa {
    /// Reads one from a watch.
    pub fn read(raw: &Raw) -> serde_json::Result<Self> {
        let HorizontalPodAutoscaler { metadata: mut meta, spec, status } = raw.parse()?;
        let entries = meta.managed_fields.take().into_iter().flatten();
        let of_status = entries.filter(|entry| entry.subresource.as_deref() == Some("status"));
        let writes = of_status.filter_map(|entry| Some((entry.time?.0, entry.manager?)));
        let (ours, others): (Vec<_>, Vec<_>) = writes.partition(|(_, manager)| manager == MANAGER);
        let writers = Writers { ours: ours.into_iter().map(|(at, _)| at).max(), other: others.into_iter().max() };
        objects::slim(&mut meta);
        Ok(Self { meta, spec: spec.unwrap_or_default(), status: status.unwrap_or_default(), writers })
    }
}

impl Watched for Hpa {
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn target(&self) -> Option<Owner> {
        Some(crate::target::owner(&self.spec.scale_target_ref))
    }

    fn has_intent_of(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
