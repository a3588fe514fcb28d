//! What a panic, or the end of a task, does to the process.
//!
//! A process that has lost a watch or its election would look healthy and do nothing, so it exits and the kubelet starts
//! it again. Work on one object is different: it fails alone, or one tenant's object could stop podfit for everyone.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

/// Work on one object panicked. The panic's own message is already in the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("podfit failed while it worked on this object; this is a bug, and the log has the details")]
pub struct Panicked;

/// Runs work on one object, and turns a panic into an error.
pub async fn isolate<T>(work: impl Future<Output = T>) -> Result<T, Panicked> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|_| Panicked)
}

/// The same as [`isolate`], for work that does not wait.
pub fn isolate_call<T>(work: impl FnOnce() -> T) -> Result<T, Panicked> {
    std::panic::catch_unwind(AssertUnwindSafe(work)).map_err(|_| Panicked)
}

/// Starts a task that the whole process needs. If it panics, or ends while `may_end` is false, the process exits.
pub(crate) fn spawn_critical(
    name: String,
    task: impl Future<Output = ()> + Send + 'static,
    may_end: impl FnOnce() -> bool + Send + 'static,
) {
    tokio::spawn(async move {
        let what_happened = match isolate(task).await {
            Ok(()) if may_end() => return,
            Ok(()) => "ended",
            Err(Panicked) => "panicked",
        };
        tracing::error!("exiting, because {name} {what_happened} and podfit cannot work without it");
        std::process::exit(1);
    });
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const SCENE: &str = "PODFIT_TEST_TASK";

    /// Runs itself again as a child process, because the outcome is an exit code.
    #[tokio::test]
    async fn a_critical_task_that_ends_or_panics_ends_the_process() {
        if let Ok(scene) = std::env::var(SCENE) {
            let (shutting_down, panics) = (scene.contains("shutdown"), scene.contains("panic"));
            spawn_critical("a task".into(), async move { assert!(!panics) }, move || shutting_down);
            return tokio::task::yield_now().await;
        }
        for (scene, code) in [("end", 1), ("panic", 1), ("panic at shutdown", 1), ("end at shutdown", 0)] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output = child.arg("a_critical_task_that_ends").env(SCENE, scene).output().unwrap();
            assert_eq!(output.status.code(), Some(code), "{scene}");
        }
    }

    #[tokio::test]
    async fn work_on_one_object_fails_alone() {
        assert_eq!(isolate(async { panic!("a bug") }).await, Err::<(), _>(Panicked));
        assert_eq!(isolate_call(|| 1), Ok(1));
    }
}
