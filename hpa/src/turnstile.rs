//! Keeps a burst of calls from swamping a server, without letting calls that hang shut the others out.
//!
//! At a start every autoscaler reads at once. A plain limit on calls in flight would be filled by one source that hangs,
//! so here a call gives up its place after a moment and goes on waiting without one.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;

/// Even if every call hangs, these let 160 through each second: 2,400 in a default period.
const PLACES: usize = 32;
const LONGEST_STAY: Duration = Duration::from_millis(200);

/// The way to one server.
pub struct Turnstile(Semaphore);

impl Default for Turnstile {
    fn default() -> Self {
        Self(Semaphore::new(PLACES))
    }
}

impl Turnstile {
    /// Starts `call` when there is a place.
    pub async fn pass<T>(&self, call: impl Future<Output = T>) -> T {
        let (place, mut call) = (self.0.acquire().await, pin!(call));
        let prompt = tokio::time::timeout(LONGEST_STAY, &mut call).await;
        drop(place);
        match prompt {
            Ok(outcome) => outcome,
            Err(_) => call.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;
    use futures::future::{join_all, pending};

    use super::*;

    #[tokio::test]
    async fn a_burst_is_let_in_by_parts_and_calls_that_hang_shut_nobody_out() {
        let (turnstile, started) = (Turnstile::default(), Cell::new(0));
        let hang = async || {
            started.set(started.get() + 1);
            pending::<()>().await;
        };
        let mut hanging = join_all((0..PLACES + 8).map(|_| turnstile.pass(hang())));
        assert!(tokio::task::unconstrained(&mut hanging).now_or_never().is_none());
        assert!(started.get() <= PLACES);
        tokio::select! { _ = hanging => unreachable!(), () = turnstile.pass(async {}) => assert!(started.get() >= PLACES) }
    }
}
