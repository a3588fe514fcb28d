//! The names that releases have published are all still there. `tests/released` has the lists, and the Rust interface.

use std::process::Command;

use testbed::*;

fn released(file: &str) -> Value {
    yaml(&std::fs::read_to_string(repository().join("tests/released").join(file)).unwrap()).remove(0)
}

#[test]
fn every_released_flag_is_in_the_help() {
    for (line, flags) in released("names.yaml")["flags"].as_object().unwrap() {
        let mut words = line.split(' ');
        let help = run(Command::new(binary(words.next().unwrap())).args(words).arg("--help"));
        let listed: Vec<_> = help.split([' ', '\n', '[', ',']).collect();
        let gone: Vec<_> = flags.text().split(' ').filter(|flag| !listed.contains(flag)).collect();
        assert_eq!(gone, [""; 0], "{line}");
    }
}

#[test]
fn every_released_metric_annotation_and_reason_is_a_string_in_a_program() {
    let programs = ["recommender", "updater", "webhook", "hpa"].map(|name| binary(&format!("podfit-{name}")));
    let strings = run(Command::new("readelf").args(["--wide", "--string-dump=.rodata"]).args(programs));
    let names = released("names.yaml");
    let gone: Vec<_> = names["words"].text().split(' ').filter(|word| !strings.contains(word)).collect();
    assert_eq!(gone, [""; 0]);
}

#[test]
fn the_plugins_data_has_every_released_key() {
    let file = scratch_dir("replay").join("usage.csv");
    let rows: String = (0..72).map(|hour| format!("{},0.5,1e9\n", hour * 3600)).collect();
    std::fs::write(&file, format!("t_seconds,cpu_cores,memory_bytes\n{rows}")).unwrap();
    let replay = run(Command::new(binary("kubectl-podfit")).args(["replay", "-o", "json"]).arg(file));
    let replay: Value = serde_json::from_str(&replay).unwrap();
    for key in released("names.yaml")["replayKeys"].text().split(' ') {
        assert!(replay.pointer(key).is_some(), "{key} is gone");
    }

    // Another test holds this snapshot against what `get` prints.
    let (_command, get) = include_str!("../plugin/snapshots/get-yaml.txt").split_once('\n').unwrap();
    assert_holds(&yaml(get)[0], &released("get.yaml"));
}

#[track_caller]
fn assert_holds(now: &Value, released: &Value) {
    match released {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| assert_holds(now.get(key).expect(key), value)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_holds(&now[index], item)),
        _ => assert_eq!(now, released),
    }
}
