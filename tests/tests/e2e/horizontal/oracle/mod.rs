//! The differential test: kube-controller-manager and podfit play the same scenarios in turn, in one cluster.

mod scenario;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Instant;

use podfit_api::Amount;
use scenario::{Metric, Pod, Scenario, Shape, Source, State};
use stage::Stage;
use testbed::*;

const SEEDS: u64 = 200;
const GATES: &str = "--feature-gates=HPAConfigurableTolerance=true,HPAScaleToZero=true";
const SETTINGS: [&str; 3] = [
    "--horizontal-pod-autoscaler-sync-period=1s",
    "--horizontal-pod-autoscaler-downscale-stabilization=1h",
    "--horizontal-pod-autoscaler-cpu-initialization-period=1h",
];

/// Each scenario's replicas, rescales, condition reasons and figures.
type Outcomes = BTreeMap<String, Value>;

/// Where podfit differs on purpose, with the replicas of kube-controller-manager and of podfit.
fn differences() -> Vec<(Scenario, i64, i64)> {
    let cpu = || {
        vec![Metric::resource(
            Source::Cpu,
            false,
            json!({"type": "Utilization", "averageUtilization": 60}),
            [Some(900); 2],
        )]
    };
    let idle_neighbours = [vec![Pod::ready(); 4], vec![Pod { foreign: true, share: 33, ..Pod::ready() }; 4]].concat();
    let shared_labels = Scenario { metrics: cpu(), pods: idle_neighbours, ..Scenario::steady("shared-labels", 4) };
    let bare = vec![Pod { shape: Shape::BareSidecar, ..Pod::ready() }; 4];
    let bare_sidecar = Scenario { metrics: cpu(), pods: bare, ..Scenario::steady("bare-sidecar", 4) };
    let surge = Scenario {
        metrics: vec![Metric::external(
            "surge",
            json!({"type": "AverageValue", "averageValue": "10"}),
            [Some(205_000); 2],
        )],
        replicas: 20,
        ..Scenario::steady("surge", 22)
    };
    let overloaded = Scenario {
        metrics: vec![Metric::external("overloaded", json!({"type": "Value", "value": "100"}), [Some(300_000); 2])],
        pods: vec![Pod { state: State::Lapsed, ..Pod::ready() }; 4],
        behavior: json!({
            "scaleUp": {"policies": [{"type": "Pods", "value": 20, "periodSeconds": 1800}]},
            "scaleDown": {"stabilizationWindowSeconds": 0},
        }),
        ..Scenario::steady("overloaded", 4)
    };
    vec![(shared_labels, 4, 6), (bare_sidecar, 4, 6), (surge, 22, 20), (overloaded, 1, 12)]
}

#[test]
fn seeded_scenarios_end_as_they_do_under_kube_controller_manager() {
    let api_server_flags = &[GATES, "--disable-admission-plugins=ServiceAccount"];
    let cluster =
        Cluster::start(Options { controllers: "", simulated_node: false, api_server_flags, ..Options::default() });
    let scenarios = (0..SEEDS).map(Scenario::seeded).chain(differences().into_iter().map(|(scenario, ..)| scenario));
    let stage = Stage::set(&cluster, scenarios.collect());
    let (seeded, differing) = stage.scenarios.split_at(SEEDS as usize);

    let (expected, mut unlike) = play(&cluster, &stage, &seeded.iter().chain(differing).collect::<Vec<_>>());
    check_coverage(&expected);
    // On a busy machine either controller can lose a read or a status write. A real difference shows again when its
    // scenario is played with few others.
    if (1..=SEEDS as usize / 10).contains(&unlike.len()) {
        eprintln!("Playing these again: {unlike:#?}");
        let cast: Vec<_> = seeded.iter().filter(|it| unlike.contains_key(&it.name)).chain(differing).collect();
        unlike = play(&cluster, &stage, &cast).1;
    }
    assert!(unlike.is_empty(), "{} scenarios differ: {unlike:#?}", unlike.len());
}

/// Plays both acts under each controller. Returns the oracle's outcomes, and how podfit's differ from them, by scenario.
fn play(cluster: &Cluster, stage: &Stage, cast: &[&Scenario]) -> ([Outcomes; 2], BTreeMap<String, String>) {
    let observe = begin(cluster, stage, cast);
    let oracle = super::built_in_controller(cluster, &[&SETTINGS[..], &[GATES]].concat());
    let expected = [0, 1].map(|act| {
        stage.act.store(act, Ordering::SeqCst);
        settle(stage, cast, &observe)
    });
    drop(oracle);

    let observe = begin(cluster, stage, cast);
    let worker = cluster.start_component("hpa", &[&SETTINGS[..], &["--hpa-controller", "--kube-api-qps=200"]].concat());
    let on_purpose = differences();
    let alike = || cast.iter().filter(|it| on_purpose.iter().all(|(scenario, ..)| scenario.name != it.name));
    let mut unlike = BTreeMap::new();
    for (act, expected) in expected.iter().enumerate() {
        stage.act.store(act, Ordering::SeqCst);
        let start = Instant::now();
        unlike.extend(wait_up_to(seconds(400), "podfit to settle", || {
            worker.wait_passes(1);
            let actual = observe();
            let describe = |it: &&Scenario| {
                let (theirs, ours) = (&expected[&it.name], &actual[&it.name]);
                (theirs != ours)
                    .then(|| (it.name.clone(), format!("act {act} of {it:?}: oracle {theirs}, podfit {ours}")))
            };
            let unlike: Vec<_> = alike().filter_map(describe).collect();
            (unlike.is_empty() || start.elapsed() > seconds(120)).then_some(unlike)
        }));
    }

    for (Scenario { name, .. }, theirs, ours) in on_purpose {
        assert_eq!(expected[1][&name]["replicas"], theirs, "{name}");
        wait_eq(&format!("the replicas of {name}"), ours, || observe()[&name]["replicas"].clone());
    }
    wait("a warning that names the container", || {
        let events = cluster.within("bare-sidecar").list("events");
        events.iter().any(|event| event["reason"] == "MissingRequest" && event["message"].text().contains("proxy"))
    });
    (expected, unlike)
}

/// Resets the stage, and returns a way to read the outcomes since.
fn begin(cluster: &Cluster, stage: &Stage, cast: &[&Scenario]) -> impl Fn() -> Outcomes {
    stage.reset(cluster, cast);
    let by_name = |path| -> Outcomes {
        let list = cluster.call("GET", path, &Value::Null).unwrap();
        list["items"].items().iter().map(|item| (item.name().to_owned(), item.clone())).collect()
    };
    let generation = |target: &Value| target["metadata"]["generation"].as_i64().unwrap();
    let before = by_name("/apis/apps/v1/replicasets");
    // 1.33 spells memory in plain bytes. podfit spells it as 1.34 does, with a binary suffix.
    let spelling_differs = cluster.minor_version() == 33;
    move || {
        let targets = by_name("/apis/apps/v1/replicasets");
        let outcome = |(name, hpa): (String, Value)| {
            let (status, target) = (&hpa["status"], &targets[&name]);
            let condition =
                |kind| format!("{} {}", hpa.condition(kind)["status"].text(), hpa.condition(kind)["reason"].text());
            let mut metrics = status["currentMetrics"].items().to_vec();
            if spelling_differs {
                metrics.iter_mut().for_each(evaluate_average);
            }
            let outcome = json!({
                "replicas": target["spec"]["replicas"],
                "rescales": generation(target) - generation(&before[&name]),
                "counts": [status["currentReplicas"].as_i64().unwrap_or(0), status["desiredReplicas"]],
                "scaled": status["lastScaleTime"].is_string(),
                "conditions": (["AbleToScale", "ScalingActive", "ScalingLimited"].map(condition)),
                "metrics": metrics,
            });
            (name, outcome)
        };
        by_name("/apis/autoscaling/v2/horizontalpodautoscalers").into_iter().map(outcome).collect()
    }
}

/// Replaces a resource metric's average with its value in thousandths.
fn evaluate_average(metric: &mut Value) {
    for kind in ["resource", "containerResource"] {
        if let Some(average) = metric.pointer_mut(&format!("/{kind}/current/averageValue")) {
            *average = average.text().parse::<Amount>().unwrap().milli().into();
        }
    }
}

/// Waits until nothing has changed over two rounds of the oracle's queue.
fn settle(stage: &Stage, cast: &[&Scenario], observe: impl Fn() -> Outcomes) -> Outcomes {
    let round: usize = cast.iter().map(|scenario| scenario.metrics.len()).sum();
    let mut last = Outcomes::new();
    wait_up_to(seconds(600), "kube-controller-manager to settle", || {
        let reads = stage.reads.load(Ordering::SeqCst);
        wait("two rounds", || stage.reads.load(Ordering::SeqCst) >= reads + 2 * round);
        let now = observe();
        (std::mem::replace(&mut last, now.clone()) == now).then_some(now)
    })
}

/// The seeds must reach every reason, or agreement would mean little.
fn check_coverage(acts: &[Outcomes]) {
    let outcomes = || acts.iter().flat_map(Outcomes::values);
    let seen: BTreeSet<_> =
        outcomes().flat_map(|it| it["conditions"].items()).filter_map(|it| it.text().split(' ').nth(1)).collect();
    let reasons = "SucceededGetScale ReadyForNewScale ScaleUpStabilized ScaleDownStabilized ValidMetricFound ScalingDisabled \
        FailedGetResourceMetric FailedGetContainerResourceMetric FailedGetPodsMetric FailedGetObjectMetric \
        FailedGetExternalMetric DesiredWithinRange ScaleUpLimit ScaleDownLimit TooManyReplicas TooFewReplicas";
    let missed: Vec<_> = reasons.split(' ').filter(|reason| !seen.contains(reason)).collect();
    assert!(missed.is_empty(), "no scenario ends in {missed:?}");
    let scaled = acts[1].values().filter(|it| it["scaled"] == true).count();
    assert!(scaled > SEEDS as usize / 3, "only {scaled} scenarios are rescaled");
}
