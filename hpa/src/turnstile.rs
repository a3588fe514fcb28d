//! Keeps a burst of calls from swamping a server, without letting calls that hang shut the others out.
//!
//! At a start every autoscaler reads at once. A plain limit on calls in flight would be filled by one source that hangs,
//! so here a call gives up its place after a moment and goes on waiting without one.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::lock;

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

/// A turnstile for each server, which lasts while someone holds it.
#[derive(Default)]
pub struct Turnstiles(Mutex<HashMap<String, Weak<Turnstile>>>);

impl Turnstiles {
    /// The way to `server`.
    pub fn to(&self, server: &str) -> Arc<Turnstile> {
        let mut by_server = lock(&self.0);
        by_server.get(server).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turnstile = Arc::default();
            by_server.retain(|_, turnstile| turnstile.strong_count() > 0);
            by_server.insert(server.to_owned(), Arc::downgrade(&turnstile));
            turnstile
        })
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
        let turnstiles = Turnstiles::default();
        let [first, second, other] = ["a:80", "a:80", "b:80"].map(|server| turnstiles.to(server));
        assert!(Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&first, &other));
    }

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
