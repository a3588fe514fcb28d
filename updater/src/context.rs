//! What all parts of the program share.

use podfit_cluster::{Cache, Events, Kind, Kinds, Leader, Runtime};
use podfit_sizing::updater::Config;

use crate::flags::Flags;
use crate::inbox::Inbox;
use crate::metrics::Metrics;
use crate::throttling::Throttling;

/// Without these the updater is not ready. A decision that reads any other kind waits for that kind by itself.
const REQUIRED: [Kind; 2] = [Kind::Pod, Kind::Vpa];

pub struct Context {
    pub flags: Flags,
    pub config: Config,
    pub runtime: Runtime,
    pub cache: Cache,
    pub leader: Leader,
    pub events: Events,
    pub metrics: Metrics,
    pub inbox: Inbox,
    pub throttling: Option<Throttling>,
}

pub fn watched_kinds() -> impl Iterator<Item = Kind> {
    use Kind::*;
    let others = [Vpa, Node, Namespace, LimitRange, Quota, Pdb, Hpa, ScaledObject];
    Kind::pods_and_owners().chain(others).chain(Kind::storage())
}

impl Context {
    pub fn start(flags: Flags, runtime: Runtime) -> anyhow::Result<Self> {
        let inbox = Inbox::default();
        let optional = watched_kinds().filter(|kind| !REQUIRED.contains(kind)).collect();
        Ok(Self {
            config: flags.config(std::env::args()),
            throttling: Throttling::new(&flags.prometheus)?,
            leader: Leader::start(&runtime, &flags.election, flags.dry_run)?,
            cache: Cache::watch_with_offer(
                &runtime,
                &flags.scope,
                Kinds { required: REQUIRED.into(), optional, ..Kinds::default() },
                inbox.observer(),
            )?,
            events: Events::new(&runtime, "vpa-updater", flags.dry_run),
            metrics: Metrics::new(&runtime.metrics),
            inbox,
            flags,
            runtime,
        })
    }
}
