//! All three axes at once, with a provider that fails and autoscalers that are killed. `PODFIT_SEEDS` sets the number of runs.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::pool::Supply;
use super::site::*;
use crate::Action;

const APPS: [&str; 3] = ["api", "feed", "web"];

#[test]
fn no_pod_is_lost_with_its_node_and_steady_load_ends_in_rest() {
    let (seeds, mut removed) = (std::env::var("PODFIT_SEEDS").map_or(6, |count| count.parse().unwrap()), 0);
    for seed in 0..seeds {
        let (mut site, mut dice) = (Site::new(), StdRng::seed_from_u64(seed));
        APPS.iter().for_each(|app| site.deploy(app, 2, spec("1", "2Gi")));
        for _ in 0..6 {
            trouble(&mut site, &mut dice);
            (0..dice.random_range(30..150)).for_each(|_| tick(&mut site, &mut dice, seed));
        }
        for pool in &mut site.pools {
            (pool.supply, pool.group.fault) = (Supply::Works, None);
        }
        site.run(MINUTE * 110);
        let done = site.actions.len() + site.evicted.len();
        site.run(MINUTE * 25);
        assert_eq!(site.actions.len() + site.evicted.len(), done, "seed {seed} does not rest {}", site.describe());
        assert!(APPS.iter().all(|app| site.ready(app) == replicas(&site, app)), "seed {seed} {}", site.describe());
        removed += site.actions.iter().filter(|action| matches!(action, Action::Remove { .. })).count() as u64;
    }
    assert!(removed > seeds, "the runs show too little");
}

fn replicas(site: &Site, app: &str) -> usize {
    site.get("Deployment", app)["spec"]["replicas"].as_u64().unwrap() as usize
}

/// New load for the horizontal and the vertical axis, and new faults for the provider.
fn trouble(site: &mut Site, dice: &mut StdRng) {
    let app = APPS[dice.random_range(0..APPS.len())];
    site.deploy(app, dice.random_range(2..7), json!({}));
    let mode = if app == "api" { "Recreate" } else { "InPlaceOrRecreate" };
    let memory = [1, 2, 5, 20][dice.random_range(0..4)];
    site.recommend(app, mode, &format!("{}m", dice.random_range(1..30) * 100), &format!("{memory}Gi"));
    for pool in &mut site.pools {
        let faults = [Supply::NeverComes, Supply::ReportsError];
        pool.supply = faults.get(dice.random_range(0..8)).copied().unwrap_or(Supply::Works);
        pool.group.fault = dice.random_ratio(1, 8).then(|| "no answer".into());
    }
}

fn tick(site: &mut Site, dice: &mut StdRng, seed: u64) {
    site.live();
    let before = APPS.map(|app| site.ready(app));
    for action in site.plan() {
        match dice.random_range(0..20) {
            // The autoscaler is killed, with its memory stored and the rest of its actions undone.
            0 => break,
            // The reply is lost.
            1 => site.carry_out(&action),
            _ => {
                site.carry_out(&action);
                site.memory.done(&action, site.now);
            }
        }
    }
    if dice.random_ratio(1, 50) {
        site.vertical.0 = None;
    }
    site.update_pods();
    for (app, before) in APPS.into_iter().zip(before) {
        let least = replicas(site, app) - replicas(site, app) / 2;
        assert!(site.ready(app) >= least.min(before), "seed {seed}: {app} is over its budget {}", site.describe());
    }
}
