//! What processes cost, from `/proc` and from the API server's audit log.

use std::thread::sleep;

use jiff::Timestamp;
use testbed::*;

/// The CPU time that a process has used, in seconds.
pub fn cpu_seconds(process: &Process) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = read(process, "stat");
    let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    user_and_system.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_A_SECOND
}

/// The most memory that a process has held, in MiB.
pub fn peak_memory(process: &Process) -> f64 {
    let status = read(process, "status");
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
    kibibytes.map(|kibibytes: f64| kibibytes / 1024.0).expect("a process that is still running")
}

/// What happened while the processes were watched.
pub struct Window {
    /// CPU-seconds a minute, for each process.
    pub cpu: Vec<f64>,
    pub calls: Vec<Call>,
}

/// Watches the processes for some minutes.
pub fn watch(cluster: &Cluster, processes: &[&Process], minutes: u32) -> Window {
    let (start, before) = (Timestamp::now(), processes.iter().map(|it| cpu_seconds(it)).collect::<Vec<_>>());
    sleep(seconds(60) * minutes);
    let cpu = processes.iter().zip(before).map(|(it, before)| (cpu_seconds(it) - before) / f64::from(minutes));
    Window { cpu: cpu.collect(), calls: cluster.calls().into_iter().filter(|call| call.at >= start).collect() }
}

/// The value that 99% of them do not exceed.
pub fn p99(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * 99).div_ceil(100) - 1]
}

fn read(process: &Process, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", process.id())).expect("a process in /proc")
}
