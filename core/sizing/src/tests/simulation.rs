//! Weeks of load, rollouts, OOM kills, failed calls and restarts, with the promises checked at every step.
//! `PODFIT_SEEDS` sets the number of runs.

use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resource::{Cpu, Memory};
use podfit_api::duration::elapsed;
use podfit_api::slim::Pod;
use podfit_api::{Amount, Resources, Windows};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::driver::{Driver, Fault};
use super::scene::*;
use crate::plan::{Cause, Step};

const WINDOW: &str = "08:00-20:00";
const RATE: f64 = 0.125;
const BURST: u32 = 2;
const DAY: Duration = Duration::from_secs(24 * 3600);

struct Run {
    seed: u64,
    dice: StdRng,
    scene: Scene,
    driver: Driver,
    /// What each pod needs, in millicores and mebibytes.
    load: (i64, i64),
    /// The stand-in recommender's floor after kills, in mebibytes.
    floor: i64,
    recommender_is_up: bool,
    sampled: bool,
    doubtful: bool,
    windowed: bool,
    failing_calls: u32,
    disruptions: Vec<Timestamp>,
    node_cpu: Amount,
    /// What the evictions of this round's plan should come back with, and of the round before.
    wave: Vec<Resources>,
    last_wave: Vec<Resources>,
    /// When a webhook that sizes nothing last made an eviction useless.
    last_useless_wave: Option<Timestamp>,
}

#[test]
fn the_promises_hold_through_weeks_of_trouble_and_steady_load_ends_in_rest() {
    let seeds = seeds(12);
    let (mut evictions, mut resizes) = (0, 0);
    for seed in 0..seeds {
        let mut run = Run::new(seed);
        let start = run.scene.now;
        while elapsed(start, run.scene.now) < DAY * 21 {
            run.trouble();
            run.rounds(8);
            let quiet = run.dice.random_range(0..24 * 60);
            run.scene.pass(MINUTE * quiet);
        }
        run.come_to_rest();
        (evictions, resizes) = (evictions + run.scene.evictions, resizes + run.scene.resizes);
    }
    println!("{seeds} runs of three weeks: {evictions} evictions and {resizes} resizes");
    assert!(evictions as u64 > 5 * seeds && resizes as u64 > 5 * seeds, "the runs show too little");
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let mode = ["Recreate", "InPlaceOrRecreate", "InPlaceOrRecreate", "InPlace"][seed as usize % 4];
        let (cpu, memory) =
            [("200m/200m", "400Mi/400Mi"), ("200m", "300Mi/600Mi"), ("100m/1", "400Mi/400Mi")][seed as usize % 3];
        let mut scene = Scene::new(mode, dice.random_range(1..7), cpu, memory);
        let node_cpu = if seed % 5 < 2 { "6" } else { "64" };
        scene.add_node("node", node_cpu, "64Gi");
        scene.pdb = (seed % 5 > 2).then_some(1);
        scene.quota = dice.random_ratio(1, 3).then(|| amount("3Gi"));
        scene.minor = if dice.random_ratio(1, 4) { 33 } else { 34 };
        (scene.update.eviction_rate_limit, scene.update.eviction_rate_burst) = (RATE, BURST);
        if seed % 8 < 3 {
            scene.container_extras = restarts_on_resize();
        }
        if seed % 3 == 1 {
            scene.update.trial_period = MINUTE * 10;
        }
        let windowed = dice.random_ratio(1, 4);
        if windowed {
            scene.annotate("maintenance-window", WINDOW);
        }
        Self {
            seed,
            dice,
            driver: Driver::new(&mut scene),
            scene,
            load: (200, 200),
            floor: 0,
            recommender_is_up: true,
            sampled: true,
            doubtful: true,
            windowed,
            failing_calls: 0,
            disruptions: Vec::new(),
            node_cpu: amount(node_cpu),
            wave: Vec::new(),
            last_wave: Vec::new(),
            last_useless_wave: None,
        }
    }

    fn trouble(&mut self) {
        let (dice, scene) = (&mut self.dice, &mut self.scene);
        self.load = (dice.random_range(20..2000), dice.random_range(100..700));
        self.floor = self.floor * 4 / 5;
        (self.recommender_is_up, self.sampled) = (dice.random_ratio(5, 6), dice.random_ratio(5, 6));
        (scene.webhook_sizes, self.doubtful) = (dice.random_ratio(5, 6), dice.random_ratio(1, 6));
        scene.lease_is_fresh = scene.webhook_sizes || dice.random_ratio(1, 2);
        self.failing_calls = if dice.random_ratio(1, 4) { 40 } else { 0 };
        match dice.random_range(0..8) {
            0 => scene.replicas = dice.random_range(1..7),
            1 => {
                for _ in 0..scene.pods.len() {
                    scene.pods.remove(0);
                    scene.replenish(true);
                }
            }
            _ => {}
        }
        // As `maxUnavailable: 1` would, which is stricter than the tolerance.
        scene.pdb = scene.pdb.map(|_| scene.replicas - 1);
        self.wave.clear();
    }

    fn rounds(&mut self, count: usize) {
        for _ in 0..count {
            self.live();
            self.recommend();
            self.update();
            let seconds = [1, 5, 20, 200][self.dice.random_range(0..4)];
            self.scene.pass(Duration::from_secs(seconds));
        }
    }

    /// The kubelet, the controller and the workload itself.
    fn live(&mut self) {
        let (troubled, now) = (self.failing_calls > 0, self.scene.now);
        match self.dice.random_range(0..6) {
            0 if troubled => {
                let reason = if self.dice.random() { "Deferred" } else { "Infeasible" };
                for pod in &mut self.scene.pods {
                    pod.pending = (pod.spec != pod.running).then(|| pod.pending.unwrap_or((reason, now)));
                }
            }
            1 if troubled => {}
            _ => self.scene.actuate(),
        }
        self.scene.replenish(false);
        let need = Memory.amount(self.load.1 << 20);
        for index in 0..self.scene.pods.len() {
            let pod = &mut self.scene.pods[index];
            if pod.cgroup < Some(need) {
                pod.usage = None;
                self.scene.kill(index, true);
                continue;
            }
            if std::mem::take(&mut pod.down) {
                (pod.restarts, pod.started) = (pod.restarts + 1, now);
            }
            (pod.ready, pod.usage) =
                (pod.started < now && !(troubled && self.dice.random_ratio(1, 6)), self.sampled.then_some(need));
        }
    }

    /// Usage and 15%, or what a kill calls for. It looks only at recent use, so it is more eager to shrink than the real one.
    fn recommend(&mut self) {
        if !self.recommender_is_up {
            return;
        }
        self.scene.observe();
        let kills = self.scene.world.space("ns").pods().filter_map(|pod| pod.containers[0].oom_kill.as_deref());
        for kill in kills.filter(|kill| kill.at == self.scene.now) {
            let (request, limit) = (self.scene.template.request(Memory), self.scene.template.limits.memory.unwrap());
            let bump = kill.resources.limits.memory.unwrap().scale(5, 4).scale(request.milli(), limit.milli());
            self.floor = self.floor.max(Memory.whole(bump) >> 20);
        }
        let (cpu, memory) = (self.load.0 * 115 / 100, (self.load.1 * 70 / 100).max(self.floor));
        let lower = (memory * 9 / 10).max(self.floor);
        self.scene.recommend(
            &format!("{}m..{cpu}m..{}m", cpu * 9 / 10, cpu * 2),
            &format!("{lower}Mi..{memory}Mi..{}Mi", memory * 3 / 2),
        );
        self.scene.low_confidence(self.doubtful);
    }

    fn update(&mut self) {
        if self.dice.random_ratio(self.failing_calls, 200) {
            self.driver.restart(&mut self.scene);
            self.disruptions.clear();
        }
        self.last_wave = std::mem::take(&mut self.wave);
        let template = self.scene.template.requests;
        let was_useless = !self.last_wave.is_empty() && self.last_wave.iter().all(|size| size.requests != template);
        if was_useless && !self.scene.webhook_sizes && self.scene.pods.len() == self.scene.replicas {
            self.last_useless_wave = Some(self.scene.now);
        }
        self.driver.wake(&mut self.scene);
        while let Some(change) = self.driver.next_change(&mut self.scene) {
            if self.dice.random_ratio(self.failing_calls, 100) {
                self.driver.make(&mut self.scene, change, Some(Fault::Refused));
                continue;
            }
            self.check(&change.pod, &change.step);
            self.driver.make(&mut self.scene, change, None);
        }
    }

    fn check(&mut self, pod: &Pod, step: &Step) {
        let context = format!("seed {} at {}: {step} of {:#?}", self.seed, self.scene.now, self.scene.pods);
        let (old, now) = (*pod.containers[0].current(), self.scene.now);
        let (new, cause) = match step {
            Step::Resize { resources, cause, .. } => (resources[0], *cause),
            Step::Evict { cause, .. } => (self.check_usefulness(pod, *cause, &context), *cause),
            _ => return,
        };
        self.check_memory(pod, &old, &new, &context);
        if !step.disrupts() {
            return;
        }

        let scene = &self.scene;
        let restarting = scene.container_extras["resizePolicy"].is_array();
        let serves = |other: &&Replica| {
            other.ready
                && !(restarting
                    && other.spec != other.running
                    && other.pending.is_none_or(|(why, _)| why != "Infeasible"))
        };
        let left = scene.pods.iter().filter(serves).filter(|other| *other.name != *pod.meta.name).count();
        if pod.ready_since().is_some() {
            assert!(left >= scene.pdb.unwrap_or(0), "the PDB is broken: {context}");
            assert!(
                cause == Cause::FailedCure || left >= scene.replicas - (scene.replicas / 2).max(1),
                "too few are left: {context}"
            );
        }
        assert!(cause.is_urgent() || scene.replicas >= 2, "a lone pod: {context}");
        assert!(
            cause.is_urgent() || !self.windowed || WINDOW.parse::<Windows>().unwrap().contains(now),
            "the window: {context}"
        );
        self.disruptions.retain(|at| elapsed(*at, now) < MINUTE);
        self.disruptions.push(now);
        let burst = if cause.is_urgent() { 2 * BURST } else { BURST };
        for (index, since) in self.disruptions.iter().enumerate() {
            let allowed = f64::from(burst) + elapsed(*since, now).as_secs_f64() * RATE;
            assert!((self.disruptions.len() - index) as f64 <= allowed, "the rate: {context}");
        }
    }

    /// Returns what a working webhook gives the replacement, once the pod has gone.
    fn check_usefulness(&mut self, pod: &Pod, cause: Cause, context: &str) -> Resources {
        let scene = &mut self.scene;
        assert!(scene.lease_is_fresh, "no Lease: {context}");
        let backed_off = self.last_useless_wave.is_none_or(|at| elapsed(at, scene.now) >= MINUTE * 5);
        assert!(backed_off, "no back-off: {context}");
        // Replacements come a round after their wave, and are Ready a round later still.
        let may_overtake = cause.is_urgent() || pod.ready_since().is_none();
        assert!(self.last_wave.is_empty() || may_overtake, "the last replacements are not Ready: {context}");
        let all = scene.pods.clone();
        scene.pods.retain(|other| *other.name != *pod.meta.name);
        let replacement = scene.admitted().spec;
        let needs = scene.memory_requested() + replacement.request(Memory);
        let on_node = scene.pods.iter().map(|other| &other.running).chain(&self.wave).chain([&replacement]);
        let fits = on_node.map(|size| size.request(Cpu)).sum::<Amount>() <= self.node_cpu;
        assert!(fits || replacement.request(Cpu) <= pod.containers[0].current().request(Cpu), "no room: {context}");
        scene.pods = all;
        self.wave.push(replacement);
        assert!(scene.quota.is_none_or(|hard| needs <= hard), "the replacement is refused: {context}");
        assert!(cause == Cause::FailedCure || replacement != *pod.containers[0].current(), "no change: {context}");
        replacement
    }

    fn check_memory(&self, pod: &Pod, old: &Resources, new: &Resources, context: &str) {
        let killed = pod.containers[0].oom_kill.as_ref().filter(|kill| elapsed(kill.at, self.scene.now) < DAY);
        if let Some(kill) = killed {
            let has_less =
                |figure: fn(&Resources) -> Option<Amount>| figure(new) < figure(&kill.resources).min(figure(old));
            assert!(
                !has_less(|it| it.requests.memory) && !has_less(|it| it.limits.memory),
                "less after a kill: {context}"
            );
        }
        if new.limits.memory < old.limits.memory {
            let usage =
                self.scene.pods.iter().find(|other| *other.name == *pod.meta.name).and_then(|other| other.usage);
            assert!(
                usage.is_some_and(|usage| Some(usage.scale(115, 100)) <= new.limits.memory),
                "into an OOM: {context}"
            );
            let vpa = self.scene.world.space("ns").vpa("web").unwrap();
            assert!(vpa.holds("LowConfidence").is_none(), "on little history: {context}");
        }
    }

    fn come_to_rest(&mut self) {
        (self.recommender_is_up, self.sampled, self.doubtful, self.failing_calls) = (true, true, false, 0);
        (self.scene.webhook_sizes, self.scene.lease_is_fresh) = (true, true);
        for _ in 0..12 {
            self.rounds(8);
            self.scene.pass(HOUR * 7);
        }
        let actions = self.scene.evictions + self.scene.resizes;
        for _ in 0..6 {
            self.rounds(2);
            self.scene.pass(HOUR * 7);
        }
        let context = format!(
            "seed {}: {:#?}",
            self.seed,
            self.driver.plan.steps.iter().map(|(_, step)| step).collect::<Vec<_>>()
        );
        assert_eq!(self.scene.evictions + self.scene.resizes, actions, "no rest: {context}");
        assert_eq!(self.scene.pods.len(), self.scene.replicas, "a replica is lost: {context}");
        // Whatever is still wrong has a stated reason.
        let target = Cpu.amount(self.load.0 * 115 / 100);
        let is_well =
            |pod: &Replica| pod.ready && (target.scale(9, 10)..=target.scale(2, 1)).contains(&pod.running.request(Cpu));
        assert!(
            self.scene.pods.iter().all(is_well) || !self.driver.plan.conditions().is_empty(),
            "{context} {:#?}",
            self.scene.pods
        );
    }
}
