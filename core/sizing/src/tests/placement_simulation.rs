//! Workloads that grow among neighbours, placement rules, silent watches and a rival controller.

use podfit_api::Resource::Memory;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::driver::Fault;
use super::program::Program;
use super::scene::*;
use super::site::Site;

#[test]
fn no_workload_ends_with_fewer_running_replicas_than_it_began_with() {
    let (seeds, mut evictions, mut were_pending) = (seeds(40), 0, 0);
    for seed in 0..seeds {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut site = site(seed, &mut dice);
        let mut was_pending = false;
        for episode in 0..4 {
            site.scene.recommend("100m", &format!("{}Gi", dice.random_range(1..14)));
            let (silent_ticks, has_rival) = (dice.random_range(0..3) * 20, dice.random_ratio(1, 4));
            site.scene.observe();
            site.driver.frozen = Some(site.scene.snapshot());
            for tick in 0..100 {
                if tick == silent_ticks {
                    site.driver.frozen = None;
                }
                update(&mut site, &mut dice);
                if has_rival {
                    site.scene.pods.iter_mut().for_each(|pod| pod.spec = pod.running);
                }
                // A neighbour takes room just as the replacement needs it.
                if site.scene.pods.len() < site.scene.replicas && dice.random_ratio(1, 3) {
                    let node = dice.random_range(site.scene.replicas..site.nodes.len());
                    let free = site.free_on(&site.nodes[node]);
                    site.add_neighbour(&format!("neighbour-{episode}-{tick}"), node, free.scale(3, 4));
                }
                site.live();
                was_pending |= site.scene.pods.iter().any(|pod| pod.node.is_none());
                let least = site.scene.replicas - site.scene.replicas / 2;
                assert!(site.scene.ready() >= least, "seed {seed}: {}", site.describe());
            }
        }
        site.idle(MINUTE * 10);
        assert_eq!(site.scene.ready(), site.scene.replicas, "seed {seed}: {}", site.describe());
        // The back-off after a rival's reverts ends.
        site.scene.pass(HOUR * 2);
        site.idle(MINUTE * 25);
        let before = site.scene.evictions;
        site.idle(MINUTE * 15);
        assert_eq!(site.scene.evictions, before, "seed {seed} does not come to rest: {}", site.describe());
        evictions += site.scene.evictions as u64;
        were_pending += u64::from(was_pending);
    }
    println!("{seeds} runs: {evictions} evictions, and a Pending replacement in {were_pending}");
    assert!(evictions > seeds && were_pending > seeds / 10, "the runs show too little");
}

/// Each pod starts on a node of its own, and there are two nodes more.
fn site(seed: u64, dice: &mut StdRng) -> Site {
    let mode = ["Recreate", "InPlaceOrRecreate"][seed as usize % 2];
    let replicas = dice.random_range(2..5);
    let mut site = Site::as_configured(Scene::new(mode, replicas, "100m", "1Gi"), Program::default());
    let names: Vec<_> = (0..replicas + 2).map(|number| format!("node-{number}")).collect();
    for (index, name) in names.iter().enumerate() {
        let is_spare = index >= replicas;
        let gibibytes: i64 = if is_spare { dice.random_range(4..17) } else { dice.random_range(2..9) };
        site.add_node(name, &Memory.spell(Memory.amount(gibibytes << 30)));
        site.nodes[index].is_barred = is_spare && dice.random_ratio(1, 3);
    }
    site.place(&names.iter().map(String::as_str).collect::<Vec<_>>());
    if dice.random() {
        (site.scene.pod_extras, site.one_for_each_node) = (one_for_each_node(), true);
    }
    site
}

fn update(Site { driver, scene, .. }: &mut Site, dice: &mut StdRng) {
    driver.wake(scene);
    while let Some(change) = driver.next_change(scene) {
        driver.make(scene, change, dice.random_ratio(1, 10).then_some(Fault::LostReply));
    }
}
