//! Claims, volumes, and what limits their use. This index stays empty unless a program reads those kinds.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use podfit_api::slim::{CsiDriver, CsiNode, Meta, PersistentVolume, StorageClass, VolumeAttachment, VolumeClaim};

use crate::object::{StorageKind, StorageObject};

type ByName<T> = HashMap<Box<str>, T>;

#[derive(Debug, Default)]
pub struct StorageIndex {
    /// By namespace, then by name.
    claims: ByName<ByName<VolumeClaim>>,
    volumes: ByName<PersistentVolume>,
    /// The names of the volumes that are not bound, by storage class.
    unbound_volumes: NameSets,
    classes: BTreeMap<Box<str>, StorageClass>,
    drivers: ByName<CsiDriver>,
    nodes: ByName<CsiNode>,
    attachments: ByName<VolumeAttachment>,
    attachments_by_node: NameSets,
}

impl StorageIndex {
    pub fn claim(&self, namespace: &str, name: &str) -> Option<&VolumeClaim> {
        self.claims.get(namespace)?.get(name)
    }

    pub fn volume(&self, name: &str) -> Option<&PersistentVolume> {
        self.volumes.get(name)
    }

    /// Whether a volume of this class exists that no claim is bound to yet.
    pub fn has_unbound_volume(&self, class: &str) -> bool {
        self.unbound_volumes.0.contains_key(class)
    }

    pub fn class(&self, name: &str) -> Option<&StorageClass> {
        self.classes.get(name)
    }

    /// The class of a new claim that names none: the newest default, and among equals the first by name.
    pub fn default_class(&self) -> Option<&str> {
        let defaults = self.classes.iter().rev().filter(|(_, class)| class.is_default);
        defaults.max_by_key(|(_, class)| class.created).map(|(name, _)| &**name)
    }

    pub fn driver(&self, name: &str) -> Option<&CsiDriver> {
        self.drivers.get(name)
    }

    pub fn csi_node(&self, name: &str) -> Option<&CsiNode> {
        self.nodes.get(name)
    }

    pub fn attachments_on(&self, node: &str) -> impl Iterator<Item = &VolumeAttachment> + use<'_> {
        self.attachments_by_node.0.get(node).into_iter().flatten().filter_map(|name| self.attachments.get(name))
    }

    pub(crate) fn apply(&mut self, meta: &Meta, object: StorageObject) {
        self.remove(object.kind(), &meta.namespace, &meta.name);
        let name = meta.name.clone();
        match object {
            StorageObject::Claim(claim) => {
                self.claims.entry((*meta.namespace).into()).or_default().insert(name, claim);
            }
            StorageObject::Volume(volume) => {
                if !volume.is_bound {
                    self.unbound_volumes.add(&volume.class, &name);
                }
                self.volumes.insert(name, volume);
            }
            StorageObject::Class(class) => {
                self.classes.insert(name, class);
            }
            StorageObject::CsiDriver(driver) => {
                self.drivers.insert(name, driver);
            }
            StorageObject::CsiNode(node) => {
                self.nodes.insert(name, node);
            }
            StorageObject::Attachment(attachment) => {
                self.attachments_by_node.add(&attachment.node, &name);
                self.attachments.insert(name, attachment);
            }
        }
    }

    /// Returns whether the object was there.
    pub(crate) fn remove(&mut self, kind: StorageKind, namespace: &str, name: &str) -> bool {
        match kind {
            StorageKind::Claim => {
                let Some(claims) = self.claims.get_mut(namespace) else { return false };
                let removed = claims.remove(name).is_some();
                if claims.is_empty() {
                    self.claims.remove(namespace);
                }
                removed
            }
            StorageKind::Volume => {
                let Some(volume) = self.volumes.remove(name) else { return false };
                self.unbound_volumes.remove(&volume.class, name);
                true
            }
            StorageKind::Class => self.classes.remove(name).is_some(),
            StorageKind::CsiDriver => self.drivers.remove(name).is_some(),
            StorageKind::CsiNode => self.nodes.remove(name).is_some(),
            StorageKind::Attachment => {
                let Some(attachment) = self.attachments.remove(name) else { return false };
                self.attachments_by_node.remove(&attachment.node, name);
                true
            }
        }
    }

    pub(crate) fn keys(&self, kind: StorageKind) -> Box<dyn Iterator<Item = (&str, &str)> + '_> {
        let names: Box<dyn Iterator<Item = &Box<str>>> = match kind {
            StorageKind::Claim => {
                let namespaces = self.claims.iter();
                return Box::new(namespaces.flat_map(|(ns, claims)| claims.keys().map(move |name| (&**ns, &**name))));
            }
            StorageKind::Volume => Box::new(self.volumes.keys()),
            StorageKind::Class => Box::new(self.classes.keys()),
            StorageKind::CsiDriver => Box::new(self.drivers.keys()),
            StorageKind::CsiNode => Box::new(self.nodes.keys()),
            StorageKind::Attachment => Box::new(self.attachments.keys()),
        };
        Box::new(names.map(|name| ("", &**name)))
    }
}

/// Sets of names by a key. No set is empty.
#[derive(Debug, Default)]
struct NameSets(ByName<BTreeSet<Box<str>>>);

impl NameSets {
    fn add(&mut self, key: &str, name: &str) {
        self.0.entry(key.into()).or_default().insert(name.into());
    }

    fn remove(&mut self, key: &str, name: &str) {
        let Some(names) = self.0.get_mut(key) else { return };
        names.remove(name);
        if names.is_empty() {
            self.0.remove(key);
        }
    }
}
