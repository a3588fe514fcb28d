//! Programs that fail when they are too small, and a kubelet that runs them.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Amount;
use podfit_api::duration::{after, elapsed};

use super::scene::{Scene, amount};

/// What a container needs. No recommendation knows these figures.
#[derive(Clone, Debug)]
pub struct Program {
    /// The CPU that a start takes, for one second.
    pub start_work: Amount,
    /// The start-up probe ends a container that has not started in this time.
    pub start_probe: Option<Duration>,
    /// The CPU that it uses if no limit stops it.
    pub cpu: Amount,
    /// The kernel kills it if its cgroup has less memory than this.
    pub memory: Amount,
    /// It exits with code 1 if its memory limit at the start is below this, as a heap that follows the limit does.
    pub least_limit: Amount,
    /// What it does while something that it depends on is down.
    pub outage: Option<Outage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    NotReady,
    Exits,
}

impl Default for Program {
    fn default() -> Self {
        Self {
            start_work: Amount::ZERO,
            start_probe: None,
            cpu: amount("5m"),
            memory: amount("50Mi"),
            least_limit: Amount::ZERO,
            outage: None,
        }
    }
}

/// What the kubelet knows about one container.
#[derive(Default)]
struct Process {
    run: Option<u32>,
    limit_at_start: Option<Amount>,
    work_done: Amount,
    failures_in_a_row: u32,
    next_start: Timestamp,
}

#[derive(Default)]
pub struct Kubelet {
    processes: HashMap<String, Process>,
}

impl Kubelet {
    /// Takes the pods that are Ready now as having started.
    pub fn adopting(scene: &Scene) -> Self {
        let started = scene.pods.iter().filter(|pod| pod.ready).map(|pod| {
            let process = Process {
                run: Some(pod.restarts),
                limit_at_start: pod.cgroup,
                work_done: amount("1000"),
                ..Process::default()
            };
            (pod.name.clone(), process)
        });
        Self { processes: started.collect() }
    }

    /// Runs each pod's container for the time that has just passed.
    pub fn run(&mut self, scene: &mut Scene, program: &Program, time: Duration) {
        for index in 0..scene.pods.len() {
            let pod = &scene.pods[index];
            if pod.node.is_some() && pod.ended.is_none() {
                self.processes.entry(pod.name.clone()).or_default().run(scene, index, program, time);
            }
        }
    }
}

impl Process {
    fn run(&mut self, scene: &mut Scene, index: usize, program: &Program, time: Duration) {
        let (now, pod) = (scene.now, &mut scene.pods[index]);
        if pod.down {
            if now < self.next_start {
                return;
            }
            (pod.down, pod.restarts) = (false, pod.restarts + 1);
        }
        if self.run != Some(pod.restarts) {
            (self.run, self.limit_at_start, self.work_done) = (Some(pod.restarts), pod.cgroup, Amount::ZERO);
            (pod.started, pod.ready) = (now, false);
            return;
        }

        let cpu_limit = pod.running.limits.cpu.unwrap_or(amount("2"));
        let was_starting = self.work_done < program.start_work;
        self.work_done = self.work_done + cpu_limit.scale(time.as_secs() as i64, 1);
        let is_starting = self.work_done < program.start_work;
        pod.cpu_usage = Some(if was_starting { cpu_limit } else { program.cpu.min(cpu_limit) });
        pod.usage = Some(program.memory);

        let is_too_slow = is_starting && program.start_probe.is_some_and(|most| elapsed(pod.started, now) >= most);
        let has_small_heap = self.limit_at_start.is_some_and(|limit| limit < program.least_limit);
        if pod.cgroup.is_some_and(|limit| limit < program.memory) {
            scene.kill(index, true);
        } else if is_too_slow || has_small_heap || program.outage == Some(Outage::Exits) {
            scene.crash(index, true);
        } else {
            pod.ready = !is_starting && program.outage.is_none();
            if elapsed(pod.started, now) > Duration::from_secs(600) {
                self.failures_in_a_row = 0;
            }
            return;
        }
        (scene.pods[index].usage, scene.pods[index].cpu_usage) = (None, None);
        // The first restart is at once. Then the wait doubles from 10 seconds to 5 minutes.
        let wait = if self.failures_in_a_row == 0 { 0 } else { (5u64 << self.failures_in_a_row.min(6)).min(300) };
        self.next_start = after(now, Duration::from_secs(wait));
        self.failures_in_a_row += 1;
    }
}
