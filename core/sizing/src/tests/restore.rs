//! Giving pods their template's resources again.

use podfit_api::Resource::{Cpu, Memory};

use super::program::Program;
use super::scene::*;
use super::site::Site;

/// Three pods that podfit has resized or replaced, now in `mode`.
fn sized(mode: &str, template: [&str; 2], target: [&str; 2]) -> Site {
    let mut scene = Scene::new("Initial", 3, template[0], template[1]);
    scene.recommend(target[0], target[1]);
    scene.pods.clear();
    scene.replenish(true);
    scene.vpa["spec"]["updatePolicy"]["updateMode"] = mode.into();
    scene.annotate("restore", "true");
    Site::new(scene, Program::default())
}

#[test]
fn pods_return_in_place_in_every_mode_and_new_pods_are_left_alone() {
    for mode in ["Off", "Initial", "Recreate", "InPlace", "InPlaceOrRecreate"] {
        let mut site = sized(mode, ["500m/1", "1Gi/1Gi"], ["25m", "250Mi"]);
        site.run(MINUTE);
        let template = site.scene.template;
        assert!(site.scene.pods.iter().all(|pod| pod.running == template), "{mode}: {}", site.describe());
        assert_eq!((site.scene.admitted().spec, site.scene.evictions), (template, 0));
        assert_eq!(site.reason("Restored"), "AllPods");
    }
}

#[test]
fn what_no_resize_can_undo_is_evicted_within_the_budget_or_named() {
    let mut site = sized("Recreate", ["", "1Gi"], ["25m", "250Mi"]);
    for _ in 0..24 {
        site.tick();
        assert!(site.scene.ready() >= 2);
    }
    assert_eq!((site.scene.sizes(Cpu), site.scene.evictions), (vec!["none".to_owned(); 3], 3));
    assert_eq!(
        (
            site.reason("Restored"),
            site.scene.observe().annotation("podfit.io/updater-state").is_some_and(|it| it.contains("backOff"))
        ),
        ("AllPods".into(), false)
    );

    let mut site = sized("InPlace", ["", "1Gi"], ["25m", "250Mi"]);
    site.run(MINUTE);
    assert_eq!(site.scene.sizes(Memory), ["1Gi"; 3], "what can be undone is undone");
    let restored = site.condition("Restored").unwrap();
    assert!(restored.reason == "PodsLeft" && restored.message.contains("web-004 (CannotResize)"), "{restored:?}");
}

#[test]
fn a_pod_is_not_restored_into_an_oom_kill_and_a_running_job_is_not_shrunk() {
    let mut site = sized("InPlaceOrRecreate", ["100m", "256Mi/256Mi"], ["100m", "1Gi"]);
    site.program.memory = amount("800Mi");
    site.live();
    site.run(MINUTE);
    assert_eq!((site.scene.sizes(Memory), site.scene.evictions), (vec!["1Gi/1Gi".to_owned(); 3], 0));
    assert!(site.condition("Restored").unwrap().message.contains("(MemoryInUse)"));

    let mut site = sized("InPlaceOrRecreate", ["100m", "256Mi/256Mi"], ["100m", "1Gi"]);
    site.scene.owned_by("Job");
    site.run(MINUTE);
    assert_eq!(site.scene.resizes + site.scene.evictions, 0);
    assert!(site.condition("Restored").unwrap().message.contains("(RunningJob)"));
}
