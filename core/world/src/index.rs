//! Collections that group objects by a key.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use podfit_api::slim::{Owner, Pod};

/// A few values for each object that owns them, or that they target. For pods, which can be many, see [`Groups`].
#[derive(Debug)]
pub(crate) struct Index<T>(HashMap<Owner, Vec<T>>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Index<T> {
    pub fn get(&self, owner: &Owner) -> &[T] {
        self.0.get(owner).map_or(&[], Vec::as_slice)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Owner> {
        self.0.keys()
    }

    pub fn add(&mut self, owner: &Owner, value: T) {
        self.0.entry(owner.clone()).or_insert_with(|| Vec::with_capacity(1)).push(value);
    }

    pub fn remove(&mut self, owner: &Owner, is_it: impl Fn(&T) -> bool) {
        let Some(values) = self.0.get_mut(owner) else { return };
        values.retain(|value| !is_it(value));
        if values.is_empty() {
            self.0.remove(owner);
        }
    }
}

/// Pods grouped by a key, each group in the order of namespace and name. Adding or removing one takes logarithmic time.
/// One that is added several times, as a footprint is, counts that often.
#[derive(Debug)]
pub(crate) struct Groups<K, P>(HashMap<K, BTreeMap<ByName<P>, u32>>);

impl<K, P> Default for Groups<K, P> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, P: Borrow<Pod>> Groups<K, P> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> impl Iterator<Item = &Arc<P>> + use<'_, K, P, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).into_iter().flatten().flat_map(|(pod, count)| std::iter::repeat_n(&pod.0, *count as usize))
    }

    /// The same, with each footprint once.
    pub fn distinct(&self, key: &K) -> impl Iterator<Item = &Arc<P>> + use<'_, K, P> {
        self.0.get(key).into_iter().flat_map(BTreeMap::keys).map(|pod| &pod.0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn add(&mut self, key: K, pod: Arc<P>) {
        *self.0.entry(key).or_default().entry(ByName(pod)).or_default() += 1;
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q, pod: &Arc<P>)
    where
        K: Borrow<Q>,
    {
        let Some(pods) = self.0.get_mut(key) else { return };
        if let Entry::Occupied(mut count) = pods.entry(ByName(pod.clone())) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        if pods.is_empty() {
            self.0.remove(key);
        }
    }
}

/// Orders pods by their own names, so that a set needs no copy of them. Footprints have no name, and go by address.
#[derive(Debug)]
struct ByName<P>(Arc<P>);

impl<P: Borrow<Pod>> ByName<P> {
    fn key(&self) -> (&str, &str, *const P) {
        let pod: &Pod = (*self.0).borrow();
        (&pod.meta.namespace, &pod.meta.name, Arc::as_ptr(&self.0))
    }
}

impl<P: Borrow<Pod>> Ord for ByName<P> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl<P: Borrow<Pod>> PartialOrd for ByName<P> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<P: Borrow<Pod>> PartialEq for ByName<P> {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl<P: Borrow<Pod>> Eq for ByName<P> {}
