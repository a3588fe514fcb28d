//! The HPA that a ScaledObject generates, and the check that nothing else scales its target.

use anyhow::{Result, bail};
use k8s_openapi::api::autoscaling::v2::{HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec};
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::{Api, ResourceExt};
use podfit_api::keda::{SCALED_OBJECT_LABEL, ScaledObject};

use super::entry::Entry;
use super::plan::Plan;
use crate::hpa::Hpa;
use crate::objects::{Objects, Watched};
use crate::request::{MANAGER, checked, unless_overtaken};
use crate::worker::Worker;
use crate::{keda, target};

const TRANSFER: &str = "scaledobject.keda.sh/transfer-hpa-ownership";

/// Fails if an older ScaledObject has the same target.
pub fn check_is_oldest(objects: &Objects<Entry>, entry: &Entry) -> Result<()> {
    let sharers = entry.target().map(|target| objects.targeting(entry.namespace(), target)).unwrap_or_default();
    match sharers.iter().min_by_key(|it| (&it.meta().creation_timestamp, it.name())) {
        Some(oldest) if oldest.name() != entry.name() => {
            bail!("the older ScaledObject {} scales the same target; keep one", oldest.name())
        }
        _ => Ok(()),
    }
}

/// Fails if someone else's HPA has the same target, or the name that this object's should have.
pub fn check_hpas(worker: &Worker, entry: &Entry, plan: &Plan) -> Result<()> {
    let is_set = |meta: &kube::api::ObjectMeta, key, value: &str| {
        meta.annotations.as_ref().is_some_and(|all| all.get(key).is_some_and(|it| it == value))
    };
    let same_name = if worker.generates_hpas() { worker.hpas.get(entry.namespace(), &plan.hpa_name) } else { None };
    let sharers = worker.hpas.targeting(entry.namespace(), target::owner(&plan.autoscaler.scale_target_ref));
    for hpa in sharers.iter().chain(&same_name) {
        let offered =
            is_set(entry.meta(), TRANSFER, "true") || is_set(&hpa.meta, "validations.keda.sh/hpa-ownership", "false");
        let transferred = offered && hpa.name() == plan.hpa_name && worker.generates_hpas();
        if !keda::controls(entry.meta(), &hpa.meta) && !transferred {
            let mut remedy = "delete it".to_owned();
            if worker.generates_hpas() {
                remedy +=
                    &format!(", or set horizontalPodAutoscalerConfig.name to it and annotate {TRANSFER}: \"true\"");
            }
            bail!("the HPA {} is in the way, and is not this object's; {remedy}", hpa.name());
        }
    }
    Ok(())
}

/// Keeps one object's HPA as it should be.
#[derive(Default)]
pub struct GeneratedHpa {
    /// What was last written, and the spec that the API server made of it, with its defaults and spellings.
    written: Option<(HorizontalPodAutoscaler, HorizontalPodAutoscalerSpec)>,
}

impl GeneratedHpa {
    /// Creates the HPA, or puts it right if the object has changed or someone has edited it.
    pub async fn keep(&mut self, worker: &Worker, object: &ScaledObject, plan: &Plan) -> Result<()> {
        let (namespace, name) = (object.namespace().unwrap_or_default(), checked(&plan.hpa_name)?);
        let mut metadata = keda::generated(object, name, "scaledobject.keda.sh/hpa-excluded-labels");
        metadata.name = Some(name.to_owned());
        metadata.labels.get_or_insert_default().insert(SCALED_OBJECT_LABEL.into(), object.name_any());
        let wanted =
            HorizontalPodAutoscaler { metadata, spec: Some(plan.generated_spec(&object.name_any())), status: None };

        let stored = worker.hpas.get(&namespace, name);
        let intact = |hpa: &Hpa| self.written.as_ref().is_some_and(|(sent, spec)| *sent == wanted && *spec == hpa.spec);
        if stored.as_deref().is_some_and(intact) || !worker.may_write() {
            return Ok(());
        }
        let hpas = Api::<HorizontalPodAutoscaler>::namespaced(worker.runtime.client.clone(), &namespace);
        let params = PostParams { field_manager: Some(MANAGER.into()), ..PostParams::default() };
        let result = match stored {
            Some(stored) => {
                let mut replacement = wanted.clone();
                replacement.metadata.uid.clone_from(&stored.meta.uid);
                hpas.replace(name, &params, &replacement).await
            }
            None => hpas.create(&params, &wanted).await,
        };
        self.written = unless_overtaken(result)?.and_then(|hpa| Some((wanted, hpa.spec?)));
        Ok(())
    }
}

/// Deletes the object's own HPAs, except `keep`. It finds them by their target, and by the name in its status.
pub async fn remove(worker: &Worker, entry: &Entry, named: Option<&str>, keep: Option<&str>) -> Result<()> {
    let mut own = entry.target().map(|target| worker.hpas.targeting(entry.namespace(), target)).unwrap_or_default();
    own.extend(named.and_then(|name| worker.hpas.get(entry.namespace(), name)));
    own.retain(|hpa| keda::controls(entry.meta(), &hpa.meta) && Some(hpa.name()) != keep && worker.may_write());
    own.dedup_by_key(|hpa| hpa.meta.uid.clone());
    let hpas = Api::<HorizontalPodAutoscaler>::namespaced(worker.runtime.client.clone(), entry.namespace());
    for hpa in own {
        let same = Preconditions { uid: hpa.meta.uid.clone(), resource_version: None };
        unless_overtaken(hpas.delete(hpa.name(), &DeleteParams::default().preconditions(same)).await)?;
    }
    Ok(())
}
