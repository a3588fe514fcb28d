//! What a new pod would get if a VPA's recommendation were applied.

use kube::ResourceExt;
use podfit_api::Resource;
use podfit_api::slim::Pod;
use podfit_api::vpa::{Condition, UpdateMode, Vpa, condition};
use podfit_sizing::Sizer;
use podfit_sizing::size::{Note, Purpose, Size};

use crate::snapshot::Snapshot;

const OBSERVE_FOR: &str = "podfit.io/observe-for";

pub struct NewPod<'a> {
    pub pod: &'a Pod,
    pub size: Size,
}

impl<'a> NewPod<'a> {
    /// The replacement of the VPA's newest pod, if it has a pod.
    pub fn of(snapshot: &'a Snapshot, vpa: &Vpa) -> Option<Self> {
        let newest = snapshot.pods(vpa).into_iter().max_by_key(|pod| pod.meta.created)?;
        Some(Self::like(newest, snapshot, &applied(snapshot, vpa)))
    }

    /// `vpa` comes from [`applied`].
    pub fn like(pod: &'a Pod, snapshot: &Snapshot, vpa: &Vpa) -> Self {
        let settings = &snapshot.updaters.flags_for(vpa).sizing;
        Self { pod, size: Sizer::new(&snapshot.world, vpa, settings, snapshot.now).size(pod, Purpose::Replace) }
    }

    pub fn is_injected(&self, container: &str) -> bool {
        self.pod.container(container).is_some_and(|container| container.injected)
    }

    /// "587m, with a limit of 1174m".
    pub fn amounts(&self, container: &str, resource: Resource) -> Option<String> {
        let resources = &self.size.resources[self.index(container)?];
        let limit = resources.limit(resource).map(|limit| format!(", with a limit of {}", resource.readable(limit)));
        let request = resources.requests[resource].map_or("no request".into(), |amount| resource.readable(amount));
        Some(request + &limit.unwrap_or_default())
    }

    /// The rules that moved a figure away from the target.
    pub fn notes(&self, container: &str, resource: Resource) -> impl Iterator<Item = &Note> {
        let index = self.index(container);
        self.size.notes.iter().filter(move |note| Some(note.container) == index && note.resource == resource)
    }

    fn index(&self, container: &str) -> Option<usize> {
        self.pod.containers.iter().position(|other| *other.name == *container)
    }
}

/// The VPA as it would be if new pods got its recommendation now, whatever its mode.
///
/// The rules for thin history apply until an observation period has really passed, and also beside upstream's recommender.
pub fn applied(snapshot: &Snapshot, vpa: &Vpa) -> Vpa {
    let settings = &snapshot.updaters.flags_for(vpa).sizing;
    let mut applied = vpa.clone();
    applied.spec.update_policy.get_or_insert_default().update_mode = Some(UpdateMode::Initial);
    if Sizer::new(&snapshot.world, vpa, settings, snapshot.now).observing_until().is_some() {
        applied.annotations_mut().remove(OBSERVE_FOR);
    }
    if snapshot.histories.is_thin(vpa) && vpa.holds(condition::LOW_CONFIDENCE).is_none() {
        let conditions = &mut applied.status.get_or_insert_default().conditions;
        conditions.push(Condition::new(condition::LOW_CONFIDENCE, true, "", ""));
    }
    applied
}

/// As [`applied`], but with the rules for thin history even after an observation period. Nothing watches a size that a user
/// commits by hand, or takes it back.
pub fn applied_by_hand(snapshot: &Snapshot, vpa: &Vpa) -> Vpa {
    let mut applied = applied(snapshot, vpa);
    applied.annotations_mut().remove(OBSERVE_FOR);
    applied
}
