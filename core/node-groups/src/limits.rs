//! The limits on the whole cluster's nodes, cores and memory.

use podfit_api::{Amount, ByResource, Resource};

use crate::settings::Settings;

/// The cluster's size, in whole cores and in MiB. An [`Amount`] cannot hold the memory of the default limit.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Totals {
    nodes: i64,
    cores: i64,
    mebibytes: i64,
}

impl Totals {
    pub fn add(&mut self, capacity: ByResource<Amount>, nodes: i64) {
        self.nodes += nodes;
        self.cores += nodes * cores(capacity);
        self.mebibytes += nodes * mebibytes(capacity);
    }

    /// How many more nodes of this capacity the limits allow, and the flag that allows the fewest.
    pub fn room_for(self, capacity: ByResource<Amount>, settings: &Settings) -> (u32, &'static str) {
        let most_nodes = if settings.max_nodes_total == 0 { i64::MAX } else { settings.max_nodes_total.into() };
        let most_memory = settings.memory_total.end().saturating_mul(1024);
        let rooms = [
            (most_nodes - self.nodes, "--max-nodes-total"),
            ((settings.cores_total.end() - self.cores) / cores(capacity).max(1), "--cores-total"),
            ((most_memory - self.mebibytes) / mebibytes(capacity).max(1), "--memory-total"),
        ];
        let (room, flag) = rooms.into_iter().min().unwrap_or_default();
        (room.clamp(0, u32::MAX.into()) as u32, flag)
    }

    /// The flag whose minimum the cluster would miss without a node of this capacity.
    pub fn needs(self, capacity: ByResource<Amount>, settings: &Settings) -> Option<&'static str> {
        if self.cores - cores(capacity) < *settings.cores_total.start() {
            Some("--cores-total")
        } else if self.mebibytes - mebibytes(capacity) < settings.memory_total.start().saturating_mul(1024) {
            Some("--memory-total")
        } else {
            None
        }
    }
}

fn cores(capacity: ByResource<Amount>) -> i64 {
    capacity.cpu.scale_up(1, 1000).milli()
}

fn mebibytes(capacity: ByResource<Amount>) -> i64 {
    Resource::Memory.whole(capacity.memory) >> 20
}
