//! A [`Scene`] in which time passes: the updater's loop, a scheduler, a kubelet and a program all take their turns.

use std::time::Duration;

use podfit_api::duration::elapsed;
use podfit_api::vpa::Condition;
use podfit_api::{Amount, Resource};
use serde_json::json;

use super::driver::Driver;
use super::program::{Kubelet, Program};
use super::scene::{MINUTE, Replica, Scene, amount};

pub const TICK: Duration = Duration::from_secs(5);

pub struct Site {
    pub scene: Scene,
    pub driver: Driver,
    pub program: Program,
    kubelet: Kubelet,
    pub nodes: Vec<SiteNode>,
    /// Whether the scheduler puts no two of the pods on one node.
    pub one_for_each_node: bool,
    /// Whether the kubelet makes the resizes that are asked for.
    pub actuates: bool,
}

pub struct SiteNode {
    pub name: String,
    /// Less what other workloads take.
    pub memory: Amount,
    /// Whether the scheduler avoids it, for a cause that the updater may not know.
    pub is_barred: bool,
}

impl Site {
    /// With the default trial period of 10 minutes.
    pub fn new(mut scene: Scene, program: Program) -> Self {
        scene.update.trial_period = MINUTE * 10;
        Self::as_configured(scene, program)
    }

    pub fn as_configured(mut scene: Scene, program: Program) -> Self {
        scene.pass(MINUTE);
        scene.pods.iter_mut().for_each(|pod| pod.usage = Some(program.memory));
        Self {
            driver: Driver::new(&mut scene),
            kubelet: Kubelet::adopting(&scene),
            scene,
            program,
            nodes: Vec::new(),
            one_for_each_node: false,
            actuates: true,
        }
    }

    /// From the first node on, new pods wait for the scheduler.
    pub fn add_node(&mut self, name: &str, memory: &str) {
        self.scene.add_node(name, "64", memory);
        self.scene.needs_scheduler = true;
        self.nodes.push(SiteNode { name: name.into(), memory: amount(memory), is_barred: false });
    }

    /// Puts the pods on these nodes, in order.
    pub fn place(&mut self, nodes: &[&str]) {
        for (pod, node) in self.scene.pods.iter_mut().zip(nodes) {
            pod.node = Some((*node).into());
        }
    }

    /// A pod of another workload, which takes this much memory on a node.
    pub fn add_neighbour(&mut self, name: &str, node: usize, memory: Amount) {
        let node = &mut self.nodes[node];
        node.memory = node.memory - memory;
        let resources = json!({ "requests": { "memory": Resource::Memory.spell(memory) } });
        let spec = json!({ "nodeName": node.name, "containers": [{ "name": "app", "resources": resources }] });
        self.scene.put("Pod", name, json!({ "metadata": { "uid": name }, "spec": spec }));
    }

    pub fn free_on(&self, node: &SiteNode) -> Amount {
        node.memory - self.pods_on(node).map(|pod| pod.running.request(Resource::Memory)).sum()
    }

    fn pods_on<'a>(&'a self, node: &'a SiteNode) -> impl Iterator<Item = &'a Replica> {
        self.scene.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name))
    }

    fn schedule(&mut self) {
        for index in 0..self.scene.pods.len() {
            let pod = &self.scene.pods[index];
            let holds = |node: &&SiteNode| {
                !node.is_barred
                    && self.free_on(node) >= pod.spec.request(Resource::Memory)
                    && !(self.one_for_each_node && self.pods_on(node).next().is_some())
            };
            if pod.node.is_none() {
                self.scene.pods[index].node = self.nodes.iter().find(holds).map(|node| node.name.clone());
            }
        }
    }

    /// The kubelet makes the resizes for which its node has room.
    fn resize(&mut self) {
        let lacks_room = |pod: &Replica| {
            let node = self.nodes.iter().find(|node| pod.node.as_ref() == Some(&node.name))?;
            let (asked, has) = (pod.spec.request(Resource::Memory), pod.running.request(Resource::Memory));
            (asked - has > self.free_on(node)).then_some(if asked > node.memory { "Infeasible" } else { "Deferred" })
        };
        let waiting =
            self.scene.pods.iter().enumerate().filter_map(|(i, pod)| Some((i, pod.clone(), lacks_room(pod)?)));
        let waiting: Vec<_> = waiting.collect();
        self.scene.actuate();
        for (index, pod, reason) in waiting {
            let pending = pod.pending.filter(|(earlier, _)| *earlier == reason).or(Some((reason, self.scene.now)));
            self.scene.pods[index] = Replica { pending, ..pod };
        }
    }

    /// Lets everything but the updater run for one tick.
    pub fn live(&mut self) {
        self.scene.pass(TICK);
        if self.actuates {
            self.resize();
        }
        self.scene.replenish(false);
        self.schedule();
        self.kubelet.run(&mut self.scene, &self.program, TICK);
    }

    pub fn tick(&mut self) {
        self.driver.run(&mut self.scene);
        self.live();
    }

    pub fn run(&mut self, time: Duration) {
        let start = self.scene.now;
        while elapsed(start, self.scene.now) < time {
            self.tick();
        }
    }

    /// The same, quickly, for a time in which little happens: each minute has only two ticks.
    pub fn idle(&mut self, time: Duration) {
        let start = self.scene.now;
        while elapsed(start, self.scene.now) < time {
            self.run(TICK * 2);
            if self.scene.ready() == self.scene.replicas {
                self.scene.pass(MINUTE - TICK * 2);
            }
        }
    }

    /// Runs until this holds, which must be within `most`. Returns how long it took.
    #[track_caller]
    pub fn until(&mut self, most: Duration, holds: impl Fn(&Scene) -> bool) -> Duration {
        let start = self.scene.now;
        while !holds(&self.scene) {
            assert!(elapsed(start, self.scene.now) < most, "it never held: {}", self.describe());
            self.tick();
        }
        elapsed(start, self.scene.now)
    }

    /// Replaces every pod at once, as a rollout with the strategy `Recreate` does.
    pub fn roll_out(&mut self) {
        self.scene.pods.clear();
        self.scene.replenish(false);
    }

    /// The condition of this type, as it stands on the VPA.
    pub fn condition(&mut self, type_: &str) -> Option<Condition> {
        self.scene.observe().conditions().iter().find(|condition| condition.type_ == type_).cloned()
    }

    pub fn reason(&mut self, type_: &str) -> String {
        self.condition(type_).map(|condition| condition.reason).unwrap_or_default()
    }

    pub fn describe(&self) -> String {
        let pods = self.scene.pods.iter().map(|pod| {
            let [cpu, memory] = Resource::ALL.map(|resource| pod.spec.readable(resource));
            let Replica { name, node, ready, down, restarts, .. } = pod;
            format!("\n  {name} on {node:?}: {cpu} {memory}, ready {ready}, down {down}, {restarts} restarts")
        });
        let steps = self.driver.plan.steps.iter().map(|(pod, step)| format!("\n  {}: {step}", pod.meta.name));
        let (annotations, findings) = (&self.scene.vpa["metadata"]["annotations"], &self.driver.findings);
        format!("at {}{}\n{annotations}\n{findings:?}", self.scene.now, pods.chain(steps).collect::<String>())
    }
}
