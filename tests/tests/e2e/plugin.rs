//! `kubectl podfit`, run by an account that may only read.
//!
//! Output is compared with the files in `plugin/snapshots`. `UPDATE_SNAPSHOTS=1 make test T=plugin` rewrites them.

mod adoption;
mod failures;
mod horizontal;
mod scene;

use std::path::Path;
use std::process::Command;

use testbed::*;

use self::scene::Scene;

/// How a run ended.
#[derive(Debug, PartialEq)]
struct Run {
    code: i32,
    out: String,
    err: String,
}

fn plugin(kubeconfig: &Path, line: &str) -> Run {
    run_as(&binary("kubectl-podfit"), &[("KUBECONFIG", kubeconfig.to_str().unwrap())], line)
}

fn run_as(program: &Path, env: &[(&str, &str)], line: &str) -> Run {
    let output = Command::new(program).env_clear().envs(env.iter().copied()).args(line.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

/// Compares everything that a run printed, and its exit code, with a snapshot.
#[track_caller]
fn assert_snapshot(name: &str, kubeconfig: &Path, line: &str) {
    let Run { code, out, err } = plugin(kubeconfig, line);
    let exit = if code == 0 { String::new() } else { format!("exit {code}\n") };
    let mut actual = format!("$ kubectl podfit {line}\n{out}{err}{exit}").replace("Kubernetes 1.33", "Kubernetes 1.34");
    for (before, after, fixed) in [("up to ", " ago", "5m"), ("valid until ", "\n", "2027-12-25")] {
        if let Some((head, (_, tail))) =
            actual.split_once(before).and_then(|(head, rest)| Some((head, rest.split_once(after)?)))
        {
            actual = [head, before, fixed, after, tail].concat();
        }
    }
    let file = repository().join(format!("tests/tests/e2e/plugin/snapshots/{name}.txt"));
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&file, &actual).unwrap();
    }
    let expected = std::fs::read_to_string(&file).unwrap();
    assert!(actual == expected, "{name} differs. Expected:\n{expected}\nActual:\n{actual}");
}

/// A kubeconfig for a new account that may get and list these resources, in one namespace or in all.
fn reader(cluster: &Cluster, name: &str, namespace: Option<&str>, resources: &[&str]) -> std::path::PathBuf {
    let group = "rbac.authorization.k8s.io";
    let object = |kind: &str, rest| {
        merge(json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}}), rest)
    };
    let binding = json!({
        "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
    });
    cluster.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
    cluster.apply(object(
        "ClusterRole",
        json!({"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "list"]}]}),
    ));
    let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
    cluster.within(namespace.unwrap_or("default")).apply(object(kind, binding));
    let kubeconfig = cluster.kubeconfig_for("default", name);
    let (api, path) =
        (Api::connect(&kubeconfig), format!("/api/v1/namespaces/{}/pods", namespace.unwrap_or("default")));
    wait("the role to take effect", || api.call("GET", &path, &Value::Null).is_ok());
    kubeconfig
}

#[test]
fn get_has_a_row_for_each_container_and_totals() {
    let scene = Scene::shared();
    assert_snapshot("get", &scene.reader, "get -n shop");
    assert_snapshot("get-wide", &scene.reader, "get -A -o wide -l team=store");
    assert_snapshot("get-yaml", &scene.reader, "-n shop get deploy/api -o yaml");
    let all: Value = plugin(&scene.reader, "get -A -o json").out.parse().unwrap();
    assert_eq!((all["items"].items().len(), &all["items"].find("name", "web")["cpu"]["target"]), (8, &json!("587m")));
}

#[test]
fn explain_retraces_each_figure_and_names_the_next_step() {
    let scene = Scene::shared();
    assert_snapshot("explain", &scene.reader, "explain cache -n shop");
    assert_snapshot("explain-off", &scene.reader, "explain api -n shop");
    assert_snapshot("explain-no-target", &scene.reader, "explain ghost -n shop");
    let by_name = plugin(&scene.reader, "explain web -n shop");
    assert!(by_name.out.contains("all 3 pods  resize in place: "), "{by_name:?}");
    for name in ["vpa/web", "deployments.apps/web", &format!("pod/{}", scene.shop.pods("web")[0].name())] {
        assert_eq!(plugin(&scene.reader, &format!("explain {name} -n shop")), by_name);
    }
}

#[test]
fn explain_arrives_at_what_the_recommender_published_under_its_flags() {
    let ns = Namespace::new("explain-live");
    ns.script("web").usage("500m", "1Gi");
    ns.deploy("web", 1, "100m", "2Gi/2Gi");
    ns.vpa("web", "Off");
    let _recommender = ns.start("recommender", &["--recommendation-margin-fraction=0.5"]);
    wait_eq("the target", Some(766), || ns.get("vpa", "web").target("app", "cpu"));
    ns.script("web").oom_kill();
    let text = wait("the kill to reach the checkpoint", || {
        let run = plugin(&ns.cluster.kubeconfig(), &format!("explain web -n {}", ns.name));
        Some(run.out).filter(|text| text.contains("raised by an OOM kill") && text.contains("OutOfMemory=True"))
    });
    let lower = |step: &str| text.lines().find(|line| line.contains(step)).unwrap().split_whitespace().nth_back(2);
    assert_eq!(
        [lower("plus a margin of 50%"), lower("raised by an OOM kill")],
        [Some("766m"), Some("2458Mi")],
        "{text}"
    );
    assert!(!text.contains("newer samples") && !text.contains("default flags are assumed"), "{text}");
}

#[test]
fn doctor_gives_each_fault_its_cure_and_passes_a_healthy_namespace() {
    let scene = Scene::shared();
    assert_snapshot("doctor", &scene.reader, "doctor -n shop");
    assert_snapshot("doctor-overlap", &scene.reader, "doctor -n blog");
    let healthy = plugin(&scene.reader, "doctor -n default -o json");
    let findings = healthy.out.parse::<Value>().unwrap()["findings"].clone();
    assert!(healthy.code == 0 && findings.items().iter().all(|finding| finding["level"] == "ok"), "{healthy:?}");
}

#[test]
fn what_suggest_prints_can_be_applied() {
    let scene = Scene::shared();
    assert_snapshot("suggest", &scene.reader, "suggest -n shop");
    assert_snapshot("suggest-resources", &scene.reader, "suggest --resources -n shop deploy/web sts/cache");
    let dry_run = |suggest: &str, kubectl: &[&str]| {
        let file = scratch_dir("suggested").join("objects");
        std::fs::write(&file, plugin(&scene.reader, suggest).out).unwrap();
        let arguments =
            [kubectl, &[file.to_str().unwrap(), "--namespace=shop", "--dry-run=server", "-o=json"]].concat();
        scene.shop.cluster.kubectl(&arguments).parse::<Value>().unwrap()
    };
    for line in ["suggest -n shop", "suggest -n shop -o json"] {
        let created = dry_run(line, &["apply", "-f"]);
        let modes: Vec<_> =
            created["items"].items().iter().map(|vpa| vpa["spec"]["updatePolicy"]["updateMode"].text()).collect();
        assert_eq!(modes, ["Off"; 3]);
    }
    let patched = dry_run("suggest --resources -n shop web", &["patch", "deploy/web", "--patch-file"]);
    let pod = &patched["spec"]["template"];
    assert_eq!(
        [pod.request("app", "cpu"), pod.limit("app", "cpu"), pod.request("proxy", "cpu")],
        [587, 1174, 50].map(Some)
    );
}

#[test]
fn the_report_is_one_page_on_which_names_stay_text() {
    let scene = Scene::shared();
    let file = scratch_dir("report").join("report.html");
    let run =
        plugin(&scene.reader, &format!("report -A --cpu-price 0.032 --memory-price 0.004 --out {}", file.display()));
    assert_eq!((run.code, run.err), (0, format!("Wrote {}.\n", file.display())));
    let html = std::fs::read_to_string(file).unwrap();
    assert!(
        html.contains("&lt;b&gt;Site/main")
            && !["<b>Site", "<script", "src=", "href=", "url("].iter().any(|it| html.contains(it))
    );
    let [wasteful, api, starved, web] =
        ["Most wasteful", "Deployment/api", "Most starved", "Deployment/web"].map(|text| html.find(text).unwrap());
    assert!(wasteful < api && api < starved && starved < web);
    // Four pods each give up 1590m and 2914Mi.
    assert!(html.contains("would save $182 a month") && html.contains("<svg"), "{html}");
    assert!(plugin(&scene.reader, "report -n default --out -").out.contains("There are no pods"));
}

#[test]
fn colour_is_for_terminals_and_gives_way_to_no_color() {
    let scene = Scene::shared();
    let is_coloured = |env: &[_]| {
        let line = format!("get -n shop --kubeconfig {} --context testbed", scene.reader.display());
        run_as(&binary("kubectl-podfit"), env, &line).out.contains('\u{1b}')
    };
    let forced = ("CLICOLOR_FORCE", "1");
    assert_eq!(
        [is_coloured(&[]), is_coloured(&[forced]), is_coloured(&[forced, ("NO_COLOR", "1")])],
        [false, true, false]
    );
}

#[test]
fn kubectl_completes_commands_and_names() {
    let scene = Scene::shared();
    let dir = scratch_dir("path");
    for name in ["kubectl-podfit", "kubectl_complete-podfit"] {
        std::os::unix::fs::symlink(binary("kubectl-podfit"), dir.join(name)).unwrap();
    }
    let env = [("PATH", dir.to_str().unwrap()), ("KUBECONFIG", scene.reader.to_str().unwrap())];
    let complete = |line: &str| run_as(&tool("kubectl"), &env, &format!("__complete podfit {line}")).out;
    assert_eq!(["ex", "explain -n shop ca", "get -n sh"].map(complete), ["explain\n:4\n", "cache\n:4\n", "shop\n:4\n"]);
}
