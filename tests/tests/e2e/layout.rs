//! The rules of docs/architecture.md on what may import what.

use std::path::Path;
use std::process::Command;

use testbed::*;

/// Each crate of the workspace: its name, its folder, and what it imports outside its tests.
fn crates() -> Vec<(String, String, Vec<String>)> {
    let mut cargo = Command::new(env!("CARGO"));
    let metadata = run(cargo.current_dir(repository()).args(["metadata", "--no-deps", "--format-version=1"]));
    let describe = |package: &Value| {
        let folder = Path::new(package["manifest_path"].text()).parent().unwrap().strip_prefix(repository()).unwrap();
        let imports = package["dependencies"].items().iter().filter(|it| it["kind"].is_null());
        let imports = imports.map(|it| it["name"].text().to_owned()).collect();
        (package["name"].text().to_owned(), folder.display().to_string(), imports)
    };
    serde_json::from_str::<Value>(&metadata).unwrap()["packages"].items().iter().map(describe).collect()
}

fn layer(folder: &str) -> u8 {
    match folder.split('/').next().unwrap() {
        "core" => 0,
        "io" | "certs" => 1,
        "tests" => 3,
        _program => 2,
    }
}

#[test]
fn imports_go_down_and_no_program_imports_another() {
    let crates = crates();
    for (name, folder, imports) in &crates {
        for (other, other_folder, _) in crates.iter().filter(|(other, ..)| imports.contains(other)) {
            let (own, imported) = (layer(folder), layer(other_folder));
            assert!(imported < own || (imported == own && own < 2), "{name} imports {other}");
        }
        let forbidden: &[&str] = match folder.as_str() {
            "io/net" | "io/triggers" => &["kube", "podfit-cluster"],
            _ if layer(folder) == 0 => &["tokio", "hyper", "sled"],
            _ => &[],
        };
        assert!(!imports.iter().any(|it| forbidden.contains(&it.as_str())), "{name} imports one of {forbidden:?}");
    }
}

#[test]
fn the_plugin_builds_no_trigger_client() {
    let tree = ["tree", "--locked", "--package=podfit-cli", "--edges=normal", "--prefix=none"];
    let tree = run(Command::new(env!("CARGO")).current_dir(repository()).args(tree));
    let clients = ["aws-sigv4", "mysql_common", "postgres-protocol", "redis", "tonic"];
    assert_eq!(tree.lines().find(|line| clients.iter().any(|client| line.starts_with(client))), None);
}

#[test]
fn the_core_reads_no_clock_file_or_socket() {
    let mut grep = Command::new("grep");
    grep.current_dir(repository()).args(["-rnE", "::now\\(\\)|std::(fs|net|process|env)|kube::(Api|Client)", "core"]);
    let found =
        grep.args(["--include=*.rs", "--exclude=tests.rs", "--exclude-dir=tests", "--exclude-dir=bin"]).output();
    assert_eq!(String::from_utf8(found.unwrap().stdout).unwrap(), "");
}

#[test]
fn the_architecture_page_lists_every_crate() {
    let page = std::fs::read_to_string(repository().join("docs/architecture.md")).unwrap();
    for (_, folder, _) in crates() {
        assert!(page.contains(&format!("| `{folder}/` |")), "{folder} is missing");
    }
}
