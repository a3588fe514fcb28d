//! Cluster API's objects, and the groups that they make.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use podfit_api::duration;
use podfit_cluster::watch::{Event, Raw};
use podfit_node_groups::{Group, GroupOptions, Instance, InstanceState};

use super::discovery::Discovery;
use super::object::{Kind, Object};

/// The value of podfit's own `delete-machine` annotations.
pub const MARK: &str = "podfit";

pub struct Inventory {
    /// Of the annotations.
    prefix: String,
    objects: BTreeMap<(Kind, String, String), Arc<Object>>,
}

impl Inventory {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into(), objects: BTreeMap::new() }
    }

    pub fn take_in(&mut self, kind: Kind, event: Event<'_>) {
        match event {
            Event::Apply(raw) => self.add(kind, raw),
            Event::Delete(raw) => drop(self.objects.remove(&(kind, raw.namespace().into(), raw.name().into()))),
            Event::Listed(listed) => self.objects.retain(|key, _| key.0 != kind || listed.contains(&key.1, &key.2)),
            Event::Interrupted => {}
        }
    }

    pub fn add(&mut self, kind: Kind, raw: &Raw) {
        match raw.parse() {
            Ok(object) => {
                drop(self.objects.insert((kind, raw.namespace().into(), raw.name().into()), Arc::new(object)))
            }
            Err(cause) => tracing::warn!("{} {}/{} cannot be read: {cause}", kind.name(), raw.namespace(), raw.name()),
        }
    }

    fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<&Arc<Object>> {
        self.objects.get(&(kind, namespace.into(), name.into()))
    }

    fn all<'a>(&'a self, kind: Kind, namespace: &'a str) -> impl Iterator<Item = &'a Object> {
        let from = self.objects.range((kind, namespace.to_owned(), String::new())..);
        from.take_while(move |(key, _)| key.0 == kind && key.1 == namespace).map(|(_, object)| &**object)
    }

    pub fn replicas(&self, kind: Kind, namespace: &str, name: &str) -> Option<u32> {
        self.get(kind, namespace, name)?.spec.replicas
    }

    /// One group, with its resource version.
    pub fn group(&self, kind: Kind, namespace: &str, name: &str) -> Option<(Group, String)> {
        let object = self.get(kind, namespace, name)?;
        Some((self.read(kind, object)?, object.metadata.resource_version.clone()))
    }

    /// The groups that any of the filters matches, or all if there is no filter. Their shapes are not filled in.
    pub fn groups(&self, filters: &[Discovery]) -> Vec<(Group, Arc<Object>)> {
        let scalable = self.objects.iter().filter(|((kind, ..), object)| match kind {
            Kind::MachineDeployment | Kind::MachinePool => true,
            Kind::MachineSet => object.owner(Kind::MachineDeployment).is_none(),
            Kind::Machine | Kind::Cluster => false,
        });
        let chosen = scalable.filter(|(_, object)| filters.is_empty() || filters.iter().any(|it| it.matches(object)));
        let mut groups: Vec<_> = chosen.filter_map(|(key, it)| Some((self.read(key.0, it)?, it.clone()))).collect();
        // To podfit, the Machines of another cluster would look as if their Nodes had never come.
        let clusters: BTreeSet<_> =
            groups.iter().map(|(_, it)| (it.metadata.namespace.clone(), it.cluster_name().to_owned())).collect();
        if clusters.len() > 1 {
            let fault = "groups of several clusters are found; name one with --node-group-auto-discovery=clusterapi:namespace=N,clusterName=C";
            groups.iter_mut().for_each(|(group, _)| *group = Group::broken(group.id.clone(), fault.into()));
        }
        groups
    }

    /// `None` if it is not meant to be scaled.
    fn read(&self, kind: Kind, object: &Object) -> Option<Group> {
        let (namespace, name) = (&*object.metadata.namespace, &*object.metadata.name);
        let id = format!("{}/{namespace}/{name}", kind.name());
        let bound = |which: &str| {
            let key = format!("cluster-api-autoscaler-node-group-{which}-size");
            let text = object.annotation(&self.prefix, &key).unwrap_or("0");
            text.parse::<u32>().map_err(|_| format!("its annotation {key} is {text:?}, and must be a whole number"))
        };
        let (min, max) = match (bound("min"), bound("max")) {
            (_, Ok(0)) => return None,
            (Ok(min), Ok(max)) if min <= max => (min, max),
            (Ok(min), Ok(max)) => {
                return Some(Group::broken(id, format!("its minimum {min} is above its maximum {max}")));
            }
            (Err(fault), _) | (_, Err(fault)) => return Some(Group::broken(id, fault)),
        };
        let sets: Vec<_> = match kind {
            Kind::MachineDeployment => {
                self.all(Kind::MachineSet, namespace).filter(|set| set.owner(kind) == Some(name)).collect()
            }
            Kind::MachineSet => vec![object],
            _ => Vec::new(),
        };
        let is_own = |machine: &&Object| match machine.owner(Kind::MachineSet) {
            Some(owner) => sets.iter().any(|set| set.metadata.name == owner),
            None => kind == Kind::MachinePool && machine.owner(kind) == Some(name),
        };
        let machines: Vec<_> = self.all(Kind::Machine, namespace).filter(is_own).collect();
        let paused = self.pause(object);
        let reference = &object.spec.template.spec.infrastructure_ref;
        let mut group = Group {
            target: object.spec.replicas.unwrap_or(0),
            instances: machines.iter().map(|machine| self.instance(machine)).collect(),
            revision: format!("{}/{}", reference.kind, reference.name),
            options: self.options(object),
            cannot_shrink: paused.clone().or_else(|| self.obstacle(object, &sets, &machines)),
            cannot_grow: paused,
            id,
            min,
            max,
            ..Group::default()
        };
        if kind == Kind::MachinePool && machines.is_empty() {
            let running = |id: &String| Instance {
                id: id.clone(),
                provider_id: Some(id.clone()),
                state: InstanceState::Running,
                ..Instance::default()
            };
            group.instances = object.spec.provider_id_list.iter().map(running).collect();
            group.cannot_shrink = Some("its pool has no Machines, so the cloud would choose the node that goes".into());
        }
        Some(group)
    }

    fn pause(&self, group: &Object) -> Option<String> {
        let is_annotated = |object: &Object| object.annotation(&self.prefix, "paused").is_some();
        let cluster = self.get(Kind::Cluster, &group.metadata.namespace, group.cluster_name());
        if cluster.is_some_and(|cluster| cluster.spec.paused || is_annotated(cluster)) {
            return Some("its Cluster is paused".into());
        }
        is_annotated(group).then(|| "it is paused".into())
    }

    /// Why a lower target could make another Machine go than the one that is marked.
    fn obstacle(&self, group: &Object, sets: &[&Object], machines: &[&Object]) -> Option<String> {
        let mut in_use = sets.iter().filter(|set| set.spec.replicas > Some(0) || set.status.replicas > 0);
        let revision =
            |set: &Object| set.annotation("machinedeployment.clusters.x-k8s.io", "revision")?.parse::<u64>().ok();
        let newest = sets.iter().filter_map(|set| revision(set)).max();
        let infrastructure = |object: &Object| object.spec.template.spec.infrastructure_ref.clone();
        // The template changes a moment before the new MachineSet exists.
        let is_old = |set: &Object| revision(set) < newest || infrastructure(set) != infrastructure(group);
        if in_use.clone().count() > 1 || in_use.any(|set| is_old(set)) {
            return Some("its group is rolling out".into());
        }
        let mut live = machines.iter().filter(|machine| machine.metadata.deletion_timestamp.is_none());
        let marked =
            live.find(|machine| machine.annotation(&self.prefix, "delete-machine").is_some_and(|it| it != MARK))?;
        Some(format!("someone else has given Machine {} the annotation delete-machine", marked.metadata.name))
    }

    fn instance(&self, machine: &Object) -> Instance {
        let node = machine.status.node_ref.as_ref().map(|node| node.name.clone()).filter(|name| !name.is_empty());
        let state = match (&machine.metadata.deletion_timestamp, &node, machine.failure()) {
            (Some(_), ..) => InstanceState::Deleting,
            (None, Some(_), _) => InstanceState::Running,
            (None, None, Some(message)) => InstanceState::Failed(message.clone()),
            (None, None, None) => InstanceState::Creating,
        };
        let marked = machine.annotation(&self.prefix, "delete-machine") == Some(MARK);
        Instance {
            id: machine.metadata.name.clone(),
            provider_id: machine.spec.provider_id.clone(),
            node,
            state,
            marked,
        }
    }

    /// As upstream, a value that cannot be read is left out.
    fn options(&self, group: &Object) -> GroupOptions {
        let text = |name: &str| group.annotation(&self.prefix, &format!("autoscaling-options-{name}"));
        let time = |name| duration::parse(text(name)?).ok();
        let share = |name| text(name)?.parse().ok();
        GroupOptions {
            utilization_threshold: share("scaledownutilizationthreshold"),
            gpu_utilization_threshold: share("scaledowngpuutilizationthreshold"),
            unneeded_time: time("scaledownunneededtime"),
            unready_time: time("scaledownunreadytime"),
            provision_time: time("maxnodeprovisiontime"),
            startup_time: time("maxnodestartuptime"),
            ignore_daemon_sets: None,
        }
    }
}
