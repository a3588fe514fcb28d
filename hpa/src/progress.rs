//! Whether the objects' tasks are getting their work done, for the liveness probe.
//!
//! The worker has no single loop, so it counts a pass for each period in which some sync or poll finished. A period
//! without one also counts while no task is overdue: there may be no objects, or only ones that are waiting for a slow
//! source. One tenant's stuck object therefore never restarts a worker that is still serving the others.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::locks::lock;

/// Every call has a time limit, so a sync or poll that has not ended this long after it was due is stuck.
const LONGEST_TURN: Duration = Duration::from_mins(3);

/// The progress of all tasks.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    next_id: u64,
    /// When each task's next sync or poll is due.
    due: HashMap<u64, Instant>,
    finished_any: bool,
}

/// One task's entry, which is removed when this is dropped.
pub struct Tracker {
    progress: Progress,
    id: u64,
}

impl Progress {
    /// Adds a task whose first work is due at `due`.
    pub fn track(&self, due: Instant) -> Tracker {
        let mut state = lock(&self.0);
        let id = state.next_id;
        state.next_id += 1;
        state.due.insert(id, due);
        Tracker { progress: self.clone(), id }
    }

    /// Ends a period, and returns whether it counts as a pass.
    pub fn end_period(&self, now: Instant) -> bool {
        let mut state = lock(&self.0);
        std::mem::take(&mut state.finished_any) || state.due.values().all(|due| now <= *due + LONGEST_TURN)
    }
}

impl Tracker {
    /// Records that a piece of work is done, and that the next is due at `next`.
    pub fn finished(&self, next: Instant) {
        let mut state = lock(&self.progress.0);
        state.finished_any = true;
        state.due.insert(self.id, next);
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        lock(&self.progress.0).due.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passes_stop_only_when_work_is_overdue_and_nothing_else_finishes() {
        let (progress, start) = (Progress::default(), Instant::now());
        let late = start + LONGEST_TURN * 2;
        assert!(progress.end_period(late), "there is nothing to do");

        let (stuck, healthy) = (progress.track(start), progress.track(start));
        assert!(progress.end_period(start + Duration::from_mins(1)), "a slow source is not a fault of the worker");
        assert!(!progress.end_period(late));
        healthy.finished(late);
        assert!(progress.end_period(late), "one stuck object does not restart the worker");
        assert!(!progress.end_period(late));
        drop(stuck);
        assert!(progress.end_period(late));
    }
}
