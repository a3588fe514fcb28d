//! The size that a pod will have when it is next created, by the webhook's own rules.

use std::cell::RefCell;
use std::collections::HashMap;

use jiff::Timestamp;
use podfit_api::Resources;
use podfit_api::slim::Pod;
use podfit_scheduling::Request;
use podfit_sizing::size::Purpose;
use podfit_sizing::{Settings, Sizer};
use podfit_world::World;

pub(crate) struct Sizes<'a> {
    world: &'a World,
    settings: &'a Settings,
    now: Timestamp,
    /// By the VPA's namespace and name. Making one reads the whole workload.
    sizers: RefCell<HashMap<(&'a str, &'a str), Sizer<'a>>>,
}

impl<'a> Sizes<'a> {
    pub fn new(world: &'a World, settings: &'a Settings, now: Timestamp) -> Self {
        Self { world, settings, now, sizers: RefCell::default() }
    }

    /// The pod that will replace this one, with its start-up boost if it gets one.
    pub fn replacement(&self, pod: &Pod) -> Request {
        Request::replacing(self.world, pod, &self.resources(pod))
    }

    /// By place in [`Pod::containers`].
    pub fn resources(&self, pod: &Pod) -> Vec<Resources> {
        let namespace = self.world.space(&pod.meta.namespace);
        let Some(vpa) = namespace.vpa_for(pod) else { return self.without_vpa(pod) };
        let mut sizers = self.sizers.borrow_mut();
        let sizer = sizers
            .entry((vpa.ns(), vpa.name()))
            .or_insert_with(|| Sizer::new(self.world, vpa, self.settings, self.now));
        let plain = sizer.size(pod, Purpose::Replace).resources;
        if !vpa.has_boost() {
            return plain;
        }
        let mut new = pod.clone();
        for container in &mut new.containers {
            container.spec = *container.original();
        }
        let boosted = sizer.size(&new, Purpose::Admit).resources;
        plain.iter().zip(&boosted).map(|(plain, boosted)| plain.max_each(boosted)).collect()
    }

    /// A pod that was made smaller by hand comes back at its template's size.
    fn without_vpa(&self, pod: &Pod) -> Vec<Resources> {
        let workload = pod.meta.owner.as_ref().and_then(|owner| self.world.space(&pod.meta.namespace).workload(owner));
        let template = workload.map_or(&[][..], |workload| &workload.template);
        let sizes = pod.containers.iter().map(|container| {
            let stated = template.iter().find(|(name, _)| *name == container.name);
            stated.map_or(*container.original(), |(_, stated)| container.original().max_each(stated))
        });
        sizes.collect()
    }
}
