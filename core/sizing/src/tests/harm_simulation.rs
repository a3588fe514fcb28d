//! Programs with a hidden minimum, and programs that fail for reasons of their own, while calls fail and the updater is killed.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use podfit_api::Resource::{Cpu, Memory};
use podfit_api::duration::elapsed;
use podfit_api::{Amount, Resource};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::driver::Fault;
use super::program::{Outage, Program};
use super::scene::*;
use super::site::{Site, TICK};
use crate::trial::KnownSizes;

/// The slow program's start at its template's limit, with the ticks that the stand-in kubelet needs to begin it.
const START: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Weakness {
    None,
    /// Something that it needs goes down now and then.
    Dependency(Outage),
    /// It fails at a start if this limit is too low.
    Minimum(Resource),
}

struct Run {
    seed: u64,
    dice: StdRng,
    site: Site,
    weakness: Weakness,
    mode: &'static str,
    /// Since when each broken pod has been so.
    broken: HashMap<String, Timestamp>,
    /// The highest limit at which a pod has failed.
    failed: Option<Amount>,
    longest_repair: Duration,
}

#[test]
fn harm_is_small_and_short_and_an_outage_bans_no_size() {
    let (seeds, mut rollbacks, mut longest_repair) = (seeds(30), 0, Duration::ZERO);
    for seed in 0..seeds {
        let mut run = Run::new(seed);
        for _ in 0..6 {
            run.trouble();
            run.pass(MINUTE * 13);
        }
        run.pass(HOUR + MINUTE * 20);
        run.check_end();
        rollbacks += u64::from(run.failed.is_some());
        longest_repair = longest_repair.max(run.longest_repair);
    }
    println!("{seeds} runs, {rollbacks} with a rollback; the longest repair took {longest_repair:?}, with the start");
    assert!(rollbacks >= seeds / 5, "the runs show too little");
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut dice = StdRng::seed_from_u64(seed);
        let mode = ["Recreate", "InPlaceOrRecreate", "InPlace"][seed as usize % 3];
        let weakness = [
            Weakness::Minimum(Memory),
            Weakness::Minimum(Cpu),
            Weakness::Dependency(Outage::NotReady),
            Weakness::Dependency(Outage::Exits),
            Weakness::None,
        ][seed as usize % 5];
        let program = match weakness {
            Weakness::Minimum(Memory) => {
                Program { least_limit: Memory.amount(dice.random_range(260..1000) << 20), ..Program::default() }
            }
            Weakness::Minimum(Cpu) => {
                let start_work = Cpu.amount(dice.random_range(3500..8000));
                Program { start_work, start_probe: Some(Duration::from_secs(30)), ..Program::default() }
            }
            _ => Program::default(),
        };
        let cpu = if dice.random() { "400m/400m" } else { "200m/400m" };
        let mut scene = Scene::new(mode, dice.random_range(2..6), cpu, "1Gi/1Gi");
        if dice.random_ratio(1, 3) {
            scene.container_extras = restarts_on_resize();
        }
        scene.recommend("50m", "250Mi");
        let site = Site::new(scene, program);
        Self { seed, dice, site, weakness, mode, broken: HashMap::new(), failed: None, longest_repair: Duration::ZERO }
    }

    fn trouble(&mut self) {
        self.site.driver.dies_after = self.dice.random_ratio(1, 2).then(|| self.dice.random_range(0..6));
        if let Weakness::Dependency(outage) = self.weakness
            && self.dice.random_ratio(1, 2)
        {
            self.site.program.outage = Some(outage);
            for _ in 0..self.dice.random_range(36..72) {
                self.tick();
            }
            self.site.program.outage = None;
        } else if self.site.scene.ready() == self.site.scene.replicas {
            let pods = &mut self.site.scene.pods;
            pods.remove(self.dice.random_range(0..pods.len()));
        }
    }

    fn pass(&mut self, time: Duration) {
        let start = self.site.scene.now;
        while elapsed(start, self.site.scene.now) < time {
            self.tick();
            self.tick();
            if self.site.scene.ready() == self.site.scene.replicas {
                self.site.scene.pass(MINUTE - TICK * 2);
            }
        }
    }

    fn tick(&mut self) {
        let Site { driver, scene, .. } = &mut self.site;
        driver.wake(scene);
        while let Some(change) = driver.next_change(scene) {
            let fault = match self.dice.random_range(0..20) {
                0 => Some(Fault::Refused),
                1 => Some(Fault::LostReply),
                _ => None,
            };
            driver.make(scene, change, fault);
        }
        self.site.live();
        if let Weakness::Minimum(resource) = self.weakness {
            self.check_harm(resource);
        }
    }

    fn context(&self) -> String {
        format!("seed {}, {}, {:?}: {}", self.seed, self.mode, self.weakness, self.site.describe())
    }

    fn check_harm(&mut self, resource: Resource) {
        let scene = &self.site.scene;
        self.broken.retain(|name, _| scene.pods.iter().any(|pod| pod.name == *name && !pod.ready));
        for pod in scene.pods.iter().filter(|pod| pod.down && !self.broken.contains_key(&pod.name)).collect::<Vec<_>>()
        {
            let limit = pod.running.limit(resource);
            assert!(self.failed.is_none(), "a size fails a second time: {}", self.context());
            self.failed = limit;
            self.broken.insert(pod.name.clone(), scene.now);
        }
        assert!(self.broken.len() <= 1, "two pods are broken: {}", self.context());
        // In this mode nothing may replace a pod whose cgroup missed the rollback.
        if self.mode == "InPlace" {
            return;
        }
        for since in self.broken.values() {
            self.longest_repair = self.longest_repair.max(elapsed(*since, scene.now));
            assert!(elapsed(*since, scene.now) <= MINUTE + START, "a pod stays broken: {}", self.context());
        }
    }

    fn check_end(&mut self) {
        let known = KnownSizes::read(&self.site.scene.observe());
        let scene = &self.site.scene;
        if self.failed.is_some() {
            assert!(known.failures().next().is_some(), "the failure is forgotten: {}", self.context());
            assert!(self.mode == "InPlace" || scene.ready() == scene.replicas, "{}", self.context());
            return;
        }
        assert!(known.failures().next().is_none(), "a size is banned: {}", self.context());
        assert_eq!(scene.ready(), scene.replicas, "{}", self.context());
        // A limit that is within 10% of its target is not worth a restart.
        let is_sized = |pod: &Replica| {
            pod.spec.request(Memory) == amount("250Mi") && pod.spec.limits.memory < Some(amount("275Mi"))
        };
        assert!(scene.pods.iter().all(is_sized), "{}", self.context());
    }
}
