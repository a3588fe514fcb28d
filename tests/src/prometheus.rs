//! A real Prometheus, whose blocks are backfilled through remote write.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::protobuf::{double, field, integer, varint};
use crate::{Process, free_port, http_get, scratch_dir, tool};

pub const DAY: i64 = 86_400;

/// A pod's labels as `name=value,…`, when it ran in days before now, and the cores and bytes that it used.
pub struct Run {
    pub labels: String,
    pub days: (i64, i64),
    pub usage: (f64, i64),
}

/// One series of a remote write request.
pub fn series(metric: &str, labels: &str, points: impl Iterator<Item = (i64, f64)>) -> Vec<u8> {
    let mut labels: Vec<_> =
        labels.split(',').filter_map(|label| label.split_once('=')).chain([("__name__", metric)]).collect();
    labels.sort_unstable();
    let labels = labels.iter().map(|(name, value)| field(1, [field(1, name), field(2, value)].concat()));
    let points = points.map(|(at, value)| field(2, [double(1, value), integer(2, at * 1000)].concat()));
    field(1, labels.chain(points).flatten().collect::<Vec<_>>())
}

/// Makes a database of the runs and of one series of pod labels, and returns its directory. The first run must be
/// among the earliest, since Prometheus takes nothing much older than the first sample.
pub fn backfill(runs: &[Run], pod_labels: &str) -> PathBuf {
    let now = jiff::Timestamp::now().as_second();
    let mut request = Vec::new();
    for Run { labels, days: (from, to), usage: (cores, bytes) } in runs {
        let times = (now - from * DAY..now - to * DAY).step_by(900);
        let seconds_used = times.clone().map(|at| (at, (at - now + 9 * DAY) as f64 * cores));
        request.extend(series("container_cpu_usage_seconds_total", labels, seconds_used));
        request.extend(series("container_memory_working_set_bytes", labels, times.map(|at| (at, *bytes as f64))));
    }
    request.extend(series("kube_pod_labels", pod_labels, [(now - 2 * DAY, 1.0)].into_iter()));
    store(request)
}

/// Makes a database of these [`series`], and returns its directory.
pub fn store(request: Vec<u8>) -> PathBuf {
    // Snappy, as one literal with a four-byte length.
    let body =
        [varint(request.len() as u64), vec![0xfc], (request.len() as u32 - 1).to_le_bytes().into(), request].concat();

    let directory = scratch_dir("prometheus");
    let (mut server, port) = serve_openly(&directory);
    let (mut stream, mut answer) =
        (TcpStream::connect(("127.0.0.1", port)).expect("a listening Prometheus"), String::new());
    write!(stream, "POST /api/v1/write HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len()).expect("a sent request");
    stream.write_all(&body).and_then(|()| stream.read_to_string(&mut answer)).expect("an answer");
    assert!(answer.contains(" 204 "), "{answer}");
    server.wait_log("write block");
    server.terminate();
    directory
}

pub fn serve(directory: &Path, port: u16, web_config: &str) -> Process {
    std::fs::write(directory.join("web.yml"), web_config).expect("a writable folder");
    std::fs::write(directory.join("prometheus.yml"), "{}").expect("a writable folder");
    let mut command = Command::new(tool("prometheus"));
    command.current_dir(directory).args(["--web.config.file=web.yml", "--web.enable-remote-write-receiver"]);
    command.args(["--storage.tsdb.min-block-duration=2d", &format!("--web.listen-address=127.0.0.1:{port}")]);
    Process::start(command)
}

/// Serves a database without a password. Returns the server and its port.
pub fn serve_openly(directory: &Path) -> (Process, u16) {
    let port = free_port();
    let mut server = serve(directory, port, "{}");
    server.wait_until("readiness", || matches!(http_get(port, "/-/ready"), Some((200, _))));
    (server, port)
}
