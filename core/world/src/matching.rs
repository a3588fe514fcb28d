//! Which pods belong to a target, and which VPA a pod belongs to.
//!
//! Ownership decides, not labels: a target may be anywhere in a pod's chain of controllers, and two workloads with the
//! same labels never share pods. A selector counts only for custom kinds, whose insides podfit cannot see.

use std::sync::Arc;

use podfit_api::Selector;
use podfit_api::slim::{Meta, Owner, Pod, api_group, is_workload_kind};
use podfit_api::vpa::{UpdateMode, Vpa};

use crate::namespace::NamespaceIndex;

/// Longer chains of owners are cycles.
const LONGEST_CHAIN: usize = 8;

/// Whether a VPA never changes a pod: its mode is Off and it has no start-up boost.
pub fn only_recommends(vpa: &Vpa) -> bool {
    vpa.mode() == UpdateMode::Off && !vpa.has_boost()
}

impl NamespaceIndex {
    /// The pod's owner, that one's owner, and so on. See [`podfit_api::slim::Meta::parent`].
    pub fn owners<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Owner> {
        std::iter::successors(pod.meta.parent(), |child| self.parent(child)).take(LONGEST_CHAIN)
    }

    /// All the target's pods, finished and terminating ones included, in no particular order.
    pub fn pods_of(&self, target: &Owner) -> Vec<&Arc<Pod>> {
        if *target == Owner::default() {
            return Vec::new();
        }
        if &*target.kind == "Pod" {
            return self.pod(&target.name).into_iter().collect();
        }
        let mut pods = Vec::new();
        self.descend(target, LONGEST_CHAIN, &mut pods);
        if self.custom_selector(target).is_some() {
            let mut opaque: Vec<_> = self.pods_by_owner.keys().chain(self.workloads_by_owner.keys()).collect();
            opaque.retain(|owner| may_stand_between(owner, target));
            opaque.sort();
            opaque.dedup();
            for owner in opaque {
                self.descend(owner, LONGEST_CHAIN, &mut pods);
            }
            pods.retain(|pod| self.belongs(pod, target));
        }
        // The key of a custom kind has no API group, but the VPAs that target it do.
        let vpas = self.vpas_by_target.get(target);
        if !target.is_built_in() && !vpas.is_empty() {
            pods.retain(|pod| vpas.iter().any(|vpa| !self.has_namesake_owner(pod, vpa)));
        }
        pods
    }

    /// Every VPA whose target the pod belongs to, the one that wins first.
    ///
    /// The oldest wins, then the first by name. One that is Off and has no boost only watches, so it comes after those
    /// that act. One whose custom target cannot be read is left out.
    pub fn vpas_for(&self, pod: &Pod) -> Vec<&Arc<Vpa>> {
        let by_owner = self.owners(pod).filter(|owner| self.custom_selector(owner).is_none());
        let by_selector =
            self.scales.keys().filter(|target| self.custom_selector(target).is_some() && self.belongs(pod, target));
        let mut vpas: Vec<_> = by_owner.chain(by_selector).flat_map(|target| self.vpas_by_target.get(target)).collect();
        if self.pod_targets > 0 {
            vpas.extend(self.vpas_by_target.get(&Owner::new("Pod", &pod.meta.name)));
        }
        // A built-in owner that is missing has only not been seen yet: its first pod can be admitted before a watch
        // brings it.
        vpas.retain(|vpa| {
            vpa.spec.target_ref.is_built_in()
                || (self.target_fault(vpa).is_none() && !self.has_namesake_owner(pod, vpa))
        });
        vpas.sort_by_key(|&vpa| {
            (only_recommends(vpa), vpa.metadata.creation_timestamp.as_ref().map(|time| time.0), vpa.name())
        });
        vpas
    }

    /// The one VPA that may change this pod.
    pub fn vpa_for(&self, pod: &Pod) -> Option<&Arc<Vpa>> {
        self.vpas_for(pod).first().copied()
    }

    /// [`Self::vpa_for`] for one pod after another. It is quick for a pod of the same template as the one before.
    pub fn winner_finder<'a>(&'a self) -> impl FnMut(&'a Pod) -> Option<&'a Arc<Vpa>> {
        let mut last: Option<(&Meta, Option<&Arc<Vpa>>)> = None;
        move |pod| {
            let Meta { owner, custom_owner, labels, .. } = &pod.meta;
            let is_alike =
                |other: &Meta| other.owner == *owner && other.custom_owner == *custom_owner && other.labels == *labels;
            last.take_if(|(other, _)| self.pod_targets > 0 || !is_alike(other));
            last.get_or_insert_with(|| (&pod.meta, self.vpa_for(pod))).1
        }
    }

    /// The pods of the VPA's target that no other VPA wins, finished and terminating ones included. A VPA that has a
    /// [fault in its target](Self::target_fault) has none.
    pub fn pods_won_by(&self, vpa: &Vpa) -> Vec<&Arc<Pod>> {
        if self.target_fault(vpa).is_some() {
            return Vec::new();
        }
        let mut pods = self.pods_of(&Owner::from(&vpa.spec.target_ref));
        let mut winner_of = self.winner_finder();
        pods.retain(|&pod| winner_of(pod).is_some_and(|winner| winner.name() == vpa.name()));
        pods
    }

    /// Why the VPA's target cannot be read, if it cannot. Such a VPA changes no pod.
    pub fn target_fault(&self, vpa: &Vpa) -> Option<String> {
        let target = Owner::from(&vpa.spec.target_ref);
        if !vpa.spec.target_ref.is_built_in() {
            return self.scale(&target)?.as_ref().err().cloned();
        }
        let missing = is_workload_kind(&target.kind) && !self.workloads.contains_key(&target);
        missing
            .then(|| format!("{target} does not exist in namespace {}; create it or correct spec.targetRef", vpa.ns()))
    }

    fn parent(&self, child: &Owner) -> Option<&Owner> {
        if let Some(workload) = self.workloads.get(child) {
            return workload.meta.parent();
        }
        // The first pod of a rollout or of a scheduled run can arrive before the watch brings its controller, whose name
        // is its parent's and a suffix.
        let (parent, _) = child.name.rsplit_once('-')?;
        match &*child.kind {
            "ReplicaSet" => self.workloads.get_key_value(&Owner::new("Deployment", parent)).map(|(key, _)| key),
            "Job" => self.workloads.get_key_value(&Owner::new("CronJob", parent)).map(|(key, _)| key),
            _ => None,
        }
    }

    fn descend<'a>(&'a self, owner: &Owner, depth: usize, pods: &mut Vec<&'a Arc<Pod>>) {
        pods.extend(self.pods_by_owner.get(owner));
        if depth > 1 {
            for child in self.workloads_by_owner.get(owner) {
                self.descend(child, depth - 1, pods);
            }
        }
    }

    /// Whether an owner of the pod has the kind and name of the VPA's target, but another API group.
    fn has_namesake_owner(&self, pod: &Pod, vpa: &Vpa) -> bool {
        let target = &vpa.spec.target_ref;
        let Some(group) = target.api_version.as_deref().map(api_group) else { return false };
        let workloads = self.owners(pod).filter_map(|owner| self.workloads.get(owner)).map(|workload| &workload.meta);
        let mut custom_owners = workloads.chain([&pod.meta]).filter_map(|meta| meta.custom_owner.as_deref());
        custom_owners.any(|custom| {
            custom.owner.plain_kind() == target.kind && *custom.owner.name == *target.name && *custom.group != *group
        })
    }

    fn custom_selector(&self, target: &Owner) -> Option<&Selector> {
        self.scales.get(target)?.as_ref().ok()?.selector.as_ref()
    }

    /// For a custom target that has a selector. An operator may own pods of several roles, and the selector says which
    /// it scales. But ReplicaSets right under it are revisions of one template, all its own wherever a blue/green rollout
    /// has put the selector. A pod without any owner belongs to the target if the selector picks it.
    fn belongs(&self, pod: &Pod, target: &Owner) -> bool {
        let selected = self.custom_selector(target).is_some_and(|selector| selector.matches(&pod.meta.labels));
        let chain: Vec<_> = self.owners(pod).collect();
        match chain[..] {
            [revision, owner] if owner == target && &*revision.kind == "ReplicaSet" => true,
            [.., top] => selected && (top == target || may_stand_between(top, target)),
            [] => selected,
        }
    }
}

/// Whether `owner` is of a custom kind, which `target` may own without podfit seeing it. That also holds for the empty
/// owner of pods that have none.
fn may_stand_between(owner: &Owner, target: &Owner) -> bool {
    !is_workload_kind(&owner.kind) && &*owner.kind != "Node" && owner.plain_kind() != target.plain_kind()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Kind, Object, World};

    fn key(text: &str) -> Owner {
        let (kind, name) = text.split_once('/').unwrap();
        Owner::new(kind, name)
    }

    /// Adds `Kind/name`, controlled by `owner` unless that is empty.
    fn add(world: &mut World, object: &str, owner: &str, mut json: Value) {
        let object = key(object);
        json["metadata"]["name"] = json!(object.name);
        json["metadata"]["namespace"] = json!("ns");
        if let Some((kind, name)) = owner.split_once('/') {
            json["metadata"]["ownerReferences"] = json!([{ "kind": kind, "name": name, "controller": true }]);
        }
        world.apply(Object::parse(Kind::named(&object.kind).unwrap(), &json.to_string()).unwrap());
    }

    fn add_vpa(world: &mut World, name: &str, target: &str, mode: &str, year: u32) {
        let Owner { kind, name: target } = key(target);
        let json = json!({
            "metadata": { "creationTimestamp": format!("{year}-01-01T00:00:00Z") },
            "spec": { "targetRef": { "kind": kind, "name": target }, "updatePolicy": { "updateMode": mode } },
        });
        add(world, &format!("VerticalPodAutoscaler/{name}"), "", json);
    }

    fn set_selector(world: &mut World, target: &str, selector: &str) {
        let scale = serde_json::from_value(json!({ "status": { "selector": selector } })).unwrap();
        assert!(world.set_scale("ns", &key(target), Ok(scale)));
    }

    fn winner<'a>(world: &'a World, pod: &str) -> Option<&'a str> {
        let space = world.space("ns");
        space.vpa_for(space.pod(pod).unwrap()).map(|vpa| vpa.name())
    }

    fn pods(world: &World, target: &str) -> Vec<String> {
        let mut names: Vec<_> =
            world.space("ns").pods_of(&key(target)).iter().map(|pod| pod.meta.name.to_string()).collect();
        names.sort();
        names
    }

    fn labelled(role: &str) -> Value {
        json!({ "metadata": { "labels": { "role": role } } })
    }

    #[test]
    fn the_target_may_be_anywhere_in_the_chain_and_the_oldest_vpa_that_acts_wins() {
        let mut world = World::default();
        add(&mut world, "StatefulSet/db", "Database/db", json!({}));
        add(&mut world, "Pod/db-0", "StatefulSet/db", json!({}));
        add_vpa(&mut world, "watcher", "StatefulSet/db", "Off", 2020);
        assert_eq!(winner(&world, "db-0"), Some("watcher"));
        add_vpa(&mut world, "young", "Database/db", "Recreate", 2022);
        assert_eq!(winner(&world, "db-0"), Some("young"));
        add_vpa(&mut world, "old", "StatefulSet/db", "Initial", 2021);
        assert_eq!(winner(&world, "db-0"), Some("old"));
        assert_eq!(pods(&world, "Database/db"), ["db-0"]);
    }

    #[test]
    fn a_pod_that_arrives_before_its_replica_set_finds_its_deployment() {
        let mut world = World::default();
        add(&mut world, "Deployment/web", "", json!({}));
        add_vpa(&mut world, "web", "Deployment/web", "Recreate", 2020);
        add(&mut world, "Pod/a", "ReplicaSet/web-5d8f", json!({}));
        assert_eq!(winner(&world, "a"), Some("web"));
        add(&mut world, "ReplicaSet/web-5d8f", "", json!({}));
        assert_eq!(winner(&world, "a"), None);
    }

    #[test]
    fn preview_pods_of_a_blue_green_rollout_belong_to_it() {
        let mut world = World::default();
        add_vpa(&mut world, "web", "Rollout/web", "Recreate", 2020);
        set_selector(&mut world, "Rollout/web", "role=blue");
        for colour in ["blue", "green"] {
            add(&mut world, &format!("ReplicaSet/{colour}"), "Rollout/web", json!({}));
            add(&mut world, &format!("Pod/{colour}"), &format!("ReplicaSet/{colour}"), labelled(colour));
            assert_eq!(winner(&world, colour), Some("web"));
        }
        assert_eq!(pods(&world, "Rollout/web"), ["blue", "green"]);
    }

    #[test]
    fn an_operators_selector_picks_its_pods_through_kinds_that_cannot_be_seen() {
        let mut world = World::default();
        add_vpa(&mut world, "pool", "Pool/a", "Recreate", 2020);
        set_selector(&mut world, "Pool/a", "role=data");
        add(&mut world, "Pod/hidden", "PodSet/a", labelled("data"));
        add(&mut world, "Pod/other-role", "Pool/a", labelled("proxy"));
        add(&mut world, "Pod/other-pool", "Pool/b", labelled("data"));
        add(&mut world, "Pod/stranger", "StatefulSet/x", labelled("data"));
        assert_eq!(pods(&world, "Pool/a"), ["hidden"]);
        assert_eq!(
            ["hidden", "other-role", "other-pool", "stranger"].map(|pod| winner(&world, pod)),
            [Some("pool"), None, None, None]
        );
    }

    /// Adds a pod with one owner reference, given as `group/version/Kind/name`.
    fn add_owned_pod(world: &mut World, name: &str, owner: &str, controller: bool) {
        let [owner, kind, api_version] = owner.rsplitn(3, '/').collect::<Vec<_>>()[..] else { panic!("{owner}") };
        let reference = json!({ "apiVersion": api_version, "kind": kind, "name": owner, "controller": controller });
        let metadata = json!({ "labels": { "role": "data" }, "ownerReferences": [reference] });
        add(world, &format!("Pod/{name}"), "", json!({ "metadata": metadata }));
    }

    fn add_vpa_in_group(world: &mut World, name: &str, api_version: &str, kind: &str) {
        let spec = json!({ "targetRef": { "apiVersion": api_version, "kind": kind, "name": "a" } });
        add(world, &format!("VerticalPodAutoscaler/{name}"), "", json!({ "spec": spec }));
    }

    fn won(world: &World, vpa: &str) -> Vec<String> {
        let space = world.space("ns");
        let mut names: Vec<_> =
            space.pods_won_by(space.vpa(vpa).unwrap()).iter().map(|pod| pod.meta.name.to_string()).collect();
        names.sort();
        names
    }

    #[test]
    fn a_vpa_that_reports_no_target_has_no_pods_and_keeps_none_from_another() {
        let mut world = World::default();
        add(&mut world, "StatefulSet/db", "Database/db", json!({}));
        add(&mut world, "Pod/db-0", "StatefulSet/db", json!({}));
        add_vpa(&mut world, "old", "Database/db", "Recreate", 2020);
        world.set_scale("ns", &key("Database/db"), Err("it has no /scale".into()));
        assert_eq!((winner(&world, "db-0"), won(&world, "old").len()), (None, 0));
        add_vpa(&mut world, "young", "StatefulSet/db", "Recreate", 2021);
        assert_eq!(won(&world, "young"), ["db-0"]);
        world.remove(Kind::Workload("StatefulSet"), "ns", "db");
        assert!(won(&world, "young").is_empty());
    }

    #[test]
    fn owners_match_by_api_group() {
        let mut world = World::default();
        add(&mut world, "DaemonSet/a", "", json!({}));
        add_owned_pod(&mut world, "built-in", "apps/v1/DaemonSet/a", true);
        add_owned_pod(&mut world, "advanced", "apps.kruise.io/v1alpha1/DaemonSet/a", true);
        add_vpa_in_group(&mut world, "built-in", "apps/v1", "DaemonSet");
        assert_eq!((won(&world, "built-in"), winner(&world, "advanced")), (vec!["built-in".to_owned()], None));
        add_vpa_in_group(&mut world, "advanced", "apps.kruise.io/v1beta1", "DaemonSet");
        assert_eq!(won(&world, "advanced"), ["advanced"]);
        assert!(crate::is_node_bound(world.space("ns").pod("advanced").unwrap()));

        add_owned_pod(&mut world, "ours", "one.example/v2/Cluster/a", true);
        add_owned_pod(&mut world, "theirs", "two.example/v1/Cluster/a", true);
        add_vpa_in_group(&mut world, "cluster", "one.example/v1", "Cluster");
        assert_eq!((pods(&world, "Cluster/a"), winner(&world, "theirs")), (vec!["ours".to_owned()], None));
    }

    #[test]
    fn pods_that_the_scale_selects_need_no_controller() {
        let mut world = World::default();
        add_vpa_in_group(&mut world, "pool", "one.example/v1", "Pool");
        set_selector(&mut world, "Pool/a", "role=data");
        add_owned_pod(&mut world, "loose", "one.example/v1/Pool/a", false);
        add_owned_pod(&mut world, "other-pool", "one.example/v1/Pool/b", false);
        add(&mut world, "Pod/bare", "", labelled("data"));
        add(&mut world, "Pod/unselected", "", labelled("proxy"));
        assert_eq!(won(&world, "pool"), ["bare", "loose"]);
        assert_eq!(world.space("ns").pod("loose").unwrap().meta.owner, None);
    }

    #[test]
    fn removing_every_object_leaves_nothing_behind() {
        let mut world = World::default();
        let on_node =
            json!({ "spec": { "nodeName": "n", "containers": [{ "resources": { "requests": { "cpu": 1 } } }] } });
        add(&mut world, "DaemonSet/agent", "", json!({}));
        add(&mut world, "Pod/a", "DaemonSet/agent", on_node.clone());
        add(&mut world, "Pod/a", "DaemonSet/agent", on_node);
        add(&mut world, "VerticalPodAutoscaler/bad", "", json!({ "spec": 7 }));
        assert_eq!(world.load("n").resident.cpu.milli(), 1000);
        assert_eq!(world.space("ns").unreadable_vpas().count(), 1);
        for (kind, name) in [(Kind::Pod, "a"), (Kind::Workload("DaemonSet"), "agent"), (Kind::Vpa, "bad")] {
            assert!(world.remove(kind, "ns", name).is_some());
        }
        assert_eq!((world.spaces().count(), world.load("n")), (0, crate::Load::default()));
        assert!(world.loads.is_empty());
    }
}
