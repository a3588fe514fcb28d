//! Upstream's exact answers on synthetic histories, from `fixtures/upstream.json`.
//!
//! A series there is a list of steps, perhaps repeating, perhaps with noise from a linear congruential generator.

use std::collections::BTreeMap;

use podfit_api::{ByResource, Resource};
use serde_json::{Value, json};

use super::{START, reading};
use crate::{Band, Cause, HOUR, History, Kill, PodKey, Settings, UnixTime, checkpoint};

fn cases() -> Vec<Value> {
    let fixture: Value = serde_json::from_str(include_str!("../../fixtures/upstream.json")).unwrap();
    fixture["cases"].as_array().unwrap().clone()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn number(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

fn series(spec: &Value, times: &[i64]) -> Vec<i64> {
    let mut state = spec["lcg"]["seed"].as_u64().unwrap_or(0);
    let value_at = |time: &i64| {
        let phase = spec["period_seconds"].as_i64().map_or(*time, |period| time % period);
        let step = list(&spec["segments"]).iter().rfind(|step| number(&step["from_seconds"]) <= phase).unwrap();
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        number(&step["value"]) + spec["lcg"]["span"].as_u64().map_or(0, |span| (state >> 33) % span) as i64
    };
    let values: Vec<_> = times.iter().map(value_at).collect();
    assert_eq!(values.iter().sum::<i64>(), number(&spec["sum"]));
    values
}

fn settings(input: &Value) -> Settings {
    let mut settings = Settings { containers: list(&input["pods"][0]["containers"]).len(), ..Settings::default() };
    let flag = |name: String| Some(input["flags"][&name].as_str()?.trim_end_matches('h').parse::<f64>().unwrap());
    settings.margin = flag("recommendation-margin-fraction".into()).unwrap_or(settings.margin);
    for (tuning, name) in [(&mut settings.resources.cpu, "cpu"), (&mut settings.resources.memory, "memory")] {
        if let Some(target) = flag(format!("target-{name}-percentile")) {
            let bound = |which| flag(format!("recommendation-{which}-bound-{name}-percentile")).unwrap();
            tuning.percentiles = Band { lower: bound("lower"), target, upper: bound("upper") };
            tuning.half_life = flag(format!("{name}-histogram-decay-half-life")).unwrap() as i64 * HOUR;
        }
    }
    settings
}

/// The history of each container name, and the time of the last sample.
fn play(input: &Value, settings: &Settings) -> (BTreeMap<String, History>, UnixTime) {
    let interval = number(&input["interval_seconds"]);
    let times: Vec<_> = (0..number(&input["samples"])).map(|index| index * interval).collect();
    let mut feeds = Vec::new();
    for pod in list(&input["pods"]) {
        for container in list(&pod["containers"]) {
            let usage = ["cpu_millicores", "memory_bytes"].map(|resource| series(&container[resource], &times));
            feeds.push((pod["name"].as_str().unwrap(), container["name"].as_str().unwrap(), usage));
        }
    }
    let mut histories = BTreeMap::<String, History>::new();
    for (index, time) in times.iter().enumerate() {
        for (pod, container, [cpu, memory]) in &feeds {
            let history = histories.entry((*container).into()).or_default();
            history.add_sample(PodKey::of(pod), reading(START + time, cpu[index], memory[index]), settings);
            let due = |event: &&Value| (time - interval + 1..=*time).contains(&number(&event["at_seconds"]));
            for event in list(&input["oom_events"]).iter().filter(due) {
                let (at, request) = (START + number(&event["at_seconds"]), number(&event["memory_request_bytes"]));
                history.add_kill(PodKey::of(pod), Kill { at, request, cause: Cause::Node { usage: 0 } }, settings);
            }
        }
    }
    (histories, START + times.last().unwrap())
}

/// The figures before the OOM floor. Where nothing is known we recommend nothing, and upstream its minimum.
fn figures(history: &History, now: UnixTime, settings: &Settings) -> Value {
    let band = |resource| match history.estimate(resource, now, settings) {
        Some(estimate) => estimate.with_minimum,
        None => Band::default().at_least(settings.minimum(resource)),
    };
    let ByResource { cpu, memory } = ByResource { cpu: band(Resource::Cpu), memory: band(Resource::Memory) };
    let pair = |cpu, memory| json!({"cpu_millicores": cpu, "memory_bytes": memory});
    json!({
        "lowerBound": pair(cpu.lower, memory.lower),
        "target": pair(cpu.target, memory.target),
        "upperBound": pair(cpu.upper, memory.upper),
    })
}

#[test]
fn every_figure_is_upstreams() {
    assert_eq!(cases().len(), 16);
    for case in cases() {
        let settings = settings(&case["input"]);
        let (histories, now) = play(&case["input"], &settings);
        let found: Value = histories.iter().map(|(name, history)| (name, figures(history, now, &settings))).collect();
        assert_eq!(found, case["expected"], "{}", case["name"]);
    }
}

fn cases_with_checkpoints() -> Vec<Value> {
    let cases: Vec<_> = cases().into_iter().filter(|case| case.get("checkpoints").is_some()).collect();
    assert_eq!(cases.len(), 3);
    cases
}

#[test]
fn upstreams_checkpoints_restore_to_upstreams_figures() {
    for case in cases_with_checkpoints() {
        let settings = Settings::default();
        let status = serde_json::from_value(case["checkpoints"]["app"].clone()).unwrap();
        let history = checkpoint::restore(&status, &BTreeMap::new(), &settings).unwrap();
        assert_eq!(figures(&history, START, &settings), case["expected_after_restore"]["app"], "{}", case["name"]);
    }
}

#[test]
fn our_checkpoints_are_encoded_as_upstreams_are() {
    for case in cases_with_checkpoints() {
        let settings = Settings::default();
        let (histories, now) = play(&case["input"], &settings);
        let mut ours = serde_json::to_value(checkpoint::status(&histories["app"], now, &settings)).unwrap();
        let mut theirs = case["checkpoints"]["app"].clone();
        for histogram in ["cpuHistogram", "memoryHistogram"] {
            // Go's `Exp2` and the platform's may differ in the last bit.
            let total = |status: &mut Value| {
                let fields = status[histogram].as_object_mut().unwrap();
                fields.retain(|_, value| *value != json!({}));
                fields.remove("totalWeight").map_or(0.0, |total| total.as_f64().unwrap())
            };
            let (ours, theirs) = (total(&mut ours), total(&mut theirs));
            assert!((ours - theirs).abs() <= theirs * 1e-12, "{}: {ours} and {theirs}", case["name"]);
        }
        assert_eq!(ours, theirs, "{}", case["name"]);
    }
}
