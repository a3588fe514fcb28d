//! A limit on calls in flight, in which one namespace cannot push the others to the back.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

use crate::locks::lock;

/// One value for each key, which lasts while someone holds it.
pub struct Shared<T>(Mutex<HashMap<String, Weak<T>>>);

impl<T> Default for Shared<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Shared<T> {
    /// The value for `key`, which `make` makes if nobody holds one.
    pub fn get(&self, key: &str, make: impl FnOnce() -> T) -> Arc<T> {
        let mut by_key = lock(&self.0);
        by_key.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::new(make());
            by_key.retain(|_, value| value.strong_count() > 0);
            by_key.insert(key.to_owned(), Arc::downgrade(&value));
            value
        })
    }
}

/// Gives out a fixed number of places. A namespace may have only that many calls in flight or in the common queue, and
/// its other calls wait in a queue of its own. So a call never waits behind more than one round of another namespace.
pub struct FairQueue {
    size: usize,
    places: Semaphore,
    by_namespace: Shared<Semaphore>,
}

/// A place, which is given back when this is dropped.
pub struct Place<'a> {
    _common: Option<SemaphorePermit<'a>>,
    _own: Option<OwnedSemaphorePermit>,
}

impl FairQueue {
    /// A queue for `size` calls at a time.
    pub fn new(size: usize) -> Self {
        Self { size, places: Semaphore::new(size), by_namespace: Shared::default() }
    }

    /// Waits for a place.
    pub async fn enter(&self, namespace: &str) -> Place<'_> {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let own = self.by_namespace.get(namespace, || Semaphore::new(self.size)).acquire_owned().await.ok();
        Place { _common: self.places.acquire().await.ok(), _own: own }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_namespace_with_a_long_queue_delays_another_by_one_round() {
        let (queue, order) = (FairQueue::new(2), RefCell::new(Vec::new()));
        let call = async |namespace| {
            let _place = queue.enter(namespace).await;
            order.borrow_mut().push(namespace);
            tokio::task::yield_now().await;
        };
        join_all(["greedy"; 20].into_iter().chain(["modest"]).map(&call)).await;
        let round = order.borrow().iter().position(|namespace| *namespace == "modest").unwrap() / 2;
        assert_eq!(round, 1);
    }
}
