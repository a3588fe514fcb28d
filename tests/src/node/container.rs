//! The life of one simulated container: running, killed, backing off, restarted.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::script::Behaviour;
use super::time;
use crate::Object;

/// How long a container that lacks memory runs before it is killed. It also gives each kill a time of its own.
const TIME_TO_DIE: Duration = Duration::from_secs(1);
/// The pause between restarts in a crash loop. A real kubelet waits from 10 seconds to 5 minutes.
const BACK_OFF: Duration = Duration::from_secs(2);

pub(super) struct Container {
    pub name: String,
    /// Whether it is a native sidecar.
    pub init: bool,
    /// The resources that the kubelet has admitted.
    pub allocated: Value,
    /// The resources that it reports as applied.
    pub applied: Value,
    /// The memory limit that really holds, which a resize in a crash loop leaves behind.
    pub cgroup_limit: Option<i64>,
    /// Whether it is to be OOM-killed whatever it uses.
    pub doomed: bool,
    image: Value,
    started: Timestamp,
    restarts: u32,
    /// How the present run ended, and when.
    ended: Option<(Value, Timestamp)>,
    previous_end: Option<Value>,
}

impl Container {
    pub fn start(spec: &Value, init: bool, now: Timestamp) -> Self {
        Self {
            name: spec["name"].text().into(),
            init,
            allocated: spec["resources"].clone(),
            applied: spec["resources"].clone(),
            cgroup_limit: spec["resources"]["limits"].amount("memory"),
            doomed: false,
            image: spec["image"].clone(),
            started: now,
            restarts: 0,
            ended: None,
            previous_end: None,
        }
    }

    /// Whether it needs more memory than it may have.
    pub fn starves(&self, behaviour: &Behaviour) -> bool {
        matches!((behaviour.usage, self.cgroup_limit), (Some((_, memory)), Some(limit)) if memory > limit)
    }

    /// Whether it runs, and will go on running.
    pub fn is_stable(&self, behaviour: &Behaviour) -> bool {
        self.ended.is_none() && !self.starves(behaviour)
    }

    /// Whether it runs, but will be killed in a moment.
    pub fn is_dying(&self, behaviour: &Behaviour) -> bool {
        self.ended.is_none() && self.starves(behaviour)
    }

    pub fn is_ready(&self, behaviour: &Behaviour) -> bool {
        self.is_stable(behaviour) && !behaviour.unready
    }

    /// The exit code, once it has ended for good.
    pub fn exit_code(&self, restart_policy: &str) -> Option<i64> {
        let code = self.ended.as_ref()?.0["exitCode"].as_i64()?;
        (restart_policy == "Never" || (restart_policy == "OnFailure" && code == 0)).then_some(code)
    }

    /// Moves on by at most one state, so that each state is reported.
    pub fn step(&mut self, behaviour: &Behaviour, restart_policy: &str, now: Timestamp) {
        if let Some((_, ended)) = &self.ended {
            let backs_off = self.starves(behaviour) && self.restarts > 0 && now < *ended + BACK_OFF;
            if self.exit_code(restart_policy).is_none() && !backs_off {
                self.previous_end = self.ended.take().map(|(end, _)| end);
                self.restarts += 1;
                self.started = now;
            }
        } else if (self.doomed || self.starves(behaviour)) && now >= self.started + TIME_TO_DIE {
            self.doomed = false;
            self.end("OOMKilled", 137, behaviour, now);
        } else if behaviour.finished && restart_policy != "Always" {
            self.end("Completed", 0, behaviour, now);
        }
    }

    pub fn end(&mut self, reason: &str, code: i64, behaviour: &Behaviour, now: Timestamp) {
        let started = self.start_time(behaviour);
        let end = json!({"reason": reason, "exitCode": code, "startedAt": started, "finishedAt": time(now)});
        self.ended = Some((end, now));
    }

    pub fn status(&self, behaviour: &Behaviour, restart_policy: &str, now: Timestamp) -> Value {
        let (state, last) = match &self.ended {
            None => (json!({"running": {"startedAt": self.start_time(behaviour)}}), self.previous_end.as_ref()),
            Some((end, at)) if self.exit_code(restart_policy).is_none() && now >= *at + BACK_OFF / 2 => {
                (json!({"waiting": {"reason": "CrashLoopBackOff"}}), Some(end))
            }
            Some((end, _)) => (json!({"terminated": end}), self.previous_end.as_ref()),
        };
        json!({
            "name": self.name,
            "image": self.image,
            "imageID": "",
            "ready": self.is_ready(behaviour),
            "started": self.ended.is_none(),
            "restartCount": self.restarts,
            "state": state,
            "lastState": last.map_or(json!({}), |end| json!({"terminated": end})),
            "resources": self.applied,
            "allocatedResources": self.allocated["requests"],
        })
    }

    fn start_time(&self, behaviour: &Behaviour) -> String {
        time(if self.restarts == 0 { self.started - behaviour.age } else { self.started })
    }
}
