//! A pass over many VPAs.

use podfit_world::VpaKey;
use serde_json::json;

use super::driver::updater_for;
use super::scene::Scene;
use crate::updater::{Call, Event};

const VPAS: usize = 450;

fn many_vpas() -> Scene {
    let mut scene = Scene::new("Off", 0, "100m", "100Mi");
    for name in (0..VPAS).map(|number| format!("vpa-{number:03}")) {
        let spec =
            json!({ "targetRef": { "kind": "Deployment", "name": name }, "updatePolicy": { "updateMode": "Off" } });
        scene.put("VerticalPodAutoscaler", &name, json!({ "spec": spec }));
    }
    scene
}

fn planned(calls: &[Call]) -> Vec<&str> {
    let names = calls.iter().filter_map(|call| match call {
        Call::Planned { vpa, .. } => Some(vpa.name()),
        _ => None,
    });
    names.collect()
}

#[test]
fn a_change_does_not_wait_for_the_end_of_a_pass() {
    let scene = many_vpas();
    let mut updater = updater_for(&scene);
    updater.on([Event::Version(Some(scene.minor))], &scene.world, scene.now);
    let calls = updater.on([Event::VpaChanged(VpaKey::new("ns", "vpa-449"))], &scene.world, scene.now);
    assert!(planned(&calls).contains(&"vpa-449") && updater.is_in_pass());
}

#[test]
fn a_pass_plans_every_vpa_once_even_if_the_next_pass_is_due() {
    let scene = many_vpas();
    let mut updater = updater_for(&scene);
    let mut calls = updater.on([Event::Version(Some(scene.minor))], &scene.world, scene.now);
    for _ in 0..VPAS {
        if updater.is_in_pass() {
            calls.extend(updater.on([Event::Pass], &scene.world, scene.now));
        }
    }
    let names: Vec<_> = (0..VPAS).map(|number| format!("vpa-{number:03}")).collect();
    assert_eq!(planned(&calls), names);
    assert!(matches!(calls.last(), Some(Call::PassFinished)));
}
