//! Which verdict a request gets. Everything here is answered from memory.

use anyhow::Context;
use jiff::Timestamp;
use podfit_api::slim::Pod;
use podfit_cluster::Cache;
use podfit_cluster::flags::Scope;
use podfit_sizing::Settings;
use podfit_webhook::review::{Request, Verdict};
use podfit_webhook::{pod, vpa};
use serde_json::value::RawValue;

use crate::heartbeat;

pub struct Admission {
    pub cache: Cache,
    pub scope: Scope,
    pub settings: Settings,
}

/// What a request is about.
#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    NewPod,
    Vpa,
    /// Anything else that someone's own registration sends here.
    Other,
}

impl RequestKind {
    pub fn of(request: &Request<'_>) -> Self {
        match (&*request.resource.group, &*request.resource.resource, &*request.sub_resource, &*request.operation) {
            ("", "pods", "", "CREATE") => Self::NewPod,
            ("autoscaling.k8s.io", "verticalpodautoscalers", "", "CREATE" | "UPDATE") => Self::Vpa,
            _ => Self::Other,
        }
    }
}

impl Admission {
    /// On an error the caller admits the object as it is.
    pub fn review(&self, request: &Request<'_>) -> anyhow::Result<Verdict> {
        let object = || request.object.context("the review has no object");
        match RequestKind::of(request) {
            _ if !self.scope.contains(&request.namespace) => Ok(Verdict::default()),
            RequestKind::NewPod => self.pod(&request.namespace, object()?),
            RequestKind::Vpa if heartbeat::is_probe(request) => Ok(heartbeat::answer(&self.cache)),
            RequestKind::Vpa => {
                let old = request.old_object.map(|old| serde_json::from_str(old.get())).transpose()?;
                let new = serde_json::from_str(object()?.get())?;
                Ok(vpa::review(self.cache.read().space(&request.namespace), &new, old.as_ref(), self.settings.gates))
            }
            RequestKind::Other => Ok(Verdict::default()),
        }
    }

    fn pod(&self, namespace: &str, json: &RawValue) -> anyhow::Result<Verdict> {
        // Without its LimitRanges and quotas, a patch could make the pod inadmissible.
        anyhow::ensure!(self.cache.is_synced(), "the caches are not full yet");
        let mut pod: Pod = serde_json::from_str(json.get()).context("it cannot be read")?;
        pod.meta.namespace = namespace.into();
        let world = self.cache.read();
        let space = world.space(namespace);
        Ok(match space.vpa_for(&pod) {
            Some(vpa) => pod::size(&world, vpa, &pod, &self.settings, Timestamp::now()).into(),
            // A cache that is behind may lack the VPA, so the pod is not refused.
            None if !self.cache.is_current() => Verdict::default(),
            None => pod::require_vpa(space, &pod).map(Verdict::from).unwrap_or_default(),
        })
    }
}
