//! Whenever a request is left outside its bounds, a condition says why.

use podfit_api::Resource;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::program::Program;
use super::scene::*;
use super::site::Site;

/// Things that a valid pod, its VPA or its namespace may have.
const ODDITIES: &[fn(&mut Scene)] = &[
    |scene| on_pod(scene, json!({ "spec": { "os": { "name": "windows" } } })),
    |scene| on_pod(scene, json!({ "spec": { "resources": { "limits": { "cpu": "300m", "memory": "1Gi" } } } })),
    |scene| on_pod(scene, json!({ "spec": { "nodeSelector": { "disk": "none" } } })),
    |scene| on_pod(scene, json!({ "spec": { "schedulerName": "other" } })),
    |scene| on_pod(scene, json!({ "spec": { "restartPolicy": "Never" } })),
    |scene| on_pod(scene, json!({ "spec": { "overhead": { "cpu": "3", "memory": "3Gi" } } })),
    |scene| on_pod(scene, json!({ "metadata": { "labels": { "podfit.io/skip-webhook": "true" } } })),
    |scene| on_pod(scene, one_for_each_node()),
    |scene| merge(&mut scene.container_extras, restarts_on_resize()),
    |scene| merge(&mut scene.container_extras, json!({ "args": ["-Xmx400m"] })),
    |scene| scene.policy(json!({ "controlledValues": "RequestsOnly" })),
    |scene| scene.annotate("keep-limits", "true"),
    |scene| scene.annotate("maintenance-window", "Sun 01:00-02:00"),
    |scene| scene.annotate("observe-for", "24h"),
    |scene| scene.low_confidence(true),
    |scene| scene.pdb = Some(scene.replicas),
    |scene| scene.quota = Some(amount("2Gi")),
    |scene| scene.minor = 33,
    |scene| scene.lease_is_fresh = false,
    |scene| scene.webhook_sizes = false,
    |scene| limit_range(scene, json!({ "type": "Container", "max": { "cpu": "1", "memory": "1Gi" } })),
    |scene| limit_range(scene, json!({ "type": "Pod", "min": { "cpu": "100m", "memory": "400Mi" } })),
];

fn on_pod(scene: &mut Scene, extras: Value) {
    merge(&mut scene.pod_extras, extras);
}

fn limit_range(scene: &mut Scene, limit: Value) {
    scene.put("LimitRange", "range", json!({ "spec": { "limits": [limit] } }));
}

#[test]
fn a_request_that_stays_away_from_its_target_has_a_condition_that_says_why() {
    let (seeds, mut explained) = (seeds(300), 0);
    for seed in 0..seeds {
        let mut dice = StdRng::seed_from_u64(seed);
        let mut pick = |choices: &[&'static str]| choices[dice.random_range(0..choices.len())];
        let mode = pick(&["Recreate", "InPlaceOrRecreate", "InPlace"]);
        let template =
            [pick(&["", "200m", "200m/200m", "100m/1", "0/0"]), pick(&["", "512Mi", "512Mi/512Mi", "400Mi/1Gi"])];
        let target = [pick(&["25m", "600m", "6"]), pick(&["100Mi", "900Mi", "20Gi"])];
        let mut scene = Scene::new(mode, dice.random_range(1..4), template[0], template[1]);
        scene.add_node("node", "4", "8Gi");
        scene.recommend(target[0], target[1]);
        let oddities = [(); 2].map(|()| dice.random_range(0..ODDITIES.len()));
        oddities.iter().for_each(|oddity| ODDITIES[*oddity](&mut scene));
        let mut site = Site::new(scene, Program::default());
        site.idle(MINUTE * 4);

        let is_away = |pod: &Replica| {
            Resource::ALL.into_iter().zip(target).any(|(resource, target)| pod.spec.request(resource) != amount(target))
        };
        if site.scene.pods.iter().any(is_away) {
            let has_reason = site.condition("Capped").or(site.condition("UpdateHeld")).is_some();
            assert!(has_reason, "seed {seed}, {mode}, {template:?} to {target:?}, {oddities:?}: {}", site.describe());
            explained += 1;
        }
    }
    assert!(explained > seeds / 4, "the runs show too little");
}
