//! Child processes, ports and files that do not outlive the tests.
//!
//! Every child joins one process group. A small shell outside that group reads a pipe from this process; when the pipe
//! closes, however this process ended, it kills the group and removes the scratch directory.

use std::collections::HashMap;
use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, Mutex};

use crate::{lock, repository, wait};

const LOG_TAIL_LINES: usize = 40;

struct Reaper {
    scratch: PathBuf,
    group_leader: Child,
    _shell: Child,
}

static REAPER: LazyLock<Reaper> = LazyLock::new(|| {
    let scratch = tempfile::Builder::new().prefix("podfit-").tempdir().expect("a temporary directory").keep();
    let tethered = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().expect("sh and cat are on PATH")
    };
    let group_leader = tethered(&mut Command::new("cat"));
    let script = r#"cat; kill -s KILL -- "-$1"; rm -rf "$2" || { sleep 1; rm -rf "$2"; }"#;
    let shell =
        tethered(Command::new("sh").args(["-c", script, "reaper", &group_leader.id().to_string()]).arg(&scratch));
    Reaper { scratch, group_leader, _shell: shell }
});

/// A new directory, which is removed when this process ends.
pub fn scratch_dir(name: &str) -> PathBuf {
    tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&REAPER.scratch).expect("a directory").keep()
}

/// A free loopback port. It lies below the ephemeral range, so no outgoing connection takes it before it is used.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(rand::random_range(11_000..30_000)));
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// The path of a program such as `kubectl`, `helm` or `prometheus`, which `tests/tool.sh` installs on first use.
pub fn tool(name: &str) -> PathBuf {
    static PATHS: LazyLock<Mutex<HashMap<String, PathBuf>>> = LazyLock::new(Mutex::default);
    let install = || run(Command::new(repository().join("tests/tool.sh")).arg(name)).trim().into();
    lock(&PATHS).entry(name.to_owned()).or_insert_with(install).clone()
}

/// Runs a command to its end and returns its standard output. Panics with its output if it fails.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{command:?} failed:\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.into_owned()
}

/// A running program whose output goes to a log. Dropping it kills it, and shows the log's end if the test is failing.
pub struct Process {
    name: String,
    command: Command,
    log: PathBuf,
    child: Child,
}

impl Process {
    /// Starts `command`.
    pub fn start(mut command: Command) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
        let log = scratch_dir(&name).join("log");
        let file = File::create(&log).expect("a log file");
        command.process_group(REAPER.group_leader.id().cast_signed()).stdin(Stdio::null());
        command.stdout(file.try_clone().expect("a second handle")).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { name, command, log, child }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Everything that it has printed, across restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the log contains `text`.
    #[track_caller]
    pub fn wait_log(&self, text: &str) {
        wait(&format!("{} to log {text:?}", self.name), || self.log().contains(text));
    }

    /// Waits for a condition, and fails at once if the program exits first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut check: impl FnMut() -> bool) {
        wait(what, || check() || self.exit_status().is_some());
        assert_eq!(self.exit_status(), None, "{} exited while waiting for {what}", self.name);
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the state of a child")
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait_exit(&mut self) -> ExitStatus {
        wait(&format!("{} to exit", self.name), || self.exit_status())
    }

    /// Sends a signal by name, such as `STOP` or `CONT`.
    pub fn signal(&mut self, name: &str) {
        if self.exit_status().is_none() {
            run(Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]));
        }
    }

    /// Sends SIGTERM and waits for it to end.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.wait_exit()
    }

    /// Sends SIGKILL and waits for it to end.
    pub fn kill(&mut self) {
        // Both succeed on a child that has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it if it runs, and starts the same command again without waiting for it to be ready.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap_or_else(|error| panic!("cannot restart {}: {error}", self.name));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The control plane is verbose and seldom at fault, so its log is shown only if it died.
        let died = self.exit_status().is_some();
        self.kill();
        if std::thread::panicking() && (died || !(self.name.starts_with("kube-") || self.name == "etcd")) {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("---- {} ----\n{}", self.name, lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n"));
        }
    }
}
