//! What all the triggers of one worker share: the dialler, the worker's cloud identity, and open connections.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, HashMap};
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use anyhow::{Context, Result, anyhow};
use podfit_net::dial::Dialler;
use ring::digest;

/// The most that one trigger keeps open. A server can name ever new peers, so there must be a bound.
const MOST_HELD: usize = 256;

/// The metadata services of AWS and Google over IPv6. They are not link-local in form, but the guard is meant for them.
const IPV6_METADATA: [Ipv6Addr; 3] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
];

/// Refuses the addresses at which clouds serve a node's credentials. Whoever can write a ScaledObject chooses where
/// the worker connects.
pub fn refuse_link_local(address: IpAddr) -> Result<(), String> {
    let link_local = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local() || IPV6_METADATA.contains(&address),
    };
    if link_local { Err(format!("{address} is link-local; --allow-link-local-triggers permits it")) } else { Ok(()) }
}

/// The cloud identity of the worker's own pod, and who may use it.
#[derive(Default)]
pub struct WorkerIdentity {
    /// The namespaces whose triggers may use it. `*` stands for all.
    pub namespaces: Vec<String>,
    /// Hosts outside the cloud's own domains that may be sent its tokens.
    pub extra_hosts: Vec<String>,
    /// The worker's environment. Credential endpoints come only from here.
    pub environment: BTreeMap<String, String>,
}

impl WorkerIdentity {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The token in the file that the variable `name` names. The kubelet replaces it, so it is read each time.
    pub(crate) async fn token_file(&self, name: &str) -> Result<String> {
        let path =
            self.variable(name).with_context(|| format!("the worker's pod has no identity: {name} is not set"))?;
        let token = tokio::fs::read_to_string(path).await.with_context(|| format!("cannot read the file in {name}"))?;
        Ok(token.trim().into())
    }
}

type Key = (TypeId, Vec<u8>);
type Shared = dyn Any + Send + Sync;

/// The way out for all the triggers of one worker.
pub struct Network {
    pub(crate) dialler: Dialler,
    pub(crate) identity: WorkerIdentity,
    shared: Mutex<HashMap<Key, Weak<Shared>>>,
}

/// The shared things that one trigger has used. Each lasts until its last user has gone.
#[derive(Default)]
pub(crate) struct Held(Mutex<HashMap<Key, Arc<Shared>>>);

impl Network {
    /// A network without any connections yet.
    pub fn new(dialler: Dialler, identity: WorkerIdentity) -> Self {
        Self { dialler, identity, shared: Mutex::default() }
    }

    /// The one `T` for `key`, which `make` makes if no trigger holds it.
    pub(crate) fn share<T: Any + Send + Sync>(
        &self,
        held: &Held,
        key: &impl Hash,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let mut fingerprint = Fingerprint(digest::Context::new(&digest::SHA256));
        key.hash(&mut fingerprint);
        let key = (TypeId::of::<T>(), fingerprint.0.finish().as_ref().to_vec());

        let mut shared = lock(&self.shared);
        let thing = match shared.get(&key).and_then(Weak::upgrade) {
            Some(thing) => thing,
            None => {
                let thing: Arc<Shared> = Arc::new(make()?);
                if shared.len() == shared.capacity() {
                    shared.retain(|_, thing| thing.strong_count() > 0);
                }
                shared.insert(key.clone(), Arc::downgrade(&thing));
                thing
            }
        };
        let mut held = lock(&held.0);
        if held.len() >= MOST_HELD {
            held.clear();
        }
        held.insert(key, thing.clone());
        thing.downcast().map_err(|_| anyhow!("a shared connection has the wrong type"))
    }
}

/// Hashes a key so strongly that no tenant can find other credentials that lead to another tenant's connection.
struct Fingerprint(digest::Context);

impl Hasher for Fingerprint {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }
}

/// Locks a mutex even if a read panicked while holding it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_refused_in_either_family() {
        for address in ["169.254.169.254", "169.254.0.1", "::ffff:169.254.169.254", "fe80::1", "fd00:ec2::254"] {
            assert!(refuse_link_local(address.parse().unwrap()).is_err(), "{address}");
        }
        for address in ["10.96.0.10", "127.0.0.1", "169.255.0.1", "fd00::1"] {
            assert_eq!(refuse_link_local(address.parse().unwrap()), Ok(()), "{address}");
        }
    }
}
