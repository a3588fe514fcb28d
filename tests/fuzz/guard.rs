//! Runs a target on a thread of its own, and holds it to the limits.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::targets::Target;

/// For one input, in a build without optimisation. It is CPU time, so a busy machine does not fail a run.
const MOST_CPU: Duration = Duration::from_secs(2);
/// For the whole process, in KiB.
const MOST_MEMORY: u64 = 128 * 1024;
/// A target that has not answered by then never will.
const HANG: Duration = Duration::from_secs(120);

pub struct Guard {
    inputs: Sender<Vec<u8>>,
    results: Receiver<Result<bool>>,
}

impl Guard {
    pub fn new(target: &'static Target) -> Self {
        let (inputs, received) = channel::<Vec<u8>>();
        let (answers, results) = channel();
        // The default stack of a thread is as large as that of the threads that parse in podfit.
        std::thread::spawn(move || received.iter().try_for_each(|input| answers.send(measured(target, &input))));
        Self { inputs, results }
    }

    /// Whether the target accepted the input.
    pub fn run(&self, input: &[u8]) -> Result<bool> {
        self.inputs.send(input.to_vec())?;
        match self.results.recv_timeout(HANG) {
            Ok(result) => result,
            Err(RecvTimeoutError::Timeout) => bail!("it hangs"),
            Err(RecvTimeoutError::Disconnected) => bail!("it causes a panic"),
        }
    }
}

fn measured(target: &Target, input: &[u8]) -> Result<bool> {
    let before = thread_cpu()?;
    let is_accepted = (target.run)(input);
    let (cpu, memory) = (thread_cpu()? - before, peak_memory()?);
    ensure!(cpu <= MOST_CPU, "it takes {cpu:?} of CPU");
    ensure!(memory <= MOST_MEMORY, "it takes {memory} KiB of memory");
    Ok(is_accepted)
}

fn thread_cpu() -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string("/proc/thread-self/stat")?;
    let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

fn peak_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM in /proc/self/status")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}
