//! Fair turns for background calls, some of which may hang.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Semaphore;

/// A call that takes longer than this stops counting against the calls of other lanes.
const SLOW: Duration = Duration::from_millis(250);

/// Calls in one lane go in order, one at a time. Lanes take turns, and a few go at once. A call that hangs delays only its
/// own lane.
pub struct Lanes<K> {
    lanes: Mutex<HashMap<K, Arc<Semaphore>>>,
    slots: Semaphore,
}

impl<K: Clone + Eq + Hash> Lanes<K> {
    pub fn new(slots: usize) -> Self {
        Self { lanes: Mutex::default(), slots: Semaphore::new(slots) }
    }

    /// Makes the call when its turn comes. The call's future is built only then, so that waiting takes little memory.
    pub async fn run<F: Future>(&self, key: K, call: impl FnOnce() -> F) -> F::Output {
        let lane = self
            .lanes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(1)))
            .clone();
        let turn = lane.acquire_owned().await;
        let slot = self.slots.acquire().await;
        let mut call = Box::pin(call());
        let quick = tokio::time::timeout(SLOW, &mut call).await;
        drop(slot);
        let output = match quick {
            Ok(output) => output,
            Err(_) => call.await,
        };
        drop(turn);
        let mut lanes = self.lanes.lock().unwrap_or_else(PoisonError::into_inner);
        if lanes.get(&key).is_some_and(|lane| Arc::strong_count(lane) == 1) {
            lanes.remove(&key);
        }
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn calls_that_hang_delay_only_their_own_lanes() {
        let lanes = Lanes::new(1);
        let hanging = (0..17).map(|index| lanes.run(index % 2, std::future::pending::<()>));
        tokio::select! {
            biased;
            _ = futures::future::join_all(hanging) => unreachable!(),
            () = lanes.run(0, async || ()) => panic!("a call overtook those before it in its lane"),
            () = lanes.run(2, async || ()) => {}
        }
        assert!(!lanes.lanes.lock().unwrap().contains_key(&2));
    }
}
