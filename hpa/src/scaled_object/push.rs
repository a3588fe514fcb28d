//! Wakes a workload as soon as a trigger's server says that it is active, without waiting for a poll.
//!
//! A server may say so several times a second. So a push only takes a note, unless the last poll left the target asleep.

use std::sync::Mutex;

use tokio::sync::Notify;

use super::entry::Instance;
use crate::actor::Actor;
use crate::locks::lock;
use crate::worker::Worker;

/// What the listener and the polls of one object tell each other.
#[derive(Default)]
pub struct Pushes {
    state: Mutex<State>,
    arrived: Notify,
    /// Notified when a push has woken the target, so that the next poll comes at once.
    pub woke: Notify,
}

#[derive(Default)]
struct State {
    pushed_since_poll: bool,
    /// The target's count, while it is asleep and may be woken.
    asleep_at: Option<i32>,
}

impl Pushes {
    /// Whether a push has come since the last call.
    pub fn take(&self) -> bool {
        std::mem::take(&mut lock(&self.state).pushed_since_poll)
    }

    /// Lets a push wake the target from `asleep_at` replicas, or with `None` forbids that.
    pub fn allow_waking(&self, asleep_at: Option<i32>) {
        let mut state = lock(&self.state);
        state.asleep_at = asleep_at;
        if state.pushed_since_poll {
            self.arrived.notify_one();
        }
    }

    /// Listens to the triggers' servers, until it is dropped.
    pub async fn listen(&self, worker: &Worker, actor: &Actor, instance: &Instance) {
        let on_active = || {
            lock(&self.state).pushed_since_poll = true;
            self.arrived.notify_one();
        };
        let wake = async {
            loop {
                self.arrived.notified().await;
                let Some(from) = lock(&self.state).asleep_at.take() else { continue };
                let plan = instance.plan();
                let (target, to) = (&plan.autoscaler.scale_target_ref, plan.resting.min.max(1));
                // If this fails, the poll that follows tries again and reports the error.
                if let Ok(true) = worker.rescale(actor, target, from, to, "a trigger is active").await {
                    let message =
                        format!("Scaled {} {} from {from} to {to}: a trigger is active", target.kind, target.name);
                    worker.inform(actor, "KEDAScaleTargetActivated", message);
                }
                self.woke.notify_one();
                // Pushes must not drive polls at their own rate while the target cannot be woken, as in a dry run.
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            }
        };
        tokio::join!(instance.feed.listen(on_active), wake);
    }
}
