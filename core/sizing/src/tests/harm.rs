//! Ordinary programs that a smaller size hurts.

use std::time::Duration;

use podfit_api::Resource::{Cpu, Memory};
use serde_json::json;

use super::program::{Outage, Program};
use super::scene::*;
use super::site::{Site, TICK};
use crate::trial::{Finding, KnownSizes};

const IN_PLACE: &str = "InPlaceOrRecreate";

fn all_ready(scene: &Scene) -> bool {
    scene.ready() == scene.replicas
}

fn one_is_broken(scene: &Scene) -> bool {
    scene.pods.iter().any(|pod| pod.down)
}

fn limits(site: &Site, resource: podfit_api::Resource) -> Vec<String> {
    site.scene.pods.iter().map(|pod| resource.readable(pod.spec.limit(resource).unwrap())).collect()
}

/// It starts in 20 seconds with 300m, and its start-up probe gives it 30.
fn slow_starter(mode: &str, replicas: usize) -> Site {
    let program = Program { start_work: amount("6"), start_probe: Some(Duration::from_secs(30)), ..Program::default() };
    let mut site = Site::new(Scene::new(mode, replicas, "300m/300m", "256Mi"), program);
    site.scene.recommend("25m", "256Mi");
    site
}

/// It exits at its start if its memory limit is below 600Mi.
fn hidden_minimum(mode: &str, replicas: usize) -> Site {
    let program = Program { least_limit: amount("600Mi"), ..Program::default() };
    let mut site = Site::new(Scene::new(mode, replicas, "100m", "1Gi/1Gi"), program);
    site.scene.recommend("100m", "250Mi");
    site
}

#[test]
fn one_idle_sample_lowers_no_cpu_limit() {
    let mut site = slow_starter(IN_PLACE, 2);
    site.scene.low_confidence(true);
    site.idle(MINUTE * 30);
    assert_eq!(site.scene.sizes(Cpu), ["25m/300m"; 2]);
    site.roll_out();
    site.until(MINUTE, all_ready);
    assert_eq!((site.reason("Capped"), site.scene.sizes(Cpu)), ("LowConfidence".into(), vec!["25m/300m".into(); 2]));
}

#[test]
fn a_start_that_is_starved_is_rolled_back_and_the_limit_stays() {
    let mut site = slow_starter(IN_PLACE, 2);
    site.idle(HOUR);
    assert_eq!(limits(&site, Cpu), ["25m"; 2], "an idle program survives any limit");
    site.scene.pods.remove(0);
    site.until(MINUTE, one_is_broken);
    assert_eq!(limits(&site, Cpu), ["25m", "150m"], "a new pod starts one step below what is known to work");
    site.until(MINUTE, all_ready);
    site.idle(HOUR);
    assert_eq!((limits(&site, Cpu), site.reason("RolledBack")), (vec!["300m".to_owned(); 2], "Restart".into()));
    assert_eq!(site.scene.admitted().spec.readable(Cpu), "25m/300m");
    assert!(matches!(site.driver.findings[..], [Finding::Harm { .. }]), "{}", site.describe());

    site.scene.image = "web:2".into();
    site.program.start_work = Default::default();
    site.roll_out();
    site.idle(HOUR);
    assert_eq!((limits(&site, Cpu), site.condition("RolledBack")), (vec!["25m".to_owned(); 2], None));
}

#[test]
fn a_database_that_uses_all_of_a_lowered_cpu_limit_gets_it_back() {
    let mut site = Site::new(Scene::new(IN_PLACE, 1, "250m/250m", "256Mi/256Mi"), Program::default());
    site.scene.recommend("25m", "256Mi");
    site.idle(HOUR);
    assert_eq!(site.scene.sizes(Cpu), ["25m/25m"]);
    site.program.cpu = amount("1");
    site.until(MINUTE * 2, |scene| scene.sizes(Cpu) == ["250m/250m"]);
    site.program.cpu = amount("5m");
    site.idle(HOUR * 2);
    assert_eq!((site.scene.sizes(Cpu), site.reason("RolledBack")), (vec!["250m/250m".into()], "CpuAtLimit".into()));
    assert_eq!((site.scene.evictions, site.scene.pods[0].restarts), (0, 0));
}

#[test]
fn a_limit_halves_in_one_pod_and_the_others_follow_after_the_trial_period() {
    let mut site = Site::new(Scene::new(IN_PLACE, 3, "100m", "1Gi/1Gi"), Program::default());
    site.scene.recommend("100m", "200Mi");
    site.idle(MINUTE * 9);
    assert_eq!(site.scene.sizes(Memory), ["200Mi/512Mi", "200Mi/1Gi", "200Mi/1Gi"], "a request falls at once");
    assert_eq!(site.reason("Capped"), "OnTrial");
    site.idle(MINUTE * 5);
    assert_eq!(limits(&site, Memory), ["256Mi", "512Mi", "512Mi"]);
    site.idle(MINUTE * 25);
    assert_eq!(site.scene.sizes(Memory), ["200Mi/200Mi"; 3], "limits end in the template's ratio");
    assert_eq!((site.scene.evictions, site.driver.plan.conditions().len()), (0, 0));

    site.scene.recommend("100m", "4Gi");
    site.run(TICK * 2);
    assert_eq!(site.scene.sizes(Memory), ["4Gi/4Gi"; 3], "an increase is no trial");
}

#[test]
fn a_declared_heap_keeps_its_room_and_is_named() {
    let from_limit = json!({ "resourceFieldRef": { "resource": "limits.memory" } });
    let cases = [
        (json!({ "args": ["-XX:MaxRAMPercentage=50"] }), "MaxRAMPercentage", "1Gi"),
        (json!({ "env": [{ "name": "GOMEMLIMIT", "valueFrom": from_limit }] }), "GOMEMLIMIT", "1Gi"),
        (json!({ "command": ["sh", "-c", "exec java -Xmx400m -jar app.jar"] }), "-Xmx", "400Mi"),
        (json!({ "env": [{ "name": "NODE_OPTIONS", "value": "--max-old-space-size=400" }] }), "max-old-space", "400Mi"),
    ];
    for (extras, setting, least) in cases {
        let mut site = Site::new(Scene::new(IN_PLACE, 1, "100m", "1Gi/1Gi"), Program::default());
        site.scene.container_extras = extras;
        site.scene.recommend("100m", "200Mi");
        site.idle(MINUTE * 40);
        for spec in [site.scene.pods[0].spec, site.scene.admitted().spec] {
            assert!(spec.limits.memory >= Some(amount(least).scale(11, 10).min(amount("1Gi"))), "{setting}: {spec:?}");
        }
        let capped = site.condition("Capped").unwrap();
        assert!(capped.reason == "DeclaredHeap" && capped.message.contains(setting), "{capped:?}");

        site.scene.annotate("shrink-heap", "true");
        site.idle(MINUTE * 40);
        assert_eq!(limits(&site, Memory) == ["200Mi"], least == "1Gi", "{setting}: only a heap that follows may fall");
    }
}

#[test]
fn an_exit_below_a_limit_is_undone_by_an_eviction_that_only_a_pdb_stops() {
    let mut site = hidden_minimum("Recreate", 2);
    site.until(MINUTE, one_is_broken);
    site.scene.annotate("maintenance-window", "Sun 01:00-02:00");
    let lower_only = json!([{ "resources": ["memory"], "changeRequirement": "TargetLowerThanRequests" }]);
    site.scene.vpa["spec"]["updatePolicy"]["evictionRequirements"] = lower_only;
    site.scene.vpa["spec"]["updatePolicy"]["minReplicas"] = 5.into();
    site.scene.pdb = Some(2);
    site.run(MINUTE);
    assert_eq!((site.reason("UpdateHeld"), site.scene.evictions), ("PodDisruptionBudget".into(), 1));
    site.scene.pdb = Some(1);
    site.until(MINUTE + TICK * 3, all_ready);
    assert_eq!((limits(&site, Memory), site.scene.evictions), (vec!["1Gi".to_owned(); 2], 2));
}

#[test]
fn a_start_that_races_with_the_rollback_does_not_clear_the_size() {
    let mut scene = Scene::new("InPlaceOrRecreate", 2, "100m", "1Gi/1Gi");
    scene.update.trial_period = MINUTE * 10;
    scene.pods.iter_mut().for_each(|pod| pod.usage = Some(amount("100Mi")));
    scene.recommend("100m", "250Mi");
    scene.run(4);
    let on_trial = scene.pods.iter().position(|pod| pod.spec.limit(Memory) == Some(amount("512Mi"))).unwrap();
    let pass_and_act = |scene: &mut Scene| {
        scene.act();
        scene.actuate();
        scene.pass(TICK);
    };
    scene.pass(TICK);
    scene.crash(on_trial, true);
    (0..2).for_each(|_| pass_and_act(&mut scene));
    assert_eq!(scene.pods[on_trial].spec.limit(Memory), Some(amount("1Gi")));

    // The kubelet was already starting it at the old size. That run exits too, and the next one lives.
    scene.pods[on_trial].started = scene.now;
    scene.pass(TICK);
    scene.crash(on_trial, false);
    pass_and_act(&mut scene);
    for _ in 0..3 {
        scene.pass(MINUTE * 11);
        scene.run(3);
        assert!(
            scene.pods.iter().all(|pod| pod.spec.limit(Memory) == Some(amount("1Gi"))),
            "{:?}",
            scene.sizes(Memory)
        );
    }
}

#[test]
fn in_mode_initial_new_pods_are_the_trial_and_nothing_is_evicted() {
    let mut site = hidden_minimum("Initial", 2);
    site.run(MINUTE);
    site.scene.pods.remove(0);
    site.run(MINUTE * 2);
    assert_eq!(
        (limits(&site, Memory), site.scene.evictions + site.scene.resizes),
        (vec!["1Gi".into(), "512Mi".into()], 0)
    );
    assert!(site.condition("UpdateHeld").unwrap().message.contains("delete the pod"));
    assert_eq!(site.scene.admitted().spec.readable(Memory), "1Gi/1Gi");

    site.scene.pods.remove(1);
    site.idle(MINUTE * 12);
    assert_eq!(site.scene.admitted().spec.readable(Memory), "250Mi/1Gi", "the limit was the cause, not the request");
}

#[test]
fn a_raised_template_is_a_floor_for_a_day() {
    let mut site = Site::new(Scene::new(IN_PLACE, 2, "100m", "512Mi/512Mi"), Program::default());
    site.scene.annotate("observe-for", "0s");
    site.scene.recommend("100m", "250Mi");
    site.idle(MINUTE * 30);
    assert_eq!(site.scene.sizes(Memory), ["250Mi/250Mi"; 2]);

    (site.scene.template, site.program.memory) = (resources("100m", "1536Mi/1536Mi"), amount("980Mi"));
    site.roll_out();
    site.idle(MINUTE * 30);
    assert_eq!(
        (site.scene.sizes(Memory), site.reason("Capped")),
        (vec!["1536Mi/1536Mi".to_owned(); 2], "RaisedTemplate".into())
    );
    assert_eq!((site.scene.pods.iter().map(|pod| pod.restarts).sum::<u32>(), site.scene.evictions), (0, 0));

    site.scene.recommend("100m", "1150Mi");
    for _ in 0..5 {
        site.scene.pass(HOUR * 5);
        site.run(TICK);
    }
    site.idle(MINUTE * 15);
    assert_eq!(site.scene.sizes(Memory), ["1150Mi/1150Mi"; 2]);
}

#[test]
fn a_running_job_is_never_shrunk_and_a_run_that_is_killed_gives_the_next_its_memory_for_good() {
    let mut scene = Scene::new(IN_PLACE, 1, "100m", "600Mi/600Mi");
    scene.owned_by("Job");
    let mut site = Site::new(scene, Program::default());
    site.scene.recommend("100m", "250Mi");
    site.idle(MINUTE * 30);
    assert_eq!((site.scene.resizes, site.reason("Capped")), (0, "RunningJob".into()));

    site.roll_out();
    site.run(MINUTE);
    assert_eq!(limits(&site, Memory), ["300Mi"], "a new pod is the trial");
    site.scene.kill(0, true);
    site.scene.pods[0].ended = Some("Failed");
    site.run(TICK);
    for _ in 0..3 {
        site.roll_out();
        site.run(MINUTE);
        assert_eq!(limits(&site, Memory), ["600Mi"]);
        site.scene.pods[0].ended = Some("Succeeded");
        site.run(TICK);
        site.scene.pass(HOUR * 24 * 7);
        site.run(TICK);
    }
}

#[test]
fn a_jobs_success_passes_its_trial() {
    let mut scene = Scene::new("Initial", 1, "100m", "600Mi/600Mi");
    scene.owned_by("Job");
    let mut site = Site::new(scene, Program::default());
    site.scene.recommend("100m", "100Mi");
    for limit in ["300Mi", "150Mi", "100Mi"] {
        site.run(TICK);
        site.roll_out();
        site.run(TICK * 3);
        assert_eq!(limits(&site, Memory), [limit]);
        site.scene.pods[0].ended = Some("Succeeded");
    }
}

#[test]
fn a_kill_at_a_lowered_limit_is_a_failure_and_a_second_goes_back_to_the_template() {
    let mut site = Site::new(Scene::new(IN_PLACE, 1, "100m", "2Gi/2Gi"), Program::default());
    site.scene.recommend("100m", "1Gi");
    site.run(TICK);
    site.roll_out();
    site.idle(MINUTE * 30);
    site.scene.recommend("100m", "423Mi");
    site.idle(HOUR);
    assert_eq!(limits(&site, Memory), ["423Mi"]);
    for limit in ["1Gi", "2Gi"] {
        site.scene.kill(0, false);
        site.run(TICK * 2);
        assert_eq!((limits(&site, Memory), site.reason("RolledBack")), (vec![limit.to_owned()], "OomKill".into()));
        site.idle(MINUTE * 5);
    }
    for _ in 0..10 {
        site.scene.pass(HOUR * 10);
        site.run(TICK * 2);
    }
    assert_eq!(limits(&site, Memory), ["2Gi"], "it outlasts the floor after a kill");
}

#[test]
fn an_outage_that_all_pods_share_bans_no_size() {
    for (outage, replicas) in [(Outage::NotReady, 3), (Outage::Exits, 3), (Outage::NotReady, 1), (Outage::Exits, 1)] {
        let mut site = Site::new(Scene::new(IN_PLACE, replicas, "100m", "1Gi/1Gi"), Program::default());
        site.scene.recommend("100m", "600Mi");
        site.idle(MINUTE * 3);
        site.program.outage = Some(outage);
        site.run(MINUTE * 4);
        site.program.outage = None;
        site.idle(MINUTE * 50);
        assert_eq!(limits(&site, Memory), vec!["600Mi"; replicas], "{outage:?}: {}", site.describe());
        assert_eq!(site.condition("RolledBack"), None);
    }
}

#[test]
fn a_remedy_reaches_running_pods() {
    let remedies: [fn(&mut Scene); 3] = [
        |scene| scene.annotate("keep-limits", "true"),
        |scene| scene.policy(json!({ "controlledValues": "RequestsOnly" })),
        |scene| scene.settings.keep_limits = true,
    ];
    for (mode, remedy) in [IN_PLACE, "Recreate"].into_iter().flat_map(|mode| remedies.map(|remedy| (mode, remedy))) {
        let mut scene = Scene::new(mode, 2, "200m/400m", "100Mi");
        scene.recommend("25m", "100Mi");
        scene.run(6);
        assert_eq!(scene.sizes(Cpu), ["25m/50m"; 2]);
        remedy(&mut scene);
        scene.run(6);
        assert_eq!(scene.sizes(Cpu), ["25m/400m"; 2], "{mode}");
    }
}

#[test]
fn without_podfits_updater_new_pods_get_the_recommendation_and_upstreams_updater_has_no_cause_to_evict() {
    let mut scene = Scene::new("Recreate", 2, "1/1", "1Gi/1Gi");
    scene.recommend("20m..25m..100m", "200Mi..250Mi..500Mi");
    assert_eq!(scene.admitted().spec, resources("25m/25m", "250Mi/250Mi"));
    scene.low_confidence(true);
    let requests = scene.admitted().spec.requests;
    assert!(requests.cpu <= Some(amount("100m")) && requests.memory <= Some(amount("500Mi")), "{requests:?}");

    scene.low_confidence(false);
    let mut site = Site::new(scene, Program::default());
    site.run(TICK);
    assert_eq!(site.scene.admitted().spec, resources("500m/500m", "512Mi/512Mi"));
    site.scene.pass(HOUR * 12);
    assert_eq!(site.scene.admitted().spec, resources("25m/25m", "250Mi/250Mi"), "podfit's updater has gone");
}

#[test]
fn a_kill_of_the_updater_at_any_point_loses_no_trial_and_no_failure() {
    for mode in ["Recreate", IN_PLACE] {
        for calls in 0..24 {
            let mut site = hidden_minimum(mode, 3);
            site.scene.container_extras = restarts_on_resize();
            site.driver.dies_after = Some(calls);
            for _ in 0..30 {
                site.tick();
                assert!(site.scene.ready() >= 2, "{mode}, after {calls} calls: {}", site.describe());
            }
            site.idle(MINUTE * 3);
            assert!(all_ready(&site.scene), "{mode}, after {calls} calls: {}", site.describe());
            assert_eq!(limits(&site, Memory), ["1Gi"; 3], "{mode}, after {calls} calls: {}", site.describe());
            assert_eq!(site.reason("RolledBack"), "Restart", "{mode}, after {calls} calls: {}", site.describe());
        }
    }
}

#[test]
fn stored_sizes_are_read_and_written_unchanged() {
    let stored = include_str!("../../fixtures/known-sizes-v1.json").trim_end();
    let known: KnownSizes = serde_json::from_str(stored).unwrap();
    let (record, failure) = known.failures().next().unwrap();
    assert_eq!((&*record.container, failure.floor()), ("app", "a memory limit of 1Gi".into()));
    assert_eq!(known.annotation().unwrap(), stored);
}

#[test]
fn a_kill_at_the_templates_limit_is_no_rollback() {
    let mut site = Site::new(Scene::new(IN_PLACE, 2, "100m", "1Gi/1Gi"), Program::default());
    site.scene.recommend("100m", "1Gi");
    site.run(MINUTE);
    site.scene.kill(0, false);
    site.scene.recommend("100m", "1500Mi");
    site.run(MINUTE);
    assert_eq!((limits(&site, Memory), site.condition("RolledBack")), (vec!["1500Mi".to_owned(); 2], None));
}
