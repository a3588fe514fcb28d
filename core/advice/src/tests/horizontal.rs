//! A VPA and an HPA on the same CPU, in a closed loop: the real recommender, update rule and replica engine, for a week.

use podfit_api::Resource::Cpu;
use podfit_model::DAY;
use podfit_replicas::{self as engine, PodTarget, Rules, Situation, Warmup};

use super::*;

const STEP: Seconds = 10 * MINUTE;
const UTILIZATION: i32 = 60;

/// How things stood at one step.
#[derive(Clone, Copy, Debug)]
struct State {
    replicas: i32,
    /// The first pod's, in millicores.
    request: i64,
    /// In percent of all requests.
    utilization: i64,
}

fn spec(millicores: i64) -> Value {
    json!({"containers": [container("app", [&format!("{millicores}m"), "1Gi"])]})
}

impl Scene {
    /// Ten pods that request 1 CPU, under an HPA with this metric target.
    fn scaled(min: i32, max: i32, target: Value) -> Self {
        let mut scene = Self::with_policy("", json!([{"containerName": "*", "controlledResources": ["cpu"]}]));
        scene.roll_out(10, spec(1000));
        let metrics = json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
        let hpa =
            json!({"scaleTargetRef": {"name": "web"}, "minReplicas": min, "maxReplicas": max, "metrics": metrics});
        scene.apply(Kind::Hpa, json!({"metadata": {"name": "web"}, "spec": hpa}));
        scene
    }

    fn run_at(&mut self, requests: &[i64]) {
        self.run_pods(requests.len(), |index| running(&spec(requests[index])["containers"][0]));
    }

    /// The updater's resizes, as pod and millicores.
    fn resizes(&self) -> Vec<(usize, i64)> {
        let number = |pod: &Pod| pod.meta.name["web-".len()..].parse().unwrap();
        self.plan().iter().map(|(pod, resources)| (number(pod), Cpu.whole(resources.request(Cpu)))).collect()
    }
}

/// A week under `load`, in cores by the day, shared evenly among the pods. If `visible` is false, the recommender is
/// kept from seeing that the HPA depends on requests, and so works as upstream's does.
fn week(min: i32, max: i32, visible: bool, load: impl Fn(f64) -> f64) -> (Scene, Vec<State>) {
    let mut scene =
        Scene::scaled(min, max, if visible { json!({"averageUtilization": UTILIZATION}) } else { json!({}) });
    let (rules, settings) = (Rules { min, max, behavior: None }, engine::Settings::default());
    let mut history = engine::History::new(10, None, Timestamp::from_second(scene.now).unwrap());
    let (mut requests, mut running, mut states) = (vec![1000; 10], Vec::new(), Vec::new());
    for step in 0..7 * DAY / STEP {
        let changed = running != requests;
        if changed {
            scene.run_at(&requests);
            running.clone_from(&requests);
        }
        let (demand, replicas) = ((load((step * STEP) as f64 / DAY as f64) * 1000.0) as i64, requests.len() as i32);
        states.push(State { replicas, request: requests[0], utilization: 100 * demand / requests.iter().sum::<i64>() });
        let (usage, writes) = (demand / i64::from(replicas), scene.writes);
        scene.pass(STEP, Some((usage, GI)));

        let now = Timestamp::from_second(scene.now).unwrap();
        let situation = Situation { settings: &settings, rules: &rules, current: replicas, now };
        let pods: Vec<_> = requests.iter().map(|request| engine::Pod::steady(*request, usage, now)).collect();
        let proposal =
            engine::per_pod(&situation, &pods, PodTarget::Utilization(UTILIZATION), Warmup::Misleading).unwrap();
        let wanted = history.decide(&situation, proposal.replicas).replicas;
        history.rescaled(replicas, wanted, now);

        if changed || scene.writes > writes {
            scene.resizes().into_iter().for_each(|(pod, request)| requests[pod] = request);
        }
        // The webhook gives new pods the target.
        requests.resize(wanted as usize, scene.target("app", Cpu).unwrap());
    }
    (scene, states)
}

/// How often a figure turns from rising to falling, or back.
fn reversals(states: &[State], figure: impl Fn(&State) -> i64) -> usize {
    let moves = states.windows(2).map(|pair| (figure(&pair[1]) - figure(&pair[0])).signum()).filter(|sign| *sign != 0);
    moves.collect::<Vec<_>>().windows(2).filter(|pair| pair[0] != pair[1]).count()
}

fn daily(day: f64) -> f64 {
    1.0 - 0.6 * (day * std::f64::consts::TAU).cos()
}

#[test]
fn steady_load_keeps_its_ten_pods_where_sizing_by_the_pod_runs_away() {
    let (scene, states) = week(2, 30, true, |_| 6.0);
    assert!(states.iter().all(|state| (state.replicas, state.request) == (10, 1000)));
    scene.assert_condition("ScaledHorizontally", &["True RequestHeld", "cpu at 60%"]);
    assert!(week(2, 30, false, |_| 6.0).1.last().unwrap().replicas >= 22);
}

#[test]
fn daily_load_moves_only_the_replicas() {
    let (_, states) = week(2, 30, true, |day| 6.0 * daily(day));
    assert!(states.iter().all(|state| state.request == 1000));
    assert_eq!(reversals(&states, |state| state.replicas.into()), 14, "one peak and one trough a day");
}

#[test]
fn a_workload_that_idles_at_its_minimum_ends_up_reserving_a_fifth_or_less() {
    for load in [|_| 0.6, |day| 0.6 * daily(day) / 1.6] {
        let (scene, states) = week(10, 30, true, load);
        assert!(states.iter().all(|state| state.replicas == 10));
        assert!(states.last().unwrap().request <= 200, "{:?}", states.last());
        assert_eq!(reversals(&states, |state| state.request), 0);
        scene.assert_condition("ScaledHorizontally", &["IdleAtMinReplicas", "(10)"]);
    }
}

#[test]
fn load_that_outgrows_the_maximum_gets_back_under_its_target() {
    let (scene, states) = week(2, 15, true, |day| 6.0 + 4.0 * day.min(5.0));
    assert!(states[6 * 144..].iter().all(|state| state.utilization <= i64::from(UTILIZATION)), "{:?}", states.last());
    assert_eq!(reversals(&states, |state| state.request), 0);
    assert!(reversals(&states, |state| state.replicas.into()) <= 1, "the larger request frees a few replicas, once");
    scene.assert_condition("ScaledHorizontally", &["PressingOnMaxReplicas", "(15)"]);
}

#[test]
fn the_held_request_follows_the_template_and_a_target_by_value_changes_nothing() {
    let mut scene = Scene::scaled(2, 30, json!({"averageUtilization": UTILIZATION}));
    scene.run(MINUTE, 500, GI);
    scene.roll_out(10, spec(1500));
    scene.run(MINUTE, 500, GI);
    assert_eq!(scene.target("app", Cpu), Some(1500));

    let mut scene = Scene::scaled(2, 30, json!({"averageValue": "500m"}));
    scene.run(MINUTE, 500, GI);
    assert_eq!(scene.target("app", Cpu), Some(587));
    scene.assert_condition("ScaledHorizontally", &["absent"]);
}
