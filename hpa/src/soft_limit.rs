//! Keeps a burst of calls from overloading a server, without letting calls that hang block the others.
//!
//! When the worker starts, every autoscaler reads at once. One source that hangs would fill a plain limit on calls in
//! flight. So here a slow call gives up its place after a moment, and goes on waiting for its answer without one.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use crate::fair_queue::{FairQueue, Shared};

/// Even if every call hangs, these two let 160 calls start each second, which is 2,400 in a default period.
const PLACES: usize = 32;
const LONGEST_STAY: Duration = Duration::from_millis(200);

/// The limit for one server.
pub struct SoftLimit(FairQueue);

impl Default for SoftLimit {
    fn default() -> Self {
        Self(FairQueue::new(PLACES))
    }
}

impl SoftLimit {
    /// Starts `call`, which is for an object in `namespace`, when there is a place.
    pub async fn run<T>(&self, namespace: &str, call: impl Future<Output = T>) -> T {
        let place = self.0.enter(namespace).await;
        let mut call = pin!(call);
        let prompt = tokio::time::timeout(LONGEST_STAY, &mut call).await;
        drop(place);
        match prompt {
            Ok(outcome) => outcome,
            Err(_) => call.await,
        }
    }
}

/// A limit for each server, which lasts while someone holds it.
#[derive(Default)]
pub struct SoftLimits(Shared<SoftLimit>);

impl SoftLimits {
    /// The limit for `server`.
    pub fn to(&self, server: &str) -> Arc<SoftLimit> {
        self.0.get(server, SoftLimit::default)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::FutureExt;
    use futures::future::{join_all, pending};

    use super::*;

    #[test]
    fn only_calls_to_one_server_wait_for_each_other() {
        let limits = SoftLimits::default();
        let [first, second, other] = ["a:80", "a:80", "b:80"].map(|server| limits.to(server));
        assert!(Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&first, &other));
    }

    #[tokio::test]
    async fn a_burst_is_let_in_by_parts_and_calls_that_hang_shut_nobody_out() {
        let (limit, started) = (SoftLimit::default(), Cell::new(0));
        let hang = async || {
            started.set(started.get() + 1);
            pending::<()>().await;
        };
        let mut hanging = join_all((0..PLACES + 8).map(|_| limit.run("shop", hang())));
        assert!(tokio::task::unconstrained(&mut hanging).now_or_never().is_none());
        assert!(started.get() <= PLACES);
        tokio::select! { _ = hanging => unreachable!(), () = limit.run("shop", async {}) => assert!(started.get() >= PLACES) }
    }
}
