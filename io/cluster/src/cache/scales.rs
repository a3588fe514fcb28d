//! Reads the `/scale` of VPAs' custom targets, which cannot be watched.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kube::Client;
use podfit_api::slim::Owner;
use podfit_api::vpa::TargetRef;
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use super::store::Store;
use crate::lanes::Lanes;
use crate::scale::Finder;

/// How often each target is read again.
const INTERVAL: Duration = Duration::from_secs(30);
/// How many targets are read at once, apart from those that are slow to answer.
const READERS: usize = 8;

/// Reads a new target at once, and every target at an interval. Each kind in each namespace has a lane of its own, so a
/// kind that hangs delays no other. `idle` becomes true when all the targets that were known at the start are read.
pub async fn follow(store: Arc<Store>, client: Client, idle: watch::Sender<bool>) {
    let (store, client, finder, lanes) = (&store, &client, &Finder::default(), &Lanes::new(READERS));
    let read = |key: (String, Owner), target: TargetRef| async move {
        let (namespace, owner) = &key;
        let lane = (namespace.clone(), target.api_version.clone(), target.kind.clone());
        let scale = lanes.run(lane, || finder.read(client, namespace, &target)).await;
        store.set_scale(namespace, owner, scale);
        key
    };
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reads = FuturesUnordered::new();
    let mut being_read = HashSet::new();
    loop {
        let due = tokio::select! {
            biased;
            _ = ticks.tick() => targets(store, true),
            () = store.new_target.notified() => targets(store, false),
            Some(key) = reads.next() => {
                being_read.remove(&key);
                Vec::new()
            }
        };
        for (key, target) in due {
            if being_read.insert(key.clone()) {
                reads.push(read(key, target));
            }
        }
        if reads.is_empty() {
            idle.send_replace(true);
        }
    }
}

/// The custom targets that have never been read, or all of them.
fn targets(store: &Store, all: bool) -> Vec<((String, Owner), TargetRef)> {
    let world = store.read();
    let custom = world.vpas().filter(|vpa| !vpa.spec.target_ref.is_built_in());
    let targets = custom.map(|vpa| (vpa.ns(), Owner::from(&vpa.spec.target_ref), &vpa.spec.target_ref));
    let due = targets.filter(|(namespace, owner, _)| all || world.space(namespace).scale(owner).is_none());
    due.map(|(namespace, owner, target)| ((namespace.to_owned(), owner), target.clone())).collect()
}
