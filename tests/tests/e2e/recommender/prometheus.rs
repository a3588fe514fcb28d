//! Earlier usage from a real Prometheus, whose blocks are backfilled through remote write.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

const DAY: i64 = 86_400;

/// A pod's labels as `name=value,…`, when it ran in days before now, and the cores and bytes that it used.
struct Run {
    labels: String,
    days: (i64, i64),
    usage: (f64, i64),
}

fn varint(mut number: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    [bytes, vec![number as u8]].concat()
}

/// A protobuf field that has a length.
fn field(number: u8, body: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2], &varint(body.len())[..], body].concat()
}

/// One series of a remote write request.
fn series(metric: &str, labels: &str, points: impl Iterator<Item = (i64, f64)>) -> Vec<u8> {
    let mut labels: Vec<_> =
        labels.split(',').filter_map(|label| label.split_once('=')).chain([("__name__", metric)]).collect();
    labels.sort_unstable();
    let labels =
        labels.iter().map(|(name, value)| field(1, &[field(1, name.as_bytes()), field(2, value.as_bytes())].concat()));
    let points = points.map(|(at, value)| {
        field(2, &[&[0x09], &value.to_le_bytes()[..], &[0x10], &varint(at as usize * 1000)].concat())
    });
    field(1, &labels.chain(points).flatten().collect::<Vec<_>>())
}

/// Makes a database of the runs and of one series of pod labels, and returns its directory. The first run must be
/// among the earliest, since Prometheus takes nothing much older than the first sample.
fn backfill(runs: &[Run], pod_labels: &str) -> PathBuf {
    let now = jiff::Timestamp::now().as_second();
    let mut request = Vec::new();
    for Run { labels, days: (from, to), usage: (cores, bytes) } in runs {
        let times = (now - from * DAY..now - to * DAY).step_by(900);
        let seconds_used = times.clone().map(|at| (at, (at - now + 9 * DAY) as f64 * cores));
        request.extend(series("container_cpu_usage_seconds_total", labels, seconds_used));
        request.extend(series("container_memory_working_set_bytes", labels, times.map(|at| (at, *bytes as f64))));
    }
    request.extend(series("kube_pod_labels", pod_labels, [(now - 2 * DAY, 1.0)].into_iter()));
    // Snappy, as one literal with a four-byte length.
    let body = [varint(request.len()), vec![0xfc], (request.len() as u32 - 1).to_le_bytes().into(), request].concat();

    let (directory, port) = (scratch_dir("prometheus"), free_port());
    let mut server = serve(&directory, port, "{}");
    server.wait_until("readiness", || matches!(http_get(port, "/-/ready"), Some((200, _))));
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "POST /api/v1/write HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
    stream.write_all(&body).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    assert!(answer.contains(" 204 "), "{answer}");
    server.wait_log("write block");
    server.terminate();
    directory
}

fn serve(directory: &Path, port: u16, web_config: &str) -> Process {
    std::fs::write(directory.join("web.yml"), web_config).unwrap();
    std::fs::write(directory.join("prometheus.yml"), "{}").unwrap();
    let mut command = Command::new(tool("prometheus"));
    command.current_dir(directory).args(["--web.config.file=web.yml", "--web.enable-remote-write-receiver"]);
    command.args(["--storage.tsdb.min-block-duration=2d", &format!("--web.listen-address=127.0.0.1:{port}")]);
    Process::start(command)
}

#[test]
fn a_new_vpa_gets_eight_days_of_history_with_pods_that_are_long_gone() {
    let ns = Namespace::new("backfill");
    let stock = |pod: &str, days, usage| Run {
        labels: format!("job=kubelet,namespace={},pod={pod},container=app", ns.name),
        days,
        usage,
    };
    let relabelled = format!("job=kubernetes-cadvisor,namespace={},pod_name=odd-one,name=app", ns.name);
    let runs = [
        stock("web-6d4cf56db6-x7k2p", (8, 3), (0.5, 100 * MI)),
        stock("web-7f9b8c5d4-bq9zt", (3, 0), (0.5, GI)),
        stock("web-canary-7f9b8c5d4-bq9zt", (8, 0), (8.0, 8 * GI)),
        stock("late-5c6b7d8f9-mn2rs", (8, 0), (0.5, GI)),
        Run { labels: relabelled, days: (8, 0), usage: (0.5, GI) },
    ];
    let directory = backfill(&runs, &format!("namespace={},pod=odd-one,label_app=odd", ns.name));
    let port = free_port();
    let address = format!("--prometheus-address=http://127.0.0.1:{port}");
    let flags = [
        &address,
        "--username=ann",
        "--password=s3cret",
        "--metric-for-pod-labels=kube_pod_labels[8d]",
        "--pod-label-prefix=label_",
        "--pod-name-label=pod",
        "--pod-namespace-label=namespace",
    ];

    // While Prometheus is down, what an earlier recommender published stays.
    ns.script("web").usage("10m", "50Mi");
    ns.deploy("web", 1, "100m", "200Mi");
    ns.vpa("web", "Off");
    ns.recommend("web", "2", "3Gi");
    let mut recommender = ns.start("recommender", &flags);
    vpa_when(&ns, "web", "to wait for its history", |vpa| vpa.is("HistoryPending"));
    recommender.wait_passes(1);
    assert_eq!(targets(&ns.get("vpa", "web")), Some((2000, 3 * GI)));

    // The hash is bcrypt's of the password above.
    let _prometheus = serve(
        &directory,
        port,
        "basic_auth_users: {ann: '$2b$04$D0J.PO4MsxGYzqNXMgmwze3kLoZVG2Hd7ELkj8ED9kQbZy9TglMsi'}",
    );
    let vpa = wait_targets(&ns, "web", STEADY);
    assert!(!vpa.is("HistoryPending") && !vpa.is("LowConfidence"), "{vpa}");
    assert!(vpa.recommendation("app")["upperBound"].amount("cpu") < Some(700), "{vpa}");

    // These come long after the start, and have no pod now. The second is found only by its labels.
    for name in ["late", "odd"] {
        ns.deploy(name, 0, "100m", "200Mi");
        ns.vpa(name, "Off");
        wait_targets(&ns, name, STEADY);
    }

    let mut replay = Command::new(binary("kubectl-podfit"));
    replay.env_clear().env("PROMETHEUS_USERNAME", "ann").env("PROMETHEUS_PASSWORD", "s3cret");
    replay.args(["replay", "deploy/web", "--namespace", &ns.name, "--output=csv", "--history-resolution=1h"]);
    let requests = run(replay.arg(format!("--prometheus=http://127.0.0.1:{port}")));
    assert!(requests.lines().count() > 180 && requests.ends_with(",0.587,1238659775\n"), "{requests}");

    let samples = || ns.get("vpacheckpoint", "late-app")["status"]["totalSamplesCount"].as_i64().unwrap();
    assert!(recommender.terminate().success());
    let counted = samples();
    recommender.restart();
    recommender.wait_passes(1);
    assert!(recommender.terminate().success());
    assert_eq!(samples(), counted, "a restart counts nothing twice");
    assert!(!recommender.log().contains("s3cret"));
}
