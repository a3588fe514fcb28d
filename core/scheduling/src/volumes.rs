//! The filters about volumes: where they are, whether another pod holds them, and how many a node can attach.

use std::collections::HashSet;

use podfit_api::slim::{ClaimState, Node, PersistentVolume, PodVolume, StorageClass, VolumeSource};
use podfit_world::{DetailedPod, StorageIndex};

use crate::answer::{Cause, Rule, Verdict};
use crate::overlay::{Overlay, is_same};

/// What a message calls the claim of an ephemeral volume that does not exist yet.
const NEW_CLAIM: &str = "(ephemeral)";

/// Where one of a pod's volumes can be used.
pub(crate) enum Location<'a> {
    Bound {
        claim: &'a str,
        volume: &'a PersistentVolume,
    },
    /// It is bound once the pod has a node.
    Unbound {
        claim: &'a str,
        class_name: &'a str,
        class: &'a StorageClass,
        selected_node: Option<&'a str>,
    },
    Nowhere {
        claim: &'a str,
    },
    Unknown(Cause),
}

impl<'a> Location<'a> {
    pub fn of_all(storage: &'a StorageIndex, pod: &'a DetailedPod) -> impl Iterator<Item = Self> {
        pod.details.volumes.iter().map(|volume| match volume {
            PodVolume::Claim(claim) | PodVolume::Ephemeral { claim: Some(claim), .. } => {
                Self::of_claim(storage, &pod.pod.meta.namespace, claim)
            }
            PodVolume::Ephemeral { claim: None, class } => {
                let class = class.as_deref().or_else(|| storage.default_class()).unwrap_or_default();
                Self::of_unbound(storage, NEW_CLAIM, class, None).unwrap_or(Self::Unknown(Cause::ImmediateVolume))
            }
            PodVolume::InlineDisk => Self::Unknown(Cause::InTreeDisk),
        })
    }

    fn of_claim(storage: &'a StorageIndex, namespace: &str, claim: &'a str) -> Self {
        let Some(found) = storage.claim(namespace, claim) else {
            return Self::Unknown(Cause::NotSeen("PersistentVolumeClaim", claim.into()));
        };
        match &found.state {
            ClaimState::Bound { volume: name } => match storage.volume(name) {
                Some(volume) => Self::Bound { claim, volume },
                None => Self::Unknown(Cause::NotSeen("PersistentVolume", name.clone())),
            },
            ClaimState::Unbound { selected_node } => {
                Self::of_unbound(storage, claim, &found.class, selected_node.as_deref())
                    .unwrap_or(Self::Nowhere { claim })
            }
            ClaimState::Binding | ClaimState::Lost | ClaimState::Deleting => Self::Nowhere { claim },
        }
    }

    /// `None` if the claim must be bound before its pod is scheduled.
    fn of_unbound(
        storage: &'a StorageIndex,
        claim: &'a str,
        class_name: &'a str,
        selected_node: Option<&'a str>,
    ) -> Option<Self> {
        match storage.class(class_name) {
            Some(class) => class.waits_for_pod.then_some(Self::Unbound { claim, class_name, class, selected_node }),
            None if class_name.is_empty() => None,
            None => Some(Self::Unknown(Cause::NotSeen("StorageClass", class_name.into()))),
        }
    }

    pub fn check(&self, storage: &StorageIndex, node: &Node) -> Verdict {
        match *self {
            Self::Bound { volume, .. } if volume.is_reachable_from(&node.meta.labels) => Ok(None),
            Self::Bound { claim, .. } => Err(Rule::VolumeLocation(claim.into())),
            Self::Unbound { claim, selected_node: Some(selected), .. } if *selected != *node.meta.name => {
                Err(Rule::VolumeLocation(claim.into()))
            }
            Self::Unbound { class, .. } if class.provisions_for(&node.meta.labels) => {
                let driver = class.provisioner.as_deref().unwrap_or_default();
                let reports_capacity = storage.driver(driver).is_some_and(|driver| driver.reports_capacity);
                Ok(reports_capacity.then(|| Cause::StorageCapacity(driver.into())))
            }
            Self::Unbound { claim, class_name, selected_node: None, .. } if storage.has_unbound_volume(class_name) => {
                Ok(Some(Cause::StaticVolume(claim.into())))
            }
            Self::Unbound { claim, .. } => Err(Rule::VolumeLocation(claim.into())),
            Self::Nowhere { claim } => Err(Rule::ClaimNotBound(claim.into())),
            Self::Unknown(ref cause) => Ok(Some(cause.clone())),
        }
    }
}

/// The volumes of some pods that count against one CSI driver's attach limit.
#[derive(Default)]
struct Attached<'a> {
    /// A volume's handle, or the namespace and name of a claim that has no volume yet.
    named: HashSet<(&'a str, &'a str)>,
    /// Ephemeral volumes that do not exist yet.
    unnamed: usize,
    /// Volumes that may or may not be this driver's.
    possible: usize,
    doubt: Option<Cause>,
}

impl<'a> Attached<'a> {
    fn of(storage: &'a StorageIndex, driver: &str, pods: impl IntoIterator<Item = &'a DetailedPod>) -> Self {
        let mut attached = Self::default();
        for pod in pods {
            for location in Location::of_all(storage, pod) {
                attached.add(driver, &pod.pod.meta.namespace, location);
            }
        }
        attached
    }

    fn add(&mut self, driver: &str, namespace: &'a str, location: Location<'a>) {
        match location {
            Location::Bound { volume, .. } => self.add_volume(driver, volume),
            Location::Unbound { claim, class, .. } => match class.provisioner.as_deref() {
                Some(provisioner) if provisioner == driver && claim == NEW_CLAIM => self.unnamed += 1,
                Some(provisioner) if provisioner == driver => {
                    self.named.insert((namespace, claim));
                }
                Some(provisioner) if provisioner.starts_with("kubernetes.io/") => self.add_possible(Cause::InTreeDisk),
                _ => {}
            },
            // A claim that is being deleted keeps its volume while a pod uses it.
            Location::Nowhere { claim } => self.add_possible(Cause::NotSeen("volume of claim", claim.into())),
            Location::Unknown(cause) => self.add_possible(cause),
        }
    }

    fn add_volume(&mut self, driver: &str, volume: &'a PersistentVolume) {
        match &volume.source {
            VolumeSource::Csi { driver: own, handle } if **own == *driver => {
                self.named.insert(("", handle));
            }
            VolumeSource::InTreeDisk => self.add_possible(Cause::InTreeDisk),
            VolumeSource::Csi { .. } | VolumeSource::Other => {}
        }
    }

    fn add_possible(&mut self, cause: Cause) {
        self.possible += 1;
        self.doubt = Some(cause);
    }
}

/// What these filters need to know about one request, worked out once for all nodes.
pub(crate) struct Volumes<'a> {
    overlay: &'a Overlay<'a>,
    pod: &'a DetailedPod,
    locations: Vec<Location<'a>>,
    /// Its `ReadWriteOncePod` claims.
    exclusive: Vec<&'a str>,
    /// One of those that another pod uses.
    in_use: Option<&'a str>,
}

impl<'a> Volumes<'a> {
    pub fn new(overlay: &'a Overlay<'a>, pod: &'a DetailedPod, leaving: Option<&DetailedPod>) -> Self {
        let storage = overlay.world.storage();
        let namespace = &pod.pod.meta.namespace;
        let claims = pod.details.volumes.iter().filter_map(PodVolume::claim);
        let exclusive: Vec<_> =
            claims.filter(|name| storage.claim(namespace, name).is_some_and(|claim| claim.single_pod)).collect();
        let in_use = exclusive.iter().copied().find(|claim| {
            let mut others =
                overlay.remaining(overlay.world.scheduling().pods_in(namespace)).chain(overlay.added_pods());
            others.any(|other| {
                uses(other, namespace, claim) && overlay.node_of(other).is_some() && !is_same(other, leaving)
            })
        });
        Self { overlay, pod, locations: Location::of_all(storage, pod).collect(), exclusive, in_use }
    }

    pub fn check(&self, node: &Node, leaving: Option<&DetailedPod>, rivals: &[&DetailedPod]) -> Verdict {
        if self.locations.is_empty() {
            return Ok(None);
        }
        let namespace = &self.pod.pod.meta.namespace;
        let wanted_by_rival = |claim: &&str| rivals.iter().any(|rival| uses(rival, namespace, claim));
        if let Some(claim) = self.in_use.or_else(|| self.exclusive.iter().copied().find(wanted_by_rival)) {
            return Err(Rule::ClaimInUse(claim.into()));
        }
        let mut doubt = None;
        for location in &self.locations {
            doubt = doubt.or(location.check(self.overlay.world.storage(), node)?);
        }
        for (driver, limit) in self.overlay.csi_node(&node.meta.name).iter().flat_map(|csi| &csi.attach_limits) {
            doubt = doubt.or(self.check_limit(&node.meta.name, driver, *limit, leaving, rivals)?);
            // A rival that shares a volume makes it look attached, but that rival may never come.
            if !rivals.is_empty() {
                doubt = doubt.or(self.check_limit(&node.meta.name, driver, *limit, leaving, &[])?);
            }
        }
        Ok(doubt)
    }

    fn check_limit(
        &self,
        node: &str,
        driver: &str,
        limit: usize,
        leaving: Option<&DetailedPod>,
        rivals: &[&DetailedPod],
    ) -> Verdict {
        let storage = self.overlay.world.storage();
        let own = Attached::of(storage, driver, [self.pod]);
        if own.named.len() + own.unnamed + own.possible == 0 {
            return Ok(None);
        }
        let staying = self.overlay.pods_on(node).map(|pod| &**pod).filter(|pod| !is_same(pod, leaving));
        let mut present = Attached::of(storage, driver, staying.chain(rivals.iter().copied()));
        let new = own.named.difference(&present.named).count() + own.unnamed;
        // A volume can stay attached after its pod is gone. Those of pods that leave in this view will be detached.
        let stored = self.overlay.world.scheduling().pods_on(node).map(|pod| &**pod);
        let used_by_pods = Attached::of(storage, driver, stored).named;
        for attachment in storage.attachments_on(node) {
            if let Some(volume) = attachment.volume.as_deref().and_then(|name| storage.volume(name))
                && matches!(&volume.source, VolumeSource::Csi { handle, .. } if !used_by_pods.contains(&("", &**handle)))
            {
                present.add_volume(driver, volume);
            }
        }
        let certain = present.named.len() + present.unnamed + new;
        if new > 0 && certain > limit {
            Err(Rule::AttachLimit(driver.into()))
        } else if new + own.possible > 0 && certain + present.possible + own.possible > limit {
            Ok(own.doubt.or(present.doubt))
        } else {
            Ok(None)
        }
    }
}

fn uses(pod: &DetailedPod, namespace: &str, claim: &str) -> bool {
    *pod.pod.meta.namespace == *namespace && pod.details.volumes.iter().any(|volume| volume.claim() == Some(claim))
}
