//! The objects of one namespace, and their indexes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use podfit_api::slim::{HorizontalAutoscaler, LimitRange, Meta, Namespace, Owner, Pdb, Pod, Quota, Workload};
use podfit_api::vpa::Vpa;

use crate::index::{Groups, Index};
use crate::object::{Change, Kind, Object};

/// How many of its siblings a pod is compared with, to find a footprint that it can share. Footprints come first.
const FOOTPRINTS_COMPARED: usize = 4;

#[derive(Debug, Default)]
pub struct NamespaceIndex {
    namespace: Option<Namespace>,
    pods: HashMap<Box<str>, Arc<Pod>>,
    /// Pods without an owner are under the empty one.
    pub(crate) pods_by_owner: Groups<Owner, Pod>,
    pub(crate) workloads: HashMap<Owner, Box<Workload>>,
    pub(crate) workloads_by_owner: Index<Owner>,
    /// The custom kinds that VPAs target, as `/scale` shows them.
    pub(crate) scales: HashMap<Owner, Result<Workload, String>>,
    vpas: BTreeMap<Box<str>, Arc<Vpa>>,
    pub(crate) vpas_by_target: Index<Arc<Vpa>>,
    /// How many of the VPAs target a bare pod.
    pub(crate) pod_targets: usize,
    unreadable_vpas: BTreeMap<Box<str>, (Meta, String)>,
    limit_ranges: BTreeMap<Box<str>, LimitRange>,
    quotas: BTreeMap<Box<str>, Quota>,
    pdbs: BTreeMap<Box<str>, Pdb>,
    /// Each scaler's target, by the scaler's kind and name.
    scaler_targets: HashMap<(Kind, Box<str>), Owner>,
    scalers_by_target: Index<(Kind, HorizontalAutoscaler)>,
}

impl NamespaceIndex {
    pub fn namespace(&self) -> Option<&Namespace> {
        self.namespace.as_ref()
    }

    pub fn pod(&self, name: &str) -> Option<&Arc<Pod>> {
        self.pods.get(name)
    }

    pub fn pods(&self) -> impl ExactSizeIterator<Item = &Arc<Pod>> {
        self.pods.values()
    }

    /// A built-in controller, or a custom kind whose `/scale` has been read.
    pub fn workload(&self, key: &Owner) -> Option<&Workload> {
        self.workloads.get(key).map(Box::as_ref).or_else(|| self.scales.get(key)?.as_ref().ok())
    }

    /// The built-in controllers.
    pub fn workloads(&self) -> impl Iterator<Item = (&Owner, &Workload)> {
        self.workloads.iter().map(|(key, workload)| (key, &**workload))
    }

    /// The last reading of a custom target's `/scale`, if one has been tried.
    pub fn scale(&self, target: &Owner) -> Option<&Result<Workload, String>> {
        self.scales.get(target)
    }

    pub fn vpa(&self, name: &str) -> Option<&Arc<Vpa>> {
        self.vpas.get(name)
    }

    pub fn vpas(&self) -> impl Iterator<Item = &Arc<Vpa>> {
        self.vpas.values()
    }

    /// The VPAs whose `targetRef` is this object.
    pub fn vpas_targeting(&self, target: &Owner) -> &[Arc<Vpa>] {
        self.vpas_by_target.get(target)
    }

    /// The VPAs that exist but cannot be read, each with the cause. Their history must be kept.
    pub fn unreadable_vpas(&self) -> impl Iterator<Item = &(Meta, String)> {
        self.unreadable_vpas.values()
    }

    pub fn limit_ranges(&self) -> impl Iterator<Item = &LimitRange> {
        self.limit_ranges.values()
    }

    pub fn quotas(&self) -> impl Iterator<Item = &Quota> {
        self.quotas.values()
    }

    pub fn pdbs(&self) -> impl Iterator<Item = &Pdb> {
        self.pdbs.values()
    }

    /// The HPAs and ScaledObjects that scale this object.
    pub fn scalers_of(&self, target: &Owner) -> impl Iterator<Item = &HorizontalAutoscaler> {
        self.scalers_by_target.get(target).iter().map(|(_, scaler)| scaler)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.workloads.is_empty() && Kind::all().all(|kind| self.names(kind).next().is_none())
    }

    pub(crate) fn names(&self, kind: Kind) -> Box<dyn Iterator<Item = &str> + '_> {
        fn text<'a>(names: impl Iterator<Item = &'a Box<str>> + 'a) -> Box<dyn Iterator<Item = &'a str> + 'a> {
            Box::new(names.map(|name| &**name))
        }
        match kind {
            Kind::Pod => text(self.pods.keys()),
            Kind::Workload(kind) => {
                Box::new(self.workloads.keys().filter(move |key| &*key.kind == kind).map(|key| &*key.name))
            }
            Kind::Vpa => text(self.vpas.keys().chain(self.unreadable_vpas.keys())),
            Kind::Node | Kind::Storage(_) => text(std::iter::empty()),
            Kind::Namespace => text(self.namespace.iter().map(|namespace| &namespace.meta.name)),
            Kind::LimitRange => text(self.limit_ranges.keys()),
            Kind::Quota => text(self.quotas.keys()),
            Kind::Pdb => text(self.pdbs.keys()),
            Kind::Hpa | Kind::ScaledObject => {
                text(self.scaler_targets.keys().filter(move |key| key.0 == kind).map(|key| &key.1))
            }
        }
    }

    pub(crate) fn apply(&mut self, object: Object) -> Change {
        let (namespace, name): (Box<str>, Box<str>) = (object.key().0.into(), object.key().1.into());
        let kind = match object {
            Object::Pod(pod) | Object::DetailedPod(pod, _) => return self.apply_pod(name, pod),
            Object::Vpa(vpa) => {
                // The new one is indexed first, so that an edit does not forget the target's scale.
                self.vpas_by_target.add(&Owner::from(&vpa.spec.target_ref), vpa.clone());
                self.pod_targets += usize::from(vpa.spec.target_ref.kind == "Pod");
                let old = self.remove_vpa(&name);
                self.vpas.insert(name, vpa.clone());
                return Change::Vpa { old, new: Some(vpa) };
            }
            Object::UnreadableVpa(meta, cause) => {
                let old = self.remove_vpa(&name);
                self.unreadable_vpas.insert(name, (meta, cause));
                return Change::Vpa { old, new: None };
            }
            Object::Workload(kind, workload) => {
                let key = Owner::new(kind, &name);
                self.remove_workload(&key);
                if let Some(owner) = workload.meta.parent() {
                    self.workloads_by_owner.add(owner, key.clone());
                }
                self.workloads.insert(key, Box::new(workload));
                Kind::Workload(kind)
            }
            Object::Scaler(kind, scaler) => {
                self.remove_scaler(kind, &name);
                self.scaler_targets.insert((kind, name.clone()), scaler.target.clone());
                self.scalers_by_target.add(&scaler.target.clone(), (kind, scaler));
                kind
            }
            Object::Namespace(namespace) => {
                self.namespace = Some(namespace);
                Kind::Namespace
            }
            Object::LimitRange(range) => {
                self.limit_ranges.insert(name.clone(), range);
                Kind::LimitRange
            }
            Object::Quota(quota) => {
                self.quotas.insert(name.clone(), quota);
                Kind::Quota
            }
            Object::Pdb(pdb) => {
                self.pdbs.insert(name.clone(), pdb);
                Kind::Pdb
            }
            Object::Node(_) | Object::DetailedNode(..) => Kind::Node,
            Object::Storage(_, object) => Kind::Storage(object.kind()),
        };
        Change::Other { kind, namespace, name }
    }

    pub(crate) fn remove(&mut self, kind: Kind, namespace: &str, name: &str) -> Option<Change> {
        let removed = match kind {
            Kind::Pod => return self.remove_pod(name).map(|old| Change::Pod { old: Some(old), new: None }),
            Kind::Vpa => return Some(Change::Vpa { old: self.remove_vpa(name), new: None }),
            Kind::Workload(kind) => self.remove_workload(&Owner::new(kind, name)),
            Kind::Node | Kind::Storage(_) => false,
            Kind::Namespace => self.namespace.take().is_some(),
            Kind::LimitRange => self.limit_ranges.remove(name).is_some(),
            Kind::Quota => self.quotas.remove(name).is_some(),
            Kind::Pdb => self.pdbs.remove(name).is_some(),
            Kind::Hpa | Kind::ScaledObject => self.remove_scaler(kind, name),
        };
        removed.then(|| Change::Other { kind, namespace: namespace.into(), name: name.into() })
    }

    pub(crate) fn set_scale(&mut self, target: &Owner, scale: Result<Workload, String>) -> bool {
        let essence = |scale: &Result<Workload, String>| scale.clone().map(|scale| (scale.replicas, scale.selector));
        if self.vpas_by_target.get(target).is_empty() {
            return false;
        }
        let new = essence(&scale);
        self.scales.insert(target.clone(), scale).is_none_or(|old| essence(&old) != new)
    }

    /// A pod of the same owner, with which it can share memory.
    pub(crate) fn sibling_of(&self, pod: &Pod) -> Option<&Arc<Pod>> {
        self.pods_by_owner.get(pod.meta.parent()?).next()
    }

    pub(crate) fn apply_pod(&mut self, name: Box<str>, mut pod: Pod) -> Change {
        if let Some(sibling) = self.sibling_of(&pod) {
            pod.share_with(sibling);
            if pod.meta.custom_owner == sibling.meta.custom_owner {
                pod.meta.custom_owner.clone_from(&sibling.meta.custom_owner);
            }
        }
        let old = self.remove_pod(&name);
        let equal = self.pods_by_owner.distinct(parent_or_none(&pod)).take(FOOTPRINTS_COMPARED).find(|it| ***it == pod);
        let pod = equal.cloned().unwrap_or_else(|| Arc::new(pod));
        self.pods_by_owner.add(parent_or_none(&pod).clone(), pod.clone());
        self.pods.insert(name, pod.clone());
        Change::Pod { old, new: Some(pod) }
    }

    fn remove_pod(&mut self, name: &str) -> Option<Arc<Pod>> {
        let pod = self.pods.remove(name)?;
        self.pods_by_owner.remove(parent_or_none(&pod), &pod);
        Some(pod)
    }

    fn remove_vpa(&mut self, name: &str) -> Option<Arc<Vpa>> {
        self.unreadable_vpas.remove(name);
        let vpa = self.vpas.remove(name)?;
        self.pod_targets -= usize::from(vpa.spec.target_ref.kind == "Pod");
        let target = Owner::from(&vpa.spec.target_ref);
        self.vpas_by_target.remove(&target, |other| Arc::ptr_eq(other, &vpa));
        if self.vpas_by_target.get(&target).is_empty() {
            self.scales.remove(&target);
        }
        Some(vpa)
    }

    fn remove_workload(&mut self, key: &Owner) -> bool {
        let Some(workload) = self.workloads.remove(key) else { return false };
        if let Some(owner) = workload.meta.parent() {
            self.workloads_by_owner.remove(owner, |other| other == key);
        }
        true
    }

    fn remove_scaler(&mut self, kind: Kind, name: &str) -> bool {
        let Some(target) = self.scaler_targets.remove(&(kind, name.into())) else { return false };
        self.scalers_by_target.remove(&target, |(other, scaler)| *other == kind && *scaler.meta.name == *name);
        true
    }
}

fn parent_or_none(pod: &Pod) -> &Owner {
    static NONE: LazyLock<Owner> = LazyLock::new(Owner::default);
    pod.meta.parent().unwrap_or(&NONE)
}
