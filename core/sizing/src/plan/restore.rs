//! Giving running pods their template's resources again.

use podfit_api::slim::{Pod, Role};
use podfit_api::{Resource, Resources};

use super::change::Due;
use super::marks::{boost_unmarks, specs};
use super::planner::{Case, Planner};
use super::step::{Cause, Step, changes};
use crate::size::{InPlace, Purpose, Size};

impl<'a> Planner<'a> {
    /// The size of a pod that nothing sizes.
    pub(super) fn template_size(&self, pod: &Pod) -> Size {
        let resources: Vec<_> = pod.containers.iter().map(|container| self.sizer.template(pod, container)).collect();
        let long_running = pod.containers.iter().enumerate().filter(|(_, container)| container.role != Role::Init);
        let sized = long_running.flat_map(|(index, _)| Resource::ALL.map(|resource| (index, resource))).collect();
        let refusal = Resource::ALL.into_iter().find_map(|r| self.sizer.refusal(pod, Purpose::Replace, &resources, r));
        Size { resources, sized, refusal, ..Size::default() }
    }

    /// In place in every mode, and by eviction where that is the only way and the mode allows it.
    pub(super) fn restore(&mut self, case: &Case<'a>) -> Step {
        let (pod, template) = (case.pod, &case.replacement.resources);
        if *template == specs(pod) && !pod.is_resizing() {
            return Step::Settled;
        }
        let due = Due { cause: Cause::Restore, why: "pods are being restored".into(), grows: false, distance: 0.0 };
        let case =
            &Case { eviction_due: Some(due.clone()), in_place: None, replacement: case.replacement.clone(), ..*case };

        let mut resources = specs(pod);
        let mut protection = None;
        let mut obstacle = pod.node.is_none().then(|| "it is not on a node yet".to_owned());
        for &(index, resource) in &case.replacement.sized {
            if let Err(hold) = self.check_protection(case, index, resource, due.cause) {
                protection.get_or_insert(hold);
            } else if removes(&resources[index], &template[index], resource) {
                obstacle.get_or_insert_with(|| format!("a resize cannot remove a {resource} request or limit"));
            } else {
                resources[index].take(resource, &template[index]);
            }
        }
        if resources == specs(pod) && pod.is_resizing() {
            return self.await_kubelet(case);
        }
        let purpose = Purpose::Resize(InPlace { usage: &|_| None, moves: &|_, _| true, keep_memory_limits: false });
        let refusal = Resource::ALL.into_iter().find_map(|r| self.sizer.refusal(pod, purpose, &resources, r));
        let size = Size { resources, refusal, ..Size::default() };
        let in_place_obstacle = self.obstacle(pod, &size);
        let can_resize = size.resources != specs(pod) && in_place_obstacle.is_none() && pod.node.is_some();

        let hold = match (protection, obstacle.or(in_place_obstacle)) {
            (Some(hold), _) => Some(hold.of(&changes(pod, template))),
            (None, Some(obstacle)) => match self.fall_back(case, &obstacle) {
                Ok(eviction) => return eviction,
                Err(hold) => Some(hold),
            },
            (None, None) => None,
        };
        if let Some(hold) = hold.filter(|hold| !can_resize || hold.reason.is_transient()) {
            return Step::Hold(hold);
        }
        let mut step = self.resize(pod, &size, &due);
        if let Step::Resize { after, .. } = &mut step {
            after.extend(boost_unmarks(pod.long_running().filter(|container| container.before_boost.is_some())));
        }
        step
    }
}

fn removes(spec: &Resources, template: &Resources, resource: Resource) -> bool {
    (spec.requests[resource].is_some() && template.requests[resource].is_none())
        || (spec.limits[resource].is_some() && template.limits[resource].is_none())
}
