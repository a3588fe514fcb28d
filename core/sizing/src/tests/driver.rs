//! Runs the updater's real loop against a [`Scene`], and answers its calls.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use podfit_api::ByResource;
use podfit_api::duration::elapsed;
use podfit_api::slim::Pod;
use podfit_api::vpa::{Vpa, merge_conditions};
use podfit_world::{VpaKey, World};
use serde_json::json;

use super::scene::{MINUTE, Scene};
use crate::plan::{OWN_CONDITIONS, Plan, Step};
use crate::trial::Finding;
use crate::updater::{Call, Config, Event, Failure, PodUsage, Updater};

pub struct Driver {
    updater: Updater,
    events: Vec<Event>,
    calls: VecDeque<Call>,
    last_pass: Option<Timestamp>,
    last_seen: (u64, Arc<Vpa>),
    /// What the updater sees while its watches are silent.
    pub frozen: Option<World>,
    /// Whether reads of usage are never answered.
    pub metrics_hang: bool,
    /// The updater is killed, and starts again, when it has made this many more writes.
    pub dies_after: Option<usize>,
    pub plan: Plan,
    pub findings: Vec<Finding>,
}

/// A change to a pod that the updater has asked for.
pub struct Change {
    vpa: Arc<Vpa>,
    pub pod: Arc<Pod>,
    pub step: Box<Step>,
}

pub enum Fault {
    /// The API server turns the call down, for a cause that passes.
    Refused,
    /// An admission policy denies it.
    Denied,
    /// The change is made, and the reply is lost.
    LostReply,
}

pub fn updater_for(scene: &Scene) -> Updater {
    let config = Config {
        sizing: scene.settings.clone(),
        update: scene.update.clone(),
        interval: MINUTE,
        dry_run: false,
        needs_webhook_lease: true,
        flags: String::new(),
    };
    Updater::new(config, &scene.world, scene.now)
}

impl Driver {
    pub fn new(scene: &mut Scene) -> Self {
        let vpa = scene.observe();
        Self {
            updater: updater_for(scene),
            events: Vec::new(),
            calls: VecDeque::new(),
            last_pass: None,
            last_seen: (0, vpa),
            frozen: None,
            metrics_hang: false,
            dies_after: None,
            plan: Plan::default(),
            findings: Vec::new(),
        }
    }

    /// Kills the updater, with the calls that it has not made yet, and starts another.
    pub fn restart(&mut self, scene: &mut Scene) {
        *self =
            Self { findings: std::mem::take(&mut self.findings), metrics_hang: self.metrics_hang, ..Self::new(scene) };
    }

    pub fn tell(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Gives the updater a pass if one is due.
    pub fn wake(&mut self, scene: &mut Scene) {
        if self.last_pass.is_none_or(|at| elapsed(at, scene.now) >= MINUTE) {
            self.last_pass = Some(scene.now);
            self.events.push(Event::Pass);
        }
    }

    /// Runs the updater until it asks for a change to a pod, or has nothing more to do at this moment.
    pub fn next_change(&mut self, scene: &mut Scene) -> Option<Change> {
        for _ in 0..10_000 {
            let Some(call) = self.calls.pop_front() else {
                self.watch(scene);
                let world = self.frozen.as_ref().unwrap_or(&scene.world);
                self.calls = self.updater.on(std::mem::take(&mut self.events), world, scene.now).into();
                if self.calls.is_empty() {
                    return None;
                }
                continue;
            };
            if matches!(call, Call::Store { .. } | Call::Change { .. } | Call::WriteConditions { .. }) {
                if self.dies_after == Some(0) {
                    self.restart(scene);
                    self.wake(scene);
                    continue;
                }
                self.dies_after = self.dies_after.map(|calls| calls - 1);
            }
            if let Call::Change { vpa, pod, step } = call {
                return Some(Change { vpa, pod, step });
            }
            self.answer(scene, call);
        }
        panic!("the updater does not come to rest: {:#?}", self.plan);
    }

    fn watch(&mut self, scene: &mut Scene) {
        let vpa = scene.observe();
        let has_changed = self.last_seen.0 != scene.last_version() || !Arc::ptr_eq(&self.last_seen.1, &vpa);
        if has_changed && self.frozen.is_none() {
            self.events.push(Event::VpaChanged(VpaKey::from(&*vpa)));
            self.last_seen = (scene.last_version(), vpa);
        }
    }

    fn answer(&mut self, scene: &mut Scene, call: Call) {
        match call {
            Call::ReadVersion => self.tell(Event::Version(Some(scene.minor))),
            Call::ReadWebhookLease => {
                self.tell(Event::WebhookLease((!scene.lease_is_fresh).then(|| "the Lease is stale".into())))
            }
            Call::ReadUsage { .. } if self.metrics_hang => {}
            Call::ReadUsage { namespace, .. } => {
                let pods = scene.pods.iter().map(|pod| {
                    let usage = ByResource { cpu: pod.cpu_usage, memory: pod.usage };
                    PodUsage { name: pod.name.clone(), at: scene.now, containers: vec![("app".into(), usage, None)] }
                });
                self.tell(Event::Usage(namespace, pods.collect()));
            }
            Call::Store { vpa, annotations, .. } => {
                scene.store(annotations);
                self.tell(Event::Stored(VpaKey::from(&*vpa), Ok(())));
            }
            Call::WriteConditions { vpa, conditions } => {
                let merged = merge_conditions(scene.observe().conditions(), OWN_CONDITIONS, &conditions, scene.now);
                scene.vpa["status"]["conditions"] = json!(merged);
                self.tell(Event::ConditionsWritten { vpa: VpaKey::from(&*vpa), succeeded: true });
            }
            Call::Planned { plan, .. } => {
                self.findings.extend(plan.findings.iter().cloned());
                self.plan = *plan;
            }
            Call::Change { .. } | Call::Concluded { .. } | Call::Forgotten(_) | Call::PassFinished => {}
        }
    }

    /// Answers a change as the API server would, with its preconditions.
    pub fn make(&mut self, scene: &mut Scene, Change { vpa, pod, step }: Change, fault: Option<Fault>) {
        let name = &*pod.meta.name;
        let is_resize = matches!(*step, Step::Resize { .. });
        let result = match fault {
            Some(Fault::Refused) => Err(Failure::Transient("too many requests".into())),
            Some(Fault::Denied) if is_resize => Err(Failure::Denied("a change freeze".into())),
            _ if scene.pods.iter().all(|replica| replica.name != name) => Err(Failure::Gone),
            _ if is_resize && scene.version(name).to_string() != *pod.meta.resource_version => Err(Failure::Outdated),
            _ => {
                scene.apply(&pod, &step);
                scene.observe();
                match fault {
                    Some(Fault::LostReply) => Err(Failure::Unknown("the connection was reset".into())),
                    _ if matches!(*step, Step::Evict { .. }) => Ok(None),
                    _ => Ok(Some(scene.version(name).to_string().into())),
                }
            }
        };
        self.tell(Event::Changed { vpa, pod, step, result });
    }

    /// Lets the updater do all that it wants to do at this moment.
    pub fn run(&mut self, scene: &mut Scene) {
        self.wake(scene);
        while let Some(change) = self.next_change(scene) {
            self.make(scene, change, None);
        }
    }
}
