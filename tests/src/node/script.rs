//! What a test tells the simulated nodes about its pods.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::State;
use crate::{lock, quantity};

/// How the kubelet answers a resize.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Resizes {
    /// By the room on the node: applied, `Deferred` or `Infeasible`.
    #[default]
    ByRoom,
    /// `PodResizePending` with the reason `Infeasible`.
    Infeasible,
    /// `PodResizePending` with the reason `Deferred`.
    Deferred,
    /// Admitted, and `PodResizeInProgress` for ever.
    Stuck,
    /// Admitted, and `PodResizeInProgress` with the reason `Error`.
    Failing,
}

/// How a container behaves, or a pod for the fields that concern all of it.
#[derive(Debug, Clone, Default)]
pub(super) struct Behaviour {
    /// Millicores and bytes. Without it there is no sample.
    pub usage: Option<(i64, i64)>,
    /// How far each sample strays from the usage, at most, as fractions of it.
    pub noise: (f64, f64),
    pub sample_age: Duration,
    pub unready: bool,
    pub finished: bool,
    pub age: Duration,
    pub resizes: Resizes,
    pub resize_age: Duration,
}

/// One scripted change. Later rules override earlier ones.
pub(super) struct Rule {
    prefix: String,
    container: Option<String>,
    change: Box<dyn Fn(&mut Behaviour) + Send>,
}

/// The behaviour of a pod's container, or of the pod itself.
pub(super) fn behaviour(rules: &[Rule], pod: &str, container: Option<&str>) -> Behaviour {
    let mut behaviour = Behaviour::default();
    for rule in rules {
        if pod.starts_with(&rule.prefix) && (rule.container.is_none() || rule.container.as_deref() == container) {
            (rule.change)(&mut behaviour);
        }
    }
    behaviour
}

/// Directs the pods whose names start with a prefix. Each call takes effect at once, and calls can be chained.
#[derive(Clone)]
pub struct Script {
    pub(super) state: Arc<Mutex<State>>,
    pub(super) namespace: String,
    pub(super) prefix: String,
    pub(super) container: Option<String>,
}

impl Script {
    /// The same pods, but only one of their containers.
    pub fn container(&self, name: &str) -> Self {
        Self { container: Some(name.into()), ..self.clone() }
    }

    /// Sets what each container uses. One that needs more memory than its limit goes into an OOM crash loop, in which
    /// it is neither Ready nor sampled.
    pub fn usage(&self, cpu: &str, memory: &str) -> &Self {
        let usage = (quantity("cpu", cpu), quantity("memory", memory));
        self.set(move |it| it.usage = Some(usage))
    }

    /// Scatters the samples evenly within these fractions of the usage. OOM kills go by the usage alone.
    pub fn noise(&self, cpu: f64, memory: f64) -> &Self {
        self.set(move |it| it.noise = (cpu, memory))
    }

    /// Leaves the pods out of `metrics.k8s.io`, as they are until [`Self::usage`] is called.
    pub fn unsampled(&self) -> &Self {
        self.set(|it| it.usage = None)
    }

    /// Dates the pods' samples this far back.
    pub fn sampled_ago(&self, age: Duration) -> &Self {
        self.set(move |it| it.sample_age = age)
    }

    /// Passes or fails the readiness probe.
    pub fn ready(&self, ready: bool) -> &Self {
        self.set(move |it| it.unready = !ready)
    }

    /// Dates the pods' start, and their first readiness, this far back.
    pub fn started_ago(&self, age: Duration) -> &Self {
        self.set(move |it| it.age = age)
    }

    /// Lets the containers exit with success, as a Job's do.
    pub fn finish(&self) -> &Self {
        self.set(|it| it.finished = true)
    }

    /// Chooses the answer to resizes.
    pub fn resizes(&self, answer: Resizes) -> &Self {
        self.set(move |it| it.resizes = answer)
    }

    /// Dates resize conditions this far back, to run out a timer that reads them.
    pub fn resize_stalled_for(&self, age: Duration) -> &Self {
        self.set(move |it| it.resize_age = age)
    }

    /// OOM-kills the containers that run now, once. They restart at once if their policy allows.
    pub fn oom_kill(&self) -> &Self {
        for pod in lock(&self.state).pods_mut(&self.namespace, &self.prefix) {
            pod.doom(self.container.as_deref());
        }
        self
    }

    fn set(&self, change: impl Fn(&mut Behaviour) + Send + 'static) -> &Self {
        let mut state = lock(&self.state);
        let rule = Rule { prefix: self.prefix.clone(), container: self.container.clone(), change: Box::new(change) };
        state.rules.entry(self.namespace.clone()).or_default().push(rule);
        state.pods_mut(&self.namespace, &self.prefix).for_each(|pod| pod.due = true);
        self
    }
}
