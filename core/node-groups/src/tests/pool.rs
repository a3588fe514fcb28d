//! A node group of a stand-in provider.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::duration::elapsed;
use serde_json::{Value, json};

use super::site::merged;
use crate::{Group, Instance, InstanceState};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supply {
    Works,
    NeverComes,
    ReportsError,
}

pub struct Pool {
    /// Its instances are kept in `machines`.
    pub group: Group,
    pub machines: Vec<Machine>,
    pub supply: Supply,
    /// Its nodes, but for their names.
    pub node: Value,
    /// Put before an instance's id in its Node's `providerID`.
    pub id_prefix: &'static str,
    pub created: u32,
}

pub struct Machine {
    pub name: String,
    pub ordered: Timestamp,
    pub has_node: bool,
}

const BOOT: Duration = Duration::from_secs(240);

impl Pool {
    /// It declares its capacity, and so seems to have more room than it has.
    pub fn new(name: &str, capacity: [&str; 2], allocatable: [&str; 2]) -> Self {
        let list = |[cpu, memory]: [&str; 2]| json!({ "cpu": cpu, "memory": memory, "pods": "110" });
        let declared =
            serde_json::from_value(json!({ "capacity": list(capacity), "allocatable": list(capacity) })).ok();
        let ready = json!({ "type": "Ready", "status": "True" });
        Self {
            group: Group { id: name.into(), max: 10, declared, ..Group::default() },
            machines: Vec::new(),
            supply: Supply::Works,
            node: json!({ "status": { "capacity": list(capacity), "allocatable": list(allocatable), "conditions": [ready] } }),
            id_prefix: "",
            created: 0,
        }
    }

    pub fn small(name: &str) -> Self {
        Self::new(name, ["4", "16Gi"], ["3900m", "14Gi"])
    }

    pub fn large() -> Self {
        Self::new("large", ["16", "64Gi"], ["15800m", "60Gi"])
    }

    /// Creates the machines that the target asks for, and returns the Nodes that have come.
    pub fn supply(&mut self, now: Timestamp, at_once: bool) -> Vec<(String, Value)> {
        while self.machines.len() < self.group.target as usize {
            self.created += 1;
            self.machines.push(Machine {
                name: format!("{}-{}", self.group.id, self.created),
                ordered: now,
                has_node: false,
            });
        }
        let is_due = |it: &&mut Machine| !it.has_node && (at_once || elapsed(it.ordered, now) >= BOOT);
        let due = self.machines.iter_mut().filter(is_due).filter(|_| self.supply == Supply::Works);
        let node = |Machine { name, has_node, .. }: &mut Machine| {
            *has_node = true;
            let own = json!({
                "metadata": { "creationTimestamp": now, "labels": { "kubernetes.io/hostname": name } },
                "spec": { "providerID": format!("{}{name}", self.id_prefix) },
            });
            (name.clone(), merged(self.node.clone(), own))
        };
        due.map(node).collect()
    }

    pub fn group(&self) -> Group {
        let instance = |Machine { name, has_node, .. }: &Machine| {
            let state = match self.supply {
                _ if *has_node => InstanceState::Running,
                Supply::ReportsError => InstanceState::Failed("out of stock".into()),
                _ => InstanceState::Creating,
            };
            Instance { id: name.clone(), provider_id: Some(name.clone()), state, ..Instance::default() }
        };
        Group { instances: self.machines.iter().map(instance).collect(), ..self.group.clone() }
    }
}
